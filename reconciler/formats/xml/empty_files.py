"""Tells a file that has no records today from one in which `root` looks in the wrong place."""

from collections import Counter
from collections.abc import Callable, Iterator

from lxml import etree

from reconciler.formats import Wanted
from reconciler.formats.xml.paths import last_name, local_name, parent_of
from reconciler.names import loosely
from reconciler.options import did_you_mean

Element = etree._Element

_OPTIONAL_RECORDS = {("channel", "item"), ("feed", "entry"), ("Stmt", "Ntry"), ("Rpt", "Ntry"), ("Ntfctn", "Ntry")}
"""Holders and their records in RSS, Atom and ISO 20022. A statement's balances look much like its entries."""
_ERRORS = {"error", "errors", "fault", "exception"}
_MOST_IN_A_HEADING = 8
"""An element with fields that is there more often than this is taken for a record."""


def has_no_records(top: Element, root: str, select: Callable[[str], list[Element]], wanted: Wanted) -> bool:
    """For a `root` that selects nothing. The records' holder must be there, with nothing like a record in it."""
    parent, unfiltered = parent_of(root)
    if select(unfiltered):
        return True
    name, names = last_name(unfiltered), {local_name(element.tag) for element in top.iter()}
    holders = select(parent) if parent else []
    if holders and not any(map(len, holders)):
        return True
    if loosely(name) in map(loosely, names):
        return False
    anywhere = not parent or unfiltered.startswith(f"{parent}//")
    holder_names = names if anywhere else {local_name(holder.tag) for holder in holders}
    if any((holder, name) in _OPTIONAL_RECORDS for holder in holder_names) and not _has_other_records(top, wanted):
        return True
    within = [element for holder in holders for element in holder.iterdescendants()]
    kinds = Counter(local_name(element.tag) for element in within if len(element) or element.attrib)
    children = Counter(local_name(child.tag) for holder in holders for child in holder)
    if not holders or _ERRORS & set(map(loosely, children)) or did_you_mean(name, [*kinds, *children]):
        return False
    if wanted.declared:
        return max(kinds.values(), default=0) <= _MOST_IN_A_HEADING and not any(_fits(e, wanted) for e in within)
    return (
        len(children) > 1 and max(children.values()) <= len(holders) and max(kinds.values(), default=0) <= len(holders)
    )


def _has_other_records(top: Element, wanted: Wanted) -> bool:
    """`feed` and `channel` are also names in formats of people's own, which have no namespace or version."""
    if etree.QName(top).namespace or local_name(top.tag) in ("rss", "Document"):
        return False
    with_fields = Counter(element.tag for element in top.iterdescendants() if len(element))
    return max(with_fields.values(), default=0) > 1 or any(_fits(e, wanted) for e in top.iterdescendants())


def _fits(element: Element, wanted: Wanted) -> bool:
    """Whether it has most of the required columns."""
    if not wanted.declared:
        return False
    required, declared = wanted.found_in(list(dict.fromkeys(_field_names(element))) or [local_name(element.tag)])
    return required * 2 > wanted.required if wanted.required else declared > 0


def _field_names(element: Element, above: str = "") -> Iterator[str]:
    yield from (above + local_name(name) for name in element.attrib)
    for child in element:
        yield (name := above + local_name(child.tag))
        yield from _field_names(child, f"{name}.")
