"""Servers that freeze or drip are cut off, and those that are merely slow are not."""

import json
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import pytest

from reconciler.targets.postgres.locks import lock_key
from tests.service.running import eventually, loop
from tests.sources.serving import web_server
from tests.workspace import numbered

pytestmark = pytest.mark.slow

CUT_OFF = "made no progress"
IMPATIENT = ("--stall-timeout", "0.5s")
APPLY = ("apply", "--auto-approve", "--json")
COLUMNS = {"id": "integer"}
CONTENT = numbered(1, 3000).encode()


class Dripping(BaseHTTPRequestHandler):
    """`server.drips` says where: in the headers, in the body, or nowhere. A slow one is honest."""

    def do_GET(self):
        drips = None if "good" in self.path else self.server.drips
        self.server.asked.set()
        if drips in ("headers", "body"):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"X-Slow: " if drips == "headers" else b"\r\n"))
            while self.server.drips:
                self.wfile.write(b"1")
                time.sleep(0.1)
            return
        self.send_response(200)
        self.end_headers()
        for start in range(0, len(CONTENT), 500):
            self.wfile.write(CONTENT[start : start + 500])
            time.sleep(0.1 if drips == "slow" else 0)

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with web_server(Dripping) as server:
        server.drips, server.asked, server.bodies = None, threading.Event(), []
        server.spec = {"type": "http", "url": server.url, "timeout": "1s"}
        yield server
        server.drips = None


@contextmanager
def started(ws, *arguments):
    with ws.start(*arguments) as process:
        try:
            yield process
        finally:
            process.kill()


def send_to(ws, server):
    ws.write("a.csv", "id\n1\n")
    ws.declare({"t": {"after": "delete"}}, targets={"warehouse": server.spec})


@pytest.mark.parametrize("where", ["headers", "body"])
def test_a_download_that_drips_fails_alone_and_loads_once_the_server_recovers(ws, server, where):
    ws.declare({"t": {"files": ["a.csv", "good.csv"], "columns": COLUMNS, "on_duplicate": "load"}}, source=server.spec)
    server.drips = where
    assert CUT_OFF in ws.apply(*IMPATIENT, status=1).out
    assert len(ws.rows()) == 3000
    server.drips = None
    ws.apply()
    assert len(ws.rows()) == 6000


def test_a_source_that_drips_every_file_is_given_up(ws, server):
    ws.declare({"t": {"files": [f"{n}.csv" for n in range(500)], "columns": COLUMNS}}, source=server.spec)
    server.drips = "body"
    [mapping] = ws.apply(*IMPATIENT, "--parallelism", 1, status=1).json["mappings"]
    assert CUT_OFF in mapping["error"]


def test_a_slow_download_is_not_cut_off(ws, server):
    ws.declare({"t": {"files": "a.csv", "columns": COLUMNS}}, source=server.spec)
    server.drips = "slow"
    ws.apply(*IMPATIENT)
    assert len(ws.rows()) == 3000


def test_a_send_whose_answer_drips_is_cut_off_and_its_file_is_kept(ws, server):
    send_to(ws, server)
    server.drips = "headers"
    assert CUT_OFF in ws.apply(*IMPATIENT, status=1).out
    assert (ws.files(), len(server.bodies)) == (["a.csv"], 1)
    server.drips = None
    ws.apply()
    assert (ws.files(), len(server.bodies)) == ([], 2)


def test_a_file_that_was_accepted_before_the_answer_dripped_is_not_sent_again(ws, server):
    send_to(ws, server)
    ws.write("b.csv", "id\n2\n")
    server.drips = "body"
    assert CUT_OFF in ws.apply(*IMPATIENT, status=1).out
    server.drips = None
    ws.apply()
    assert server.bodies == [b"id\n1\n", b"id\n2\n"]


def test_a_paced_sender_is_not_cut_off(ws, server):
    server.spec["send_interval"] = "2.5s"
    send_to(ws, server)
    ws.write("b.csv", "id\n2\n")
    ws.apply(*IMPATIENT)
    assert server.bodies == [b"id\n1\n", b"id\n2\n"]


