"""A rejected XML record, with only the fields that may be shown."""

import re
from collections.abc import Iterable
from typing import Any

from lxml import etree

from reconciler.formats.reject_text import Shown
from reconciler.formats.xml.paths import compile_path, local_name, names_in
from reconciler.formats.xml.shapes import Element, Field, Shape


def narrow_xml(shape: Shape, paths: Iterable[str], namespaces: dict[str, str], raw: str, shown: Shown) -> str:
    """What the columns' paths need stays, so that the text loads alike."""
    record = etree.fromstring(raw, etree.XMLParser(resolve_entities=False, no_network=True))
    picked: set[Any] = set()
    tested: set[str] = set()
    for path in paths:
        found = compile_path(path, namespaces)(record)
        if isinstance(found, list):
            # Text does not say where it was found, so it is known by its value and the names in the path.
            picked.update(node for node in found if isinstance(node, Element))
            picked.update((name, node) for node in found if isinstance(node, str) for name in (".", *names_in(path)))
            tested.update(names_in(" ".join(re.findall(r"\[.*?\]", path))))
        else:
            tested.update(names_in(path))

    def has(own: Field, columns: tuple[str, ...]) -> bool:
        return own.name.local in tested or (own.is_taken and own.takes_value and shown.has(*columns))

    def narrow(element: Element, own: Field, columns: tuple[str, ...], *, keeps_text: bool) -> bool:
        """Returns whether anything in it is kept."""
        if element in picked:
            return True
        for name, text in element.items():
            inner = own.by_tag.get((element.tag, name, True))
            if inner and (inner.name.local, text) not in picked and not has(inner, (*columns, inner.column)):
                del element.attrib[name]
        keeps_text = keeps_text or (own.name.local or ".", element.text) in picked
        for child in list(element):
            inner = own.by_tag[element.tag, child.tag, False]
            within = (*columns, inner.column)
            child.tail = child.tail if keeps_text else None
            if not narrow(child, inner, within, keeps_text=has(inner, within)):
                # Emptied rather than removed where a path may count its place.
                child.clear(keep_tail=True)
                if not (inner.repeats and picked) and not (child.tail or "").strip():
                    element.remove(child)
        element.text = element.text if keeps_text else None
        return bool(keeps_text or len(element) or element.attrib)

    own_name = local_name(record.tag)
    narrow(record, shape.top, (), keeps_text=shape.takes_own_text(own_name) and shown.has(own_name))
    return etree.tostring(record, encoding="unicode")
