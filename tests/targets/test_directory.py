"""Raw copies, and parsed rows as CSV and JSON Lines."""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.targets.storage.local import LocalStorage
from tests.targets.file_warehouses import CopyFolder
from tests.workspace import Workspace


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path, CopyFolder)


@pytest.fixture
def out(ws):
    return ws.warehouse.path


def deliver(ws, files, /, status=0, **mapping):
    for path, content in files.items():
        ws.write(path, content)
    ws.spec(**mapping)
    return ws.apply(status=status)


def faults(result):
    return {failed["path"]: failed["reason"] for failed in result.json["failed"]}


def test_copies_keep_their_paths_bytes_and_mtimes(ws, out):
    files = {"a.bin": bytes(range(256)), "d/e/empty": b"", "large.gz": os.urandom(9 << 20)}
    for path, content in files.items():
        ws.write(path, content, mtime=1_600_000_000)
    ws.spec(target_path="in/here")
    assert ws.apply().summary == {"add": 3}
    assert {path: (out / "in/here" / path).read_bytes() for path in files} == files
    assert {(out / "in/here" / path).stat().st_mtime for path in files} == {1_600_000_000}
    assert ws.warehouse.records("staging") == []


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(file):
    return file.stat().st_mode & 0o777


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("mapping", [{}, {"write_as": "csv"}])
def test_no_copy_is_more_readable_than_its_original(ws, out, mapping):
    modes = {"private.csv": 0o600, "group.csv": 0o640, "public.csv": 0o644, "large.csv": 0o400, "open.csv": 0o777}
    for name, mode in modes.items():
        ws.write(name, f"id\n{name}\n" + f"{'x' * 999}\n" * (9000 if name == "large.csv" else 0)).chmod(mode)
    deliver(ws, {}, **mapping)
    ws.append("private.csv", "2\n")
    ws.apply()
    assert {name: mode_of(out / name) for name in modes} == modes | {"large.csv": 0o600, "open.csv": 0o644}


@pytest.mark.usefixtures("usual_umask")
def test_staged_files_and_rejects_are_as_private_as_the_original(ws, out, monkeypatch):
    staged, flush = set(), LocalStorage.flush

    def look(storage):
        staged.update(mode_of(file) for file in out.glob("_reconciler/staging/*") if not file.suffix)
        flush(storage)

    monkeypatch.setattr(LocalStorage, "flush", look)
    ws.write("a.csv", "id\n1\nbad\n").chmod(0o600)
    deliver(ws, {}, columns={"id": "integer"}, on_bad_row="reject")
    assert (staged, [mode_of(file) for file in out.glob("_reconciler/rejects/*")]) == ({0o600}, [0o600])


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("target", "written"), [({"keep_permissions": False}, "a.csv"), ({"type": "parquet"}, "t/part-000001.parquet")]
)
def test_the_umask_alone_decides_for_a_dataset_or_when_asked(ws, out, target, written):
    ws.warehouse.spec |= target
    ws.write("a.csv", "id\n1\n").chmod(0o600)
    deliver(ws, {})
    assert mode_of(out / written) == 0o644


def test_copying_does_not_import_arrow(ws):
    ws.write("a.csv", "1")
    ws.spec()
    script = "import sys; from reconciler import cli; cli.run(['apply', '--auto-approve']); print(list(sys.modules))"
    modules = subprocess.run([sys.executable, "-c", script], cwd=ws.folder, capture_output=True, text=True).stdout
    assert ("'pyarrow'" in modules, "'reconciler'" in modules, ws.warehouse.copies()) == (False, True, {"a.csv": "1"})


def test_going_from_rows_to_a_raw_copy_is_no_loss(ws):
    ws.write("a.csv", content := "id\n" + "1\n" * 30)
    for keys in ({"write_as": "jsonl"}, {}):
        ws.spec(**keys)
        ws.apply()
    assert ws.warehouse.copies() == {"a.csv": content}


def test_odd_names_are_copied_as_they_are(ws):
    names = ["a b;$(x)'.csv", " #100%.csv", "日本語 [1].csv", "-rf", "a\\b", "line\nbreak", ".hidden", "é" * 127, "x:y"]
    deliver(ws, {name: name for name in names})
    assert ws.warehouse.copies() == {name: name for name in names}
    shutil.rmtree(ws.folder / "state")
    assert ws.plan().summary == {"unchanged": len(names)}


def test_a_name_that_cannot_be_had_fails_only_its_file(ws):
    result = deliver(ws, {"_Reconciler/log/000000000009.json": "{}", "ok": "1"}, status=1)
    assert (list(faults(result).values()), ws.warehouse.copies()) == (
        ['"_Reconciler/log/000000000009.json" would be among the target\'s own records.'],
        {"ok": "1"},
    )
    result = deliver(ws, {"x" * 254: "id\n1\n"}, status=1, files="x*", format="csv")
    assert "too long" in faults(result)["x" * 254]


