"""Reads a job on a Ray cluster. It needs `pip install 'tracebraid[ray]'` on every node."""

from __future__ import annotations

import os
import warnings
from typing import Any

import ray

from . import _dataset
from ._dataset import Dataset, OnePath, Paths, path_list

# These need all sources, so they apply when the export is read.
ACROSS_SOURCES = ("ranks", "runs", "steps", "start", "end", "align", "offset")


def load(
    paths: Paths,
    folder: OnePath,
    *,
    shards: int | None = None,
    retries: int = 3,
    threads: int = 1,
    **options: Any,
) -> Dataset:
    """Exports `paths` to `folder` in Ray tasks, and loads that export.

    Every node must see the inputs and the folder under the same paths. There are `shards` tasks, by
    default as many as the cluster can run at once, and each takes `threads` CPUs. A task whose worker
    or node dies is run again up to `retries` times. `options` are those of `tracebraid.load`.
    """
    if not ray.is_initialized():
        ray.init()
    if shards is None:
        resources: Any = ray.cluster_resources
        shards = max(1, int(resources().get("CPU", 1)) // threads)
    # A worker's current folder is not ours.
    inputs = [os.path.abspath(path) for path in path_list(paths)]
    target = os.path.abspath(folder)
    for_shards = {name: value for name, value in options.items() if name not in ACROSS_SOURCES}
    if for_shards.get("npkit_header"):
        for_shards["npkit_header"] = os.path.abspath(for_shards["npkit_header"])
    task: Any = ray.remote(num_cpus=threads, max_retries=retries)(_export_shard)
    tasks = [task.remote(inputs, target, index, shards, {**for_shards, "threads": threads}) for index in range(shards)]
    try:
        for issued in ray.get(tasks):
            for warning in issued:
                warnings.warn(warning, stacklevel=2)
    finally:
        for unfinished in tasks:
            ray.cancel(unfinished)
    return _dataset.load(target, **{name: options[name] for name in (*ACROSS_SOURCES, "memory") if name in options})


def _export_shard(inputs: list[str], folder: str, index: int, count: int, options: dict[str, Any]) -> list[Any]:
    """Returns its warnings, which would otherwise end up in a worker's log."""
    with warnings.catch_warnings(record=True) as issued:
        warnings.simplefilter("always")
        _dataset.export_shard(inputs, folder, index, count, **options)
    return [warning.message for warning in issued]
