"""What the placeholders that depend on a file, an item or the clock stand for."""

import csv
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from reconciler import phrases
from reconciler.placeholders import PlaceholderError, Template
from reconciler.spec.calendar import CalendarEvaluator, as_told_by, formatted

NAMES = ("FILE", "PATH", "DIRECTORY", "ITEM", "TIME", "DATE_ITEM", "LOOKUP")


@dataclass(frozen=True)
class Scope:
    calendar: CalendarEvaluator
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)
    item: str | None = None
    date: tuple[datetime, str] | None = None
    """The current one of a `DATE_ITEM`'s dates, and its pattern."""
    path: str | None = None
    _indexes: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict, repr=False, compare=False)
    """For `LOOKUP`, and shared by the scopes made from this one."""

    def __call__(self, name: str, arguments: Sequence[str]) -> str:
        try:
            if name == "TIME":
                return formatted(self.calendar.moment(arguments[0]), arguments[1])
            if name == "DATE_ITEM" and self.date:
                return formatted(self.date[0], arguments[-1] if arguments else self.date[1])
        except (ValueError, OverflowError) as error:
            raise PlaceholderError(f"in {name}, {str(error).rstrip('.')}.") from None
        if name == "LOOKUP":
            return self._look_up(*arguments)
        if name == "ITEM" and self.item is not None:
            return self.item
        if name in ("FILE", "PATH", "DIRECTORY") and self.path is not None:
            return self.path if name == "PATH" else posixpath.split(self.path)[name == "FILE"]
        raise PlaceholderError(f"${{{name}}} has no value for this file.")

    def for_each(self, template: Template, items: Sequence[str]) -> Iterator["Scope"]:
        """One for every pair of an item and a date that the template uses."""
        dates: dict[frozenset[tuple[str, ...]], Sequence[tuple[datetime, str] | None]] = {frozenset(): [None]}
        for item in items if "ITEM" in template.names else [None]:
            scope = replace(self, item=item)
            uses = [p.filled_arguments(scope) for p in template.placeholders if p.name == "DATE_ITEM" and p.arguments]
            if (key := frozenset(uses)) not in dates:
                dates[key] = self._dates(uses)
            yield from (replace(scope, date=date) for date in dates[key])

    def _dates(self, uses: Sequence[tuple[str, ...]]) -> list[tuple[datetime, str]]:
        windows = [arguments for arguments in uses if len(arguments) == 5]
        if len({window[:4] for window in windows}) != 1:
            raise PlaceholderError(
                "the DATE_ITEMs of one path must have the same dates. Only their patterns may differ."
            )
        start, end, count, unit, pattern = windows[0]
        patterns = {arguments[-1] for arguments in uses}
        try:
            return [(as_told_by(date, patterns), pattern) for date in self.calendar.between(start, end, count, unit)]
        except (ValueError, OverflowError) as error:
            raise PlaceholderError(f"in DATE_ITEM, {str(error).rstrip('.')}.") from None

    def _look_up(self, name: str, key: str, *layout: str) -> str:
        if (name, *layout) not in self._indexes:
            self._indexes[name, *layout] = index_of(self.lists.get(name, ()), layout)
        if key not in (index := self._indexes[name, *layout]):
            raise PlaceholderError(f'the list "{name}" has no {phrases.quoted(key)}.')
        return index[key]


def index_of(items: Sequence[str], layout: Sequence[str]) -> dict[str, str]:
    """`layout` is the arguments of `LOOKUP` after the key. The first item with a key wins."""
    if len(layout) < 2:
        separator, key_at, value_at = layout[0] if layout else "=", 0, 1
    elif all(number.isdecimal() and int(number) for number in layout[:2]):
        separator, key_at, value_at = layout[2] if layout[2:] else ",", int(layout[0]) - 1, int(layout[1]) - 1
    else:
        raise PlaceholderError("the columns of LOOKUP are numbered from 1.")
    if not separator:
        raise PlaceholderError("the separator of LOOKUP cannot be empty.")
    rows = (item.split(separator, 1) if len(layout) < 2 else _cells(item, separator) for item in reversed(items))
    return {row[key_at].strip(): row[value_at].strip() for row in rows if len(row) > max(key_at, value_at)}


def _cells(item: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([item], delimiter=separator, skipinitialspace=True, strict=True))
    except (csv.Error, TypeError, ValueError):
        # It is not CSV, or the separator is not one character.
        return item.split(separator)
