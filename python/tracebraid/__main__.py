"""The `tracebraid` command."""

import signal
import sys

from . import _native


def main() -> int:
    # The command removes its unfinished files on Ctrl-C, and Python's handler would only be in its way.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["tracebraid", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
