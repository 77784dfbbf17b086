"""How a worker comes to see the project as the coordinator does, though no spec and no secret is sent to it."""

import os
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import distributed

from reconciler.engine.cluster.downloads import RemoteDownload, copy_from_worker, run_on_peer, scratch_of
from reconciler.engine.control import Control
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import Downloads
from reconciler.engine.options import Runtime
from reconciler.engine.session import Session
from reconciler.errors import ClusterError, ReconcilerError
from reconciler.spec.item_lists import ItemList
from reconciler.spec.loader import load_project
from reconciler.spec.needed_secrets import lacks_secrets, require_to_plan
from reconciler.spec.project import Project
from reconciler.version import __version__

_PROJECT_VARIABLE = "RECONCILER_PROJECT"


class WorkerConfig(NamedTuple):
    """What a worker needs in order to see the project as the coordinator does."""

    run: str
    version: str
    folder: str
    specs: str
    variables: dict[str, str]
    now: str
    lists: dict[int, list[str]]
    """The item lists that the coordinator has read, by their place in the specs."""
    settings: dict[str, str]
    """The settings hash of each mapping that was planned."""
    complete: list[str]
    """Those for which the coordinator has every secret. The worker needs them too."""
    parallelism: int
    lock_timeout: float
    stall_timeout: float
    remote_downloads: Mapping[str, RemoteDownload] = {}
    """Where the downloads of the task's files are, by hash."""


def _item_lists(project: Project) -> list[ItemList]:
    own = (mapping.items for _, mapping in sorted(project.spec.mappings.items()))
    return [*(items for _, items in sorted(project.spec.lists.items())), *(i for i in own if isinstance(i, ItemList))]


def worker_config(session: Session, run: str) -> WorkerConfig:
    project, read = session.project, session.item_lists
    specs = project.folder / project.files.specs
    return WorkerConfig(
        run,
        __version__,
        str(project.folder),
        str(specs.relative_to(project.folder) if specs.is_relative_to(project.folder) else specs),
        dict(project.given_variables),
        session.now,
        {n: read[items] for n, items in enumerate(_item_lists(project)) if items in read and items.values is None},
        {name: feed.settings_hash for name, feed in session.feeds.items()},
        [name for name in session.feeds if not lacks_secrets(project, name)],
        session.runtime.parallelism,
        session.runtime.lock_timeout or 0,
        session.runtime.stall_timeout,
    )


def require_version(worker: str, found: str | None, wanted: str) -> None:
    """Asked of all workers at the start, and again in each task, as more may join."""
    if found != wanted:
        has = f"reconciler {found}" if found else "no reconciler"
        raise ClusterError(f"the worker {worker} has {has}.", f"Install {wanted} on every worker.")


def read_project(config: WorkerConfig) -> Project:
    worker = distributed.get_worker()
    require_version(worker.address, __version__, config.version)
    folder, state = os.environ.get(_PROJECT_VARIABLE, config.folder), scratch_of(worker, config.run) / "ledger.db"
    try:
        project = load_project(folder, specs=config.specs, state=state, variables=config.variables, defer_secrets=True)
        require_to_plan(project, config.complete)
        return project
    except ReconcilerError as error:
        raise ClusterError(
            f"the worker {worker.address} cannot read the project: {error.message}",
            f"{error.remedy}\nA worker needs the project's environment variables, and its folder at the same path "
            f"or named in {_PROJECT_VARIABLE}.",
        ) from None


class TaskContext(NamedTuple):
    """What a task has open on its worker."""

    control: Control
    feeds: Mapping[str, Feed]
    downloads: Downloads
    stop: threading.Event


@asynccontextmanager
async def open_task(project: Project, config: WorkerConfig) -> AsyncIterator[TaskContext]:
    runtime = Runtime(config.parallelism, config.lock_timeout, stall_timeout=config.stall_timeout)
    async with Session.open(project, runtime) as session:
        if any(
            name not in session.mappings or session.mappings[name].settings_hash != h
            for name, h in config.settings.items()
        ):
            raise ClusterError(
                f"the worker {distributed.get_worker().address} has other settings than the coordinator.",
                "Give it the same specs and environment.",
            )
        copy = partial(copy_from_worker, config.remote_downloads, run_on_peer, session.downloads.scratch)
        lists = _item_lists(project)
        known = [(lists[number], items) for number, items in config.lists.items()]
        with session.downloads.copying_from(copy):
            await session.open_feeds(config.settings, config.now, known)
            yield TaskContext(session.control, session.feeds, session.downloads, runtime.stop)
