"""`after` and `ready_marker` beside a sender at work, and across kills."""

import itertools
import os
import time
from pathlib import Path

import pytest

from tests.promises.kills import apply_until_step
from tests.workspace import Workspace

ID = {"id": "integer"}
MARKER = {"ready_marker": "${FILE}.done"}
AFTERS = pytest.mark.parametrize("after", ["delete", {"move_to": "done"}], ids=["delete", "move"])


def waiting(outcome):
    return {entry["path"]: entry["reason"] for entry in outcome.json["waiting"]}


def kills(tmp_path, **mapping):
    """For each step of consuming one file, a project whose apply was killed there."""
    for step in itertools.count():
        ws = Workspace(tmp_path / str(step))
        ws.spec(columns=ID, **mapping)
        ws.write("a.csv", "id\n1\n")
        if "ready_marker" in mapping:
            ws.write("a.csv.done", "")
        if not apply_until_step(ws, step):
            assert step >= 2
            return
        yield ws


@pytest.mark.slow
def test_the_next_file_of_a_name_is_new_wherever_a_kill_fell(tmp_path):
    for ws in kills(tmp_path, after="delete", **MARKER):
        if "a.csv" in ws.files():
            ws.apply()
        ws.write("a.csv", "id\n2")
        assert (waiting(ws.apply()), ws.values()) == ({"a.csv": "a.csv.done is not there yet"}, [1])
        ws.append("a.csv", "0\n")
        ws.write("a.csv.done", "")
        ws.apply()
        assert (ws.values(), ws.files()) == ([1, 20], [])


@pytest.mark.slow
def test_the_next_apply_finishes_the_copies_and_the_move_wherever_a_kill_fell(tmp_path):
    for ws in kills(tmp_path, after={"move_to": "done"}, success_dir="ok"):
        assert ws.apply().actions == []
        assert (ws.values(), ws.files(), ws.files("done"), ws.files("ok")) == ([1], [], ["a.csv"], ["a.csv"])


def test_a_kill_does_not_skip_the_copy_of_a_file_that_stays(tmp_path):
    for ws in kills(tmp_path, success_dir="ok"):
        ws.apply()
        assert (ws.values(), ws.files(), ws.files("ok")) == ([1], ["a.csv"], ["a.csv"])


def test_a_file_that_was_set_aside_comes_back_if_its_rows_are_lost(tmp_path):
    ws = next(ws for ws in kills(tmp_path, after="delete") if "a.csv" not in ws.files())
    ws.query("DROP TABLE t")
    ws.apply()
    assert (ws.values(), ws.files()) == ([1], [])


@pytest.mark.parametrize(("folder", "content", "status"), [("success_dir", "id\n1\n", 0), ("error_dir", "id\nx\n", 1)])
def test_a_copy_that_failed_is_made_by_the_next_apply_and_only_once(ws, folder, content, status):
    (ws.folder / "copies").write_text("a file in the folder's place")
    ws.write("a.csv", content)
    ws.spec(columns=ID, **{folder: "copies"})
    assert all("cannot be copied" in ws.apply(status=1).err for _ in range(2))
    (ws.folder / "copies").unlink()
    ws.apply(status=status)
    assert (ws.folder / "copies/a.csv").read_text() == content
    (ws.folder / "copies/a.csv").unlink()
    ws.apply(status=status)
    assert ws.files("copies") == []


def test_a_copy_that_can_no_longer_be_made_is_reported_once(ws):
    (ws.folder / "ok").write_text("a file in the folder's place")
    ws.write("a.csv", "id\n1\n")
    ws.spec(success_dir="ok")
    ws.apply(status=1)
    ws.remove("a.csv")
    assert "has left the source" in ws.apply(status=1).err
    ws.apply()


@pytest.mark.parametrize("written", ["", "id\n1\n", "id\n1\n50"])
@pytest.mark.parametrize("final", [{"after": "delete"}, {"mode": "append"}, {"mode": "snapshot"}])
def test_a_load_that_is_final_waits_for_an_open_writer(ws, final, written):
    ws.spec(columns=ID, **final)
    with (ws.inbox / "a.csv").open("wb", buffering=0) as writer:
        writer.write(written.encode())
        assert (waiting(ws.apply()), ws.values(), ws.files()) == ({"a.csv": "still being written"}, [], ["a.csv"])
        writer.write("id\n1\n50000\n".removeprefix(written).encode())
    ws.apply()
    assert (ws.values(), ws.files()) == ([1, 50000], [] if "after" in final else ["a.csv"])


