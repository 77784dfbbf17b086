import json

import pytest

from reconciler import limits
from tests.formats.writers import as_xlsx

ID_NAME = {"id": "integer", "name": "text"}
CLEAN = [(1, "Zoë"), (2, "B, c")]


@pytest.mark.parametrize(
    "content",
    [
        'id,name\n1,Zoë\n2,"B, c"\n',
        'id,name\r\n1,Zoë\r\n2,"B, c"',
        'id,name\r1,Zoë\r2,"B, c"\r',
        'id,name\n1,Zoë\r\n2,"B, c"\r',
        '\ufeff"id","name"\n"1","Zoë"\n"2","B, c"\n',
        "id;name\n1;Zoë\n2;B, c\n",
        "id\tname\n1\tZoë\n2\tB, c\n",
        "id|name\n1|Zoë\n2|B, c\n",
        "sep=:\nid:name\n1:Zoë\n2:B, c\n",
        ' ID , Name \n 1 , Zoë \n2, "B, c" \n',
        'name,id\nZoë,1\n"B, c",2\n',
        'Report "Q1\n\nMade by,me\nid,name\n1,Zoë\n2,"B, c"\n',
        'id,name\n\n1,Zoë\n   \n,\n2,"B, c"\n,,,\n\n',
        'id,name,\n1,Zoë,\n2,"B, c",\n',
        'id,name\n1,Zoë,\n2,"B, c",\n',
        'id,name,,\n1,Zoë\n2,"B, c"\n',
        '"id","name",""\n"1","Zoë",""\n"2","B, c",""\n',
    ],
)
def test_the_same_table_saved_another_way_gives_the_same_rows(ws, content):
    assert ws.load(content, columns=ID_NAME) == CLEAN


def test_csv_spectrum(ws, corpus):
    cases = sorted((corpus / "csv-spectrum/csvs").iterdir())
    ws.declare({case.stem: {"files": case.name} for case in cases}, source=str(cases[0].parent))
    ws.apply()
    assert len(cases) == 11
    for case in cases:
        expected = json.loads((corpus / f"csv-spectrum/json/{case.stem}.json").read_text(encoding="utf-8"))
        assert ws.rows(", ".join(f'"{name}"' for name in expected[0]), case.stem) == [
            tuple(r.values()) for r in expected
        ]


def test_a_quoted_line_feed_is_kept_and_errors_give_the_physical_line(ws):
    content = 'id,name\n2,"a\nb"\n3,c\n{},d\n'
    fault = ws.fault(content.format("x"), columns=ID_NAME)
    assert (fault["line"], fault["column"], fault["value"]) == (5, "id", "x")
    assert ws.load(content.format(4), columns=ID_NAME) == [(2, "a\nb"), (3, "c"), (4, "d")]
    assert ws.values("_line") == [2, 4, 5]


def test_backslashes_are_kept(ws):
    assert ws.load('a,b\n"C:\\",x\nC:\\tmp\\new,y\n') == [("C:\\", "x"), ("C:\\tmp\\new", "y")]


@pytest.mark.parametrize("later", ["3,c\n4,d\n", '3,c\n4,"d"\n'])
def test_a_quote_that_never_closes_swallows_nothing(ws, later):
    content = f'id,name\n1,a\n2,"b\n{later}'
    fault = ws.fault(content, columns=ID_NAME)
    assert (fault["line"], "never closes" in fault["text"]) == (3, True)
    assert ws.load(content, columns=ID_NAME, on_bad_row="reject") == [(1, "a"), (3, "c"), (4, "d")]


def test_quoted_values_are_verbatim_and_bare_ones_trimmed(ws):
    content = 'a,b,c,d\n" x ", y ,"",\nNA,5" disk,\t,"say ""hi"""\n'
    assert ws.load(content) == [(" x ", "y", "", None), ("NA", '5" disk', None, 'say "hi"')]
    assert ws.load(content, format={"type": "csv", "trim": False})[0] == (" x ", " y ", "", None)


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ({"delimiter": "::"}, "id::name\n1::Zoë\n2::B, c\n"),
        ({"delimiter": " "}, 'id name\n1 Zoë\n2 "B, c"\n'),
        ({"delimiter": "whitespace"}, ' id   name\n 1\t Zoë \n 2  "B, c"\n'),
        ({"delimiter": "tab"}, "id\tname\n1\tZoë\n2\tB, c\n"),
        ({"quote": "'"}, "id,name\n1,Zoë\n2,'B, c'\n"),
        ({"comment": "#"}, '# made today\nid,name\n1,Zoë\n#3,no\n2,"B, c"\n'),
        ({"header": False}, '1,Zoë\n2,"B, c"\n'),
        ({"header": False, "skip_rows": 2}, "title\n\n1;Zoë\n2;B, c\n"),
        ({"skip_footer": 2}, 'id,name\n1,Zoë\n2,"B, c"\n\nTotal,2\n,\n"notes\n\n'),
        ({"stop_at": "^Total", "footer_pattern": "."}, 'id,name\n1,Zoë\n2,"B, c"\nTotal,2\n3,more\n'),
        ({"stop_at": "^-+$"}, 'id,name\n1,Zoë\n2,"B, c"\n---\n"notes\n'),
        ({"long_rows": "cut"}, 'id,name\n1,Zoë,x,y\n2,"B, c"\n'),
    ],
)
def test_options(ws, options, content):
    assert ws.load(content, columns=ID_NAME, format={"type": "csv", **options}) == CLEAN


