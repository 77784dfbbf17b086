"""The first rows of a file as they would load."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from reconciler.concurrency import retrying
from reconciler.engine import entries
from reconciler.engine.mappings import Feed
from reconciler.engine.read.batches import ExistingTable, ReadResult
from reconciler.engine.read.hashes import unreadable
from reconciler.engine.read.table_columns import columns_by_table
from reconciler.engine.report import Entry
from reconciler.engine.session import Session
from reconciler.errors import FileError, TargetError, UsageError
from reconciler.model import FILE_ID, LINE, Reject
from reconciler.options import did_you_mean


@dataclass
class FirstRows:
    columns: dict[str, str] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Each with its `_line`."""


@dataclass
class Preview:
    path: str
    tables: dict[str, FirstRows]
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fault: Entry | None = None


async def preview(session: Session, mapping: str, path: str | None, limit: int) -> Preview:
    """`path` is a path in the source, or else any file on this machine. Default: the first that would load."""
    feed = replace(await session.open_feed(mapping), is_previewed=True)
    in_source = await retrying(feed.source.stamps, [path] if path and not Path(path).is_absolute() else [])
    if path and not in_source and (file := session.project.path(path)).is_file():
        address = str(file.resolve())
        path = address.removeprefix(feed.source.root) if address.startswith(feed.source.root) else file.name
    else:
        path = path if path and in_source else await _choose(feed, path)
        file = await feed.files.fetch_one(path)
    return await asyncio.to_thread(_first_rows, feed, await _table_so_far(session, feed, path), path, file, limit)


class _Table(NamedTuple):
    existing: ExistingTable = ExistingTable()
    has_file: bool = False


async def _table_so_far(session: Session, feed: Feed, path: str) -> _Table:
    """It decides the names of undeclared columns that look alike. A preview works without the target all the same."""
    if not feed.adopts and not any(output.adds_columns for output in feed.mapping.outputs_of_variants):
        return _Table()
    with suppress(TargetError):
        open_target = session.open_target(feed.mapping.target)
        await open_target.refresh(feed.tables)
        shapes, user_tables = open_target.state.tables, open_target.state.user_tables
        found = {name: ExistingTable(shapes[name].spelled_columns) for name in feed.tables if name in shapes}
        if found or user_tables:
            has_file = any(r.path == path and r.row_count for r in open_target.receipts(mapping=[feed.name]))
            return _Table(
                found.pop(feed.table, ExistingTable())._replace(others=found, user_tables=user_tables), has_file
            )
    return _Table()


async def _choose(feed: Feed, path: str | None) -> str:
    paths = sorted((await feed.files.listing()).files)
    if path:
        raise UsageError(f'there is no file "{path}" in the source "{feed.mapping.source}".{did_you_mean(path, paths)}')
    if not paths:
        raise UsageError(f'no file matches the mapping "{feed.name}".')
    return paths[-1 if feed.mapping.mode == "snapshot" else 0]


def _first_rows(feed: Feed, table: _Table, path: str, file: Path, limit: int) -> Preview:
    tables = {name: FirstRows(dict(declared.columns)) for name, declared in feed.declared_tables.items()}
    shown = Preview(entries.printable(path), tables)
    try:
        _read_into(shown, feed, table, path, file, limit, lenient=False)
    except (FileError, OSError) as error:
        fault = error if isinstance(error, FileError) else unreadable(error)
        shown.fault = entries.of_fault(feed.project, feed.name, path, fault)
        # The good rows still show whether the rest of the mapping is right.
        for own in tables.values():
            own.rows = []
        with suppress(FileError, OSError):
            _read_into(shown, feed, table, path, file, limit, lenient=True)
        shown.rejects = []
    for own in tables.values():
        own.rows = [{name: row.get(name) for name in (LINE, *own.columns)} for row in own.rows]
    return shown


def _read_into(shown: Preview, feed: Feed, table: _Table, path: str, file: Path, limit: int, *, lenient: bool) -> None:
    from reconciler.engine.read.parser import FileParser

    result, parser = ReadResult(), FileParser(feed, columns_by_table(feed, table.existing), lenient=lenient)
    for own, output in zip(shown.tables.values(), feed.settings.for_file(path).mapping.outputs, strict=True):
        own.columns |= output.types
    tops, unseen = [shown.tables[name] for name, own in feed.outputs.items() if not own.parent], set(feed.tables)
    with file.open("rb") as stream, closing(parser.read(stream, path, 0, result, is_new=not table.has_file)) as batches:
        for rows in batches:
            own = shown.tables[rows.table]
            own.columns |= dict.fromkeys(rows.undeclared, "text")
            if len(own.rows) < limit:
                own.rows += rows.batch.drop_columns([FILE_ID]).slice(0, limit - len(own.rows)).to_pylist()
                shown.rejects += [r for r in rows.rejects if len(own.rows) < limit or r.line <= own.rows[-1][LINE]]
            elif not unseen and all(len(top.rows) >= limit for top in tops):
                break
            unseen.discard(rows.table)
    shown.notes = sorted(result.notes)
