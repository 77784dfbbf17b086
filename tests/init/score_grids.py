"""Scores `init` on tables laid out for people: `python -m tests.init.score_grids [NAME...]`.

It takes the workbooks of the corpus, if `RECONCILER_CORPUS` is set, and the made-up layouts in layouts.txt.
A table is right if, with no editing:

- each record is loaded once, with its numbers as numbers, its labels, and its heading or title;
- each number is under a name that has the words which stand above it in the header;
- its totals are all loaded, or all left out with a warning, and no other row of its sheet is loaded;
- nothing is loaded from a sheet that has no table.

A table that is not right is doubted if `init` fails or warns about its sheet, and else wrong in silence.
"""

import csv
import io
import json
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import openpyxl
from openpyxl.utils import column_index_from_string
from python_calamine import CalamineWorkbook

from reconciler import load_project
from reconciler.names import normalise
from tests.formats.test_report_workbooks import columns_in
from tests.workspace import Workspace

RIGHT, DOUBTED, SILENT = "right", "doubted", "WRONG IN SILENCE"


@dataclass
class Table:
    """Lines count from 1, and columns from 0."""

    sheet: str | None
    columns: set
    cells: list
    header: list = field(default_factory=list)
    records: dict = field(default_factory=dict)
    """By line, the texts that the record has to get from other rows."""
    totals: set = field(default_factory=set)
    labels: set = field(default_factory=set)


def as_number(value):
    """Without its footnote mark and the signs around it."""
    if isinstance(value, str):
        text = re.sub(r"\(\D\)|\[.*\]|[*$£€%,]| [a-z]$", "", value).strip()
        text = re.sub(r"^\((.*)\)$", r"-\1", text)
        return float(text) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text) else None
    return float(value) if isinstance(value, int | float) else None


def corpus_cases(corpus):
    folder = corpus / "report-workbooks"
    for name, facts in json.loads((folder / "expected.json").read_text()).items():
        yield name, (folder / name).read_bytes(), [_corpus_table(folder / name, own) for own in facts["tables"]]


def _corpus_table(file, facts):
    if facts["sheet"] is None:
        cells, merged = list(csv.reader(file.read_text().splitlines())), []
    else:
        sheet = CalamineWorkbook.from_path(file).get_sheet_by_name(facts["sheet"], load_merged_cells=True)
        cells, merged = sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges
    columns, labels = columns_in(facts["columns"]), columns_in(facts["label_columns"])
    table = Table(facts["sheet"], columns, cells, facts["header_rows"], {}, set(facts.get("total_rows", ())), labels)
    for line in range(facts["first_data_row"], facts["last_data_row"] + 1):
        if line not in facts.get("note_rows", ()) and any(str(cells[line - 1][at]).strip() for at in columns - labels):
            headings = [own for own in facts.get("section_rows", ()) if own < line][-1:]
            texts = [
                [text for at in sorted(labels) if (text := str(cells[own - 1][at]).strip())][-1] for own in headings
            ]
            texts += [
                cells[top][left] for (top, left), (bottom, _) in merged if top < line - 1 <= bottom and left in labels
            ]
            table.records[line] = texts
    assert len(table.records) == facts["rows"]
    return table


def made_up_cases():
    """layouts.txt explains its own notation."""
    text = Path(__file__).with_name("layouts.txt").read_text(encoding="utf-8")
    for case in re.split(r"^== ", text, flags=re.MULTILINE)[1:]:
        name, *lines = case.rstrip("\n").split("\n")
        sheets = re.split(r"^-- (.*)\n", "\n".join(lines), flags=re.MULTILINE)
        if not name.endswith(".xlsx"):
            rows = [line.partition("|")[2].replace("〃", "") for line in lines]
            yield name, "\n".join(rows).encode() + b"\n", _made_up_tables(None, lines, [None])
            continue
        workbook, tables = openpyxl.Workbook(), []
        workbook.remove(workbook.active)
        for heading, body in zip(sheets[1::2], sheets[2::2], strict=True):
            title, *ranges = heading.split(" | ")
            _write_sheet(workbook.create_sheet(title), body.split("\n"))
            tables += _made_up_tables(title, body.split("\n"), ranges or [None])
        workbook.save(data := io.BytesIO())
        yield name, data.getvalue(), tables


