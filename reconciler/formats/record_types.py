"""Shares the records of a text out among tables by their `records`, and links each child to the parent above it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.formats import CannotResume, RejectFrame, WantedTable, concerning, footers, text
from reconciler.formats.options import LineOptions, RecordOptions
from reconciler.formats.text import Block, Lines
from reconciler.model import BadRow, Batch

Parser = Callable[[pa.Array, pa.Array], Iterable[Batch]]
"""Makes at least one batch of a table's records, from their texts and their lines."""
Search = Callable[[str], re.Match[str] | None]

_UNTAKEN = (
    "the line is of no known type of record.",
    "If it is data, give it a table whose records it matches. If it is not wanted, add it to ignore_records.",
)


@dataclass
class _Table:
    wanted: WantedTable
    parse: Parser
    pattern: Search | None
    parent: "_Table | None"
    descendants: list["_Table"] = field(default_factory=list)
    count: int = 0
    is_open: bool = False
    """Whether its last record can still get children. A new record of an ancestor closes it."""

    @property
    def is_linked(self) -> bool:
        return bool(self.parent or self.descendants)


@dataclass
class _Share:
    """What one table gets of a block."""

    indexes: list[int] = field(default_factory=list)
    parent_rows: list[int] = field(default_factory=list)
    broken: list[BadRow] = field(default_factory=list)


class RecordTypes:
    """Follows one file. A line goes to each table whose `records` it matches.

    Any other line is ignored if `ignore_records` matches it, and else goes to the tables that have no `records`.
    """

    def __init__(
        self,
        tables: Sequence[WantedTable],
        parsers: Sequence[Parser],
        *,
        quote: str | None = None,
        is_tail: bool = False,
    ) -> None:
        self._is_tail = is_tail
        self._tables: list[_Table] = []
        for wanted, parse in zip(tables, parsers, strict=True):
            options = cast(RecordOptions, wanted.options)
            parent = next((other for other in self._tables if other.wanted.name == wanted.parent), None)
            self._tables.append(own := _Table(wanted, parse, search_for(options.records, quote), parent))
            while parent:
                parent.descendants.append(own)
                parent = parent.parent
        self._ignored = search_for(cast(RecordOptions, tables[0].options).ignore_records, quote)
        self._searches = [(at, table.pattern) for at, table in enumerate(self._tables) if table.pattern]
        self._others = [at for at, table in enumerate(self._tables) if not table.pattern]
        self._family: int | None = None
        """Which table has the latest record that is at the top of a family."""

    def is_named(self, line: str) -> bool:
        """Whether some table's `records` matches it."""
        return any(search(line) for _, search in self._searches)

    def _takers(self, line: str) -> list[int] | None:
        """Returns None for a line that is ignored."""
        if named := [at for at, search in self._searches if search(line)]:
            return named
        return None if self._ignored and self._ignored(line) else self._others

    def group(self, texts: pa.Array, lines: pa.Array) -> list[Batch]:
        """Returns the batches of every table for the next records of the file."""
        if not (self._searches or self._ignored):
            return [batch for table in self._tables for batch in _parsed(table, texts, lines)]
        before, batches = [table.count for table in self._tables], []
        for table, share, count in zip(self._tables, self._shares(texts, lines), before, strict=True):
            indexes = pa.array(share.indexes, pa.int64())
            own_lines = lines.take(indexes)
            own = _parsed(table, texts.take(indexes), own_lines)
            if table.is_linked:
                own = [_linked(batch, own_lines, count, share.parent_rows if table.parent else None) for batch in own]
            own[0] = replace(own[0], broken=sorted([*own[0].broken, *share.broken], key=lambda row: row.line))
            batches += own
        return batches

    def _shares(self, texts: pa.Array, lines: pa.Array) -> list[_Share]:
        shares = [_Share() for _ in self._tables]
        for index, line in enumerate(texts.to_pylist()):
            if (takers := self._takers(line)) == []:
                self._set_aside(BadRow(lines[index].as_py(), line, *_UNTAKEN), shares)
            for at in takers or ():
                table, share = self._tables[at], shares[at]
                if table.parent and not table.parent.is_open:
                    self._set_aside(_orphan(lines[index].as_py(), line, table.parent), shares, at)
                    continue
                table.count, table.is_open = table.count + 1, True
                share.indexes.append(index)
                if table.parent:
                    share.parent_rows.append(table.parent.count)
                elif table.descendants:
                    self._family = at
                for descendant in table.descendants:
                    descendant.is_open = False
        return shares

    def _set_aside(self, bad: BadRow, shares: Sequence[_Share], at: int | None = None) -> None:
        """A line of no known type may be a damaged child or parent, so it takes the family that it stands in."""
        if self._is_tail and any(table.parent for table in self._tables):
            raise CannotResume
        if at is None and self._family is not None:
            at, bad = self._family, bad._replace(row=self._tables[self._family].count)
        shares[at or 0].broken.append(bad)

    def check_footer(self, texts: Sequence[str], lines: Sequence[int], pattern: str | None) -> None:
        """Raises if what `skip_footer` leaves out has a record of some table."""
        if not texts or footers.is_as_declared(pattern, texts[0], lines[0]):
            return
        for line, number in zip(texts[: footers.ROWS_JUDGED], lines, strict=False):
            for table in (self._tables[at] for at in self._takers(line) or ()):
                if table.pattern or any(_fits(b, table) for b in table.parse(pa.array([line]), pa.array([number]))):
                    raise footers.record_left_out("skip_footer", number)