@pytest.mark.parametrize("folder", ["../up", "/etc", "a/../..", "_reconciler/x"])
def test_a_target_path_stays_inside(ws, folder):
    ws.spec(target_path=folder)
    assert "target_path" in ws.run("validate", status=1).err


def test_neither_a_placeholder_nor_a_link_leads_outside(ws, out):
    (ws.folder / "elsewhere").mkdir()
    out.mkdir()
    (out / "link").symlink_to("../elsewhere")
    files = {".._a": "1", "link_b": "2", "fine_c": "3"}
    result = deliver(ws, files, status=1, target_path="${FILE?keep_before('_')}")
    assert (sorted(faults(result)), ws.files("elsewhere")) == ([".._a", "link_b"], [])
    assert ws.warehouse.copies() == {"fine/fine_c": "3"}


def test_a_new_target_path_moves_the_copies(ws, out):
    deliver(ws, {"a": "1"}, target_path="old")
    deliver(ws, {}, target_path="new")
    assert (ws.warehouse.copies(), (out / "old").exists()) == ({"new/a": "1"}, False)


def test_renames_write_nothing_again(ws, out):
    deliver(ws, {"a": "1", "b": "2", "c": "3"})
    inodes = [(out / name).stat().st_ino for name in "abc"]
    for old, new in (("a", "x"), ("b", "a"), ("x", "b"), ("c", "x")):
        ws.rename(old, new)
    (ws.inbox / "c").mkdir()
    ws.rename("x", "c/d")
    assert ws.apply().summary == {"move": 3}
    assert [(out / name).stat().st_ino for name in ("b", "a", "c/d")] == inodes


def test_what_reconciler_did_not_write_is_left_alone(ws, out):
    (out / "folder").mkdir(parents=True)
    (out / "a").write_text("theirs")
    (out / "d").write_text("theirs")
    (out / "link").symlink_to("nowhere")
    result = deliver(ws, {"a": "1", "folder": "2", "d/e": "3", "link": "4", "ok": "5"}, status=1, after="delete")
    assert sorted(faults(result)) == ws.files() == ["a", "d/e", "folder", "link"]
    assert ws.warehouse.copies() == {"a": "theirs", "d": "theirs", "ok": "5"}
    (out / "a").unlink()
    ws.apply(status=1)
    assert ws.warehouse.copies()["a"] == "1"


def test_a_copy_that_someone_changed_is_not_replaced_moved_or_removed(ws, out):
    deliver(ws, {name: name for name in "abcde"}, on_missing="delete")
    for name in "abc":
        (out / name).write_text("edited")
    ws.rename("b", "z")
    ws.remove("c")
    result = deliver(ws, {"a": "new a", "d": "new d"}, status=1, on_missing="delete")
    assert faults(result) == {"a": '"a" in the target has been changed since reconciler wrote it, so it is left alone.'}
    ws.apply(status=1)
    assert ws.warehouse.copies() == dict.fromkeys("abc", "edited") | {"d": "new d", "e": "e", "z": "b"}
    assert '"a" was changed by someone else, and is left alone' in ws.run("destroy", "t", "--auto-approve").out
    assert ws.warehouse.copies() == dict.fromkeys("abc", "edited")


def test_a_rename_onto_a_foreign_file_waits(ws, out):
    deliver(ws, {"a": "1"})
    (out / "b").write_text("theirs")
    ws.rename("a", "b")
    assert (list(faults(ws.apply(status=1))), ws.warehouse.copies()) == (["b"], {"a": "1", "b": "theirs"})
    (out / "b").unlink()
    ws.apply()
    assert ws.warehouse.copies() == {"b": "1"}


def test_a_rename_that_cannot_be_made_stops_no_other(ws, out):
    deliver(ws, {"a": "1", "b": "2"})
    (out / "d").write_text("theirs")
    (ws.inbox / "d").mkdir()
    ws.rename("a", "d/a")
    ws.rename("b", "c")
    ws.apply()
    assert (list(faults(ws.apply(status=1))), ws.warehouse.copies()) == (["d/a"], {"a.1": "1", "c": "2", "d": "theirs"})
    (out / "d").unlink()
    ws.apply()
    assert ws.warehouse.copies() == {"d/a": "1", "c": "2"}


def test_a_copy_that_a_consumer_took_is_not_made_again(ws, out):
    deliver(ws, {"a": "1", "b": "2"})
    for name in "ab":
        (out / name).unlink()
    ws.rename("b", "c")
    assert (ws.apply().summary, ws.warehouse.copies()) == ({"move": 1, "unchanged": 1}, {})
    deliver(ws, {"a": "3"})
    ws.apply("--reload", "c")
    assert ws.warehouse.copies() == {"a": "3", "c": "2"}


