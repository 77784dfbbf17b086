"""Finds the tables in JSON, JSON Lines and XML.

The files' outlines are sorted by shape and added up. Then the lists in them are recognised (`lists`), the largest
become tables (`cut`), and those are written as settings (`settings`).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from reconciler import phrases
from reconciler.formats.outline import Node
from reconciler.init.samples import Sample
from reconciler.init.structure import Doubt, Structure
from reconciler.init.tables import into_tables
from reconciler.init.trees.cubes import mark_cubes
from reconciler.init.trees.cut import Cut, Table, cells_header, cut, header_of
from reconciler.init.trees.lists import fold_keys, mark_columnar, mark_lone_records
from reconciler.init.trees.series import join_series
from reconciler.init.trees.settings import Settings

_ENOUGH_PLACES = 8


def find(samples: Sequence[Sample]) -> list[Structure]:
    outlines = {id(sample): sample.table.outline for sample in samples if sample.table.outline}
    kinds: dict[object, list[Sample]] = defaultdict(list)
    about_cubes: dict[int, list[str]] = {}
    for sample in (sample for sample in samples if id(sample) in outlines):
        top = outlines[id(sample)]
        if sample.given.type == "json":
            about_cubes[id(sample)] = mark_cubes(top)
        if sample.given.type != "xml":
            fold_keys(top, is_one_file=True)
        kinds[sample.given.type, top.name, tuple(_headers_in((top,))), str(sample.table.settings)].append(sample)
    groups = (group for own in kinds.values() for group in into_tables(own, lambda s: _places_in(outlines[id(s)])))
    structures = [_structure_of(group, [outlines[id(sample)] for sample in group]) for group in groups]
    for structure in structures:
        if names := [*dict.fromkeys(name for own in structure.samples for name in about_cubes.get(id(own), ()))]:
            structure.left_out.append(f"{phrases.listed(names, most=len(names))}, which describe the cube")
    return structures


def _headers_in(way: tuple[Node, ...]) -> Iterator[tuple[str, ...]]:
    """Columns that are taken by their place have to be the same in all of a mapping's files."""
    if header := header_of(way) or cells_header(way):
        yield tuple(header.names)
    for inner in way[-1].within.values():
        yield from _headers_in((*way, inner))


def _places_in(top: Node) -> set[str]:
    """What files are compared by: the fields of the top, of the lists and of what holds those.

    It goes only as deep as is needed, since the documents of one kind differ most in their details.
    """
    places, level = set[str](), [("", top)]
    has_records = False
    while level and not (has_records and len(places) >= _ENOUGH_PLACES):
        has_records |= any(node.is_list for _, node in level)
        compared = (
            (above, node)
            for above, node in level
            if node is top or len(node.within) == 1 or any(own.is_list for own in node.walk())
        )
        level = [(f"{above}/{inner.name}", inner) for above, node in compared for inner in node.within.values()]
        places.update(place for place, _ in level)
    return places


def _structure_of(samples: list[Sample], outlines: Sequence[Node]) -> Structure:
    first, top = samples[0], outlines[0]
    for other in outlines[1:]:
        top.add(other, is_another_file=True)
    structure = Structure(samples, first.given_settings | first.table.settings, reasons=first.table.reasons)
    structure.doubts += map(Doubt, first.table.doubts.values())
    if first.given.type == "xml":
        mark_lone_records(top)
        fields = list(top.within.values())
        if 2 * sum(bool(field.prefix) for field in fields) > len(fields) > 3 and not top.is_list:
            structure.format.setdefault("prefixes", "if_needed")
            structure.reasons["prefixes"] = "most fields have one, which would only lengthen their names"
    else:
        fold_keys(top, is_one_file=False)
    series = {}
    if first.given.type == "json":
        series = join_series((top,))
        mark_columnar(top)
    if first.given.type == "xml" and top.is_list:
        # The outline is that of the records which the given settings select.
        Settings(Cut([only := Table((top,))], only), structure, series).write()
    else:
        Settings(cut(top), structure, series).write()
    return structure
