"""Tables that are laid out for people, as CSV files and as sheets."""

import csv
import gzip
import io
import zipfile
from datetime import date

import openpyxl
import pytest

from tests.formats.writers import as_ods, as_xls, as_xlsb, as_xlsx


def as_sheet(text):
    return [[int(c) if c.isdigit() else c or None for c in row] for row in csv.reader(io.StringIO(text))]


@pytest.fixture(params=["csv", "excel"])
def grid(request):
    """Gives what `ws.load` takes, from CSV text and the format's options."""

    def arguments(text, **options):
        options["type"] = request.param
        if request.param == "csv":
            return {"content": text, "format": options}
        return {"content": as_xlsx({"Sheet": as_sheet(text)}), "name": "a.xlsx", "format": options}

    return arguments


def fill_tables(ws, arguments, tables):
    ws.write(arguments.get("name", "a.csv"), arguments["content"])
    ws.spec(format=arguments["format"], tables=tables)
    ws.apply()
    return [ws.rows(table=name) for name in tables]


def reject_files(ws):
    return [gzip.decompress(file.read_bytes()).decode() for file in sorted((ws.folder / "state").rglob("*.gz"))]


class TestHeaders:
    @pytest.mark.parametrize(
        ("header", "names"),
        [
            ("control,,fire,\nX,Y,X,Y", "control_x, control_y, fire_x, fire_y"),
            ("id,2023,,note\n,in,out,", "id, 2023_in, 2023_out, note"),
            ("A,,B,\nx,,,y\n1,2,3,4", "a_x_1, a_x_2, b_3, b_y_4"),
            ('id,"two\nlines",,\n\n,a,b,c', "id, two_lines_a, two_lines_b, two_lines_c"),
        ],
    )
    def test_rows_are_joined_from_the_top_down(self, ws, grid, header, names):
        ws.load(**grid(f"{header}\n5,6,7,8\n", header_rows=len(as_sheet(header))))
        assert ws.rows(names) == ws.rows() == [("5", "6", "7", "8")]

    @pytest.mark.parametrize("merged_cells", ["first", "fill"])
    def test_a_merged_cell_says_where_it_ends(self, ws, merged_cells):
        book = openpyxl.Workbook()
        for row in as_sheet("Region,,Sales,,\n,Code,Q1,Q2,Note\nNorth,n,1,2,x"):
            book.active.append(row)
        book.active.merge_cells("A1:A2")
        book.active.merge_cells("C1:D1")
        book.save(data := io.BytesIO())
        ws.load(data.getvalue(), "a.xlsx", format={"type": "excel", "header_rows": 2, "merged_cells": merged_cells})
        assert ws.rows("region, code, sales_q1, sales_q2, note") == [("North", "n", "1", "2", "x")]

    @pytest.mark.parametrize(("name", "write"), [("a.ods", as_ods), ("a.xls", as_xls), ("a.xlsb", as_xlsb)])
    def test_other_workbooks(self, ws, name, write):
        rows = [["Trial"], ["control", "", "fire"], ["X", "Y", "X", "Y"], [1, 2, 3, 4]]
        ws.load(write(rows), name, format={"type": "excel", "header_rows": 2, "section": "^Trial$"})
        assert ws.rows("control_y, fire_y") == [("2", "4")]

    def test_declared_columns_find_it_under_a_title_and_its_repeat_is_skipped(self, ws, grid):
        head = "id,cost,\n,net,gross\n,£,£\n"
        arguments = grid(f"Costs,,\n\n{head}1,2,3\n{head}4,5,6\n", header_rows=2, skip_after_header=1)
        assert ws.load(**arguments, columns={"id": "integer", "cost_net": "integer"}) == [(1, 2, "3"), (4, 5, "6")]
        assert ws.values("_line") == [6, 10]

    def test_a_repeat_that_differs_further_down_fails(self, ws, grid):
        fault = ws.fault(**grid("id,cost,\n,net,gross\n1,2,3\nid,cost,\n,gross,net\n4,5,6\n", header_rows=2))
        assert (fault["line"], "rest of the header" in fault["text"]) == (5, True)

    def test_a_title_that_could_be_part_of_it_fails_until_skip_rows_tells(self, ws, grid):
        text, columns = ",Sales,\nid,cost,\n,net,gross\n1,2,3\n", {"id": "text"}
        assert "skip_rows: 1 if not" in ws.fault(**grid(text, header_rows=2), columns=columns)["text"]
        assert ws.load(**grid(text, header_rows=2, skip_rows=1), columns=columns) == [("1", "2", "3")]

    @pytest.mark.parametrize("row", [",£,%", "1,2,3", "(1),(2),(3)", ",,"])
    def test_units_and_column_numbers_are_skipped(self, ws, grid, row):
        arguments = grid(f"a,b,c\n{row}\n7,8,9\n", skip_after_header=1)
        assert ws.load(**arguments, columns=dict.fromkeys("abc", "integer")) == [(7, 8, 9)]

    def test_a_record_is_not_skipped_in_their_place(self, ws, grid):
        fault = ws.fault(**grid("a,b\n4,9\n7,8\n", skip_after_header=1), columns={"a": "integer"})
        assert (fault["line"], "looks like a record" in fault["text"]) == (2, True)

    def test_small_files_and_files_that_grow_skip_them_once(self, ws):
        for name, rest in {"a": "", "b": "kg\n1\n", "c": "kg\n2\n"}.items():
            ws.write(f"{name}.csv", f"id\n{rest}")
        ws.spec(format={"type": "csv", "skip_after_header": 1})
        ws.apply()
        ws.append("a.csv", "kg\n3\n")
        ws.append("b.csv", "4\n")
        ws.apply()
        assert ws.values() == ["3", "1", "4", "2"]


