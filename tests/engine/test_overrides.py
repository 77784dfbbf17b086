"""Settings for some of a mapping's files."""

import hashlib
import json

import pytest

from tests.engine.test_private_columns import KEY, MASKED, hashed
from tests.workspace import numbered

COLUMNS = {"id": "integer", "day": {"type": "date", "required": True}}
DAY_FIRST = {"files": "2027-*.csv", "columns": {"day": {"format": "%d/%m/%Y"}}}


def test_an_override_reloads_its_files_and_no_others(ws):
    ws.write("2026-1.csv", "id,day\n1,2026-03-04\n"), ws.write("2027-1.csv", "id,day\n2,2027-03-04\n")
    ws.spec(columns=COLUMNS)
    ws.apply()
    ws.write("2027-2.csv", "id,day\n3,04/03/2027\n")
    ws.spec(columns=COLUMNS, overrides=[DAY_FIRST | {"columns": {"day": {"format": ["iso", "%d/%m/%Y"]}}}])
    assert ws.apply().actions == [("replace", "2027-1.csv"), ("add", "2027-2.csv")]
    assert ws.values("day") == ["2026-03-04", "2027-03-04", "2027-03-04"]
    ws.run("plan", "--detailed-exitcode")


def test_the_mappings_other_settings_stay_and_a_remedy_points_to_the_override(ws):
    ws.write("2027-1.csv", "id,day\n1,\n"), ws.write("2027-2.csv", "id,day\n1,2027-03-04\n")
    ws.spec(columns=COLUMNS, overrides=[DAY_FIRST])
    empty, misspelled = ws.apply(status=1).json["failed"]
    assert (empty["column"], misspelled["column"]) == ("day", "day")
    line = int(misspelled["remedy"].partition("main.yaml:")[2].partition(")")[0])
    assert '"overrides"' in "".join((ws.folder / "specs/main.yaml").read_text().splitlines()[:line])


def test_all_that_take_a_file_apply_in_order_and_null_takes_a_key_out(ws):
    ws.write("a.csv", "id,n\n1,1\n2,9\n"), ws.write("eu/a.csv", "id;n\n3;1\n4;9\n")
    ws.write("eu/old.csv", "title\nid;n\n5;1\n6;9\n"), ws.write("eu/old.txt", '{"id": 7, "n": 1}\n')
    overrides = [
        {"files": "eu/*", "format": {"delimiter": ";"}, "where": "n > 5"},
        {"files": "**/old.*", "format": {"skip_rows": 1}, "where": None},
        {"files": "**/*.txt", "format": "jsonl"},
    ]
    ws.spec(format="csv", columns={"id": "integer", "n": "integer"}, where="n < 5", overrides=overrides)
    ws.apply()
    assert ws.values() == [1, 4, 5, 6, 7]


def test_a_file_that_moves_under_an_override_is_read_again(ws):
    ws.load(numbered(1, 4), columns={"id": "integer"}, overrides=[{"files": "b*.csv", "where": "id > 2"}])
    ws.rename("a.csv", "b.csv")
    ws.apply()
    assert ws.values() == [3, 4]


def test_a_copy_under_an_override_is_the_same_delivery(ws):
    ws.load(numbered(1, 4), columns={"id": "integer"}, overrides=[{"files": "b*.csv", "where": "id > 3"}])
    ws.write("b.csv", numbered(1, 4))
    assert [entry["path"] for entry in ws.apply(status=1).json["held"]] == ["b.csv"]
    ws.remove("a.csv"), ws.remove("b.csv"), ws.apply()
    ws.write("b.csv", numbered(1, 4))
    assert (ws.apply().actions, ws.values()) == ([("move", "b.csv")], [4])


def test_overrides_that_clash_fail_only_the_files_that_both_take(ws):
    ws.write("ab.csv", "n\n1\n"), ws.write("a.csv", "n\n2\n")
    overrides = [
        {"files": "a*.csv", "columns": {"n": {"thousands": ","}}},
        {"files": "*b.csv", "columns": {"n": {"decimal_mark": ","}}},
    ]
    ws.spec(columns={"n": "float"}, overrides=overrides)
    [failed] = ws.apply(status=1).json["failed"]
    assert (failed["path"], ws.values("n")) == ("ab.csv", [2.0])
    assert "do not go together" in failed["reason"]


def test_a_table_of_several_takes_its_own(ws):
    ws.write("a.json", json.dumps({"orders": [{"id": 1, "lines": [{"qty": 2}]}]}))
    ws.write("v2.json", json.dumps({"orders": [{"id": 3, "items": [{"count": 4}]}]}))
    tables = {
        "t": {"root": "orders", "columns": {"id": "integer"}},
        "lines": {"parent": "t", "root": "lines", "columns": {"qty": "integer"}},
    }
    lines = {"root": "items", "columns": {"qty": {"from": "count"}}}
    ws.spec(tables=tables, overrides=[{"files": "v2*", "tables": {"lines": lines}}])
    ws.apply()
    assert (ws.values(), ws.values("qty", "lines")) == ([1, 3], [2, 4])


