"""Pieces of YAML for people to read."""

import json
import re
from collections.abc import Iterator

from reconciler.views.terminal import padded, safe, width_of

_PLAIN = re.compile(r"[^\W\d][\w./-]*|\.{1,2}(?:/[\w./-]+)?|/[\w./-]*")
_NOT_TEXT_TO_YAML = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}


def commented(lines: list[tuple[str, str]]) -> Iterator[str]:
    width = min(56, max((width_of(line) for line, comment in lines if comment), default=0))
    return (f"{padded(line, width)}  # {safe(comment)}" if comment else line for line, comment in lines)


def scalar(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() not in _NOT_TEXT_TO_YAML:
        return text
    if text.isprintable() and "'" not in text and ("\\" in text or '"' in text):
        return f"'{text}'"
    return json.dumps(text, ensure_ascii=not text.isprintable())
