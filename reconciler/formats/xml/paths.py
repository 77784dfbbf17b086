"""XPath 1.0, in which a name without a prefix matches that name in any namespace."""

import re
from collections.abc import Mapping
from typing import Any

from lxml import etree

from reconciler.errors import FileError

_NAME = r"[^\W\d][\w.-]*"
_TOKEN = re.compile(rf"""'[^']*'|"[^"]*"|{_NAME}(?::(?!:)(?:{_NAME}|\*))?|\d+\.?\d*|::|//|\.\.|[!<>]=|\S""")
_BEFORE_A_NAME = {"", "@", "::", "(", "[", ",", "/", "//", "|", "+", "-", "=", "!=", "<", "<=", ">", ">="}


def compile_path(path: str, namespaces: Mapping[str, str]) -> etree.XPath:
    """Raises `ValueError`."""
    tokens, rewritten, expects_name = _TOKEN.findall(path), [], True
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        is_word = token == "*" or bool(re.match(_NAME, token))
        if is_word and expects_name and token != "*" and ":" not in token and following not in ("(", "::"):
            rewritten.append(f"*[local-name()='{token}']")
        else:
            rewritten.append(token)
        # Where no name is expected, a word or a star is an operator, and a name follows it.
        expects_name = not expects_name if is_word else token in _BEFORE_A_NAME
    try:
        return etree.XPath(" ".join(rewritten), namespaces=dict(namespaces), regexp=False, smart_strings=False)
    except (etree.XPathError, ValueError):
        raise ValueError(f'"{path}" is not an XPath. An example is /feed/entry, or @id from a record.') from None


def evaluate(path: etree.XPath, element: etree._Element) -> Any:
    try:
        return path(element)
    except etree.XPathError as error:
        remedy = "Declare any prefix that the file does not under namespaces."
        raise FileError(f"a path cannot be followed: {str(error).lower()}.", remedy, setting=("format",)) from None


def local_name(name: object) -> str:
    """Returns a tag's or an attribute's name without its namespace."""
    return str(name).rpartition("}")[2]


def steps_of(path: str) -> list[tuple[bool, str | None, str]]:
    """Splits a path that is just a list of names. Each step has an attribute flag, a prefix and a name."""
    steps = [re.fullmatch(f"(@?)(?:({_NAME}):)?({_NAME})", step) for step in path.removeprefix("./").split("/")]
    return [(bool(step[1]), step[2], step[3]) for step in steps if step] if all(steps) else []


def names_in(path: str) -> list[str]:
    return [token.rpartition(":")[2] for token in _TOKEN.findall(path) if re.match(_NAME, token)]


def prefixes_in(path: str) -> list[str]:
    return [token.partition(":")[0] for token in _TOKEN.findall(path) if re.match(f"{_NAME}:", token)]


def parent_of(path: str) -> tuple[str, str]:
    """The path less its last step, which is empty if it has no other, and the path less that step's conditions."""
    match = re.fullmatch(
        rf"(?:(.*?[^/])(?=/))??(/{{0,2}}(?:{_NAME}:)?(?:{_NAME}|\*))(\[.*\])?", path.strip(), re.DOTALL
    )
    return (match[1] or "", (match[1] or "") + match[2]) if match else ("", path)


def last_name(path: str) -> str:
    return re.split("[/:]", path)[-1]
