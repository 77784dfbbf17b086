"""What is left out at the end of a file has to be a footer."""

import json
from datetime import date

import pytest

from tests.formats.writers import as_xlsx

TYPED = {"id": "integer", "name": "text"}
PATTERN = r"^(?P<id>\d+) (?P<name>\w+)"


def as_text(line):
    return lambda rows: "".join(f"{line(row)}\n" for row in rows)


def as_record(row):
    return dict(zip(TYPED, row, strict=True)) if len(row) == 2 else {"end": row[0]}


WRITERS = {
    "csv": lambda rows: as_text(lambda row: ",".join(map(str, row)))([TYPED, *rows]),
    "excel": lambda rows: as_xlsx({"Sheet": [list(TYPED), *rows]}),
    "lines": as_text(lambda row: " ".join(map(str, row))),
    "jsonl": as_text(lambda row: json.dumps(as_record(row))),
    "ltsv": as_text(lambda row: "\t".join(f"{name}:{value}" for name, value in as_record(row).items())),
}
ROWS = [[1, "a"], [2, "b"]]


def options_for(kind, **options):
    return {"type": kind, **options} | ({"pattern": PATTERN} if kind == "lines" else {})


@pytest.mark.parametrize("columns", [{}, TYPED])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_missing_trailer_costs_no_record(ws, kind, columns):
    write, options = WRITERS[kind], options_for(kind, skip_footer=1)
    fault = ws.fault(write(ROWS), "a.dat", columns=columns, format=options)
    assert (fault["line"], "footer_pattern" in fault["text"]) == (2 + (kind in ("csv", "excel")), True)
    ws.load(write([*ROWS, ["END"]]), "a.dat", columns=columns, format=options)
    assert ws.values("name") == ["a", "b"]
    ws.load(write([*ROWS, [3, "c"]]), "a.dat", columns=columns, format=options | {"footer_pattern": "."})
    assert ws.values("name") == ["a", "b"]


@pytest.mark.parametrize("kind", ["csv", "excel", "lines"])
def test_a_pattern_tells_a_trailer_that_looks_like_a_record_from_one(ws, kind):
    settings = {"columns": TYPED, "format": options_for(kind, skip_footer=1, footer_pattern="^999")}
    assert "does not match footer_pattern" in ws.fault(WRITERS[kind](ROWS), "a.dat", **settings)["text"]
    assert ws.load(WRITERS[kind]([*ROWS, [999, "end"]]), "a.dat", **settings) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("kind", ["csv", "excel"])
def test_a_trailer_as_wide_as_the_table_passes_if_it_does_not_fit_the_types(ws, kind):
    content = WRITERS[kind]([*ROWS, ["TRAILER", 2]])
    assert len(ws.load(content, "a.dat", columns=TYPED, format={"type": kind, "skip_footer": 1})) == 2


@pytest.mark.parametrize("kind", ["csv", "excel", "lines"])
def test_in_one_column_of_text_a_footer_has_to_say_that_it_is_one(ws, kind):
    def write(*values):
        return as_xlsx({"Sheet": [[value] for value in values]}) if kind == "excel" else "\n".join(values) + "\n"

    options = {"type": kind, "skip_footer": 1} | ({} if kind == "lines" else {"header": False})
    assert "footer_pattern" in ws.fault(write("Ann", "Bo", "Enders"), "a.dat", format=options)["text"]
    for footer in ("END", "(2 rows)", "Total: 2", "*** End of report ***", "-----"):
        assert ws.load(write("Ann", "Bo", footer), "a.dat", format=options) == [("Ann",), ("Bo",)]
    options["footer_pattern"] = "^Made"
    assert ws.load(write("Ann", "Bo", "Made by me"), "a.dat", format=options) == [("Ann",), ("Bo",)]


def test_one_column_of_text_that_goes_on_after_its_stop_fails(ws):
    options = {"type": "csv", "stop_at": "^Total"}
    assert ws.fault("shop\nAldi\nTotal Wine\nLidl\n", format=options)["line"] == 4
    assert ws.load("shop\nAldi\nTotal: 1\nMade by me\n", format=options) == [("Aldi",)]


def test_a_last_record_with_only_its_number_is_not_dropped(ws):
    assert ws.fault("id,name\n1,a\n2,\n", columns=TYPED, format={"type": "csv", "skip_footer": 1})["line"] == 3


def test_a_sheets_own_dates_tell_a_record_whatever_the_columns_format(ws):
    content = as_xlsx({"Jan": [["day", "n"], [date(2024, 1, 1), 1], [date(2024, 1, 2), 2]]})
    columns = {"day": {"type": "date", "format": "%d/%m/%Y"}, "n": "integer"}
    fault = ws.fault(content, "a.xlsx", columns=columns, format={"type": "excel", "sheet": "*", "skip_footer": 1})
    assert (fault["part"], fault["line"]) == ("Jan", 3)


@pytest.mark.parametrize("kind", ["csv", "excel"])
def test_a_table_that_goes_on_after_its_stop_fails(ws, kind):
    write, options = WRITERS[kind], {"type": kind, "stop_at": "^End"}
    content = write([[1, "a"], ["End", "x"], [2, "b"]])
    assert ws.fault(content, "a.dat", format=options)["line"] == 4
    assert ws.load(content, "a.dat", format=options | {"footer_pattern": "."}) == [("1", "a")]
    assert ws.load(write([[3, "c"], ["End", "x"], ["Made by me"]]), "a.dat", format=options) == [("3", "c")]


def test_init_vouches_for_a_footer_that_could_pass_for_a_record(ws):
    ws.write("t.csv", "day,n\n2024-01-01,1\n2024-01-02,2\nSource: our books,\n2024-02-01,\n", mtime=0)
    ws.run("init", "inbox")
    ws.apply()
    assert ws.values("n") == [1, 2]
