"""Reaches a Dask scheduler, and runs tasks on its workers. Dask's errors become `ClusterError`s here."""

import asyncio
import importlib.metadata
import logging
import signal
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, NamedTuple, TypeVar

import dask
import distributed

from reconciler import limits
from reconciler.engine.cluster.worker_config import require_version
from reconciler.engine.control import Control
from reconciler.errors import ClusterError, ReconcilerError, StoppedError
from reconciler.version import __version__

T = TypeVar("T")

_POLL_SECONDS = 0.01
_LOOK_FOR_WORKERS_EVERY = 5
_MOST_SECONDS_WITHOUT_WORKERS = 600
_SUBMITTED_PER_THREAD = 4
# Each round of splitting costs the lives of several workers, so there are few rounds.
_PIECES = 16


class Task(NamedTuple):
    arguments: tuple[Any, ...]
    files: Sequence[Any]
    """The last argument. The task can be split by them."""
    worker: str | None = None
    """The one that has its downloads. Any other may take it."""


class WorkersDied(NamedTuple):
    """In place of a result: workers kept dying while they had this one file, and no other task."""

    file: Any


@asynccontextmanager
async def connect(control: Control, address: str) -> AsyncIterator["Connection"]:
    with ExitStack() as stack:
        connection = await asyncio.to_thread(_connect, control, address, stack)
        yield connection


def _connect(control: Control, address: str, stack: ExitStack) -> "Connection":
    # A full reload is one task however many files it names, and Dask's advice on large tasks is for programmers.
    stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}))
    try:
        place = stack.enter_context(_local_cluster()) if address == "local" else address
        client = stack.enter_context(distributed.Client(place, timeout=limits.SCHEDULER_SILENCE, set_as_default=False))
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(
            f'cannot reach a Dask scheduler at "{address}": {str(error).rstrip(".")}.',
            "Give its address, such as tcp://scheduler:8786, or `local`.",
        ) from None
    connection = Connection(control, client)
    for worker, version in connection.on_every_worker(importlib.metadata.version, "reconciler").items():
        require_version(worker, version if isinstance(version, str) else None, __version__)
    return connection


