"""How a worker comes to see the project as the coordinator does, though no spec and no secret is sent to it."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import distributed

from reconciler.engine.cluster.lending import Loan, borrow, run_on_peer
from reconciler.engine.cluster.scratch import scratch_of
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.options import Runtime
from reconciler.engine.session import Session
from reconciler.errors import ClusterError, ReconcilerError, SourceError
from reconciler.spec.item_lists import ItemList
from reconciler.spec.loader import load_project
from reconciler.spec.project import Project
from reconciler.version import __version__

_PROJECT_VARIABLE = "RECONCILER_PROJECT"


class Briefing(NamedTuple):
    """What a worker needs in order to see the project as the coordinator does."""

    run: str
    version: str
    folder: str
    specs: str
    variables: dict[str, str]
    now: str
    lists: dict[int, list[str]]
    """Those that were read from somewhere, by their place in the specs."""
    settings: dict[str, str]
    """The settings hash of each mapping that was planned."""
    parallelism: int
    lock_timeout: float
    stall_timeout: float
    loans: Mapping[str, Loan] = {}
    """By hash, for the files of one task."""


def _item_lists(project: Project) -> list[ItemList]:
    own = (mapping.items for _, mapping in sorted(project.spec.mappings.items()))
    return [*(items for _, items in sorted(project.spec.lists.items())), *(i for i in own if isinstance(i, ItemList))]


def briefing_for(session: Session, run: str) -> Briefing:
    project, read = session.project, session.item_lists
    specs = Path(os.path.commonpath(project.spec_files))
    return Briefing(
        run,
        __version__,
        str(project.folder),
        str(specs.relative_to(project.folder) if specs.is_relative_to(project.folder) else specs),
        dict(project.given_variables),
        session.now,
        {n: read[items] for n, items in enumerate(_item_lists(project)) if items in read and items.values is None},
        {name: feed.settings_hash for name, feed in session.feeds.items() if feed.is_prepared},
        session.runtime.parallelism,
        session.runtime.lock_timeout,
        session.runtime.stall_timeout,
    )


def require_version(worker: str, found: str | None, wanted: str) -> None:
    """Asked of all workers at the start, and again in each task, as more may join."""
    if found != wanted:
        has = f"reconciler {found}" if found else "no reconciler"
        raise ClusterError(f"the worker {worker} has {has}.", f"Install {wanted} on every worker.")


def read_project(briefing: Briefing) -> Project:
    worker = distributed.get_worker()
    require_version(worker.address, __version__, briefing.version)
    folder, state = os.environ.get(_PROJECT_VARIABLE, briefing.folder), scratch_of(worker, briefing.run) / "ledger.db"
    try:
        return load_project(folder, specs=briefing.specs, state=state, variables=briefing.variables)
    except ReconcilerError as error:
        raise ClusterError(
            f"the worker {worker.address} cannot read the project: {error.message}",
            f"{error.remedy}\nA worker needs the project's environment variables, and its folder at the same path "
            f"or named in {_PROJECT_VARIABLE}.",
        ) from None


@asynccontextmanager
async def open_feed(project: Project, briefing: Briefing, mapping: str) -> AsyncIterator[tuple[Session, Feed]]:
    runtime = Runtime(briefing.parallelism, briefing.lock_timeout, stall_timeout=briefing.stall_timeout)
    async with Session.open(project, runtime) as session:
        if any(
            name not in session.feeds or session.feeds[name].settings_hash != h for name, h in briefing.settings.items()
        ):
            raise ClusterError(
                f"the worker {distributed.get_worker().address} has other settings than the coordinator.",
                "Give it the same specs and environment.",
            )
        session.downloads.borrow = partial(borrow, briefing.loans, run_on_peer, session.downloads.scratch)
        lists = _item_lists(project)
        known = [(lists[number], items) for number, items in briefing.lists.items()]
        await session.prepare([session.feeds[name] for name in briefing.settings], briefing.now, known)
        for feed in session.feeds.values():
            feed.error = feed.error if feed.is_prepared else SourceError("it was not planned.")
        yield session, session.feeds[mapping]