def test_a_closed_file_is_consumed_at_once_however_it_ends_and_whoever_reads_it(ws):
    with ws.write("a.csv", "id\n1\n50").open():
        ws.spec(columns=ID, after="delete")
        ws.apply()
    assert (ws.values(), ws.files()) == ([1, 50], [])


def test_a_log_that_is_held_open_loads_up_to_its_last_whole_line(ws):
    ws.spec(columns=ID)
    with (ws.inbox / "a.csv").open("wb", buffering=0) as writer:
        for text, values in (("id\n1\n", [1]), ("2\n50", [1, 2]), ("000\n6", [1, 2, 50000])):
            writer.write(text.encode())
            ws.apply()
            assert ws.values() == values
    ws.apply()
    assert ws.values() == [1, 2, 50000, 6]


def test_a_file_that_its_writer_never_closes_loads_after_an_hour_but_stays(ws):
    ws.spec(columns=ID, after="delete")
    with ws.write("a.csv", "id\n1\n", mtime=time.time() - 4000).open("ab", buffering=0) as writer:
        assert ws.plan().json["consumed"] == []
        assert ("may be unfinished" in ws.apply().notes, ws.values(), ws.files()) == (True, [1], ["a.csv"])
        writer.write(b"2\n")
    ws.apply()
    assert (ws.values(), ws.files()) == ([1, 2], [])


@AFTERS
@pytest.mark.parametrize("arrivals", [1, 2])
def test_a_file_that_is_renamed_in_at_the_last_instant_loads(ws, monkeypatch, after, arrivals):
    ws.spec(columns=ID, after=after)
    ws.write("a.csv", "id\n1\n")
    coming = [2, 3][:arrivals]

    def arrive():
        if coming:
            ws.write("next.part", f"id\n{coming.pop(0)}\n").replace(ws.inbox / "a.csv")

    def beside_a_sender(call):
        def wrapper(path, *rest, **options):
            is_contested = Path(path) == ws.inbox / "a.csv"
            if is_contested:
                arrive()
            call(path, *rest, **options)
            if is_contested:
                arrive()

        return wrapper

    for name in ("rename", "unlink"):
        monkeypatch.setattr(os, name, beside_a_sender(getattr(os, name)))
    ws.apply(), ws.apply()
    assert (sorted(ws.values()), ws.files()) == ([1, 2, 3][: arrivals + 1], [])


@pytest.mark.parametrize("name", ["a.csv.part", ".a.csv.Xy12ab", "a.csv.4f2c.partial", "A.CSV.TMP", "a.csv._COPYING_"])
def test_a_raw_mapping_does_not_consume_a_file_under_a_temporary_name(ws, name):
    ws.write(name, "half")
    ws.write("b.bin", "whole")
    ws.declare({"t": {"after": "delete"}}, targets={"warehouse": {"type": "directory", "path": "out"}})
    assert ws.apply().actions == [("add", "b.bin")]
    assert ws.files() == [name]


@pytest.mark.parametrize("marker", ["${FILE}.done", "a.csv.done"])
@pytest.mark.parametrize("half", ["id\n2\n50", "id\n1\n50"], ids=["rewritten", "grown"])
def test_a_marker_vouches_for_one_delivery(ws, marker, half):
    ws.write("a.csv.done", "")
    ws.load("id\n1\n", columns=ID, ready_marker=marker)
    ws.write("a.csv", half)
    assert (waiting(ws.apply()), ws.values()) == ({"a.csv": "a.csv.done is from before this content"}, [1])
    ws.append("a.csv", "000\n")
    (ws.inbox / "a.csv.done").touch()
    ws.apply()
    assert ws.values() == [int(half[3]), 50000]


def test_a_marker_that_was_left_behind_does_not_let_the_next_file_in(ws):
    ws.spec(columns=ID, after="delete", **MARKER)
    ws.write("a.csv.done", "", mtime=time.time() - 3000)
    ws.write("a.csv", "id\n50")
    assert (list(waiting(ws.apply())), ws.values(), ws.files()) == (["a.csv"], [], ["a.csv", "a.csv.done"])


def test_a_marker_that_is_never_renewed_is_a_failure_whose_remedy_works(ws):
    ws.write("a.csv.done", "", mtime=time.time() - 9000)
    ws.write("a.csv", "id\n1\n", mtime=time.time() - 4000)
    ws.spec(columns=ID, **MARKER)
    assert "touch the marker" in ws.apply(status=1).err
    (ws.inbox / "a.csv.done").touch()
    ws.apply()
    assert ws.values() == [1]


