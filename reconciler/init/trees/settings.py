"""Writes a cut as the settings of its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reconciler import phrases
from reconciler.columns.names import column_names, unused
from reconciler.formats.outline import Kind, Node
from reconciler.init.completeness import DraftChecks
from reconciler.init.structure import Doubt, FoundTable, Structure
from reconciler.init.trees import words
from reconciler.init.trees.cut import Cut, Header, Table, Way, bag_names, cells_header, ends_in, is_one_value
from reconciler.init.trees.paths import JsonPaths, Paths, XmlPaths
from reconciler.init.types import Guess
from reconciler.names import loosely, normalise

_BY_PLACE = Doubt(
    "its rows are lists of cells, so columns are taken by their place and not by name",
    "A file whose columns are in another order needs a mapping of its own.",
)
_SERIES = 5
"""A list of so many numbers is a series, rather than a point or a pair of bounds."""
_FEW_RECORDS = 2
"""So few do not show that an element never repeats in them."""
_FIELDS_OF_A_RECORD = 4
_MOST_NAMED = 4
_NAMELESS = Doubt(
    "its rows are arrays, and nothing names their columns",
    'Name each as in `city: {from: column_1}`. If the first row is a header, end root with "[1:]".',
)
_CELLS_AS_ROWS = Doubt(
    "each key has a list of as many values, and each of those becomes a row",
    'If they are the cells of one row, end root with ".*" and name each as in `rate: {from: column_1}`.',
)


class Settings:
    def __init__(self, cut: Cut, structure: Structure, series: Mapping[Node, Sequence[Way]]) -> None:
        """`series` has the arrays that run beside those whose items are rows."""
        self._cut, self._structure, self._series = cut, structure, series
        self._is_xml = structure.format["type"] == "xml"
        self._paths: Paths = XmlPaths() if self._is_xml else JsonPaths()
        self._records = {table.node for table in cut.tables}
        self._headers: dict[str, list[str]] = {}
        self._kept_as_json: list[Way] = []
        self._plain_lists: list[str] = []
        self._lone: dict[str, int] = {}
        self._names: dict[Table, str] = {}
        for table in (cut.main, *cut.tables):
            self._names.setdefault(table, self._name_of(table))

    def write(self) -> None:
        structure, cut = self._structure, self._cut
        structure.tables = list(map(self._table, cut.tables))
        structure.checks = self._draft_checks if self._headers else None
        if self._kept_as_json:
            lists = phrases.listed([self._paths.root(way) for way in self._kept_as_json])
            remedy = "For a row for each item, add a table with that root, and a parent if it is within records."
            self._doubt(Doubt(f"no table is made of {lists}, so the items stay together in a json column", remedy))
        if self._plain_lists:
            self._offer_table("lists of plain values load as json columns", self._plain_lists)
        if self._lone:
            largest = sorted(self._lone, key=self._lone.__getitem__, reverse=True)
            self._offer_table("elements that occur once load as columns of their record, but may repeat", largest)
        # Only one of several tables gets its records' keys as a column.
        structure.needs_tables = any(node.kind is Kind.KEYS for table in cut.tables for node in table.way)
        if cut.left_out:
            named = dict.fromkeys(self._paths.within(self._outermost(end), 1) for end in cut.left_out)
            structure.left_out.append(f"{phrases.listed(list(named), most=len(named))}, outside the records")
        if cut.copied and (cut.main.node.files < cut.main.way[0].files or 0 in cut.main.node.lengths):
            named = dict.fromkeys(self._paths.within(value, 1) for value in cut.copied)
            structure.left_out.append(f"{phrases.listed(list(named))} of a file that has no records")

    def _offer_table(self, text: str, roots: Sequence[str]) -> None:
        root = phrases.quoted(roots[0])
        remedy = (
            f"For a row for each, add a table with a parent and root: {root}, and remove its columns from the parent."
        )
        self._doubt(Doubt(f"{text}: {phrases.listed(list(dict.fromkeys(roots)), most=_MOST_NAMED)}", remedy))

    def _draft_checks(self, columns: Mapping[str, Guess], into: DraftChecks) -> None:
        into.settings["header"], into.reasons["header"] = self._headers, "columns are taken by their place"

    def _guard(self, header: Header, rows: Way) -> None:
        """Has a load fail a file whose columns are in another order, where the header can be checked."""
        if self._structure.format["type"] == "jsonl" or any(len(name) >= 100 for name in header.names):
            self._doubt(_BY_PLACE)
        elif header.way:
            self._headers[self._paths.root((*header.way, *header.label))] = list(header.names)
        else:
            root = self._paths.root(rows)
            self._headers[f"{root if rows[-1].name else root.removesuffix('[*]')}[0]"] = list(header.names)

    def _outermost(self, end: Way) -> Way:
        """The largest part of the document around a value that has nothing that loads."""
        loaded = {node for way in (*(table.way for table in self._cut.tables), *self._cut.copied) for node in way}
        return end[: next((at for at, node in enumerate(end, 1) if node not in loaded), len(end))]

    def _name_of(self, table: Table) -> str:
        named = [node for node in table.way if node.name and node.kind is Kind.FIELD]
        own, holder = (named[-1].name if named else ""), (named[-2].name if len(named) > 1 else "")
        if standard := words.STANDARD_RECORDS.get((holder, own)):
            name = standard
        elif table.node in self._series:
            name = standard = "series"
        else:
            name = words.snake_case(holder if words.is_plural_of(holder, own) else own)
        taken = set(self._names.values())
        if not standard and (not name or (name in words.GENERIC and (table is self._cut.main or not table.parent))):
            better = (words.snake_case(node.name) for node in reversed(named[self._is_xml :]))
            name = next((other for other in better if other and other not in words.GENERIC), "")
            if not name and "" in taken:
                name = words.snake_case(own) if table.node.is_list and own else "_file"
        if name in taken or (table.parent and table is not self._cut.main and name in words.GENERIC - {"items"}):
            name = f"{words.snake_case(holder)}_{name}".strip("_") if holder else f"_{name}"
        return unused(name, taken)

    def _table(self, table: Table) -> FoundTable:
        found, node = FoundTable(self._names[table]), table.node
        above = table.parent.way if table.parent else ()
        if table.parent:
            found.keys["parent"] = self._names[table.parent]
        root = self._paths.root(table.way, len(above))
        if table.header and table.header.way is None:
            root = f"{root.removesuffix('[*]') if not node.name else root}[1:]"
        if root != "$" and not (self._is_xml and table.way[0].is_list):
            found.keys["root"] = root
        if node.is_columnar:
            found.keys["columnar"], found.reasons["columnar"] = True, "the values are held by column or as a cube"
        is_main = table is self._cut.main and not table.parent
        is_in_some_lines = not table.parent and table.way[0].is_list and node.holders < table.way[0].count
        is_in_some_lines &= len(table.way) > 1 and self._structure.format["type"] == "jsonl"
        if is_in_some_lines or (node.files < table.way[0].files and not is_main):
            found.keys["may_be_empty"], found.reasons["may_be_empty"] = True, "some files lack it"
        if self._is_xml and (repeated := list(self._repeated_in(node, ""))):
            found.keys["repeated"], found.reasons["repeated"] = repeated, "these lists stay in the row, as JSON"
        self._add_columns(table, found)
        return found

    def _repeated_in(self, node: Node, above: str) -> Iterator[str]:
        for inner in node.within.values():
            if inner.kind is Kind.FIELD and inner not in self._records:
                is_shared = sum(other.name == inner.name for other in node.within.values()) > 1
                name = above + (f"{inner.prefix}:" if inner.prefix and is_shared else "") + inner.name
                # A list that only wraps a table's records has nothing left.
                if inner.is_list and not any(inner in table.way for table in self._cut.tables):
                    yield name
                yield from self._repeated_in(inner, f"{name}.")

    def _add_columns(self, table: Table, found: FoundTable) -> None:
        start, ends = len(table.way), list(ends_in(table.way))
        taken = {loosely(_dotted(end[start:])) for end in ends} | {loosely(table.node.name), "key", "value"}

        def add(name: str, settings: dict[str, Any], otherwise: str) -> None:
            name = name or otherwise
            if loosely(name) in taken:
                name = f"{otherwise}_{name}"
            while loosely(name) in taken:
                name = unused(name, {name})
            taken.add(loosely(name))
            found.columns[name] = settings

        if table.header:
            taken |= set(map(loosely, column_names(table.header.names)))
            for number, name in enumerate(column_names(table.header.names), 1):
                found.columns[name] = {"from": f"column_{number}"}
            self._guard(table.header, table.way)
        elif Kind.ITEMS in table.node.within:
            self._doubt(_NAMELESS)
        elif _has_cells_by_key(table.node):
            self._doubt(_CELLS_AS_ROWS)
        for value in () if table.parent and not table.labels else (*table.labels, *self._cut.copied):
            own = [node for node in value[1:] if node not in table.way and node.kind is not Kind.INDEX]
            otherwise = words.snake_case(value[-2].name) if value[-2].kind is Kind.FIELD else ""
            path = self._paths.outward(table.way, value)
            add(words.snake_case(_dotted(tuple(own))), {"path": path}, otherwise or "file")
        if beside := self._series.get(table.node):
            if (name := words.snake_case(table.node.name)) not in words.GENERIC:
                found.columns[name] = {"from": "value"}
            for way in beside:
                path = f"{self._paths.outward(table.way, way)}[~]"
                add(words.snake_case(way[-1].name), {"path": path}, words.snake_case(way[-2].name) or "series")
        for end in () if table.node.is_columnar else ends:
            if names := end[-1].is_list and end[-1] not in self._records and bag_names(end[-1]):
                for name, path in self._bag_paths(end, start, names):
                    add(words.snake_case(name), {"path": path}, words.snake_case(end[-1].name))
            elif header := end[-1] not in self._records and cells_header(end):
                self._guard(header, end)
                for index, name in enumerate(header.names[header.places]):
                    add(words.snake_case(name), {"path": self._paths.item(end, start, index)}, "column")
            elif (
                end[-1].kind is not Kind.ITEMS and _could_be_table(end[-1]) and self._records.isdisjoint(end[-1].walk())
            ):
                self._kept_as_json.append(end)
            elif _is_plain_list(end[-1]) and end[-1] not in self._records:
                self._plain_lists.append(self._paths.root(end, start))
        if self._is_xml and table.node.is_list and table.node.count <= _FEW_RECORDS:
            for inner in filter(_could_repeat, table.node.within.values()):
                self._lone[self._paths.root((*table.way, inner), start)] = len(inner.within)
        for way in () if table.node.is_columnar or self._is_xml else self._objects_in(table.way):
            node = way[-1]
            if Kind.KEYS in node.within and self._records.isdisjoint(node.walk()):
                found.columns[normalise(_dotted(way[start:]))] = {"type": "json"}
            if (point := node.within.get("coordinates")) and node.within.get("type", node).texts.keys() == {"Point"}:
                for index, name in enumerate(("longitude", "latitude")):
                    add(name, {"path": f"{self._paths.within((*way, point), start)}[{index}]"}, "geometry")

    def _doubt(self, doubt: Doubt) -> None:
        if doubt not in self._structure.doubts:
            self._structure.doubts.append(doubt)

    def _bag_paths(self, way: Way, start: int, names: Node) -> Iterator[tuple[str, str]]:
        node = way[-1]
        others = [inner.name for inner in node.within.values() if inner is not names]
        value = "" if node.values else next((name for name in others if name.lower() in ("value", "v")), others[0])
        for name in names.texts:
            path = f"{self._paths.within(way, start)}[@{names.name}='{name}']"
            yield name, f"{path}/@{value}" if value else path

    def _objects_in(self, way: Way) -> Iterator[Way]:
        """The objects that a record has one of, down to those whose keys are data."""
        for inner in way[-1].within.values():
            if inner.within and not inner.is_list:
                yield (*way, inner)
                yield from () if Kind.KEYS in inner.within else self._objects_in((*way, inner))


def _has_cells_by_key(node: Node) -> bool:
    """As in `{"2024": [1.5, 0], "2025": [1.7, 1]}`, where the place of a value may say what it is."""
    return node.kind is Kind.KEYS and not node.within and len(node.lengths) == 1 and min(node.lengths) > 1


def _could_be_table(node: Node) -> bool:
    """Whether it is a list of records or a series. Tags, shapes and running text are single values."""
    if not node.is_list or is_one_value(node) or words.is_header(node.name):
        return False
    is_series = node.count >= _SERIES * node.holders and bool(node.texts) and all(map(words.is_number, node.texts))
    return is_series or bool(node.within)


def _is_plain_list(node: Node) -> bool:
    is_named = bool(node.name) and not words.is_header(node.name)
    return node.is_list and is_named and node.values > 0 and not node.within and not is_one_value(node)


def _could_repeat(node: Node) -> bool:
    """Whether an element that occurs once looks like a record: it has several fields, and all are plain."""
    is_flat = not any(inner.within or inner.is_list for inner in node.within.values())
    return is_flat and not (node.is_list or node.is_markup) and len(node.within) >= _FIELDS_OF_A_RECORD


def _dotted(way: Way) -> str:
    return ".".join(node.name for node in way if node.name)