def test_tables_side_by_side(ws, grid):
    arguments = grid("May,,,,\nid,qty,,id,name\n1,5,,7,x\n2,6,,,\nTotal,11,,,\n", total_rows="skip")
    left = {"column_range": "A:B", "columns": {"id": "integer", "qty": "integer"}}
    right = {"column_range": "D:E", "columns": {"id": "integer", "name": "text", "month": {"cell": "A1"}}}
    assert fill_tables(ws, arguments, {"l": left, "r": right}) == [[(1, 5), (2, 6)], [(7, "x", "May")]]


def test_headings_label_their_rows_and_notes_are_left_out(ws, grid):
    text = "item,n\nhay,1\nCattle(a)\ncows,2\n\nSheep,\newes,3*\n(a) On 1 June\n"
    columns = {
        "group": {"cell": "heading", "strip": r"\(\w\)"},
        "item": "text",
        "n": {"type": "integer", "strip": r"\*"},
    }
    rows = ws.load(**grid(text, label_columns=1), columns=columns)
    assert rows == [(None, "hay", 1), ("Cattle", "cows", 2), ("Sheep", "ewes", 3)]


LEVELS = {"sex": {"cell": "heading_2"}, "age": {"cell": "heading"}, "item": "text", "n": "integer"}


def test_an_outer_heading_lasts_until_another_takes_its_place(ws, grid):
    text = "item,n\nWomen\nYoung\na,1\nOld\na,2\nMen\n\nYoung\na,3\nb,4\n"
    rows = ws.load(**grid(text, label_columns=1), columns=LEVELS)
    assert [row[:2] for row in rows] == [("Women", "Young"), ("Women", "Old"), ("Men", "Young"), ("Men", "Young")]


def test_outer_headings_go_on_from_batch_to_batch(ws):
    text = "item,n\n" + "".join(f"s{n},\na{n},\nx,{n}\n" for n in range(70_000))
    ws.load(text, format={"type": "csv", "label_columns": 1}, columns=LEVELS)
    assert ws.query("SELECT count(*) FROM t WHERE sex = 's' || n AND age = 'a' || n") == [(70_000,)]


def test_flags_beside_unpivoted_columns_go_with_their_values(ws, grid):
    rows = ws.load(
        **grid("geo,2020,,2021,2022,\nBE,1,p,2,3,e\nNO,,c,5,6,\n"),
        unpivot={"names_to": "year", "values_to": "n", "flags_to": "flag"},
        columns={"geo": "text", "year": "integer", "n": "integer", "flag": "text"},
    )
    assert [row[2:] for row in rows] == [(1, "p"), (2, None), (3, "e"), (5, None), (6, None)]


def test_a_control_record_counts_records_and_not_headings_or_unpivoted_rows(ws):
    text, checks = "shop,Jan,Feb\nNorth,,\na,1,2\nb,3,4\nEND,2,10\n", {"line": r"^END,(?P<rows>\d+),(?P<amount>\d+)"}
    rows = ws.load(text, format={"type": "csv", "label_columns": 1}, checks={"control": checks}, **months())
    assert len(rows) == 4


def test_strip_leaves_a_spreadsheet_s_own_numbers_alone(ws):
    sheet = as_xlsx({"S": [["v"], ["Ohio12"], [2012]]})
    assert ws.load(sheet, "a.xlsx", columns={"v": {"strip": r"\d+$"}}) == [("Ohio",), ("2012",)]