def _cells_of(lines):
    rows = csv.reader(line.partition("|")[2] for line in lines)
    return [[text.replace("⏎", "\n") for text in row] for row in rows]


def _write_sheet(sheet, lines):
    rows = _cells_of(lines)

    def at(line, column):
        return rows[line][column] if line < len(rows) and column < len(rows[line]) else ""

    for line, row in enumerate(rows):
        for column, text in enumerate(row):
            if text in ("", "<", "^", "〃"):
                continue
            value = date.fromisoformat(text) if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text.removeprefix("`")
            sheet.cell(
                line + 1, column + 1, json.loads(text) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text) else value
            )
            right = next(own for own in range(column, len(row)) if at(line, own + 1) != "<")
            bottom = next(own for own in range(line, len(rows)) if at(own + 1, column) != "^")
            if (bottom, right) != (line, column):
                sheet.merge_cells(None, line + 1, column + 1, bottom + 1, right + 1)


def _made_up_tables(sheet, lines, ranges):
    rows, tables = _cells_of(lines), []
    width = max(map(len, rows))
    rows = [[*row, *[""] * (width - len(row))] for row in rows]
    cells = [["" if text in ("<", "^", "〃") else text.removeprefix("`") for text in row] for row in rows]
    for own in ranges:
        columns, table, heading, title = columns_in(own) if own else set(range(width)), None, [], []
        for line, role in enumerate((text.partition("|")[0] for text in lines), 1):
            words = [cells[line - 1][at] for at in sorted(columns) if cells[line - 1][at]]
            if role == "H" and (table is None or table.records):
                tables.append(table := Table(sheet, columns, cells))
                heading = []
            if role == "H":
                table.header.append(line)
            heading, title = words[-1:] if role == "G" else heading, words[-1:] if role == "S" else title
            if role in ("D", "T") and words:
                dittos = [at for at in columns if rows[line - 1][at] in ("^", "〃")]
                above = [next(row[at] for row in reversed(cells[:line]) if row[at]) for at in dittos]
                table.records[line] = [
                    *above,
                    *(heading if role == "D" else ()),
                    *(t.rpartition(": ")[2] for t in title),
                ]
                table.labels = table.labels or {min(at for at in columns if cells[line - 1][at])}
                table.totals |= {line} if role == "T" else set()
    return tables


@dataclass
class Loaded:
    """What came of one row of a file in one table."""

    columns: range
    named: list = field(default_factory=list)
    """Each value, with the words that name it."""


def _loaded_rows(ws, only_sheet):
    """By sheet and line."""
    rows = defaultdict(dict)
    for name, mapping in load_project(ws.folder).spec.mappings.items():
        for output in mapping.outputs:
            table, options = output.table or mapping.table or name, output.options_for(mapping.format)
            first, last = map(column_index_from_string, (options.column_range or "A:XFD").split(":"))
            sheet = next(iter(getattr(options, "sheet", ())), only_sheet)
            names_to, values_to = output.unpivot.filled[:2] if output.unpivot else (None, None)
            for row in ws.warehouse.rows(table) if ws.warehouse.has(table) else ():
                own = rows[row.get("_sheet", sheet), row["_line"]]
                is_new = table not in own
                loaded = own.setdefault(table, Loaded(range(first - 1, last)))
                for column, declared in output.columns.items():
                    value = row[column]
                    value = float(value) if value is not None and declared.column_type.is_number else value
                    if column == values_to:
                        loaded.named.append((value, row[names_to]))
                    elif is_new and column != names_to and value is not None:
                        loaded.named.append((value, " ".join([column, *declared.from_])))
    return rows


def _words(text):
    return set(normalise(str(text).removesuffix(".0")).split("_")) - {""}


