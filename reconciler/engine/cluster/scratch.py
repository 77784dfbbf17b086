"""The folder in which a worker keeps an apply's downloads, from one task to the next."""

from pathlib import Path

import distributed

from reconciler.engine.feeds.downloads import sweep


def scratch_of(worker: distributed.Worker, run: str) -> Path:
    return Path(worker.local_directory, "reconciler", run)


def clear_scratch(run: str, dask_worker: distributed.Worker) -> None:
    """Also those of applies whose coordinators were killed long ago."""
    sweep(scratch_of(dask_worker, run).parent, {run})
