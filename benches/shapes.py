"""Made-up inputs that are large in one direction. Each function takes a folder and a size."""

import json
import sqlite3
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

EPOCH_US = 1_767_225_600_000_000
ALL_REDUCE = "ncclKernel_AllReduce_RING_LL_Sum_float"


def span(category: str, name: str, start: int, length: int, args: object = None, pid: int = 900) -> str:
    place = '"pid":0,"tid":7' if category == "kernel" and pid == 900 else f'"pid":{pid},"tid":{pid}'
    tail = f',"args":{json.dumps(args)}' if args else ""
    return f'{{"ph":"X","cat":"{category}","name":"{name}",{place},"ts":{EPOCH_US + start},"dur":{length}{tail}}}'


def launch(name: str, number: int, start: int) -> list[str]:
    link = {"correlation": number + 1}
    return [span("cuda_runtime", "cudaLaunchKernel", start, 2, link), span("kernel", name, start + 3, 4, link)]


def write_trace(path: Path, rank: int, events: Iterable[str]) -> None:
    path.write_text(f'{{"distributedInfo":{{"rank":{rank}}},"traceEvents":[\n' + ",\n".join(events) + "]}")


def cycles(folder: Path, files: int) -> None:
    for cycle in range(files):
        steps = range(10 * cycle, 10 * cycle + 10)
        events = [span("user_annotation", f"ProfilerStep#{step}", 100 * step, 90) for step in steps]
        write_trace(folder / f"worker.{10**15 + cycle}.pt.trace.json", 0, events)


def tiny_ranks(folder: Path, ranks: int) -> None:
    for rank in range(ranks):
        write_trace(folder / f"rank{rank}.json", rank, launch("gemm", 0, rank))


def long_shape_list(folder: Path, kernels: int) -> None:
    shapes = {"Input type": ["TensorList"], "Input Dims": [[[size, 8] for size in range(kernels)]]}
    events = [span("python_function", "nn.Module: Adam_0", 0, 10 * kernels + 9)]
    events.append(span("cpu_op", "aten::_foreach_add_", 1, 10 * kernels + 5, shapes))
    for number in range(kernels):
        events += launch("add", number, 10 * number + 2)
    write_trace(folder / "rank0.json", 0, events)


def long_rank_list(folder: Path, ranks: int) -> None:
    splits, elements = str([1] * ranks), {"In msg nelems": ranks, "Out msg nelems": ranks}
    facts = {"Collective name": "all_to_allv", "dtype": "Float", "Process Group Name": "0", **elements}
    lists = {"Process Group Ranks": str(list(range(ranks))), "In split size": splits, "Out split size": splits}
    events = [span("cpu_op", "record_param_comms", 0, 10 * ranks + 5, facts | lists)]
    for number in range(ranks):
        events += launch("ncclDevKernel_SendRecv", number, 10 * number + 2)
    write_trace(folder / "rank0.json", 0, events)


def job_line(job_type: str, number: int) -> str:
    start = EPOCH_US // 1000 + 10 * number
    return (
        f"I1020 09:15:07.265326 22317 standalone_executor.cc:217] Profiler Info: Job ({number}), type = {job_type}, "
        f"micro_batch_id = 0, job_start_time = {start}.000000, job_end_time = {start + 5}.000000\n"
    )


def workerlogs(folder: Path, logs: int) -> None:
    for device in range(logs):
        (folder / f"workerlog.{device}").write_text(job_line("forward", 0) + job_line("backward", 1))


def job_types(folder: Path, types: int) -> None:
    lines = (job_line("forward", 2 * number) + job_line(f"type{number}x", 2 * number + 1) for number in range(types))
    (folder / "workerlog.0").write_text("".join(lines))


def devices(folder: Path, count: int) -> None:
    listed = json.dumps([{"id": 1000 + device, "name": "H100"} for device in range(count)])
    events = ",\n".join(span("kernel", ALL_REDUCE, device, 5, pid=1000 + device) for device in range(count))
    (folder / "rank0.json").write_text(f'{{"deviceProperties":{listed},"traceEvents":[{events}]}}')


