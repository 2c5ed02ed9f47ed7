"""Makes up the Kineto traces of a data-parallel job on four GPUs, with a fault and without.

    python examples/scripts/make_gpu_job.py examples/gpu-job

In `slow`, rank 2 takes long to decode its images. In `fixed` it is like the others.
"""

import argparse
import gzip
import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

RANKS = 4
STEPS = range(10, 16)
BLOCKS = 4
TOKENS, WIDTH = 8192, 4096
SLOW_RANK = 2
DECODE_US, SLOW_DECODE_US = 1_500.0, 19_000.0
STREAM = 7

GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x256x64"
GELU = "void at::native::vectorized_elementwise_kernel<8, at::native::GeluCUDAKernelImpl>(int, c10::BFloat16*)"
ADAM = "void at::native::multi_tensor_apply_kernel<at::native::FusedAdamMathFunctor<float, 4> >(float*, int)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
MATRICES = {"Input Dims": [[TOKENS, WIDTH], [WIDTH, 4 * WIDTH]], "Input type": ["c10::BFloat16"] * 2}
ACTIVATIONS = {"Input Dims": [[TOKENS, 4 * WIDTH]], "Input type": ["c10::BFloat16"]}
GRADIENTS = {
    "Collective name": "allreduce",
    "In msg nelems": BLOCKS * 8 * WIDTH * WIDTH,
    "Out msg nelems": BLOCKS * 8 * WIDTH * WIDTH,
    "dtype": "BFloat16",
    "Group size": RANKS,
    "Process Group Name": "0",
    "Process Group Ranks": str(list(range(RANKS))),
}


class Rank:
    """A host thread that queues work for one stream. Times are in microseconds."""

    def __init__(self, number: int, seed: int) -> None:
        self.number = number
        self.jitter = random.Random(seed + number)
        self.host_now = self.gpu_free = 1_000_000.0
        self.launches = 0
        self.events: list[dict[str, Any]] = []

    def record(self, category: str, name: str, start: float, end: float, args: dict[str, Any]) -> None:
        on_gpu = category == "kernel"
        pid, tid = (self.number, STREAM) if on_gpu else (4000 + self.number,) * 2
        times = {"ts": round(start), "dur": round(end) - round(start)}
        self.events.append({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args})

    def work(self, length: float) -> None:
        self.host_now += length * self.jitter.uniform(0.97, 1.03)

    @contextmanager
    def span(self, category: str, name: str, args: dict[str, Any] | None = None) -> Iterator[None]:
        start = self.host_now
        self.work(3)
        yield
        self.work(3)
        self.record(category, name, start, self.host_now, args or {})

    def launch(self) -> float:
        """Returns when the kernel can start."""
        self.launches += 1
        with self.span("cuda_runtime", "cudaLaunchKernel", {"correlation": self.launches}):
            pass
        return max(self.host_now + 4, self.gpu_free + 1)

    def run_kernel(self, name: str, start: float, end: float, args: dict[str, Any]) -> None:
        place = {"correlation": self.launches, "device": self.number, "stream": STREAM}
        self.record("kernel", name, start, end, place | args)
        self.gpu_free = end

    def operator(self, name: str, shapes: dict[str, Any], kernel: str, length: float) -> None:
        with self.span("cpu_op", name, shapes):
            self.work(20)
            start = self.launch()
        self.run_kernel(kernel, start, start + length * self.jitter.uniform(0.99, 1.01), {})

    def load_batch(self, decode_us: float) -> None:
        with (
            self.span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
            self.span("python_function", "dataset.py(28): __getitem__"),
            self.span("python_function", "dataset.py(41): decode_image"),
        ):
            self.work(decode_us)

    def forward_and_backward(self, step: int) -> None:
        first = step * 2 * BLOCKS
        with self.span("python_function", "nn.Module: Model_0"):
            for block in range(BLOCKS):
                with self.span("python_function", f"nn.Module: Block_{block}"):
                    for layer in (2 * block, 2 * block + 1):
                        with self.span("python_function", f"nn.Module: Linear_{layer}"):
                            self.operator("aten::mm", MATRICES | {"Sequence number": first + layer}, GEMM, 1_600)
                    with self.span("python_function", f"nn.Module: GELU_{block}"):
                        self.operator("aten::gelu", ACTIVATIONS, GELU, 210)
        for layer in reversed(range(2 * BLOCKS)):
            forward = {"Sequence number": first + layer, "Fwd thread id": 1}
            with self.span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", forward):
                self.operator("aten::mm", MATRICES, GEMM, 1_600)
                self.operator("aten::mm", MATRICES, GEMM, 1_600)

    def update_and_log(self) -> None:
        with self.span("user_annotation", "Optimizer.step#Adam.step"):
            self.operator("aten::_fused_adam_", {}, ADAM, 3_000)
        with self.span("cpu_op", "aten::item"), self.span("cuda_runtime", "cudaStreamSynchronize"):
            self.host_now = self.gpu_free + 2


def all_reduce(ranks: list[Rank]) -> None:
    """Each rank's kernel starts when it can, and the transfer when the last has."""
    starts = []
    for rank in ranks:
        with rank.span("cpu_op", "record_param_comms", GRADIENTS):
            starts.append(rank.launch())
    for rank, start in zip(ranks, starts):
        rank.run_kernel(ALL_REDUCE, start, max(starts) + 4_600, GRADIENTS)


def write_job(folder: Path, has_fault: bool) -> None:
    ranks = [Rank(number, seed=100 * has_fault) for number in range(RANKS)]
    for step in STEPS:
        starts = [rank.host_now for rank in ranks]
        for rank in ranks:
            rank.load_batch(SLOW_DECODE_US if has_fault and rank.number == SLOW_RANK else DECODE_US)
            rank.forward_and_backward(step)
        all_reduce(ranks)
        for rank, start in zip(ranks, starts):
            rank.update_and_log()
            rank.record("user_annotation", f"ProfilerStep#{step}", start, rank.host_now, {})

    folder.mkdir(parents=True, exist_ok=True)
    for rank in ranks:
        label = {"ph": "M", "name": "process_labels"}
        labels = [
            label | {"pid": 4000 + rank.number, "args": {"labels": "CPU"}},
            label | {"pid": rank.number, "args": {"labels": f"GPU {rank.number}"}},
        ]
        trace = {
            "schemaVersion": 1,
            "distributedInfo": {"backend": "nccl", "rank": rank.number, "world_size": RANKS},
            "traceEvents": labels + rank.events,
        }
        (folder / f"rank{rank.number}.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode(), mtime=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    target = parser.parse_args().folder
    write_job(target / "slow", has_fault=True)
    write_job(target / "fixed", has_fault=False)
