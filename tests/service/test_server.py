import asyncio
import re
import socket

import httpx
import pytest

import reconciler
from reconciler.engine.options import PlanOptions, Runtime
from reconciler.service.loop import Loop
from reconciler.service.server import application
from reconciler.views.logs import LoopLog
from tests.service.running import eventually, loop

TOKEN = "a-long-token"


def test_the_report_health_and_metrics(ws):
    ws.write("good.csv", "id\n1\n2\n")
    ws.write("private.csv", "id\nsecret\n")
    columns = {"id": "integer"}
    ws.declare({"t": {"columns": columns}, 'a"b\\c': {"columns": columns, "files": "good.csv", "table": "u"}})
    with loop(ws, "--listen", "0") as events:
        url = events("listening")[0]["url"]
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            eventually(lambda: "starting" not in client.get("/healthz").text)
            health, metrics, report = map(client.get, ("/healthz", "/metrics", "/"))
            assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 403
            assert client.get("/upload_data").status_code == 404
    states = {"t": "failing", 'a"b\\c': "ok"}
    assert (health.status_code, health.json()) == (200, {"status": "degraded", "specs": "valid", "mappings": states})
    assert {
        'reconciler_rows_total{mapping="a\\"b\\\\c"} 2',
        'reconciler_actions_total{mapping="t",action="add"} 1',
        'reconciler_failed_files{mapping="t"} 1',
        'reconciler_trouble{mapping="t",state="failing"} 1',
        'reconciler_trouble{mapping="t",state="lost"} 0',
        'reconciler_missing_periods{mapping="t"} 0',
        "reconciler_specs_valid 1",
    } <= set(metrics.text.splitlines())
    assert ("private.csv" in metrics.text, "private.csv" in report.text) == (False, True)
    assert report.headers["Content-Type"].startswith("text/html")


def in_process(ws, ask, **access):
    async def run():
        running = Loop(lambda: reconciler.load_project(ws.folder), PlanOptions(), Runtime(), LoopLog(as_json=True))
        transport = httpx.ASGITransport(application(running, **access))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await asyncio.wait_for(ask(client), 60)

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("is_loopback", "token", "sent", "status"),
    [
        (False, None, {}, 403),
        (False, None, {"auth": ("", "")}, 403),
        (False, TOKEN, {}, 401),
        (False, TOKEN, {"headers": {"Authorization": "Bearer wrong"}}, 401),
        (False, TOKEN, {"headers": {"Authorization": b"Basic \xe9="}}, 401),
        (False, TOKEN, {"auth": (TOKEN, "")}, 401),
        (False, TOKEN, {"headers": {"Authorization": f"Bearer {TOKEN}", "Host": "reports.example"}}, 200),
        (False, TOKEN, {"auth": ("anyone", TOKEN)}, 200),
        (True, TOKEN, {}, 401),
        (True, TOKEN, {"headers": {"Host": "reports.example"}}, 401),
        (True, None, {"headers": {"Host": "[::1]:80"}}, 200),
        (True, None, {"headers": {"Host": "127.0.0.1.example"}}, 403),
    ],
)
def test_who_may_read_the_report(ws, is_loopback, token, sent, status):
    ws.spec()

    async def ask(client):
        return (await client.get("/", **sent)).status_code, (await client.get("/healthz")).status_code

    assert in_process(ws, ask, is_loopback=is_loopback, token=token) == (status, 200)


def test_the_token_comes_from_the_environment(ws, monkeypatch):
    ws.spec()
    monkeypatch.setenv("RECONCILER_TOKEN", TOKEN)
    with loop(ws, "--listen", "localhost:0") as events:
        url = events("listening")[0]["url"]
        replies = [httpx.get(url, auth=("", given), trust_env=False, timeout=60) for given in ("wrong", TOKEN)]
    assert [reply.status_code for reply in replies] == [401, 200]


def test_all_readers_of_all_views_share_one_look_at_a_mapping_that_has_had_no_turn(ws):
    listings = ws.folder / "listings"
    ws.spec(files="${ITEM}", items={"command": ["sh", "-c", f"echo >> {listings}; echo a.csv"]}, schedule="0 0 29 2 *")
    ws.write("a.csv", "id\n1\n")

    async def ask(client):
        views = [f"/?mapping=t&search={number}" for number in range(5)]
        while not all("new file" in reply.text for reply in await asyncio.gather(*map(client.get, views))):
            await asyncio.sleep(0.05)

    in_process(ws, ask, is_loopback=True, token=None)
    # The second is for what may have changed before the folder was watched.
    assert listings.read_text() in ("\n", "\n\n")


def test_an_address_that_is_bad_or_taken_is_refused(ws):
    ws.spec()
    for address in ("http", "65536", "127.0.0.1:", "::1:80"):
        assert "is not an address" in ws.run("run", "--for", "0s", "--listen", address, status=1).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in ws.run("run", "--for", "0s", "--listen", taken.getsockname()[1], status=1).err
