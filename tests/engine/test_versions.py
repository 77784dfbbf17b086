"""Which file is the later: versions of a delivery, snapshots and merges."""

import pytest

from tests.workspace import numbered

SETTLEMENT = r"${FILE?match('settle_\d{4}')}"
DATED = {"id": "text", "day": {"type": "date", "value": r"${FILE?match('[\d-]{10}')}", "format": "%m-%d-%Y"}}
ORDERED = [{"mode": "snapshot"}, {"mode": "merge", "key": "k"}, {"version_of": "${FILE?match('dump')}"}]


def dump(value):
    return f"k,id\n1,{value}\n"


def test_only_the_latest_version_of_each_delivery_counts(ws):
    ws.write("settle_0105_v2.csv", numbered(3, 4))
    ws.write("settle_0106.csv", numbered(5, 5))
    ws.write("other.csv", numbered(9, 9))
    ws.load(numbered(1, 2), "settle_0105.csv", version_of=SETTLEMENT)
    assert ws.values() == ["9", "3", "4", "5"]
    ws.write("settle_0105_v10.csv", numbered(6, 7))
    result = ws.apply()
    assert (result.actions, result.summary["ignored"]) == ([("replace", "settle_0105_v10.csv")], 2)
    ws.remove("settle_0105_v10.csv")
    assert ws.apply().actions == []
    assert ws.values() == ["9", "6", "7", "5"]


def test_the_earlier_version_returns_when_the_latest_is_deleted(ws):
    ws.write("settle_0105_v2.csv", numbered(3, 4))
    ws.load(numbered(1, 2), "settle_0105.csv", version_of=SETTLEMENT, on_missing="delete")
    ws.remove("settle_0105_v2.csv")
    ws.apply()
    assert ws.values() == ["1", "2"]


@pytest.mark.parametrize("text", [numbered(1, 5), "id\nx\n"], ids=["short", "bad"])
def test_a_version_that_is_held_or_fails_leaves_the_earlier_one(ws, text):
    rows = ws.load(numbered(1, 100), "settle_0105.csv", version_of=SETTLEMENT, columns={"id": "integer"})
    ws.write("settle_0105_v2.csv", text)
    for _ in range(2):
        result = ws.apply(status=1).json
        assert [entry["path"] for entry in result["held"] + result["failed"]] == ["settle_0105_v2.csv"]
    assert ws.rows() == rows
    ws.remove("settle_0105_v2.csv")
    ws.write("settle_0105_v3.csv", numbered(2, 101))
    ws.apply()
    assert ws.values() == list(range(2, 102))


def test_version_of_mends_a_table_that_has_both_versions(ws):
    ws.write("settle_0105_v2.csv", numbered(1, 4))
    ws.load(numbered(1, 3), "settle_0105.csv", on_duplicate="load")
    ws.spec(version_of=SETTLEMENT)
    assert ws.apply().actions == [("delete", "settle_0105.csv")]
    assert ws.values() == ["1", "2", "3", "4"]


def test_version_of_drops_no_consumed_delivery_unasked(ws):
    for day in (1, 2):
        ws.load(numbered(day, day), after="delete")
    ws.spec(after="delete", version_of="${FILE}")
    assert ws.apply(status=1).summary == {"held": 1}
    assert ws.values() == ["1", "2"]


@pytest.mark.parametrize("mapping", ORDERED, ids=str)
@pytest.mark.parametrize(
    "names",
    [
        ("dump_9.csv", "dump_10.csv"),
        ("dump.csv", "dump-v2.csv"),
        ("dump_01-30-2026.csv", "dump_02-01-2026.csv"),
        ("dump_26-12-31.csv", "dump_27-01-01.csv"),
    ],
    ids=str,
)
def test_the_later_name_in_natural_order_wins(ws, mapping, names):
    ws.load(dump("old"), names[0], **mapping)
    ws.write(names[1], dump("new"))
    ws.apply()
    assert ws.values() == ["new"]


@pytest.mark.parametrize("mapping", ORDERED, ids=str)
@pytest.mark.parametrize("old_stays", [True, False])
def test_dates_that_do_not_sort_are_held_until_order_by_says_which_is_later(ws, mapping, old_stays):
    ws.load(dump("old"), "dump_12-31-2026.csv", columns={"k": "text"} | DATED, **mapping)
    ws.write("dump_01-01-2027.csv", dump("newer"))
    if not old_stays:
        ws.remove("dump_12-31-2026.csv")
    assert "--allow-destroy" not in ws.run("plan", status=1).out
    [held] = ws.apply("--allow-destroy", status=1).json["held"]
    assert held["path"] == "dump_01-01-2027.csv"
    assert "dump_12-31-2026.csv do not sort" in held["reason"]
    assert "order_by" in held["remedy"]
    ws.spec(columns={"k": "text"} | DATED, order_by="day", **mapping)
    ws.apply()
    assert ws.values() == ["newer"]


