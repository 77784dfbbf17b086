"""Guesses where a table starts and ends among title rows and notes. Only `init` uses this."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reconciler import phrases
from reconciler.formats import Row, TableGuess
from reconciler.formats.footers import is_labelled_total
from reconciler.model import NULL_WORDS, TOTAL_LABEL

LAST_ROWS = 200
"""How many rows at the end are looked at for a footer."""
FOOTER_SETTINGS = ("stop_at", "skip_footer", "footer_pattern")
_TYPED = re.compile(
    r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/TZeE+'-]*[%)]?|\d\d?[- ][A-Z]{3}[- ]\d+|true|false|[0-9A-F]{8}(-[0-9A-F]+){4}",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(19|20)\d\d([-/]\d\d){0,2}")
_NOTE = re.compile(
    r"[*#]+\s|[*=_-]{3}|```|(notes?|sources?|quelle|hinweis|end of|generated|exported)\b.*[: ]", re.IGNORECASE
)


def looks_typed(cell: str | None) -> bool:
    return bool(cell and _TYPED.fullmatch(cell.strip()))


def guess_top(guess: TableGuess, rows: Sequence[Row], width: int, given: dict[str, Any]) -> None:
    """Fills in where the table starts, and whether with a header. `given` are the settings not to guess."""
    top, is_header = _find_top(rows, width)
    guess.found["skip_rows"] = given.get("skip_rows", top.line - 1)
    if not is_header and "header" not in given:
        guess.settings |= {"header": False} | {name: value for name, value in guess.found.items() if value}
        guess.reasons["header"] = "the first row looks like data"
        guess.doubts["header"] = f"line {top.line} looks like data, so the columns have no names"
    elif "skip_rows" not in given and any(row.line < top.line and 2 * len(row.filled) > width for row in rows):
        guess.doubts["skip_rows"] = f"line {top.line} is taken for the header, and the rows above it are left out"
    # While footers are tried out, any will do.
    guess.found["footer_pattern"] = given.get("footer_pattern") or "."


def skip_repeated_header(guess: TableGuess, line: int) -> None:
    guess.settings["repeated_header"], guess.reasons["repeated_header"] = "skip", "the header comes again"
    guess.doubts["repeated_header"] = f"line {line:,} is left out as a second header"


def _find_top(rows: Sequence[Row], width: int) -> tuple[Row, bool]:
    body = [row for row in rows if len(row.cells) == width] or list(rows)
    fullest = max(len(row.filled) for row in body)
    lower = body[len(body) // 2 :][-max(2, len(body) // 3) :]
    typed = [index for index in range(width) if _mostly_typed([r.cells[index] for r in lower if index < len(r.cells)])]

    def is_data(row: Row) -> bool:
        values = [
            cell for index in typed if index < len(row.cells) and (cell := row.cells[index]) not in (None, *NULL_WORDS)
        ]
        return 0 < len(values) == sum(map(looks_typed, values))

    # The first row that is about as full as the table's, with what is above it taken for titles.
    start = next((i for i, row in enumerate(rows) if len(row.cells) >= fullest and len(row.filled) > 0.6 * fullest), 0)
    if start and not typed and len(rows[start - 1].cells) == width and not rows[start - 1].cells[0]:
        start -= 1
    if start and is_data(rows[start]) and len(rows[start - 1].cells) == width and len(rows[start - 1].filled) > 1:
        start -= 1
    # Export details can be as wide as a narrow table, but there are few, and a blank line sets the header off.
    for before, row, after in zip(rows[start : start + 8], rows[start + 1 :], rows[start + 2 :], strict=False):
        set_off = row.line > before.line + 1 and len(row.filled) >= fullest and not any(map(looks_typed, row.cells))
        if set_off and is_data(after) and any(map(looks_typed, rows[start].cells)):
            return row, True
    first = rows[start]
    all_values = len(first.filled) == width and all(map(looks_typed, first.filled))
    return first, not (is_data(first) or all_values) or _are_periods(
        first, [row for row in body if row.line > first.line], typed
    )


def _mostly_typed(cells: Sequence[str | None]) -> bool:
    filled = [cell for cell in cells if cell and cell not in NULL_WORDS]
    return 2 * sum(map(looks_typed, filled)) > len(filled)


def _are_periods(row: Row, below: Sequence[Row], typed: Sequence[int]) -> bool:
    """A header such as `country,2020,2021` or `store,1,2,3` looks like data, but for what the numbers are."""

    def fits(candidate: Row) -> bool:
        cells = [candidate.cells[index] or "" for index in typed if index < len(candidate.cells)]
        counting = len(cells) > 2 and all(a.isdecimal() and b == str(int(a) + 1) for a, b in itertools.pairwise(cells))
        return counting or (bool(cells) and all(map(_YEAR.fullmatch, cells)))

    return bool(below) and fits(row) and not any(map(fits, below))


def is_total(row: Row) -> bool:
    label, *values = row.filled or [""]
    return bool(TOTAL_LABEL.fullmatch(label.rstrip(": "))) and any(map(looks_typed, values))


def _find_footer(last_rows: Sequence[Row], width: int) -> Sequence[Row]:
    """A row with one cell filled may be data, so a footer starts only where something marks it as one."""

    def could_be_in_it(row: Row) -> bool:
        return is_total(row) or len(row.filled) == 1 or len(row.cells) < width

    def starts_it(before: Row, row: Row) -> bool:
        label = row.filled[0] if row.filled else ""
        set_off = row.line > before.line + 1 or len(row.cells) < width
        prose = not looks_typed(label) and (len(label.split()) > 3 or ": " in label or label.endswith(":"))
        return is_total(row) or bool(_NOTE.match(label)) or (set_off and prose)

    tail = sum(1 for _ in itertools.takewhile(could_be_in_it, reversed(last_rows))) if width > 1 else 0
    for index in range(max(1, len(last_rows) - tail), len(last_rows)):
        if starts_it(last_rows[index - 1], last_rows[index]):
            return last_rows[index:]
    return ()


def guess_footer(
    guess: TableGuess, last_rows: Sequence[Row], width: int, rows_left_out: Callable[[dict[str, Any]], int]
) -> None:
    """Fills in how to leave out totals and notes."""
    leave_out(guess, _find_footer(last_rows, width), rows_left_out)


def leave_out(guess: TableGuess, footer: Sequence[Row], rows_left_out: Callable[[dict[str, Any]], int]) -> None:
    """Fills in a setting that leaves out just these last rows. A count is tried last: it costs other files rows."""
    if not footer:
        return
    first = footer[0]
    kind, label = "totals" if is_total(first) else "notes", phrases.quoted("".join(first.filled[:1])[:40])
    what = f"{kind}, from {label} on line {first.line:,}"
    ways: list[dict[str, Any]] = [{"stop_at": pattern} for pattern in _patterns(first.cells[0] or "")]
    ways.append({"skip_footer": len(footer)})
    if way := next((way for way in ways if rows_left_out(way) == len(footer)), None):
        [(name, value)] = way.items()
        risk = ""
        if name == "skip_footer":
            risk = "; skip_footer takes as many from every file, so check that each will end this way"
        elif value == "^$":
            risk = "; stop_at ends every file at the first row whose first cell is empty"
        guess.footer, guess.settings[name] = footer, value
        guess.reasons[name] = f"the table is followed by {what}"
        guess.doubts[name] = f"{phrases.count(len(footer), 'line')} at the end left out as {what}{risk}"
        judged = footer[1:] if name == "stop_at" and first.cells[0] else footer
        if any(map(_may_pass_for_record, judged)):
            guess.settings["footer_pattern"] = "." if name == "stop_at" else next(_patterns("".join(first.filled[:1])))
            guess.reasons["footer_pattern"] = "the footer could be taken for records"


def _may_pass_for_record(row: Row) -> bool:
    """Whatever types the columns come to have. Prose fits no type but text."""
    label = "".join(row.filled[:1])
    is_prose = len(row.filled) == 1 and (": " in label or bool(re.search(r"[^\W\d]{2} [^\W\d]{2}", label)))
    return not (is_prose or is_labelled_total(row.cells))


def _patterns(cell: str) -> Iterator[str]:
    """Yields patterns for a footer's first cell: its first words, then all of it. Its numbers may change."""
    for text in dict.fromkeys([*re.findall(r"^[^\d:\s]+(?: [^\d:\s]+){0,4}:?", cell), cell]):
        literal = re.sub(r"([\\.^$*+?{}\[\]|()])", r"\\\1", text)
        yield "^" + re.sub(r"\d+", r"\\d+", literal) + ("$" if text == cell else "")