def has_record_types(tables: Sequence[WantedTable]) -> bool:
    return any(cast(RecordOptions, table.options).records for table in tables)


def search_for(pattern: str | None, quote: str | None) -> Search | None:
    """A sender may start or stop quoting cells, so a pattern that has no quote does not see the line's."""
    if not pattern:
        return None
    search = re.compile(pattern).search
    return search if not quote or quote in pattern else lambda line: search(line.replace(quote, ""))


def _parsed(table: _Table, texts: pa.Array, lines: pa.Array) -> list[Batch]:
    with concerning(name := table.wanted.name or None):
        return [replace(batch, table=name) for batch in table.parse(texts, lines)]


def _fits(batch: Batch, table: _Table) -> bool:
    return bool(len(batch.lines)) and table.wanted.wanted.fits(batch.names, [own[0].as_py() for own in batch.cells])


def _orphan(line: int, raw: str, parent: _Table) -> BadRow:
    reason = f'there is no record of "{parent.wanted.name}" above it to be its parent.'
    return BadRow(
        line, raw, reason, "If the file has lost lines, ask for it again. Otherwise check the parent's records."
    )


def _linked(batch: Batch, lines: pa.Array, before: int, parents: Sequence[int] | None) -> Batch:
    """`lines` and `parents` are those of all the table's records in the block, and `before` counts the earlier ones."""
    places = pc.index_in(batch.lines, lines).cast(pa.int64())
    broken_places = pc.index_in(pa.array([row.line for row in batch.broken], pa.int64()), lines).to_pylist()
    return replace(
        batch,
        rows=pc.add(places, before + 1),
        parent_rows=None if parents is None else pa.array(parents, pa.int64()).take(places),
        broken=[
            row._replace(row=before + 1 + at, parent_row=parents[at] if parents else None)
            for row, at in zip(batch.broken, broken_places, strict=True)
        ],
    )


def groups_of_lines(
    lines: Lines, options: LineOptions, tables: Sequence[WantedTable], parsers: Sequence[Parser]
) -> Iterator[list[Batch]]:
    """Reads a text that has a record on each line, and then gives the tables their frame."""
    types, footer = RecordTypes(tables, parsers, is_tail=lines.next_line > 1), list[bytes]()
    blocks = text.without_footer(iter(lines), options.skip_footer, b" \t", footer) if options.skip_footer else lines
    for block in blocks:
        yield types.group(*_meaningful(block, options))
    if data := b"".join(footer):
        texts, numbers = _meaningful(lines.last_block(data), options)
        types.check_footer(texts.to_pylist(), numbers.to_pylist(), options.footer_pattern)
    for table in tables:
        table.ending.frame = RejectFrame("\n" * options.skip_rows, "\n", "\n" + data.decode(), lines.encoding)


def _meaningful(block: Block, options: LineOptions) -> tuple[pa.Array, pa.Array]:
    """The lines that are not skipped, blank or comments, and their numbers."""
    data = block.data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block.data else block.data
    texts = pc.split_pattern(pa.array([data], pa.binary()).view(pa.string()), "\n").flatten()
    start, stop = max(0, options.skip_rows - block.line + 1), len(texts) - data.endswith(b"\n")
    texts, numbers = texts[start:stop], pa.arange(block.line, block.line + len(texts))[start:stop]
    skipped = pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts))
    if options.comment:
        skipped = pc.or_(skipped, pc.starts_with(texts, options.comment))
    if not skipped.true_count:
        return texts, numbers
    return texts.filter(pc.invert(skipped)), numbers.filter(pc.invert(skipped))
