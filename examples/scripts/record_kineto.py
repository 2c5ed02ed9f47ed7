"""Records examples/kineto for real: two CPU ranks of PyTorch that train a small model over gloo.

    python examples/scripts/record_kineto.py examples/kineto
"""

import gzip
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule

WORLD_SIZE = 2


def save(profiler: profile, path: Path) -> None:
    """Writes the trace without the recording machine's name and folders."""
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(raw))
        text = raw.read_text().replace(str(raw), path.name)
    for prefix in sorted({sys.prefix, sys.base_prefix, os.getcwd()}, key=len, reverse=True):
        text = text.replace(prefix + os.sep, "")
    if host := json.loads(text).get("host_name"):
        text = text.replace(f'"{host}"', '"example-host"')
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def train(rank: int, rendezvous: str, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=WORLD_SIZE)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.randn(128, 256)
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=1, warmup=2, active=3, repeat=1),
        record_shapes=True,
        with_stack=True,
        on_trace_ready=lambda done: save(done, folder / f"rank{rank}.pt.trace.json.gz"),
    ) as profiler:
        for _ in range(6):
            with torch.profiler.record_function("load batch"):
                # Rank 1 is slow on purpose, so that the example has a straggler.
                time.sleep(0.001 + 0.004 * rank)
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            profiler.step()
    dist.destroy_process_group()


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(train, (f"file://{scratch}/rendezvous", folder), WORLD_SIZE)


if __name__ == "__main__":
    main()
