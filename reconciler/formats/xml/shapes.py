"""Finds the fields of a file's records before any is read, so that each has one name and one shape in all of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from lxml import etree

from reconciler import limits
from reconciler.formats import WantedColumns
from reconciler.formats.fields import FieldNames, fields_of
from reconciler.formats.records import OWN_VALUE, Key, is_json
from reconciler.formats.reject_text import Shown
from reconciler.formats.xml import XmlOptions
from reconciler.formats.xml.parsing import Element
from reconciler.formats.xml.paths import compile_path, local_name, names_in, steps_of
from reconciler.names import normalise

SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"
_XML = "http://www.w3.org/XML/1998/namespace"
_TAG = attrgetter("tag")
_VISITED_AT_ONCE = 5000
_GENERATED_PREFIX = re.compile(r"ns\d+")
"""Libraries number these afresh for each file, so they make no name."""


class FieldName(NamedTuple):
    local: str
    namespace: str = ""
    """Empty unless it differs from that of the element which holds the field."""
    is_attribute: bool = False


@dataclass(eq=False)
class Field:
    """An attribute or a child element, wherever the records have it."""

    name: FieldName
    prefix: str = ""
    namespaces: set[str] = field(default_factory=set)
    within: dict[FieldName, "Field"] = field(default_factory=dict)
    by_tag: dict[tuple[Any, Any, bool], "Field"] = field(default_factory=dict)
    """The same, by the tag of the holder, their own, and whether they are attributes."""
    repeats: bool = False
    """Whether some element of this file has it more than once."""
    key: Key = ()
    bare: Key = ()
    """The key without prefixes."""
    is_excluded: bool = False
    is_taken: bool = True
    takes_value: bool = True
    is_array: bool = False
    is_json: bool = False
    column: str = ""
    """The name by which a column would take it whole."""
    declared: list["Field"] = field(default_factory=list)
    """The fields that have a declared column, among this field and those within it."""

    def repeated(self) -> "Repeated":
        first = self.declared[0]
        rest = [*first.bare[len(self.bare) :]]
        if first.name.is_attribute:
            rest[-1] = f"@{rest[-1]}"
        path = "/".join(self.bare)
        return Repeated(path, normalise(self.column), "/".join([f"{path}[1]", *rest]), is_within=first is not self)

    def walk(self) -> Iterator["Field"]:
        for inner in self.within.values():
            yield inner
            yield from inner.walk()


class Repeated(Exception):
    """A record has several of something whose column takes one. Its arguments are the reason and the remedy."""

    def __init__(self, path: str, column: str, first: str, *, is_within: bool = False) -> None:
        instead = ", in place of the columns within it" if is_within else ""
        remedy = f'To keep them all, declare "{column}" as json{instead}. To take the first, set path to "{first}".'
        super().__init__(f'the record has more than one "{path}", where a declared column takes one.', remedy)


class Shape:
    """`taken`, in its methods, are the elements within the records that are another table's."""

    def __init__(self, options: XmlOptions, wanted: WantedColumns, namespaces: dict[str, str]) -> None:
        self._options, self._wanted, self._namespaces = options, wanted, namespaces
        self._prefixes = {uri: prefix for prefix, uri in options.namespaces.items()} | {_XML: "xml"}
        self.top = Field(FieldName(""))
        self.aliases: dict[Key, str] = {}
        """The fields that are declared without their prefix, and the name by which they are."""
        self.picked_keys: list[Key] = []
        self.objects: set[Key] = set()
        """The fields that have wanted fields of their own."""

    def visit(self, records: list[Element], taken: Collection[Element]) -> None:
        for start in range(0, len(records), _VISITED_AT_ONCE):
            self._visit(records[start : start + _VISITED_AT_ONCE], self.top, taken)

    def settle(self) -> None:
        """Follows the visit of the last record."""
        self._name_fields(self.top)
        self.aliases = self._find_aliases()
        self.picked_keys = [each.key for path in self._wanted.paths.values() for each in self._picked_by(path)]
        self._choose_arrays(self.top, FieldNames(self._options.repeated))
        self.objects = {own.key for own in self.top.walk() if any(f.is_taken and f.takes_value for f in own.walk())}

    def _visit(self, elements: list[Element], own: Field, taken: Collection[Element]) -> None:
        """Of the elements that have the same attributes and children, it looks closely at only the first."""
        forms: dict[tuple[Any, ...], list[Field]] = {}
        holders: dict[Field, list[Element]] = defaultdict(list)
        for element in elements:
            children = _without(element, taken) if taken else element[:]
            if (fields := forms.get(form := (element.tag, *element.keys(), None, *map(_TAG, children)))) is None:
                fields = forms[form] = self._fields_of(element, children, own)
            if any(map(len, children)) or any(map(Element.keys, children)):
                for inner, child in zip(fields, children, strict=True):
                    if len(child) or child.keys():
                        holders[inner].append(child)
        for inner, children in holders.items():
            self._visit(children, inner, taken)

    def _fields_of(self, element: Element, children: list[Element], own: Field) -> list[Field]:
        """Returns the field of each child, and adds those that are new."""
        tag, known = element.tag, own.by_tag
        for name, _ in element.items():
            if (tag, name, True) not in known and not name.startswith(SCHEMA_INSTANCE):
                self._add(own, element, name, element, True)
        fields = [known.get((tag, c.tag, False)) or self._add(own, element, c.tag, c, False) for c in children]
        for inner, count in Counter(fields).items():
            inner.repeats |= count > 1
        return fields

    def _add(self, own: Field, holder: Element, tag: Any, scope: Element, is_attribute: bool) -> Field:
        namespace = etree.QName(tag).namespace or ""
        name = FieldName(local_name(tag), "" if namespace == etree.QName(holder).namespace else namespace, is_attribute)
        if name not in own.within:
            written = next((prefix for prefix, uri in scope.nsmap.items() if prefix and uri == name.namespace), "")
            own.within[name] = Field(name, self._prefixes.get(name.namespace, written))
        own.by_tag[holder.tag, tag, is_attribute] = added = own.within[name]
        added.namespaces.add(namespace)
        return added

    def _is_declared(self, key: Key) -> bool:
        return bool(self._wanted.declared and self._wanted.found_in([".".join(key)])[1])

    def _name_fields(self, own: Field) -> None:
        """Where two would share a name, the plainer keeps it: one in its holder's namespace, then an attribute."""
        selection, taken = fields_of(self._options), set[str]()
        limits.check_columns(len(own.within))
        for inner in sorted(own.within.values(), key=lambda f: (f.name.namespace, not f.name.is_attribute)):
            name = next(name for name in self._spellings(inner, own, taken) if name not in taken)
            taken.add(name)
            inner.key, inner.bare = (*own.key, name), (*own.bare, inner.name.local)
            mark = "@" if inner.name.is_attribute else ""
            keys = [(*key[:-1], mark + key[-1]) for key in (inner.key, inner.bare)]
            inner.is_excluded = own.is_excluded or any(map(selection.excluded.covers, keys))
            inner.is_taken = not inner.is_excluded and any(map(selection.takes, keys))
            inner.takes_value = any(map(selection.takes_value, keys))
            self._name_fields(inner)

    def _spellings(self, inner: Field, own: Field, taken: set[str]) -> Iterator[str]:
        local, namespace, is_attribute = inner.name
        prefixed = f"{inner.prefix}:{local}" if inner.prefix else local
        has_prefix = self._options.prefixes == "always" and not _GENERATED_PREFIX.fullmatch(inner.prefix)
        if not namespace and not is_attribute:
            element = f"{local}_element"
            # A declared name holds also for a file that lacks the attribute.
            if FieldName(element) not in own.within and self._is_declared((*own.key, element)):
                yield element
            yield local
            yield f"{local}_2" if self._is_declared((*own.key, f"{local}_2")) else element
        yield prefixed if has_prefix else local
        yield prefixed
        yield from (f"{prefixed}_{number}" for number in range(2, len(taken) + 3))

    def _find_aliases(self) -> dict[Key, str]:
        alike: dict[Key, list[Field]] = defaultdict(list)
        for each in self.top.walk():
            if each.is_taken:
                alike[each.bare].append(each)
        return {
            only.key: ".".join(bare)
            for bare, (only, *others) in alike.items()
            if not others and only.key != bare and self._is_declared(bare) and not self._is_declared(only.key)
        }

    def _choose_arrays(self, own: Field, listed: FieldNames) -> None:
        for inner in own.within.values():
            inner.column = self.aliases.get(inner.key) or ".".join(inner.key)
            if not inner.name.is_attribute:
                inner.is_json = self._wanted.keeps_whole(inner.column)
                inner.is_array = listed.has(".".join(inner.key)) or listed.has(".".join(inner.bare))
                if inner.repeats and not inner.is_array:
                    inner.declared = list(filter(self._has_column, (inner, *inner.walk())))
                    inner.is_array = inner.is_json or not inner.declared
            self._choose_arrays(inner, listed)

    def _has_column(self, each: Field) -> bool:
        return each.key in self.aliases or self._is_declared(each.key)

    def _picked_by(self, path: str) -> list[Field]:
        """The fields that a path picks, if it is just a list of names."""
        found = [self.top] if (steps := steps_of(path)) else []
        for is_attribute, prefix, local in steps:
            found = [
                inner
                for own in found
                for inner in own.within.values()
                if (inner.name.local, inner.name.is_attribute) == (local, is_attribute)
                and (not prefix or (self._namespaces | {"xml": _XML}).get(prefix) in inner.namespaces)
            ]
        return found

    def remove_excluded(self, element: Element, taken: Collection[Element], own: Field | None = None) -> None:
        """Removes fields from the tree itself, so that no path and no enclosing element's text reveals them."""
        own = own or self.top
        for name, _ in element.items():
            if (inner := own.by_tag.get((element.tag, name, True))) and inner.is_excluded:
                del element.attrib[name]
        for child in _without(element, taken):
            inner = own.by_tag[element.tag, child.tag, False]
            if not inner.is_excluded:
                self.remove_excluded(child, taken, inner)
                continue
            # The library would remove the text that follows the element too.
            if (before := child.getprevious()) is not None:
                before.tail = (before.tail or "") + (child.tail or "")
            else:
                element.text = (element.text or "") + (child.tail or "")
            element.remove(child)

    def takes_own_text(self, name: str) -> bool:
        return fields_of(self._options).takes((name,))

    def record_of(self, element: Element, taken: Collection[Element]) -> dict[str, Any]:
        """Raises `Repeated`. The record's own text is named after its element."""
        value = _value(element, self.top, taken)
        record = value if isinstance(value, dict) else {} if value is None else {OWN_VALUE: value}
        if OWN_VALUE in record:
            text, name = record.pop(OWN_VALUE), local_name(element.tag)
            if any(inner.key == (name,) for inner in self.top.within.values()):
                name = f"{name}_2"
            if self.takes_own_text(name):
                record.setdefault(name, text)
        return record


