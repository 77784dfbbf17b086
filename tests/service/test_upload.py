import gzip
import io
import json
import shutil
import socket
import subprocess
import tarfile
import zipfile
from contextlib import contextmanager
from datetime import datetime

import httpx
import openpyxl
import pytest
import xlwt

from tests.service.running import eventually, loop
from tests.sources.serving import free_port
from tests.targets import receivers
from tests.workspace import ROOT, Workspace

KEY, NAMESPACE = "484166bf-df66-4f7d-ad4a-9336da9ef620", "temp_monitoring.warehouse.2.012383"
ELEVEN = 1589626800
EXAMPLE = """Device ID,012383
Serial Number,1234579853
Location,Warehouse 2
From,16/05/2020
To,16/05/2020
Date,Roof Temperature,Floor Temperature
16-05-2020 11:00,45.72,22.78
16-05-2020 11:15,45.94,22.92
"""
FIELDS = {"key": KEY, "parent_metric_namespace": NAMESPACE, "timezone": "GMT", "columns_to_metrics": "date,roof"}
INFO = {name: value for name, value in FIELDS.items() if name != "key"}
BARE = b"16-05-2020 11:00,1.5\n"
CSV = b"When,Roof\n" + BARE


def declare(ws, target=None, **mapping):
    source = {"type": "upload", "path": "uploads", "keys": {NAMESPACE: KEY, "other": "other-key"}, "max_size": 100_000}
    spec = {
        "sources": {"uploads": source},
        "targets": {"there": target or ws.warehouse.spec},
        "mappings": {"t": {"source": "uploads", "target": "there", "schedule": "1d", **mapping}},
    }
    ws.write_spec(json.dumps(spec))


def graphite(port):
    return {"type": "graphite", "host": "127.0.0.1", "port": port, "retries": 0}


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, trust_env=False, timeout=60)

    def offer(self, content=CSV, name="a.csv", info=None, fields=FIELDS, **more):
        files = {"data_file": (name, content)} | ({"info_file": ("info.json", json.dumps(info))} if info else {})
        return self.post("/upload_data", data=fields | more, files=files)

    def status(self, reply):
        key = reply["data"]["upload_id_key"]
        return self.get(f"/api?upload_status&upload_id_key={key}").json()["data"]["upload"]

    def outcome(self, reply):
        return eventually(lambda: (status := self.status(reply))["status"] != "pending" and status)

    def upload(self, *arguments, **settings):
        reply = self.offer(*arguments, **settings)
        assert reply.status_code == 200, reply.text
        return self.outcome(reply.json())


@contextmanager
def listening(ws, *arguments):
    with loop(ws, "--listen", "0", *arguments) as events, Client(events("listening")[0]["url"]) as client:
        yield client
        assert events("server_error") == []
    assert KEY not in (ws.folder / "log.jsonl").read_text()


