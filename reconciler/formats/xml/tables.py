"""Turns the elements that are a table's records into batches. What no child table takes stays in its parent."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import Any, Generic, TypeVar

import pyarrow as pa
from lxml import etree

from reconciler.formats import WantedTable, concerning
from reconciler.formats.fields import fields_of
from reconciler.formats.flatten import Flattener
from reconciler.formats.nesting import RootSearch, addressed, is_within_json_column, with_parents_exclusions
from reconciler.formats.options import Flattening
from reconciler.formats.reject_text import Shown
from reconciler.formats.typed_cells import text_of
from reconciler.formats.xml import XmlOptions
from reconciler.formats.xml.parsing import Element
from reconciler.formats.xml.paths import compile_path, evaluate, local_name, names_in
from reconciler.formats.xml.reach import needs_only, stays_within
from reconciler.formats.xml.roots import ChildRoot, Root, TopRoot
from reconciler.formats.xml.shapes import Repeated, Shape, as_array, narrow_record
from reconciler.model import BadRow, Batch

R = TypeVar("R", bound=Root)

_BATCH_ROWS = 5000


def raw_of(record: Element) -> str:
    return etree.tostring(record, encoding="unicode", with_tail=False)


def taken_by(roots: Iterable[ChildRoot], record: Element, children: Iterable[Element]) -> set[Element]:
    """A record's children, and the elements that hold nothing else."""
    taken = set(children)
    holders = {holder for root in roots for holder in root.holders_in(record)}
    for holder in sorted(holders, key=lambda holder: -sum(1 for _ in holder.iterancestors())):
        texts = (holder.text, *(inner.tail for inner in holder))
        if not holder.attrib and taken.issuperset(holder) and not any(text and text.strip() for text in texts):
            taken.add(holder)
    return taken


class XmlTable(Generic[R]):
    """One table during one read. A mapping without `tables` has one without a name."""

    def __init__(self, table: WantedTable, root: R, namespaces: dict[str, str], parent: "XmlTable[Any] | None") -> None:
        assert isinstance(table.options, XmlOptions)
        self.name, self.options, self.wanted, self.ending = table.name, table.options, table.wanted, table.ending
        self.root, self.parent, self.namespaces = root, parent, namespaces
        self.children: list[XmlTable[ChildRoot]] = []
        self.shape = Shape(self.options, self.wanted, namespaces)
        names, above = root.names if parent and not self.options.may_be_empty else (), parent and parent.options.root
        self.search = RootSearch(self.name, root.text, names, names_in(above or ""))
        self.first, self.count = 1, 0
        """The number of the first of its latest records, and how many it has had."""
        self.flattener: Flattener | None = None

    def family(self) -> Iterator["XmlTable[Any]"]:
        yield self
        for child in self.children:
            yield from child.family()

    def is_kept_whole(self, child: "XmlTable[ChildRoot]") -> bool:
        return is_within_json_column(child.root.names, self.wanted)

    def asks_for_excluded(self, path: str) -> bool:
        return fields_of(self.options).excluded.is_named_in(names_in(path))

    def family_of(
        self, elements: list[Element], owners: list[int] | None = None, outside: Mapping[Element, Element] = {}
    ) -> Iterator["Records"]:
        """Yields these records, and then their descendants."""
        found = {}
        for child in self.children:
            with concerning(child.name):
                found[child] = list(map(child.root.records_in, elements))
        takers, taken = [child for child in found if not self.is_kept_whole(child)], set[Element]()
        for index, element in enumerate(elements if takers else ()):
            own = (record for child in takers for record in found[child][index])
            taken |= taken_by([child.root for child in takers], element, own)
        yield Records(self, elements, owners or [0] * len(elements), taken, outside)
        for child, each in found.items():
            child.search.is_found |= any(each)
            inner_owners = [index for index, own in enumerate(each) for _ in own]
            yield from child.family_of([record for own in each for record in own], inner_owners, outside)

    def narrow(self, raw: str, shown: Shown) -> str:
        record = etree.fromstring(raw, etree.XMLParser(resolve_entities=False, no_network=True))
        self._narrow(record, shown)
        return etree.tostring(record, encoding="unicode")

    def _narrow(self, record: Element, shown: Shown) -> None:
        """Each part of a rejected record is shown or not as the table that takes it says."""
        found = {child: child.root.records_in(record) for child in self.children}
        taken = taken_by([child.root for child in found], record, (each for own in found.values() for each in own))
        narrow_record(self.shape, self.wanted.paths.values(), self.namespaces, record, shown, taken)
        for child, own in found.items():
            for element in own:
                child._narrow(element, shown.of_tables[child.name])


