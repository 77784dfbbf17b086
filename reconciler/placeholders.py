"""`${NAME?function('argument')...}`: parsing, and filling in. What is filled in is never parsed again."""

import inspect
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import core_schema

from reconciler import phrases
from reconciler.options import check_regex, did_you_mean

Resolve = Callable[[str, Sequence[str]], str]
"""Gives the value of a name with these arguments."""

DATES_EXAMPLE = 'DATE_ITEM("current_day - 7 * day", "now", 1, "day", "yyyy-MM-dd")'

_ARGUMENTS = {
    "TIME": ((2,), 'TIME("previous_day", "yyyy-MM-dd")'),
    "DATE_ITEM": ((0, 1, 5), DATES_EXAMPLE),
    "LOOKUP": ((2, 3, 4, 5), 'LOOKUP("regions", ITEM)'),
    "file": ((1,), 'file("secrets/token")'),
}
_MOST_NESTED = 8


class PlaceholderError(ValueError):
    pass


def _before(text: str, mark: str) -> str:
    return text.partition(mark)[0]


def _before_last(text: str, mark: str) -> str:
    return text.rpartition(mark)[0] if mark in text else text


def _after_last(text: str, mark: str) -> str:
    return text.rpartition(mark)[2] if mark in text else ""


def _match(text: str, regex: str) -> str:
    found = re.search(regex, text)
    if found is None:
        raise PlaceholderError(f"{phrases.quoted(text)} does not match '{regex}'.")
    return found[1 if found.re.groups else 0] or ""


def _split(text: str, mark: str, index: str) -> str:
    pieces = text.split(mark)
    if not -len(pieces) <= int(index) < len(pieces):
        raise PlaceholderError(f"{phrases.quoted(text)} has no part [{index}] when split at '{mark}'.")
    return pieces[int(index)]


_FUNCTIONS: dict[str, Callable[..., str]] = {
    "keep_before": _before,
    "keep_before_last": _before_last,
    "keep_after": lambda text, mark: text.partition(mark)[2],
    "keep_after_last": _after_last,
    "remove_beginning": lambda text, start: text.removeprefix(start),
    "remove_ending": lambda text, end: text.removesuffix(end),
    "replace": lambda text, old, new: text.replace(old, new),
    "split": _split,
    "match": _match,
    "lower_case": lambda text: text.lower(),
    "upper_case": lambda text: text.upper(),
    "trim": lambda text: text.strip(),
    "url": lambda text: quote(text, safe="", errors="surrogateescape"),
}

_STRING = r"""'[^']*'|"[^"]*\""""
_OPENING = re.compile(r"\$\$\{|\$\{")
_NAME = re.compile(r"\s*([A-Za-z_]\w*(?:\.[\w-]+)?)\s*")
_LITERAL = re.compile(rf"\s*({_STRING}|[0-9]{{1,9}})\s*")
_ARITHMETIC = re.compile(r"([-+*])\s*([0-9]{1,9})\s*")
_CALL = re.compile(
    rf"\?\s*(\w+)\s*(?:\(\s*((?:{_STRING})(?:\s*,\s*(?:{_STRING}))*)?\s*\))?(?:\[(-?[0-9]{{1,6}})\])?\s*"
)


class Call(NamedTuple):
    function: str
    arguments: tuple[str, ...]


class Placeholder(NamedTuple):
    name: str
    arguments: tuple["str | Placeholder", ...]
    calls: tuple[Call, ...]

    def filled_arguments(self, resolve: Resolve) -> tuple[str, ...]:
        return tuple(argument if isinstance(argument, str) else argument.fill(resolve) for argument in self.arguments)

    def fill(self, resolve: Resolve) -> str:
        value = resolve(self.name, self.filled_arguments(resolve))
        for function, arguments in self.calls:
            value = (
                _FUNCTIONS[function](value, *arguments)
                if function in _FUNCTIONS
                else _reckon(value, function, *arguments)
            )
        return value