FILLED = {"id": {"type": "integer", "fill": "down"}, "n": "integer"}


class TestFill:
    def test_only_blank_cells_take_the_value_above(self, ws, grid):
        columns = FILLED | {"id": FILLED["id"] | {"null_values": "NA"}, "own": {"from": "id"}}
        ws.load(**grid("id,n\n,1\n7,2\n,3\nNA,4\n,5\n"), columns=columns)
        assert (ws.values(), ws.values("own")) == ([None, 7, 7, None, None], [None, "7", None, "NA", None])

    def test_it_goes_on_from_batch_to_batch(self, ws):
        ws.load("id,n\n7,0\n" + ",1\n" * 110_000, columns=FILLED)
        assert ws.query("SELECT id, count(*) FROM t GROUP BY id") == [(7, 110_001)]

    def test_it_starts_afresh_in_each_file_member_and_sheet(self, ws):
        texts = [f"id,n\n,{n}\n7,{n}\n" for n in range(6)]
        ws.write("a.csv", texts[0])
        ws.write("b.csv", texts[1])
        ws.write("c.xlsx", as_xlsx({"x": as_sheet(texts[2]), "y": as_sheet(texts[3])}))
        with zipfile.ZipFile(ws.inbox / "d.zip", "w") as archive:
            archive.writestr("x.csv", texts[4])
            archive.writestr("y.csv", texts[5])
        sheets = {"files": "*.xlsx", "format": {"type": "excel", "sheet": "*"}, "table": "t"}
        ws.declare({"t": {"exclude": "*.xlsx", "columns": FILLED}, "u": sheets | {"columns": FILLED}})
        ws.apply()
        assert ws.query("SELECT n FROM t WHERE id IS NULL ORDER BY n") == [(n,) for n in range(6)]

    def test_a_file_that_grows_fills_from_its_old_rows(self, ws):
        ws.load("id,n\n7,1\n", columns=FILLED)
        ws.append("a.csv", ",2\n")
        ws.apply()
        assert ws.rows() == [(7, 1), (7, 2)]

    def test_rows_under_a_bad_value_or_a_broken_row_are_bad_too(self, ws):
        columns = FILLED | {"id": FILLED["id"] | {"required": True}}
        rows = ws.load("id,n\n,0\n7,1\nx,2\n,3\n8,4\n9,5,5\n,6\n10,y\n,8\n", columns=columns, on_bad_row="reject")
        assert rows == [(7, 1), (8, 4), (10, 8)]
        assert [reject["line"] for reject in ws.run("rejects", "--json").json["rejects"]] == [2, 4, 5, 7, 8, 9]
        assert reject_files(ws) == []

    def test_a_total_is_still_known(self, ws):
        columns = {"region": {"fill": "down"}, "shop": "text", "n": "integer"}
        assert "adds up" in ws.fault("region,shop,n\nN,a,1\n,b,2\n,Total,3\n", columns=columns)["text"]


def months(month="text", **unpivot):
    columns = {"shop": "text", "month": month, "amount": {"type": "integer", "null_values": "-"}}
    return {"columns": columns, "unpivot": {"names_to": "month", "values_to": "amount", **unpivot}}


