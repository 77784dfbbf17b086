"""Holds an upload's settings against its first rows: where the header is, and which columns there are."""

from collections.abc import Sequence

from reconciler import phrases
from reconciler.columns.names import column_names, match_header
from reconciler.columns.options import Column
from reconciler.errors import FileError
from reconciler.formats import Ending, NoColumns
from reconciler.formats.grid import GridRow
from reconciler.spec import models
from reconciler.uploads.first_rows import DataFile, FirstRows, cell_of, has_number, has_time, is_data, width_of
from reconciler.uploads.form import Refusal
from reconciler.uploads.overrides import format_of
from reconciler.uploads.settings import DATE, UploadSettings


def with_header_found(settings: UploadSettings, tables: Sequence[FirstRows]) -> UploadSettings:
    """Returns settings under which no row of data is taken for the header. Their `header_row` counts blank rows."""
    places = {_header_place(table, settings) for table in tables}
    if settings.header is False or places == {None}:
        if settings.columns_to_process:
            raise Refusal("the file has no header. Add one, or leave columns_to_process empty.")
        return settings.model_copy(update={"header": False})
    if None in places:
        raise Refusal("some of its tables have a header, and some have none. Upload them one at a time.")
    return settings.model_copy(update={"header_row": places.pop()}) if len(places) == 1 else settings


def _around_header(table: FirstRows, settings: UploadSettings) -> tuple[list[GridRow], GridRow | None, list[GridRow]]:
    """Returns the rows that are skipped, the row that the settings make the header, and those below it."""
    rows = table.rows
    above = [row for row in rows if row.line <= settings.skip_rows + settings.header_row]
    if not table.sheet:
        # Skyline does not count a CSV file's blank lines. A client that does would have a row of data there.
        counted = [row for row in rows if row.line > settings.skip_rows][settings.header_row :]
        if counted and not (has_number(counted[0]) or is_data(counted, _time_position(settings))):
            return above, counted[0], counted[1:]
    return above, next(iter(rows[len(above) :]), None), rows[len(above) + 1 :]


def check_skipped(settings: UploadSettings, tables: Sequence[FirstRows]) -> None:
    """Refuses settings that pass over rows of data, unless they say whether there is a header."""
    time = _time_position(settings)
    for table in tables if settings.header is None else ():
        above, header, below = _around_header(table, settings)
        if above and has_time(above[-1], time):
            if (
                not (header and below)
                or is_data([header, *below], time)
                or (has_number(header) and has_number(above[-1]))
            ):
                raise _skips_data(table, settings)
        elif not table.rows and settings.skip_rows > 1:
            raise Refusal(f"skip_rows is {settings.skip_rows:,}, but {_named(table)} has no rows below those.")


def _header_place(table: FirstRows, settings: UploadSettings) -> int | None:
    """Counts from the first row that is not skipped. None if a row of data stands where the header should."""
    _, header, below = _around_header(table, settings)
    if settings.header is None and header and is_data([header, *below], _time_position(settings)):
        return None
    if header is None:
        return settings.header_row
    # A name in quotes may run over several lines.
    last_line = below[0].line - below[0].gap - 1 if below and not settings.columns_to_process else header.line
    return last_line - 1 - settings.skip_rows


def _time_position(settings: UploadSettings) -> int | None:
    """None where columns are picked by their names, which only a header can have."""
    index, picked = settings.columns_to_metrics.index(DATE), settings.columns_to_process
    positions = sorted(column for column in picked if isinstance(column, int))
    if not picked:
        return index
    return positions[index] if len(positions) == len(picked) else None


def _skips_data(table: FirstRows, settings: UploadSettings) -> Refusal:
    time = _time_position(settings)
    first = next(index for index, row in enumerate(table.rows) if has_time(row, time))
    setting = "header_row" if settings.header_row else "skip_rows"
    problem = f"{setting} is too high, and would leave out rows of data in {_named(table)}."
    if settings.header_row or not (first or table.rows[0].line == 1):
        return Refusal(f"{problem} Lower it.")
    return Refusal(f"{problem} Set it to {table.rows[first - 1].line - 1 if first else 0}.")


def _named(table: FirstRows) -> str:
    return phrases.quoted(table.member) if table.member else "the file"


