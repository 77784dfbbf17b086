"""`receipts` on a send-only target, and the idempotency keys of its requests."""

import json
import shutil
import threading

import pytest

from tests.targets.receivers import Recorder, form_of, recording
from tests.targets.warehouses import PostgresWarehouse
from tests.workspace import Workspace, numbered

IDS = {"columns": {"id": "integer"}}
EVERY_KEEPER = pytest.mark.parametrize("fixture", ["ws", "duck", "pg", "my"])


class Influx(Recorder):
    def answer(self, request):
        return 204, "", {}


@pytest.fixture
def server():
    with recording(Influx) as server:
        yield server


def declare(ws, server, mappings, receipts="warehouse", **settings):
    """The targets `api` and `metrics` go to the server. Each mapping takes the files that start with its name."""
    shared = {"retries": 0, **({"receipts": receipts} if receipts else {})}
    targets = {
        "warehouse": ws.warehouse.spec,
        "api": {"type": "http", "url": f"{server.url}/api", **shared, **settings},
        "metrics": {"type": "influx", "url": server.url, "database": "d", **shared},
    }
    ws.declare({name: {"files": f"{name}*", **mapping} for name, mapping in mappings.items()}, targets=targets)


def series(**settings):
    columns = {"at": {"type": "timestamp", "format": "epoch_s"}, "room": "text", "v": "float"}
    own = {"time": "at", "prefix": "-".join(settings), "tag_columns": "room", **settings}
    return {"target": "metrics", "columns": columns, "series": own}


def taken(server):
    requests, server.requests[:] = list(server.requests), []
    return requests


def sent(server):
    return sorted(line for request in taken(server) for line in request.body.decode().splitlines())


def on_a_new_runner(ws):
    shutil.rmtree(ws.folder / "state", ignore_errors=True)
    return ws


MAPPINGS = {
    "a": {"target": "api", **IDS, "on_bad_row": "reject"},
    "new": series(only_newer=True),
    "sum": series(per_minute="sum"),
    "t": IDS,
}


def write_first_files(ws):
    ws.write("a1.csv", "id\n1\nx\n")
    ws.write("new1.csv", "at,room,v\n120,lab,1\n")
    ws.write("sum1.csv", "at,room,v\n60,lab,1\n61,lab,2\n60,Lab,50\n")
    ws.write("t1.csv", numbered(1, 3))


def check_that_the_record_is_whole(ws, server):
    assert on_a_new_runner(ws).apply().actions == []
    assert sent(server) == []
    assert '"x"' in ws.run("rejects", "a").out
    ws.write("a2.csv", "id\n2\n")
    ws.write("new2.csv", "at,room,v\n60,lab,2\n180,lab,3\n")
    ws.write("sum2.csv", "at,room,v\n62,lab,4\n")
    on_a_new_runner(ws).apply()
    assert sent(server) == ['[{"id":2}]', "only_newer,room=lab v=3 180000000000", "per_minute,room=lab v=7 60000000000"]


@EVERY_KEEPER
def test_a_runner_without_state_sends_nothing_twice(request, fixture, server):
    ws = request.getfixturevalue(fixture)
    write_first_files(ws)
    declare(ws, server, MAPPINGS)
    assert len(ws.plan().actions) == 4
    assert not [name for name in ws.warehouse.relations() if "sent" in name]
    ws.apply()
    assert (len(sent(server)), ws.values(), ws.files("state/sent")) == (4, [1, 2, 3], [])
    check_that_the_record_is_whole(ws, server)
    ws.write("sum1.csv", "at,room,v\n60,lab,10\n61,lab,20\n60,Lab,50\n")
    on_a_new_runner(ws).apply()
    assert sent(server) == ["per_minute,room=Lab v=50 60000000000", "per_minute,room=lab v=34 60000000000"]
    views = [name for name in ws.warehouse.relations() if "sent" in name and name.endswith("_receipts")]
    assert sum(len(ws.query(f"SELECT path FROM {view}")) for view in views) == 6
    ws.run("destroy", "a", "--auto-approve")
    assert on_a_new_runner(ws).apply().actions == [("add", "a1.csv"), ("add", "a2.csv")]
    assert ws.values() == [1, 2, 3]


@EVERY_KEEPER
def test_the_record_in_the_state_folder_is_carried_over(request, fixture, server):
    ws = request.getfixturevalue(fixture)
    write_first_files(ws)
    declare(ws, server, MAPPINGS, receipts=None)
    ws.apply(), taken(server)
    declare(ws, server, MAPPINGS)
    assert ws.plan().actions == ws.apply().actions == []
    check_that_the_record_is_whole(ws, server)


