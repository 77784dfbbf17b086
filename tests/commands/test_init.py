import json
import os

import pytest

from reconciler import load_project
from tests.formats.test_containers import as_zip
from tests.formats.writers import as_xlsx


def init(ws, files):
    for name, content in files.items():
        ws.write(name, content, mtime=0)
    ws.run("init", "inbox")
    ws.apply()
    return (ws.folder / "specs/main.yaml").read_text(encoding="utf-8")


def column(*values, delimiter=","):
    return f"n{delimiter}v\n" + "".join(f'{number}{delimiter}"{value}"\n' for number, value in enumerate(values))


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        (["01220", "94110"], "text", ["01220", "94110"]),
        (["41_10_1", "7"], "text", ["41_10_1", "7"]),
        (["+4930123456", "+4930654321"], "text", ["+4930123456", "+4930654321"]),
        (["1.2.3", "1.10.2"], "text", ["1.2.3", "1.10.2"]),
        (["12345678901234567890", "1"], "text", ["12345678901234567890", "1"]),
        (["0", "-5", "NA"], "integer", [0, -5, None]),
        (["19,582", "472"], "integer", [19582, 472]),
        (["1.50", "22.25"], "decimal(18,2)", ["1.50", "22.25"]),
        (["1.234,50", "3,25"], "decimal(18,2)", ["1234.50", "3.25"]),
        (["0.1234567890123456789", "1.5"], "decimal(38,19)", ["0.1234567890123456789", "1.5000000000000000000"]),
        (["1.5", "2", "1e-7"], "float", [1.5, 2, 1e-7]),
        (["$1,234.50", "($3.25)"], "decimal(18,2)", ["1234.50", "-3.25"]),
        (["$1.50", "€3.25"], "text", ["$1.50", "€3.25"]),
        (["True", "false"], "boolean", [1, 0]),
        (["[1]", "[]"], "json", ["[1]", "[]"]),
        (["01/02/2024", "13/02/2024"], "date", ["2024-02-01", "2024-02-13"]),
        (["01/02/2024", "2/13/2024", "2024-03-01"], "date", ["2024-01-02", "2024-02-13", "2024-03-01"]),
        (["01.02.2024"], "date", ["2024-02-01"]),
        (["14-Mar-14"], "date", ["2014-03-14"]),
        (["1/13/2024 1:05 PM", "1/14/2024"], "datetime", ["2024-01-13 13:05:00", "2024-01-14 00:00:00"]),
        (["2024-01-31", "2024-02-30"], "text", ["2024-01-31", "2024-02-30"]),
    ],
)
def test_types(ws, values, kind, stored):
    init(ws, {"t.csv": column(*values)})
    assert load_project(ws.folder).spec.mappings["t"].columns["v"].type == kind
    assert ws.values("v") == stored


@pytest.mark.parametrize(("value", "advice"), [("01/02/2024", '"%d/%m/%Y" or "%m/%d/%Y"'), ("1,234", "thousands")])
def test_what_the_values_leave_open_stays_text_with_a_comment(ws, value, advice):
    assert advice in init(ws, {"t.csv": column(value, delimiter=";")})
    assert ws.values("v") == [value]


@pytest.mark.slow
def test_every_file_and_row_counts(ws):
    late = column(*["01/02/2024"] * 60_000, "13/02/2024")
    init(ws, {"t_1.csv": column("01/02/2024"), "t_2.csv": late, "t_3.csv": "n;V;extra\nx;01/02/2024;5\n"})
    columns = load_project(ws.folder).spec.mappings["t"].columns
    assert {name: (c.type, c.optional) for name, c in columns.items()} == {
        "n": ("text", False),
        "v": ("date", False),
        "extra": ("integer", True),
    }
    assert ws.values("v")[0] == "2024-02-01"


