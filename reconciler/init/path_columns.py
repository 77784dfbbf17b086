"""Drafts columns for the values that only the files' paths have: a date, and folders such as `region=EU`."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta

import pyarrow as pa

from reconciler.columns.names import unused
from reconciler.init.draft import WithPlaceholders
from reconciler.init.types import ColumnKey, Guess, guess_columns
from reconciler.names import loosely, normalise
from reconciler.options import CellOptions

_NEAR = timedelta(45)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DATES = (
    *((rf"\d{{4}}{re.escape(m)}\d\d{re.escape(m)}\d\d".replace(r"\-", "-"), [f"%Y{m}%m{m}%d"]) for m in "-_./"),
    (r"(?:19|20)\d{6}", ["%Y%m%d"]),
    *(
        (rf"\d\d{re.escape(m)}\d\d{re.escape(m)}\d{{4}}".replace(r"\-", "-"), [f"%d{m}%m{m}%Y", f"%m{m}%d{m}%Y"])
        for m in "-_."
    ),
    *((rf"(?:19|20)\d\d{m}\d\d", [f"%Y{m}%m"]) for m in ("-", "_", "/", "")),
)
"""Each spelling, with the ways in which it can be read. The first that every path has once is taken."""


def path_columns(paths: Sequence[str], columns: Mapping[str, Guess]) -> dict[str, Guess]:
    """`columns` are those that the table has from the files' content."""
    taken = set(map(loosely, columns))
    added = {name: guess for name, guess in _partitions(paths) if loosely(name) not in taken}
    if found := date_column(paths):
        name, guess, days = found
        lasts = (other.last_day for other in (*columns.values(), *added.values()))
        if not any(last and abs(last - max(days)) <= _NEAR for last in lasts):
            added[unused(name, {*columns, *added})] = guess
    return added


def _partitions(paths: Sequence[str]) -> Iterator[tuple[str, Guess]]:
    found = [dict(re.findall(r"(?:^|/)([A-Za-z]\w*)=([^/]*)(?=/)", path)) for path in paths]
    for key in (key for key in found[0] if all(key in own for own in found)):
        values, name = [own[key] for own in found], normalise(key)
        cells = pa.array([value for value in values if value != _NO_PARTITION], pa.string())
        chunks = [{(ColumnKey(0, name), False): cells}]
        [guess] = guess_columns(chunks.copy, CellOptions(), commas_separate=True).values()
        if _NO_PARTITION in values:
            guess.settings["null_values"] = [*guess.settings.get("null_values", ()), _NO_PARTITION]
        guess.settings["value"] = WithPlaceholders(rf'${{PATH?match("\b{key}=([^/]*)/")}}')
        guess.comment = guess.comment if guess.doubtful else "from the name of a folder"
        yield name, guess


def date_column(paths: Sequence[str]) -> tuple[str, Guess, set[date]] | None:
    """Its name, its settings and its values."""
    for placeholder, names in (("FILE", list(map(posixpath.basename, paths))), ("PATH", paths)):
        for spelling, formats in _DATES:
            # A time of day may follow the date's digits.
            pattern = rf"(?<!\d){spelling}" + (r"(?!\d)" if "%d" not in formats[0] else "")
            texts = [re.findall(pattern, name) for name in names]
            if not all(texts):
                continue
            readings = {own: days for own in formats if (days := _read([text[0] for text in texts], own))}
            if len(readings) > 1 and spelling.count(r"\.") == 2:
                readings.popitem()
            if len(readings) != 1 or any(len(set(text)) > 1 for text in texts):
                return None
            [(chosen, days)] = readings.items()
            value = WithPlaceholders(f'${{{placeholder}?match("{pattern}")}}')
            guess = Guess({"type": "date", "format": chosen, "value": value}, "from the file's name")
            return "file_date" if "%d" in chosen else "file_month", guess, set(days)
    return None


def _read(texts: Sequence[str], pattern: str) -> list[date]:
    try:
        days = [datetime.strptime(text, pattern).date() for text in texts]
    except ValueError:
        return []
    return days if all(1900 <= day.year < 2100 for day in days) else []
