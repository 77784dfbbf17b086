"""What the history keeps, and that an idle apply does not pay for it."""

import sqlite3
from contextlib import closing

import pytest

from reconciler import limits


@pytest.fixture(autouse=True)
def _few_runs_kept(monkeypatch):
    monkeypatch.setattr(limits, "RUNS_KEPT_WHOLE", 3)


def runs(ws):
    return sorted(run["id"] for run in ws.run("history", "--json").json["runs"])


def in_ledger(ws, statement):
    with closing(sqlite3.connect(ws.folder / "state/ledger.db", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_older_runs_stay_only_if_they_did_something(ws):
    ws.spec()
    for number in range(1, 9):
        if number in (1, 3):
            ws.write(f"{number}.csv", f"id\n{number}\n")
        ws.apply()
    assert runs(ws) == [1, 3, 6, 7, 8]
    assert "3.csv" in ws.run("history", "3").out


def test_of_a_lasting_failure_the_first_and_the_last_report_stay(ws):
    ws.spec(columns={"id": "integer"})
    ws.write("a.csv", "id\nx\n")
    for _ in range(4):
        ws.apply(status=1)
    ws.write("a.csv", "id\n1\n")
    for _ in range(5):
        ws.apply()
    assert runs(ws) == [1, 4, 5, 7, 8, 9]


def test_runs_go_when_they_are_too_old_but_never_the_latest(ws):
    ws.spec()
    for number in range(1, 4):
        ws.write(f"{number}.csv", f"id\n{number}\n")
        ws.apply()
    in_ledger(ws, "UPDATE runs SET started_at = '2001-01-01T00:00:00.000Z'")
    ws.apply()
    assert runs(ws) == [2, 3, 4]
    assert in_ledger(ws, "SELECT path FROM events") == [("2.csv",), ("3.csv",)]
    assert ws.plan().summary["unchanged"] == 3


def test_a_consumed_file_is_known_again_after_its_run_has_gone(ws, monkeypatch):
    monkeypatch.setattr(limits, "DAYS_OF_HISTORY", -2)
    ws.spec(after="delete")
    ws.write("a.csv", "id\n1\n2\n", mtime=1_000_000_000)
    for _ in range(5):
        ws.apply()
    assert (ws.files(), runs(ws)) == ([], [3, 4, 5])
    ws.write("again.csv", "id\n1\n2\n")
    assert [held["duplicate_of"] for held in ws.apply(status=1).json["held"]] == ["a.csv"]


def test_a_run_that_is_still_going_stays_however_many_follow_it(ws):
    ws.spec()
    ws.apply()
    in_ledger(ws, "UPDATE runs SET finished_at = NULL, status = 'unfinished'")
    for _ in range(4):
        ws.apply()
    assert runs(ws) == [1, 3, 4, 5]


def test_a_name_that_is_not_utf8_fails_alone_beside_consumed_files(ws):
    ws.spec(after="delete")
    ws.write("a.csv", "id\n1\n", mtime=1e9)
    ws.apply()
    ws.write("b\udcff.csv", "id\n2\n", mtime=1e9), ws.write("c.csv", "id\n3\n", mtime=1e9)
    assert (ws.apply(status=1).summary, ws.values()) == ({"add": 1, "failed": 1}, ["1", "3"])


def test_a_consumed_version_is_replaced_by_a_later_one_and_outranks_an_earlier(ws):
    ws.spec(after="delete", version_of="${FILE?keep_before('_')}")
    for name, value in (("a_2.csv", 1), ("b_2.csv", 2), ("c_2.csv", 3)):
        ws.write(name, f"id\n{value}\n", mtime=1e9)
    ws.apply()
    ws.write("a_3.csv", "id\n4\n", mtime=1e9), ws.write("b_1.csv", "id\n5\n", mtime=1e9)
    assert (ws.apply().actions, ws.values()) == ([("replace", "a_3.csv")], ["4", "2", "3"])


def test_consumed_files_that_turn_out_to_be_versions_are_found_by_an_idle_plan(ws):
    ws.spec(after="delete")
    ws.write("a_1.csv", "id\n1\n", mtime=1e9), ws.write("a_2.csv", "id\n2\n", mtime=1e9)
    ws.apply()
    ws.spec(after="delete", version_of="${FILE?keep_before('_')}")
    assert [entry["path"] for entry in ws.plan(status=None).json["held"]] == ["a_1.csv"]
