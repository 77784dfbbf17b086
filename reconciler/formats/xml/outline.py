"""Outlines XML elements, for `init`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter

from reconciler import limits
from reconciler.formats.outline import Kind, Node
from reconciler.formats.xml.parsing import Element
from reconciler.formats.xml.paths import local_name
from reconciler.formats.xml.scanner import LongElement, Piece
from reconciler.formats.xml.shapes import SCHEMA_INSTANCE

_XHTML = "{http://www.w3.org/1999/xhtml}"
_TAG, _TEXT, _TAIL = attrgetter("tag"), attrgetter("text"), attrgetter("tail")
_AT_ONCE = 5000


def outline_of(some: Iterable[list[Element]], name: str) -> Node:
    top = Node(name)
    for elements in some:
        _visit(top, elements)
    return top


@dataclass
class _Long:
    """What is known so far of one long element."""

    node: Node
    text: str = ""
    children: Counter[Node] = field(default_factory=Counter)


def outline_of_pieces(pieces: Iterable[Piece]) -> Node:
    known: dict[LongElement, _Long] = {}
    for piece in pieces:
        element, parent = piece.element, piece.holder.parent
        if not piece.is_start:
            own = known[piece.holder]
            own.node.is_markup |= bool(own.children and (element.text or "").strip())
            own.text += "" if own.children else element.text or ""
            own.children.update(_visit_children(own.node, [element])[0][0])
        elif parent:
            known[piece.holder] = _Long(node := _node_for(element, known[parent].node, list(piece.long)[-2].tag))
            known[parent].children[node] += 1
        else:
            known[piece.holder] = _Long(Node(local_name(element.tag)))
        if piece.is_start:
            _visit(known[piece.holder].node, [element])
    for own in known.values():
        own.node.note_all(list(filter(None, [own.text.strip()])), str)
        own.node.is_markup |= bool(own.children and own.text.strip())
        _count_children(own.children, 1)
    return next(iter(known.values())).node


def _visit(node: Node, elements: list[Element]) -> None:
    """Takes many elements at once, since a pass over them costs far less than a call for each."""
    node.count += len(elements)
    node.note_all(list(filter(None, map(str.strip, filter(None, map(_TEXT, elements))))), str)
    attributes: dict[str, list[str]] = defaultdict(list)
    for name, value in chain.from_iterable(map(Element.items, elements)):
        attributes[name].append(value)
    for name in (name for name in attributes if not name.startswith(SCHEMA_INSTANCE)):
        inner = node.within.setdefault(f"@{name}", Node(local_name(name), Kind.ATTRIBUTE))
        inner.count = inner.holders = inner.count + len(attributes[name])
        inner.note_all(attributes[name], str)
    holders = list(filter(len, elements))
    node.is_markup |= any(map(str.strip, filter(None, map(_TEXT, holders))))
    for start in range(0, len(holders), _AT_ONCE):
        for children, alike in _visit_children(node, holders[start : start + _AT_ONCE]):
            _count_children(children, alike)


def _visit_children(node: Node, holders: list[Element]) -> list[tuple[Counter[Node], int]]:
    """Returns how many children of each kind a holder has, with the number of holders that are like it."""
    families, found = [holder[:] for holder in holders], defaultdict[Node, list[Element]](list)
    forms: dict[tuple[object, ...], tuple[list[Node], list[list[Element]]]] = {}
    for holder, children in zip(holders, families, strict=True):
        if (form := forms.get(tags := (holder.tag, *map(_TAG, children)))) is None:
            form = forms[tags] = [_node_for(child, node, holder.tag) for child in children], []
            node.is_markup |= bool(children) and str(holder.tag).startswith(_XHTML)
        form[1].append(children)
        for inner, child in zip(form[0], children, strict=True):
            found[inner].append(child)
    node.is_markup |= any(map(str.strip, filter(None, map(_TAIL, chain.from_iterable(families)))))
    for inner, children in found.items():
        for start in range(0, len(children), _AT_ONCE):
            _visit(inner, children[start : start + _AT_ONCE])
    for nodes, alike in forms.values():
        for inner in (inner for inner, count in Counter(nodes).items() if count > 1):
            if any(own.kind is Kind.ATTRIBUTE and not own.has_twins for own in inner.within.values()):
                for children in alike:
                    _find_twins(inner, [child for own, child in zip(nodes, children, strict=True) if own is inner])
    return [(Counter(nodes), len(alike)) for nodes, alike in forms.values()]


def _count_children(children: Counter[Node], holders: int) -> None:
    for inner, count in children.items():
        inner.holders += holders
        inner.lengths.add(count)
        inner.is_list |= count > 1


def _node_for(child: Element, holder: Node, holder_tag: object) -> Node:
    tag, namespace = str(child.tag), str(holder_tag)[: str(holder_tag).find("}") + 1]
    is_foreign = tag[: tag.find("}") + 1] != namespace
    key = f"}}{tag}" if is_foreign else tag[len(namespace) :]
    if key not in holder.within:
        limits.check_columns(len(holder.within))
        holder.within[key] = Node(local_name(tag), prefix=(child.prefix or "") if is_foreign else None)
    return holder.within[key]


def _find_twins(node: Node, elements: list[Element]) -> None:
    for name, _ in elements[0].items():
        if (attribute := node.within.get(f"@{name}")) and not attribute.has_twins:
            attribute.has_twins = len({element.get(name) for element in elements}) < len(elements)
