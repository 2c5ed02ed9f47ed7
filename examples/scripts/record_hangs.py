"""Makes four gloo ranks hang in a known way, and saves each rank's flight recorder.

    python record_hangs.py FAULT FOLDER

FAULT is healthy, skipped-call, wrong-kind, wrong-size, wrong-type or deadlock. It needs PyTorch 2.8 or later.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 4
ODD_RANK = 2


def save(folder: Path, rank: int) -> None:
    (folder / f"rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())


def sync_gradients(fault: str, rank: int, first: dist.ProcessGroup, second: dist.ProcessGroup) -> None:
    """The calls do not block, so that the rank lives to save its record."""
    gradients = torch.ones(256)
    if fault == "deadlock":
        # Ranks 0 and 1 each begin with the group that the other keeps for later.
        group = [first, second, None, None][rank]
        dist.all_reduce(gradients, group=group, async_op=True)
    elif fault == "skipped-call" and rank == ODD_RANK:
        return
    elif fault == "wrong-kind" and rank == ODD_RANK:
        dist.broadcast(gradients, src=0, async_op=True)
    elif fault == "wrong-size" and rank == ODD_RANK:
        dist.all_reduce(torch.ones(512), async_op=True)
    elif fault == "wrong-type" and rank == ODD_RANK:
        dist.all_reduce(gradients.double(), async_op=True)
    else:
        dist.all_reduce(gradients, async_op=True)


def run(rank: int, fault: str, folder: Path, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    first = dist.new_group([0, 1], group_desc="tensor")
    second = dist.new_group([0, 1], group_desc="expert")
    for _ in range(3):
        dist.all_reduce(torch.ones(256))
        if rank < 2:
            dist.all_reduce(torch.ones(16), group=first)
            dist.all_reduce(torch.ones(16), group=second)
    dist.barrier()
    # gloo aborts on a message that is too long, so the others save their records before it is sent.
    is_fatal = fault in ("wrong-size", "wrong-type")
    if is_fatal and rank == ODD_RANK:
        while len(list(folder.iterdir())) < RANKS - 1:
            time.sleep(1)
        time.sleep(1)
    sync_gradients(fault, rank, first, second)
    if not is_fatal:
        time.sleep(2)
    save(folder, rank)
    time.sleep(4)
    os._exit(0)


if __name__ == "__main__":
    os.environ["TORCH_FR_BUFFER_SIZE"] = "2000"
    output = Path(sys.argv[2])
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [(rank, sys.argv[1], output, f"{scratch}/store") for rank in range(RANKS)]
        ranks = [multiprocessing.Process(target=run, args=own) for own in arguments]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
