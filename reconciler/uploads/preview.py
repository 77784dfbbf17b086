"""What the form shows once a file is chosen: its first rows, and the settings that they suggest. It stores nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from reconciler.columns.names import unused
from reconciler.engine.read.disclosure import may_show_any_cell
from reconciler.errors import FileError
from reconciler.formats.charsets import SETTING
from reconciler.formats.grid import GridRow, column_letters
from reconciler.model import LINEAGE
from reconciler.names import normalise
from reconciler.row_diff import WITHHELD
from reconciler.spec import models
from reconciler.uploads.first_rows import DataFile, FirstRows, cell_of, has_number, has_time, is_data, width_of
from reconciler.uploads.form import Refusal, settings_from
from reconciler.uploads.intake import SAVE_AS_UTF8, Intake
from reconciler.uploads.layout import check_rows, check_sheets, check_skipped, with_header_found
from reconciler.uploads.settings import DATE, EXAMPLE, NAMESPACE, UploadSettings
from reconciler.views.upload_html import Preview, PreviewRow

_LAYOUT = ("format", "skip_rows", "header_row", "header")
_COLUMNS = ("columns_to_metrics", "columns_to_process")
_SKIPPED_SHOWN, _ROWS_SHOWN, _COLUMNS_SHOWN = 5, 5, 50
_LONGEST_NAME = 60


def preview_of(intake: Intake, given: Mapping[str, Any]) -> Preview:
    """`given` are the settings so far. Those that are lacking are suggested."""
    preview = Preview()
    try:
        _fill_in(preview, intake, given)
    except Refusal as refusal:
        preview.problem = refusal.reason
    return preview


def _fill_in(preview: Preview, intake: Intake, given: Mapping[str, Any]) -> None:
    def settings_with(names: Sequence[str]) -> UploadSettings:
        known = {name: value for name, value in {**given, **preview.suggested}.items() if name in names}
        stand_ins = {name: value for name, value in EXAMPLE.items() if name not in ("format", "archive")}
        return settings_from(stand_ins | known, intake.name, intake.content)

    settings = settings_with(_LAYOUT)
    if not (file := intake.data_file(settings)):
        return
    mapping, tables = file.feed.mapping, _read(file, settings)
    preview.sheets = list(dict.fromkeys(table.sheet for table in tables if table.sheet))
    if given.get("sheet") in preview.sheets:
        tables = [table for table in tables if table.sheet == given["sheet"]]
    check_sheets(settings, mapping, tables)
    if not (tables and (rows := tables[0].rows)):
        _check(settings, mapping, tables)
        return

    time = _likely_time(rows)
    if not {"skip_rows", "header_row"} & given.keys():
        preview.suggested["skip_rows"] = _likely_header(rows, time).line - 1
    settings = settings_with(_LAYOUT)
    below = [row for row in rows if row.line > settings.skip_rows + settings.header_row]
    header = below.pop(0) if below and settings.header is not False and not is_data(below, time) else None
    if below and not set(_COLUMNS) & given.keys():
        preview.suggested |= _likely_columns(_with_names(header, rows), below, time, mapping)
    _add_rows(preview, tables[0], header, below, is_shown=may_show_any_cell(mapping))
    if "columns_to_metrics" in {**given, **preview.suggested}:
        settings = settings_with((*_LAYOUT, *_COLUMNS))
        preview.names, preview.is_picked = _names_by_position(settings, header), bool(settings.columns_to_process)
        preview.width = max(preview.width, min(max(preview.names, default=0) + 1, _COLUMNS_SHOWN))
    _check(settings, mapping, tables)


def _check(settings: UploadSettings, mapping: models.Mapping, tables: Sequence[FirstRows]) -> None:
    check_skipped(settings, tables)
    check_rows(with_header_found(settings, tables), mapping, tables)


def _read(file: DataFile, settings: UploadSettings) -> list[FirstRows]:
    try:
        return file.first_rows(settings)
    except FileError as error:
        cause = error.message if may_show_any_cell(file.feed.mapping) or not error.excerpts else "it cannot be read."
        advice = SAVE_AS_UTF8 if error.setting == SETTING else ""
        raise Refusal(f"{file.feed.project.redact(cause)} {advice}".strip()) from None


def _likely_time(rows: Sequence[GridRow]) -> int:
    """The column with most times that have numbers beside them. A long number counts for less than a date."""
    votes: Counter[int] = Counter()
    for row in rows:
        for position in range(min(len(row.cells), _COLUMNS_SHOWN)):
            if has_time(row, position) and has_number(row, position):
                votes[position] += 1 if cell_of(row, position).isdigit() else 2
    return max(votes, key=votes.__getitem__, default=0)


def _likely_header(rows: Sequence[GridRow], time: int) -> GridRow:
    """The nearest row above the data that has neither a time nor a number, or else the first."""
    first = next((index for index, row in enumerate(rows) if has_time(row, time) and has_number(row, time)), 0)
    return next((row for row in rows[:first][::-1] if not (has_time(row, time) or has_number(row))), rows[0])


def _with_names(header: GridRow | None, rows: Sequence[GridRow]) -> GridRow | None:
    """A row of units has gaps, and the names are in the row above it."""

    def names_in(row: GridRow) -> int:
        return sum(bool(_as_name(cell or "")) for cell in row.cells)

    above = [row for row in rows if header and row.line == header.line - 1 and not has_number(row)]
    return header and max([header, *above], key=names_in)


def _likely_columns(
    header: GridRow | None, rows: Sequence[GridRow], time: int, mapping: models.Mapping
) -> dict[str, str]:
    """A column of words cannot load as numbers, so it is left out unless the mapping declares it."""
    names: dict[int, str] = {}
    taken, declared = {DATE, NAMESPACE, *LINEAGE}, {name.lower() for name in mapping.columns}
    width = max(width_of(header), width_of(rows[0])) if header else max(map(width_of, rows))
    for position in range(width):
        title = _as_name(cell_of(header, position)) if header else ""
        values = "".join(cell_of(row, position) for row in rows)
        is_numeric = any(map(str.isdigit, values)) if values else bool(title)
        if position == time:
            names[position] = DATE
        elif is_numeric or title in declared or not header:
            names[position] = unused(title or f"column_{position + 1}", taken)
            taken.add(names[position])
    picked = {"columns_to_process": ",".join(map(column_letters, names))} if len(names) < width else {}
    return {"columns_to_metrics": ",".join(names.values())} | picked


def _as_name(title: str) -> str:
    plain = unicodedata.normalize("NFKD", normalise(title)).encode("ascii", "ignore").decode()
    return re.sub("_+", "_", plain)[:_LONGEST_NAME].strip("_")


def _names_by_position(settings: UploadSettings, header: GridRow | None) -> dict[int, str]:
    titles = [cell_of(header, position) for position in range(len(header.cells))] if header else []
    picked = (titles.index(column) if column in titles else column for column in settings.columns_to_process)
    positions = sorted(column for column in picked if isinstance(column, int))
    return dict(zip(positions or range(len(settings.columns_to_metrics)), settings.columns_to_metrics, strict=False))


def _add_rows(
    preview: Preview, table: FirstRows, header: GridRow | None, data: Sequence[GridRow], *, is_shown: bool
) -> None:
    skipped = table.rows[: len(table.rows) - len(data) - bool(header)]
    kinds = {"skipped": skipped[-_SKIPPED_SHOWN:], "header": [header] if header else [], "data": data[:_ROWS_SHOWN]}
    preview.member = table.member
    preview.width = min(max(width_of(row) for rows in kinds.values() for row in rows), _COLUMNS_SHOWN)
    for kind, rows in kinds.items():
        for row in rows:
            cells = [cell_of(row, position) for position in range(preview.width)]
            # What was taken for a header may be a row of data.
            if not (is_shown or (kind == "header" and not has_number(row))):
                cells = [cell and WITHHELD for cell in cells]
            preview.rows.append(PreviewRow(row.line, kind, cells))