def check_sheets(settings: UploadSettings, mapping: models.Mapping, tables: Sequence[FirstRows]) -> None:
    sheets = [table.sheet for table in tables if table.sheet and table.member == tables[0].member]
    if len(sheets) > 1 and not getattr(format_of(mapping, settings), "sheet", None):
        raise Refusal(f"the workbook has several sheets: {phrases.listed(sheets)}. Set sheet to the one to load.")


def check_rows(settings: UploadSettings, mapping: models.Mapping, tables: Sequence[FirstRows]) -> None:
    """Refuses what would fail or load nothing, and says which setting to change. The header has been found."""
    start = settings.skip_rows + settings.header_row + (settings.header is not False)
    filled = [(table, rows) for table in tables if (rows := [row for row in table.rows if row.line > start])]
    if not filled:
        raise Refusal("the file has no rows of data.")
    for table, rows in filled:
        _refuse_titles(table, rows, _time_position(settings))
        if not settings.columns_to_process:
            _refuse_other_width(table, rows, settings, mapping)


def _refuse_titles(table: FirstRows, rows: Sequence[GridRow], time: int | None) -> None:
    first = next((index for index, row in enumerate(rows) if has_time(row, time) and has_number(row, time)), 0)
    header = rows[first - 1]
    if first and not (has_number(header) or any(has_time(row, time) for row in rows[:first])):
        found = f"the header of {_named(table)} seems to be on row {header.line}, below some titles."
        raise Refusal(f"{found} Set skip_rows to {header.line - 1}.")


def _refuse_other_width(
    table: FirstRows, rows: Sequence[GridRow], settings: UploadSettings, mapping: models.Mapping
) -> None:
    """One row of another width is a fault of that row, so it takes all of them."""
    names, width = len(settings.columns_to_metrics), min(map(width_of, rows))
    may_be_absent = any(column.optional for column in mapping.columns.values())
    if width > names and mapping.extra_columns == "fail":
        headers = [row for row in table.rows if row.line < rows[0].line and settings.header is not False]
        title = cell_of(headers[-1], names) if headers else ""
        advice = f"Add a name for {phrases.quoted(title) if title else 'each of the others'}, in its place in the list."
    elif (width := max(len(row.cells) for row in rows)) < names and not may_be_absent:
        advice = "Give each column one name, in the file's order."
    else:
        return
    counts = f"{_named(table)} has {phrases.count(width, 'column')}, but columns_to_metrics has {names:,} names."
    raise Refusal(f"{counts} {advice}")


def with_columns_found(settings: UploadSettings, file: DataFile) -> UploadSettings:
    """As in Skyline, `columns_to_metrics` names them in the file's order, whatever order they were picked in."""
    header = _header(settings, file)
    positions = sorted(_position(column, header) for column in settings.columns_to_process)
    spare = column_names(header)
    names = [header[at] if header[at] and header.index(header[at]) == at else spare[at] for at in positions]
    columns = {f"{at}": Column.model_validate({"from": name}) for at, name in zip(positions, names, strict=True)}
    if [*match_header(header, columns).positions.values()] != [[at] for at in positions]:
        raise Refusal("columns_to_process picks a column twice, or columns whose names cannot be told apart.")
    return settings.model_copy(update={"columns_to_process": tuple(names)})


def _position(column: int | str, header: Sequence[str]) -> int:
    if column in header:
        return header.index(column)
    if isinstance(column, int) and 0 <= column < len(header):
        return column
    asked = phrases.quoted(column) if isinstance(column, str) else f"at position {column}, counting from 0"
    raise Refusal(f"columns_to_process: there is no column {asked}. The header has {phrases.listed(header)}.")


def _header(settings: UploadSettings, file: DataFile) -> Sequence[str]:
    """Of an archive, that of the first member. The others are matched by its names."""
    try:
        with file.parts(settings) as parts:
            for part in parts:
                for batch in format_of(file.feed.mapping, settings).open().read(part.stream, NoColumns(), Ending()):
                    return batch.names
    except FileError as error:
        raise Refusal(f"{file.name}: {error.message}") from None
    raise Refusal(f"{file.name} has no header to find columns_to_process in.")