@pytest.mark.parametrize(
    "content",
    [
        "Sales report\n\nname;n\nZoë;1\nBo;2\n",
        "Sales report,\n,\nname,n\nZoë,1\nBo,2\n",
        "Exported,2024-01-01\nBy,me\n\nname,n\nZoë,1\nBo,2\n",
        "name,n\nZoë,1\nBo,2\nTotal,3\n",
        "name,n\nZoë,1\nBo,2\n\nSource: our own books\nAll figures are final\n",
        "name,n\n#first\nZoë,1\n#second\nBo,2\n",
        "Zoë\t1\nBo\t2\n",
        "name,n\nZoë,1\nBo,2\n".encode("utf-16"),
        "name,n\nZoë,1\nBo,2\n".encode("cp1252"),
        "name,n,\nZoë,1,\nBo,2,\n",
    ],
)
def test_layouts(ws, content):
    init(ws, {"t.csv": content})
    assert ws.rows() == [("Zoë", 1), ("Bo", 2)]


def test_a_footer_setting_does_no_harm_to_files_without_the_footer(ws):
    init(ws, {"t_1.csv": "name,n\na,1\nTotal,1\n", "t_2.csv": "name,n\nb,2\n", "t_3.csv": "name,n\nTotal,3\nc,4\n"})
    assert ws.values("n") == [1, 2, 3, 4]


def test_different_files_become_different_tables_that_take_later_files_too(ws):
    init(
        ws,
        {
            "orders_01.csv": "id,total\n1,2\n",
            "stores/a.csv": "city,staff\nOslo,3\n",
            "README.txt": "Hello, you.\nBye\n",
        },
    )
    ws.write("orders_02.csv", "id,total\n3,4\n", mtime=0)
    ws.write("stores/b.csv", "city,staff\nLima,5\n", mtime=0)
    ws.apply()
    assert (ws.values("id", "orders"), ws.values("staff", "a")) == ([1, 3], [3, 5])


def test_odd_headers_survive_the_trip_through_yaml(ws):
    init(ws, {"t.csv": 'null,Price (%),Price (${x}),#,2020,"a\nb: c"\nx,2,3,4,5,6\ny,2,3,4,5,6\n'})
    assert ws.rows()[0] == ("x", 2, 3, 4, 5, 6)


def test_init_overwrites_nothing_unasked_and_guess_prints_the_same(ws):
    spec = init(ws, {"t.csv": column("1")})
    assert "--force" in ws.run("init", "inbox", status=1).err
    assert spec.endswith(ws.run("guess", "t").out)


def test_one_file_or_none(ws):
    assert "no file" in ws.run("init", "inbox", status=1).err
    assert "does not exist" in ws.run("init", "nowhere", status=1).err
    ws.write("other.csv", "x\n1\n")
    os.utime(ws.write("t.dat", column("1")), (0, 0))
    ws.run("init", "inbox/t.dat")
    assert ws.apply().actions == [("add", "t.dat")]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("id,name,score\n1,ann,NA\n2,bob,NA\n3,cy,5\n4,di,6\n5,ed,7\n6,flo,8\n", 6),
        ("id,day\na,pending\nb,pending\nc,2024-01-01\nd,2024-01-02\ne,2024-01-03\n", 5),
        (",name,\nq,a,x\nr,b,y\ns,c,z\n", 3),
        ("company,city,staff\nAcme,Rome,5\nBolt,Oslo,6\nThe Bank of New York Mellon,,\n", 3),
        ("film,year,stars\nAlien,1979,5\nDune: Part Three,,\n", 2),
        ("amount\n1,5\n2,5\n3,75\n", 3),
        ("name\nSmith, John\nDoe, Jane\nLee, Kim\n", 3),
        ("store,1,2,3\na,5,9,2\nb,7,1,1\n", 2),
    ],
)
def test_no_row_is_taken_for_a_title_a_header_or_a_note(ws, content, rows):
    init(ws, {"t.csv": content})
    assert len(ws.rows()) == rows


@pytest.mark.parametrize(
    "content",
    [
        'id,item\n1,"bolt"\n2,"nut\n3,"pipe"\n4,"cap"\n',
        'id,item\n"1","bolt"\n"2","nut"\n"3","pi',
        "order,item\n#1001,a\n#1002,b\n# by Sam\n#1003,c\n",
    ],
)
def test_damage_is_reported_and_not_explained_away(ws, content):
    ws.write("t.csv", content, mtime=0)
    assert ws.run("init", "inbox", status=1).err.startswith("Error: t.csv, line ")
    assert ws.apply(status=1).summary == {"failed": 1}


