"""Recognises text that is not a delimited table: aligned columns, fixed-width records, and several types of record."""

import csv
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from reconciler import phrases
from reconciler.columns.names import column_names
from reconciler.init.samples import Sample
from reconciler.init.structure import Doubt, FoundTable, Structure
from reconciler.init.tables import name_pattern

_MOST_LINES = 20_000
_MANY_LINES = 20
_MOST_TYPES = 12
_TYPES_SHOWN = 3
_RULE = re.compile(r"[-=+ ]*[-=]{2}[-=+ ]*")
_FIGURE = re.compile(r"[-+($€£]*\.?\d[\d,.:/-]*[%)]?")
_RECORD_TYPE = re.compile(r"[A-Z][A-Z0-9_]{0,7}|\d{1,3}")

Span = tuple[int, int]


def find(samples: Sequence[Sample]) -> list[Structure]:
    structures, undivided = [], defaultdict(list)
    for sample in samples:
        if "delimiter" in sample.given.model_fields_set:
            continue
        lines, is_divided = _lines_of(sample), len(sample.table.names) > 1 and not sample.table.broken
        delimited = _share_with(sample.table.found.get("delimiter", ","), lines)
        if start := _delimited_types(sample, lines):
            structures.append(_unsolved([sample], "it has several types of record, each with its own cells", start))
        elif delimited < (0.2 if is_divided else 0.8):
            undivided[name_pattern(sample.name), str(sample.table.settings.get("encoding"))].append((sample, lines))
    for alike in undivided.values():
        own, files = [sample for sample, _ in alike], [lines for _, lines in alike]
        if structure := _aligned(own, files) or _fixed_width(own, files[0]):
            structures.append(structure)
    return structures


def _lines_of(sample: Sample) -> list[str]:
    with sample.open() as stream:
        texts = (text for block in sample.options().open().numbered_lines(stream) for text in block.texts)
        return list(itertools.islice(texts, _MOST_LINES))


def _share_with(delimiter: str, lines: Sequence[str]) -> float:
    filled = [line for line in lines if line.strip()]
    return sum(delimiter in line for line in filled) / max(1, len(filled))


def _unsolved(samples: list[Sample], what: str, start: str) -> Structure:
    remedy = f"Write its mapping from the sender's description of the layout, starting like this:\n{start}"
    return Structure(samples, {}, [], doubts=[Doubt(f"{what}, which init cannot lay out", remedy)])


def _tables_for(starts: Sequence[str], columns: str) -> str:
    lines = ["  tables:"]
    for start in starts[:_TYPES_SHOWN]:
        name = re.sub(r"\W", "", start).lower()
        lines.append(f"    type_{name}: {{records: '^{start}', columns: {{{columns}}}}}")
    if others := starts[_TYPES_SHOWN:]:
        lines.append(f"    # likewise {phrases.listed(others)}, or put those in ignore_records")
    return "\n".join(lines)


def _delimited_types(sample: Sample, lines: Sequence[str]) -> str | None:
    """The start of a spec, if each line begins with one of a few codes, and the code decides how long it is."""
    delimiter = sample.table.settings.get("delimiter") or sample.table.found.get("delimiter", ",")
    widths: dict[str, Counter[int]] = defaultdict(Counter)
    for line in (line for line in lines if line.strip() and len(delimiter) == 1):
        code, *others = next(csv.reader([line[:1000]], delimiter=delimiter))
        widths[code][len(others)] += 1
        if not _RECORD_TYPE.fullmatch(code) or len(widths) > _MOST_TYPES:
            return None
    usual = [own.most_common(1)[0][0] for own in widths.values()]
    if len(widths) < 3 or max(own.total() for own in widths.values()) < 2 or len(set(usual)) < 2:
        return None
    # A header is as wide as most of the lines.
    if usual[0] == sum(widths.values(), Counter[int]()).most_common(1)[0][0] and len(set(usual)) == 2:
        return None
    mark = r"\t" if delimiter == "\t" else re.escape(delimiter)
    return "  format: csv\n" + _tables_for([code + mark for code in widths], "kind: text, second: text")