@pytest.mark.parametrize(
    ("options", "row", "expected"),
    [
        ({"escape": "\\"}, '"a\\"b\\\\c\\d",e', ('a"b\\c\\d', "e")),
        ({"stray_quotes": True}, '"a"b",c', ('a"b', "c")),
        ({"stray_quotes": True}, '"a"",b', ('a"', "b")),
        ({"quote": None}, '"a,b"', ('"a', 'b"')),
        ({"short_rows": "pad"}, "a", ("a", None)),
        ({"null_values": ["NA", "-"]}, 'NA,"-"', (None, None)),
    ],
)
def test_options_that_change_values(ws, options, row, expected):
    assert ws.load(f"x,y\n{row}\n", format={"type": "csv", **options}) == [expected]


@pytest.mark.parametrize(
    ("content", "line", "setting"),
    [
        ("id,name\n1,a\n2\n", 3, "short_rows"),
        ("id,name\n1,a\n2,b,c\n", 3, "long_rows"),
        ("id,name,note\n1,a,\n2,Smith, John,\n", 3, "needs quotes"),
        ('id,name\n1,"a"b"\n', 2, "stray_quotes"),
        ("Report\nid;name\n1;a\n", 1, "skip_rows"),
        ("Report,,\nid,name,x\n1,a,b\n", 1, "skip_rows: 1"),
        ("a,b;c\n1,2;3\n", 1, "delimiter"),
        (b"id,name\n1,a\r\n2,Zo\xeb\n", 3, "encoding"),
        ("id,name\n1,a\n".encode("utf-16"), 1, "encoding"),
    ],
)
def test_a_doubt_fails_the_file_and_names_the_setting(ws, content, line, setting):
    fault = ws.fault(content)
    assert fault["line"] == line
    assert setting in fault["text"]


@pytest.mark.parametrize(
    ("written", "declared"), [("cp1252", "windows-1252"), ("utf-16", "utf-16"), ("utf-16", "auto")]
)
def test_other_encodings(ws, written, declared):
    content = 'id,name\n1,Zoë\n2,"B, c"\n'.encode(written)
    assert ws.load(content, columns=ID_NAME, format={"type": "csv", "encoding": declared}) == CLEAN


def test_a_bad_byte_deep_in_a_file_is_located(ws):
    assert ws.fault(b"id,name\n" + b"1,abcdefghij\n" * 200_000 + b"2,\xff\n")["line"] == 200_002


