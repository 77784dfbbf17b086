import gzip
import io
import random
import re
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest
import xlsxwriter

from reconciler.formats.excel.xlsx import PIECE_SIZE
from tests.formats.writers import as_xlsb, as_xlsx, with_times
from tests.workspace import Workspace


def load(ws, rows, columns=None, **options):
    content = rows if isinstance(rows, bytes) else as_xlsx({"Sheet": rows})
    return ws.load(content, "a.xlsx", format={"type": "excel", **options}, columns=columns or {})


def edited(content, pattern, replacement):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(pattern, replacement, old.read(name)))
    return data.getvalue()


def in_pieces(content, count=3):
    """Puts so much space before the rows of the first sheet that it is read in this many pieces, or one more."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        rows = len(re.findall(rb"<row[ >]", archive.read("xl/worksheets/sheet1.xml")))
    return edited(content, rb"<row[ >]", lambda tag: b" " * (count * PIECE_SIZE // rows) + tag[0])


def renamed(content, old_name, new_name, in_links):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name.replace(old_name, new_name), old.read(name))
    return edited(data.getvalue(), re.escape(old_name).encode(), new_name.encode()) if in_links else data.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        ("workbook.xml", "book.xml", True),
        ("styles.xml", "styles2.xml", True),
        ("sheet1", "Sheet1", False),
        ("/", "\\", False),
    ],
)
def test_the_parts_of_a_workbook_may_have_any_name(ws, change):
    assert "formula in B2" in ws.fault(renamed(by_xlsxwriter(0), *change), "a.xlsx")["text"]
    assert load(ws, renamed(as_xlsx({"Sheet": [["day"], [date(2024, 1, 31)]]}), *change)) == [("2024-01-31",)]


def test_damage_to_a_part_without_cells_does_no_harm(ws):
    content = edited(as_xlsx({"Sheet": [["n"], [1]]}), b"<a:themeElements>", b"<a:themeElements>intact")
    assert b"intact" in content
    assert load(ws, content.replace(b"intact", b"broken")) == [("1",)]


def test_a_wrong_extent_hides_no_cell(ws):
    content = edited(as_xlsx({"Sheet": [[1, 2, 3]] * 3}), rb'<dimension ref="A1:C3"', b'<dimension ref="A1"')
    assert load(ws, content, header=False) == [("1", "2", "3")] * 3


@pytest.mark.parametrize("kind", ["float", "text"])
def test_an_error_cell_is_a_bad_value_and_not_a_null(ws, kind):
    content = as_xlsx({"Sheet": [["n"], [1], ["#DIV/0!"]]})
    fault = ws.fault(content, "a.xlsx", columns={"n": kind})
    assert (fault["line_is"], fault["line"], fault["value"]) == ("row", 3, "#DIV/0!")
    assert load(ws, content, {"n": kind}, null_values="#DIV/0!")[1] == (None,)


def test_values_as_text(ws):
    row = [12345678901, 0.5, 1e-7, True, date(2024, 1, 31), datetime(2024, 1, 31, 10, 5), time(9, 30), " x "]
    expected = ("12345678901", "0.5", "0.0000001", "true", "2024-01-31", "2024-01-31 10:05:00", "09:30:00", "x")
    assert load(ws, [row], header=False) == [expected]
    assert load(ws, [row, ["text"] * 8], header=False)[0] == expected


def test_typed_cells_and_typed_in_text_can_share_a_column(ws):
    columns = {"n": {"type": "decimal(8,2)", "thousands": "."}, "d": {"type": "date", "format": "%d.%m.%Y"}}
    rows = [["n", "d"], [1.25, date(2024, 2, 1)], ["1.250,5", "03.02.2024"], [0.1 + 0.2, None]]
    content = edited(as_xlsx({"Sheet": rows}), rb"<v>0\.3\d*</v>", b"<v>0.30000000000000004</v>")
    assert load(ws, content, columns) == [("1.25", "2024-02-01"), ("1250.50", "2024-02-03"), ("0.30", None)]


REPORT = [
    ["Sales"],
    [None, "Store", 7],
    [],
    [None, "Item", "N"],
    [None, "a", 1],
    [],
    [None, "b", 2],
    [None, "End"],
    ["Made by me"],
]


@pytest.mark.parametrize("footer", [{"skip_footer": 2}, {"stop_at": "^End"}])
def test_titles_cells_blank_rows_and_footers(ws, footer):
    load(ws, REPORT, {"item": "text", "n": "integer", "store": {"type": "integer", "cell": "C2"}}, **footer)
    assert ws.rows("_line, item, n, store") == [(5, "a", 1, 7), (7, "b", 2, 7)]


@pytest.mark.parametrize("margin", [[], [None] * 4])
@pytest.mark.parametrize("footer", [{"skip_footer": 2}, {"stop_at": "^Total"}])
def test_a_row_of_the_table_that_would_be_left_out_fails_the_file(ws, footer, margin):
    def sheet(last):
        return [["Sales"], *([*margin, *row] for row in (["shop", "n"], ["A", 1], ["Total", 1], [], last))]

    def fault(sheets, **options):
        options = {"type": "excel", **footer, **options}
        return ws.fault(as_xlsx(sheets), "a.xlsx", format=options, columns={"shop": "text", "n": "integer"})

    assert fault({"Feb": sheet(["B", 2])})["reason"].startswith(f"{next(iter(footer))} would leave this out")
    several = fault({"Jan": sheet(["Provisional"]), "Feb": sheet(["B", 2])}, sheet="*")
    assert (several["part"], several["line"]) == ("Feb", 6)


def test_sheets(ws):
    content = as_xlsx({"Jan": [["n"], [1]], "Empty": [], "Feb": [["n"], [2]]})
    assert '"*"' in ws.fault(content, "a.xlsx")["text"]
    assert 'Did you mean "Feb"?' in ws.fault(content, "a.xlsx", format={"type": "excel", "sheet": "Febr"})["text"]
    assert load(ws, content, sheet="feb") == [("2",)]
    assert load(ws, content, sheet="*") == [("1", "Jan"), ("2", "Feb")]
    assert load(ws, content, sheet=["Feb", "feb"]) == [("2", "Feb")]
    ws.write("a.xlsx", as_xlsx({"Jan": [["n"], [1]], "Feb": [["n"], ["x"]]}))
    ws.spec(format={"type": "excel", "sheet": "*"}, columns={"n": "integer"})
    assert 'a.xlsx, in "Feb", row 2' in ws.apply(status=1).err


def test_the_rejects_of_a_sheet_are_saved_under_its_own_header(ws):
    ws.write("a.xlsx", as_xlsx({"A": [["id", "n"], ["bad", 1]], "B": [["n", "id"], [2, 3]]}))
    ws.spec(format={"type": "excel", "sheet": "*"}, columns={"id": "integer"}, on_bad_row="reject")
    assert gzip.decompress((ws.folder / ws.apply().json["actions"][0]["rejects_file"]).read_bytes()) == b"id,n\nbad,1\n"


def test_init_makes_a_table_of_each_kind_of_sheet(ws):
    sheets = {"Sales": [["Report"], [], ["item", "n"], ["a", 1], ["b", 2], ["Total", 3]], "Staff": [["name"], ["Bo"]]}
    ws.write("book.xlsx", as_xlsx(sheets), mtime=0)
    ws.run("init", "inbox")
    ws.apply()
    assert (ws.rows(table="sales"), ws.rows(table="staff")) == ([("a", 1), ("b", 2)], [("Bo",)])


def test_merged_cells(ws):
    workbook = openpyxl.load_workbook(
        io.BytesIO(as_xlsx({"Sheet": [[None, "k", "n"], [None, "a", 1], [None, None, 2]]}))
    )
    workbook.active.merge_cells("B2:B3")
    workbook.save(data := io.BytesIO())
    assert load(ws, data.getvalue()) == [("a", "1"), (None, "2")]
    assert load(ws, data.getvalue(), merged_cells="fill") == [("a", "1"), ("a", "2")]


def by_xlsxwriter(saved):
    with xlsxwriter.Workbook(data := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["a", "twice"])
        sheet.write(1, 0, 21)
        sheet.write_formula(1, 1, "=A2*2", None, saved)
    return data.getvalue()


@pytest.mark.parametrize(
    "content", [as_xlsx({"Sheet": [["a", "twice"], [21, "=A2*2"]]}), by_xlsxwriter(0)], ids=["none", "zero"]
)
def test_a_formula_with_no_saved_value_is_an_error_or_is_recalculated(ws, content):
    assert "the formula in B2" in ws.fault(content, "a.xlsx")["text"]
    assert load(ws, content, formulas="recalculate") == [("21", "42")]


def test_a_formula_gives_its_saved_value(ws):
    assert load(ws, by_xlsxwriter(41)) == [("21", "41")]


def test_a_zero_among_saved_values_is_believed_unless_its_writer_saves_that_for_none(ws):
    content = edited(by_xlsxwriter(0), rb"<v>21</v>", b"<f>20+1</f><v>21</v>")
    assert "the formula in B2" in ws.fault(content, "a.xlsx")["text"]
    assert load(ws, edited(content, rb'calcId="\d+"', b"")) == [("21", "0")]


def test_each_sheet_has_its_own_row_of_totals(ws):
    sheets = {"Jan": [["k", "n"], ["a", 10], ["Total", 10]], "Feb": [["k", "n"], ["b", 5]]}
    content = as_xlsx(sheets | {"Mar": [["k", "n"], ["c", 7], ["Total", 7]]})
    assert [row[0] for row in load(ws, content, sheet="*", total_rows="skip")] == ["a", "b", "c"]


@pytest.mark.parametrize("columns", [{}, {"k": "text", "day": "date"}])
def test_a_total_whose_label_fills_merged_cells_is_found(ws, columns):
    rows = [["k", "day", "n"], ["a", date(2024, 1, 31), 10], ["Total", None, 10]]
    content = edited(
        as_xlsx({"Sheet": rows}), b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="A3:B3"/></mergeCells>'
    )
    assert load(ws, content, columns, merged_cells="fill", total_rows="skip") == [("a", "2024-01-31", "10")]


@pytest.mark.parametrize("kind", ["xlsx", "xls", "xlsb"])
def test_a_time_below_zero_keeps_its_sign(ws, kind):
    content = with_times(kind, [1.5 / 24, 0, 22.5 / 24, -1.5 / 24, -8 / 24, -365])
    rows = ws.load(in_pieces(content) if kind == "xlsx" else content, f"a.{kind}", columns={"overtime": "text"})
    assert rows == [("01:30:00",), ("00:00:00",), ("22:30:00",), ("-01:30:00",), ("-08:00:00",), ("-365",)]


@pytest.mark.slow
def test_a_declared_nameless_column_may_start_in_a_late_piece(ws):
    """The sheet is wide enough to take several batches."""
    header = ["id", *(f"c{n}" for n in range(249))]
    rows = [header, *([n] for n in range(300)), [300, *[None] * 250, "note"]]
    ws.write("a.xlsx", in_pieces(as_xlsx({"Sheet": rows})), mtime=0)
    ws.run("init", "inbox")
    ws.apply()
    assert ws.rows("id, column_252", table="a")[-2:] == [(299, None), (300, "note")]


def test_a_workbook_past_the_limits_is_refused(ws):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(data := io.BytesIO())
    assert "limit" in ws.fault(data.getvalue(), "a.xlsx")["text"]
    assert (
        "decompresses"
        in ws.fault(as_xlsx({"S": [[1]]}), "a.xlsx", format={"type": "excel", "max_decompressed_size": 99})["text"]
    )
    assert "set format" in ws.fault("<html><table></table></html>", "a.xlsx")["text"]


@pytest.mark.parametrize("seed", range(12))
def test_a_sheet_read_in_pieces_gives_what_it_gives_whole(tmp_path, seed):
    chance = random.Random(seed)
    margin = [None] * chance.choice((0, 0, 2))
    values = (None, None, 1.5, "x", " y ", True, date(2024, 1, 2), datetime(2024, 1, 2, 3, 4), "#N/A", "End")
    rows = [[], ["Title"] * (seed % 2), [*margin, "id", "a", "b"]]
    for number in range(120):
        own = [chance.choice((number, number, None)), *chance.choices(values[:-1], k=chance.choice((0, 2, 2, 2)))]
        rows += [[*margin, *own]] + [[]] * chance.choice((0, 0, 0, 40))
    rows[-chance.randrange(1, 200)] = chance.choices(values, k=7)
    options = chance.choice(({}, {"skip_footer": 2}, {"stop_at": "^(End|100)$"}, {"sheet": "*"}))
    options["footer_pattern"] = "."
    content, results = as_xlsx({"Sheet": rows, "Empty": []}), []
    for name, workbook in {"whole": content, "pieces": in_pieces(content, 4)}.items():
        ws = Workspace(tmp_path / name)
        ws.load(workbook, "a.xlsx", format={"type": "excel", **options}, columns={"id": "integer"}, on_bad_row="reject")
        rejects = ws.query("SELECT line, column_name, value FROM _reconciler_rejects ORDER BY 1, 2")
        results.append((ws.warehouse.rows("t"), rejects))
    assert results[0] == results[1]
    assert len(results[0][0]) > 20


@pytest.mark.parametrize("saved", [bytes, in_pieces])
def test_a_note_far_down_beside_the_table_hides_no_title_and_spoils_no_rejects(ws, saved):
    rows = [["Title"], ["id", "a", "b"], ["bad", 1, 1], *([n, 1, 1] for n in range(250)), ["bad", 2, 2, None, "note"]]
    content = saved(as_xlsx({"Sheet": rows}))
    assert "may be a title" in ws.fault(content, "a.xlsx")["text"]
    ws.spec(columns={"id": "integer"}, on_bad_row="reject")
    rejects = gzip.decompress((ws.folder / ws.apply().json["actions"][0]["rejects_file"]).read_bytes())
    ws.load(rejects.replace(b"bad", b"-1"), "z.csv", columns={"id": "integer"}, on_bad_row="reject")
    assert ws.rows("id, a, column_5")[-2:] == [(-1, "1", None), (-1, "2", "note")]


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(rb' r="[A-Z]*\d+"', b""), (rb'(<row r="30".*)(<row r="90")', rb"<!-- \1 -->\1\2")],
    ids=["rows without numbers", "rows in a comment"],
)
def test_a_sheet_is_cut_only_where_that_is_safe(ws, pattern, replacement):
    content = edited(as_xlsx({"Sheet": [["id"], *([n] for n in range(2, 100))]}), pattern, replacement)
    load(ws, in_pieces(content), {"id": "integer"})
    assert ws.rows("id, _line") == [(n, n) for n in range(2, 100)]


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (rb'r="(A?)90"', rb'r="\g<1>3"', "out of order"),
        (rb'r="A90"', b'r="XFD90"', "columns"),
        (rb"<v>90</v>", b"<f>1+1</f>", "A90"),
    ],
)
def test_a_fault_in_a_late_piece_fails_the_file(ws, pattern, replacement, cause):
    content = edited(as_xlsx({"Sheet": [["id"], *([n] for n in range(2, 100))]}), pattern, replacement)
    assert cause in ws.fault(in_pieces(content), "a.xlsx")["text"]


def test_a_binary_workbook_is_read(ws):
    content = as_xlsb([["id", "name"], [1, "Zoë"], [2.5, "Bo"]])
    assert ws.load(content, "a.xlsb", columns={"id": "float"}) == [(1.0, "Zoë"), (2.5, "Bo")]