def test_two_inputs_with_one_destination_both_fail(ws):
    result = deliver(ws, {"a.csv": "id\n1\n", "a.json": '[{"id": 2}]', "b.csv": "id\n3\n"}, status=1, write_as="csv")
    assert (sorted(faults(result)), ws.warehouse.copies()) == (["a.csv", "a.json"], {"b.csv": "id\n3\n"})
    assert "more than one file" in faults(deliver(ws, {"b.json": "[]"}, status=1, write_as="csv"))["b.json"]
    assert ws.warehouse.copies() == {"b.csv": "id\n3\n"}


@pytest.mark.parametrize("mapping", [{"after": "delete"}, {"mode": "accumulate"}])
def test_earlier_versions_move_aside(ws, out, mapping):
    out.mkdir()
    (out / "a.2.csv.gz").write_text("theirs")
    for version in "xyz":
        deliver(ws, {"a.csv.gz": version}, **mapping)
    assert ws.warehouse.copies() == {"a.1.csv.gz": "x", "a.2.csv.gz": "theirs", "a.3.csv.gz": "y", "a.csv.gz": "z"}
    deliver(ws, {"a.1.csv.gz": "own"}, **mapping)
    assert (ws.warehouse.copies()["a.1.csv.gz"], ws.warehouse.copies()["a.4.csv.gz"]) == ("own", "x")
    ws.run("destroy", "t", "--auto-approve")
    assert ws.warehouse.copies() == {"a.2.csv.gz": "theirs"}


def test_an_emptied_file_is_held(ws):
    deliver(ws, {"a": "1"})
    assert (deliver(ws, {"a": ""}, status=1).summary, ws.warehouse.copies()) == ({"held": 1}, {"a": "1"})


def test_a_target_inside_its_source_is_not_copied(ws):
    ws.warehouse.spec["path"] = "inbox/out"
    deliver(ws, {"a": "1"})
    assert ws.apply().summary == {"unchanged": 1}


PATHS = st.sampled_from(["a", "b", "a.1", "d/a", "d/e/f"])
EVENTS = st.one_of(
    st.tuples(st.just("write"), PATHS, st.sampled_from(["x", "xy", "z", "other"])),
    st.tuples(st.sampled_from(["rename", "swap", "remove", "forget"]), PATHS, PATHS),
)


