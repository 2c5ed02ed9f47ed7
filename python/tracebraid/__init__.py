"""Merges and analyses the traces of distributed ML jobs.

    import tracebraid

    job = tracebraid.load("traces/")
    print(job.why())
    events = polars.DataFrame(job.events())
"""

from ._dataset import Dataset, diff, export_shard, hang, load
from ._errors import Error, InputError, IoError, LimitError, OverwriteError, RequestError, TraceWarning
from ._native import __version__
from ._recording import trace_handler
from ._results import Answer, Table

__all__ = [
    "Answer",
    "Dataset",
    "Error",
    "InputError",
    "IoError",
    "LimitError",
    "OverwriteError",
    "RequestError",
    "Table",
    "TraceWarning",
    "__version__",
    "diff",
    "export_shard",
    "hang",
    "load",
    "trace_handler",
]
