"""Cuts an outline into linked tables. A list that gets no table stays in its record, as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from reconciler.formats.outline import Kind, Node
from reconciler.init.trees import words
from reconciler.names import loosely

Way = tuple[Node, ...]
"""The nodes from the top of the document down to one."""

_FEW_TABLES = 4
"""So many lists get a table however small they are."""
_MOST_TABLES = 8
_MOST_UNRELATED_TABLES = 40
_SMALL_SHARE = 0.02
_FEW_VALUES = 3
"""So many values around the records are copied into their rows. More get a table."""
_VALUES_OF_A_RECORD = 8
_LONG_LIST = 10
_FEW_LINKS = 5
"""Paging has so many at most: to this page, the first, the last, the next and the one before."""
_MOST_IN_A_BAG = 100
_LABELS = ("fieldName", "name", "Name", "id", "label", "text", "title")


class Header(NamedTuple):
    """The names of the columns of rows that are arrays."""

    names: Sequence[str]
    way: Way | None
    """Where they are. None stands for the first row."""
    label: Way = ()
    """The field that has the name, if the header's items are objects."""
    places: slice = slice(None)
    """Which of the names are for these cells, if a record has its cells in several lists."""


@dataclass(eq=False)
class Table:
    way: Way
    parent: "Table | None" = None
    size: int = 0
    """How many values it has, with its descendants."""
    header: Header | None = None
    labels: Sequence[Way] = ()
    """The dates of the groups that its records are in."""

    @property
    def node(self) -> Node:
        return self.way[-1]


@dataclass
class Cut:
    tables: list[Table]
    """Parents come before their children."""
    main: Table
    copied: list[Way] = field(default_factory=list)
    """The values around the records that become columns of each top table."""
    left_out: list[Way] = field(default_factory=list)


def ends_in(way: Way) -> Iterator[Way]:
    """Yields the ways to a node's values and lists, but not into the lists."""
    for inner in way[-1].within.values():
        if inner.is_list or inner.values or inner.is_markup or not inner.within:
            yield (*way, inner)
        if not (inner.is_list or inner.is_markup):
            yield from ends_in((*way, inner))


def shared_length(record: Way, value: Way) -> int:
    """How far the way to some records is also the way to a value's holder."""
    return sum(one is other for one, other in zip(record, value[:-1], strict=False))


def bag_names(node: Node) -> Node | None:
    """For elements such as `<field name="city">`, the attribute that makes each a field of their holder."""
    attributes = list(node.within.values())
    if node.holders < 2 or any(inner.kind is not Kind.ATTRIBUTE for inner in attributes):
        return None
    is_pair = len(attributes) == 2 and "value" in (inner.name.lower() for inner in attributes)
    naming = words.NAMING_ATTRIBUTES | ({"id", "code", "concept"} if is_pair else set())
    for names in (inner for inner in attributes if inner.name.lower() in naming):
        count = len(names.texts)
        recur = 2 * node.count > count * node.holders and node.count > count
        is_usable = count <= _MOST_IN_A_BAG and not any("'" in text or len(text) > 60 for text in names.texts)
        if recur and is_usable and names.count == node.count and not names.has_twins:
            return names if node.values or len(attributes) > 1 else None
    return None


def _header_around(way: Way, lengths: set[int]) -> Header | None:
    """The list near a node that names as many columns as its rows have cells."""
    found = []
    for end in (end for holder in range(len(way) - 1, 0, -1) for end in ends_in(way[:holder])):
        own = end[-1]
        if own.is_list and own not in way and (words.is_header(own.name) or words.is_header(end[-2].name)):
            labels = {inner.name: inner for inner in own.within.values()}
            label = next((labels[key] for key in _LABELS if key in labels), own)
            if lengths == own.lengths == {len(label.texts)}:
                found.append(Header(list(label.texts), end, () if label is own else (label,)))
    # Of `metricHeaders` and `dimensionHeaders`, the first is for `metricValues`.
    start = words.words_in(way[-1].name)[:1]
    return min(found, key=lambda own: words.words_in((own.way or way)[-1].name)[:1] != start, default=None)