@pytest.mark.parametrize(
    "names",
    [
        ("31.01.2026", "01.02.2026"),
        ("Jan_2026", "Feb_2026"),
        ("31122026", "01012027"),
        ("12-2026", "01-2027"),
        ("31-12-26", "01-01-27"),
        ("311226", "010127"),
        ("123126", "010127"),
        ("01-02-2026", "02-01-2026"),
    ],
    ids=str,
)
def test_dates_are_doubted_however_they_are_spelled(ws, names):
    ws.load(dump("old"), f"dump_{names[0]}.csv", mode="snapshot")
    ws.write(f"dump_{names[1]}.csv", dump("newer"))
    assert [held["path"] for held in ws.plan(status=1).json["held"]] == [f"dump_{names[1]}.csv"]


def test_a_snapshot_whose_name_has_no_date_fails_and_stops_no_other(ws):
    ws.write("notes.csv", dump("none"))
    ws.write("dump_12-31-2026.csv", dump("new"))
    ws.spec(columns=DATED, mode="snapshot", order_by="day")
    assert [failed["path"] for failed in ws.apply(status=1).json["failed"]] == ["notes.csv"]
    assert ws.values() == ["new"]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"version_of": "${FILE}", "mode": "append"}, "mode: append has no use for"),
        ({"version_of": "settle"}, "must come from the file's name"),
        ({"order_by": "id"}, "order_by needs"),
        ({"mode": "snapshot", "columns": {"id": "text"}, "order_by": "id"}, "whose value comes from the file's name"),
    ],
)
def test_an_order_that_cannot_work_is_refused(ws, mapping, message):
    ws.spec(**mapping)
    assert message in " ".join(ws.run("validate", status=None).err.split())


@pytest.mark.parametrize(
    "names", [("261231", "270101"), ("251226", "260126"), ("25-12-26", "26-01-26"), ("101299", "101300")], ids=str
)
def test_short_dates_that_sort_and_serial_numbers_are_not_doubted(ws, names):
    ws.load(dump("old"), f"dump_{names[0]}.csv", mode="snapshot")
    ws.write(f"dump_{names[1]}.csv", dump("newer"))
    ws.apply()
    assert ws.values() == ["newer"]


@pytest.mark.parametrize("is_next_year", [True, False])
@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "settings", [{"mode": "merge", "key": "id"}, {"version_of": "${FILE?keep_before('_')}"}], ids=["merge", "versions"]
)
def test_other_files_without_a_year_are_held_when_the_year_turns(ws, settings, together, is_next_year):
    day = 86_400
    ws.write("stock_1231.csv", "id,month\n1,december\n", mtime=400 * day)
    ws.spec(**settings)
    if not together:
        ws.apply()
    ws.write("stock_0101.csv", "id,month\n1,january\n", mtime=(401 if is_next_year else 36) * day)
    for _ in range(2):
        assert ("have no year" in ws.apply(status=int(is_next_year)).out) == is_next_year
    for name, year in (("1231", 1970), ("0101", 1970 + is_next_year)):
        (ws.folder / f"inbox/stock_{name}.csv").rename(ws.folder / f"inbox/stock_{year}{name}.csv")
    ws.apply()
    assert ws.values("month") == ["january" if is_next_year else "december"]


@pytest.mark.parametrize("is_next_year", [True, False])
def test_a_snapshot_without_a_year_is_held_when_the_year_turns(ws, is_next_year):
    day = 86_400
    ws.write("dump_1231.csv", dump("december"), mtime=400 * day)
    ws.spec(mode="snapshot")
    ws.apply()
    ws.write("dump_0101.csv", dump("january"), mtime=(401 if is_next_year else 36) * day)
    assert ws.apply(status=int(is_next_year)).summary == (
        {"held": 1} if is_next_year else {"unchanged": 1, "ignored": 1}
    )
    ws.remove("dump_1231.csv")
    ws.run("destroy", "t", "--file", "dump_1231.csv", "--auto-approve")
    ws.apply()
    assert ws.values() == ["january"]