def test_a_webhook_that_drips_is_cut_off(ws, server):
    ws.declare({"t": {"expect": {"new_file_within": "1d"}}}, notify={"ops": server.url})
    server.drips = "headers"
    assert f"yet to be notified: the server {CUT_OFF}" in ws.apply(*IMPATIENT, status=1).notes


@pytest.mark.parametrize("role", ["target", "webhook"])
def test_one_signal_stops_an_apply_that_is_sending(ws, server, role):
    if role == "target":
        send_to(ws, server)
    else:
        ws.declare({"t": {"expect": {"new_file_within": "1d"}}}, notify={"ops": server.url})
    server.drips = "headers"
    with started(ws, *APPLY) as process:
        assert server.asked.wait(60)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=30)
    assert (process.returncode, json.loads(out)["ok"]) == (1, False)
    assert ws.files() == (["a.csv"] if role == "target" else [])


def test_one_signal_ends_a_process_whose_thread_cannot_be_freed(ws, server):
    ws.write("a.csv", "id\n1\n")
    path = server.url.replace("http", "webhdfs") + "/out"
    ws.declare({"t": {}}, targets={"warehouse": {"type": "directory", "path": path}})
    server.drips = "headers"
    with started(ws, *APPLY) as process:
        assert server.asked.wait(60)
        process.terminate()
        assert "without waiting" in process.communicate(timeout=30)[1]
    assert process.returncode == 1


def test_a_file_store_that_drips_is_cut_off(ws, server):
    ws.write("a.csv", "id\n1\n")
    target = {"type": "directory", "path": server.url.replace("http", "webhdfs") + "/out", "storage": {"timeout": "1s"}}
    ws.declare({"t": {}}, targets={"warehouse": target})
    server.drips = "body"
    assert CUT_OFF in ws.apply(*IMPATIENT, status=1).out


def copy_to_a_bucket(ws, server):
    ws.write("a.csv", "id\n1\n")
    storage = {"endpoint": server.url, "region": "us-east-1", "access_key_id": "id", "secret_access_key": "secret"}
    target = {"type": "directory", "path": "s3://bucket/out", "storage": storage | {"timeout": "1s"}}
    ws.declare({"t": {"after": "delete"}}, targets={"warehouse": target})
    server.drips = "body"


def test_a_bucket_that_drips_is_cut_off(ws, server):
    copy_to_a_bucket(ws, server)
    assert (CUT_OFF in ws.apply(*IMPATIENT, status=1).out, ws.files()) == (True, ["a.csv"])


def test_one_signal_stops_an_apply_whose_bucket_drips(ws, server):
    copy_to_a_bucket(ws, server)
    with started(ws, *APPLY) as process:
        assert server.asked.wait(60)
        process.terminate()
        _, err = process.communicate(timeout=30)
    assert (process.returncode, "without waiting" in err, "Traceback" in err) == (1, False, False)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts descriptors in /proc")
def test_repeated_stalls_leave_no_threads_or_sockets(ws, server):
    def in_use():
        return threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))

    send_to(ws, server)
    ws.plan()
    server.drips, before = "headers", in_use()
    for _ in range(2):
        assert CUT_OFF in ws.apply(*IMPATIENT, status=1).out
    eventually(lambda: all(now <= then for now, then in zip(in_use(), before, strict=True)))


def test_the_stall_timeout_cannot_be_zero(ws):
    ws.spec()
    assert "more than 0" in ws.run("plan", "--stall-timeout", "0", status=1).err


