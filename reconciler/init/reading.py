"""Reads files through a structure's settings, to give the values that each table's columns would be cast from."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.names import match_header
from reconciler.columns.options import Column, Unpivot
from reconciler.columns.shaper import Shaper
from reconciler.columns.totals import find_totals
from reconciler.columns.types import cast_column
from reconciler.columns.unpivot import TOTAL_NAME
from reconciler.errors import FileError
from reconciler.formats import FORMATS, Ending, FormatOptions, WantedTable
from reconciler.init.samples import Sample, untyped
from reconciler.init.spool import Group
from reconciler.init.structure import FoundTable, Structure
from reconciler.model import Batch
from reconciler.sources.selection import Selection
from reconciler.spec.models import Mapping as SpecMapping
from reconciler.spec.table_format import TableFormat

_NOT_NULL = re.compile(r'"?(\w+)"? IS NOT NULL', re.IGNORECASE)
_LOCATING = ("from", "path", "cell", "at")


class Read(NamedTuple):
    """One batch of one of a structure's tables."""

    table: int
    options: FormatOptions
    batch: Batch
    is_total: pa.Array
    is_data: pa.Array
    """Totals are not, nor are the headings of groups."""


class TableReading:
    """What a table's own settings do to its header and its cells."""

    def __init__(self, table: FoundTable) -> None:
        self._table = table
        self.unpivot = Unpivot.model_validate(table.keys["unpivot"]) if "unpivot" in table.keys else None
        made = self.unpivot.filled if self.unpivot else ()
        self.columns = {name: _as_text(own) for name, own in table.columns.items() if name not in made}
        self._named = {name: own for name, own in self.columns.items() if not (own.path or own.cell)}

    def forced_in(self, header: Sequence[str]) -> dict[int, str]:
        """The columns that the finder has named, by their place in a header."""
        by_position = not (any(header) or any(own.from_ for own in self._named.values()))
        found = match_header(header, self._named, by_position=by_position).positions if self._named else {}
        return {positions[0]: name for name, positions in found.items()}

    def unpivoted_in(self, header: Sequence[str]) -> set[int]:
        forced = self.forced_in(header)
        return {at for at, name in enumerate(header) if self.unpivot and at not in forced and self.unpivot.takes(name)}

    def flags_in(self, header: Sequence[str]) -> set[int]:
        return (
            self.unpivot.flags_in(header, {*range(len(header))} - {*self.forced_in(header)}) if self.unpivot else set()
        )

    def is_total(self, written: str, options: FormatOptions) -> bool:
        is_skipped = options.total_rows == "skip" and not (self.unpivot and self.unpivot.columns)
        return is_skipped and bool(TOTAL_NAME.fullmatch(" ".join(written.split())))

    def cleaned(self, name: str, cells: pa.Array) -> pa.Array:
        own = {
            key: value for key, value in self._table.columns.get(name, {}).items() if key in ("strip", "null_values")
        }
        return cast_column(cells, Column.model_validate(own)).values if own else cells

    def passing(self, columns: Mapping[str, pa.Array], is_data: pa.Array) -> pa.Array:
        """A `where` that only asks for values is followed. Any other lets every row count."""
        where = self._table.keys.get("where", "")
        tests = [_NOT_NULL.fullmatch(test) for test in re.split(" and ", where, flags=re.IGNORECASE)]
        names = [test[1] for test in tests if test] if all(tests) else []
        filled = (name for name in names if name in columns and "fill" not in self._table.columns.get(name, {}))
        return reduce(pc.and_, (_is_filled(columns[name]) for name in filled), is_data)


def _as_text(settings: Mapping[str, Any]) -> Column:
    own = {key: value for key, value in settings.items() if key in _LOCATING}
    return Column.model_validate(own | {"optional": True, "type": "json" if settings.get("type") == "json" else "text"})


def _is_filled(cells: pa.Array) -> pa.Array:
    return pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(cells), ""), False)


