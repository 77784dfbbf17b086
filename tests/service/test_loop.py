import json
import shutil
import socket
import subprocess
from datetime import datetime

import pytest

import reconciler
from tests.service.running import eventually, loop
from tests.targets.warehouses import DuckdbWarehouse
from tests.workspace import Workspace, numbered

pytestmark = pytest.mark.slow

ID = {"id": "integer"}


def test_a_mapping_runs_on_its_interval_and_idle_turns_leave_no_history(ws):
    ws.write("a.csv", "id\n1\n")
    ws.spec(columns=ID, schedule="100ms")
    with loop(ws) as events:
        eventually(lambda: events("applied"))
        ws.write(".draft", "id\n2\n")
        ws.rename(".draft", "a.csv")
        eventually(lambda: ws.values() == [2])
    assert len(ws.run("history", "--json").json["runs"]) <= 3


def test_a_mapping_on_cron_says_when_it_will_run(ws):
    ws.spec(schedule="30 2 1 1 *", timezone="Asia/Tokyo")
    with loop(ws) as events:
        [event] = eventually(lambda: events("scheduled"))
    assert event["message"].endswith("-12-31T17:30:00Z.")


def test_a_watched_folder_may_come_late_and_be_replaced(ws):
    ws.spec(columns=ID, watch=True, schedule="1d")
    ws.inbox.rmdir()
    with loop(ws) as events:
        eventually(lambda: events("error"))
        for number, path in enumerate(["a.csv", "deep/er/b.csv", "c.csv"], 1):
            if number == 3:
                shutil.rmtree(ws.inbox)
            ws.write(path, f"id\n{number}\n")
            eventually(lambda number=number: number in ws.values())


def test_a_source_that_hangs_delays_no_other_mapping_of_its_target(ws):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        slow = {"type": "http", "url": f"http://127.0.0.1:{silent.getsockname()[1]}", "timeout": "1h"}
        sources = {"inbox": {"type": "local", "path": "inbox"}, "slow": slow}
        ws.declare({"t": {"watch": True}, "a": {"source": "slow", "files": "a.csv"}}, sources=sources)
        with loop(ws), silent.accept()[0]:
            ws.write("a.csv", "id\n1\n")
            eventually(lambda: ws.values() == ["1"])
            # Nor does the loop keep the ledger to itself.
            ws.apply("--only", "t", "--lock-timeout", "60s")


def test_a_mapping_that_outlasts_its_interval_never_overlaps_itself(ws):
    (marks := ws.folder / "marks").touch()
    command = ["sh", "-c", "printf '(' >> marks; sleep 0.3; printf ')' >> marks; echo a.csv"]
    ws.write("a.csv", "id\n1\n")
    ws.spec(files="${ITEM}", items={"command": command}, schedule="100ms", watch=True)
    with loop(ws):
        eventually(lambda: len(marks.read_text()) >= 8)
    assert marks.read_text().startswith("()" * 4)


def test_a_failing_mapping_backs_off_and_fails_a_bounded_run(ws):
    attempts = ws.folder / "attempts"
    items = {"command": ["sh", "-c", f"echo >> {attempts}; false"]}
    ws.declare({"t": {"files": "${ITEM}", "items": items, "schedule": "100ms"}})
    shown = ws.run("run", "--for", "2s", status=1)
    assert (len(attempts.read_text()) in (1, 2), shown.err.count(" error "), shown.out) == (True, 1, "")


def test_edited_specs_are_picked_up_and_invalid_ones_reported(ws):
    ws.write("a.csv", "id\n1\n")
    ws.spec(schedule="100ms")
    with loop(ws) as events:
        eventually(lambda: events("applied"))
        ws.write_spec("mappings: {t: {sorce: x}}", "more.yaml")
        assert "specs/more.yaml:1" in eventually(lambda: events("invalid_specs"))[-1]["message"]
        ws.write("b.csv", "id\n2\n")
        eventually(lambda: ws.values() == ["1", "2"])
        ws.write_spec("mappings: {u: {source: inbox, target: warehouse, settle: 0}}", "more.yaml")
        eventually(lambda: ws.values(table="u") == ["1", "2"])


def test_included_files_and_the_lists_of_for_each_are_watched(ws):
    ws.write("a.csv", "id\n1\n")
    (ws.folder / "specs/feeds/north").mkdir(parents=True)
    (ws.folder / "names.txt").write_text("u\n")
    ws.write_spec("lists: {names: {file: names.txt}}", "feeds/lists.yaml")
    ws.declare({"t": {}}, include="feeds/**")
    with loop(ws):
        mapping = "mappings: {'${each}': {for_each: names, source: inbox, target: warehouse, settle: 0}}"
        ws.write_spec(mapping, "feeds/north/more.yaml")
        eventually(lambda: ws.values(table="u"))
        (ws.folder / "names.txt").write_text("u\nv\n")
        eventually(lambda: ws.values(table="v"))


