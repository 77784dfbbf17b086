"""Finds the columns that files would add to a table, by looking at the start of a few. It changes no action."""

import asyncio
import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from reconciler.concurrency import together
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import FileName
from reconciler.engine.plan.dry_run import existing_table
from reconciler.engine.plan.plans import GroupPlan, MappingPlan
from reconciler.engine.plan.schema_changes import schema_changes
from reconciler.engine.read.batches import SMALL_FILE, FileLoad
from reconciler.engine.read.table_columns import columns_by_table
from reconciler.engine.read.verified_file import read_start
from reconciler.engine.session import Session
from reconciler.errors import FileError, SourceError
from reconciler.model import Action, Effect, Table
from reconciler.names import meaning_of

_MOST_FILES = 10
_MOST_LARGE_FILES = 2
_LONGEST_HEADER = 1 << 16


async def foresee_columns(session: Session, groups: Sequence[GroupPlan]) -> None:
    """For a plan that someone is going to read. Under `--check`, the tables' changes have these columns already."""
    await session.control.unless_stopped(together(_foresee(session, group) for group in groups if group.has_schema))


async def _foresee(session: Session, group: GroupPlan) -> None:
    for plan in group.mappings:
        for name, column in dict.fromkeys(await _new_columns(session, group, plan)):
            table = group.tables[name]
            if table.existing and not (table.wanted.find(column) or table.existing.find(column)):
                with_it = replace(table.existing, columns={column: "text", **table.existing.columns})
                table.changes += [c for c in schema_changes(table.existing, with_it) if c not in table.changes]


async def _new_columns(session: Session, group: GroupPlan, plan: MappingPlan) -> list[tuple[str, str]]:
    feed, shapes = plan.feed, group.open_target.state.tables
    may_grow = any(name in shapes and output.adds_columns for name, output in feed.outputs.items())
    if plan.report.error or feed.mapping.is_raw or feed.adopts or feed.columns_vary or not may_grow:
        return []
    # The start of an encrypted file cannot be trusted until all of it is decrypted, which takes too long for a plan.
    if feed.keys or not (loads := list(_samples(plan))):
        return []
    # A file that cannot be fetched, or does not belong in its table, is for the apply to report.
    try:
        files = await feed.files.fetch({load.action.path: load.content.sha256 for load in loads})
    except SourceError:
        return []
    if not (loads := [load for load in loads if not _has_usual_header(files[load.action.path], feed, shapes)]):
        return []
    from reconciler.engine.read.rows import sample_columns

    tables, found = columns_by_table(feed, existing_table(session, plan, shapes, afresh=False)), []
    for sample in await asyncio.to_thread(sample_columns, session.control, feed, loads, files, tables):
        with suppress(FileError):
            for name, columns in sample.items():
                tables[name].admit(columns, is_new=True)
            found += [(name, column) for name, columns in sample.items() for column in columns]
    return found


def _has_usual_header(file: FileName | SourceError, feed: Feed, shapes: Mapping[str, Table]) -> bool:
    """Whether its first line only names columns that the table has. Most plans are thereby spared importing Arrow."""
    if isinstance(file, SourceError) or feed.mapping.tables:
        return False
    try:
        lines = read_start(file, 0, _LONGEST_HEADER).decode("utf-8-sig", "replace").splitlines()
    except OSError:
        return False
    if len(lines) < 2:
        return False
    columns = shapes[feed.table].spelled_columns
    written = chain(columns, *columns.values(), *(column.from_ for column in feed.mapping.columns.values()))
    found = [meaning_of(name) for name in re.split("[,;|\t]", lines[0])]
    return len({name for name, _ in found}) == len(found) and set(found) <= set(map(meaning_of, written))


def _samples(plan: MappingPlan) -> Iterator[FileLoad]:
    """The last file by name, where a new column most often is, and others spread evenly before it."""

    def whole(actions: Iterable[Action]) -> Iterator[Action]:
        return (
            a
            for a in actions
            if a.loads and not a.hold and a.effect is not Effect.LOAD_TAIL and a.path not in plan.counts
        )

    # The length comes first, so that 10.csv follows 9.csv.
    last = heapq.nlargest(1, whole(plan.actions), key=lambda action: (len(action.path), action.path))
    spread = islice(whole(plan.actions), 0, None, len(plan.actions) // _MOST_FILES + 1)
    large = 0
    for action in {action.path: action for action in (*last, *spread)}.values():
        if action.content:
            large += action.content.size > SMALL_FILE
            if action.content.size <= SMALL_FILE or large <= _MOST_LARGE_FILES:
                yield FileLoad(action, action.content, 0)
