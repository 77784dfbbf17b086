"""Reads the rows to compare, a batch at a time: those that a target has, and those that files give."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from reconciler.engine.mappings import Feed
from reconciler.engine.options import CHECKING
from reconciler.engine.plan.dry_run import existing_table
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.read.batches import FileLoad, Outcome
from reconciler.engine.read.pipeline import read_batches
from reconciler.engine.session import Session
from reconciler.model import Action, Content, Receipt, Table
from reconciler.targets import QueriedTarget

if TYPE_CHECKING:
    import pyarrow as pa

TakeRows = Callable[[str, "pa.RecordBatch"], None]
"""Given a table's name and some of its rows, which may be of several files. It is called from a thread."""


Key = tuple[str, int]
"""A mapping and an action's id, or no text and a file id."""


class ComparedFile(NamedTuple):
    """A file's rows: those that an action would load, or else those that the target has under a receipt."""

    plan: MappingPlan
    action: Action | None = None
    receipt: Receipt | None = None

    @property
    def key(self) -> Key:
        return (self.plan.feed.name, self.action.id) if self.action else ("", self._stored.file_id)

    @property
    def mapping(self) -> str:
        return self.plan.feed.name if self.action else self._stored.mapping

    @property
    def path(self) -> str:
        return (self.action or self._stored).path

    @property
    def content(self) -> Content:
        return (self.action and self.action.content) or self._stored.content

    @property
    def _stored(self) -> Receipt:
        assert self.receipt is not None
        return self.receipt


def can_read_back(session: Session, feed: Feed) -> bool:
    return isinstance(session.open_target(feed.mapping.target).target, QueriedTarget) and not feed.mapping.is_raw


async def read_stored(session: Session, feed: Feed, file_ids: Collection[int], take: TakeRows) -> None:
    """Reads what these files have in the mapping's tables. Under `merge` that includes the rows that lost."""
    open_target = session.open_target(feed.mapping.target)
    target = open_target.target

    def read(table: Table) -> None:
        if isinstance(target, QueriedTarget):
            with closing(open_target.read_rows(table, file_ids)) as batches:
                for rows in batches:
                    session.control.check_stop()
                    take(table.name, rows)

    for name, declared in feed.declared_tables.items():
        if file_ids and (stored := open_target.state.tables.get(name)):
            # This is one call, since another statement would disturb the read.
            await open_target.call(read, stored if feed.capabilities.has_schema else declared)


async def read_planned(
    session: Session, plan: MappingPlan, actions: Sequence[Action], take: TakeRows, *, afresh: bool = False
) -> list[Outcome]:
    """Reads the rows that these actions would load, held or not. Each row has its action's id as `_file_id`.

    The rows of a file count only if its outcome is `Loaded`. If that is not `whole`, they are those that were appended.
    """
    shapes = session.open_target(plan.feed.mapping.target).state.tables
    existing = existing_table(session, plan, shapes, afresh=afresh)
    loads = [FileLoad(action, action.content, action.id, existing=existing) for action in actions if action.content]
    return await read_files(session, plan.feed, loads, take)


async def read_files(session: Session, feed: Feed, loads: Sequence[FileLoad], take: TakeRows) -> list[Outcome]:
    outcomes: list[Outcome] = []
    progress = session.control.progress
    progress.begin(CHECKING, len(loads), sum(load.content.size for load in loads))
    async with read_batches(session.control, feed, loads, allow_destroy=True) as batches:
        async for batch in batches:
            for rows in batch.rows:
                await asyncio.to_thread(take, rows.table, rows.batch)
            outcomes += batch.outcomes
            progress.advance(CHECKING, len(batch.outcomes), batch.size)
    return outcomes
