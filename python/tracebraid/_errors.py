"""One exception for each kind of error, and the category of warnings."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


class Error(Exception):
    """Any failure. `path` is the file or folder that it is about, if there is one."""

    path: Path | None = None


class IoError(Error, OSError):
    """The system could not read or write a file."""


class InputError(Error, ValueError):
    """An input is no trace, or is damaged beyond what may be repaired."""


class LimitError(Error):
    """An input is past one of the documented limits."""


class RequestError(Error, ValueError):
    """An option is not valid, or the inputs do not have what was asked for."""


class OverwriteError(Error):
    """The output would replace an input, or a file that a profiler wrote."""


class TraceWarning(UserWarning):
    """Something was repaired, lost or found odd, and may bear on a result."""
