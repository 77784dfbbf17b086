"""Where a worker keeps its downloads between tasks, and how others copy them from there.

They are copied for a source that is listed by downloading, because its next answer may be another content.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import distributed
from distributed.protocol.pickle import dumps

from reconciler.engine.mappings.downloads import sweep
from reconciler.sources.remote import save

_CHUNK = 8 << 20


def scratch_of(worker: distributed.Worker, run: str) -> Path:
    return Path(worker.local_directory, "reconciler", run)


def clear_scratch(run: str, dask_worker: distributed.Worker) -> None:
    """Also those of applies whose coordinators were killed long ago."""
    sweep(scratch_of(dask_worker, run).parent, {run})


class RemoteDownload(NamedTuple):
    """Where a download is kept."""

    worker: str
    file: str


RunOn = Callable[..., Awaitable[Any]]
"""Given a worker, a function and its arguments. Raises `OSError` if the worker is gone."""


def _read(file: str, start: int) -> bytes | None:
    try:
        with open(file, "rb") as stream:
            stream.seek(start)
            return stream.read(_CHUNK)
    except OSError:
        return None


async def copy_from_worker(
    remote_downloads: Mapping[str, RemoteDownload], run_on: RunOn, scratch: Callable[[], Path], sha256: str
) -> Path | None:
    """None if it is not to be had, which leaves the source to be asked again."""
    if (download := remote_downloads.get(sha256)) is None:
        return None

    async def chunks() -> AsyncIterator[bytes]:
        start = 0
        while (data := await run_on(download.worker, _read, download.file, start)) is not None:
            yield data
            if len(data) < _CHUNK:
                return
            start += _CHUNK
        raise FileNotFoundError(download.file)

    try:
        await save(chunks(), file := scratch())
    except OSError:
        return None
    return file


async def run_on_peer(address: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """From a task, straight to another worker. A client's `run` would take the answer through the scheduler."""
    worker = distributed.get_worker()

    async def ask() -> Any:
        # Connecting to one that has died would take the whole of Dask's timeout.
        if not await worker.scheduler.ncores(workers=[address]):
            raise ConnectionError(address)
        return (await worker.rpc(address).run(function=dumps(function), args=dumps(arguments)))["result"]

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop))