def all_reduces(folder: Path, ranks: int, calls: int) -> None:
    group = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": ranks}
    events = [span("kernel", ALL_REDUCE, 100 * number, 50, group | {"Seq": number}) for number in range(calls)]
    for rank in range(ranks):
        write_trace(folder / f"rank{rank}.json", rank, events)


def far_spans(folder: Path, ranks: int) -> None:
    """Each rank has two of NCCL's NET_SEND spans, 190 s apart."""
    header = "#define NPKIT_EVENT_NET_SEND_ENTRY 0x2D\n#define NPKIT_EVENT_NET_SEND_EXIT 0x2E\n"
    (folder / "npkit_event.h").write_text(header)
    records = [(0x2D, 0), (0x2E, 10**3), (0x2D, 190 * 10**9), (0x2E, 190 * 10**9 + 10**3)]
    for rank in range(ranks):
        packed = (struct.pack("<BI3xQ", event, 4096, 1000 * EPOCH_US + time) for event, time in records)
        (folder / f"cpu_events_rank_{rank}_channel_0").write_bytes(b"".join(packed))
        (folder / f"cpu_clock_period_num_rank_{rank}").write_text("1")
        (folder / f"cpu_clock_period_den_rank_{rank}").write_text("1000000000")


def nsight(folder: Path, kernels: int) -> None:
    """A range, a launch and a kernel, over and over, as in the made-up Kineto trace."""
    thread, numbers = (900 << 24) + 900, range(1, kernels + 1)
    names = [f"void at::native::vectorized_elementwise_kernel<4, Functor{kind}<float>>(int)" for kind in range(50)]
    tables: dict[str, tuple[str, Iterable[tuple[object, ...]]]] = {
        "StringIds": ("id, value", enumerate([*names, "cudaLaunchKernel_v7000"])),
        "NVTX_EVENTS": (
            "start, end, eventType, text, globalTid",
            ((40_000 * n, 40_000 * n + 30_000, 59, f"aten::op{n % 40}, op_id = {n}", thread) for n in numbers),
        ),
        "CUPTI_ACTIVITY_KIND_RUNTIME": (
            "start, end, eventClass, globalTid, correlationId, nameId",
            ((40_000 * n + 4000, 40_000 * n + 9000, 0, thread, n, 50) for n in numbers),
        ),
        "CUPTI_ACTIVITY_KIND_KERNEL": (
            "start, end, deviceId, streamId, correlationId, globalPid, demangledName, "
            + "gridX, gridY, gridZ, blockX, blockY, blockZ",
            ((40_000 * n + 19_000, 40_000 * n + 39_000, 0, 7, n, 900 << 24, n % 50, n % 999, 1, 1, 128, 1, 1) for n in numbers),
        ),
    }
    with sqlite3.connect(folder / "report.sqlite") as database:
        for name, (columns, rows) in tables.items():
            database.execute(f"CREATE TABLE {name} ({columns})")
            database.executemany(f"INSERT INTO {name} VALUES ({','.join('?' for _ in columns.split(','))})", rows)


# Each is built at its size and at ten times that. The words are those of the command, with IN and OUT for folders.
GROWING: dict[str, tuple[Callable[[Path, int], None], int, str]] = {
    "profiling cycles": (cycles, 400, "report IN -o OUT/report.html"),
    "ranks of two events": (tiny_ranks, 1200, "convert IN --align start --out-dir OUT"),
    "shapes of one operator": (long_shape_list, 400, "layers IN --table model"),
    "ranks in one collective": (long_rank_list, 800, "collectives IN"),
    "workerlogs": (workerlogs, 1600, "paddle --log_dir IN"),
    "job types": (job_types, 800, "steps IN"),
    "devices": (devices, 4000, "steps IN"),
}
