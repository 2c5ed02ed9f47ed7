"""Runs a peer that has no command of its own.

    python benches/peers.py hta FOLDER
    python benches/peers.py sglang WHEEL FOLDER
"""

import importlib
import sys


def hta(folder: str) -> None:
    analysis = importlib.import_module("hta.trace_analysis").TraceAnalysis(trace_dir=folder)
    print(analysis.get_temporal_breakdown(visualize=False).to_json(orient="records"))


def sglang(wheel: str, folder: str) -> None:
    """The merger needs only the standard library, so it runs straight from the wheel."""
    sys.path.append(f"{wheel}/sglang/srt/utils")
    importlib.import_module("profile_merger").ProfileMerger(folder, "bench").merge_chrome_traces()


if __name__ == "__main__":
    if sys.argv[1] == "hta":
        hta(sys.argv[2])
    else:
        sglang(sys.argv[2], sys.argv[3])
