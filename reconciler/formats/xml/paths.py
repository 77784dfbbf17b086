"""XPath 1.0, in which a name without a prefix matches that name in any namespace."""

import re
from collections.abc import Mapping

from lxml import etree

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


def local_name(name: object) -> str:
    """A tag's or an attribute's, without its namespace."""
    return str(name).rpartition("}")[2]


def key_of(path: str) -> tuple[str, ...]:
    """The field that a path picks, if it is just that. A field's name has no prefix."""
    steps = [re.fullmatch(f"@?(?:{_NAME}:)?({_NAME})", step) for step in path.removeprefix("./").split("/")]
    return tuple(step[1] for step in steps if step) if all(steps) else ()


def without_prefixes(path: str) -> str:
    """For one that has a key."""
    return re.sub(f"{_NAME}:", "", path)


def parent_of(path: str) -> tuple[str, str] | None:
    """The path less its last step, and less that step's conditions."""
    match = re.fullmatch(rf"(.*[^/])(/(?:{_NAME}:)?(?:{_NAME}|\*))(\[.*\])?", path.strip(), re.DOTALL)
    return (match[1], match[1] + match[2]) if match else None