def _fixed_width(samples: list[Sample], all_lines: Sequence[str]) -> Structure | None:
    lines = [line for line in all_lines if line.strip("\x1a ")]
    if not lines or 2 * sum(bool(re.search(r"\d{3}", line)) for line in lines) < len(lines):
        return None
    # A name above long ids is a table of one column.
    if not re.search(r"\d", lines[0]) and not any(" " in line for line in lines[1:]):
        return None
    lengths: dict[str, set[int]] = defaultdict(set)
    for line in lines:
        lengths[line[0]].add(len(line))
    is_padded = 2 * sum("  " in line or "000000" in line for line in lines) >= len(lines)
    all_lengths = set().union(*lengths.values())
    has_types = 1 < len(lengths) <= _MOST_TYPES and len(lengths) < len(lines)
    is_regular = len(all_lengths) == 1 or (has_types and all(len(own) == 1 for own in lengths.values()))
    is_packed = len(all_lengths) == 1 and len(lines) > 1 and all(re.search(r"\d{12}", line) for line in lines)
    is_wide = 2 * sum("    " in line.strip() for line in lines) > len(lines)
    if max(all_lengths) < 20 or not ((is_regular and is_padded) or is_wide or (is_packed and max(all_lengths) > 24)):
        return None
    length = f", record_length: {min(all_lengths)}" if len(all_lengths) == 1 and len(lines) > 1 else ""
    start = f"  format: {{type: fixed{length}}}\n"
    # The first character of an id or a name varies too, but it does not mark off the first line and the last.
    if has_types and sum(line[0] == lines[0][0] for line in lines) == 1 and len(lengths) < 0.7 * len(lines) + 1:
        start += _tables_for([re.escape(code) for code in lengths], "first: {at: 2-10}")
        return _unsolved(samples, "it looks like fixed-width text with several types of record", start)
    start += "  columns: {first: {at: 1-10}, second: {type: integer, at: 11-18}}"
    return _unsolved(samples, "it looks like fixed-width text", start)


def _aligned(samples: list[Sample], files: Sequence[Sequence[str]]) -> Structure | None:
    """Columns that blanks keep apart in every line."""
    first = files[0]
    if len(first) < 3 or any("\t" in line for line in first):
        return None
    at, skipped = _header_in(first)
    has_rule = any(map(_RULE.fullmatch, first[1:skipped]))
    rows = [line.rstrip() for lines in files for line in lines[skipped:] if line.strip()][:_MOST_LINES]
    header = "" if at is None else first[at].rstrip()
    if len(rows) < 2 or any(
        _header_in(own) != (at, skipped) or (at is not None and own[at] != first[at]) for own in files
    ):
        return None
    spans = _spans(header, rows)
    # A short code and a name, as in a list of countries. So many lines do not have a blank in one place by chance.
    codes = [re.match(r"\w{1,8} (?=\S)", row) for row in rows]
    has_codes = len(rows) >= _MANY_LINES and len({code and code.end() for code in codes}) == 1
    if not (spans[1:] or header) and has_codes and codes[0]:
        spans = [(0, codes[0].end() - 1), (codes[0].end(), max(map(len, rows)))]
    cells = [[row[slice(*span)].strip() for row in rows] for span in spans]
    # Fields that touch would be taken for one column.
    are_packed = any(re.search(r"\d{13}|\d{6}[A-Za-z]{3}", cell) for column in cells for cell in column)
    is_sparse = any(2 * sum(map(bool, column)) < len(rows) for column in cells[:2])
    if (
        len(spans) < 2
        or is_sparse
        or (are_packed and not header)
        or not (has_rule or _has_figures(rows) or (has_codes and codes[0]))
    ):
        return None
    names = column_names([header[slice(*span)].strip() for span in spans])
    table = FoundTable(columns={name: {"at": at} for name, at in zip(names, _places(spans, rows), strict=True)})
    settings: dict[str, Any] = {"type": "fixed"} | ({"skip_rows": skipped} if skipped else {})
    settings |= {name: value for name, value in samples[0].table.settings.items() if name == "encoding"}
    doubt = Doubt("its columns are taken from how its lines align", "Check each `at` against the rows below.")
    left_out = [f"the titles and notes above line {skipped + 1}"] * (skipped > bool(header) + has_rule)
    return Structure(samples, settings, [table], {"skip_rows": "what is above the rows"}, left_out, [doubt])