class TestUnpivot:
    def test_cells_become_rows_and_blank_ones_do_not(self, ws, grid):
        ws.load(**grid("shop,Jan,Feb,\na,1,2,\nb,,3,\nc,-,,\n"), **months())
        assert ws.rows("shop, month, amount, _line") == [("a", "Jan", 1, 2), ("a", "Feb", 2, 2), ("b", "Feb", 3, 3)]

    def test_a_new_month_changes_no_schema(self, ws):
        spec = months({"type": "date", "format": "%b %Y"})
        ws.write("b.csv", "shop,Jan 2024\nb,2\n")
        ws.load("shop,Jan 2024\na,1\n", **spec)
        rows = ws.load(as_xlsx({"S": [["shop", date(2024, 2, 1)], ["c", 3]]}), "c.xlsx", **spec)
        assert rows == [("a", "2024-01-01", 1), ("b", "2024-01-01", 2), ("c", "2024-02-01", 3)]

    def test_a_bad_cell_is_named_by_its_own_column(self, ws):
        text = "shop,Jan,Feb\na,1,x\nb,2,3\n"
        fault = ws.fault(text, **months(), extra_columns="ignore")
        assert (fault["line"], fault["column"], fault["value"]) == (2, "Feb", "x")
        assert ws.load(text, **months(), on_bad_row="reject") == [("b", "Jan", 2), ("b", "Feb", 3)]
        assert reject_files(ws) == ["shop,Jan,Feb\na,1,x\n"]
        assert ws.load(text, **months(), on_bad_row="empty")[:2] == [("a", "Jan", 1), ("a", "Feb", None)]

    @pytest.mark.parametrize(
        ("text", "month", "said"),
        [
            ("shop,Jan,Feb,Total\na,1,2,3\n", "text", "column of totals"),
            ("shop,Jan,Feb\na,1,2\nb,3,-\nTotal,4,2\n", "text", "adds up the rows"),
            ("shop,2023,Change\na,1,2\n", "integer", "its name"),
            ("shop,Jan,\na,1,2\n", "text", "no name"),
            ("shop\na\n", "text", "no column to unpivot"),
        ],
    )
    def test_what_would_load_wrongly_fails(self, ws, text, month, said):
        assert said in ws.fault(text, **months(month))["text"]

    def test_totals_can_be_skipped_or_declared(self, ws):
        text, spec = "shop,Jan,Feb,Total\na,1,2,3\nb,4,,4\nTotal,5,2,7\n", months()
        spec["format"] = {"type": "csv", "total_rows": "skip"}
        ws.load(text, **spec)
        assert ws.values("amount") == [1, 2, 4]
        spec["columns"]["total"] = "integer"
        ws.load(text, **spec)
        assert ws.rows("amount, total") == [(1, 3), (2, 3), (4, 4)]

    def test_columns_chooses_and_expressions_see_the_new_rows(self, ws):
        spec = months("integer", columns=r"^\d{4}$")
        spec["columns"]["twice"] = {"type": "integer", "expr": "amount * 2"}
        ws.load("shop,2023,2024,Note\na,x,2,new\n", **spec, where="month > 2023")
        assert ws.rows("month, twice, note") == [(2024, 4, "new")]

    def test_records_that_name_their_own_fields(self, ws):
        rows = ws.load('{"shop": "a", "Jan": 1}\n{"shop": "b", "Feb": 2}\n', "a.jsonl", **months())
        assert rows == [("a", "Jan", 1), ("b", "Feb", 2)]

    def test_a_change_reloads(self, ws):
        ws.load("shop,Jan,Feb\na,1,2\n", **months(), extra_columns="ignore")
        assert ws.load("shop,Jan,Feb\na,1,2\n", **months(columns="Feb"), extra_columns="ignore") == [("a", "Feb", 2)]


EXPENSES = "Expenses,,\n\nTravel,,\nitem,who,cost\ntaxi,ann,5\nbus,,2\n\nStationery,,\ncost,item,who\n3,pens,\n"
COSTS = {"kind": {"cell": "section"}, "item": "text", "who": {"fill": "down"}, "cost": "integer"}


