"""Times of a day or more in spreadsheets."""

import io

import pytest
import xlsxwriter
import xlwt
from odf import opendocument, table, text

from tests.formats.writers import with_times


@pytest.mark.parametrize("kind", ["xlsx", "xls", "xlsb"])
def test_a_time_of_a_day_or_more_is_hours(ws, kind):
    rows = ws.load(with_times(kind, [0.5, 1, 1.25, 60, -1.25]), f"a.{kind}", columns={"overtime": "text"})
    assert rows == [("12:00:00",), ("24:00:00",), ("30:00:00",), ("1440:00:00",), ("-30:00:00",)]


@pytest.mark.parametrize("kind", ["xlsx", "xls"])
def test_the_format_tells_hours_from_dates(ws, kind):
    cells = [
        ("h:mm", 1.25, "30:00:00"),
        ('[$-409]h:mm" today"', 1, "24:00:00"),
        ("yyyy-mm-dd", 1, "1900-01-01"),
        ("d/m/yy h:mm", 1.25, "1900-01-01 06:00:00"),
        ("h:mm", 45000.5, "2023-03-15 12:00:00"),
    ]
    data = io.BytesIO()
    workbook = xlwt.Workbook() if kind == "xls" else xlsxwriter.Workbook(data)
    sheet = workbook.add_sheet("Sheet") if kind == "xls" else workbook.add_worksheet()
    sheet.write(0, 0, "at")
    for line, (code, number, _) in enumerate(cells, 1):
        style = xlwt.easyxf(num_format_str=code) if kind == "xls" else workbook.add_format({"num_format": code})
        sheet.write(line, 0, number, style)
    workbook.save(data) if kind == "xls" else workbook.close()
    assert ws.load(data.getvalue(), f"a.{kind}") == [(expected,) for _, _, expected in cells]


def test_an_ods_file_gives_hours_too(ws):
    document, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Sheet")
    times = ["PT01H30M00S", "PT24H00M00S", "PT30H00M00S", "-PT01H30M00S", "P1DT6H"]
    cells = [table.TableCell(valuetype="string") for _ in range(2)]
    for cell, words in zip(cells, ["hours", "PT5H"], strict=True):
        cell.addElement(text.P(text=words))
    for cell in cells + [table.TableCell(valuetype="time", timevalue=time) for time in times]:
        sheet.addElement(row := table.TableRow())
        row.addElement(cell)
    document.spreadsheet.addElement(sheet)
    document.write(data := io.BytesIO())
    ws.load(data.getvalue(), "a.ods")
    assert ws.values("hours") == ["PT5H", "01:30:00", "24:00:00", "30:00:00", "-01:30:00", "30:00:00"]