def test_a_newly_included_file_is_read_once_it_is_mended(ws):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {}})
    (more := ws.folder / "more.yaml").write_text("mappings: [")
    with loop(ws) as events:
        ws.declare({"t": {}}, include="../more.yaml")
        eventually(lambda: any("more.yaml" in json.dumps(event) for event in events("invalid_specs")))
        more.write_text("mappings: {u: {source: inbox, target: warehouse, settle: 0}}")
        eventually(lambda: ws.values(table="u"))


def test_mappings_that_share_a_folder_share_its_watcher(ws):
    """Linux allows a user 128 watchers by default."""
    ws.declare({name: {"files": f"{name}.csv", "watch": True, "schedule": "1d"} for name in "abc"})
    with loop(ws) as events:
        for name in "abc":
            ws.write(f"{name}.csv", "id\n1\n")
            eventually(lambda name=name: ws.values(table=name))
        opened = subprocess.run(["ls", "-l", f"/proc/{events.pid}/fd"], capture_output=True, text=True, check=False)
        assert opened.stdout.count("inotify") == 1


def test_a_new_order_of_columns_is_picked_up(ws):
    ws.write("a.csv", "1,2\n")
    settings = {"format": {"type": "csv", "header": False}, "schedule": "100ms"}
    ws.spec(columns={"x": "integer", "y": "integer"}, **settings)
    with loop(ws):
        eventually(lambda: ws.rows("x, y") == [(1, 2)])
        ws.spec(columns={"y": "integer", "x": "integer"}, **settings)
        eventually(lambda: ws.rows("x, y") == [(2, 1)])


def test_holds_stay_held(ws):
    ws.load(numbered(1, 100))
    ws.write("a.csv", "id\n")
    ws.spec(watch=True)
    with loop(ws) as events:
        eventually(lambda: events("held"))
        ws.write("b.csv", "id\n0\n")
        eventually(lambda: len(ws.values()) == 101)


def test_cron_with_seconds_runs(ws):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {"schedule": "* * * * * ?"}, "never": {"schedule": "0 0 29 2 *"}})
    with loop(ws):
        eventually(lambda: ws.values() == ["1"])
    assert ws.values(table="never") == []


@pytest.mark.parametrize(
    ("schedule", "following"),
    [
        ("90m", "2024-03-30T13:30:00Z"),
        ("0 6 * * *", "2024-03-31T04:00:00Z"),
        ("30 2 * * *", "2024-03-31T01:00:00Z"),
        ("15 0 14 * * MON", "2024-04-01T12:00:15Z"),
        ({"cron": "@daily", "timezone": "Asia/Tokyo"}, "2024-03-30T15:00:00Z"),
    ],
)
def test_schedules_over_a_clock_change(ws, schedule, following):
    ws.spec(schedule=schedule, timezone="Europe/Berlin")
    mapping = reconciler.load_project(ws.folder).spec.mappings["t"]
    noon = datetime.fromisoformat("2024-03-30T12:00:00Z")
    assert mapping.schedule.next_after(noon, mapping.timezone) == datetime.fromisoformat(following)


def test_a_random_field_differs_between_mappings_and_holds_across_restarts(ws):
    ws.declare({name: {"schedule": "R R R 1 1 ?"} for name in "tuv"})

    def turns():
        with loop(ws) as events:
            eventually(lambda: len(events("scheduled")) >= 3)
            return {event["mapping"]: event["message"] for event in events("scheduled")}

    first = turns()
    assert len(set(first.values())) == 3
    assert all("-01-01T" in message for message in first.values())
    assert turns() == first


@pytest.mark.parametrize("schedule", ["0s", "0 0 R * *", "soon", "61 * * * *", "0 0 30 2 *", "5 minutes"])
def test_a_bad_schedule_is_refused(ws, schedule):
    ws.spec(schedule=schedule)
    assert "schedule" in ws.run("validate", status=1).err


@pytest.mark.parametrize("consumer", ["t", "strict"])
def test_a_file_that_one_mapping_fails_on_is_corrected_in_the_other(ws, consumer):
    mappings = {"t": {"watch": True}, "strict": {"watch": True, "columns": ID}}
    mappings[consumer]["after"] = "delete"
    ws.declare(mappings)
    ws.write("a.csv", "id\n1\nbad\n")
    with loop(ws) as events:
        eventually(lambda: len(events("applied")) > 1)
        ws.write(".draft", "id\n1\n2\n")
        ws.rename(".draft", "a.csv")
        eventually(lambda: not ws.files())
    assert (ws.values(), ws.values(table="strict")) == (["1", "2"], [1, 2])


def test_mappings_share_a_duckdb_file(tmp_path):
    ws = Workspace(tmp_path, DuckdbWarehouse)
    ws.declare({name: {"schedule": "100ms", "columns": ID} for name in "tuv"})
    with loop(ws) as events:
        for number in range(1, 6):
            ws.write(".draft", f"id\n{number}\n")
            ws.rename(".draft", f"{number}.csv")
            eventually(lambda n=number: events("error") or sum(e["summary"]["add"] for e in events("applied")) == 3 * n)
        assert events("error") == []
    assert ws.values(table="v") == [1, 2, 3, 4, 5]
