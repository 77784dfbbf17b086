"""Words the outcome of a table's comparison as a `RowDiff`, with nothing in it that may not be shown."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any

import pyarrow as pa

from reconciler.engine.compare.hashes import row_hashes
from reconciler.engine.compare.tables import TableComparison
from reconciler.engine.compare.unmatched import MOST_EXAMPLES, difference
from reconciler.model import LINE, MEMBER, SHEET, part_name
from reconciler.row_diff import WITHHELD, Change, Example, RowDiff, excerpts

_MOST_COLUMNS = 20
_LONGEST_VALUE = 200

Row = Mapping[str, Any]


@dataclass(frozen=True)
class DiffFormatter:
    columns: Mapping[str, str]
    key: Sequence[str]
    withheld: Collection[str]
    redact: Callable[[str], str]

    def diff_of(self, found: TableComparison, action: int, *, kept: int, superseded: int) -> RowDiff:
        """`kept` are the unchanged rows that were not read."""
        kinds = (
            [self._changed(old, new, found.weights) for old, new in found.changed_examples[action]],
            [self._whole("added", row) for row in found.new.examples[action]],
            [self._whole("removed", row) for row in found.old.examples[action]],
        )
        in_turn = [example for example in chain.from_iterable(zip_longest(*kinds)) if example]
        examples = sorted(
            in_turn[:MOST_EXAMPLES], key=lambda e: (e.part or "", e.line or math.inf, e.change != "removed")
        )
        shown = {name for example in examples for name in (*example.key, *example.old, *example.new)}
        old, new = found.old.sums[action], found.new.sums[action]
        sums = {name: difference(old[name], new[name]) for name in self.columns if name in old or name in new}
        return RowDiff(
            found.new.unpaired[action],
            found.old.unpaired[action],
            found.changed[action],
            found.unchanged[action] + kept,
            superseded,
            {
                name: f"{total:f}"
                for name, total in sums.items()
                if total and total.is_finite() and name not in self.withheld
            },
            examples,
            {name: kind for name, kind in self.columns.items() if name in shown},
        )

    def _whole(self, change: Change, batch: pa.RecordBatch) -> Example:
        row = _values(batch)
        names = [name for name in self.columns if name not in self.key and row.get(name.lower()) is not None]
        values = self._shown(row, names[:_MOST_COLUMNS])
        old, new = ({}, values) if change == "added" else (values, {})
        return Example(
            change, row[LINE], self._shown(row, self.key), old, new, len(names[_MOST_COLUMNS:]), self._part(row)
        )

    def _changed(self, before: pa.RecordBatch, after: pa.RecordBatch, weights: Mapping[str, float]) -> Example:
        a, b = _values(before), _values(after)
        old_types, new_types = (dict(zip(row, own.schema.types, strict=True)) for row, own in ((a, before), (b, after)))

        def differs(name: str) -> bool:
            x, y, own = a.get(name.lower()), b.get(name.lower()), {name: self.columns[name]}
            # Hashing has the last word, and is needed only where two spellings may stand for one value.
            is_plain = old_types.get(name.lower()) == new_types.get(name.lower()) and own[name] not in ("json", "float")
            if is_plain or (type(x) is type(y) and x == y):
                return bool(x != y)
            return bool(row_hashes(before, own) != row_hashes(after, own))

        names = list(filter(differs, self.columns))
        telling = (n for n in weights if n not in names and n not in self.withheld and b.get(n.lower()) is not None)
        key = [*self.key, *sorted(telling, key=lambda name: -weights[name])[:1]]
        old, new = {}, {}
        for name in names[:_MOST_COLUMNS]:
            old[name], new[name] = self._value(a, name), self._value(b, name)
            if isinstance(old[name], str) and isinstance(new[name], str):
                old[name], new[name] = excerpts(old[name], new[name], _LONGEST_VALUE)
            else:
                old[name], new[name] = _cut(old[name]), _cut(new[name])
        return Example("changed", b[LINE], self._shown(b, key), old, new, len(names[_MOST_COLUMNS:]), self._part(b))

    def _part(self, row: Row) -> str | None:
        return self.redact(part_name(row.get(MEMBER), row.get(SHEET)) or "") or None

    def _shown(self, row: Row, names: Sequence[str]) -> dict[str, Any]:
        return {name: _cut(self._value(row, name)) for name in names}

    def _value(self, row: Row, name: str) -> Any:
        value = _for_json(row.get(name.lower()))
        if value is None:
            return None
        if name in self.withheld:
            return WITHHELD
        redacted = self.redact(str(value))
        return value if redacted == str(value) else redacted


def _values(row: pa.RecordBatch) -> Row:
    return {name.lower(): value for name, value in row.to_pylist()[0].items()}


def _cut(value: Any) -> Any:
    return excerpts(value, "", _LONGEST_VALUE)[0] if isinstance(value, str) else value


def _for_json(value: Any) -> Any:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.replace(tzinfo=None).isoformat()}Z"
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