@pytest.mark.parametrize("after", ["keep", "delete"])
@pytest.mark.parametrize(
    "names", [("a.csv", "a.csv.done"), ("a.csv.done", "a.csv")], ids=["file first", "marker first"]
)
def test_a_marker_that_is_copied_along_with_its_file_works_in_either_order(ws, names, after):
    ws.spec(columns=ID, after=after, **MARKER)
    for value in (1, 2):
        now = time.time()
        for number, name in enumerate(names):
            ws.write(name, f"id\n{value}\n", mtime=now + number * 20)
        ws.apply()
    assert (ws.values(), ws.files()) == (([1, 2], []) if after == "delete" else ([2], sorted(names)))


def test_an_old_marker_for_the_whole_folder_lets_new_names_in(ws):
    ws.write("READY", "", mtime=0.5e9)
    assert ws.load("id\n1\n", ready_marker="READY") == [("1",)]


def test_a_loaded_file_needs_no_marker_when_it_is_touched(ws):
    ws.write("a.csv.done", "")
    ws.load("id\n1\n", **MARKER)
    ws.remove("a.csv.done")
    (ws.inbox / "a.csv").touch()
    assert ws.apply().summary == {"unchanged": 1}


def test_a_folders_used_marker_lets_in_a_whole_file_but_not_a_cut_one(ws):
    ws.write("_SUCCESS", "")
    ws.load("id\n1\n", columns=ID, after="delete", ready_marker="_SUCCESS")
    ws.write("b.csv", "id\n50")
    ws.write("c.csv", "id\n3\n")
    assert (list(waiting(ws.apply())), ws.values()) == (["b.csv"], [1, 3])
    ws.append("b.csv", "000")
    (ws.inbox / "_SUCCESS").touch()
    ws.apply()
    assert (ws.values(), ws.files()) == ([1, 50000, 3], ["_SUCCESS"])


def test_markers_work_where_the_senders_clock_is_behind(ws):
    ws.spec(columns=ID, after="delete", **MARKER)
    for value in (1, 2):
        ws.write("a.csv.done", "", mtime=time.time() - 301)
        ws.write("a.csv", f"id\n{value}\n", mtime=time.time() - 300)
        ws.apply()
    assert (ws.values(), ws.files()) == ([1, 2], [])


def test_a_file_whose_marker_came_first_waits_for_its_writer(ws):
    ws.spec(columns=ID, **MARKER)
    ws.write("a.csv.done", "", mtime=time.time() - 1)
    with ws.write("a.csv", "id\n1\n").open("a") as writer:
        assert list(waiting(ws.apply())) == ["a.csv"]
        writer.write("2\n")
    ws.apply()
    assert ws.values() == [1, 2]


def test_a_copy_that_fails_does_not_make_the_next_delivery_a_correction(ws):
    (ws.folder / "ok").write_text("a file in the folder's place")
    ws.spec(columns=ID, after="delete", success_dir="ok")
    ws.write("a.csv", "id\n1\n")
    ws.apply(status=1)
    (ws.folder / "ok").unlink()
    ws.write("a.csv", "id\n2\n")
    ws.apply()
    assert (ws.values(), ws.files()) == ([1, 2], [])


def test_an_owed_copy_follows_a_rename(ws):
    (ws.folder / "ok").write_text("a file in the folder's place")
    ws.spec(success_dir="ok")
    ws.write("a.csv", "id\n1\n")
    ws.apply(status=1)
    ws.rename("a.csv", "b.csv")
    ws.apply(status=1)
    (ws.folder / "ok").unlink()
    ws.apply()
    assert ws.files("ok") == ["b.csv"]


def test_deliveries_of_one_size_and_time_each_get_their_copy(ws):
    ws.spec(after="delete", success_dir="ok", on_duplicate="load")
    for value in (1, 1, 2):
        ws.write("a.csv", f"id\n{value}\n", mtime=1e9)
        ws.apply()
    assert [(ws.folder / "ok" / name).read_text() for name in ws.files("ok")] == ["id\n2\n", "id\n1\n"]


def test_mappings_that_are_applied_in_turn_agree_on_what_a_later_file_is(ws):
    ws.declare({"t": {"after": "delete"}, "u": {}})
    ws.write("a.csv", "id\n1\n")
    ws.apply("--only", "t"), ws.apply("--only", "u")
    ws.write("a.csv", "id\n2\n")
    ws.apply()
    assert (ws.values(), ws.values(table="u"), ws.files()) == (["2"], ["2"], [])