def top_tables(
    tables: Sequence[WantedTable], namespaces_for: Callable[[WantedTable], dict[str, str]]
) -> list[XmlTable[TopRoot]]:
    """Returns the tables that have no parent. The others are their `children`."""
    made: dict[str, XmlTable[Any]] = {}
    for table in with_parents_exclusions(tables, names_in):
        assert isinstance(table.options, XmlOptions)
        namespaces, parent = namespaces_for(table), made[table.parent] if table.parent else None
        root = ChildRoot(table.options.root or ".", namespaces) if parent else TopRoot(table.options, namespaces)
        made[table.name] = XmlTable(table, root, namespaces, parent)
        if parent:
            parent.children.append(made[table.name])
    return [made[table.name] for table in tables if not table.parent]


class Records:
    """Some of one table's records. `owners` has the place of each one's parent among that table's latest records.

    `taken` are the elements within them that are another table's. In a piece of a document, `outside` has the
    skeleton's element for each long one.
    """

    def __init__(
        self,
        table: XmlTable[Any],
        elements: list[Element],
        owners: list[int],
        taken: set[Element],
        outside: Mapping[Element, Element],
    ) -> None:
        self.table, self.elements, self._owners, self._taken, self._outside = table, elements, owners, taken, outside
        self._raw: Callable[[Element], str] = raw_of
        # A path that names an excluded field asks for it, so it is followed before those are removed.
        with concerning(table.name or None):
            self._early = {n: self._follow(p) for n, p in table.wanted.paths.items() if table.asks_for_excluded(p)}

    def only(self, wanted: Collection[Element], raw: Callable[[Element], str] = raw_of) -> "Records":
        """Those of them that are `wanted`, as children of the parent table's last record."""
        some, places = copy(self), [at for at, element in enumerate(self.elements) if element in wanted]
        some.elements, some._owners = [self.elements[at] for at in places], [0] * len(places)
        some._early = {name: [results[at] for at in places] for name, results in self._early.items()}
        some._raw = raw
        return some

    def survey(self) -> None:
        """All of a table's records are surveyed before any is read."""
        self.table.shape.visit(self.elements, self._taken)
        for child in self.table.children:
            child.search.look_in(_names_in(element, self._taken) for element in self.elements)

    def _follow(self, path: str) -> list[Any]:
        namespaces = self.table.namespaces
        if stays_within(path) or not needs_only(path, (), ()):
            compiled = compile_path(path, namespaces)
            return [evaluate(compiled, record) for record in self.elements]
        rest = re.sub(r"^(\.\./)+", "", path.strip())
        levels, is_absolute = path.strip().removesuffix(rest).count("/"), rest.startswith("/")
        paths = [compile_path("../" * left + rest, namespaces) for left in range(levels + 1)]
        # A search among a record's siblings would otherwise be repeated for each of them.
        found: dict[tuple[Element, int], Any] = {}
        results = []
        for record in self.elements:
            element, left = record.getroottree().getroot() if is_absolute else record, levels
            while left and element not in self._outside and (parent := element.getparent()) is not None:
                element, left = parent, left - 1
            if (element, left) not in found:
                found[element, left] = evaluate(paths[left], self._outside.get(element, element))
            results.append(found[element, left])
        return results

    def remove_excluded(self) -> None:
        if fields_of(self.table.options).excluded:
            for record in self.elements:
                self.table.shape.remove_excluded(record, self._taken)

    def batches(self, lines: Sequence[int]) -> Iterator[Batch]:
        """To follow `remove_excluded`."""
        table = self.table
        if not table.name or not self.elements:
            yield from self._flattened(lines) if self.elements else ()
            return
        table.first, table.count = table.count + 1, table.count + len(lines)
        parents = [table.parent.first + owner for owner in self._owners] if table.parent else None
        with concerning(table.name):
            own = self._flattened(range(table.first, table.count + 1))
            yield from addressed(own, table.name, table.first, lines, parents)

    def _flattened(self, lines: Sequence[int]) -> Iterator[Batch]:
        table, records, picks = self.table, self.elements, self._picks()
        shape, wanted = table.shape, table.wanted
        single = [name for name in picks if name not in wanted.json_paths]
        if table.flattener is None:
            # The shape has left out the fields that are not wanted.
            flattening = Flattening(depth=table.options.depth)
            table.flattener = Flattener(
                flattening,
                wanted,
                self._sound(),
                shape.picked_keys,
                aliases=shape.aliases,
                may_be_object=shape.objects.__contains__,
            )
        for start in range(0, len(records), _BATCH_ROWS):
            kept, values, broken = [], [], []
            for index in range(start, min(len(records), start + _BATCH_ROWS)):
                try:
                    for name in single:
                        if isinstance(picks[name][index], list):
                            raise Repeated(wanted.paths[name], name, f"({wanted.paths[name]})[1]")
                    values.append(shape.record_of(records[index], self._taken))
                    kept.append(index)
                except Repeated as repeated:
                    broken.append(BadRow(lines[index], self._raw(records[index]), *repeated.args))
            picked = {name: [column[index] for index in kept] for name, column in picks.items()}
            numbers = pa.array([lines[index] for index in kept], pa.int64())
            yield from table.flattener.batches(
                values, numbers, self._raw_among([records[i] for i in kept]), picked, broken
            )

    def _raw_among(self, records: Sequence[Element]) -> Callable[[int], str]:
        return lambda index: self._raw(records[index])

    def _picks(self) -> dict[str, list[Any]]:
        """The values of each column with a path."""
        wanted = self.table.wanted
        return {
            name: _column(self._early.get(name) or self._follow(path), is_json=name in wanted.json_paths)
            for name, path in wanted.paths.items()
        }

    def _sound(self) -> Iterator[dict[str, Any]]:
        for record in self.elements:
            with suppress(Repeated):
                yield self.table.shape.record_of(record, self._taken)


def batches_of(found: Iterable[Records], lines: Iterable[int]) -> Iterator[Batch]:
    """`lines` are those of all the records, in the same order."""
    remaining = iter(lines)
    for records in found:
        yield from records.batches(list(islice(remaining, len(records.elements))))


def _names_in(element: Element, taken: Collection[Element]) -> Iterator[str]:
    for child in element:
        if child not in taken and (len(child) or child.attrib or (child.text or "").strip()):
            yield local_name(child.tag)
            yield from _names_in(child, taken)


def _column(results: Iterable[Any], *, is_json: bool) -> list[Any]:
    """What a path gave for each record. Nodes make an array if there are several, or if the column is `json`."""
    if is_json:
        return [as_array(list(map(value_of, each))) if isinstance(each, list) else value_of(each) for each in results]
    return list(map(value_of, results))


def value_of(result: Any) -> Any:
    """Several nodes make an array."""
    if isinstance(result, float):
        return (text_of(result) or "").encode()
    if isinstance(result, Element):
        return "".join(result.itertext()).strip() or None
    if isinstance(result, list):
        return list(map(value_of, result)) if len(result) > 1 else value_of(result[0]) if result else None
    return result.strip() or None if isinstance(result, str) else result