def _header_in(lines: Sequence[str]) -> tuple[int | None, int]:
    """The index of the header, if there is one, and how many lines are above the first row."""
    if len(lines) > 1 and _RULE.fullmatch(lines[1]):
        return 0, 2
    # A note may have a number in it, but far fewer than the rows, and it stands above the header.
    few = statistics.median(map(_share_of_figures, lines[-_MANY_LINES:])) / 3
    above = list(itertools.takewhile(lambda line: _share_of_figures(line) <= few, lines))
    while above and _share_of_figures(above[-1]):
        above.pop()
    if not _has_figures(rows := lines[len(above) :]):
        return None, 0
    # A title has fewer words than a row has cells, and units come after the names.
    usual = Counter(len(row.split()) for row in rows).most_common(1)[0][0]
    worded = [at for at, line in enumerate(above) if line.strip("# ") and not _RULE.fullmatch(line)]
    fitting = (at for at in worded[-2:] if len(above[at].lstrip("#").split()) == usual)
    return next(fitting, next((at for at in reversed(worded) if not above[at].startswith("#")), None)), len(above)


def _share_of_figures(line: str) -> float:
    """Of its words. A comment has none."""
    words = [] if line.startswith("#") else line.split()
    return sum(bool(_FIGURE.fullmatch(word)) for word in words) / max(1, len(words))


def _has_figures(rows: Sequence[str]) -> bool:
    return 2 * sum(any(map(_FIGURE.fullmatch, row.split())) for row in rows) > len(rows)


def _spans(header: str, rows: Sequence[str]) -> list[Span]:
    """One blank may stand between two words of one column, so it divides only beside figures or under a header."""
    filled = {at for line in (header, *rows) for word in re.finditer(r"\S+", line) for at in range(*word.span())}
    mask = "".join("x" if at in filled else " " for at in range(max(filled) + 1))
    runs = [run.span() for run in re.finditer("x+", mask)]
    if not any(start - end > 1 for (_, end), (start, _) in itertools.pairwise(runs)) and len(set(map(len, rows))) > 1:
        return []

    def has_only_figures(span: Span) -> bool:
        cells = [cell for row in rows if (cell := row[slice(*span)].strip())]
        return bool(cells) and all(map(_FIGURE.fullmatch, cells))

    spans = runs[:1]
    for run in runs[1:]:
        is_named, has_cells = bool(header[slice(*run)].strip()), any(row[slice(*run)].strip() for row in rows)
        is_apart = run[0] - spans[-1][1] > 1
        if header:
            divides = is_named and (is_apart or has_cells)
        else:
            divides = is_apart or has_only_figures(run) or has_only_figures(spans[-1])
        spans[-1:] = [spans[-1], run] if divides else [(spans[-1][0], run[1])]
    return spans


def _places(spans: Sequence[Span], rows: Sequence[str]) -> list[str]:
    """Every character is in some column. The blanks between two go to the one that longer values would grow into."""

    def grows_left(span: Span) -> bool:
        cells = [cell for row in rows if (cell := row[slice(*span)].rstrip())]
        return len(set(map(len, cells))) == 1 and any(cell.startswith(" ") for cell in cells)

    def grows_right(span: Span) -> bool:
        return len({len(cell) for row in rows if (cell := row[slice(*span)].rstrip())}) > 1

    starts = [0]
    for left, right in itertools.pairwise(spans):
        middle = (left[1] + right[0] + 1) // 2
        starts.append(right[0] if not grows_left(right) else middle if grows_right(left) else left[1])
    return [f"{start + 1}-{end}" for start, end in zip(starts, [*starts[1:], ""], strict=True)]
