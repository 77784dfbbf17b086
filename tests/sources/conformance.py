"""What every source does. A source's test module has a subclass named `Test...` with a `served` fixture."""

import json
import signal
import time

import pytest

from tests.sources.serving import PASSWORD

ID = {"id": "integer"}


def declare(ws, served, paths, source=None, **mapping):
    files = {} if served.can_list else {"files": list(paths)}
    ws.declare({"t": {"columns": ID} | files | mapping}, source=served.spec | (source or {}))


def fill(ws, served, count=1, **settings):
    for number in range(count):
        served.put(f"{number}.csv", f"id\n{number}\n".encode())
    declare(ws, served, [], **settings)


def check_a_drip_is_cut_off(ws):
    """For a source whose `timeout` is a second, so that only the lack of progress can end the wait."""
    assert "made no progress" in ws.apply("--stall-timeout", "0.5s", status=1).out


def check_ctrl_c_ends_a_stalled_transfer(ws, relay):
    """For a declared file of over 400 kB that comes through the relay."""
    relay.faults.append((400_000, "stall"))
    with ws.start("apply", "--auto-approve") as process:
        try:
            while relay.faults and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == ("Error: interrupted.\n", 1)
        finally:
            process.kill()
    assert (ws.files("state/downloads"), ws.rows()) == ([], [])


def check_mistakes(ws, served):
    """For a declared file with one row. Returns all that was shown or kept, in which to look for secrets."""
    shown = [ws.apply()]
    [loaded] = ws.values()
    spec = json.loads((ws.folder / "specs/main.yaml").read_text(encoding="utf-8"))
    spec["sources"]["here"] = {"type": "local", "path": "inbox"}
    spec["mappings"]["other"] = {"source": "here", "target": "warehouse", "settle": 0}
    for number, wrong in enumerate(served.mistakes.values()):
        ws.write(f"{number}.csv", f"id\n{number}\n")
        spec["sources"]["inbox"] = served.spec | wrong
        ws.write_spec(json.dumps(spec))
        shown.append(result := ws.apply("--allow-destroy", status=1))
        cause, remedy = result.json["mappings"][1]["error"].split("\n")
        assert (len(cause) < 200, bool(remedy)) == (True, True)
        assert (result.actions, ws.values()) == ([("add", f"{number}.csv")], [loaded])
    shown.append(ws.run("plan", "--out", "out/plan.json", status=None))
    return everything_kept(ws) + "".join(outcome.out + outcome.err for outcome in shown).encode()


def everything_kept(ws):
    return b"".join(
        file.read_bytes() for name in ("state", "out") for file in (ws.folder / name).rglob("*") if file.is_file()
    )


class SourceConformance:
    def test_list_read_change_and_vanish(self, ws, served):
        paths = ["a.csv", "b.csv", "deep/er/c.csv"]
        for number, path in enumerate(paths):
            served.put(path, f"id\n{number}\n".encode())
        declare(ws, served, [*paths, "late.csv"], on_missing="delete")
        assert ws.apply().actions == [("add", path) for path in paths]

        served.put("a.csv", b"id\n7\n")
        served.delete("b.csv")
        served.put("deep/er/c.csv", b"id\n2\n8\n")
        served.put("late.csv", b"id\n9\n")
        assert ws.apply().summary == {"add": 1, "replace": 1, "extend": 1, "delete": 1}
        assert ws.values() == [7, 2, 8, 9]
        assert not list((ws.folder / "state/downloads").rglob("*.*"))

    def test_an_unchanged_file_is_downloaded_once_and_written_once(self, ws, served):
        served.put("a.csv", b"id\n1\n")
        served.put("big.csv", b"id\n" + b"12345\n" * 400_000)
        declare(ws, served, ["a.csv", "big.csv"])
        ws.plan(), ws.apply()
        generation = ws.generation()
        assert ws.apply().summary == ws.apply("--state", "fresh/ledger.db").summary == {"unchanged": 2}
        assert (ws.generation(), ws.query("SELECT count(*) FROM t")) == (generation, [(400_001,)])
        assert served.downloads is None or served.downloads() == (2 if served.has_stamps else 8)

    def test_odd_names(self, ws, served):
        for number, name in enumerate(served.odd_names):
            served.put(name, f"id\n{number}\n".encode())
        declare(ws, served, [getattr(served, "path_of", str)(name) for name in served.odd_names])
        ws.apply()
        assert sorted(ws.values()) == list(range(len(served.odd_names)))

    def test_wildcards(self, ws, served):
        for path in ("x/a.csv", "x/a.csv.part", "x/y/b.csv", "z/c.csv"):
            served.put(path, b"id\n1\n")
        declare(ws, served, [], files="x/*.csv")
        if served.can_list:
            assert ws.plan().actions == [("add", "x/a.csv")]
        else:
            assert "cannot list" in ws.run("plan", status=1).err

    def test_a_mistake_gives_its_cause_changes_nothing_and_stops_no_other_mapping(self, ws, served):
        served.put("a.csv", b"id\n1\n")
        declare(ws, served, ["a.csv"], on_missing="delete")
        assert PASSWORD.encode() not in check_mistakes(ws, served)

    @pytest.mark.parametrize("after", ["delete", {"move_to": "done"}])
    def test_after(self, ws, served, after):
        declare(ws, served, ["in/a.csv"], after=after, success_dir="copies")
        if not served.can_remove:
            assert "cannot remove" in ws.run("validate", status=1).err
            return
        for number in (1, 2):
            served.put("in/a.csv", f"id\n{number}\n".encode())
            ws.apply()
        assert ws.apply().summary == {}
        assert served.paths() == ([] if after == "delete" else ["done/in/a.1.csv", "done/in/a.csv"])
        assert (ws.values(), ws.files("copies")) == ([1, 2], ["in/a.1.csv", "in/a.csv"])

    def test_the_covid_corpus_gives_the_same_rows_as_from_a_folder(self, ws, served, corpus, request):
        step, rows = (1, 11_963) if request.config.getoption("--long") else (4, 409)
        files = sorted((corpus / "covid-jhu/daily").iterdir())[::step]
        for file in files:
            served.put(file.name, file.read_bytes())
        names = {"files": [file.name for file in files]}
        sources = {"inbox": served.spec, "folder": {"type": "local", "path": str(files[0].parent)}}
        ws.declare({"t": names, "local": names | {"source": "folder"}}, sources=sources)
        ws.apply()
        assert (len(ws.rows()), ws.rows()) == (rows, ws.rows(table="local"))
        assert ws.apply().summary == {"unchanged": 2 * len(files)}
        assert served.downloads is None or served.downloads() == len(files) * (1 if served.has_stamps else 2)
