"""Makes up an NPKit dump of ring all-reduces, with the event ids of NPKit's NCCL patch.

    python examples/scripts/make_npkit.py examples/npkit
"""

import argparse
import random
import struct
from pathlib import Path

IDS = {
    "ALL_REDUCE_RING_ENTRY": 1,
    "ALL_REDUCE_RING_EXIT": 2,
    "PRIM_SIMPLE_REDUCE_OR_COPY_MULTI_ENTRY": 37,
    "PRIM_SIMPLE_REDUCE_OR_COPY_MULTI_EXIT": 38,
    "NET_SEND_ENTRY": 47,
    "NET_SEND_EXIT": 48,
    "TIME_SYNC_GPU": 51,
    "TIME_SYNC_CPU": 52,
}
START_NS = 1_767_225_600_000_000_000
GPU_KHZ = 1_500_000
CHUNK_BYTES = 1 << 20
CHUNKS = 8
PERIOD_NS = 1_500_000


def record(name: str, size: int, slot: int, stamp: int) -> bytes:
    return struct.pack("<QQ", IDS[name] | size << 8 | slot << 40, stamp)


def channel(rank: int, collectives: int, jitter: random.Random) -> tuple[bytes, bytes]:
    """The records of one GPU buffer and of its CPU channel."""
    gpu, cpu = [], []
    counter = jitter.randrange(1 << 40)

    def ticks(nanos: int) -> int:
        return counter + (nanos - START_NS) * GPU_KHZ // 1_000_000

    for number in range(collectives):
        now = START_NS + number * PERIOD_NS + rank * 20_000
        gpu += [record("TIME_SYNC_CPU", 0, 0, now), record("TIME_SYNC_GPU", 0, 0, ticks(now))]
        gpu.append(record("ALL_REDUCE_RING_ENTRY", CHUNKS * CHUNK_BYTES, 0, ticks(now + 500)))
        for chunk in range(CHUNKS):
            start, now = now + 2_000, now + jitter.randrange(60_000, 100_000)
            for suffix, time in ("ENTRY", start), ("EXIT", now):
                gpu.append(record(f"PRIM_SIMPLE_REDUCE_OR_COPY_MULTI_{suffix}", CHUNK_BYTES, 0, ticks(time)))
                cpu.append(record(f"NET_SEND_{suffix}", CHUNK_BYTES, chunk, time + 1_000))
        end = START_NS + number * PERIOD_NS + 1_000_000 + jitter.randrange(2_000)
        gpu.append(record("ALL_REDUCE_RING_EXIT", CHUNKS * CHUNK_BYTES, 0, ticks(end)))
    return b"".join(gpu), b"".join(cpu)


def write_dump(folder: Path, ranks: int, channels: int, collectives: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    header = "".join(f"#define NPKIT_EVENT_{name} {number:#x}\n" for name, number in IDS.items())
    (folder / "npkit_event.h").write_text(header)
    jitter = random.Random(1)
    for rank in range(ranks):
        (folder / f"gpu_clock_rate_rank_{rank}").write_text(str(GPU_KHZ))
        (folder / f"cpu_clock_period_num_rank_{rank}").write_text("1")
        (folder / f"cpu_clock_period_den_rank_{rank}").write_text("1000000000")
        for index in range(channels):
            gpu, cpu = channel(rank, collectives, jitter)
            (folder / f"gpu_events_rank_{rank}_buf_{index}").write_bytes(gpu)
            (folder / f"cpu_events_rank_{rank}_channel_{index}").write_bytes(cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--channels", type=int, default=2)
    parser.add_argument("--collectives", type=int, default=4)
    write_dump(**vars(parser.parse_args()))
