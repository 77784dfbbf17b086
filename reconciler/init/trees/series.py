"""Finds the arrays that run in parallel in different objects, as a chart's times and prices do, or in each record."""

from collections.abc import Iterator

from reconciler.formats.outline import Kind, Node
from reconciler.init.trees import words
from reconciler.init.trees.cut import Way, shared_length, size_of
from reconciler.init.trees.lists import has_parallel_arrays

_LONG = 5
_MANY = 4
"""Arrays may have one length by chance, unless they are long or many."""


def join_series(way: Way) -> dict[Node, list[Way]]:
    """Returns each array whose items are to be rows, with the arrays beside it. Those are taken out of the outline."""
    joined = {own: others for inner in way[-1].within.values() for own, others in join_series((*way, inner)).items()}
    if len(way) > 1 and not way[-1].is_list and not any(_is_series(inner) for inner in way[-1].within.values()):
        return joined
    series = list(_series_in(way))
    for rows in sorted(series, key=lambda own: (-own[-1].count, len(own))):
        beside = [own for own in series if own is not rows and _runs_beside(own, rows, len(way))]
        if _are_one_table([rows, *beside], series) or _are_children(way[-1], [rows, *beside]):
            for own in beside:
                _take_out(own)
            # As a field of the items, they make the array a list of records, and count towards its size.
            rows[-1].within["~"] = Node("~", values=sum(size_of(own[-1]) for own in beside))
            return joined | {rows[-1]: beside}
    return joined


def _is_series(node: Node) -> bool:
    is_plain = node.is_array and node.has_one_depth and node.kind is Kind.FIELD and not node.within
    return is_plain and max(node.lengths) > 1 and not (words.is_header(node.name) or node.name in words.SHAPES)


def _series_in(way: Way) -> Iterator[Way]:
    for inner in way[-1].within.values():
        if _is_series(inner):
            yield (*way, inner)
        elif inner.kind in (Kind.FIELD, Kind.KEYS) and inner.has_one_depth:
            yield from _series_in((*way, inner))


def _runs_beside(own: Way, rows: Way, start: int) -> bool:
    """Whether each of the arrays with the rows has just one of these near it, and that is as long."""
    shared = max(start, shared_length(rows, own))
    is_only = all(not node.is_list or node.lengths == {1} for node in own[shared:-1])
    is_only &= all(node.kind is Kind.FIELD for node in own[shared:])
    node, other = own[-1], rows[-1]
    is_as_long = len(node.lengths) == 1 or (node.count, node.holders) == (other.count, other.holders)
    return is_only and node.lengths == other.lengths and is_as_long


def _are_one_table(group: list[Way], series: list[Way]) -> bool:
    """One of them has to stand by itself, as an axis does. Objects that each have several are tables of their own."""
    nodes = [way[-1] for way in group]
    if len({way[-2] for way in group}) < 2 or len({node.name for node in nodes}) < len(nodes):
        return False
    has_axis = any(sum(other[-2] is way[-2] for other in series) == 1 for way in group)
    has_figures = any(node.texts and all(map(words.is_number, node.texts)) for node in nodes)
    return has_axis and has_figures and (max(nodes[0].lengths) >= _LONG or len(nodes) >= _MANY)


def _are_children(record: Node, group: list[Way]) -> bool:
    """In one table with the arrays, a record's other values would be repeated, or lost if its arrays are empty."""
    arrays = {inner for inner in record.within.values() if inner.is_array}
    has_others = len(arrays) < len(record.within)
    return record.is_list and has_others and has_parallel_arrays(record) and arrays == {way[-1] for way in group}


def _take_out(way: Way) -> None:
    """Holders that have nothing else go too."""
    del way[-2].within[way[-1].name]
    if not way[-2].within:
        _take_out(way[:-1])