def test_checks_and_bad_rows_follow_the_file(ws):
    summed = "id\n5\n"
    files = {"a.csv": "id\n1\n", "x1.csv": "id\n2\n", "x2.csv": "id\n3\n4\n", "loose.csv": "id\n6\nno\n"}
    for name, text in (files | {"strict.csv": "id\n7\nno\n", "s1.csv": summed, "s2.csv": "id\n8\n"}).items():
        ws.write(name, text)
    ws.write("s1.csv.sha256", hashlib.sha256(summed.encode()).hexdigest())
    overrides = [
        {"files": "x*", "checks": {"min_rows": 2}},
        {"files": "loose*", "on_bad_row": "reject"},
        {"files": "s?.csv", "checks": {"checksum_file": "${FILE}.sha256"}},
    ]
    ws.spec(columns={"id": "integer"}, overrides=overrides)
    result = ws.apply(status=1).json
    assert [entry["path"] for entry in result["failed"]] == ["strict.csv", "x1.csv"]
    assert [entry["path"] for entry in result["waiting"]] == ["s2.csv"]
    assert ws.values() == [1, 6, 5, 3, 4]


def test_the_same_rows_in_another_spelling_are_held_and_a_diff_sees_through_it(ws):
    ws.write("2027-1.csv", "id,day\n1,04/03/2027\n2,05/03/2027\n")
    ws.spec(columns=COLUMNS, overrides=[DAY_FIRST])
    ws.apply()
    ws.write("resent.csv", "id,day\n1,2027-03-04\n2,2027-03-05\n")
    assert [entry["path"] for entry in ws.apply(status=1).json["held"]] == ["resent.csv"]
    ws.remove("resent.csv"), ws.write("2027-1.csv", "id,day\n1,04/03/2027\n2,06/03/2027\n")
    [action] = ws.plan("--diff").json["actions"]
    assert (action["diff"]["changed"], action["diff"]["unchanged"]) == (1, 1)


def test_a_masked_column_is_private_under_each_of_its_headers_in_every_file(ws):
    ws.write("a.csv", "id,email,contact\n1,ann,ann\n"), ws.write("b.csv", "id,contact,email\n2,bob,bob\n")
    override = {"files": "b.csv", "columns": {"email": {"from": "contact"}}}
    ws.spec(columns={"id": "integer", "email": MASKED}, mask_key=KEY, overrides=[override])
    ws.apply()
    assert ws.rows() == [(1, hashed("ann")), (2, hashed("bob"))]
    ws.run("plan", "--detailed-exitcode")


def test_a_secret_in_an_override_is_not_stored_with_the_settings(ws, monkeypatch):
    monkeypatch.setenv("TENANT", "4711")
    ws.load("id\n1\n", columns={"id": "integer"}, overrides=[{"files": "*", "where": "id < ${env.TENANT}"}])
    assert "id <" not in str(ws.query("SELECT details FROM _reconciler_files"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "append"}, "overrides.mode: this cannot differ between the files of one mapping"),
        ({"colums": {}}, 'Did you mean "columns"?'),
        ({"columns": {"id": "text"}}, "overrides.columns.id: its type cannot differ"),
        ({"columns": {"id": {"load": False}}}, "its load cannot differ"),
        ({"columns": {"id": None}}, "set optional: true"),
        ({"columns": {"zip": "text"}}, "the mapping lacks this one"),
        ({"columns": {"day": {"fromat": "iso"}}}, "overrides.columns.day.fromat: there is no such key"),
        ({"format": {"type": "csv", "delimter": ";"}}, 'Did you mean "delimiter"?'),
        ({"format": "raw"}, "all parsed or all copied"),
        ({"checks": {"unique": "zip"}}, "not among the columns"),
        ({"tables": {"u": {}}}, "no such table"),
        ({"fiels": "a"}, "there is no such key"),
        ({}, "this changes nothing"),
    ],
)
def test_what_cannot_differ_is_refused_at_the_override(ws, settings, message):
    ws.spec(columns=COLUMNS, overrides=[{"files": "b.csv", **settings}])
    error = " ".join(ws.run("validate", status=1).err.split())
    assert message in error
    line = int(error.partition("main.yaml:")[2].partition(":")[0])
    assert '"overrides"' in "".join((ws.folder / "specs/main.yaml").read_text().splitlines()[:line])


@pytest.mark.parametrize(("extra_columns", "status"), [("add", 1), ("fail", 0)])
def test_an_override_cannot_add_a_column_that_another_mapping_masks(ws, extra_columns, status):
    masked = {"table": "t", "mask_key": "k" * 32, "columns": {"email": {"type": "text", "mask": "hash"}}}
    overrides = [{"files": "new/*", "extra_columns": extra_columns}]
    other = {"table": "t", "columns": {"id": "integer"}, "extra_columns": "ignore", "overrides": overrides}
    ws.declare({"a": masked, "b": other})
    assert ('b.overrides.columns: "a" declares "email"' in ws.run("validate", status=status).err) == bool(status)
