"""Fills in `${env.*}`, `${var.*}` and `${file()}`, and leaves what depends on a file or the clock as a template."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from reconciler import phrases
from reconciler.files import in_project
from reconciler.options import did_you_mean
from reconciler.placeholders import DATES_EXAMPLE, Placeholder, PlaceholderError, parse
from reconciler.spec.documents import Key, Places
from reconciler.spec.scope import NAMES

_SHORTEST = 4


@dataclass
class Ingredients:
    """Of one setting, also those that came through a variable."""

    variables: set[str] = field(default_factory=set)
    secrets: dict[str, str] = field(default_factory=dict)
    """By placeholder."""
    unset: list[str] = field(default_factory=list)
    """Why each secret that it lacks could not be read."""


class _Unset(PlaceholderError):
    pass


class Substitution:
    def __init__(
        self, places: Places, folder: Path, given: Mapping[str, str] | None = None, *, defer_secrets: bool = False
    ) -> None:
        self._defer_secrets = defer_secrets
        self._stand_ins: dict[str, str] = {}
        self._folder = folder
        self._places = places
        self.variables = dict(given or {})
        self.used_variables: set[str] = set()
        self.secrets: dict[str, str] = {}
        """By the placeholder to show in its stead, each text that came from the environment or a file."""
        self.made_from: dict[Key, Ingredients] = {}
        self._current = Ingredients()

    def define(self, declared: Mapping[str, Any]) -> None:
        """A variable may use those above it. One without a value has to be given."""
        for name, written in declared.items():
            if name not in self.variables and written is not None:
                value = self.apply(written, ("variables", name))
                if not isinstance(value, str):
                    self._places.report(("variables", name), "a variable is one piece of text, the same for all files.")
                self.variables[name] = str(value)

    def plain_variables(self, hidden: Set[str]) -> dict[str, str]:
        """Those in use that neither a secret nor a `hidden` variable went into."""
        used = (name for name in self.variables if name in self.used_variables - hidden)
        made_from = ((name, self.made_from.get(("variables", name), Ingredients())) for name in used)
        return {
            name: self.variables[name]
            for name, own in made_from
            if not (own.secrets or own.unset or own.variables & hidden)
        }

    def with_variables(self, text: str, key: Key, places: Places) -> str | None:
        """Fills in text that decides what the specs hold, and so cannot wait for a secret. None if that fails."""
        self._current = Ingredients()
        try:
            filled = parse(text).partly_filled(self._fill)
            if filled.names:
                raise PlaceholderError(f"${{{filled.names[0]}}} cannot be used here.")
            if self._current.unset:
                raise PlaceholderError(self._current.unset[0])
        except PlaceholderError as error:
            places.report(key, hide(str(error), self.secrets))
            return None
        return filled.fixed_start

    def apply(self, value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: self.apply(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item, (*key, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        self.made_from[key] = self._current = Ingredients()
        self._places.secrets[key] = self._current.secrets
        try:
            filled = parse(value).partly_filled(self._fill)
        except PlaceholderError as error:
            self._places.report(key, str(error))
            return value
        if self._current.unset and _is_address(key) and "://" not in filled.fixed_start and not filled.names:
            return f"https://{filled.fixed_start.partition('/')[0]}.invalid"
        return filled if filled.names else filled.fixed_start

    def _fill(self, placeholder: Placeholder) -> str | None:
        if placeholder.name in NAMES:
            return None
        for inner in placeholder.arguments:
            if not isinstance(inner, str):
                raise PlaceholderError(f"{placeholder.name} is read once for all files, so it cannot use {inner.name}.")
        unset_before = len(self._current.unset)
        try:
            source = placeholder._replace(calls=()).fill(self._look_up)
        except _Unset as error:
            if not self._defer_secrets:
                raise
            self._current.unset.append(str(error))
            # A small number is valid as text, as a port, as a duration and in SQL.
            source = self._stand_ins.setdefault(str(error), str(len(self._stand_ins) + 1))
        if len(self._current.unset) > unset_before:
            return source
        name = f"file('{placeholder.arguments[0]}')" if placeholder.arguments else placeholder.name
        is_secret = not name.startswith("var.")
        try:
            text = placeholder.fill(lambda *_: source)
        except PlaceholderError:
            if is_secret or hide(source, self.secrets) != source:
                # The function's own message quotes the value cut short or changed, which redacting would miss.
                raise PlaceholderError(f"the value of {name} does not suit the functions after it.") from None
            raise
        if is_secret or (placeholder.calls and hide(source, self._current.secrets) != source):
            self._remember(text, name + "".join(f"|{call.function}" for call in placeholder.calls))
        if is_secret:
            self._remember(source, name)
        return text

    def _remember(self, secret: str, name: str) -> None:
        """What stands in for a secret is part of URL paths: it is unique, and has no `?` or inner `}`."""
        name = re.sub("[?}]", "_", name)
        labels = (f"${{{name}|{number}}}" if number > 1 else f"${{{name}}}" for number in itertools.count(1))
        label = next(label for label in labels if self.secrets.get(label, secret) == secret)
        self.secrets[label] = self._current.secrets[label] = secret

    def _read_secret(self, path: str) -> str:
        try:
            return in_project(self._folder, path).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, ValueError) as error:
            raise _Unset(f'the file "{path}" cannot be read: {getattr(error, "strerror", "it is not text")}.') from None

    def _look_up(self, placeholder: str, arguments: Sequence[str]) -> str:
        if placeholder == "file":
            return self._read_secret(arguments[0])
        scope, _, name = placeholder.partition(".")
        if scope == "env" and name:
            if name not in os.environ:
                raise _Unset(f"the environment variable {name} is not set.")
            return os.environ[name]
        if scope == "var" and name:
            if name not in self.variables:
                hint = did_you_mean(name, list(self.variables)) or f" Set it under variables, or pass --var {name}=..."
                raise PlaceholderError(f'the variable "{name}" has no value.{hint}')
            self.used_variables.add(name)
            within = self.made_from.get(("variables", name), Ingredients())
            self._current.variables |= {name, *within.variables}
            self._current.secrets |= within.secrets
            self._current.unset += within.unset
            return self.variables[name]
        if scope == "each":
            raise PlaceholderError(
                f"${{{placeholder}}} needs a mapping with for_each. As an argument, write it '${{{placeholder}}}'."
            )
        choices = [*NAMES, *(f"var.{variable}" for variable in self.variables)]
        hint = did_you_mean(placeholder, choices) or f" For an environment variable, write ${{env.{name or scope}}}."
        if placeholder.lower() in ("date", "day", "today", "yesterday", "now"):
            hint = f" For dates, write ${{{DATES_EXAMPLE}}}."
        raise PlaceholderError(f"there is no placeholder ${{{placeholder}}}.{hint}")


def _is_address(key: Key) -> bool:
    return (key[0] == "notify" and len(key) == 2) or str(key[-1]).endswith(("url", "endpoint", "proxy"))


def redact(text: str, secrets: Mapping[str, str]) -> str:
    """Values too short to be secrets are left, as they would match inside ordinary words."""
    if '..."' in text:
        # A message cuts a long value short.
        starts = {f'{s[:end]}..."': f'{label}..."' for s, label in secrets.items() for end in _cuts(s)}
        secrets = {**starts, **secrets}
    long_enough = sorted((s for s in secrets if len(s) >= _SHORTEST and s in text), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, long_enough)), lambda found: secrets[found[0]], text) if long_enough else text


def _cuts(secret: str) -> range:
    return range(_SHORTEST, min(len(secret), phrases.LONGEST_VALUE + 1))


def labels_of(secrets: Mapping[str, str]) -> dict[str, str]:
    """`secrets` are by placeholder. Of two for one text, the first is shown."""
    return {secret: label for label, secret in reversed(list(secrets.items()))}


def hide(text: str, secrets: Mapping[str, str]) -> str:
    return redact(text, labels_of(secrets))


def is_credential(spec: BaseModel, key: Key) -> bool:
    """Where the key cannot be followed to its end, as with a shorthand, any credential below there counts."""
    # A mapping has no `decrypt` while one of its secrets is not set.
    if (key[0], *key[2:3]) == ("mappings", "decrypt"):
        return True
    value: Any = spec
    for step in key:
        fields: Any = vars(value) if isinstance(value, BaseModel) else value
        if not isinstance(fields, Mapping) or step not in fields:
            break
        value = fields[step]
    return any(True for _ in credentials_in(value))


def credentials_in(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | Mapping):
        for item in (vars(value) if isinstance(value, BaseModel) else value).values():
            yield from credentials_in(item)
    elif isinstance(value, tuple):
        for item in value:
            yield from credentials_in(item)
