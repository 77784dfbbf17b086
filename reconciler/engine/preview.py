"""The first rows of a file as they would load."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass, field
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
class Preview:
    path: str
    columns: dict[str, str] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Each with its `_line`."""
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fault: Entry | None = None


async def preview(session: Session, mapping: str, path: str | None, limit: int) -> Preview:
    """`path` is a path in the source, or else any file on this machine. Default: the first that would load."""
    feed = await session.open_feed(mapping)
    in_source = await retrying(feed.source.stamps, [path] if path else [])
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
    if feed.mapping.columns and feed.mapping.extra_columns != "add":
        return _Table()
    with suppress(TargetError):
        open_target = session.open_target(feed.mapping.target)
        await open_target.refresh([feed.table])
        if table := open_target.state.tables.get(feed.table):
            has_file = any(r.path == path and r.row_count for r in open_target.receipts(mapping=[feed.name]))
            return _Table(ExistingTable(table.spelled_columns), has_file)
    return _Table()


async def _choose(feed: Feed, path: str | None) -> str:
    paths = sorted((await feed.files.listing()).files)
    if path:
        raise UsageError(f'there is no file "{path}" in the source "{feed.mapping.source}".{did_you_mean(path, paths)}')
    if not paths:
        raise UsageError(f'no file matches the mapping "{feed.name}".')
    return paths[-1 if feed.mapping.mode == "snapshot" else 0]


def _first_rows(feed: Feed, table: _Table, path: str, file: Path, limit: int) -> Preview:
    shown = Preview(entries.printable(path), dict(feed.declared_table.columns))
    try:
        _read_into(shown, feed, table, path, file, limit, lenient=False)
    except (FileError, OSError) as error:
        fault = error if isinstance(error, FileError) else unreadable(error)
        shown.fault = entries.of_fault(feed.project, feed.name, path, fault)
        # The good rows still show whether the rest of the mapping is right.
        shown.rows = []
        with suppress(FileError, OSError):
            _read_into(shown, feed, table, path, file, limit, lenient=True)
        shown.rejects = []
    shown.rows = [{name: row.get(name) for name in (LINE, *shown.columns)} for row in shown.rows]
    return shown


def _read_into(shown: Preview, feed: Feed, table: _Table, path: str, file: Path, limit: int, *, lenient: bool) -> None:
    from reconciler.engine.read.parser import FileParser

    result, parser = ReadResult(), FileParser(feed, columns_by_table(feed, table.existing), lenient=lenient)
    shown.columns |= {name: column.type for name, column in feed.settings.for_file(path).mapping.columns.items()}
    with file.open("rb") as stream, closing(parser.read(stream, path, 0, result, is_new=not table.has_file)) as batches:
        for rows in batches:
            if rows.table != feed.table:
                continue
            shown.columns |= dict.fromkeys(rows.undeclared, "text")
            if len(shown.rows) >= limit:
                break
            shown.rows += rows.batch.drop_columns([FILE_ID]).slice(0, limit - len(shown.rows)).to_pylist()
            shown.rejects += [r for r in rows.rejects if len(shown.rows) < limit or r.line <= shown.rows[-1][LINE]]
    shown.notes = sorted(result.notes)
