"""Random histories of files, specs and accidents, checked against the model after every apply.

Two mappings share the table. The files of `t` stay in the source and change. Those of `drop` are written slowly, and
`after` removes them.
"""

import itertools
import os
import shutil
import tempfile
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.promises import model
from tests.promises.kills import apply_until_step
from tests.promises.sender import Sender
from tests.targets.warehouses import SqlWarehouse
from tests.workspace import Workspace

pytestmark = pytest.mark.slow

PATHS = st.sampled_from(["a.csv", "b.csv", "c.csv", "d/e.csv"])
SIZES = st.sampled_from([0, 1, 3, 30, 300])
PICK = st.integers(0, 3)
DROPPED = st.sampled_from(["x.csv", "y.csv"])
has_files = precondition(lambda self: self.files)


def text_of(rows):
    return "k,serial\n" + "".join(f"{key},{serial}\n" for key, serial in rows)


class History(RuleBasedStateMachine):
    def __init__(self, warehouse, mode):
        super().__init__()
        self.ws = Workspace(tempfile.mkdtemp(), warehouse)
        (self.ws.inbox / "d").mkdir()
        self.is_sql = isinstance(self.ws.warehouse, SqlWarehouse)
        if self.is_sql:
            self.ws.query("CREATE TABLE theirs AS SELECT 1 AS untouched")
        self.mode, self.on_missing, self.tag = mode, "keep", "first"
        self.files, self.deleted, self.loads = {}, {}, []
        self.serials = itertools.count(1)
        self.sender, self.delivered, self.was_killed = None, [], False

    def teardown(self):
        if self.sender:
            self.sender.close()
        shutil.rmtree(self.ws.folder)

    def fresh(self, count):
        return tuple((serial * 7 % 5, serial) for serial in itertools.islice(self.serials, count))

    def put(self, path, rows):
        self.files[path] = rows
        self.ws.write(path, text_of(rows))

    def some(self, pick):
        return sorted(self.files)[pick % len(self.files)]

    @initialize(
        on_missing=st.sampled_from(["keep", "delete"]),
        after=st.sampled_from(["delete", {"move_to": "done"}]),
        has_markers=st.sampled_from([True, True, False]),
    )
    def start(self, on_missing, after, has_markers):
        self.on_missing, self.after = on_missing, after
        self.sender = Sender(self.ws.folder / "drop", has_markers=has_markers)
        self.put("a.csv", self.fresh(30))
        self.put("b.csv", self.fresh(3))
        self.apply()

    @rule(path=PATHS, count=SIZES)
    def add_or_overwrite(self, path, count):
        self.put(path, self.fresh(count))

    @has_files
    @rule(pick=PICK)
    def edit_first_row(self, pick):
        self.put(path := self.some(pick), self.fresh(1) + self.files[path][1:])

    @has_files
    @rule(pick=PICK, count=SIZES, bad=st.sampled_from([False, False, True]))
    def append(self, pick, count, bad):
        self.put(path := self.some(pick), self.files[path] + self.fresh(count) + (model.BAD,) * bad)

    @has_files
    @rule(pick=PICK, count=SIZES)
    def truncate(self, pick, count):
        self.put(path := self.some(pick), self.files[path][:count])

    @has_files
    @rule(pick=PICK, mtime=st.sampled_from([None, (0, 0)]))
    def touch_or_back_date(self, pick, mtime):
        os.utime(self.ws.inbox / self.some(pick), mtime)

    @has_files
    @rule(pick=PICK, new=PATHS, swap=st.booleans())
    def rename_or_swap(self, pick, new, swap):
        old = self.some(pick)
        swaps = swap and new in self.files and new != old
        for one, other in [(new, "x"), (old, new), ("x", old)] if swaps else [(old, new)]:
            self.ws.rename(one, other)
            self.files[other] = self.files.pop(one)

    @has_files
    @rule(pick=PICK)
    def delete(self, pick):
        self.ws.remove(path := self.some(pick))
        self.deleted[path] = self.files.pop(path)

    @precondition(lambda self: self.deleted)
    @rule()
    def restore(self):
        self.put(*self.deleted.popitem())

    @rule(tag=st.sampled_from(["first", "second", "${PATH}"]), on_missing=st.sampled_from(["keep", "delete"]))
    def edit_spec(self, tag, on_missing):
        self.tag, self.on_missing = tag, on_missing

    @precondition(lambda self: self.mode != "snapshot")
    @rule(mode=st.sampled_from(["replace", "append", "accumulate", "merge"]))
    def change_mode(self, mode):
        if mode != "merge" or self.ws.warehouse.can_merge:
            self.mode = mode

    @rule()
    def delete_ledger(self):
        shutil.rmtree(self.ws.folder / "state", ignore_errors=True)

    @precondition(lambda self: not self.was_killed)
    @rule()
    def drop_table(self):
        self.ws.warehouse.drop("t")
        self.loads = []
        self.delivered = [load for load in self.delivered if self.sender.still_has(text_of(load.rows))]

    @rule(name=DROPPED, count=st.sampled_from([1, 3, 30]), share=st.sampled_from([0, 0.6, 1]))
    def send(self, name, count, share):
        """Starts the next file of this name, or finishes the one that is under way."""
        if name not in self.sender.unfinished and not self.sender.start(name, text_of(self.fresh(count)), share):
            return
        if share == 1:
            self.finish(name)

    def finish(self, name):
        rows = [tuple(map(int, line.split(","))) for line in self.sender.finish(name).splitlines()[1:]]
        self.delivered.append(model.Load(name, tuple(rows), "drop"))

    @precondition(lambda self: self.sender.unfinished)
    @rule()
    def finish_sending(self):
        for name in list(self.sender.unfinished):
            self.finish(name)
        self.apply()

    @rule(name=DROPPED, step=st.integers(0, 9), share=st.sampled_from([None, 0, 0.6, 1]))
    def kill_while_consuming(self, name, step, share):
        """With a `share`, the sender goes on at once."""
        self.send(name, 3, 1)
        # Consumed files are lost with a table that is dropped.
        self.ws.run("state", "rm", "drop", "**", "--lock-timeout", "1m", status=None)
        self.was_killed |= apply_until_step(self.ws, step, "--only", "drop", "--lock-timeout", "1m")
        if share is not None:
            self.send(name, 3, share)
            self.apply()

    def tag_of(self, path):
        return self.tag.replace("${PATH}", path)

    def stored(self):
        table = "_reconciler_rows_t" if self.ws.warehouse.has("_reconciler_rows_t") else "t"
        return Counter(self.ws.rows("k, serial", table))

    @rule()
    def apply(self):
        ws, merge = self.ws, {"key": "k", "order_by": "serial"} if self.mode == "merge" else {}
        columns = {"k": "integer", "serial": "integer", "tag": {"value": self.tag}}
        own = {"columns": columns, "mode": self.mode, "on_missing": self.on_missing, **merge}
        drop = {"source": "drop", "table": "t", "columns": columns | {"tag": {"value": "drop"}}, "after": self.after}
        drop |= {"mode": "merge", **merge} if merge else {}
        drop |= {"ready_marker": "${FILE}.done"} if self.sender.has_markers else {}
        sources = {name: {"type": "local", "path": name} for name in ("inbox", "drop")}
        ws.declare({"t": own, "drop": drop}, sources=sources)
        before, sources = self.stored(), {path: (ws.inbox / path).read_bytes() for path in ws.files()}

        result, self.was_killed = ws.apply("--lock-timeout", "1m", status=None).json, False
        # Nothing is destroyed by surprise: every row that went was announced, and a hold loses none.
        announced = sum(action.get("old_rows", 0) for action in result["actions"])
        assert (before - self.stored()).total() <= announced
        due = model.holds_due(self.loads, self.files, self.mode, self.on_missing == "delete", self.tag_of)
        assert due <= {held["path"] for held in result["held"]}
        assert all(held["mapping"] == "t" for held in result["held"])
        if result["held"]:
            assert not result["ok"]
            result = ws.apply("--allow-destroy", status=None).json

        # Convergence, with bad files keeping their old rows and stopping no other.
        self.loads = model.after_apply(self.loads, self.files, self.mode, self.on_missing == "delete", self.tag_of)
        rows = ws.rows("k, serial" if merge else "k, serial, tag")
        expected = model.table([*self.loads, *self.delivered], self.mode)
        assert sorted((int(k), int(serial), *tag) for k, serial, *tag in rows) == expected
        assert ws.files("drop") == sorted(self.sender.unfinished)
        if self.after != "delete":
            moved = [(ws.folder / "done" / name).read_text() for name in ws.files("done")]
            assert sorted(moved) == sorted(self.sender.finished)
        assert all(model.BAD in self.files[failed["path"]] for failed in result["failed"])
        assert result["ok"] == (not result["failed"] and not result["lost"])
        assert ws.plan(status=None).actions == []
        assert not self.is_sql or ws.query("SELECT * FROM theirs") == [(1,)]
        assert sources == {path: (ws.inbox / path).read_bytes() for path in ws.files()}

    @rule()
    def apply_more_often(self):
        self.apply()


@pytest.mark.parametrize("mode", ["replace", "append", "accumulate", "snapshot", "merge"])
def test_any_history_converges(warehouse, is_brief, tmp_path, request, mode):
    if mode == "merge" and not warehouse(tmp_path).can_merge:
        pytest.skip("it has no views")
    usual = 600 if request.config.getoption("--long") else 10
    examples = 2 if is_brief else request.config.getoption("--histories") or usual
    budget = settings(max_examples=examples, stateful_step_count=20 if is_brief else 40)
    run_state_machine_as_test(lambda: History(warehouse, mode), settings=budget)
