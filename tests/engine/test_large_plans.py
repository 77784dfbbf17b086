"""A plan that is kept on disk is the plan that memory would have had."""

import json
import random
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reconciler
from reconciler import limits, paged
from reconciler.model import Stamp
from reconciler.order import revised_names
from tests.workspace import Workspace, numbered

NAMES = [f"{stem}{suffix}.csv" for stem in ("a", "day_1", "day_10", "x/a", "x/b") for suffix in ("", "_v2", " (1)")]


def keep_on_disk(patch, most=2):
    patch.setattr(limits, "FILES_IN_MEMORY", most)
    patch.setattr(limits, "FILES_LISTED_IN_MEMORY", most)


def change_files(ws, chance):
    """New files, copies, revisions, reordered rows, faults, growth, renames and removals."""
    for _ in range(8):
        name, there = chance.choice(NAMES), ws.files()
        first, kind = 100 * chance.randrange(8), chance.choice(["write"] * 4 + ["grow", "rename", "remove", "spoil"])
        if kind == "write" or not there:
            ids = chance.sample(range(first, first + chance.choice([4, 5])), 4)
            ws.write(name, "".join(f"{line}\n" for line in ("id", *chance.choice([ids, sorted(ids)]))), mtime=1e9)
        elif kind == "rename":
            (ws.inbox / name).parent.mkdir(exist_ok=True)
            ws.rename(chance.choice(there), name)
        elif kind == "remove":
            ws.remove(chance.choice(there))
        else:
            ws.append(chance.choice(there), f"{first + 50}\n" if kind == "grow" else "x\n")


def reports_of_a_history(ws, seed, mapping):
    chance, reports = random.Random(seed), []
    ws.spec(columns={"id": "integer"}, files="**/*.csv", **mapping)
    for _ in range(3):
        change_files(ws, chance)
        reports += [ws.plan(status=None).json, ws.apply(status=None).json, ws.values()]
    return reports


@pytest.mark.parametrize(
    ("seed", "mapping"),
    [*enumerate([{}, {"on_missing": "delete"}, {"on_duplicate": "skip"}, {"after": "delete"}])],
)
def test_every_hold_move_and_duplicate_is_found_as_in_memory(tmp_path, monkeypatch, seed, mapping):
    in_memory = reports_of_a_history(Workspace(tmp_path / "memory"), seed, mapping)
    keep_on_disk(monkeypatch, 1)
    assert reports_of_a_history(Workspace(tmp_path / "disk"), seed, mapping) == in_memory


@pytest.fixture
def large(ws, monkeypatch):
    keep_on_disk(monkeypatch)
    for number in range(9):
        ws.write(f"{number}.csv", numbered(10 * number, 10 * number + 1))
    ws.spec(columns={"id": "integer"})
    return ws


def test_the_actions_can_be_read_after_the_command_has_ended(large):
    [report] = reconciler.plan(reconciler.load_project(large.folder)).mappings
    assert not isinstance(report.actions, list)
    assert [entry.path for entry in report.actions] == large.files()
    assert (report.actions[-1].path, [entry.path for entry in report.actions[1:6:4]]) == ("8.csv", ["1.csv", "5.csv"])


@pytest.mark.parametrize("indent", ["as saved", None, 2, 4])
def test_a_saved_plan_is_shown_and_applied_however_it_is_laid_out(large, indent):
    planned, file = large.plan("--out", "plan.json").json, large.folder / "plan.json"
    if indent != "as saved":
        file.write_text(json.dumps(json.loads(file.read_text()), indent=indent, sort_keys=True))
    assert large.run("show", "plan.json", "--json").json == planned
    large.write("45.csv", "id\n1000\n")
    assert large.run("apply", "plan.json", "--json").summary == {"add": 9}
    assert large.plan().actions == [("add", "45.csv")]


def test_a_saved_plan_is_stale_if_any_one_file_has_changed(large):
    large.plan("--out", "plan.json")
    large.write("7.csv", "id\n1000\n")
    assert "t: 7.csv has changed since the plan" in large.run("apply", "plan.json", status=1).err


def test_a_saved_plan_that_is_cut_short_is_refused(large):
    large.plan("--out", "plan.json")
    (file := large.folder / "plan.json").write_text(file.read_text().partition('"path": "5.csv"')[0])
    assert "is not a saved plan" in large.run("apply", "plan.json", status=1).err


