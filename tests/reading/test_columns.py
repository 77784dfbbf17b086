import gzip

import pytest

THREE = "id,note\n1,a\nx,b\n3,c\n"


def columns_of(ws):
    return [name for (name,) in ws.query("SELECT name FROM pragma_table_info('t')")]


def test_without_columns_everything_is_text_under_a_tidy_name(ws):
    assert ws.load("Province/State,,Größe (m²),नाम,a,A\n01,2,3,4,5,6\n") == [("01", "2", "3", "4", "5", "6")]
    assert columns_of(ws) == ["province_state", "column_2", "größe_m2", "नाम", "a", "a_2", "_file_id", "_line"]


def test_names_match_loosely_or_by_from(ws):
    columns = {"order_id": "integer", "share": {"from": "Price (%)"}, "price": {"from": ["Preis", "Price ($)"]}}
    assert ws.load("Price (%),OrderID,Price ($)\n5,1,9\n", columns=columns) == [(1, "5", "9")]


def test_a_missing_column_fails_the_file_unless_it_is_optional(ws):
    fault = ws.fault("id,amont\n1,2\n", columns={"id": "integer", "amount": "integer"})
    assert 'lacks the column "amount"' in fault["text"]
    assert 'Did you mean "amont"?' in fault["text"]
    ws.spec(columns={"id": "integer", "amount": {"type": "integer", "optional": True}})
    assert "may be a rename" in ws.apply().notes
    assert ws.rows("id, amount, amont") == [(1, None, "2")]


def test_extra_columns(ws):
    assert "undeclared" in ws.fault("id,new\n1,x\n", columns={"id": "integer"}, extra_columns="fail")["text"]
    assert ws.load("id,new\n1,x\n", columns={"id": "integer"}, extra_columns="ignore") == [(1,)]
    ws.spec(columns={"id": "integer"})
    assert ws.plan("--check").json["mappings"][0]["schema_changes"] == ['add column "new" as text']
    assert ws.apply().json["mappings"][0]["schema_changes"] == ['add column "new" as text']
    assert ws.rows() == [(1, "x")]


def test_a_file_that_fails_adds_no_column(ws):
    ws.load("id\n1\n", columns={"id": "integer"})
    ws.write("b.csv", "id,new\nx,y\n")
    ws.apply(status=1)
    assert "new" not in columns_of(ws)


def test_names_and_values_stay_text(ws):
    name = 'x"); DROP TABLE t; --'
    ws.write("it's; --.csv", 'a\n"\'); DELETE FROM t; --"\n')
    ws.spec(table=name, columns={name: {"from": "a"}, "file": {"value": "${FILE}"}})
    ws.apply()
    assert ws.query('SELECT * FROM "x""); DROP TABLE t; --"') == [("'); DELETE FROM t; --", "it's; --.csv", 1, 2)]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("${PATH}", "eu/west/95014_Cupertino_20160625_DAILY.csv"),
        ("${DIRECTORY}", "eu/west"),
        ("${DIRECTORY?keep_after_last('/')?upper_case}-${FILE?keep_before('_')}", "WEST-95014"),
        ("${FILE?split('_')[1]}", "Cupertino"),
        ("${FILE?keep_after('_')?keep_before('_')}", "Cupertino"),
        ("${FILE?keep_after_last(\"_\")?keep_before('.')}", "DAILY"),
        ("${FILE?keep_before_last('_')?replace('_', '.')}", "95014.Cupertino.20160625"),
        ("${PATH?remove_beginning('eu/')?remove_ending('_20160625_DAILY.csv')?url}", "west%2F95014_Cupertino"),
        ("${FILE?match('_(\\d{4})\\d{4}_')}", "2016"),
        ("$${FILE}", "${FILE}"),
    ],
)
def test_values_from_the_path(ws, value, expected):
    assert ws.load("id\n1\n", "eu/west/95014_Cupertino_20160625_DAILY.csv", columns={"v": {"value": value}}) == [
        (expected, "1")
    ]


def test_a_value_that_does_not_fit_fails_its_file(ws):
    assert "does not match" in ws.fault("id\n1\n", columns={"v": {"value": "${FILE?match('\\d+')}"}})["text"]
    assert '"a.csv", is not a date' in ws.fault("id\n1\n", columns={"v": {"type": "date", "value": "${FILE}"}})["text"]


def test_rejected_rows_are_recorded_and_come_back_when_the_type_allows(ws):
    assert ws.load(THREE, columns={"id": "integer"}, on_bad_row="reject") == [(1, "a"), (3, "c")]
    [reject] = ws.run("rejects", "--json").json["rejects"]
    assert (reject["path"], reject["line"], reject["raw"], reject["reason"]) == (
        "a.csv",
        3,
        "x,b",
        '"x" is not an integer.',
    )
    assert ws.load(THREE, columns={"id": "text"}, on_bad_row="reject") == [("1", "a"), ("x", "b"), ("3", "c")]
    assert ws.run("rejects", "--json").json["rejects"] == []