def test_limits_give_a_refusal(ws, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_SIZE", 1_500_000)
    assert "limit" in ws.fault("a\n" + "x" * 4_000_000)["text"]
    assert "10,000 columns" in ws.fault(",".join(f"c{n}" for n in range(10_001)) + "\n")["text"]
    assert "max_quoted_size" in ws.fault('a\n"12345"\n', format={"type": "csv", "max_quoted_size": 4})["text"]


def test_small_files_do_not_share_their_fate_or_their_quotes(ws):
    for number in range(20):
        ws.write(f"{number:02}.csv", f"id,name\n{number},a\n\n{number},b")
    ws.write("05.csv", 'id,name\n5,"open\n')
    ws.write("06.csv", 'id,name\n6,closed"\n')
    ws.write("12.csv", "id,name\n12,a\nx,b\n")
    ws.spec(columns=ID_NAME | {"file": {"value": "${FILE}"}})
    assert [failed["path"] for failed in ws.apply(status=1).json["failed"]] == ["05.csv", "12.csv"]
    expected = [
        (n, name, f"{n:02}.csv", line) for n in range(20) for name, line in (("a", 2), ("b", 4)) if n not in (5, 6, 12)
    ]
    assert ws.rows("id, name, file, _line") == sorted([*expected, (6, 'closed"', "06.csv", 2)])


def test_stray_quotes_swallow_no_row_either(ws):
    content = 'id,name\n1,"a"b"\n2,"open\n3,"c"\n4,"d\ne"\n'
    options = {"type": "csv", "stray_quotes": True}
    assert ws.load(content, columns=ID_NAME, format=options, on_bad_row="reject") == [(1, 'a"b'), (3, "c"), (4, "d\ne")]


@pytest.mark.parametrize("above", ["id,name\n1,a\n", "1,a,x\n2,b,y\n"])
def test_rows_above_the_header_that_look_like_data_are_a_doubt(ws, above):
    columns = ID_NAME | {"email": "text"}
    assert "skip_rows: 2" in ws.fault(f"{above}id,name,email\n3,c,z\n", columns=columns)["text"]
    assert ws.load(f"{above}id,name,email\n3,c,z\n", columns=columns, format={"type": "csv", "skip_rows": 2}) == [
        (3, "c", "z")
    ]


def test_utf16_without_a_bom_names_the_setting(ws):
    assert "encoding" in ws.fault("id,n\n1,a\n".encode("utf-16-le"))["text"]


def test_auto_detects_the_encoding_wherever_the_first_sign_of_it_is(ws):
    content = "id,name\n" + "1,abcdefghij\n" * 200_000 + "2,José Müller aus Zürich\n"
    assert (
        ws.load(content.encode("cp1252"), format={"type": "csv", "encoding": "auto"})[-1][1] == "José Müller aus Zürich"
    )


@pytest.mark.parametrize("columns", [{}, ID_NAME])
@pytest.mark.parametrize("second", ["id,name", "\ufeffid,name", '\ufeff"id","name"', '"id","name"'])
def test_a_header_that_comes_again_is_no_row(ws, columns, second):
    for name in ("b.csv", "c.csv"):
        ws.write(name, f"id,name\n4,id\n{second}\n5,name\n")
    ws.load(f"id,name\n1,a\n{second}\n2,b\n", columns=columns, on_duplicate="load")
    ws.append("a.csv", f"{second}\n3,c\n")
    assert ws.apply().actions == [("extend", "a.csv")]
    assert ws.rows("name, _line") == [("a", 2), ("b", 4), ("c", 6), *[("id", 2), ("name", 4)] * 2]


def test_a_header_that_comes_again_in_a_sheet_is_no_row(ws):
    content = as_xlsx({"Sheet": [["id", "name"], [1, "a"], ["id", "name"], ["#N/A", "b"], [3, "name"]]})
    assert ws.load(content, "a.xlsx", columns=ID_NAME, on_bad_row="reject") == [(1, "a"), (3, "name")]
    assert ws.query("SELECT line, value FROM _reconciler_rejects") == [(4, "#N/A")]


def test_a_header_that_comes_again_in_another_order_fails(ws):
    content = "home,away\nA,B\naway,home\nC,D\n"
    assert "another order" in ws.fault(content)["text"]
    assert len(ws.load(content, format={"type": "csv", "repeated_header": "load"})) == 3


def test_the_name_of_a_lone_column_is_a_doubt_where_it_could_be_a_value(ws):
    content = "word\na\nword\nb\n"
    assert "repeated_header" in ws.fault(content)["text"]
    assert ws.load(content, format={"type": "csv", "repeated_header": "skip"}) == [("a",), ("b",)]
    assert ws.load(content, format={"type": "csv", "repeated_header": "load"}) == [("a",), ("word",), ("b",)]


def test_the_name_of_a_lone_column_of_numbers_is_no_row(ws):
    assert ws.load("id\n1\nid\n2\n", columns={"id": "integer"}) == [(1,), (2,)]


TITLES = 'id\ttitle\tyear\n1\tOne\t1990\n2\t"Heroes\t1977\n3\tThree\t1992\n4\tMix 12"\t1983\n5\tFive\t1994\n'


@pytest.mark.parametrize("columns", [{}, {"id": "integer", "title": "text", "year": "integer"}])
@pytest.mark.parametrize("delimiter", "\t,")
def test_quotes_that_pair_up_across_whole_rows_fail(ws, columns, delimiter):
    content = TITLES.replace("\t", delimiter)
    fault = ws.fault(content, columns=columns)
    assert (fault["line"], "quote: null" in fault["text"]) == (3, True)
    ws.load(content, columns=columns, format={"type": "csv", "quote": None})
    assert ws.values("title") == ["One", '"Heroes', "Three", 'Mix 12"', "Five"]
    assert len(ws.load(content, columns=columns, format={"type": "csv", "multiline": "trust"})) == 3


@pytest.mark.parametrize("delimiter", [" ", "whitespace"])
def test_quotes_that_pair_up_across_rows_that_spaces_divide_fail_and_prose_passes(ws, delimiter):
    options = {"type": "csv", "delimiter": delimiter}
    assert "quote: null" in ws.fault('id title year\n1 "Heroes 1977\n2 12" 1983\n', format=options)["text"]
    assert ws.load('id title year\n1 "one two\nand three" 1977\n', format=options) == [
        ("1", "one two\nand three", "1977")
    ]


def test_quotes_that_pair_up_from_one_column_to_another_are_not_cut_or_padded(ws):
    options = {"type": "csv", "short_rows": "pad", "long_rows": "cut"}
    assert "quote: null" in ws.fault('a,b,c\n1,"x,y\n2,z,12"\n', format=options)["text"]


@pytest.mark.parametrize("value", ["12 Main St\nSpringfield, IL", "a\nred,green", "a,b\nc,d", "a\n\nb"])
def test_values_of_several_lines_pass(ws, value):
    assert ws.load(f'id,text\n1,"{value}"\n2,b\n') == [("1", value), ("2", "b")]


@pytest.mark.parametrize(
    ("options", "row", "expected"),
    [
        ({}, r"Smith\, John,x", ("Smith, John", "x")),
        ({}, r"C:\tmp\\,\N", ("C:\\tmp\\", "\\N")),
        ({}, r'\"a\,b,"c,d"', ('"a,b', "c,d")),
        ({"quote": None}, r'"a\,b,c', ('"a,b', "c")),
        ({"delimiter": "::"}, r"a\::b::c", ("a::b", "c")),
        ({"delimiter": "whitespace"}, r"a\ b  c", ("a b", "c")),
    ],
)
def test_an_escaped_delimiter_is_part_of_its_value(ws, options, row, expected):
    options = {"type": "csv", "delimiter": ",", "header": False, "escape": "\\", **options}
    assert ws.load(f"{row}\n", format=options) == [expected]


def test_a_backslash_before_a_delimiter_is_not_mended_by_cutting(ws):
    fault = ws.fault("id,name\n1,Smith\\, John\n")
    assert ("set escape" in fault["text"], "long_rows" in fault["text"]) == (True, False)


@pytest.mark.parametrize("extra", [",", ",,", ',""'])
def test_an_empty_extra_cell_is_no_fault(ws, extra):
    assert ws.load(f"a,b,c\n1,2,3\n4,5,6{extra}\n7,8,9\n") == [("1", "2", "3"), ("4", "5", "6"), ("7", "8", "9")]


def test_a_tail_can_show_that_an_empty_extra_cell_may_be_a_shifted_one(ws):
    ws.load("id,name,note\n1,Flat,4,\n2,a,5\n")
    ws.append("a.csv", "3,c,\n")
    assert ws.apply(status=1).json["failed"][0]["line"] == 2


@pytest.mark.parametrize(
    ("content", "rows", "doubt"),
    [(TITLES, 5, "quotes are ordinary text"), ("id,name\n1,a\\,b\n2,c\n", 2, ""), ("w\na\nw\nb\n", 2, "second header")],
)
def test_init_settles_paired_quotes_escapes_and_repeated_headers(ws, content, rows, doubt):
    ws.write("t.csv", content, mtime=0)
    assert doubt in ws.run("init", "inbox").err
    ws.apply()
    assert len(ws.rows()) == rows


def test_cells_above_the_header(ws):
    columns = {"device": {"cell": "B1"}, "day": {"type": "date", "format": "%d/%m/%Y", "cell": "b3"}, "n": "integer"}
    for name in ("a", "b"):
        ws.write(f"{name}.csv", f"Device ID,012383\n\nFrom,16/05/2020\nn,note\n1,{name}\n")
    ws.spec(columns=columns, extra_columns="ignore", on_duplicate="load")
    ws.apply()
    assert ws.rows() == [("012383", "2020-05-16", 1)] * 2
    ws.write("c.csv", "n,note\n1,c\n")
    assert "not above the table" in ws.apply(status=1).err


TOTALLED = "shop,sales\nA,10\nB,32.5\nTotal,42.5\n"


@pytest.mark.parametrize("columns", [{}, {"shop": "text", "sales": "float"}])
def test_a_row_of_totals_is_never_loaded_in_silence(ws, columns):
    fault = ws.fault(TOTALLED, columns=columns)
    assert (fault["line"], "total_rows" in fault["text"]) == (4, True)
    assert len(ws.load(TOTALLED, columns=columns, format={"type": "csv", "total_rows": "skip"})) == 2
    assert len(ws.load(TOTALLED, columns=columns, format={"type": "csv", "total_rows": "load"})) == 3


@pytest.mark.parametrize("above", [{"cell": "B1"}, {"cell": "B2", "type": "date"}])
def test_a_value_from_above_the_table_hides_no_row_of_totals(ws, above):
    content, columns = f"Branch,North\nDay,2024-01-31\n\n{TOTALLED}", {"shop": "text", "sales": "float", "above": above}
    assert ws.fault(content, columns=columns)["line"] == 7


def test_subtotals_and_their_grand_total_are_all_found(ws):
    content = "shop,sales\nA,10\nB,20\nSubtotal,30\nC,5\nD,7\nSubtotal,12\nSum,4\nGrand Total,46\n"
    rows = ws.load(content, format={"type": "csv", "total_rows": "skip"})
    assert [shop for shop, _ in rows] == ["A", "B", "C", "D", "Sum"]


def test_a_row_that_was_taken_for_a_total_loads_once_rows_follow_it(ws):
    assert len(ws.load("k,v\nShell,5\nTotal,5\n", format={"type": "csv", "total_rows": "skip"})) == 1
    ws.append("a.csv", "Esso,4\n")
    ws.apply()
    assert ws.values("k") == ["Shell", "Total", "Esso"]


def test_a_shop_called_total_is_data_and_a_total_added_later_is_not(ws):
    assert len(ws.load("shop,sales\nA,10\nTotal,7\n")) == 2
    ws.append("a.csv", "TOTAL:,17\n")
    assert ws.apply(status=1).json["failed"][0]["line"] == 4


@pytest.mark.parametrize(
    "content",
    [
        "year,measure,n\n2021,Exports,40\n2021,Total,100\n2022,Exports,45\n2022,Total,120\n",
        "brand,pumps,litres\nShell,4,1200\nTotal,4,900\nEsso,6,700\nTotal,6,810\n",
        "brand,price\nShell,1.79\nTotal,1.79\nEsso,1.75\n",
        "year,sex,age,rate\n2023,Total,Under 65,4.1\n2023,Total,Total,5.2\n2023,Male,Total,5.5\n",
        "brand,n,owner\nA,1,x\nB,2,y\nTotal,3,Total\n",
        "brand,n\nA,1.5\nB,2\nC,3\nTotal,5\nD,1\n",
    ],
)
def test_a_number_that_happens_to_match_makes_no_total(ws, content):
    assert len(ws.load(content)) == content.count("\n") - 1


@pytest.mark.parametrize(
    "rows",
    [
        "A;10;2021\nB;20;2021\nTotal;30;2021\n",
        "A;10;1.5\nTotal;10;1.5\nB;20;2.5\nTotal;20;2.5\n",
        "A;10;0\nSubtotal;10;0\nB;20;0\nSubtotal;20;0\nTotal;30;0\n",
        "A;1.000;\nB;200;\nSumme;1.200;\n",
        "A;1 000,50 €;\nB;0,25-;\nSumme;1 000,25 €;\n",
        "A;$1,000.50;+1%\nB;($.50);5.%\nTotal;$1,000.00;3%\n",
    ],
)
def test_totals_of_one_row_or_beside_other_numbers_or_in_any_spelling(ws, rows):
    loaded = ws.load(f"shop;n;other\n{rows}", format={"type": "csv", "delimiter": ";", "total_rows": "skip"})
    assert [row[0] for row in loaded] == ["A", "B"]


def test_totals_of_three_levels_are_all_found(ws):
    groups = "A,1\nSubtotal,1\nB,2\nSubtotal,2\nTotal,3\nC,4\nSubtotal,4\nD,8\nSubtotal,8\nTotal,12\n"
    rows = ws.load(f"shop,sales\n{groups}Grand Total,15\n", format={"type": "csv", "total_rows": "skip"})
    assert [shop for shop, _ in rows] == ["A", "B", "C", "D"]


def test_a_line_may_be_as_long_as_the_limit_and_no_longer(ws, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_SIZE", 1000)
    monkeypatch.setattr("reconciler.formats.text.BLOCK_SIZE", 300)
    assert "limit" in ws.fault("a\n" + "x" * 1001 + "\ny\n")["text"]
    assert ws.load("a\n" + "x" * 1000 + "\ny\n") == [("x" * 1000,), ("y",)]
