import shutil

import pytest

from tests.workspace import numbered

ID = {"id": "integer"}


@pytest.fixture
def hundred_rows(ws):
    ws.load(numbered(101, 200), columns=ID)


@pytest.mark.parametrize(
    ("content", "held"), [("", True), ("id\n", True), (numbered(1, 49), True), (numbered(1, 50), False)]
)
def test_a_replace_that_removes_most_rows_is_held_while_the_rest_goes_ahead(ws, hundred_rows, content, held):
    ws.write("a.csv", content)
    ws.write("b.csv", "id\n0\n")
    assert (
        ws.plan(status=int(held)).summary
        == ws.apply(status=int(held)).summary
        == {"add": 1, ("replace", "held")[held]: 1}
    )
    assert len(ws.values()) == (101 if held else 51)
    ws.apply("--allow-destroy")
    assert len(ws.values()) == max(0, content.count("\n") - 1) + 1


def test_a_few_rows_may_go_and_the_line_can_be_moved(ws):
    ws.load(numbered(1, 11), columns=ID)
    ws.load("id\n1\n", columns=ID)
    ws.load(numbered(1, 100), columns=ID, max_shrink_percent=10)
    ws.write("a.csv", numbered(1, 85))
    [held] = ws.apply(status=1).json["held"]
    assert (held["old_rows"], held["action"]) == (100, "replace")
    ws.load(numbered(1, 85), columns=ID, max_shrink_percent=20)


@pytest.mark.slow
def test_what_sizes_do_not_show_is_counted_and_rolled_back(ws):
    ws.load(numbered(1, 300_000), columns=ID)
    ws.spec(columns=ID, format={"type": "csv", "stop_at": "^100000$", "footer_pattern": "."})
    assert ws.plan().summary == {"replace": 1}
    assert ws.apply(status=1).summary == ws.plan(status=1).summary == {"held": 1}
    assert len(ws.values()) == 300_000
    ws.spec(columns=ID)
    assert ws.apply().summary == {"unchanged": 1}


def test_a_truncated_log_stays_held_as_it_grows_even_without_the_ledger(ws, hundred_rows):
    ws.write("a.csv", "id\n1\n")
    ws.apply(status=1)
    shutil.rmtree(ws.folder / "state")
    ws.write("a.csv", numbered(1, 500))
    assert ws.apply(status=1).summary == {"held": 1}


@pytest.mark.parametrize("cut", ["", "id\n", numbered(101, 105)])
@pytest.mark.parametrize("whole", [numbered(101, 200), numbered(101, 201), numbered(301, 400)])
def test_a_hold_ends_when_the_file_is_whole_again(ws, hundred_rows, cut, whole):
    ws.write("a.csv", cut)
    ws.apply(status=1)
    ws.write("a.csv", whole)
    ws.apply()
    assert ws.values() == [int(line) for line in whole.split()[1:]]


def test_a_small_file_renamed_over_a_large_one_is_held(ws, hundred_rows):
    ws.load("id\n1\n", "b.csv", columns=ID)
    ws.rename("b.csv", "a.csv")
    assert ws.apply(status=1).summary == {"move": 1, "held": 1}
    assert ws.plan(status=1).summary == {"unchanged": 1, "held": 1}
    ws.write("restored.csv", numbered(101, 200))
    assert ws.apply().summary == {"move": 1, "unchanged": 1}
    assert len(ws.values()) == 101


@pytest.fixture
def hundred_files(ws):
    for number in range(100):
        ws.write(f"{number:03}.csv", f"id\n{number}\n")
    ws.spec(columns=ID, on_missing="delete")
    ws.apply()


@pytest.mark.parametrize("state", ["empty", "missing", "unlistable"])
def test_an_empty_missing_or_unreadable_folder_deletes_nothing(ws, hundred_files, state):
    shutil.rmtree(ws.inbox)
    if state == "empty":
        ws.inbox.mkdir()
    elif state == "unlistable":
        ws.inbox.symlink_to("inbox")
    result = ws.apply(*["--allow-destroy"] * (state != "empty"), status=1)
    assert result.summary == ({"held": 100} if state == "empty" else {})
    assert len(ws.values()) == 100


def test_a_few_deletes_go_ahead_and_a_held_majority_stays_held(ws, hundred_files):
    for number in range(10):
        ws.remove(f"{number:03}.csv")
    assert ws.apply().summary == {"delete": 10, "unchanged": 90}
    for number in range(10, 60):
        ws.remove(f"{number:03}.csv")
    ws.apply(status=1)
    for number in range(100, 200):
        ws.write(f"{number:03}.csv", f"id\n{number}\n")
    ws.apply(status=1)
    assert ws.apply(status=1).summary == {"held": 50, "unchanged": 140}
    assert ws.apply("--allow-destroy").summary == {"delete": 50, "unchanged": 140}


def test_rows_from_a_sources_old_location_are_not_changed_unasked(ws):
    for name, value in (("b", 2), ("c", 3), ("d", 4)):
        ws.write(f"{name}.csv", f"id\n{value}\n")
    ws.load("id\n1\n", columns=ID)
    other = shutil.copytree(ws.inbox, ws.folder / "other")
    (other / "a.csv").write_text("id\n9\n")
    (other / "b.csv").unlink()
    ws.declare({"t": {"columns": ID, "on_missing": "delete"}}, source="other")
    assert ws.apply(status=1).summary == {"held": 2, "unchanged": 2}
    (other / "c.csv").write_text("id\n33\n")
    assert ws.apply(status=1).summary == {"held": 2, "replace": 1, "unchanged": 1}
    assert ws.values() == [1, 2, 33, 4]


