"""Writes text and JSON to the terminal. Nothing from a file or its name can move the cursor."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import orjson
import typer

from reconciler.engine.report import FORMAT_VERSION

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
WIDEST_CELL = 60


def safe(text: str) -> str:
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(text: str = "", colour: str | None = None, *, bold: bool = False, error: bool = False) -> None:
    """Writes one line."""
    stream = sys.stderr if error else sys.stdout
    text = safe(text)
    if (colour or bold) and _wants_colour(stream):
        text = typer.style(text, fg=colour, bold=bold or None)
    stream.write(f"{text}\n")


def say_text(text: str) -> None:
    """Writes a document whose values are already escaped, in UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
    sys.stdout.buffer.flush()


def say_json(document: Any) -> None:
    say_text(orjson.dumps(document, default=str, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode())


def say_error(title: str, details: str = "") -> None:
    sys.stdout.flush()
    say(f"Error: {title}", "red", error=True)
    for line in filter(None, details.split("\n")):
        say(f"  {line}", error=True)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def padded(text: str, width: int, *, right: bool = False) -> str:
    gap = " " * (width - width_of(text))
    return gap + text if right else text + gap


def say_table(
    heads: Sequence[Sequence[str]], rows: Iterable[Sequence[Any]], *, whole: Sequence[int] = (), fit: bool = False
) -> None:
    """Whole numbers line up on the right. Long cells are cut, except in the columns numbered in `whole`.

    With `fit`, the columns that the terminal has no room for go on below, each time with the first beside them.
    """
    body = list(rows)
    numeric = [any(type(row[index]) is int for row in body) for index in range(len(heads[0]))]
    lines = [[_cell(value, cut=index not in whole) for index, value in enumerate(row)] for row in (*heads, *body)]
    widths = [max(map(width_of, column)) for column in zip(*lines, strict=True)]
    for block, columns in enumerate(_fitting(widths) if fit else [range(len(widths))]):
        if block:
            say()
        for number, line in enumerate(lines):
            say("  ".join(padded(line[i], widths[i], right=numeric[i]) for i in columns).rstrip(), bold=number == 0)


def _fitting(widths: Sequence[int]) -> Sequence[Sequence[int]]:
    room, blocks = shutil.get_terminal_size().columns, [[0]]
    for index in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(widths[i] + 2 for i in blocks[-1]) + widths[index] > room:
            blocks.append([0])
        blocks[-1].append(index)
    return blocks


def _cell(value: Any, *, cut: bool) -> str:
    text = f"{value:,}" if type(value) is int else "" if value is None else safe(str(value))
    return shortened(text, WIDEST_CELL) if cut else text


def shortened(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    start = text[: width - 3]
    while width_of(start) > width - 3:
        start = start[:-1]
    return f"{start}..."


def say_document(**content: Any) -> None:
    say_json({"format_version": FORMAT_VERSION, **content})
