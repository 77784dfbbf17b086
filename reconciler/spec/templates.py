"""Writes out the mappings that use `extends` or `for_each`, just as their author could have, so recipes are alike."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from pydantic import ValidationError

from reconciler.errors import SourceError
from reconciler.options import did_you_mean
from reconciler.placeholders import Placeholder, PlaceholderError, parse_at
from reconciler.spec.documents import MOST_DEPTH, Key, Places, undeclared
from reconciler.spec.files import SpecFiles
from reconciler.spec.inheritance import merged
from reconciler.spec.item_lists import ItemList, written_out
from reconciler.spec.substitution import Substitution

_MOST_ITEMS = 1000
_EACH = re.compile(r"\$\$\{|\$\{(?=\s*each\b)")


class _Written(NamedTuple):
    """A value, and the key that it was written at. The values in a map or a list are `_Written` too."""

    key: Key
    value: Any


def _written(value: Any, key: Key) -> _Written:
    if isinstance(value, dict):
        return _Written(key, {name: _written(item, (*key, name)) for name, item in value.items()})
    if isinstance(value, list):
        return _Written(key, [_written(item, (*key, index)) for index, item in enumerate(value)])
    return _Written(key, value)


def _plain(written: _Written) -> Any:
    if isinstance(written.value, dict):
        return {name: _plain(item) for name, item in written.value.items()}
    return [_plain(item) for item in written.value] if isinstance(written.value, list) else written.value


class _Item(NamedTuple):
    written: _Written
    label: str
    """How a message names it."""


class _Fault(Exception):
    def __init__(self, key: Key, message: str) -> None:
        self.key = key
        self.message = message


def write_out(document: dict[str, Any], places: Places, substitution: Substitution, files: SpecFiles) -> None:
    """Changes the document in place. A mapping that cannot be written out is reported, and left out."""
    lists = document.get("lists", {})
    writer = _Writer(document.pop("templates", {}), lists, places, substitution, files)
    document["mappings"] = writer.mappings(document.get("mappings", {}))
    document["lists"] = {name: items for name, items in lists.items() if not _has_maps(items)}


def _has_maps(items: Any) -> bool:
    """Only `for_each` can use such a list."""
    return isinstance(items, list) and any(isinstance(item, dict) for item in items)


class _Writer:
    def __init__(
        self,
        templates: dict[str, Any],
        lists: dict[str, Any],
        places: Places,
        substitution: Substitution,
        files: SpecFiles,
    ) -> None:
        self._templates = {name: _written(template, ("templates", name)) for name, template in templates.items()}
        self._lists = lists
        self._places = places
        self._as_written = Places(dict(places.lines))
        self._substitution = substitution
        self._files = files

    def mappings(self, declared: dict[str, Any]) -> dict[str, Any]:
        taken: dict[str, Key] = {name: ("mappings", name) for name in declared if not _has_each(name)}
        mappings = {}
        for pattern, mapping in declared.items():
            if not (isinstance(mapping, dict) and mapping.keys() & {"extends", "for_each"}):
                mappings[pattern] = mapping
                continue
            written = _written(mapping, ("mappings", pattern))
            try:
                if "for_each" not in mapping and _has_each(pattern):
                    raise _Fault(written.key, "a name with ${each} needs for_each.")
                items = self._items(written.value.pop("for_each"), pattern) if "for_each" in mapping else [None]
            except _Fault as fault:
                self._places.report(fault.key, fault.message)
                continue
            for item in items:
                try:
                    name = self._name(pattern, written.key, item, taken) if item else pattern
                    layers = list(self._layers(self._filled(written, item), item, (), set()))
                except _Fault as fault:
                    self._places.report_in(item.label if item else pattern, fault.key, fault.message)
                    continue
                self._places.made_for[name] = f"{name}, from {item.label}" if item else name
                mappings[name] = reduce(merged, map(_plain, layers))
                self._trace(mappings[name], ("mappings", name), layers)
        for name, mapping in mappings.items():
            wanted = mapping.get("items") if isinstance(mapping, dict) else None
            if isinstance(wanted, str) and _has_maps(self._lists.get(wanted)):
                self._places.report(("mappings", name, "items"), f'"{wanted}" has maps, so only for_each can use it.')
        return mappings

    def _name(self, pattern: str, key: Key, item: _Item, taken: dict[str, Key]) -> str:
        name = self._filled_name(pattern, key, item)
        if name in taken:
            raise _Fault(key, f'the name "{name}" is already declared at {self._as_written.where(taken[name])}.')
        taken[name] = item.written.key
        return name

    def _trace(self, value: Any, key: Key, layers: Sequence[_Written]) -> None:
        """Records where each key was written: in the last of the layers that has it."""
        self._places.written_at[key] = layers[-1].key
        self._places.lines[key] = self._as_written.of(layers[-1].key)
        if isinstance(value, list):
            for index, item in enumerate(value):
                self._trace(item, (*key, index), [layers[-1].value[index]])
        for name, item in value.items() if isinstance(value, dict) else ():
            own = [
                layer.value[name] if isinstance(layer.value, dict) else layer
                for layer in layers
                # A short form is the type.
                if (name in layer.value if isinstance(layer.value, dict) else name == "type")
            ]
            self._trace(item, (*key, name), own)

    # for_each

    def _items(self, for_each: _Written, pattern: str) -> Sequence[_Item | None]:
        if not _has_each(pattern):
            example = f"{pattern}_${{each}} or {pattern}_${{each.name}}"
            raise _Fault(for_each.key, f"each mapping needs a name of its own, as in {example}.")
        items = self._named_list(for_each) if isinstance(for_each.value, str) else for_each.value
        if not isinstance(items, list) or any(isinstance(item.value, list) for item in items):
            raise _Fault(for_each.key, "this must be a list of values or of maps, or the name of a list.")
        if not 0 < len(items) <= _MOST_ITEMS:
            raise _Fault(for_each.key, f"this has {len(items):,} items, and takes from 1 to {_MOST_ITEMS:,}.")
        return [
            _Item(item, f"item {number} at {self._as_written.where(item.key)}") for number, item in enumerate(items, 1)
        ]

    def _named_list(self, for_each: _Written) -> Any:
        name = self._substitution.with_variables(for_each.value, for_each.key, self._places) or ""
        if name not in self._lists:
            hint = did_you_mean(name, list(self._lists)) or f" Declare it under lists, or write [{name}] for one item."
            raise _Fault(for_each.key, f'there is no list "{name}".{hint}')
        key = ("lists", name)
        if isinstance(self._lists[name], list):
            return _written(self._lists[name], key).value
        with suppress(ValidationError):
            items = ItemList.model_validate(written_out(self._substitution.apply(self._lists[name], key)))
            if items.values is None and not items.file:
                raise _Fault(for_each.key, f'"{name}" has to be written out or in a file, as the specs depend on it.')
            try:
                found = items.kept(items.values or items.read_file(self._files.root))
            except SourceError as error:
                raise _Fault(key, f"{error.message} {error.remedy}") from None
            self._files.paths += [items.path_in(self._files.root)] if items.file else []
            return [_Written(key, text.replace("${", "$${")) for text in found]
        raise _Fault(for_each.key, f'the list "{name}" has a mistake.')

    def _filled(self, written: _Written, item: _Item | None) -> _Written:
        key, value = written
        if item is None or value is None:
            return written
        if isinstance(value, dict):
            pairs = [(self._filled_name(name, own.key, item), self._filled(own, item)) for name, own in value.items()]
            if len(dict(pairs)) < len(pairs):
                raise _Fault(key, "two of its keys come out the same.")
            return _Written(key, dict(pairs))
        if isinstance(value, list):
            return _Written(key, [self._filled(own, item) for own in value])
        return _Written(key, _fill(value, key, item))

    def _filled_name(self, name: str, key: Key, item: _Item) -> str:
        filled = _fill(name, key, item)
        if not isinstance(filled, str) or (filled != name and "${" in filled):
            raise _Fault(key, "a name can be made only of plain text from the item.")
        return filled

    # extends

    def _layers(self, own: _Written, item: _Item | None, below: Key, seen: set[str]) -> Iterator[_Written]:
        """Yields the templates that it extends, each once and after its own, and then itself. `below` led here."""
        extends = own.value.get("extends")
        for key, name in () if not extends else extends.value if isinstance(extends.value, list) else [extends]:
            if not isinstance(name, str):
                raise _Fault(key, "this must be the name of a template, or a list of them.")
            template = self._template(name, key, below)
            if name not in seen:
                seen.add(name)
                yield from self._layers(self._filled(template, item), item, (*below, name), seen)
        yield _Written(own.key, {name: value for name, value in own.value.items() if name != "extends"})

    def _template(self, name: str, key: Key, below: Key) -> _Written:
        if name not in self._templates:
            raise _Fault(key, undeclared("template", name, self._templates))
        if name in below:
            raise _Fault(key, f"a template cannot extend itself: {' -> '.join(map(str, (*below, name)))}.")
        if len(below) >= MOST_DEPTH:
            raise _Fault(key, f"templates can extend each other only {MOST_DEPTH} deep.")
        template = self._templates[name]
        if not isinstance(template.value, dict):
            raise _Fault(template.key, "this must be a set of `key: value` lines.")
        if "for_each" in template.value:
            raise _Fault((*template.key, "for_each"), "this belongs to a mapping. To share items, put them in lists.")
        return template


def _has_each(text: str) -> bool:
    return "${" in _EACH.findall(text)


def _fill(text: str, key: Key, item: _Item) -> Any:
    """Replaces each `${each}` in the text itself. One that is the whole text may stand for a map or a list."""
    pieces, position = [], 0
    try:
        while found := _EACH.search(text, position):
            if found[0] == "$${":
                pieces.append(text[position : found.end()])
                position = found.end()
                continue
            placeholder, end = parse_at(text, found.end())
            value = _value_of(placeholder, item.written)
            if (found.start(), end) == (0, len(text)):
                return value
            if not isinstance(value, str):
                raise PlaceholderError(f"${{{placeholder.name}}} is not text, so it has to be the whole value.")
            pieces += [text[position : found.start()], value]
            position = end
    except PlaceholderError as error:
        raise _Fault(key, str(error)) from None
    return "".join([*pieces, text[position:]])


def _value_of(placeholder: Placeholder, item: _Written) -> Any:
    wanted, value = placeholder.name.partition(".")[2], item.value
    if isinstance(value, dict):
        if wanted not in value:
            hint = did_you_mean(wanted, list(value)) or f" It has: {', '.join(value) or 'nothing'}."
            what = f'the item has no "{wanted}"' if wanted else "the item is a map, so write ${each.KEY}"
            raise PlaceholderError(f"{what}.{hint}")
        value = value[wanted].value
    elif wanted:
        raise PlaceholderError(f'the item is a plain value, and has no "{wanted}". Write ${{each}}.')
    if placeholder.calls and (not isinstance(value, str) or "${" in value):
        raise PlaceholderError(f"${{{placeholder.name}}} is not plain text, so it takes no functions.")
    return placeholder.fill(lambda *_: value)