def test_initialize_reloads_everything_or_nothing(ws):
    ws.write("b.csv", "id\n2\n")
    ws.load("id\n1\n", columns=ID)
    ws.query("UPDATE t SET id = 0")
    ws.write("c.csv", "id\nx\n")
    result = ws.apply("--initialize", status=1)
    assert (result.summary, len(result.json["left"]), ws.values()) == ({"failed": 1}, 2, [0, 0])
    ws.write("c.csv", "id\n3\n")
    assert ws.apply("--initialize").summary == {"add": 1, "replace": 2}
    assert ws.values() == [1, 2, 3]


def test_initialize_is_held_as_a_whole_if_it_would_drop_rows_for_good(ws):
    ws.write("b.csv", "id\n2\n")
    ws.load("id\n1\n", columns=ID)
    ws.remove("a.csv")
    assert ws.apply("--initialize", status=1).summary == {"held": 2}
    assert ws.values() == [1, 2]
    ws.apply("--initialize", "--allow-destroy")
    assert ws.values() == [2]


def test_a_renamed_mapping_is_held_until_it_adopts_the_rows(ws):
    ws.load("id\n1\n", columns=ID)
    ws.declare({"new": {"table": "t", "columns": ID}})
    result = ws.apply(status=1)
    assert (result.summary, result.json["orphans"][0]["mapping"]) == ({"held": 1}, "t")
    ws.declare({"new": {"columns": ID, "renamed_from": "t"}})
    assert "set table: t" in ws.apply(status=1).err
    ws.declare({"new": {"table": "t", "columns": ID, "renamed_from": "t"}})
    assert ws.apply().summary == {"unchanged": 1}
    assert ws.query("SELECT mapping FROM _reconciler_files") == [("new",)]


def test_only_destroy_removes_an_orphan_and_only_what_it_wrote(ws):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"old": {"table": "t"}, "t": {"on_duplicate": "load"}, "alone": {}})
    ws.apply()
    ws.declare({"t": {}})
    assert '"old" is orphaned' in ws.run("apply", "--auto-approve", "--allow-destroy").out
    assert "--auto-approve" in ws.run("destroy", "old", status=1).err
    assert ws.values() == ["1", "1"]
    ws.run("destroy", "old", "--auto-approve")
    ws.run("destroy", "alone", "--auto-approve")
    assert (ws.values(), ws.warehouse.has("alone"), ws.plan().json["orphans"]) == (["1"], False, [])
    ws.query("INSERT INTO t (id) VALUES ('theirs')")
    ws.run("destroy", "t", "--auto-approve")
    assert ws.values() == ["theirs"]


def test_a_table_that_reconciler_did_not_make_is_refused(ws):
    ws.query("CREATE TABLE T (id, _file_id, _line)")
    ws.query("INSERT INTO T VALUES ('theirs', 1, 1)")
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {}, "u": {}})
    assert "not made by reconciler" in ws.apply("--allow-destroy", status=1).err
    assert (ws.query("SELECT id FROM T"), ws.values(table="u")) == ([("theirs",)], ["1"])


@pytest.mark.parametrize("cut", ["", "id\n"])
def test_a_log_truncated_to_nothing_stays_held_as_it_grows(ws, hundred_rows, cut):
    for content in (cut, numbered(301, 360), numbered(301, 360), numbered(301, 900)):
        ws.write("a.csv", content)
        assert ws.apply(status=1).summary == {"held": 1}


def test_a_short_snapshot_stays_held_as_it_grows(ws):
    ws.load(numbered(1, 100), "1.csv", mode="snapshot")
    for last in (120, 190):
        ws.write("2.csv", numbered(101, last))
        assert ws.apply(status=1).summary == {"held": 1, "ignored": 1}


def test_a_short_snapshot_does_not_hold_a_later_one_that_starts_like_it(ws):
    ws.load(numbered(1, 100), "1.csv", mode="snapshot")
    ws.write("2.csv", numbered(1, 20))
    assert ws.apply(status=1).summary["held"] == 1
    assert len(ws.load(numbered(1, 110), "3.csv", mode="snapshot")) == 110


def test_absences_that_wait_on_an_unread_file_count_towards_the_majority(ws):
    for number in range(1, 11):
        ws.write(f"{number}.csv", numbered(number * 1000, number * 1010))
        ws.write(f"{number}.csv.done", "")
    ws.spec(on_missing="delete", ready_marker="${FILE}.done")
    ws.apply()
    for number in range(1, 7):
        ws.remove(f"{number}.csv")
    ws.write("new.csv", numbered(1000, 1035))
    assert "delete" not in ws.apply(status=1).summary


@pytest.mark.parametrize(
    ("settings", "content"), [({"mode": "snapshot"}, "id\n1\n"), ({"on_duplicate": "skip"}, "id\n2\n")]
)
def test_initialize_loads_a_file_that_a_gone_one_kept_out(ws, settings, content):
    ws.load("id\n2\n", "z.csv", **settings)
    ws.remove("z.csv")
    ws.apply()
    ws.write("a.csv", content)
    ws.apply("--initialize", "--allow-destroy")
    assert ws.values() == [content.split()[1]]


def test_a_gone_files_empty_last_version_is_held_with_its_earlier_ones(ws):
    ws.write("b.csv", numbered(101, 102)), ws.write("c.csv", numbered(103, 104))
    ws.load(numbered(1, 30), mode="accumulate", on_missing="delete")
    ws.write("a.csv", "id\n"), ws.apply()
    ws.remove("a.csv")
    for _ in range(2):
        assert (ws.apply(status=1).summary, len(ws.values())) == ({"held": 2, "unchanged": 2}, 34)
    ws.apply("--allow-destroy")
    assert ws.values() == ["101", "102", "103", "104"]
