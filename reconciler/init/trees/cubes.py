"""Recognises JSON-stat and SDMX-JSON, whose outlines say nothing of the rows that a load unfolds them into."""

from collections.abc import Collection

from reconciler.formats.outline import Node
from reconciler.init.trees.cut import size_of


def mark_cubes(node: Node) -> list[str]:
    """Gives each cube the outline of its rows. Returns the names of its members that no row has."""
    if (found := _json_stat(node) or _sdmx(node)) is None:
        return [name for inner in node.within.values() for name in mark_cubes(inner)]
    dimensions, values, taken = found
    count = max(1, size_of(values))
    others = [inner.name for inner in node.within.values() if inner.name not in taken]
    node.within = {name: Node(name, count=count, holders=count, values=count) for name in (*dimensions, "value")}
    node.is_columnar = node.is_list = True
    return others


_Cube = tuple[Collection[str], Node, Collection[str]]
"""Its dimensions, the node of its values, and the members that it is unfolded from."""


def _json_stat(node: Node) -> _Cube | None:
    if "value" not in node.within or "dimension" not in node.within:
        return None
    layout = node if "size" in node.within else node.within["dimension"]
    if "size" not in layout.within or "id" not in layout.within:
        return None
    return layout.within["id"].texts, node.within["value"], ("id", "size", "dimension", "value", "status")


def _sdmx(node: Node) -> _Cube | None:
    structure = node.within.get("structure") or node.within.get("structures")
    if "dataSets" not in node.within or structure is None or "dimensions" not in structure.within:
        return None
    ids = (level.within["id"] for level in structure.within["dimensions"].within.values() if "id" in level.within)
    return [name for own in ids for name in own.texts], node.within["dataSets"], ("dataSets", structure.name)