def test_a_total_with_no_label_to_stop_at_costs_later_files_no_row(ws):
    init(ws, {"t_1.csv": "id,n,v\n1,a,5\n2,b,6\n,Total,11\n"})
    ws.write("t_2.csv", "id,n,v\n3,c,7\n", mtime=0)
    ws.apply()
    assert ws.values("v") == [5, 6, 7]


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "n;v\nA;1.234\nB;12\n"},
        {"t.csv": 'n,v\nA,"1,250"\nB,"3,125"\n'},
        {"t_1.csv": "n,v\nA,1.25\n", "t_2.csv": "n;v\nB;1,250\n"},
    ],
)
def test_a_mark_that_could_be_either_is_never_guessed(ws, files):
    assert "no value shows what the mark" in init(ws, files)
    assert ws.values("typeof(v)") == ["text", "text"]


def test_a_column_that_is_nameless_in_one_file_only(ws):
    init(ws, {"t_1.csv": "id,,n\n1,,a\n", "t_2.csv": "id,%,n\n2,,b\n"})
    assert ws.values("n") == ["a", "b"]


def test_a_doubt_about_many_files_is_one_warning(ws):
    for month in (1, 2, 3):
        ws.write(f"{month}.csv", f"item,amount\na,1\nb,{month}\nTotal,{month + 1}\n")
    [warning] = ws.run("init", "inbox").err.splitlines()
    assert "1.csv and 2 more: " in warning


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("k;v\nA;1.000,50\nB;0,25\nSumme;1.000,75\nC;5,00\nSumme;5,00\nGesamt;1.005,75\n", ["1000.50", "0.25", "5.00"]),
        ("k,v\nA,$1.00\nB,$2.00\nSubtotal,$3.00\nC,$5.00\nSubtotal,$5.00\nTotal,$8.00\n", ["1.00", "2.00", "5.00"]),
    ],
)
def test_subtotals_are_found_however_their_numbers_are_spelled(ws, content, values):
    init(ws, {"t.csv": content})
    assert ws.values("v") == values


def table(kind, text):
    rows = [[int(c) if c.isdigit() else c or None for c in line.split(",")] for line in f"k,v,w\n{text}".splitlines()]
    return as_xlsx({"Sheet": rows}) if kind == "xlsx" else f"k,v,w\n{text}"


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("A,1,\nSubtotal,1,\nB,2,\nSubtotal,2,\nGrand Total,3,\n", "C,3,\nD,4,\nGrand Total,7,\n"),
        ("A,1,\nB,2,\nTotal,3,\n", "C,3,\nTotal,3,\nD,4,\nTotal,4,\n"),
        ("A,1,\nB,2,\nTotal,3,\n\nSource: our books,,\n", "C,3,\nTotal,3,\nD,4,\nTotal,4,\nSource: ours,,\n"),
        ("A,1,x\nB,2,x\n\n,,Figures are provisional until audited\n", "C,3,x\n\n,,\nD,4,x\n"),
        ("A,1,x\nB,2,x\n\n2 rows in this export,,\n", "C,3,x\nD,4,x\n"),
    ],
)
def test_a_footer_costs_a_later_file_no_row(ws, kind, first, later):
    init(ws, {f"t_1.{kind}": table(kind, first)})
    ws.write(f"t_2.{kind}", table(kind, later), mtime=0)
    ws.apply()
    assert ws.values("v") == [1, 2, 3, 4]


def test_a_count_of_lines_is_the_last_resort_and_says_what_it_risks(ws):
    ws.write("t.csv", "k,v,w\nA,1,x\n,2,x\n\n,,Figures are provisional until audited\n")
    assert "from every file" in ws.run("init", "inbox").err


def test_a_total_that_does_not_add_up_is_shown_with_both_figures(ws):
    ws.write("t.csv", "shop,amt\nA,10\nB,20\nTOTAL,45\n")
    assert "a total says 45, but the rows above it add up to 30" in ws.run("init", "inbox").err


