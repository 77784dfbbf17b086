"""The log that both file targets keep, and commits that are cut short."""

import itertools
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reconciler
from reconciler.errors import TargetError
from reconciler.targets.files.lease import Lease
from reconciler.targets.storage.local import LocalStorage
from tests.targets.families import TABLES, families, in_jsonl
from tests.targets.file_warehouses import CopyFolder, CsvFolderWarehouse, ParquetWarehouse
from tests.workspace import Workspace

WRITES = ("create", "writer", "write", "rename", "delete", "prune", "flush")
NAMES = ("X", "Y", "Z")
MIRRORS = st.dictionaries(st.sampled_from(NAMES), st.sampled_from("123"))


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path, CopyFolder)


@pytest.fixture(autouse=True)
def no_flushing(monkeypatch):
    """A process that dies loses nothing that it wrote, and these tests commit hundreds of times."""
    monkeypatch.setattr(LocalStorage, "flush", lambda _: None)


@contextmanager
def dying_after(calls):
    """From then on nothing more reaches the folder, as after a kill, but without the time to start a process."""
    made = itertools.count()

    def mortal(method):
        def call(*arguments):
            if next(made) >= calls:
                raise TargetError("dead.")
            return method(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in WRITES:
            patch.setattr(LocalStorage, name, mortal(getattr(LocalStorage, name)))
        yield


def at_every_step(ws):
    """Gives the project after an apply that died at each step in turn, and another that died while recovering."""
    saved = shutil.copytree(ws.folder, ws.folder.with_name(f"{ws.folder.name}-saved"))
    for calls in itertools.count():
        with dying_after(calls):
            if ws.apply(status=None).status == 0:
                break
        before = {name: (ws.folder / "out" / name).read_bytes() for name in ws.files("out")}
        ws.plan()
        assert before == {name: (ws.folder / "out" / name).read_bytes() for name in ws.files("out")}
        yield False
        with dying_after(calls % 4):
            ws.apply(status=None)
        ws.apply()
        assert not ws.files("out/_reconciler/staging")
        yield True
        shutil.rmtree(ws.folder)
        shutil.copytree(saved, ws.folder)
    assert calls > 10


@pytest.mark.slow
def test_a_mirror_recovers_from_a_death_at_any_step(ws):
    old = {"a": "1", "b": "2", "changed": "3", "d/gone": "4", "same": "5"}
    new = {"a": "2", "b": "1", "changed": "6", "e/new": "7", "same": "5"}
    ws.spec(on_missing="delete")
    for path, content in old.items():
        ws.write(path, content)
    ws.apply()
    ws.remove("d/gone")
    for path, content in new.items():
        ws.write(path, content)
    for recovered in at_every_step(ws):
        copies = ws.warehouse.copies()
        assert copies == new if recovered else copies.items() <= old.items() | new.items()


@pytest.mark.slow
@pytest.mark.parametrize("warehouse", [ParquetWarehouse, CsvFolderWarehouse])
def test_no_parent_is_without_its_children_after_a_death_at_any_step(tmp_path, warehouse):
    ws = Workspace(tmp_path / "project", warehouse)
    ws.spec(tables=TABLES, on_missing="delete")
    old = {"a": {1: [10], 2: [20]}, "c": {4: [40]}, "d": {5: [50]}}
    # In a only children change, so the parents' new file has the hash of the old.
    new = {"a": {1: [11], 2: [21]}, "c": {4: [40], 7: [70]}, "moved": {5: [50]}}
    for files in (old, new):
        ws.apply()
        shutil.rmtree(ws.inbox)
        for name, own in files.items():
            ws.write(f"{name}.jsonl", in_jsonl(own))
    before, after = ({k: v for own in files.values() for k, v in own.items()} for files in (old, new))
    for recovered in at_every_step(ws):
        seen = families(ws, may_have_orphans=not recovered)
        assert seen == after if recovered else all(v in (before.get(k), after.get(k)) for k, v in seen.items())


@pytest.mark.slow
def test_no_version_is_lost_or_doubled_when_all_have_one_content(ws):
    ws.spec(after="delete")
    ws.write("a.csv", "same")
    ws.apply()
    ws.write("a.csv", "same")
    for recovered in at_every_step(ws):
        if recovered:
            assert (ws.warehouse.copies(), ws.files()) == ({"a.csv": "same", "a.1.csv": "same"}, [])


@pytest.mark.slow
def test_a_dataset_recovers_from_a_death_at_any_step_of_a_change_of_schema(tmp_path):
    ws = Workspace(tmp_path, ParquetWarehouse)
    ws.write("b.csv", "k,id\nx,2\ny,3\n")
    ws.load("k,id\nx,1\n", columns={"k": "text", "id": "integer"}, partition_by="k", on_bad_row="reject")
    ws.write("a.csv", "k,id,new\nz,4,n\nz,bad,\n")
    for recovered in at_every_step(ws):
        assert [reject["value"] for reject in ws.run("rejects", "--json").json["rejects"]] in (["bad"], [])
        if recovered:
            assert ws.rows("k, id, new") == [("z", 4, "n"), ("x", 2, None), ("y", 3, None)]
            assert len(ws.run("rejects", "--json").json["rejects"]) == 1


def kill_at_the_first_rename(ws):
    script = """if True:
        import os, signal
        from reconciler import cli
        from reconciler.targets.storage.local import LocalStorage
        LocalStorage.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        cli.run(["apply", "--auto-approve"])"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ws.folder).returncode == -signal.SIGKILL


def test_recovery_does_not_overwrite_what_came_meanwhile(ws):
    ws.spec(after="delete")
    ws.write("a", "1")
    kill_at_the_first_rename(ws)
    (ws.folder / "out/a").write_text("theirs")
    assert 'has yet to write "a"' in ws.apply(status=1).err
    assert (ws.warehouse.copies(), ws.files()) == ({"a": "theirs"}, ["a"])
    (ws.folder / "out/a").unlink()
    ws.apply()
    assert (ws.warehouse.copies(), ws.files()) == ({"a": "1"}, [])


@contextmanager
def guarding(*parts):
    """No file can be put at, or taken from, a path that has one of these in it."""

    def guarded(method):
        def call(storage, *paths):
            if any(part in path for part in parts for path in paths):
                raise TargetError("permission denied.")
            return method(storage, *paths)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "delete"):
            patch.setattr(LocalStorage, name, guarded(getattr(LocalStorage, name)))
        yield


def errors(result):
    return {mapping["name"]: mapping["error"] for mapping in result.json["mappings"] if mapping.get("error")}


class TestAStepThatKeepsFailing:
    def test_it_is_reported_and_stops_no_other_file_or_mapping(self, ws):
        ws.declare({"t": {"files": "*.a"}, "u": {"files": "*.b"}})
        with guarding("stuck"):
            for name in ("stuck.a", "y.a"):
                ws.write(name, name)
            assert 'has yet to write "stuck.a" in the target: permission denied' in errors(ws.apply(status=1))["t"]
            for name in ("z.a", "z.b"):
                ws.write(name, name)
            assert list(errors(ws.apply(status=1))) == ["t"]
            assert sorted(ws.warehouse.copies()) == ["y.a", "z.a", "z.b"]
            assert "stuck.a" in ws.run("drift", status=None).out
            assert list(errors(ws.apply("--initialize", status=1))) == ["t"]
        ws.apply()
        assert ws.warehouse.copies() == {name: name for name in ("stuck.a", "y.a", "z.a", "z.b")}
        assert ws.warehouse.records("staging") == []

    def test_its_file_is_not_counted_as_delivered_or_consumed(self, ws):
        ws.spec(after="delete")
        for name in ("stuck", "z"):
            ws.write(name, name)
        with guarding("stuck"):
            assert (ws.apply(status=1).summary, ws.files()) == ({"add": 1, "failed": 1}, ["stuck"])
            ws.apply(status=1)
            assert ws.files() == ["stuck"]
        ws.apply()
        assert (ws.warehouse.copies(), ws.files()) == ({"stuck": "stuck", "z": "z"}, [])

    def test_destroy_ends_it(self, ws):
        ws.spec()
        for name in ("stuck", "z"):
            ws.write(name, name)
        with guarding("stuck"):
            ws.apply(status=1)
            ws.run("destroy", "t", "--auto-approve")
            ws.remove("stuck")
            ws.apply()
        assert (ws.warehouse.copies(), ws.warehouse.records("staging")) == ({"z": "z"}, [])

    def test_a_removal_is_reported_to_its_own_mapping_until_it_is_done(self, ws):
        ws.declare({"t": {"files": "*.a", "on_missing": "delete"}, "u": {"files": "*.b"}})
        for name in ("stuck.a", "z.a"):
            ws.write(name, name)
        ws.apply()
        ws.remove("stuck.a")
        with guarding("stuck"):
            for name in ("1.b", "2.b"):
                ws.write(name, name)
                [(mapping, error)] = errors(ws.apply(status=1)).items()
                assert (mapping, 'has yet to remove "stuck.a"' in error) == ("t", True)
        ws.apply()
        assert sorted(ws.warehouse.copies()) == ["1.b", "2.b", "z.a"]

    @pytest.mark.parametrize("target", [CopyFolder, ParquetWarehouse])
    def test_a_file_can_grow_meanwhile(self, tmp_path, target):
        ws = Workspace(tmp_path, target)
        ws.spec(columns={"id": "integer"})
        ws.write("a.csv", "id\n1\n")
        ws.apply()
        with guarding("a.csv", "part-"):
            for line in ("2\n", "3\n"):
                ws.append("a.csv", line)
                ws.apply(status=1)
        ws.remove("a.csv")
        ws.apply()
        if target is CopyFolder:
            assert ws.warehouse.copies() == {"a.csv": "id\n1\n2\n3\n"}
        else:
            assert ws.values() == [1, 2, 3]

    def test_steps_stored_without_their_mappings_are_finished(self, ws):
        ws.spec()
        ws.write("a", "1")
        kill_at_the_first_rename(ws)
        [file] = ws.warehouse.path.glob("_reconciler/staging/*.steps")
        file.write_text(json.dumps({key: json.loads(file.read_text())[key] for key in ("remove", "place")}))
        assert (ws.apply().summary, ws.warehouse.copies()) == ({"unchanged": 1}, {"a": "1"})

    @settings(max_examples=settings().max_examples // 4)
    @given(st.lists(st.tuples(MIRRORS, st.sets(st.sampled_from(NAMES))), min_size=2, max_size=4))
    def test_any_history_of_them_ends_in_a_mirror(self, history):
        with tempfile.TemporaryDirectory() as folder:
            ws = Workspace(folder, CopyFolder)
            ws.spec(on_missing="delete")
            for files, stuck in history:
                for name in ws.files():
                    ws.remove(name)
                for name, content in (files := files | {"kept": "0"}).items():
                    ws.write(name, content)
                with guarding(*stuck):
                    status = ws.apply("--allow-destroy", status=None).status
                assert status == 1 or ws.warehouse.copies() == files
            ws.apply("--allow-destroy")
            assert (ws.warehouse.copies(), ws.warehouse.records("staging")) == (files, [])


def test_a_file_that_comes_between_the_commit_and_the_rename_is_not_overwritten(ws, monkeypatch):
    create = LocalStorage.create

    def intrude(*arguments):
        (ws.folder / "out/a").write_text("theirs")
        return create(*arguments)

    monkeypatch.setattr(LocalStorage, "create", intrude)
    ws.spec()
    ws.write("a", "1")
    assert ("something else is there" in errors(ws.apply(status=1))["t"], ws.warehouse.copies()) == (
        True,
        {"a": "theirs"},
    )


def test_without_a_lock_the_log_refuses_the_slower_of_two_applies(ws, monkeypatch):
    monkeypatch.setattr(Lease, "held", lambda _: nullcontext())
    monkeypatch.setattr(LocalStorage, "is_local", False)
    create = LocalStorage.create

    def overtaken(*arguments):
        monkeypatch.setattr(LocalStorage, "create", create)
        assert ws.start("apply", "--auto-approve", "--state", "other.db").communicate()[1] == ""
        return create(*arguments)

    monkeypatch.setattr(LocalStorage, "create", overtaken)
    ws.spec()
    ws.write("a", "1")
    assert "another apply" in reconciler.apply(reconciler.load_project(ws.folder)).mappings[0].error
    assert (ws.apply().summary, ws.warehouse.copies()) == ({"unchanged": 1}, {"a": "1"})
    assert (ws.warehouse.records("staging"), len(ws.warehouse.records("changes"))) == ([], 1)


@pytest.mark.slow
def test_the_log_stays_small_and_a_plan_reads_only_its_head(ws):
    ws.spec(on_missing="delete")
    for number in range(60):
        ws.write(f"{number % 7}", f"{number}")
        ws.apply()
    assert max(len(ws.warehouse.records(kind)) for kind in ("log", "changes")) <= 21
    assert ws.plan("--state", "other.db").summary == {"unchanged": 7}
    shutil.rmtree(ws.folder / "out/_reconciler/changes")
    assert ws.plan().summary == {"unchanged": 7}
    assert "is damaged or missing" in ws.plan("--state", "third.db", status=1).err


def test_a_folder_of_another_type_or_a_newer_release_is_refused(ws):
    ws.spec()
    ws.write("a.csv", "id\n1\n")
    ws.apply()
    ws.warehouse.spec["type"] = "parquet"
    ws.spec()
    assert "belongs to a directory target" in ws.plan(status=1).err
    (ws.folder / "out/_reconciler/log/000000000002.json").write_text('{"format_version": 99}')
    assert "newer release" in ws.plan(status=1).err


def test_format_version_1_stays_readable(ws):
    sha256 = "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"
    at = "2024-01-31T08:00:00.000Z"
    receipt = [1, "t", "t", "a", "present", sha256, 1, None, None, "r", "o", 1, 0, None, None, at, at]
    head = {"format_version": 1, "type": "directory", "number": 1, "generation": "g", "next_file_id": 2}
    tables = {"t": {"columns": {}, "partition_by": []}}
    for name, content in {
        "_reconciler/log/000000000001.json": head | {"tables": tables, "changes": {"1-g.json": 1}},
        "_reconciler/changes/1-g.json": {
            "entries": [[receipt, [["a", sha256, 1]], [], "", None, [], False]],
            "forgotten": [],
        },
        "a": 1,
    }.items():
        ws.write(f"../out/{name}", json.dumps(content))
    ws.write("b", "1")
    ws.spec()
    assert (ws.apply().summary, ws.warehouse.copies()) == ({"move": 1}, {"b": "1"})


def test_a_field_that_the_log_lacks_has_its_default_and_an_unknown_one_is_refused(ws):
    ws.spec()
    ws.write("a", "1")
    ws.apply()
    [file] = ws.folder.glob("out/_reconciler/changes/*")
    changes = json.loads(file.read_bytes())
    fields, receipt = changes["fields"]["receipt"], changes["entries"][0][0]
    del receipt[fields.index("project")]
    fields.remove("project")
    file.write_text(json.dumps(changes))
    assert ws.plan("--state", "one.db").summary == {"unchanged": 1}
    fields.append("later")
    receipt.append(1)
    file.write_text(json.dumps(changes))
    assert "newer release" in ws.plan("--state", "other.db", status=1).err