def test_empty_keeps_the_row_unless_it_cannot_stand(ws):
    columns = {"id": {"type": "integer", "required": True}, "n": "integer"}
    assert ws.load("id,n\n1,x\ny,2\n3\n4,4\n", columns=columns, on_bad_row="empty") == [(1, None), (4, 4)]
    assert [(r["line"], r["loaded"]) for r in ws.run("rejects", "--json").json["rejects"]] == [
        (2, True),
        (3, False),
        (4, False),
    ]


def test_max_bad_rows_counts_the_whole_file_as_it_grows(ws):
    ws.load(THREE, columns={"id": "integer"}, on_bad_row="reject", max_bad_rows=1)
    ws.append("a.csv", "4,d\ny,e\n")
    [failed] = ws.apply(status=1).json["failed"]
    assert (failed["line"], "max_bad_rows" in failed["remedy"]) == (6, True)
    assert ws.values() == [1, 3]


def test_rejects_are_saved_in_their_own_format_and_can_be_dropped_in_again(ws):
    ws.write("in/a.csv", 'Title\r\nid;note\r\n1;a\r\nx;"é\r\nb"\r\nEnd\r\n'.encode("cp1252"))
    ws.spec(
        columns={"id": "integer"}, on_bad_row="reject", format={"type": "csv", "encoding": "cp1252", "skip_footer": 1}
    )
    [action] = ws.apply().json["actions"]
    assert action["rejects_file"].startswith("state/rejects/t/in/20")
    assert action["rejects_file"].endswith("Z_1_a.csv.gz")
    saved = gzip.decompress((ws.folder / action["rejects_file"]).read_bytes())
    assert saved == 'Title\r\nid;note\r\nx;"é\r\nb"\r\nEnd\r\n'.encode("cp1252")
    ws.write("in/mended.csv", saved.replace(b"x;", b"2;"))
    ws.apply()
    assert ws.rows() == [(1, "a"), (2, "é\r\nb")]


def test_the_reject_file_of_a_tail_has_only_the_new_rejects(ws):
    ws.load(THREE, columns={"id": "integer"}, on_bad_row="reject")
    ws.append("a.csv", "y,d\n")
    [action] = ws.apply().json["actions"]
    assert gzip.decompress((ws.folder / action["rejects_file"]).read_bytes()) == b"id,note\ny,d\n"


def test_names_that_differ_by_their_unit_are_not_the_same(ws):
    columns = {unit: {"from": f"price ({sign})", "optional": True} for unit, sign in (("usd", "$"), ("eur", "€"))}
    assert ws.load("id,Price (€)\n1,90\n", columns={"id": "text"} | columns) == [("1", None, "90")]


def mixed(good, bad):
    return "1\n" * good + "x\n" * bad


@pytest.mark.parametrize("policy", ["reject", "empty"])
def test_a_file_that_is_mostly_bad_fails_unless_the_line_is_moved(ws, policy):
    settings = {"columns": {"id": "integer"}, "on_bad_row": policy}
    fault = ws.fault(f"id\n{mixed(0, 200)}", **settings)
    assert (fault["line"], "200 of its 200 rows are bad" in fault["text"]) == (2, True)
    ws.spec(max_bad_percent=100, **settings)
    assert ws.apply().json["actions"][0]["rejected_rows"] == 200
    ws.spec(**settings)
    assert ws.apply().actions == []


@pytest.mark.parametrize("policy", ["reject", "empty"])
@pytest.mark.parametrize(("good", "bad"), [(0, 10), (11, 11)])
def test_ten_bad_rows_or_half_of_them_are_put_up_with(ws, policy, good, bad):
    rows = ws.load(f"id\n{mixed(good, bad)}", columns={"id": "integer"}, on_bad_row=policy)
    assert rows.count((1,)) == good


@pytest.mark.parametrize("settings", [{"on_bad_row": "reject"}, {"on_bad_row": "empty"}, {"where": "id > 1"}])
def test_a_tail_is_judged_with_the_rest_of_its_file(ws, settings):
    ws.load(f"id\n{mixed(20, 5)}", **{"columns": {"id": "integer"}, "on_bad_row": "reject"} | settings)
    ws.append("a.csv", mixed(0, 15))
    ws.apply()
    assert len(ws.run("rejects", "--json").json["rejects"]) == 20
    ws.append("a.csv", mixed(0, 1))
    assert "21 of its 41 rows" in ws.apply(status=1).json["failed"][0]["remedy"]


def test_reject_is_not_advised_for_a_file_that_would_fail_under_it(ws):
    assert "on_bad_row" not in ws.fault(f"id\n{mixed(0, 11)}", columns={"id": "integer"})["text"]