@settings(max_examples=settings().max_examples // 6)
@given(st.lists(st.lists(EVENTS, min_size=1, max_size=4), min_size=2, max_size=5), st.booleans())
def test_any_history_leaves_a_mirror_or_every_version(history, consumes):
    with tempfile.TemporaryDirectory() as folder:
        ws, files, versions = Workspace(folder, CopyFolder), {"a": "x", "b": "z"}, []
        ws.spec(**{"after": "delete"} if consumes else {"on_missing": "delete"})
        for events in history:
            for event, one, other in events:
                if event == "write":
                    files[one] = other
                elif event == "forget":
                    shutil.rmtree(ws.folder / "state", ignore_errors=True)
                elif event == "swap" and {one, other} <= files.keys():
                    files[one], files[other] = files[other], files[one]
                elif (content := files.pop(one, None)) and event != "remove":
                    files[other] = content
            for path in set(ws.files()) - files.keys():
                ws.remove(path)
            for path, content in files.items():
                ws.write(path, content)
            ws.apply("--allow-destroy")
            copies = ws.warehouse.copies()
            if consumes:
                versions += files.values()
                assert (sorted(copies.values()), files.items() <= copies.items()) == (sorted(versions), True)
                files = {}
            else:
                assert copies == files


def test_rows_go_out_as_csv_under_a_new_extension(ws):
    files = {"d/a.jsonl": '{"id": 1, "at": "2024-01-02 03:04", "n": "1.5"}\n', "none.tsv": "id\tat\tn\n"}
    deliver(ws, files, columns={"id": "integer", "at": "timestamp", "n": "decimal(5,2)"})
    assert ws.warehouse.copies() == {"d/a.csv": "id,at,n\n1,2024-01-02T03:04:00Z,1.50\n", "none.csv": "id,at,n\n"}


def test_rows_go_out_as_json_lines_and_grow(ws):
    mapping = {"write_as": "jsonl", "columns": {"n": "decimal(5,2)", "tags": "json"}}
    deliver(ws, {"a.csv": 'n,tags\n1.5,"[1]"\n'}, **mapping)
    ws.append("a.csv", ",{}\n")
    assert ws.apply().summary == {"extend": 1}
    assert ws.warehouse.copies() == {"a.jsonl": '{"n":1.50,"tags":[1]}\n{"n":null,"tags":{}}\n'}


def test_a_file_with_only_a_header_keeps_its_own_whatever_is_loaded_with_it(ws, out):
    deliver(ws, {"a.csv": "x,y\n1,2\n", "b.csv": "p,q\n", "c.csv": "z\n3\n", "d.csv": ""}, write_as="csv")
    assert ws.warehouse.copies() == {"a.csv": "x,y\n1,2\n", "b.csv": "p,q\n", "c.csv": "z\n3\n", "d.csv": ""}


def test_a_column_that_comes_late_is_in_the_header_and_in_every_row(ws, out):
    records = [{"a": f'two\n"lines", {n}', "pad": "x" * 500} for n in range(20_000)] + [{"late": "1"}]
    deliver(ws, {"a.jsonl": "".join(json.dumps(record) + "\n" for record in records)}, write_as="csv")
    ws.append("a.jsonl", '{"later": "2", "a": "z"}\n')
    assert ws.apply().summary == {"extend": 1}
    with (out / "a.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    blank = dict.fromkeys(["a", "pad", "late", "later"], "")
    assert rows == [blank | record for record in [*records, {"later": "2", "a": "z"}]]
    assert ws.warehouse.records("staging") == []


def test_growth_after_a_consumer_took_the_copy_delivers_the_new_rows(ws, out):
    deliver(ws, {"a.csv": "id\n1\n"}, write_as="csv")
    (out / "a.csv").unlink()
    ws.append("a.csv", "2\n")
    assert "only the new rows" in ws.apply().notes
    assert ws.warehouse.copies() == {"a.csv": "id\n2\n"}
    (out / "a.csv").write_text("edited")
    ws.append("a.csv", "3\n")
    assert (list(faults(ws.apply(status=1))), ws.warehouse.copies()) == (["a.csv"], {"a.csv": "edited"})


def test_drift_finds_removed_and_altered_copies_and_repair_mends_them(ws, out):
    files = {"a": "1", "b": "2", "c": "3", "d": "4"}
    deliver(ws, files)
    (out / "a").unlink()
    (out / "b").write_text("x")
    (out / "c").write_text("longer")
    (out / "theirs").write_text("x")
    found = [(finding["path"], finding["kind"]) for finding in ws.run("drift", "--json").json["findings"]]
    assert found == [("a", "copy_removed"), ("b", "copy_altered"), ("c", "copy_altered")]
    assert ws.apply("--repair").summary == {"replace": 3, "unchanged": 1}
    assert (ws.warehouse.copies(), ws.run("drift", "--json").json["findings"]) == (files | {"theirs": "x"}, [])


def test_after_spares_a_file_whose_copy_is_damaged(ws, out):
    files = {"a": "1", "b": "2", "c": "3"}
    deliver(ws, files)
    (out / "a").write_text("x")
    (out / "b").unlink()
    ws.spec(after="delete")
    assert ("--repair" in ws.apply().notes, ws.files()) == (True, ["a", "b"])
    ws.apply("--repair")
    assert (ws.files(), ws.warehouse.copies()) == ([], files)


def test_repair_of_an_altered_copy_whose_file_changed_places(ws, out):
    deliver(ws, {"d": "first", "e": "second"})
    (out / "d").write_text("edited")
    ws.rename("d", "x"), ws.rename("e", "d"), ws.rename("x", "e")
    ws.apply("--repair")
    assert (ws.warehouse.copies(), ws.run("drift", "--json").json["findings"]) == ({"d": "second", "e": "first"}, [])


def test_a_copy_that_has_only_the_tail_is_drift(ws, out):
    deliver(ws, {"a.csv": "id\n1\n"}, write_as="csv")
    (out / "a.csv").unlink()
    for row in "23":
        ws.append("a.csv", f"{row}\n")
        ws.apply()
        assert [finding["kind"] for finding in ws.run("drift", "--json").json["findings"]] == ["copy_removed"]
    ws.apply("--repair")
    assert (ws.warehouse.copies(), ws.run("drift", "--json").json["findings"]) == ({"a.csv": "id\n1\n2\n3\n"}, [])


def test_a_target_can_be_another_mappings_source_but_not_feed_its_own(ws):
    ws.write("a", "1")
    sources = {name: {"type": "local", "path": name} for name in ("inbox", "out")}
    targets = {"warehouse": ws.warehouse.spec, "next": {"type": "directory", "path": "next"}}
    ws.declare({"t": {}, "u": {"source": "out", "target": "next", "after": "delete"}}, sources=sources, targets=targets)
    assert [ws.apply().actions for _ in range(3)] == [[("add", "a")], [("add", "a")], []]
    ws.declare({"t": {"target_path": "bak"}}, targets={"warehouse": {"type": "directory", "path": "inbox"}})
    assert "would be in the source" in ws.apply(status=1).json["failed"][0]["reason"]