def cells_header(way: Way) -> Header | None:
    """The names of the values in a list that is one record's cells."""
    node = way[-1]
    is_plain = not node.within or (len(node.within) == 1 and not any(inner.within for inner in node.within.values()))
    is_in_record = any(holder.is_list for holder in way[:-1]) and Kind.ITEMS not in node.within
    if not (node.is_list and is_plain and is_in_record):
        return None
    return _header_around(way, node.lengths) or _shared_header(way)


def _shared_header(way: Way) -> Header | None:
    """As in `{"key": ["Oslo", "2024"], "values": [7]}`, where one header names the cells of both lists in turn."""
    lists = list(way[-2].within.values())
    if len(lists) < 2 or not all(own.is_array and not own.within and len(own.lengths) == 1 for own in lists):
        return None
    ends = [0, *accumulate(min(own.lengths) for own in lists)]
    header, at = _header_around(way, {ends[-1]}), lists.index(way[-1])
    return header and header._replace(places=slice(ends[at], ends[at + 1]))


def header_of(way: Way) -> Header | None:
    """The names of the columns of a list of arrays."""
    rows = way[-1].within.get(Kind.ITEMS)
    if rows is None:
        return None
    if header := _header_around(way, rows.lengths):
        return header
    names = rows.first
    are_words = all(any(map(str.isalpha, name)) for name in names) and len(set(names)) == len(names) > 1
    has_figures = any(map(words.is_number, rows.texts))
    is_once = way[-1].holders <= way[-1].files
    return Header(names, None) if are_words and has_figures and is_once and max(rows.lengths) == len(names) else None


def size_of(node: Node) -> int:
    return sum(inner.values for inner in node.walk())


def is_one_value(node: Node) -> bool:
    """Whether a list is running text or a shape."""
    return node.is_markup or node.name in words.SHAPES or (node.name == "geometries" and "coordinates" in node.within)


def _has_records(way: Way, *, is_nested: bool) -> bool:
    node = way[-1]
    if is_one_value(node) or (is_nested and (bag_names(node) or cells_header(way))):
        return False
    if node.kind is Kind.KEYS or any(inner.kind is not Kind.ITEMS for inner in node.within.values()):
        return True
    if rows := node.within.get(Kind.ITEMS):
        is_most = len(way) > 1 and 2 * size_of(node) > size_of(way[-2])
        is_grid = len(rows.lengths) == 1 and (node.count >= 5 * node.holders or is_most)
        return bool(is_grid or header_of(way) or not is_nested or any(row.name for row in rows.walk()))
    return not is_nested and node.count >= _LONG_LIST * node.holders and not words.is_header(node.name)


def _candidates(way: Way, parent: Table | None, labels: Sequence[Way] = ()) -> Iterator[Table]:
    """Yields the table of a list, and those within it."""
    node, ends = way[-1], list(ends_in(way))
    inner = [end for end in ends if end[-1].is_list and _has_records(end, is_nested=True)]
    if node.is_columnar:
        inner = []
    elif rows := node.within.get(Kind.ITEMS):
        inner = [(*way, rows)] if len(ends) == 1 and not rows.values and any(row.name for row in rows.walk()) else []
    own = [end for end in ends if end not in inner]
    if len(inner) == 1 and _only_groups(way, inner[0][-1], own) and not (own and parent):
        yield from _candidates(inner[0], parent, (*labels, *own))
        return
    yield (table := Table(way, parent, size_of(node), header_of(way), labels))
    for end in inner:
        yield from _candidates(end, table)


def _only_groups(way: Way, inner: Node, own: Sequence[Way]) -> bool:
    """Whether a list's items are just holders of another list, perhaps one for each date, and so need no table."""
    node = way[-1]
    if node.values or node.is_partial or not (node.has_one_depth and inner.has_one_depth) or _is_standard(way):
        return False
    if node.kind is Kind.KEYS:
        return not own and inner.kind is Kind.KEYS
    if len(own) != 1:
        return not own
    label = own[0][-1]
    is_date = not label.is_list and bool(label.texts) and all(map(words.is_date, label.texts))
    return is_date and inner.holders == node.count and 0 not in inner.lengths


def _is_standard(way: Way) -> bool:
    return tuple(node.name for node in way[-2:]) in words.STANDARD_RECORDS


