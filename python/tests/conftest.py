import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]

# Ray reads these when it is imported. The second keeps it on loopback, on Linux too.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, in which `examples` and `docs` lead to the repository's."""
    for name in "examples", "docs":
        (tmp_path / name).symlink_to(REPOSITORY / name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def traces():
    folder = REPOSITORY / os.environ.get("TRACEBRAID_TRACES", "../shared/traces")
    if not folder.is_dir():
        pytest.skip("needs the real traces")
    return folder


@pytest.fixture
def command():
    def run(*arguments):
        line = [sys.executable, "-m", "tracebraid", *map(str, arguments)]
        return subprocess.run(line, check=True, capture_output=True, text=True).stdout

    return run