def _without(element: Element, taken: Collection[Element]) -> list[Element]:
    return [child for child in element if child not in taken]


def _value(element: Element, own: Field, taken: Collection[Element]) -> Any:
    attributes = element.items()
    if not len(element) and not attributes:
        return (element.text or "").strip() or None if own.takes_value else None
    tag, known, fields = element.tag, own.by_tag, dict[str, Any]()
    for name, text in attributes:
        if (inner := known.get((tag, name, True))) and inner.is_taken and inner.takes_value:
            fields[inner.key[-1]] = text.strip() or None
    has_text = bool((element.text or "").strip())
    for child in element:
        has_text = has_text or bool((child.tail or "").strip())
        if taken and child in taken:
            continue
        if not (inner := known[tag, child.tag, False]).is_taken or not (inner.takes_value or inner.within):
            continue
        name, value = inner.key[-1], _value(child, inner, taken)
        if inner.is_array:
            fields.setdefault(name, []).append(value)
        elif name in fields:
            raise inner.repeated()
        else:
            fields[name] = as_array([value]) if inner.is_json else value
    if has_text and own.takes_value:
        fields[OWN_VALUE] = "".join(element.itertext()).strip()
    return fields if fields.keys() - {OWN_VALUE} else fields.get(OWN_VALUE)