def _reckon(value: str, sign: str, number: str) -> str:
    if not re.fullmatch("-?[0-9]{1,18}", value):
        raise PlaceholderError(f"{phrases.quoted(value)} is not a whole number, so {sign} {number} makes no sense.")
    return str(int(value) * int(number) if sign == "*" else int(value) + int(sign + number))


@dataclass(frozen=True)
class Template:
    parts: tuple[str | Placeholder, ...]

    @cached_property
    def placeholders(self) -> list[Placeholder]:
        """Those in arguments too."""
        found = [part for part in self.parts if not isinstance(part, str)]
        for placeholder in found:
            found += [argument for argument in placeholder.arguments if not isinstance(argument, str)]
        return found

    @cached_property
    def names(self) -> list[str]:
        return [placeholder.name for placeholder in self.placeholders]

    def partly_filled(self, fill: Callable[[Placeholder], str | None]) -> "Template":
        """`fill` gives None for a placeholder that is to stay."""

        def filled(part: str | Placeholder) -> str | Placeholder:
            if isinstance(part, str):
                return part
            part = part._replace(arguments=tuple(map(filled, part.arguments)))
            return part if (text := fill(part)) is None else text

        return Template(tuple(map(filled, self.parts)))

    def fill(self, resolve: Resolve, escape: Callable[[str], str] = str) -> str:
        return "".join([part if isinstance(part, str) else escape(part.fill(resolve)) for part in self.parts])

    @property
    def fixed_start(self) -> str:
        return "".join(map(str, itertools.takewhile(lambda part: isinstance(part, str), self.parts)))

    @property
    def fixed_folder(self) -> str:
        """Of a folder's path: the folder that it is, or is in, whatever is filled in."""
        return posixpath.dirname(self.fixed_start) if self.names else self.fixed_start

    @property
    def names_a_series(self) -> bool:
        """Of a folder's path: whether its first placeholder goes on with a name, as in `done-${TIME(...)}`."""
        return bool(self.names and posixpath.basename(self.fixed_start).strip("."))

    def sample(self) -> str:
        """With a harmless letter for each placeholder, for checking the text around them."""
        return "".join(part if isinstance(part, str) else "x" for part in self.parts)

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        def validate(value: Any) -> Template:
            if not isinstance(value, str | Template):
                raise ValueError("this must be text.")
            return value if isinstance(value, Template) else Template((value,))

        return core_schema.no_info_plain_validator_function(
            validate,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda template: template.parts),
        )


def parse(text: str) -> Template:
    """`$${` stands for a literal `${`."""
    parts: list[str | Placeholder] = []
    position = 0
    while opening := _OPENING.search(text, position):
        parts.append(text[position : opening.start()])
        if opening[0] == "$${":
            parts.append("${")
            position = opening.end()
        else:
            placeholder, position = parse_at(text, opening.end())
            parts.append(placeholder)
    return Template(tuple(part for part in (*parts, text[position:]) if part))


def parse_at(text: str, position: int) -> tuple[Placeholder, int]:
    """Reads one placeholder from just after its `${`. Also returns the position after its `}`."""
    placeholder, position = _parse_placeholder(text, position, 0)
    if not text.startswith("}", position):
        raise PlaceholderError(
            f"the placeholder ${{{placeholder.name} must go on with ?function('argument') or end with }}."
        )
    return placeholder, position + 1


