"""Reads YAML into plain values, and remembers where each came from.

Scalars stay text, so that `007`, `1.10` and `no` reach the models as written; the models convert them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from reconciler.errors import SpecProblem
from reconciler.options import did_you_mean

Key = tuple[str | int, ...]
Problems = Iterator[tuple[Key, str]]
"""What a check finds: each message, with the key that it is about."""

_MOST_VALUES = 1_000_000
MOST_DEPTH = 32
_MOST_ALIKE = 3


@dataclass
class Places:
    """The file and line of every key, and the problems found so far."""

    lines: dict[Key, tuple[str, int]] = field(default_factory=dict)
    problems: list[SpecProblem] = field(default_factory=list)
    faulty: set[Key] = field(default_factory=set)
    secrets: dict[Key, dict[str, str]] = field(default_factory=dict, repr=False)
    """Those that were filled in at each key, by placeholder."""
    written_at: dict[Key, Key] = field(default_factory=dict)
    """For each key of a mapping that uses `extends` or `for_each`, the key that the user wrote."""
    made_for: dict[str, str] = field(default_factory=dict)
    """How a message names each such mapping."""
    _repeated: dict[tuple[Key, Key], dict[str, list[str]]] = field(default_factory=dict)
    """By the key that was written and what follows it: each message, with the mappings or items that got it."""

    def secrets_in(self, *setting: str) -> dict[str, str]:
        """Those that a setting, or any setting within it, is made from."""
        used = (own for key, own in self.secrets.items() if key[: len(setting)] == setting)
        return {label: secret for own in used for label, secret in own.items()}

    def of(self, key: Key) -> tuple[str, int]:
        """Of a key that was not written, the place of the nearest one above it."""
        while key and key not in self.lines:
            key = key[:-1]
        return self.lines.get(key, ("specs", 0))

    def where(self, key: Key) -> str:
        """Such as `specs/main.yaml:7`."""
        return "{}:{}".format(*self.of(key))

    def report(self, key: Key, message: str) -> None:
        """One problem for a value is enough: the later ones would only follow from it."""
        if not any(key[:length] in self.faulty for length in range(1, len(key) + 2)):
            self.faulty.add(key)
            start = next((key[:end] for end in range(len(key), 1, -1) if key[:end] in self.written_at), None)
            if start:
                self.report_in(self.made_for[str(key[1])], self.written_at[start], message, key[len(start) :])
            else:
                self.problems.append(_problem(self.of(key), key, message))

    def report_in(self, whose: str, written: Key, message: str, rest: Key = ()) -> None:
        """Reports a problem with a key that many mappings may be made from. It is listed once for them all."""
        self._repeated.setdefault((written, rest), defaultdict(list))[message].append(whose)

    def all_problems(self) -> list[SpecProblem]:
        problems = list(self.problems)
        for (written, rest), messages in self._repeated.items():
            if len(messages) > _MOST_ALIKE:
                # So many differ only by quoting their item.
                messages = {next(iter(messages)): [whose for own in messages.values() for whose in own]}
            for message, (first, *others) in messages.items():
                more = f", and {len(others):,} more like it" if others else ""
                is_own = ("mappings", first) == written[:2] and not others
                text = message if is_own else f"{message} (in {first}{more})"
                problems.append(_problem(self.of(written), (*written, *rest), text))
        return problems

    def without_problems(self) -> "Places":
        return replace(self, problems=[], faulty=set(), _repeated={})


def _problem(place: tuple[str, int], key: Key, message: str) -> SpecProblem:
    return SpecProblem(*place, f"{'.'.join(step for step in key if isinstance(step, str))}: {message}")


def undeclared(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that its section of the specs lacks."""
    return f'there is no {kind} "{name}".{did_you_mean(name, list(known)) or f" Declare it under {kind}s."}'


class _TooLarge(Exception):
    pass


def read_document(path: Path, shown: str, places: Places) -> dict[str, Any] | None:
    """None if the file cannot be understood at all."""

    def give_up(line: int, message: str) -> None:
        places.problems.append(SpecProblem(shown, line, message))

    try:
        root = YAML(typ="safe", pure=True).compose(path.read_text(encoding="utf-8-sig"))
        document = _Converter(shown, places).convert(root, ()) if root else None
    except OSError as error:
        give_up(0, f"cannot be read: {error.strerror}.")
    except UnicodeDecodeError as error:
        give_up(error.object.count(b"\n", 0, error.start) + 1, "this is not UTF-8. Save the file as UTF-8.")
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        give_up(line, f"this is not valid YAML: {error.problem}.{_yaml_hint(error)}")
    except YAMLError:
        give_up(0, "this is not valid YAML: it holds a control character.")
    except (_TooLarge, RecursionError):
        give_up(0, "this is nested too deeply, or its aliases expand to too much.")
    else:
        if isinstance(document, dict | None):
            return document or {}
        give_up(1, "this must be a set of `key: value` lines.")
    return None


def _yaml_hint(error: MarkedYAMLError) -> str:
    problem = f"{error.context} {error.problem}"
    if "\\t" in problem:
        return " Indent with spaces, not tabs."
    if "escape" in problem:
        return " Text with backslashes goes in single quotes."
    if any(sign in problem for sign in ("alias", "'{'", "'['", "cannot start any token")):
        return " Text that holds * % { or [ needs quotes."
    return " Check the indentation and the quotes."


class _Converter:
    def __init__(self, file: str, places: Places) -> None:
        self._file = file
        self._places = places
        self._values = 0

    def convert(self, node: Node, key: Key) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES or len(key) > MOST_DEPTH:
            raise _TooLarge
        if isinstance(node, SequenceNode):
            return [self._child(item, item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return {name: self._child(at, value, (*key, name)) for name, (at, value) in self._pairs(node).items()}
        # In a list, NULL is one of the words that a file may use, not the absence of one.
        is_null = str(node.tag).endswith(":null") and not (key and isinstance(key[-1], int))
        return None if is_null else str(node.value)

    def _child(self, at: Node, value: Node, key: Key) -> Any:
        self._places.lines[key] = (self._file, at.start_mark.line + 1)
        return self.convert(value, key)

    def _pairs(self, node: MappingNode) -> dict[str, tuple[Node, Node]]:
        inherited: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                self._problem(name, "a key must be text. Text that starts with { or [ needs quotes.")
            elif str(name.tag).endswith(":merge"):
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(base, MappingNode):
                        inherited = self._pairs(base) | inherited
                    else:
                        self._problem(name, "<< takes the alias of a set of keys.")
            elif name.value in own:
                self._problem(name, f'"{name.value}" is already set on line {own[name.value][0].start_mark.line + 1}.')
            else:
                own[name.value] = (name, value)
        return inherited | own

    def _problem(self, at: Node, message: str) -> None:
        self._places.problems.append(SpecProblem(self._file, at.start_mark.line + 1, message))