@pytest.fixture
def carbon(require, tmp_path_factory):
    require(receivers.CARBON, "carbon")
    with receivers.carbon(tmp_path_factory.mktemp("carbon")) as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for all the tests that load into SQLite."""
    ws = Workspace(tmp_path_factory.mktemp("uploads"))
    declare(ws, on_duplicate="load")
    with listening(ws) as client:
        client.ws = ws
        client.rows = lambda status, columns="date, roof": ws.query(
            f"SELECT {columns} FROM t JOIN _reconciler_files ON file_id = _file_id WHERE path LIKE ? ORDER BY t.rowid",
            f"{status['upload_id']}/%",
        )
        yield client


def test_a_failed_upload_is_not_lost_when_it_is_removed_since_its_sender_was_told(ws):
    declare(ws)
    with listening(ws) as client:
        assert client.upload(b"When,Roof\nnot a time,1.5\n")["status"] == "failed"
    shutil.rmtree(ws.folder / "uploads")
    assert ws.apply().summary == {}


def test_skylines_curl_command_puts_its_points_in_carbon(ws, carbon, require):
    require(shutil.which("curl"), "curl")
    name = "2020-05-16-11.device_id.012383.csv"
    layout = {"skip_rows": 5, "header_row": 0, "date_orientation": "rows", "columns_to_metrics": "date,roof,floor"}
    fields = FIELDS | layout | {"archive": "none", "format": "csv", "json_response": "true"}
    fields |= {"data_file": f"@{ws.write(name, EXAMPLE)}"}
    fields |= {"info_file": f"@{ws.write('info.json', json.dumps(INFO | layout))}"}
    declare(ws, graphite(carbon.port))

    def holds(metric, points):
        receivers.eventually(lambda: carbon.points(f"{NAMESPACE}.{metric}", ELEVEN), points)

    with listening(ws) as client:
        form = [word for field, value in fields.items() for word in ("-F", f"{field}={value}")]
        command = ["curl", "-sS", "--noproxy", "*", *form, f"{client.base_url}/upload_data"]
        answer = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        reply = json.loads(answer)
        assert (reply["status"], reply["data"]["upload"], reply["data"]["data file"]) == ({}, "successful", name)
        assert KEY not in answer
        assert client.outcome(reply)["status"] == "complete"
        holds("roof", {ELEVEN: 45.72, ELEVEN + 900: 45.94})
        holds("floor", {ELEVEN: 22.78, ELEVEN + 900: 22.92})

        client.upload(f"t,r\n{ELEVEN + 2700},9\n", dryrun="true")
        client.upload(f"t,r\n{ELEVEN},1\n{ELEVEN + 1800},2\n")
        holds("roof", {ELEVEN: 45.72, ELEVEN + 900: 45.94, ELEVEN + 1800: 2})
        client.upload(f"t,r\n{ELEVEN},3\n", ignore_submitted_timestamps="true")
        holds("roof", {ELEVEN: 3, ELEVEN + 900: 45.94, ELEVEN + 1800: 2})
        assert "outside what the target can hold" in client.upload("t,r\n1950-01-01,1\n")["error"]
    assert carbon.names() == {f"{NAMESPACE}.roof", f"{NAMESPACE}.floor"}
    [stored] = (ws.folder / "uploads").glob(f"*/{NAMESPACE}/{name}")
    assert stored.read_text() == EXAMPLE
    assert not any(KEY.encode() in (ws.folder / "uploads" / file).read_bytes() for file in ws.files("uploads"))


def test_resample_method_combines_each_minutes_points(ws, carbon):
    points = [(10, 1), (905, 7), (20, ""), (59, 4), (0, 4)]
    content = "t,r\n" + "".join(f"{ELEVEN + second},{value}\n" for second, value in points)
    halves = zipped({"a.csv": content, "b.csv": f"t,r\n{ELEVEN + 930},2\n"})
    declare(ws, graphite(carbon.port))
    with listening(ws) as client:
        for method in ("mean", "sum"):
            client.upload(halves, "a.zip", format="csv", columns_to_metrics=f"date,{method}", resample_method=method)
    receivers.eventually(
        lambda: [carbon.points(f"{NAMESPACE}.{method}", ELEVEN) for method in ("mean", "sum")],
        [{ELEVEN: 3, ELEVEN + 900: 4.5}, {ELEVEN: 9, ELEVEN + 900: 9}],
    )


def test_the_example_puts_its_prefix_before_the_namespace(ws, carbon, monkeypatch):
    shutil.copytree(ROOT / "specs/examples/uploads", ws.folder, dirs_exist_ok=True)
    monkeypatch.setenv("GREENHOUSE_KEY", KEY)
    settings = {"parent_metric_namespace": "greenhouse", "columns_to_metrics": "date,air,soil"}
    with listening(ws, "--var", "host=127.0.0.1", "--var", f"port={carbon.port}") as client:
        client.upload((ws.folder / "readings.csv").read_bytes(), **settings)
    receivers.eventually(lambda: carbon.points("farm.greenhouse.soil", ELEVEN), {ELEVEN: 14.25, ELEVEN + 900: 14.5})


def test_acknowledged_uploads_survive_a_kill_and_load_in_order_of_arrival(ws, carbon):
    declare(ws, graphite(free_port()))
    with ws.start("run", "--json", "--listen", "0") as process:
        try:
            with Client(json.loads(process.stderr.readline())["url"]) as client:
                replies = [
                    client.offer(f"t,r\n{ELEVEN + 900 * n},{n}\n", name).json()
                    for n, name in enumerate(["z.csv", "m.csv", "a.csv"])
                ]
                eventually(lambda: "failing" in client.status(replies[0])["mappings"]["t"].get("note", ""))
                assert client.status(replies[0])["status"] == "pending"
        finally:
            process.kill()
    declare(ws, graphite(carbon.port), schedule="0 0 1 1 *")
    with listening(ws) as client:
        assert [client.outcome(reply)["status"] for reply in replies] == ["complete"] * 3
    receivers.eventually(lambda: carbon.points(f"{NAMESPACE}.roof", ELEVEN), {ELEVEN + 900 * n: n for n in range(3)})


@pytest.mark.slow
def test_statuses_are_the_same_after_a_restart_and_after_the_file_is_consumed(ws):
    declare(ws, after="delete")
    with listening(ws) as client:
        replies = [client.offer(content).json() for content in (CSV, CSV + b"16-05-2020 11:15,warm\n")]
        good, bad = before = [client.outcome(reply) for reply in replies]
        eventually(lambda: len(list((ws.folder / "uploads").glob("*/*/a.csv"))) == 1)
    assert good["mappings"] == {"t": {"status": "complete", "rows": 1, "rejected_rows": 0}}
    assert (bad["status"], bad["error"].startswith('line 3, column "roof": "warm"')) == ("failed", True)
    with listening(ws) as client:
        assert [client.status(reply) for reply in replies] == before
    assert ws.rows("namespace, roof") == [(NAMESPACE, 1.5)]


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def workbook(moment):
    book = openpyxl.Workbook()
    for row in (["Title"], [], ["When", "Roof"], [moment, 1.5]):
        book.active.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


SHEET = workbook(datetime(2020, 5, 16, 11))
PACKED = {"d/a.csv": CSV, "notes.txt": b"x", "info.json": json.dumps(INFO | {"format": "csv"}).encode()}
WIDE = b"a title\nDate,,Roof,Note,Roof\nMonday,16-05-2020 11:00,9,warm,1.5\n"
WAYS = {
    "gz": (gzip.compress(CSV), "a.csv.gz", {"archive": "gz"}),
    "zip": (zipped({"a.csv": CSV}), "a.zip", {"archive": "zip", "format": "csv"}),
    "info in zip": (zipped(PACKED), "a.zip", {"fields": {"key": KEY}, "info_file_in_archive": "true"}),
    "info in tar": (tarred(PACKED), "a.tar.gz", {"fields": {"key": KEY}, "archive": "tar_gz"}),
    "info wins": (CSV, "a.csv", {"timezone": "Asia/Tokyo", "info": INFO}),
    "xlsx": (SHEET, "a.xlsx", {"skip_rows": 2}),
    "xlsx with epoch": (workbook(ELEVEN), "a.xlsx", {"skip_rows": 2}),
    "xlsx in zip": (zipped({"a.xlsx": SHEET}), "a.zip", {"skip_rows": 2, "format": "xlsx"}),
    "xlsx in gz": (gzip.compress(SHEET), "a.xlsx.gz", {"skip_rows": 2}),
    "header_row": (b"a title\n" + CSV, "a.csv", {"skip_rows": "none", "header_row": 1}),
    "blank lines": (b"\r\na title\r\n\r\n" + CSV, "a.csv", {"header_row": 1}),
    "blank lines that are counted": (b"\n" + CSV, "a.csv", {"header_row": 1}),
    "blank line in gz": (gzip.compress(b"\n" + CSV), "a.csv.gz", {"columns_to_process": "A:B"}),
    "info in Python": (
        zipped(PACKED | {"info.json": f"{str(INFO)[:-1]}, 'format': 'csv', 'skip_rows': None,}}".encode()}),
        "a.zip",
        {"fields": {"key": KEY}},
    ),
    "zone": (b"r,t\n1.5,2020/05/16 20:00:00\n", "a.csv", {"timezone": "Asia/Tokyo", "columns_to_metrics": "roof,date"}),
    "offset": (b"t,r\n2020-05-16 07:00:00 -04:00,1.5\n", "a.csv", {}),
    "picked by position": (WIDE, "a.csv", {"info": {"columns_to_process": [4, 1]}, "skip_rows": 1}),
    "picked by letter": (WIDE, "a.csv", {"columns_to_process": "b,E", "header_row": 1}),
    "picked by name": (b"n,t,r\nx,2020-05-16 11:00,1.5\n", "a.csv", {"info": {"columns_to_process": ["r", "t"]}}),
    "picked in xlsx": (gzip.compress(SHEET), "a.xlsx.gz", {"columns_to_process": "A:B", "skip_rows": 2}),
    "no header": (BARE, "a.csv", {}),
    "the header is skipped too": (CSV, "a.csv", {"skip_rows": 1}),
    "the header of a sheet is skipped too": (SHEET, "a.xlsx", {"skip_rows": 3}),
    "rows of data are skipped on purpose": (CSV + BARE * 2, "a.csv", {"skip_rows": 2, "header": "true"}),
    "a date in the header": (b"16-05-2020,Roof\n" + BARE, "a.csv", {}),
    "a serial number in the header": (b"title\n1234579853,Roof\n" + BARE, "a.csv", {"skip_rows": 1}),
    "numbers in the header": (b"16-05-2020,Warehouse\nWhen,1\n" + BARE, "a.csv", {"skip_rows": 1}),
    "a name of two lines": (b'When,"Roof\n(C)"\n' + BARE, "a.csv", {}),
    "many titles": (b"a title\n" * 300 + CSV, "a.csv", {"skip_rows": 300}),
    "tsv": (CSV.replace(b",", b"\t"), "März (1).tsv", {"columns_to_metrics": "Date, roof,"}),
    "format by the members": (tarred({"a.xlsx": SHEET, "._a.csv": b"x"}), "a.tgz", {"skip_rows": 2}),
    "seconds": (b"t,r\n16-05-2020 11:00:00,1.5\n", "a.csv", {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_sending_a_point_gives_the_same_row(server, way):
    content, name, settings = WAYS[way]
    status = server.upload(content, name, **settings)
    assert status["status"] == "complete", status
    assert server.rows(status) == [("2020-05-16 11:00:00", 1.5)]


@pytest.mark.parametrize(
    ("content", "skipped", "rows", "warning"),
    [
        (CSV + BARE * 3, 2, 2, "Set it to 0"),
        (CSV + BARE * 300, 200, 101, "too high"),
        (CSV, 200, 0, "no rows below"),
        (b"16-05-2020,Warehouse\nWhen,Roof\n", 1, 0, "too high"),
        (b"16-05-2020 10:00,NaN\n" + BARE, 0, 2, None),
    ],
    ids=["some", "many", "all", "a day without rows", "none"],
)
def test_a_program_has_the_rows_skipped_that_it_asks_for_as_with_skyline(server, content, skipped, rows, warning):
    reply = server.offer(content, skip_rows=skipped).json()
    assert warning in reply["data"]["warning"] if warning else "warning" not in reply["data"]
    status = server.outcome(reply)
    assert (status["status"], len(server.rows(status))) == ("complete", rows)


def test_what_pandas_takes_for_missing_is_null_and_other_words_fail(server):
    status = server.upload(b"t,r\n2020-05-16 11:00,NaN\n2020-05-16 11:01,N/A\n2020-05-16 11:02,1\n")
    assert server.rows(status, "roof") == [(None,), (None,), (1,)]
    assert server.upload(b"t,r\n2020-05-16 11:00,warm\n", dryrun="true")["status"] == "failed"


@pytest.mark.parametrize(
    ("rest", "settings", "day"),
    [
        (b"", {"date_order": "day_first"}, "2020-06-05"),
        (b"", {"date_order": "month_first"}, "2020-05-06"),
        (b"13-06-2020 11:00,2\n", {}, "2020-06-05"),
        (b"05-13-2020 11:00,2\n", {}, "2020-05-06"),
    ],
)
def test_a_setting_or_another_value_gives_the_order_of_day_and_month(server, rest, settings, day):
    status = server.upload(b"t,r\n05-06-2020 11:00,1.5\n" + rest, **settings)
    assert (f"{day} 11:00:00", 1.5) in server.rows(status)


@pytest.mark.parametrize("dryrun", ["true", "false"])
def test_dates_that_fit_both_orders_fail_an_upload(server, dryrun):
    status = server.upload(b"t,r\n05-06-2020 11:00,1.5\n", dryrun=dryrun)
    assert (status["status"], "date_order" in status["error"]) == ("failed", True), status


def xls(*rows):
    sheet = (book := xlwt.Workbook()).add_sheet("Readings")
    for number, row in enumerate(rows):
        for position, value in enumerate(row):
            style = xlwt.easyxf(num_format_str="DD/MM/YYYY hh:mm" if isinstance(value, datetime) else "General")
            sheet.write(number, position, value, style)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def test_an_xls_file_puts_its_points_in_carbon_plain_or_packed(ws, carbon):
    rows = [(datetime(2020, 5, 16, 12), 45.72, 22), (datetime(2020, 5, 16, 12, 15), -0.5, 23)]
    book = xls(["Device", "012383"], ["When", "Roof", "Floor"], *rows)
    ways = {
        "none": (book, "a.xls"),
        "gz": (gzip.compress(book), "a.xls.gz"),
        "zip": (zipped({"a.xls": book}), "a.zip"),
        "tar_gz": (tarred({"a.xls": book}), "a.tar.gz"),
    }
    declare(ws, graphite(carbon.port))
    with listening(ws) as client:
        for way, file in ways.items():
            settings = {"archive": way, "format": "xls", "skip_rows": 1, "timezone": "Europe/London"}
            status = client.upload(*file, columns_to_metrics=f"date,{way}.roof,{way}.floor", **settings)
            assert status["status"] == "complete", status
    expected = [{ELEVEN: 45.72, ELEVEN + 900: -0.5}, {ELEVEN: 22, ELEVEN + 900: 23}] * 4
    metrics = [f"{NAMESPACE}.{way}.{place}" for way in ways for place in ("roof", "floor")]
    receivers.eventually(lambda: [carbon.points(metric, ELEVEN) for metric in metrics], expected)


@pytest.mark.parametrize("picked", [None, [0, 1]])
def test_every_data_file_of_an_archive_loads(server, picked):
    members = {"a.csv": CSV, "b.csv": b"When,Roof\n16-05-2020 11:15,2\n", "c.xlsx": SHEET}
    status = server.upload(zipped(members), "a.zip", format="csv", info={"columns_to_process": picked})
    assert server.rows(status, "roof") == [(1.5,), (2.0,)]


def test_uploads_bring_their_own_columns(server):
    server.upload()
    other = {"key": "other-key", "parent_metric_namespace": "other", "columns_to_metrics": "date,ROOF,wind.max-1"}
    status = server.upload(b"t,a,b\n2020-05-16,1,2\n", **other)
    assert server.rows(status, 'namespace, roof, "wind.max-1"') == [("other", 1.0, 2.0)]


@pytest.mark.parametrize("dryrun", ["true", "false"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"t,r\n05/06/2020,1\n", 'line 2, column "date"'), (b"t,r,x\n2020-05-16,1,2\n", "column_3"), (b"t\n1\n", "roof")],
)
def test_a_bad_file_fails_with_its_cause(server, content, cause, dryrun):
    status = server.upload(content, dryrun=dryrun)
    assert (status["status"], cause in status["error"]) == ("failed", True)


def test_a_dry_run_loads_nothing_whichever_part_asks_for_it(server):
    status = server.upload(dryrun="true", info={"dryrun": "false"})
    server.upload()
    assert (status["mappings"]["t"]["rows"], server.rows(status)) == (1, [])


@pytest.mark.parametrize(
    ("settings", "code", "reason"),
    [
        ({"key": "wrong"}, 401, "key"),
        ({"fields": INFO}, 401, "key"),
        ({"key": "other-key"}, 401, "key"),
        ({"parent_metric_namespace": "unknown"}, 401, "key"),
        ({"info": {"parent_metric_namespace": "other"}}, 401, "key"),
        (
            {
                "content": zipped({"info.json": '{"parent_metric_namespace": "other", "format": "csv"}'}),
                "name": "a.zip",
            },
            401,
            "key",
        ),
        ({"name": "../a.csv"}, 400, "not allowed"),
        ({"name": ".a.csv"}, 400, "not allowed"),
        ({"name": "a.pdf"}, 400, "Set format"),
        ({"content": zipped({"a.csv": CSV, "b.xlsx": SHEET}), "name": "a.zip"}, 400, "csv and xlsx files"),
        ({"content": zipped({"a.csv": CSV, "b.csv": BARE}), "name": "a.zip"}, 400, "some have none"),
        ({"content": BARE, "columns_to_process": "A:B"}, 400, "no header"),
        ({"name": "a.part"}, 400, "unfinished"),
        ({"name": "a.zip"}, 400, "not a zip"),
        ({"archive": "zip"}, 400, "says none"),
        ({"columns_to_metrics": "date,a 1 1\nb"}, 400, "cannot be a name"),
        ({"columns_to_metrics": "date,_line"}, 400, "reserved"),
        ({"columns_to_metrics": "a,b"}, 400, "column that has the times"),
        ({"timezone": "Mars"}, 400, "not a time zone"),
        ({"timezone": ""}, 400, "timezone is missing"),
        ({"dry_run": "true"}, 400, "Did you mean"),
        ({"columns_to_ignore": "a"}, 400, "Pick the others"),
        ({"resample_method": "max"}, 400, "'mean' or 'sum'"),
        ({"columns_to_process": "A:C"}, 400, "picks 3"),
        ({"columns_to_process": "0,1"}, 400, "give letters"),
        ({"columns_to_process": "A,C"}, 400, "no column at position 2"),
        ({"info": {"columns_to_process": ["When", "Floor"]}}, 400, "The header has"),
        ({"info": {"columns_to_process": ["When", 0]}}, 400, "twice"),
        ({"info": [1]}, 400, "one object"),
        ({"content": bytes(100_001)}, 413, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_upload_leaves_nothing_behind(server, settings, code, reason):
    before = server.ws.files("uploads")
    reply = server.offer(**settings)
    assert (reply.status_code, reason in reply.text, server.ws.files("uploads")) == (code, True, before)
    assert code == 401 or reply.json()["data"] == {"upload": "failed"}


PART = b'--b\r\nContent-Disposition: form-data; name="data_file"; filename="a.csv"\r\n\r\n'


@pytest.mark.parametrize("framing", [b"Content-Length: 9999999999", b"Transfer-Encoding: chunked"])
def test_the_size_limit_does_not_wait_for_the_end_of_the_body(server, framing):
    head = b"POST /upload_data HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\n"
    body = PART + bytes(100_001 + (1 << 19) - len(PART))
    with socket.create_connection(("127.0.0.1", server.base_url.port), 60) as connection:
        connection.sendall(head + framing + b"\r\n\r\n" + (b"%x\r\n" % len(body) + body) * (b"chunked" in framing))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_requests_that_make_no_sense_are_told_so(server):
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    assert "closing boundary" in server.post("/upload_data", content=PART + CSV, headers=multipart).text
    assert server.post("/upload_data", content=b"nonsense", headers=multipart).status_code == 400
    assert server.post("/upload_data", json={}).status_code == 400
    assert server.get("/api?upload_status").status_code == 400
    assert server.get("/api?upload_status&upload_id_key=../specs").status_code == 404


def test_uploads_are_files_like_any_other(ws):
    columns = {"roof": "decimal(5,2)", "hot": {"type": "boolean", "expr": "roof > 2"}}
    declare(
        ws,
        mode="merge",
        key=["namespace", "date"],
        files="*/temp_*/*",
        columns={"date": "timestamp", "namespace": "text"} | columns,
    )
    assert ws.plan().actions == []
    with listening(ws) as client:
        for value in (1, 3):
            status = client.upload(f"t,r,f\n16-05-2020 11:00,{value},7\n", columns_to_metrics="date,roof,floor")
        assert client.upload(key="other-key", parent_metric_namespace="other")["error"] == "no mapping takes it."
    assert ws.query("SELECT hot, floor FROM t") == [(1, 7.0)]
    ws.run("drift", "--deep", "--detailed-exitcode")
    record = ws.folder / "uploads" / status["upload_id"] / "upload.json"
    record.write_text(record.read_text().replace("GMT", "Asia/Tokyo"))
    assert [action["reason"] for action in ws.apply().json["actions"]] == ["settings changed"]
    record.unlink()
    assert "upload.json" in ws.apply(status=1).json["failed"][0]["reason"]


def test_uploads_are_not_kept_in_the_state_folder(ws):
    ws.write_spec("sources: {u: {type: upload, path: state/in, keys: {a: secret}}}")
    shown = ws.run("validate", status=1)
    assert "no other copy" in shown.out + shown.err


@pytest.mark.slow
def test_a_failed_upload_loads_once_the_spec_allows_it_unless_a_sound_one_has_followed_it(ws):
    declare(ws)
    other = {"key": "other-key", "parent_metric_namespace": "other"}
    with listening(ws) as client:
        for number, settings in enumerate([{}, other, other]):
            status = client.upload(f"t,r\n2020-05-1{number},{number}\n2020-05-16,warm\n", **settings)
            assert status["status"] == "failed"
        client.upload(dryrun="true", **other)
        client.upload()
    shutil.rmtree(ws.folder / "state")
    declare(ws, on_bad_row="reject")
    ws.apply()
    assert sorted(ws.rows("namespace, roof")) == [("other", 1), ("other", 2), (NAMESPACE, 1.5)]


@pytest.mark.slow
def test_an_upload_that_cannot_be_reloaded_is_not_replaced(ws):
    declare(ws)
    with listening(ws) as client:
        client.upload()
    declare(ws, columns={"roof": "integer"}, table="t")
    ws.apply(status=1)
    with listening(ws) as client:
        assert client.offer(b"t,r\n2020-05-17,2\n").status_code == 200
    assert len(list((ws.folder / "uploads").glob("*/*/a.csv"))) == 2


def test_an_upload_that_is_sent_again_completes_and_doubles_nothing(ws):
    declare(ws)
    with listening(ws) as client:
        outcomes = [client.upload()["mappings"]["t"] for _ in range(2)]
    assert [(outcome["status"], outcome["rows"]) for outcome in outcomes] == [("complete", 1), ("complete", 0)]
    assert (len(ws.rows()), ws.plan().summary) == (1, {"unchanged": 1, "ignored": 1})
