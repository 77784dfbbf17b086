"""Trailing delimiters, escaped line ends, and what joining files end to end leaves behind."""

import pytest

from reconciler.formats import text

NOTES = "id,name,note\n1,Ann,\n2,Bo,late\n"
NOTED = [("1", "Ann", None), ("2", "Bo", "late")]
DUMP = {"type": "csv", "delimiter": "\t", "header": False}


@pytest.fixture(params=[7, text.BLOCK_SIZE], autouse=True)
def block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", request.param)


@pytest.mark.parametrize("grown", [False, True])
def test_a_trailing_delimiter_that_could_be_within_a_value_needs_a_setting(ws, grown):
    tail = "3,Cy,paid,\n4,Di,,\n"
    ws.write("a.csv", NOTES + ("" if grown else tail))
    ws.spec()
    ws.apply(status=int(not grown))
    ws.append("a.csv", tail if grown else "")
    assert "long_rows: trim" in ws.apply(status=1).json["failed"][0]["remedy"]
    ws.spec(format={"type": "csv", "long_rows": "trim"})
    ws.apply()
    assert ws.rows() == [*NOTED, ("3", "Cy", "paid"), ("4", "Di", None)]
    ws.append("a.csv", "5,Lee,Kim,new\n")
    assert ws.apply(status=1).json["failed"][0]["line"] == 6


@pytest.mark.parametrize(
    ("content", "last"),
    [
        (NOTES + '3,"Lee, Kim",new,\n', ("3", "Lee, Kim", "new")),
        (NOTES + "3,,new,\n", ("3", None, "new")),
        ("id,name,note\n1,Ann,,\n3,Cy,paid,\n", ("3", "Cy", "paid")),
        ("id,name,count\n1,Ann,7\n3,Cy,8,\n", ("3", "Cy", "8")),
    ],
    ids=["its writer quotes", "no two cells could be one", "every row has one", "its numbers are in place"],
)
def test_a_trailing_delimiter_that_leaves_no_doubt_loads(ws, content, last):
    assert ws.load(content)[-1] == last


def test_spaces_after_every_delimiter_are_no_sign_of_a_shift(ws):
    assert ws.load("id, name, count\n1, Ann, 7\n3, Cy, 8, \n") == [("1", "Ann", "7"), ("3", "Cy", "8")]


@pytest.mark.parametrize(
    "content",
    [
        NOTES + "3,Smith,John,\n",
        "id,name,note\n1,Ann,new\n2,Bo,late\n3,Smith,John,\n",
        "id,name,count\n1,Ann,7\n2,Bo,8\n3,Smith,John,\n",
        "id,amount,fee\n1,20,3\n2,30,4\n3,1,250.00,\n",
        "id,name,note\n1,Ann,new\n2,Bo,late\n3,Smith, John,\n",
        "id,name,note\n1,Ann,\n2,Bo,\n3,Smith,John,\n",
        "id,amount,note\n1,20,\n2,30,late\n3,1,5,\n",
        "id,amount,fee\n1,20,\n2,30,4\n3,1,250.00,\n",
    ],
)
def test_a_row_that_looks_shifted_fails(ws, content):
    fault = ws.fault(content)
    assert (fault["line"], "needs quotes" in fault["text"]) == (4, True)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("row", [("2", "b\nc", "y"), ("2", "b", "y\n\nz")])
def test_the_advised_escape_keeps_a_line_end_in_its_value(ws, row, end):
    rows = [("1", "a", "x"), ("4", "e", "v"), row, ("3", "d", "w")]
    content = "".join("\t".join(cells).replace("\n", "\\\n") + end for cells in rows)
    assert "set escape" in ws.fault(content, format=DUMP)["remedy"]
    assert ws.load(content, format=DUMP | {"escape": "\\"}) == rows
    assert ws.values("_line") == [1, 2, 3, 4 + "".join(row).count("\n")]


def test_an_escape_works_before_a_line_end_in_quotes_and_not_when_escaped(ws):
    rows = ws.load('1\t"a\\\nb"\n2\tC:\\\\\n3\tc\n', format=DUMP | {"escape": "\\"})
    assert rows == [("1", "a\nb"), ("2", "C:\\"), ("3", "c")]


def test_a_tail_completes_a_value_that_ended_in_an_escape(ws):
    ws.load("1\ta\n2\tb\\\n", format=DUMP | {"escape": "\\"})
    ws.append("a.csv", "c\n3\td\n")
    ws.apply()
    assert ws.rows() == [("1", "a"), ("2", "b\nc"), ("3", "d")]


def test_a_byte_order_mark_at_the_start_of_a_later_row_is_dropped(ws):
    rows = ws.load('\ufeff1\ta\n\ufeff2\tb\ufeffc\n\ufeff"3"\td\n\ufeff', format=DUMP)
    assert rows == [("1", "a"), ("2", "b\ufeffc"), ("3", "d")]
