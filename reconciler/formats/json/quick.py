"""Makes batches of the columns that Arrow has parsed, for one table or for a table and its descendants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa

from reconciler.formats.fields import fields_of
from reconciler.formats.flatten import Flattener
from reconciler.formats.json.paths import Pick
from reconciler.formats.json.plain import Columns, Layout, parse_items
from reconciler.formats.json.roots import Record
from reconciler.formats.json.search import Listed
from reconciler.formats.json.tables import JsonTable
from reconciler.formats.json.uniform import parse_uniform
from reconciler.formats.json.values import raw_record
from reconciler.formats.options import Flattening
from reconciler.formats.records import as_cells, is_broken
from reconciler.model import Batch

_SCALAR = ("value",)


def plain_layout(flattener: Flattener, options: Flattening) -> Layout | None:
    """None if the records need more than Arrow can do."""
    keys = tuple(flattener.keys)
    # A key that takes no value is read for what is within it, and Arrow would keep a value that stood in its place.
    return Layout(keys) if flattener.is_settled and all(map(fields_of(options).takes_value, keys)) else None


def family_layout(table: JsonTable) -> Layout | None:
    """The table's own columns with a `path` are left to the caller."""
    if (own := plain_layout(table.flattener, table.options)) is None:
        return None
    lists: dict[tuple[str, ...], Layout] = {}
    for child in table.children:
        place, inner = child.root.list_at, family_layout(child)
        if not place or inner is None or child.picks or child.root.is_columnar or table.is_kept_whole(child):
            return None
        if any(key[: len(place)] == place for key in own.keys) or any(_overlap(place, other) for other in lists):
            return None
        if child.search.is_searching:
            return None
        is_scalar = tuple(inner.keys) == (_SCALAR,) and not (child.has_objects or inner.lists)
        lists[place] = inner._replace(is_scalar=is_scalar)
    return own._replace(lists=lists)


def _overlap(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return one[: len(other)] == other[: len(one)]


def parse_listed(
    listed: Listed, layout: Layout | None, picks: Mapping[str, Pick]
) -> tuple[list[Columns], dict[str, Any]] | None:
    """Returns the columns of each table, and what each path picks, which must be the same for all the records."""
    if layout is None or listed.stand_in.keys or not all(pick.is_shared for pick in picks.values()):
        return None
    # In a file of rejects, each record has its own value under the path's name.
    if picks and b'"^' in listed.data:
        return None
    uniform = None if layout.lists else parse_uniform(listed.data, layout.keys)
    if not (found := [uniform] if uniform else parse_items(listed.data, layout)):
        return None
    listed.items.count = found[0].rows
    picked = {name: pick(listed.stand_in.found) for name, pick in picks.items()}
    return None if is_broken(picked) else (found, picked)


def batch_of(
    flattener: Flattener, columns: Columns, lines: pa.Array, raw: Callable[[int], str], picked: Mapping[str, Any]
) -> Batch:
    values, width = list(picked.values()), len(columns.cells)

    def native(at: int) -> pa.Array:
        return columns.native(at) if at < width else pa.repeat(not isinstance(values[at - width], str), columns.rows)

    cells = [*columns.cells, *(pa.repeat(as_cells([value])[0], columns.rows) for value in values)]
    places = {name: at for at, name in enumerate(picked, width)}
    return Batch(flattener.names, cells, lines, raw, picked=places, native=native, sparse=True)


def raw_among(records: Callable[[], Sequence[Record]], picks: Mapping[str, Pick], index: int) -> str:
    found = records()[index].found
    return raw_record(found.value, found, picks)


def family_batches(
    top: JsonTable,
    found: Sequence[Columns],
    records: Callable[[], Sequence[Record]],
    *,
    first_line: int | None = None,
    picked: Mapping[str, Any],
    parent: int | None = None,
) -> list[Batch] | None:
    """Returns what `top.batches` would, unless there are too many cells. `records` parses them again, for a reject.

    Without a `first_line`, a record's number stands for its line.
    """
    columns = dict(zip(top.family(), found, strict=True))
    if not all(table.flattener.has_room_for(own.rows) for table, own in columns.items()):
        return None

    count = found[0].rows
    lines = None if first_line is None else pa.arange(first_line, first_line + count)
    parents = None if parent is None else pa.repeat(parent, count)
    return list(_batches(top, columns, cache(records), lines, parents, picked))


def _batches(
    table: JsonTable,
    columns: Mapping[JsonTable, Columns],
    records: Callable[[], Sequence[Record]],
    lines: pa.Array | None,
    parents: pa.Array | None,
    picked: Mapping[str, Any],
) -> Iterator[Batch]:
    own = columns[table]
    rows = pa.arange(table.count + 1, table.count + 1 + own.rows)
    table.count += own.rows
    batch = batch_of(
        table.flattener, own, rows if lines is None else lines, partial(raw_among, records, table.picks), picked
    )
    yield replace(batch, table=table.name, rows=rows, parent_rows=parents)
    for child in table.children:
        owners, inner = columns[child].parents, cache(partial(_records_within, child, records))
        child.search.is_found |= columns[child].rows > 0
        yield from _batches(child, columns, inner, None if lines is None else lines.take(owners), rows.take(owners), {})


def _records_within(child: JsonTable, parents: Callable[[], Sequence[Record]]) -> list[Record]:
    return [record for parent in parents() for record in child.root.records_in(parent.found) or ()]