def test_without_a_temporary_folder_the_message_says_so(large, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(large.folder / "absent"))
    assert "Set TMPDIR" in large.run("plan", status=1).err


def test_json_of_many_entries_is_one_document():
    entries = [reconciler.Entry(f"{number}.csv", "new file", "add") for number in range(2500)]
    plan = reconciler.Plan([reconciler.MappingReport("m", "s", "t", "m", entries)])
    assert b"".join(plan.json_text()).decode() == json.dumps(plan.to_json(), indent=2) + "\n"


def test_small_files_that_are_renamed_and_grow_are_each_found(ws):
    for number in range(40):
        ws.write(f"a{number}.csv", numbered(1000 * number, 1000 * number + number % 7))
    ws.spec(columns={"id": "integer"})
    ws.apply()
    for number in range(40):
        ws.rename(f"a{number}.csv", f"b{number}.csv")
        ws.append(f"b{number}.csv", f"{1000 * number + 999}\n")
    moves = {action["path"]: action["moved_from"] for action in ws.plan().json["actions"]}
    assert moves == {f"b{number}.csv": f"a{number}.csv" for number in range(40)}


@given(st.lists(st.tuples(st.sampled_from(["set", "set", "set", "pop", "get", "all"]), st.text("abc", max_size=3))))
def test_a_paged_dictionary_is_a_sorted_one(steps):
    with pytest.MonkeyPatch.context() as patch:
        keep_on_disk(patch, 3)
        ours, plain = paged.PagedDict((), paged.named_tuples(Stamp)), {}
        for number, (step, key) in enumerate([*steps, ("all", "")]):
            if step == "set":
                ours[key] = plain[key] = Stamp(key, number)
            elif step == "all":
                assert (len(ours), list(ours.items())) == (len(plain), sorted(plain.items()))
            else:
                assert getattr(ours, step)(key, None) == getattr(plain, step)(key, None)


@given(st.sets(st.sampled_from([*NAMES, "a.json", "a.csv.gz", "day_100.csv", "day_101.csv", "x.csv"])), st.randoms())
def test_names_are_related_as_in_memory(paths, chance):
    new = [path for path in sorted(paths) if chance.random() < 0.5]

    def related():
        return {path: others for path, others in revised_names(new, sorted(paths - {*new})).items() if others}

    in_memory = related()
    with pytest.MonkeyPatch.context() as patch:
        keep_on_disk(patch)
        assert related() == in_memory


class Activities(reconciler.Progress):
    def __init__(self):
        self.begun = set()

    def begin(self, activity, files, size):
        self.begun.add(activity)


def planned_with_activities(ws):
    runtime = reconciler.Runtime(progress=Activities())
    return reconciler.plan(reconciler.load_project(ws.folder), runtime=runtime).to_json(), runtime.progress.begun


def test_a_plan_that_is_held_as_a_whole_is_not_parsed_again_until_something_changes(ws):
    for number in range(30):
        ws.write(f"{number}.csv", numbered(100 * number, 100 * number + 10))
    ws.spec(columns={"id": "integer"})
    ws.apply()
    ws.spec(columns={"id": "integer"}, where="id % 100 = 0")
    first, activities = planned_with_activities(ws)
    assert (first["summary"]["held"], activities) == (30, {"Checking"})
    assert planned_with_activities(ws) == (first, set())
    ws.write("more.csv", "id\n" + "".join(f"{number}00\n" for number in range(100, 400)))
    assert ws.apply().summary == {"add": 1, "replace": 30}


def test_a_reload_that_is_held_for_mended_rejects_is_not_parsed_again_until_they_go(ws):
    columns = {"id": "integer", "amount": "integer"}
    ws.write("a.csv", "id,amount\n1,10\n2,unknown\n")
    ws.spec(columns=columns, on_bad_row="reject")
    ws.apply()
    ws.write("fixed.csv", "id,amount\n2,0\n")
    ws.apply()
    ws.spec(columns=columns, on_bad_row="reject", format={"type": "csv", "null_values": "unknown"})
    ws.apply(status=1)
    first, activities = planned_with_activities(ws)
    assert (first["summary"]["held"], activities) == (1, {"Checking"})
    assert planned_with_activities(ws) == (first, set())
    ws.remove("fixed.csv")
    ws.run("destroy", "t", "--file", "fixed.csv", "--auto-approve")
    assert ws.apply().actions == [("replace", "a.csv")]
