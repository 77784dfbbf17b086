"""Pieces of Markdown for a pull-request comment."""

import re
from collections.abc import Sequence

from reconciler.views.terminal import safe

MOST_ROWS = 30
# GitHub refuses a comment of more than 65,536 characters.
MOST_CHARACTERS = 60_000


def code(text: str) -> str:
    """Only in a code span does text trigger no markup, link or mention."""
    text = safe(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def cell(text: str) -> str:
    return code(text).replace("|", "\\|")


def file_table(heads: tuple[str, str, str], rows: Sequence[tuple[str, str, str]], more: int) -> list[str]:
    """Each row is a word in Markdown, a path and a text. `more` is the number left out."""
    lines = [f"| {' | '.join(heads)} |", "|---|---|---|"]
    lines += [f"| {word} | {path and cell(path)} | {cell(text)} |" for word, path, text in rows]
    if more > 0:
        lines.append(f"| | and {more:,} more | |")
    return lines


def diff_block(lines: Sequence[tuple[str, str]]) -> str:
    """Each line is a sign and a text. GitHub colours a changed line by `!`."""
    body = "".join(f"{sign.replace('~', '!') or '#'} {safe(text)}\n" for sign, text in lines)
    fence = "`" * max(3, max(map(len, re.findall("`+", body)), default=0) + 1)
    return f"{fence}diff\n{body}{fence}\n"


def within_a_comment(text: str, sections: list[str]) -> str:
    for section in filter(None, sections):
        if len(text) + len(section) > MOST_CHARACTERS:
            return f"{text}\nThe rest does not fit here; `--json` has it all.\n"
        text += f"\n{section}"
    return text
