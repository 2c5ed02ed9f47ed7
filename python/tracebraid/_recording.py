"""Saves torch.profiler's traces under names that tell whose they are."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable
from typing import Protocol

# The job waits while its trace is compressed, and higher levels gain little on traces.
GZIP_LEVEL = 3


class Profiler(Protocol):
    def export_chrome_trace(self, path: str, /) -> object: ...


def trace_handler(folder: str | os.PathLike[str], *, run: str | None = None) -> Callable[[Profiler], None]:
    """An `on_trace_ready` for torch.profiler. It saves `RUN_HOST_rankN.TIME.pt.trace.json.gz` in `folder`.

    Without `run`, the name starts with Slurm's or torchrun's id of the job. A file appears whole or
    not at all, and each profiling cycle gets its own.
    """
    # These would double the time that importing the package takes.
    import gzip
    import shutil
    import socket
    import tempfile
    from pathlib import Path

    def save(profiler: Profiler) -> None:
        worker = re.sub(r"[^\w.-]", "-", f"{run or run_id()}_{socket.gethostname()}_rank{own_rank()}")
        target = Path(folder) / f"{worker}.{time.time_ns()}.pt.trace.json.gz"
        target.parent.mkdir(parents=True, exist_ok=True)
        # tracebraid passes over files with this prefix, should the job die before they are removed.
        with tempfile.TemporaryDirectory(prefix=".tracebraid-", dir=target.parent) as scratch:
            plain, packed = Path(scratch, ".tracebraid.json"), Path(scratch, ".tracebraid.json.gz")
            profiler.export_chrome_trace(str(plain))
            with plain.open("rb") as source, gzip.open(packed, "wb", GZIP_LEVEL) as sink:
                shutil.copyfileobj(source, sink)
            packed.replace(target)

    return save


def run_id() -> str:
    name = os.environ.get("SLURM_JOB_ID") or os.environ.get("TORCHELASTIC_RUN_ID", "none")
    return "run" if name == "none" else name


def own_rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    for variable in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"):
        if os.environ.get(variable, "").isdigit():
            return int(os.environ[variable])
    return 0
