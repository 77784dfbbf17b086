"""What JSON and XML share in reading tables whose records lie within other tables' records."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.errors import FileError
from reconciler.formats import WantedColumns, WantedTable
from reconciler.formats.options import Flattening
from reconciler.model import Batch
from reconciler.names import loosely

_PARENTS_SEARCHED = 1000
_MISSPELT = 0.85


def with_parents_exclusions(
    tables: Sequence[WantedTable], names_in: Callable[[str], Sequence[str]]
) -> list[WantedTable]:
    """What a parent excludes as `items.ssn`, the table of its items excludes as `ssn`."""
    done: dict[str, WantedTable] = {}
    for table in tables:
        options = table.options
        if table.parent and isinstance(above := done[table.parent].options, Flattening) and above.exclude_fields:
            assert isinstance(options, Flattening)
            way = set(map(loosely, names_in(getattr(options, "root", ""))))
            fields = [name.split(".") for name in above.exclude_fields]
            within = [".".join(f[at:]) for f in fields for at in range(1, len(f)) if loosely(f[at - 1]) in way]
            options = options.model_copy(update={"exclude_fields": (*options.exclude_fields, *within)})
        done[table.name] = table._replace(options=options)
    return list(done.values())


def is_within_json_column(names: Sequence[str], wanted: WantedColumns) -> bool:
    """Whether a parent's `json` column asks for what a child takes, whose root has these names."""
    return any(wanted.keeps_whole(".".join(names[:length])) for length in range(1, len(names) + 1))


def addressed(
    batches: Iterable[Batch], table: str, first: int, lines: Sequence[int], parents: Sequence[int] | None
) -> Iterator[Batch]:
    """Takes batches that have their records' numbers for lines. `lines` and `parents` start at the record `first`."""
    all_lines, all_parents = pa.array(lines, pa.int64()), None if parents is None else pa.array(parents, pa.int64())
    for batch in batches:
        places = pc.subtract(batch.lines, first)
        broken = [
            bad._replace(
                line=lines[bad.line - first], row=bad.line, parent_row=parents[bad.line - first] if parents else None
            )
            for bad in batch.broken
        ]
        parent_rows = None if all_parents is None else all_parents.take(places)
        yield replace(
            batch, table=table, lines=all_lines.take(places), rows=batch.lines, parent_rows=parent_rows, broken=broken
        )


class RootSearch:
    """Tells a child's root that is wrong from one that no record of this file happens to have.

    `names` are the root's steps, or none if its absence proves nothing. `parent_names` are those of its parent's root.
    """

    def __init__(self, table: str, root: str, names: Sequence[str], parent_names: Sequence[str]) -> None:
        self._table, self._root, self._names, self._parent_names = table, root, names, parent_names
        self.is_found = not names
        self._searched = 0
        self._others: set[str] = set()

    @property
    def is_searching(self) -> bool:
        return not self.is_found and self._searched < _PARENTS_SEARCHED

    def look_in(self, parents: Iterable[Iterable[str]]) -> None:
        """Takes, for each parent, the names of what it holds that no table takes."""
        for names in parents:
            if not self.is_searching:
                return
            self._searched += 1
            self._others.update(names)

    def conclude(self) -> list[str]:
        """Raises if the root looks wrong. Returns notes."""
        if self.is_found or not self._searched:
            return []
        absent = f'no record of its parent has the root "{self._root}"'
        if hint := self._hint():
            remedy = f"{hint} If the root is right and a file may lack it, set may_be_empty: true."
            error = FileError(f"{absent}.", remedy, setting=("format", "root"))
            error.table = self._table
            raise error
        return [f'"{self._table}" has no rows, since {absent}']

    def _hint(self) -> str | None:
        *way, last = self._names
        if self._parent_names and self._parent_names[-1] in way and way[0] not in self._others:
            return "A child's root starts from its parent's record, not from the top of the file."
        if last in self._others:
            return f'They have "{last}" at another level, so give the whole way to it.'
        for name in (name for name in self._names if name not in self._others):
            if like := _most_like(name, self._others.difference(self._names)):
                return f'They have "{like}".'
        return None


def _most_like(name: str, others: Collection[str]) -> str | None:
    spellings = {loosely(other): other for other in sorted(others)}
    return next((spellings[like] for like in get_close_matches(loosely(name), spellings, 1, _MISSPELT)), None)


def outside_root(lists: Iterable[str], wanted: WantedColumns) -> list[str]:
    """Returns a note on the lists of records beside a mapping's `root`, except those that a column's path names."""
    unread = [
        path
        for path in dict.fromkeys(lists)
        if not any(re.split(r"[./]", path)[-1] in own for own in wanted.paths.values())
    ]
    return [f"root leaves out the records in {phrases.listed(unread)}"] if unread else []