def _local_cluster() -> distributed.LocalCluster:
    """A process for each core, since loading is bound by the interpreter."""
    # A terminal sends Ctrl-C to the workers too. They inherit this mask, and are stopped in good order from here.
    # The tracker comes first, since starting it lifts the mask.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return distributed.LocalCluster(
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Or it would listen on port 8787 all the same.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Connection:
    def __init__(self, control: Control, client: distributed.Client) -> None:
        self._control = control
        self._client = client

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
            raise ClusterError(
                "the cluster's scheduler was lost.", "Apply again. Nothing will be loaded twice."
            ) from error

    def threads(self) -> int:
        with self._translated():
            return sum(self._client.nthreads().values())

    def on_every_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """By worker: the result, or the exception."""
        with self._translated():
            return dict(self._client.run(function, *arguments, on_error="return"))

    async def run_on(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Raises `ConnectionError` if the worker is gone."""

        def run() -> Any:
            with suppress(ClusterError), self._translated():
                if worker in self._client.nthreads():
                    return self._client.run(function, *arguments, workers=[worker])[worker]
            raise ConnectionError(worker)

        return await asyncio.to_thread(run)

    @asynccontextmanager
    async def lock(self, apply_id: str) -> AsyncIterator[None]:
        """The lock that the workers commit under. If the scheduler is lost, then so is the lock."""
        with ExitStack() as stack:
            with suppress(ClusterError), self._translated():
                self.threads()
                lock = distributed.Lock(apply_id, scheduler_rpc=self._client.scheduler, loop=self._client.loop)
                await asyncio.to_thread(stack.enter_context, lock)
            yield

    async def run(
        self, function: Callable[..., T | ReconcilerError], tasks: Iterable[Task]
    ) -> AsyncGenerator[T | WorkersDied, None]:
        """The results as they come. Closing it gives up the tasks that are left."""
        suspects: deque[Task] = deque()
        async with aclosing(self._attempt(function, tasks, suspects)) as results:
            async for result in results:
                yield result
        # The scheduler blames a worker's death on every task that it had, so each is now tried by itself.
        while suspects:
            lost: deque[Task] = deque()
            async with aclosing(self._attempt(function, [suspects.popleft()], lost)) as results:
                async for result in results:
                    yield result
            for task in lost:
                if len(task.files) == 1:
                    yield WorkersDied(task.files[0])
                else:
                    size = -(-len(task.files) // _PIECES)
                    suspects += (task._replace(files=task.files[n : n + size]) for n in range(0, len(task.files), size))

    async def _attempt(
        self, function: Callable[..., T | ReconcilerError], tasks: Iterable[Task], lost: deque[Task]
    ) -> AsyncGenerator[T, None]:
        """Adds to `lost` the tasks that the scheduler gives up."""
        waiting, submitted = iter(tasks), dict[distributed.Future, Task]()
        finished = distributed.as_completed(loop=self._client.loop)
        watch = _WorkerWatch(self._control, self.threads)

        def submit(task: Task) -> None:
            placing = {"workers": [task.worker], "allow_other_workers": True} if task.worker else {}
            future = self._client.submit(function, *task.arguments, task.files, pure=False, **placing)
            submitted[future] = task
            finished.add(future)

        try:
            with self._translated():
                while True:
                    if watch.look():
                        for future in self._stranded(submitted):
                            future.release()
                            submit(submitted.pop(future)._replace(worker=None))
                    while len(submitted) < _SUBMITTED_PER_THREAD * watch.threads and (task := next(waiting, None)):
                        submit(task)
                    if not submitted:
                        return
                    if not finished.has_ready():
                        await self._control.pause(_POLL_SECONDS)
                    elif (future := next(finished)) in submitted:
                        result = await self._control.unless_stopped(asyncio.to_thread(_result, future))
                        task = submitted.pop(future)
                        if result is None:
                            lost.append(task)
                        else:
                            yield result
        finally:
            for future in submitted:
                future.release()

    def _stranded(self, submitted: Mapping[distributed.Future, Task]) -> list[distributed.Future]:
        """If there is no worker at all when a task's own is gone, Dask offers it to none that joins later."""
        placed = {future: task.worker for future, task in submitted.items() if task.worker and not future.done()}
        at_work = self._client.processing() if placed else {}
        taken = {key for keys in at_work.values() for key in keys}
        return [future for future, worker in placed.items() if worker not in at_work and future.key not in taken]


def _result(future: distributed.Future) -> Any:
    """None if workers kept dying, or if the task stopped when the scheduler took it back for a moment."""
    try:
        result = future.result()
    except distributed.KilledWorker:
        return None
    if isinstance(result, StoppedError):
        return None
    if isinstance(result, ReconcilerError):
        raise result
    return result


class _WorkerWatch:
    """A cluster may start workers only once it has tasks, and may lose them all."""

    def __init__(self, control: Control, count: Callable[[], int]) -> None:
        self._control = control
        self._count = count
        self._threads = 1
        self._next_look = self._last_seen = time.monotonic()

    @property
    def threads(self) -> int:
        return max(1, self._threads)

    def look(self) -> bool:
        """False if it is too soon to look again."""
        if (now := time.monotonic()) < self._next_look:
            return False
        had_some, self._threads, self._next_look = self._threads, self._count(), now + _LOOK_FOR_WORKERS_EVERY
        if self._threads:
            self._last_seen = now
        elif had_some:
            self._control.progress.waiting("the cluster has no workers.")
        elif now - self._last_seen > _MOST_SECONDS_WITHOUT_WORKERS:
            raise ClusterError("the cluster has had no workers for ten minutes.", "Start some, and apply again.")
        return True