def test_a_total_that_is_rounded_in_one_file_needs_no_second_mapping(ws):
    init(ws, {"t_1.csv": "k,v\nA,1\nB,2\nTotal,3\n", "t_2.csv": "k,v\nC,3\nD,4\nTotal,8\n"})
    assert (list(load_project(ws.folder).spec.mappings), ws.values("v")) == (["t"], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", '[{"kg": 1.125, "size": "2,5"}, {"kg": 2.375, "size": "3,5"}]'),
        ("t.xlsx", as_xlsx({"Sheet": [["kg", "size"], [1.125, "2,5"], [2.375, "3,5"]]})),
        ("t.json", '[{"kg": 1.125, "size": 2.5}, {"kg": "2,375", "size": "3,5"}]'),
    ],
    ids=["json", "xlsx", "mixed"],
)
def test_a_number_that_the_file_types_is_not_read_as_spelled_text(ws, name, content):
    init(ws, {name: content})
    assert ws.rows() == [("1.125", 2.5), ("2.375", 3.5)]


def test_names_that_match_loosely_stay_apart_if_one_file_has_both(ws):
    init(ws, {"t_1.csv": "user_id,UserID,v\nu-1,17,1\n", "t_2.csv": "v,UserID\n2,18\n"})
    assert ws.rows("user_id, userid") == [("u-1", 17), (None, 18)]


@pytest.mark.parametrize("folders", [("e-2024-01", "e-2024-02"), ("January", "February"), ("e/2024/12", "e/2025/01")])
def test_the_next_archive_may_have_another_folder(ws, folders):
    first, later = (
        as_zip({f"{f}/orders.csv": f"id,v\n{n},2\n", f"{f}/people.csv": f"name,age\nx{n},3\n"})
        for n, f in enumerate(folders)
    )
    init(ws, {"e_1.zip": first})
    ws.write("e_2.zip", later, mtime=0)
    ws.apply()
    assert (ws.values("v", "orders"), ws.values("age", "people")) == ([2, 2], [3, 3])


def test_later_files_may_be_in_the_folder_of_another_date(ws):
    init(ws, {"2024/12/t.csv": "k,v\na,1\n"})
    ws.write("2025/01/t.csv", "k,v\nb,2\n", mtime=0)
    ws.apply()
    assert ws.values("v") == [1, 2]


def test_a_fault_is_placed_as_apply_places_it(ws):
    ws.write("t.json", '[{"t": "ok"}, {"t": "cut \\ud83d"}]')
    assert "t.json, record 2" in ws.run("init", "inbox", status=1).err


def as_page(ids):
    return json.dumps({"n": len(ids), "data": [{"id": n} for n in ids], "links": [{"rel": "self"}, {"rel": "next"}]})


def as_bare_page(ids):
    return json.dumps({"n": len(ids), "data": [{"id": n} for n in ids]})


def as_export(ids):
    orders = "".join(f"<order><id>{n}</id><v>x</v></order>" for n in ids)
    return f"<export><header><by>x</by><to>y</to></header><orders>{orders}</orders></export>"


@pytest.mark.parametrize(("kind", "write"), [("json", as_page), ("json", as_bare_page), ("xml", as_export)])
def test_small_and_empty_files_share_the_root_of_the_others(ws, kind, write):
    init(ws, {f"t_{n}.{kind}": write(ids) for n, ids in enumerate([[1], [], [2, 3]])})
    ws.write(f"t_3.{kind}", write([4]), mtime=0)
    ws.apply()
    assert (list(load_project(ws.folder).spec.mappings), ws.values("id")) == (["t"], [1, 2, 3, 4])


def test_a_file_of_another_shape_keeps_its_own_root(ws):
    orders = {"orders": [{"id": 1}, {"id": 2}], "people": [{"name": "a"}]}
    init(ws, {"orders.json": json.dumps(orders), "people.json": json.dumps({"people": [{"name": "a"}] * 3})})
    assert ws.values("id", "orders") == [1, 2]


def test_a_file_without_the_shared_root_is_reported_and_makes_no_table(ws):
    ws.write("t_1.xml", as_export([1, 2]))
    ws.write("t_2.xml", as_export([]).replace("<orders></orders>", ""))
    assert "t_2.xml: the root" in ws.run("init", "inbox", status=1).err
    assert 'files: "*.xml"' in (ws.folder / "specs/main.yaml").read_text(encoding="utf-8")


def test_the_top_element_may_be_the_one_around_the_records(ws):
    init(ws, {"t.xml": "<order><id>7</id><line><n>1</n></line><line><n>2</n></line></order>"})
    assert ws.rows() == [(7, 1), (7, 2)]