def with_trigger(pg, action, *, at_commit=False):
    """`a.csv` is loaded, and the rows of `b.csv` will run the action."""
    pg.write("a.csv", "id\n1\n")
    pg.spec(columns=COLUMNS, after="delete", schedule="1s")
    pg.apply()
    pg.query(f"CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {action}; RETURN NEW; END'")
    kind = (
        "CONSTRAINT TRIGGER act AFTER INSERT ON t INITIALLY DEFERRED" if at_commit else "TRIGGER act BEFORE INSERT ON t"
    )
    pg.query(f"CREATE {kind} FOR EACH ROW EXECUTE FUNCTION act()")
    pg.write("b.csv", "id\n2\n")


@contextmanager
def trap(pg, where):
    """Makes a backend wait at this point. Gives a function that freezes it there, until the block ends."""
    import psycopg

    with_trigger(pg, "PERFORM pg_advisory_xact_lock(1)", at_commit=where == "commit")
    schema, frozen = pg.warehouse.schema, []
    holds = {
        "survey": f'LOCK TABLE "{schema}"._reconciler_meta',
        "lock": f"SELECT pg_advisory_xact_lock({lock_key('apply', schema)})",
    }
    waits = "state = 'idle' AND query = 'ROLLBACK'" if where == "lock" else "wait_event_type = 'Lock'"
    waiting = f"SELECT pid FROM pg_stat_activity WHERE application_name ^@ 'reconciler' AND {waits}"
    earlier = set(pg.query(waiting))

    def freeze():
        [(pid,)] = eventually(lambda: set(pg.query(waiting)) - earlier)
        os.kill(pid, signal.SIGSTOP)
        frozen.append(pid)
        holder.rollback()

    with psycopg.connect(pg.warehouse.server.url) as holder:
        holder.execute(holds.get(where, "SELECT pg_advisory_xact_lock(1)"))
        try:
            yield freeze
        finally:
            for pid in frozen:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("where", ["lock", "survey", "copy", "commit"])
def test_a_frozen_backend_is_cut_off_and_the_next_apply_settles_it(pg, where):
    with trap(pg, where) as freeze, started(pg, *APPLY, *IMPATIENT, "--lock-timeout", "1h") as process:
        freeze()
        out, _ = process.communicate(timeout=60)
        assert (process.returncode, CUT_OFF in out, pg.files()) == (1, True, ["b.csv"])
    pg.apply("--lock-timeout", "1m")
    assert (pg.rows("id"), pg.files()) == ([(1,), (2,)], [])


@pytest.mark.parametrize("where", ["lock", "commit"])
def test_one_signal_stops_the_loop_while_a_backend_is_frozen(pg, where):
    with trap(pg, where) as freeze, loop(pg):
        freeze()
    assert pg.files() == ["b.csv"]


def test_the_loop_reports_a_frozen_backend_and_recovers(pg):
    with trap(pg, "copy") as freeze, loop(pg, *IMPATIENT, "--listen", "0") as events:
        url = events("listening")[0]["url"]
        freeze()
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            eventually(lambda: client.get("/healthz").json()["mappings"] == {"t": "failing"})
            assert 'reconciler_errors_total{mapping="t"} 1' in client.get("/metrics").text
            assert CUT_OFF in (pg.folder / "log.jsonl").read_text()
            assert "failed" in pg.run("history").out
            [(pid,)] = pg.query("SELECT pid FROM pg_stat_activity WHERE query ^@ 'COPY'")
            os.kill(pid, signal.SIGCONT)
            eventually(lambda: client.get("/healthz").json()["status"] == "ok")
    assert pg.rows("id") == [(1,), (2,)]


@pytest.mark.parametrize("at_commit", [False, True])
def test_a_long_statement_is_not_cut_off(pg, at_commit):
    with_trigger(pg, "PERFORM pg_sleep(2)", at_commit=at_commit)
    pg.apply(*IMPATIENT)
    assert pg.rows("id") == [(1,), (2,)]


def test_a_statement_that_shows_progress_may_outlast_any_limit(pg):
    with_trigger(pg, "PERFORM pg_sleep(0.1)")
    pg.write("b.csv", numbered(2, 80))
    pg.apply(*IMPATIENT)
    assert len(pg.rows()) == 80