def _parse_placeholder(text: str, position: int, depth: int) -> tuple[Placeholder, int]:
    name = _NAME.match(text, position)
    if depth > _MOST_NESTED:
        raise PlaceholderError(f"placeholders can be nested only {_MOST_NESTED} deep.")
    if name is None and depth:
        raise PlaceholderError("an argument is text in quotes, a number, or a name without ${}, such as ITEM.")
    if name is None:
        raise PlaceholderError("a name must follow ${. For those two characters themselves, write $${.")
    arguments, position = (
        _parse_arguments(text, name.end(), depth) if text.startswith("(", name.end()) else ((), name.end())
    )
    _check_arguments(name[1], len(arguments))
    calls = []
    while call := _CALL.match(text, position):
        strings = [string[1:-1] for string in re.findall(_STRING, call[2] or "")]
        calls.append(_checked_call(call[1], strings, call[3], complete=not text.startswith("(", call.end())))
        position = call.end()
    while step := _ARITHMETIC.match(text, position):
        if step[1] == "*" and calls and calls[-1].function in "+-":
            raise PlaceholderError("a placeholder can multiply only before it adds or subtracts.")
        calls.append(Call(step[1], (step[2],)))
        position = step.end()
    return Placeholder(name[1], arguments, tuple(calls)), position


def _check_arguments(name: str, given: int) -> None:
    if name in _ARGUMENTS:
        takes, example = _ARGUMENTS[name]
        if given not in takes:
            counts = " or ".join([*map(str, takes[:-1]), phrases.count(takes[-1], "argument")])
            raise PlaceholderError(f"{name} takes {counts}, as in {example}.")
    elif given:
        hint = did_you_mean(name, list(_ARGUMENTS))
        raise PlaceholderError(f"{name} takes no arguments. Only these do: {', '.join(_ARGUMENTS)}.{hint}")


def _parse_arguments(text: str, position: int, depth: int) -> tuple[tuple[str | Placeholder, ...], int]:
    """From the opening bracket to just after the closing one."""
    arguments: list[str | Placeholder] = []
    while not (end := re.compile(r"\)\s*" if arguments else r"\(\s*\)\s*").match(text, position)):
        if not text.startswith("," if arguments else "(", position):
            raise PlaceholderError("arguments go in quotes, are separated by commas, and end with a bracket.")
        if literal := _LITERAL.match(text, position + 1):
            arguments.append(literal[1] if literal[1].isdigit() else literal[1][1:-1])
            position = literal.end()
        else:
            inner, position = _parse_placeholder(text, position + 1, depth + 1)
            arguments.append(inner)
    return tuple(arguments), end.end()


def _checked_call(function: str, arguments: list[str], index: str | None, *, complete: bool) -> Call:
    if function not in _FUNCTIONS:
        hint = did_you_mean(function, list(_FUNCTIONS)) or f" The functions are: {', '.join(_FUNCTIONS)}."
        raise PlaceholderError(f'there is no function "{function}".{hint}')
    if not complete:
        raise PlaceholderError(f"the arguments of ?{function} must be in quotes, as in ?{function}('_').")
    if (function == "split") != (index is not None):
        raise PlaceholderError("?split, and nothing else, is followed by an index, as in ?split('_')[0].")
    takes = len(inspect.signature(_FUNCTIONS[function]).parameters) - 1 - (index is not None)
    if len(arguments) != takes:
        raise PlaceholderError(f"?{function} takes {phrases.count(takes, 'argument')}.")
    if arguments and not arguments[0]:
        raise PlaceholderError(f"the first argument of ?{function} cannot be empty.")
    if function == "match":
        try:
            check_regex(arguments[0])
        except ValueError as error:
            raise PlaceholderError(f"in ?match, {error}") from None
    return Call(function, (*arguments, *([] if index is None else [index])))


def templates_in(value: Any, key: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Template]]:
    if isinstance(value, Template):
        yield key, value
    elif isinstance(value, BaseModel | dict):
        for name, item in dict(value).items():
            yield from templates_in(item, (*key, name))


def filled(value: Any, fill: Callable[[Template], str]) -> Any:
    """Returns plain values, with each template in them filled in."""
    if isinstance(value, Template):
        return fill(value)
    if isinstance(value, BaseModel | dict):
        return {name: filled(item, fill) for name, item in dict(value).items()}
    return value