def test_sending_leaves_the_keepers_saved_plans_good(ws, server):
    write_first_files(ws)
    declare(ws, server, MAPPINGS)
    ws.run("plan", "--only", "t", "--out", ws.folder / "plan.json")
    ws.apply("--only", "a")
    on_a_new_runner(ws).run("apply", ws.folder / "plan.json")
    assert ws.values() == [1, 2, 3]


def test_rejects_are_purged_from_both_records(ws, server):
    columns = {"id": "integer", "name": "text"}
    mapping = {"target": "api", "on_bad_row": "reject", "columns": columns}
    ws.write("a.csv", "id,name\n1,Ann\nx,Zebedee\n")
    declare(ws, server, {"a": mapping}, receipts=None)
    ws.apply()
    declare(ws, server, {"a": mapping})
    ws.apply(), ws.remove("a.csv")
    assert b"Zebedee" in ws.warehouse.path.read_bytes()
    columns["name"] = {"type": "text", "load": False}
    declare(ws, server, {"a": mapping})
    ws.apply("--allow-destroy")
    assert [path for path in ws.files(".") if b"Zebedee" in (ws.folder / path).read_bytes()] == []
    assert not on_a_new_runner(ws).plan().json["mappings"][0]["schema_changes"]


@pytest.mark.parametrize("pool", [None, "one", "several"])
def test_two_runners_exclude_each_other(tmp_path, postgres_server, pools, pool):
    first = Workspace(tmp_path / "first", lambda folder: PostgresWarehouse(folder, postgres_server, pools.get(pool)))
    second = Workspace(tmp_path / "second", lambda folder: first.warehouse)
    is_sending, may_answer = threading.Event(), threading.Event()

    class Slow(Influx):
        def answer(self, request):
            is_sending.set()
            may_answer.wait(60)
            return super().answer(request)

    with recording(Slow) as server:
        for ws in (first, second):
            write_first_files(ws)
            declare(ws, server, MAPPINGS)
        with first.start("apply", "--auto-approve") as process:
            assert is_sending.wait(60)
            if pool:
                threading.Timer(0.3, may_answer.set).start()
            outcome = second.run("apply", "--auto-approve", "--lock-timeout", "0", status=None)
            may_answer.set()
            process.communicate()
        assert pool or "is locked by" in outcome.err
        second.apply()
        assert (len(sent(server)), second.values()) == (4, [1, 2, 3])


def test_nothing_is_sent_while_the_keeper_cannot_be_used(ws, server):
    ws.write("a.csv", "id\n1\n")
    declare(ws, server, {"a": MAPPINGS["a"]})
    ws.warehouse.path.mkdir(parents=True)
    assert 'cannot use the database "out/warehouse.db"' in ws.apply(status=1).json["mappings"][0]["error"]
    assert sent(server) == []


@pytest.mark.parametrize(("receipts", "message"), [("warehous", 'mean "warehouse"'), ("metrics", "a SQL database")])
def test_receipts_names_a_sql_target(ws, server, receipts, message):
    declare(ws, server, {"a": MAPPINGS["a"]}, receipts=receipts)
    assert message in ws.run("validate", status=None).err


def keys(server):
    return [request.headers["Idempotency-Key"] for request in taken(server)]


@pytest.mark.parametrize("receipts", [None, "warehouse"])
def test_only_a_batch_that_is_sent_again_has_the_same_key(ws, server, receipts):
    declare(ws, server, {"a": {"target": "api", **IDS}}, receipts=receipts, batch_size=1)
    ws.write("a1.csv", "id\n1\n1\n"), ws.write("a2.csv", "id\n1\n")
    server.script = [(200, "", {}), (400, "", {})]
    ws.apply(status=1)
    seen = keys(server)
    (on_a_new_runner(ws) if receipts else ws).apply()
    assert keys(server) == seen[:2]
    for content in ("id\n2\n2\n", "id\n1\n1\n"):
        ws.write("a1.csv", content), ws.apply()
    ws.apply("--reload", "a2.csv")
    ws.run("destroy", "a", "--auto-approve"), ws.apply()
    seen += keys(server)
    assert len(set(seen)) == len(seen) == 3 + 4 + 1 + 3


def test_a_form_is_sent_again_with_the_same_bytes_and_other_content_has_another_key(ws, server):
    declare(ws, server, {"a": {"target": "api"}}, multipart={})
    server.script = [(400, "", {})] * 2
    ws.write("a.json", "1"), ws.apply(status=1), ws.apply(status=1)
    ws.write("a.json", "22"), ws.apply()
    first, again, other = server.requests
    assert (first.body, json.loads(form_of(other)["file"][2])) == (again.body, 22)
    assert [key == first.headers["Idempotency-Key"] for key in keys(server)] == [True, True, False]