def _fault_in_row(table, line, named):
    numbers = Counter(value for value, _ in named if isinstance(value, float))
    texts = [str(value) for value, _ in named]
    for at in sorted(table.columns):
        cell = table.cells[line - 1][at] if at < len(table.cells[line - 1]) else ""
        number = as_number(cell)
        if number is not None and numbers[number]:
            numbers[number] -= 1
            above = [table.cells[own - 1][at] for own in table.header] if at not in table.labels else []
            names = [name for value, name in named if value == number]
            if not any(all(_is_in_name(text, name) for text in above) for name in names):
                return f"{cell} in row {line} is under {names[0]!r}, not {above}"
        elif number is not None and not (at in table.labels and str(cell).removesuffix(".0") in texts):
            return f"row {line} lacks the number {cell}"
        elif (
            number is None
            and len(str(cell).strip()) > 4
            and not _has_text(cell, texts)
            and not _is_mark(table, cell, at)
        ):
            return f"row {line} lacks {cell!r}"
    if lacking := [text for text in table.records[line] if not any(_words(text) <= _words(own) for own in texts)]:
        return f"row {line} lacks {lacking[0]!r}, from above"
    needed = {as_number(text) for text in table.records[line]}
    return next((f"row {line} has {n} too" for n, count in numbers.items() if count and n not in needed), None)


def _is_in_name(text, name):
    """A period may have become a date or lost its footnote mark."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", str(name)) and not re.fullmatch(r"\d{4}-\d\d-\d\d", str(text)):
        day = date.fromisoformat(name)
        name = f"{day:%Y %y %m %b %B} {day.month} {day.day}"
    return _words(as_number(text) or text) <= _words(name)


def _has_text(cell, texts):
    number = as_number(cell)
    return any(
        _words(cell) == _words(text) or f"{cell}-01" == text or (number is not None and number == as_number(text))
        for text in texts
    )


def _is_mark(table, cell, at):
    """A word among numbers may stand for a missing one."""
    return 2 * sum(as_number(table.cells[line - 1][at]) is not None for line in table.records) > len(table.records)


def _fault_in(table, rows, said):
    absent = set()
    for line in table.records:
        own = rows[table.sheet, line]
        names = [name for name, loaded in own.items() if set(loaded.columns) & table.columns]
        if len(names) > 1:
            return f"row {line} is loaded twice"
        if names and (fault := _fault_in_row(table, line, own.pop(names[0]).named)):
            return fault
        # A row that has only marks gives no rows when it is unpivoted.
        if (
            not names and any(as_number(table.cells[line - 1][at]) is not None for at in table.columns - table.labels)
        ) or (not names and not any(0 < len(str(table.cells[line - 1][at]).strip()) < 5 for at in table.columns)):
            absent.add(line)
    if absent - table.totals:
        return f"row {min(absent - table.totals)} is not loaded"
    return "totals are left out unsaid" if absent and "total" not in said else None


def score(folder, name, content, tables):
    """For each table, its verdict and what is wrong with it."""
    ws = Workspace(folder)
    ws.write(name, content, mtime=0)
    outcome = ws.run("init", "inbox", status=None)
    said = " ".join(outcome.err.split())
    if outcome.status or ws.apply(status=None).status:
        return [(DOUBTED if outcome.status else SILENT, "the file does not load")] * len(tables)
    rows = _loaded_rows(ws, tables[0].sheet)
    faults = [_fault_in(table, rows, said) for table in tables]
    sheets, verdicts = {table.sheet for table in tables}, []
    for table, fault in zip(tables, faults, strict=True):
        wanted = {line for other in tables if other.sheet == table.sheet for line in other.records}
        strays = [
            f"row {line} of {sheet or name} is loaded"
            for (sheet, line), own in rows.items()
            if own and (sheet not in sheets or (sheet == table.sheet and line not in wanted))
        ]
        fault = fault or next(iter(strays), None)
        is_doubted = f'"{table.sheet}"' in said or (len(sheets) == 1 and "Warning" in said)
        verdicts.append((RIGHT, "") if not fault else (DOUBTED if is_doubted else SILENT, fault))
    return verdicts


def main(only):
    corpus = os.environ.get("RECONCILER_CORPUS")
    for title, cases in (("corpus", corpus_cases(Path(corpus)) if corpus else ()), ("made up", made_up_cases())):
        counts = Counter()
        for name, content, tables in (case for case in cases if not only or case[0].startswith(tuple(only))):
            with tempfile.TemporaryDirectory() as folder:
                verdicts = score(folder, name, content, tables)
            for table, (verdict, fault) in zip(tables, verdicts, strict=True):
                counts[verdict] += 1
                print(f"{verdict:17}{name}  {table.sheet or ''}  from row {min(table.records)}  {fault}".rstrip())
        if counts:
            print(f"{title}: " + ", ".join(f"{counts[own]} {own.lower()}" for own in (RIGHT, DOUBTED, SILENT)) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
