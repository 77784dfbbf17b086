"""The `root` of an XML table: the records that it finds, and what it means if there are none."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from lxml import etree

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats import WantedColumns
from reconciler.formats.xml import XmlOptions
from reconciler.formats.xml.parsing import Element
from reconciler.formats.xml.paths import compile_path, evaluate, last_name, local_name, parent_of, steps_of
from reconciler.names import loosely
from reconciler.options import did_you_mean

_OPTIONAL_RECORDS = {("channel", "item"), ("feed", "entry"), ("Stmt", "Ntry"), ("Rpt", "Ntry"), ("Ntfctn", "Ntry")}
"""Holders and their records in RSS, Atom and ISO 20022. A statement's balances look much like its entries."""
_ERRORS = {"error", "errors", "fault", "exception"}
_MOST_IN_A_HEADING = 8
"""An element with fields that is there more often than this is taken for a record."""


class Root:
    def __init__(self, text: str, namespaces: dict[str, str]) -> None:
        self.text, self._namespaces = text, namespaces
        self._path = self._compiled(text)
        self.names = [name for _, _, name in steps_of(text)]
        """Its steps, if it is just a list of names."""

    def _compiled(self, path: str) -> etree.XPath:
        return compile_path(path, self._namespaces)

    def records_in(self, start: Element) -> list[Element]:
        found = evaluate(self._path, start)
        if not isinstance(found, list) or not all(isinstance(item, Element) for item in found):
            raise FileError(f'the root "{self.text}" does not select elements.', setting=("format", "root"))
        return found


class TopRoot(Root):
    """The `root` of a table that has no parent. Without one, the records are the top element's children."""

    def __init__(self, options: XmlOptions, namespaces: dict[str, str]) -> None:
        self._options, self._is_given = options, options.root not in (None, "/")
        super().__init__(options.root if options.root and self._is_given else "/*/*", namespaces)

    def _compiled(self, path: str) -> etree.XPath:
        return super()._compiled(path if path.startswith(("/", "(")) else f"//{path}")

    def finds_any_in(self, top: Element) -> bool:
        """Whether there is a record, or an element that only the last condition leaves out."""
        return self._is_given and bool(evaluate(self._compiled(parent_of(self.text)[1]), top))

    def checked_records(self, top: Element, wanted: WantedColumns, counts: Callable[[], Counter[str]]) -> list[Element]:
        """Raises if the root does not suit the document, whose `count_with_fields` then suggests another."""
        otherwise = ""
        if not self._is_given:
            names = {local_name(child.tag) for child in top}
            if len(names) > 1 and len(names) == len(top) and not any(len(child) for child in top):
                return [top]
            if len(names) <= 1:
                return list(top)
            fault = f"the top element holds {phrases.listed(sorted(names))}, so it is not clear which are the records."
        else:

            def select(path: str) -> Any:
                return evaluate(self._compiled(path), top)

            found = self.records_in(top)
            if found or self._options.may_be_empty or has_no_records(top, self.text, select, wanted):
                return found
            fault = f'the root "{self.text}" is not in the file.'
            otherwise = " If the root is right and this file just has no records, set may_be_empty: true."
        remedy = f"Set root, perhaps to {_likely_root(top, counts())}.{otherwise}"
        raise FileError(fault, remedy, setting=("format", "root"))


class ChildRoot(Root):
    """The `root` of a table that has a parent."""

    def __init__(self, text: str, namespaces: dict[str, str]) -> None:
        super().__init__(text, namespaces)
        self._holders = []
        # A slash within a condition can leave a piece that is no path.
        with suppress(ValueError):
            while text := parent_of(text)[0]:
                self._holders.append(compile_path(text, namespaces))

    def records_in(self, start: Element) -> list[Element]:
        found = super().records_in(start)
        if not self.names and not all(start in record.iterancestors() for record in found):
            raise FileError(
                f'the root "{self.text}" selects elements outside its parent\'s record.',
                "Start it from that record, as in lines/line.",
                setting=("format", "root"),
            )
        return found

    def holders_in(self, parent: Element) -> Iterator[Element]:
        """Yields the elements on the way to its records, the innermost first."""
        for path in self._holders:
            yield from (holder for holder in evaluate(path, parent) if holder is not parent)


def has_no_records(top: Element, root: str, select: Callable[[str], list[Element]], wanted: WantedColumns) -> bool:
    """If `root` selects nothing, the records' holder must be there, with nothing like a record in it."""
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


def _has_other_records(top: Element, wanted: WantedColumns) -> bool:
    """`feed` and `channel` are also names in formats of people's own, which have no namespace or version."""
    if etree.QName(top).namespace or local_name(top.tag) in ("rss", "Document"):
        return False
    with_fields = Counter(element.tag for element in top.iterdescendants() if len(element))
    return max(with_fields.values(), default=0) > 1 or any(_fits(e, wanted) for e in top.iterdescendants())


def _fits(element: Element, wanted: WantedColumns) -> bool:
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


def count_with_fields(top: Element, passed: Collection[Element] = ()) -> Counter[str]:
    """How many elements with fields there are at each path, other than those that are `passed`."""
    counts: Counter[str] = Counter()
    level = [(f"/{local_name(top.tag)}", top)]
    while level := [(f"{path}/{local_name(child.tag)}", child) for path, parent in level for child in parent]:
        for path, element in level:
            has_fields = len(element) or len(element.attrib) > bool((element.text or "").strip())
            if has_fields and (len(element) != 1 or element.attrib or not len(element[0])) and element not in passed:
                counts[path] += 1
        if len(counts) > limits.COLUMNS:
            # The names are data, and each level would multiply the paths.
            break
    return counts


def _likely_root(top: Element, counts: Counter[str]) -> str:
    """The path of the elements with fields that there are most of. The outermost wins a tie."""
    if counts:
        return max(counts, key=lambda path: (counts[path], -path.count("/")))
    if len({child.tag for child in top}) == 1:
        return f"/{local_name(top.tag)}/{local_name(top[0].tag)}"
    return f"/{local_name(top.tag)}"