class Reader:
    def __init__(self, structure: Structure, readings: Sequence[TableReading]) -> None:
        self._structure, self._readings = structure, readings
        self._totals: dict[tuple[int, int], Collection[int]] = {}
        numbers = {table.name: f"t{number}" for number, table in enumerate(structure.tables)}
        tables = {}
        for number, table in enumerate(structure.tables):
            own = {key: value for key, value in table.keys.items() if key in (*TableFormat.model_fields, "members")}
            tables[f"t{number}"] = own | ({"parent": numbers[table.keys["parent"]]} if "parent" in table.keys else {})
        self._outputs = SpecMapping.model_validate({"source": "-", "target": "-", "tables": tables}).outputs

    @property
    def samples(self) -> list[Sample]:
        """A workbook's sheets are read together, unless each has settings of its own."""
        samples = self._structure.samples
        return samples if self._structure.as_sampled else list({s.shown: s for s in reversed(samples)}.values())[::-1]

    def options_of(self, sample: Sample, table: int) -> FormatOptions:
        if self._structure.as_sampled:
            return sample.options()
        return next(own for own in self._outputs if own.table == f"t{table}").options_for(self._format_of(sample))

    def _format_of(self, sample: Sample) -> FormatOptions:
        kind = self._structure.format["type"]
        own = sample.given_settings | sample.table.found if kind == sample.given.type else {}
        return FORMATS.find(kind).model_validate(own | self._structure.format)

    def headers(self, sample: Sample) -> list[tuple[int, tuple[str, ...]]]:
        """Each table's header, of which a file has several if it has several sheets or sections."""
        if self._structure.as_sampled:
            return [(0, sample.table.names)]
        last = {
            (table, batch.part): batch.names
            for table, batch in self._batches(sample)
            if len(batch.lines) or not batch.sparse
        }
        return list(dict.fromkeys((table, names) for (table, _), names in last.items()))

    def read(self, sample: Sample) -> Iterator[Read]:
        starts: dict[int, int] = defaultdict(int)
        options = {table: self.options_of(sample, table) for table in range(len(self._readings))}
        totals = {table: pa.array(self._totals_of(sample, table, own), pa.int64()) for table, own in options.items()}
        for table, batch in self._batches(sample):
            rows = pa.arange(starts[table], starts[table] + len(batch.lines))
            starts[table] += len(batch.lines)
            is_data = pc.invert(is_total := pc.is_in(rows, totals[table]))
            labels = getattr(options[table], "label_columns", 0)
            if labels and (values := batch.cells[labels : len(batch.names)]):
                is_data = pc.and_(is_data, reduce(pc.or_, map(_is_filled, values)))
            yield Read(table, options[table], batch, is_total, is_data)

    def _totals_of(self, sample: Sample, table: int, options: FormatOptions) -> Collection[int]:
        if self._structure.as_sampled:
            return sample.totals
        if options.total_rows != "skip":
            return ()
        if (key := (id(sample), table)) not in self._totals:
            own = (batch for number, batch in self._batches(sample) if number == table)
            self._totals[key] = find_totals(map(untyped, own))
        return self._totals[key]

    def _batches(self, sample: Sample) -> Iterator[tuple[int, Batch]]:
        return chain.from_iterable(self._structure.spool.groups_of(sample, self._parsed(sample)))

    def _parsed(self, sample: Sample) -> Iterator[Group]:
        """A fault ends the file here. The trial of the spec reports it."""
        try:
            for group in self._groups(sample):
                yield [(int((batch.table or "t0")[1:]), batch) for batch in group]
        except FileError:
            self._structure.spool.faulty.add(sample.path)

    def _groups(self, sample: Sample) -> Iterator[Sequence[Batch]]:
        if self._structure.as_sampled:
            yield from ([batch] for batch in sample.batches())
            return
        options, tables = self._format_of(sample), list[WantedTable]()
        for output in self._outputs:
            if not output.members or Selection(output.members).covers(sample.member or ""):
                own, columns = output.options_for(options), self._readings[int(str(output.table)[1:])].columns
                wanted = Shaper(columns, {}, Column(), "add", by_position=own.by_position)
                tables.append(WantedTable(str(output.table), own, wanted, output.parent, Ending()))
        with sample.open() as stream:
            groups: Iterator[Sequence[Batch]]
            if self._structure.is_short:
                [only] = tables
                groups = ([batch] for batch in only.options.open().read(stream, only.wanted, only.ending))
            else:
                groups = options.open().read_tables(stream, tables, Ending())
            for group in groups:
                yield list(map(sample.left_out.removed_from, group))