class TestSections:
    def test_like_tables_make_one_with_their_titles(self, ws, grid):
        ws.load(**grid(EXPENSES, section="^(Travel|Stationery)$"), columns=COSTS | {"report": {"cell": "A1"}})
        assert ws.rows("kind, item, who, cost, report, _line") == [
            ("Travel", "taxi", "ann", 5, "Expenses", 5),
            ("Travel", "bus", "ann", 2, "Expenses", 6),
            ("Stationery", "pens", None, 3, "Expenses", 10),
        ]

    @pytest.mark.parametrize("upper", [{"section": "^account,"}, {}], ids=["named", "from the top"])
    def test_unlike_tables_each_end_where_the_next_starts(self, ws, grid, upper):
        arguments = grid("account,owner\n12,ann\nPayments\nid,to,amount\n1,bob,5\n2,cy,6\n")
        rows = fill_tables(ws, arguments, {"accounts": upper, "payments": {"section": "^Payments$"}})
        assert rows == [[("12", "ann")], [("1", "bob", "5"), ("2", "cy", "6")]]

    @pytest.mark.parametrize(("section", "line"), [("^Stationery$", 4), ("^Travel$", 9)])
    def test_a_title_that_nothing_matches_fails_until_it_is_ignored(self, ws, grid, section, line):
        assert ws.fault(**grid(EXPENSES, section=section), columns=COSTS)["line"] == line
        ws.load(**grid(EXPENSES, section=section, ignore_sections="^(Travel|Stationery)$"), columns=COSTS)
        assert set(ws.values("kind")) == {section.strip("^$")}

    @pytest.mark.parametrize(
        ("above", "options", "is_noted"),
        [
            ("name,age\nann,30\nbob,41\n", {}, True),
            ("name,age\nann,30\nbob,41\n", {"ignore_sections": "^name,age"}, False),
            ("By:,ann\nDay:,31\nPage:,1\n", {}, False),
        ],
    )
    def test_an_unlike_table_above_the_first_section_is_noted(self, ws, grid, above, options, is_noted):
        arguments = grid(f"{above}Travel,\nitem,cost\ntaxi,5\n", section="^Travel$", **options)
        ws.write(arguments.get("name", "a.csv"), arguments["content"])
        ws.spec(format=arguments["format"])
        assert ("no table takes what looks like one" in ws.apply().out) == is_noted

    def test_no_note_is_given_of_rows_that_a_table_without_a_section_takes(self, ws, grid):
        arguments = grid("name,age\nann,30\nbob,41\nTravel,\nitem,cost\ntaxi,5\n")
        ws.write(arguments.get("name", "a.csv"), arguments["content"])
        ws.spec(format=arguments["format"], tables={"staff": {}, "costs": {"section": "^Travel$"}})
        assert "no table takes" not in ws.apply().out
        assert len(ws.rows(table="staff")) == 2

    def test_a_new_title_under_another_table_fails(self, ws, grid):
        arguments = grid("Travel,\nitem,cost\ntaxi,5\nStaff,\nname,role\nann,cook\nFood,\nitem,cost\negg,2\n")
        ws.write(arguments.get("name", "a.csv"), arguments["content"])
        costs = {"section": "^Travel$", "columns": {"item": "text", "cost": "integer"}}
        ws.spec(format=arguments["format"], tables={"costs": costs, "staff": {"section": "^Staff$"}})
        assert [failed["line"] for failed in ws.apply(status=1).json["failed"]] == [8]

    def test_a_file_without_the_section_fails_unless_it_may(self, ws, grid):
        assert "no row matches" in ws.fault(**grid("a,b\n1,2\n", section="^Food"), columns=COSTS)["text"]
        assert ws.load(**grid("a,b\n1,2\n", section="^Food", may_be_empty=True), columns=COSTS) == []

    def test_a_record_that_starts_like_a_title_is_not_lost(self, ws, grid):
        text, columns = "Travel\nitem,cost\nTravel,5\nbus,2\n", {"item": "text", "cost": "integer"}
        assert "lacks the columns" in ws.fault(**grid(text, section="^Travel"), columns=columns)["text"]
        assert ws.load(**grid(text, section="^Travel$"), columns=columns) == [("Travel", 5), ("bus", 2)]

    def test_each_has_its_own_totals_and_its_own_file_of_rejects(self, ws):
        text = "Shop 1;\nitem;n\na;1\nb;x\nShop 2;\nn;item\n2;c\n3;d\n5;Total\nShop 3;\nn;item\ny;e\n"
        options = {"type": "csv", "section": r"^Shop (\d+)$", "total_rows": "skip"}
        columns = {"shop": {"type": "integer", "cell": "section"}, "n": "integer"}
        ws.load(text, format=options, columns=columns, on_bad_row="reject")
        ws.append("a.csv", "4;f\n")
        ws.apply()
        assert ws.rows("shop, n") == [(1, 1), (2, 2), (2, 3), (3, 4)]
        assert set(reject_files(ws)) == {"Shop 1;\nitem;n\nb;x\n", "Shop 3;\nn;item\ny;e\n"}


@pytest.mark.parametrize(
    ("mapping", "said"),
    [
        ({"format": "csv", "columns": {"a": {"cell": "section"}}}, "needs a section"),
        ({"format": "csv", "columns": {"a": {"cell": "heading"}}}, "needs label_columns"),
        ({"format": {"type": "csv", "header": False, "header_rows": 2}}, "need a header"),
        ({"format": {"type": "csv", "column_range": "F:B"}}, "such as B:F"),
        (months() | {"columns": {"month": "text"}}, '"amount" is in unpivot, but not among the columns'),
        (months({"from": "Month"}), "takes no from"),
    ],
)
def test_settings_that_cannot_work_are_refused(ws, mapping, said):
    ws.spec(**mapping)
    assert said in " ".join(ws.run("validate", status=1).err.split())


def test_preview_tries_a_layout_on_a_file_outside_the_source(ws):
    (file := ws.folder / "new.csv").write_text("shop,Jan\na,1\n")
    ws.spec(**months())
    assert ws.run("preview", "t", file, "--json").json["rows"] == [
        {"_line": 2, "shop": "a", "month": "Jan", "amount": 1}
    ]