def as_array(values: list[Any]) -> Any:
    """What a `json` column holds. One element that is empty gives NULL, and one whose text is JSON gives that."""
    if len(values) > 1:
        return values
    only = values[0] if values else None
    return only if only is None or (isinstance(only, str) and only[0] in "[{" and is_json(only)) else values


def narrow_record(
    shape: Shape, paths: Iterable[str], namespaces: dict[str, str], record: Element, shown: Shown, taken: set[Element]
) -> None:
    """Removes what may not be shown. What the columns' paths need stays, and so does what other tables have `taken`."""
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
            child.tail = child.tail if keeps_text else None
            if child in taken:
                continue
            if (inner := own.by_tag.get((element.tag, child.tag, False))) is None:
                element.remove(child)
                continue
            within = (*columns, inner.column)
            if not narrow(child, inner, within, keeps_text=has(inner, within)):
                # Emptied rather than removed where a path may count its place.
                child.clear(keep_tail=True)
                if not (inner.repeats and picked) and not (child.tail or "").strip():
                    element.remove(child)
        element.text = element.text if keeps_text else None
        return bool(keeps_text or len(element) or element.attrib)

    own_name = local_name(record.tag)
    narrow(record, shape.top, (), keeps_text=shape.takes_own_text(own_name) and shown.has(own_name))
