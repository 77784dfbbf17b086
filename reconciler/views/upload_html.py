"""The pages of an upload from a browser. They work without their script, which adds the preview."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from reconciler.formats.grid import column_letters

LABELS = {
    "data_file": "Data file",
    "info_file": "Settings file",
    "parent_metric_namespace": "Namespace",
    "timezone": "Time zone",
    "columns_to_metrics": "Column names",
    "columns_to_process": "Columns to read",
    "skip_rows": "Rows above the header",
    "sheet": "Sheet",
    "format": "Kind of file",
    "date_order": "Order of dates",
}
"""What the form calls each setting."""
_PLAIN_WORDS = {
    "day_first": "Day first",
    "month_first": "Month first",
    "is not a float": "is not a number",
    "is not a timestamp": "is not a date or a time",
    "no mapping takes it": "the server is not set up to load this file. Ask whoever runs it",
}
_SETTING = "|".join(name if name not in ("sheet", "format") else f"(?<=Set ){name}" for name in LABELS)
_WORD = re.compile(rf'"[^"]*"|\b(?:{_SETTING}|{"|".join(_PLAIN_WORDS)})\b|^line(?= \d)')


class PreviewRow(NamedTuple):
    line: int
    kind: str
    """`skipped`, `header` or `data`."""
    cells: list[str]


@dataclass
class Preview:
    rows: list[PreviewRow] = field(default_factory=list)
    width: int = 0
    names: dict[int, str] = field(default_factory=dict)
    """The name of each column that is read, by its position."""
    is_picked: bool = False
    """Whether the columns without a name are left out on purpose."""
    member: str | None = None
    sheets: list[str] = field(default_factory=list)
    suggested: dict[str, Any] = field(default_factory=dict)
    """Values for the fields that were left empty."""
    stated: dict[str, Any] = field(default_factory=dict)
    """The settings of an info.json, which win over the fields."""
    problem: str | None = None


def form(max_size: int, values: Mapping[str, str] | None = None, refusal: str | None = None) -> str:
    return str(_pages().form(max_size, values or {}, refusal))


def preview(found: Preview) -> str:
    return str(_pages().preview(found))


def status(upload: Mapping[str, Any]) -> str:
    return str(_pages().status(upload))


def no_status(reason: str) -> str:
    return str(_pages().no_status(reason))


@cache
def policy() -> str:
    from reconciler.views.templates import asset, digest

    script = digest(asset("upload.js"))
    allowed = f"script-src '{script}'; style-src 'unsafe-inline'; connect-src 'self'; form-action 'self'"
    return f"default-src 'none'; {allowed}"


def _in_form_words(message: str) -> Markup:
    """Names each setting by its label, as a link to its field. What the message quotes stays as it is."""
    pieces, end = [], 0
    for found in _WORD.finditer(message):
        if (word := found[0]) in LABELS:
            shown = Markup('<a href="#{}">{}</a>').format(word, LABELS[word])
        else:
            shown = escape("row" if word == "line" else _PLAIN_WORDS.get(word, word))
        pieces += [escape(message[end : found.start()]), shown]
        end = found.end()
    text = Markup().join([*pieces, message[end:]])
    return text[:1].upper() + text[1:]


@cache
def _pages() -> Any:
    """Each page is a macro. Jinja is imported here, since most uploads come from programs and get JSON."""
    from reconciler.views.templates import asset, environment

    templates = environment()
    templates.filters |= {"in_form_words": _in_form_words, "letters": column_letters}
    return templates.get_template("upload.html").make_module({"labels": LABELS, "script": asset("upload.js")})
