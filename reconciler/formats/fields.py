"""Which fields of a nested record `include_fields` and `exclude_fields` leave in.

A field's key is the names that lead to it. An array adds nothing to the key, so `items.ssn` is in every item.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from reconciler import limits
from reconciler.formats.options import Flattening
from reconciler.formats.records import Key
from reconciler.names import loosely, normalise

_PATH_SYNTAX = re.compile(r"^\$\.|\[\*?\]")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def words_of(name: str) -> list[str]:
    return normalise(_WORD_START.sub(" ", name)).split("_")


def parents_of(name: str) -> set[str]:
    """The objects, in loose form, that a column of this name could have been flattened from."""
    words = words_of(name)
    return {loosely("_".join(words[:count])) for count in range(1, len(words))}


def _signs(name: str) -> set[str]:
    """The punctuation that tells look-alikes apart: `_id` from `id`, or `CD4+` from `CD4-`."""
    signs = {character for character in name if character in "@#%+" or unicodedata.category(character) == "Sc"}
    return signs | set(re.findall(r"(?<![^.])_|-(?![^.])", name))


class FieldNames:
    """The fields that a setting lists. They match as columns do, without regard to case, spacing and punctuation."""

    def __init__(self, listed: Iterable[str]) -> None:
        names = [_PATH_SYNTAX.sub("", name) for name in listed]
        self._forms = [(loosely(name), _signs(name)) for name in names]
        self._parents = {parent for name in names for parent in parents_of(name)}

    def __bool__(self) -> bool:
        return bool(self._forms)

    def has(self, name: str) -> bool:
        return any(form == loosely(name) and signs <= _signs(name) for form, signs in self._forms)

    def covers(self, key: Key) -> bool:
        """Whether this field is listed, or is within one that is. A dot within a name counts as a level."""
        steps = ".".join(key).split(".") if self else []
        return any(self.has(".".join(steps[:count])) for count in range(1, len(steps) + 1))

    def may_be_within(self, key: Key) -> bool:
        name = loosely(".".join(key))
        return any(form.startswith(name) for form, _ in self._forms)

    def leads_to_one(self, key: Key) -> bool:
        name = loosely(".".join(key))
        return bool(self) and (not name or name in self._parents)

    def is_named_in(self, steps: Iterable[str]) -> bool:
        """Whether one of a path's names is the last of a listed field."""
        names = set(filter(None, map(loosely, steps)))
        return any(
            form == parent + name for form, _ in self._forms for parent in ("", *self._parents) for name in names
        )


class Fields:
    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self.included, self.excluded = FieldNames(include), FieldNames(exclude)
        self.takes = lru_cache(20_000)(self._takes)
        self.takes_value = lru_cache(20_000)(self._takes_value)
        self.takes_all = lru_cache(20_000)(self._takes_all)

    def _takes(self, key: Key) -> bool:
        """Whether the field or anything within it is left in."""
        return not self.excluded.covers(key) and (self.takes_value(key) or self.included.leads_to_one(key))

    def _takes_value(self, key: Key) -> bool:
        """Whether the field is included itself, rather than for something within it."""
        return not self.included or self.included.covers(key)

    def _takes_all(self, key: Key) -> bool:
        return self.takes_value(key) and not self.excluded.may_be_within(key)

    def pruned(self, value: Any, key: Key = ()) -> Any:
        """A record, or the value at `key` within one, without the fields that are left out.

        A tuple is an entry of a map: its name and its value.
        """
        try:
            return self._pruned(value, key)
        except RecursionError:
            raise limits.too_deep() from None

    def _pruned(self, value: Any, key: Key) -> Any:
        if self.takes_all(key):
            return value
        if isinstance(value, dict):
            return {
                name: self._pruned(item, inner)
                for name, item in value.items()
                if self._keeps(item, inner := (*key, name))
            }
        if isinstance(value, tuple):
            return value[0], self._pruned(value[1], (*key, str(value[0])))
        if isinstance(value, list):
            return [self._pruned(item, key) for item in value if self._keeps(item, key)]
        return value if self.takes_value(key) else None

    def _keeps(self, value: Any, key: Key) -> bool:
        if isinstance(value, tuple):
            return self._keeps(value[1], (*key, str(value[0])))
        return self.takes(key) and (isinstance(value, dict | list) or self.takes_value(key))


_fields = lru_cache(64)(Fields)


def fields_of(options: Flattening) -> Fields:
    return _fields(tuple(options.include_fields), tuple(options.exclude_fields))


def exclusions_of(options: Flattening) -> Fields:
    """Only exclusions apply to a column's `path`, which may reach beyond `include_fields`."""
    return _fields((), tuple(options.exclude_fields))


def exclusions_at_any_level(options: Flattening) -> Fields:
    """Returns the exclusions for an object whose place in its record is not known."""
    names = [_PATH_SYNTAX.sub("", name).split(".") for name in options.exclude_fields]
    return _fields((), tuple(".".join(steps[start:]) for steps in names for start in range(len(steps))))