def _is_under(way: Way, names: set[str]) -> bool:
    return any(loosely(node.name) in names for node in way[1:] if node.kind is not Kind.INDEX)


def _about_the_subject(lists: Sequence[Way]) -> list[Way]:
    """Leaves out those about the request. A name such as `links` does not outweigh having much of the document."""
    total = sum(size_of(end[-1]) for end in lists)
    return [
        end
        for end in lists
        if not _is_under(end, words.PAGING | words.ABOUT_THE_DATA)
        or (len(end) == 2 and end[-1].count > end[-1].holders * _FEW_LINKS and 4 * size_of(end[-1]) > total)
    ]


def _chosen(candidates: Sequence[Table], *, is_record: bool) -> list[Table]:
    """The largest lists get the tables. `is_record` says that the document is one, rather than a set of tables."""
    total, chosen = sum(table.size for table in candidates if not table.parent), set[Table]()
    for table in sorted(candidates, key=lambda table: -table.size):
        is_small = table.size < _SMALL_SHARE * total
        only_attributes = {inner.kind for inner in table.node.within.values()} == {Kind.ATTRIBUTE}
        if table.parent is None and only_attributes and table.size < 0.2 * total and table.node.name == "link":
            continue
        if table.parent is None and not is_record:
            most = _MOST_UNRELATED_TABLES
        else:
            most = _FEW_TABLES if is_small else _MOST_TABLES
        if (table.parent is None or table.parent in chosen) and (len(chosen) < most or _is_standard(table.way)):
            chosen.add(table)
    return [table for table in candidates if table in chosen]


def cut(top: Node) -> Cut:
    if top.is_list:
        tables = _chosen(list(_candidates((top,), None)), is_record=True)
        return Cut(tables, tables[0])
    ends = list(ends_in((top,)))
    lists = [end for end in ends if end[-1].is_list and _has_records(end, is_nested=False)]
    if len(ends) == 1 and ends[0][-1].is_list:
        lists = ends
    lists = _about_the_subject(lists) or lists
    candidates = [table for end in lists for table in _candidates(end, None)]
    named = (cells_header(end) for table in candidates for end in ends_in(table.way))
    headers = {header.way for header in (*named, *(table.header for table in candidates)) if header}
    candidates = [table for table in candidates if not any(way and way[-1] in table.way for way in headers)]
    values = [end for end in ends if not end[-1].is_list and not _is_under(end, words.PAGING)]
    tables = _chosen(candidates, is_record=len(values) > _VALUES_OF_A_RECORD)
    if not tables:
        return Cut([only := Table(_common_holder([(top,), *ends] if top.values else ends) or (top,))], only)
    main = max((table for table in tables if not table.parent), key=lambda table: table.size)
    around = [end for end in ends if not any(end[-1] in table.way for table in tables)]
    kept = _worth_keeping([end for end in around if end not in headers])
    can_reach = all(node.has_one_depth for table in tables if not table.parent for node in table.way)
    are_few = len(kept) <= _FEW_VALUES and not any(end[-1].is_list or end[-1].is_markup for end in kept)
    if not kept or (are_few and can_reach):
        return Cut(tables, main, kept, [end for end in around if end not in kept])
    holder = Table(_common_holder(kept))
    for table in tables:
        if table.parent is None and holder.node in table.way:
            table.parent = holder
    return Cut([holder, *tables], main, [], [end for end in around if holder.node not in end])


def _worth_keeping(around: Sequence[Way]) -> list[Way]:
    """Those of the values around the records that say something of them."""
    kept = [end for end in around if end[-1].count and not _is_under(end, words.PAGING)]
    kept = [
        end
        for end in kept
        if not (len(end) == 2 and end[-1].kind is Kind.ATTRIBUTE and end[-1].name in words.MAY_BE_PAGING)
    ]

    def is_amount(node: Node) -> bool:
        return loosely(node.name) == "total" and not all(map(str.isdecimal, node.texts))

    return kept if any(is_amount(end[-1]) or not _is_under(end, words.MAY_BE_PAGING) for end in kept) else []


def _common_holder(ends: Sequence[Way]) -> Way:
    holders = [end[:-1] for end in ends]
    return tuple(nodes[0] for nodes in zip(*holders, strict=False) if len(set(nodes)) == 1)
