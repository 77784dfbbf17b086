"""The send-only targets: what all of them promise, and then each one's protocol."""

import bz2
import gzip
import json
import re
import shutil
import signal
import socket
import socketserver
import ssl
import subprocess
import sys
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest
import trustme

from reconciler.errors import TargetError
from reconciler.targets.sending.pace import Pace
from reconciler.targets.sql.transaction import SqlTransaction
from tests.sources.servers import relay
from tests.sources.serving import PASSWORD, free_port, in_background
from tests.targets import receivers
from tests.targets.families import TABLES, in_jsonl
from tests.targets.receivers import eventually, form_of, recording
from tests.workspace import ROOT, Workspace, numbered

START = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
STEP = 900
COLUMNS = {"at": {"type": "timestamp", "format": ["epoch_s", "iso"]}, "v": "float"}
LOGIN = {"username": "ann", "password": PASSWORD}


def readings(*values, header="at,v\n"):
    """Each value at a time of its own, so that a store which keeps one point for a time shows them all."""
    return header + "".join(f"{START + STEP * value},{value}\n" for value in values)


def declare(ws, target, **mapping):
    ws.declare({"t": mapping}, targets={"warehouse": target})


def failure(ws):
    [failed] = ws.apply(status=1).json["failed"]
    return failed


def error(ws):
    return ws.apply(status=1).json["mappings"][0]["error"]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    ca, file = trustme.CA(), tmp_path_factory.mktemp("ca") / "ca.pem"
    ca.cert_pem.write_to_path(file)
    return SimpleNamespace(file=str(file), certificate=ca.issue_cert("127.0.0.1"))


@pytest.fixture(scope="module")
def carbon(tmp_path_factory, require):
    require(receivers.CARBON, "carbon")
    with receivers.carbon(tmp_path_factory.mktemp("carbon")) as server:
        yield server


@pytest.fixture(scope="module")
def victoria(tmp_path_factory, require):
    require(receivers.VICTORIA, "VictoriaMetrics")
    with receivers.victoria_metrics(tmp_path_factory.mktemp("victoria")) as server:
        server.spec = {"type": "influx", "url": f"http://127.0.0.1:{server.port}", **LOGIN}
        yield server


@pytest.fixture(scope="module")
def influxdb(tmp_path_factory, require):
    require(receivers.INFLUXD, "InfluxDB")
    with receivers.influxdb(tmp_path_factory.mktemp("influxdb")) as server:
        server.spec = {"type": "influx", "url": server.url, "database": "d"}
        yield server


@pytest.fixture(scope="module")
def broker(tmp_path_factory, require, authority):
    require(receivers.MOSQUITTO, "Mosquitto")
    with receivers.mosquitto(tmp_path_factory.mktemp("mosquitto"), authority.certificate) as server:
        server.spec = {"type": "mqtt", "host": "127.0.0.1", "port": server.guarded_port, **LOGIN}
        yield server


@pytest.fixture
def messages(broker):
    with receivers.subscriber(broker.port) as received:
        yield received


@pytest.fixture
def web():
    with recording() as server:
        server.spec = {"type": "http", "url": f"{server.url}/in", "token": PASSWORD}
        yield server


@pytest.fixture
def atsd():
    with recording(receivers.FakeAtsd) as server:
        server.spec = {"type": "atsd", "url": server.url, **LOGIN}
        yield server


@pytest.fixture
def name():
    return f"m{uuid.uuid4().hex}"


@contextmanager
def line_server(answer=b""):
    """Keeps what each connection sent. Carbon cannot show a point that came twice."""
    received = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            received.append(self.rfile.read().decode())
            self.wfile.write(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server, in_background(server):
        yield {"type": "graphite", "host": "127.0.0.1", "port": server.server_address[1]}, received


class Outlet:
    """A target with a mapping to it. `arrived` gives the values in the order they came, or else in order of time."""

    def __init__(self, ws, target, port, arrived, *, keeps_order=True, keeps_repeats=True, **mapping):
        self.port = port
        self._ws, self._target, self._mapping, self._arrived = ws, target, mapping, arrived
        self._keeps_order, self._keeps_repeats = keeps_order, keeps_repeats
        self.declare()

    def declare(self, port=None, **mapping):
        target = json.loads(re.sub(rf"\b{self.port}\b", str(port or self.port), json.dumps(self._target)))
        declare(self._ws, target | {"retries": 1}, columns=COLUMNS, **self._mapping, **mapping)

    def has(self, *values):
        values = values if self._keeps_repeats else set(values)
        eventually(self._arrived, list(values) if self._keeps_order else sorted(values))


@pytest.fixture(params=["graphite", "influx", "atsd", "mqtt", "http"])
def outlet(request, ws, name):
    series, fixture = {"time": "at", "prefix": name}, request.getfixturevalue
    if request.param == "graphite":
        server = fixture("carbon")
        spec = {"type": "graphite", "host": "127.0.0.1", "port": server.port}

        def stored():
            return list(server.points(f"{name}.v", START).values())

        return Outlet(ws, spec, server.port, stored, keeps_order=False, keeps_repeats=False, series=series)
    if request.param == "influx":
        server = fixture("victoria")

        def exported():
            return [value for _, value in server.series(f"{name}_v").get((), ())]

        return Outlet(ws, server.spec, server.port, exported, keeps_order=False, series=series)
    if request.param == "atsd":
        server = fixture("atsd")

        def uploaded():
            return [float(line.split(b",")[1]) for upload in server.uploads for line in upload.body.splitlines()[1:]]

        return Outlet(ws, server.spec | {"status_message": False}, server.server_port, uploaded, atsd={"parser": "p"})
    if request.param == "mqtt":
        server, received = fixture("broker"), fixture("messages")

        def published():
            return [json.loads(message.payload)["v"] for message in received() if message.topic == name]

        return Outlet(ws, server.spec, server.guarded_port, published, topic=name)
    server = fixture("web")
    return Outlet(
        ws, server.spec, server.server_port, lambda: [row["v"] for r in server.requests for row in json.loads(r.body)]
    )


class TestEveryTarget:
    def test_sends_what_is_new_late_corrected_or_appended_and_nothing_else(self, ws, outlet):
        ws.write("c.csv", readings(5, 6))
        ws.write("b.csv", readings(3, 4))
        assert "at least once" in ws.plan().notes
        assert not (ws.folder / "state/sent").exists()
        assert ws.apply().summary == {"add": 2}
        assert ws.apply().summary == {"unchanged": 2}
        ws.write("a.csv", readings(1))
        ws.write("b.csv", readings(3, 8))
        ws.append("c.csv", readings(7, header=""))
        assert ws.apply().actions == [("add", "a.csv"), ("replace", "b.csv"), ("extend", "c.csv")]
        ws.rename("a.csv", "d.csv")
        ws.write("e.csv", readings(9))
        assert ws.apply().summary == {"add": 1, "move": 1, "unchanged": 2}
        outlet.has(3, 4, 5, 6, 1, 3, 8, 7, 9)

    def test_a_file_that_fails_at_its_end_sends_nothing_and_stops_no_other(self, ws, outlet):
        ws.write("a.csv", "at,v,padding\n" + f"{START},1,{'x' * 2000}\n" * 5000 + "never,3,\n")
        ws.write("b.csv", readings(4))
        assert failure(ws)["line"] == 5002
        outlet.has(4)

    def test_rejected_rows_are_kept_and_the_others_sent(self, ws, outlet):
        ws.write("a.csv", readings(1) + "never,2\n")
        outlet.declare(on_bad_row="reject")
        ws.apply()
        assert "never" in ws.run("rejects", "--json").out
        outlet.has(1)

    def test_a_server_that_was_down_gets_the_file_when_it_is_up(self, ws, outlet):
        ws.write("a.csv", readings(1))
        outlet.declare(port := free_port(), after="delete")
        down = ws.apply(status=1)
        assert f"cannot connect to 127.0.0.1:{port}: Connection refused" in down.json["mappings"][0]["error"]
        assert ws.files() == ["a.csv"]
        with relay(outlet.port, at=port):
            up = ws.apply()
        assert (up.summary, ws.files()) == ({"add": 1}, [])
        outlet.has(1)
        assert PASSWORD not in down.out + down.err + up.out + up.err
        assert not any(PASSWORD.encode() in (ws.folder / "state" / file).read_bytes() for file in ws.files("state"))

    def test_a_lost_ledger_repeats_nothing_but_lost_state_sends_again(self, ws, outlet):
        ws.write("a.csv", readings(1))
        ws.apply()
        for file in (ws.folder / "state").glob("ledger.db*"):
            file.unlink()
        assert ws.apply().summary == {"unchanged": 1}
        shutil.rmtree(ws.folder / "state")
        assert ws.apply().summary == {"add": 1}
        outlet.has(1, 1)


SERIES = {"time": "at", "prefix": "p"}
GRAPHITE = {"type": "graphite", "host": "127.0.0.1"}
INFLUX = {"type": "influx", "url": "http://127.0.0.1"}
MQTT = {"type": "mqtt", "host": "127.0.0.1"}
ATSD = {"type": "atsd", "url": "http://127.0.0.1"}


@pytest.mark.parametrize(
    ("target", "mapping", "problem"),
    [
        (GRAPHITE, {}, "needs series"),
        (GRAPHITE, {"series": SERIES | {"time": "att"}}, 'Did you mean "at"'),
        (GRAPHITE, {"series": SERIES | {"time": "v"}}, "must be a timestamp, a datetime or a date"),
        (GRAPHITE, {"series": SERIES | {"tag_columns": ["v"]}}, "needs a column of type integer"),
        (GRAPHITE, {"series": SERIES | {"prefix": "a b"}}, "cannot be in a Graphite name"),
        (GRAPHITE, {"series": SERIES | {"prefix": "a..b"}}, "cannot be in a Graphite name"),
        (GRAPHITE, {"series": SERIES, "columns": COLUMNS | {"é/": "float"}}, "cannot be in a Graphite name"),
        (GRAPHITE, {"series": SERIES | {"tags": {"name": "x"}}}, "for itself"),
        (GRAPHITE, {"series": SERIES | {"tags": {"a": "~x"}}}, "cannot be a Graphite tag"),
        (GRAPHITE | {"host": "127.0.0.1:2003"}, {"series": SERIES}, "keys of their own"),
        (INFLUX, {"series": SERIES | {"prefix": "#a"}}, "reads as a comment"),
        (INFLUX, {"series": SERIES | {"tags": {"time": "x"}}}, 'no field or tag named "time"'),
        (INFLUX, {"series": SERIES | {"tags": {"a": "x\\"}}}, "backslash"),
        (INFLUX | {"database": "d", "bucket": "b"}, {"series": SERIES}, "InfluxDB 2"),
        (INFLUX | {"url": f"http://ann:{PASSWORD}@127.0.0.1"}, {"series": SERIES}, "not in the address"),
        (MQTT, {}, "needs a topic"),
        (MQTT, {"topic": "a/#"}, "cannot be a topic"),
        (MQTT | {"ca_file": "ca.pem"}, {"topic": "a"}, "needs tls"),
        (ATSD, {}, "needs atsd"),
        (ATSD, {"atsd": {"parser": "p", "tags": {"a b": "c"}}}, "no space"),
    ],
)
def test_validate_finds(ws, target, mapping, problem):
    declare(ws, target, **{"columns": COLUMNS} | mapping)
    said = " ".join(ws.run("validate", status=1).err.split())
    assert problem in said
    assert PASSWORD not in said


def test_a_plan_imports_no_client(ws):
    targets = {"g": GRAPHITE, "i": INFLUX, "a": ATSD, "warehouse": MQTT, "h": {"type": "http", "url": ATSD["url"]}}
    ws.declare({"t": {"topic": "a"}}, targets=targets)
    script = "import sys; from reconciler import cli; cli.run(['plan']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ws.folder, capture_output=True, text=True, check=True)
    assert "reconciler.targets.mqtt" in loaded.stdout.split()
    assert not {"httpx", "paho.mqtt.client", "pyarrow", "tenacity"} & set(loaded.stdout.split())


def example(tmp_path, folder, port):
    ws = Workspace(shutil.copytree(ROOT / "specs/examples" / folder, tmp_path / folder))
    assert ws.apply("--var", "host=127.0.0.1", "--var", f"port={port}").summary == {"add": 1}


class TestGraphite:
    def test_skylines_example_arrives_in_whisper(self, tmp_path, carbon):
        example(tmp_path, "skyline-graphite", carbon.port)
        prefix, times = "temp_monitoring.warehouse.2.047710", range(START + 11 * 3600, START + 12 * 3600, STEP)
        for column, values in (("roof", (31.40, 31.85, 32.27, 32.60)), ("floor", (18.25, 18.31, 18.44, 18.52))):
            eventually(partial(carbon.points, f"{prefix}.{column}", START), dict(zip(times, values, strict=True)))
        assert {name for name in carbon.names() if name.startswith("temp_")} == {f"{prefix}.roof", f"{prefix}.floor"}

    def test_tags_and_corrections_arrive_in_whisper(self, ws, carbon, name):
        series = {"time": "at", "prefix": name, "tags": {"file": "${FILE}"}, "tag_columns": ["city"]}
        declare(ws, GRAPHITE | {"port": carbon.port}, columns=COLUMNS | {"city": "text"}, series=series)
        for value in (1.5, -2e-30):
            ws.write("a.csv", f"at,v,city\n{START},{value},Zürich\n{START},7,\n")
            ws.apply()
            eventually(partial(carbon.points, f"{name}.v;city=Zürich;file=a.csv", START), {START: value})
        eventually(partial(carbon.points, f"{name}.v;file=a.csv", START), {START: 7})

    def test_only_finite_numbers_are_points_and_the_rest_is_reported(self, ws):
        columns = {"at": "timestamp", "v": "float", "n": "integer", "d": "decimal(20,2)"}
        ws.write(
            "a.csv", "at,v,n,d,remark\n1970-01-02T00:00:00.9Z,-Infinity,,123456789012345678.10,x\n1970-01-03,2.5,-3,,\n"
        )
        with line_server() as (target, received):
            declare(ws, target | {"batch_size": 2}, columns=columns, series=SERIES)
            notes = ws.apply().notes
        assert received == ["p.v 2.5 172800\np.n -3 172800\n", "p.d 123456789012345678.10 86400\n"]
        assert "a.csv: skipped 1 point, not finite" in notes
        assert 'neither declared numbers nor tags: "remark"' in notes

    @pytest.mark.parametrize(
        ("row", "column", "reason"),
        [
            ('5,1,"x 1 1\nother.metric"', "city", "cannot be a Graphite tag"),
            ("5,1,a;b=c", "city", "cannot be a Graphite tag"),
            ("5,1,a\u00a0b", "city", "cannot be a Graphite tag"),
            (",1,a", "at", "a point needs a time"),
            ("1969-12-31T23:59:59Z,1,a", "at", "outside what the target can hold"),
        ],
    )
    def test_a_row_that_would_vanish_or_spill_fails_its_file(self, ws, row, column, reason):
        ws.write("a.csv", f"at,v,city\n{START},1,ok\n{row.replace('5,', f'{START},')}\n")
        with line_server() as (target, received):
            declare(ws, target, columns=COLUMNS | {"city": "text"}, series=SERIES | {"tag_columns": ["city"]})
            failed = failure(ws)
        assert (failed["line"], failed["column"], received) == (3, column, [])
        assert reason in failed["reason"]

    def test_dates_typed_tags_and_absent_optional_columns(self, ws):
        optional = {"w": {"type": "float", "optional": True}, "room": {"type": "text", "optional": True}}
        ws.write("a.csv", "at,v,floor,lit\n1970-01-02,1,3,yes\n")
        with line_server() as (target, received):
            columns = {"at": "date", "v": "float", "floor": "integer", "lit": "boolean"} | optional
            declare(ws, target, columns=columns, series=SERIES | {"tag_columns": ["room", "lit", "floor"]})
            ws.apply()
        assert received == ["p.v;floor=3;lit=true 1 86400\n"]

    def test_a_name_from_a_path_is_checked(self, ws):
        ws.write("a b.csv", readings(1))
        ws.write("c.csv", readings(2))
        with line_server() as (target, received):
            declare(ws, target, columns=COLUMNS, series=SERIES | {"prefix": "${FILE?keep_before('.')}"})
            assert '"a b" cannot be in a Graphite name' in failure(ws)["reason"]
        assert received == [f"c.v 2 {START + 2 * STEP}\n"]

    def test_notes_on_many_files_are_folded(self, ws):
        for number in range(40):
            ws.write(f"{number:02}.csv", "at,v\n2024-01-01,1\n" + "2024-01-02,Infinity\n" * (number + 1))
        with line_server() as (target, _):
            declare(ws, target, columns=COLUMNS, series=SERIES)
            notes = ws.apply().json["mappings"][0]["notes"]
        assert notes[-4:] == [
            "00.csv: skipped 1 point, not finite",
            "01.csv: skipped 2 points, not finite",
            "02.csv: skipped 3 points, not finite",
            "and likewise for 37 more files",
        ]

    def test_only_newer_goes_by_each_metrics_last_point_before_the_file(self, ws):
        columns = COLUMNS | {"w": "float", "at": {"type": "timestamp", "format": "epoch_s"}}
        with line_server() as (target, received):
            declare(ws, target, columns=columns, series=SERIES | {"only_newer": True})
            ws.write("a.csv", f"at,v,w\n{START + 2},2,\n{START + 1},1,1\n")
            assert "skipped" not in ws.apply().notes
            ws.write("b.csv", f"at,v,w\n{START + 9},9,9\n,0,0\n")
            ws.write("c.csv", f"at,v,w\n{START + 1},0,0\n{START + 2},0,2\n{START + 3},3,3\n")
            assert "c.csv: skipped 3 points, no newer than" in ws.apply(status=1).notes
        sent = [[line.rpartition(" ")[0] for line in text.splitlines()] for text in received]
        assert sent == [["p.v 2", "p.v 1", "p.w 1"], ["p.v 3", "p.w 2", "p.w 3"]]

    def test_points_that_were_not_taken_do_not_count_as_sent(self, ws, carbon, name):
        ws.write("a.csv", readings(1))
        series = {"time": "at", "prefix": name, "only_newer": True}
        declare(ws, GRAPHITE | {"port": (port := free_port()), "retries": 0}, columns=COLUMNS, series=series)
        assert "cannot connect" in error(ws)
        with relay(carbon.port, at=port):
            assert "skipped" not in ws.apply().notes

    def test_a_server_of_another_protocol_is_noticed(self, ws):
        ws.write("a.csv", readings(1))
        with line_server(b"HTTP/1.1 400 Bad Request\r\n\r\n") as (target, _):
            declare(ws, target, columns=COLUMNS, series=SERIES)
            assert "which Graphite never does" in error(ws)

    def test_a_server_that_reads_nothing_is_not_taken_to_have_it(self, ws):
        ws.write("a.csv", readings(1))
        with socket.create_server(("127.0.0.1", 0)) as deaf:
            target = GRAPHITE | {"port": deaf.getsockname()[1], "timeout": "100ms", "retries": 0}
            declare(ws, target, columns=COLUMNS, series=SERIES)
            assert "did not take the points in time" in error(ws)
        assert ws.plan().summary == {"add": 1}


class TestTables:
    STATIONS = {  # noqa: RUF012
        "stations": {"columns": {"code": "text"}},
        "air": {"parent": "stations", "root": "air", "columns": COLUMNS},
        "soil": {"parent": "stations", "root": "soil", "columns": COLUMNS},
    }

    def stations(self, **own):
        return {name: table | own.get(name, {}) for name, table in self.STATIONS.items()}

    def write(self, ws, path, **values):
        record = {name: [{"at": START + at, "v": v} for at, v in points.items()] for name, points in values.items()}
        ws.write(path, json.dumps({"code": "x", **record}) + "\n")

    def test_rows_say_their_table_and_join_only_those_of_their_own_version(self, ws, web):
        declare(ws, web.spec | {"retries": 0}, tables=TABLES)
        ws.write("b.jsonl", in_jsonl({1: [10, "x"]}))
        assert (failure(ws)["table"], web.requests) == ("lines", [])
        ws.write("b.jsonl", in_jsonl({1: [10, 11]}))
        web.script += [(200, "", {}), (400, "no", {})]
        ws.apply(status=1)
        ws.write("a.jsonl", in_jsonl({2: [20]}))
        ws.apply()
        assert [request.headers["Reconciler-Table"] for request in web.requests] == ["orders", "lines"] * 3
        sent = [json.loads(request.body) for request in web.requests]
        a, b = sent[2][0]["_file_id"], sent[0][0]["_file_id"]
        assert (a != b, sent[:2]) == (True, sent[4:])
        assert sent[2:4] == [
            [{"id": 2, "_row": 1, "_table": "orders", "_file_id": a}],
            [{"qty": 20, "_parent_row": 1, "_table": "lines", "_file_id": a}],
        ]

    def test_a_table_may_have_its_own_topic(self, ws, broker, messages, name):
        declare(ws, broker.spec, topic=name, tables=TABLES | {"lines": TABLES["lines"] | {"topic": f"{name}/lines"}})
        ws.write("a.jsonl", in_jsonl({1: [10]}))
        ws.apply()
        expected = [(name, "orders"), (f"{name}/lines", "lines")]
        eventually(
            lambda: [(m.topic, json.loads(m.payload)["_table"]) for m in messages() if name in m.topic], expected
        )

    def test_atsd_gets_an_upload_for_each_table_without_its_links(self, ws, atsd):
        tables = self.stations(**{name: {"atsd": {"parser": "p", "metric_prefix": name}} for name in ("air", "soil")})
        declare(ws, atsd.spec | {"status_message": False}, tables=tables)
        self.write(ws, "a.jsonl", air={0: 1}, soil={0: 2})
        ws.apply()
        assert [(r.query["metric-prefix"], r.query["filename"], r.body) for r in atsd.requests] == [
            ("air", "a.air.csv", b"at,v\n2026-03-02T00:00:00Z,1\n"),
            ("soil", "a.soil.csv", b"at,v\n2026-03-02T00:00:00Z,2\n"),
        ]

    def test_each_table_has_its_own_series_and_sums(self, ws):
        own = {name: {"series": {"time": "at", "prefix": name, "per_minute": "sum"}} for name in ("air", "soil")}
        with line_server() as (target, received):
            declare(ws, target, tables=self.stations(**own))
            self.write(ws, "a.jsonl", air={0: 1, 60: 2}, soil={0: 10, 60: 20})
            self.write(ws, "b.jsonl", air={1: 3, 61: 4}, soil={1: 30, 61: 40})
            ws.apply()
            self.write(ws, "a.jsonl", air={0: 5}, soil={0: 50})
            ws.apply()
        assert received[-2:] == [
            f"air.v 8 {START}\nair.v 4 {START + 60}\n",
            f"soil.v 80 {START}\nsoil.v 40 {START + 60}\n",
        ]

    @pytest.mark.parametrize(
        ("target", "air", "soil", "problem"),
        [
            (GRAPHITE, {"series": SERIES}, {}, "tables.soil: this target needs series"),
            (INFLUX, {"series": SERIES}, {"series": SERIES}, 'would send "v" as one metric'),
            (INFLUX, {"series": SERIES}, {"series": SERIES | {"prefix": "q", "only_newer": True}}, "same only_newer"),
            (ATSD, {"atsd": {"parser": "p"}}, {"atsd": {"parser": "p"}}, 'would send "v" as one metric'),
        ],
    )
    def test_validate_finds(self, ws, target, air, soil, problem):
        declare(ws, target, tables=self.stations(air=air, soil=soil))
        assert problem in " ".join(ws.run("validate", status=1).err.split())


class TestWallClock:
    @pytest.mark.parametrize(
        ("keys", "body"),
        [
            ({}, b'[{"at":"2026-03-29T02:30:00.250000","opens":"09:05:00"}]'),
            ({"write_as": "csv"}, b"at,opens\n2026-03-29T02:30:00.250000,09:05:00\n"),
        ],
    )
    def test_its_times_are_sent_as_they_are(self, ws, web, keys, body):
        declare(ws, web.spec, columns={"at": "datetime", "opens": "time"}, timezone="Europe/Berlin", **keys)
        ws.write("a.csv", "at,opens\n2026-03-29 02:30:00.25,9:05\n")
        ws.apply()
        assert [request.body for request in web.requests] == [body]

    def test_a_series_takes_them_in_the_mappings_zone(self, ws):
        with line_server() as (target, received):
            declare(ws, target, columns={"at": "datetime", "v": "float"}, series=SERIES, timezone="Europe/Berlin")
            ws.write("a.csv", "at,v\n2026-03-02 01:00:07,1\n2026-04-01 02:00,2\n")
            ws.write("b.csv", "at,v\n2026-10-25 01:59,1\n2026-10-25 02:30,2\n")
            fault = failure(ws)
        assert received == [f"p.v 1 {START + 7}\np.v 2 {START + 30 * 86400}\n"]
        assert (fault["path"], fault["line"], "set dst" in fault["remedy"]) == ("b.csv", 3, True)


class TestPerMinute:
    @pytest.fixture
    def received(self, ws):
        with line_server() as (self.target, received):
            self.declare(ws)
            yield received

    def declare(self, ws, **series):
        columns = COLUMNS | {"room": {"type": "text", "optional": True}}
        series = SERIES | {"per_minute": "sum", "tag_columns": ["room"]} | series
        declare(ws, self.target | {"retries": 0}, columns=columns, series=series)

    def lines(self, values):
        return "".join(f"{START + second},{value}\n" for second, value in values.items())

    def deliver(self, ws, path, values):
        ws.write(path, "at,v\n" + self.lines(values))
        return ws.apply()

    def stored(self, received, metric="p.v"):
        """By minute, the last point sent, which is the one that a server keeps."""
        points = [line.split() for line in "".join(received).splitlines()]
        return {(int(time) - START) // 60: float(value) for name, value, time in points if name == metric}

    @pytest.mark.parametrize(("method", "first", "both"), [("sum", 200, 201), ("mean", 100, 67)])
    @pytest.mark.parametrize("only_newer", [False, True])
    def test_a_minute_that_is_split_between_tails(self, ws, received, method, first, both, only_newer):
        self.declare(ws, per_minute=method, only_newer=only_newer)
        self.deliver(ws, "a.csv", {0: 5, 60: 150, 70: 50})
        assert self.stored(received) == {0: 5, 1: first}
        ws.append("a.csv", self.lines({80: 1}))
        assert ws.apply().summary == {"extend": 1}
        assert received[1:] == [f"p.v {both} {START + 60}\n"]

    @pytest.mark.parametrize(("series", "status"), [({}, 1), ({"only_newer": True}, 0), ({"per_minute": "mean"}, 0)])
    def test_a_file_that_is_sent_again_is_held_only_if_it_would_add_up(self, ws, received, series, status):
        self.declare(ws, **series)
        self.deliver(ws, "a.csv", {0: 5})
        ws.write("again.csv", (ws.inbox / "a.csv").read_text())
        assert (len(ws.apply(status=status).json["held"]), self.stored(received)) == (status, {0: 5})

    def test_equal_files_are_all_counted_if_their_time_is_that_of_the_load(self, ws, received):
        columns = {"at": {"type": "timestamp", "value": '${TIME("now", "yyyy-MM-dd HH:mm:ss")}'}, "v": "float"}
        declare(ws, self.target, columns=columns, series=SERIES | {"per_minute": "sum"})
        for name in ("a.csv", "b.csv"):
            ws.write(name, "v\n1\n")
        assert (ws.apply().summary, len(received)) == ({"add": 2}, 2)

    def test_a_minute_that_files_share_follows_corrections_renames_and_reloads(self, ws, received):
        self.deliver(ws, "a.csv", {0: 5, 60: 200})
        self.deliver(ws, "b.csv", {70: 1, 120: 7})
        assert self.stored(received) == {0: 5, 1: 201, 2: 7}
        ws.rename("a.csv", "c.csv")
        assert ws.apply().summary == {"move": 1, "unchanged": 1}
        self.deliver(ws, "c.csv", {0: 5, 60: 300})
        assert self.stored(received) == {0: 5, 1: 301, 2: 7}
        self.deliver(ws, "b.csv", {120: 7, 130: 1})
        assert self.stored(received) == {0: 5, 1: 300, 2: 8}
        for again in (["--reload", "*"], ["--initialize"]):
            ws.apply(*again)
            assert self.stored(received) == {0: 5, 1: 300, 2: 8}
        ws.run("destroy", "t", "--auto-approve")
        received.clear()
        ws.apply()
        assert self.stored(received) == {0: 5, 1: 300, 2: 8}

    def test_a_tail_that_is_sent_twice_counts_once(self, ws, received, monkeypatch):
        def die(_):
            raise TargetError("dead.")

        self.deliver(ws, "a.csv", {0: 200})
        ws.append("a.csv", self.lines({1: 1}))
        with monkeypatch.context() as patch:
            patch.setattr(SqlTransaction, "commit", die)
            ws.apply(status=1)
        ws.apply()
        assert received[1:] == [f"p.v 201 {START}\n"] * 2

    def test_points_that_only_newer_skips_stay_in_their_minute(self, ws, received):
        self.declare(ws, only_newer=True)
        self.deliver(ws, "a.csv", {0: 200})
        self.deliver(ws, "a.csv", {0: 999, 1: 1})
        assert self.stored(received) == {0: 201}

    def test_other_metrics_and_tags_are_kept_apart(self, ws, received):
        self.declare(ws, prefix="${FILE?keep_before('_')}")
        for path, room, value in (("p_1.csv", "x", 1), ("p_2.csv", "y", 2), ("q_1.csv", "x", 4)):
            ws.write(path, f"at,v,room\n{START},{value},{room}\n")
        ws.apply()
        assert received == [f"{point} {START}\n" for point in ("p.v;room=x 1", "p.v;room=y 2", "q.v;room=x 4")]


class TestInflux:
    TAG = 'a b,c=d "é" C:\\tmp'
    FILE = 'at,v,n,d,t\n2026-03-02T00:00:00.123456Z,1e21,9007199254740993,0.00000001,"{}"\n'
    FILE += "2026-03-03,,,,x\n2026-03-04,,2,,\n"

    def load(self, ws, target, prefix):
        columns = {"at": "timestamp", "v": "float", "n": "integer", "d": "decimal(12,8)", "t": "text"}
        ws.write("a.csv", self.FILE.format(self.TAG.replace('"', '""')))
        declare(ws, target, columns=columns, series={"time": "at", "prefix": prefix, "tag_columns": ["t"]})
        ws.apply()

    def test_influxdb_reads_back_what_was_written(self, ws, influxdb):
        self.load(ws, influxdb.spec, "a b,c=d")
        assert influxdb.query('SELECT * FROM "a b,c=d"') == [
            {"time": "2026-03-02T00:00:00.123456Z", "v": 1e21, "n": 9007199254740993, "d": 1e-8, "t": self.TAG},
            {"time": "2026-03-04T00:00:00Z", "v": None, "n": 2, "d": None, "t": None},
        ]

    @pytest.mark.parametrize("version", [{}, {"bucket": "b", "org": "o"}])
    def test_victoria_metrics_reads_back_what_was_written(self, ws, victoria, name, version):
        self.load(ws, victoria.spec | version, name)
        eventually(partial(victoria.series, f"{name}_d"), {(("t", self.TAG),): [(START * 1000 + 123, 1e-8)]})

    def test_a_conflict_fails_the_file_and_a_missing_database_the_target(self, ws, influxdb, name):
        ws.write("a.csv", readings(1))
        series = {"time": "at", "prefix": name}
        declare(ws, influxdb.spec | {"database": "none"}, columns=COLUMNS, series=series)
        assert "database not found" in error(ws)
        declare(ws, influxdb.spec, columns=COLUMNS, series=series)
        ws.apply()
        declare(ws, influxdb.spec, columns=COLUMNS | {"v": "integer"}, series=series)
        assert "field type conflict" in failure(ws)["reason"]

    def test_expired_points_are_counted_and_the_rest_sent_but_a_conflict_among_them_fails(self, ws, influxdb, name):
        influxdb.query(f"CREATE RETENTION POLICY {name} ON d DURATION 7d REPLICATION 1")
        now, day = int(datetime.now(UTC).timestamp()), 86400
        ws.write("a.csv", "at,v\n" + "".join(f"{now - age * day},{age}\n" for age in (30, 20, 15, 3, 2, 1)))
        target, series = influxdb.spec | {"retention_policy": name, "batch_size": 2}, {"time": "at", "prefix": "p"}
        declare(ws, target, columns=COLUMNS, series=series)
        assert "a.csv: skipped 3 points, older than the server's retention policy" in ws.apply().notes
        assert [point["v"] for point in influxdb.query(f"SELECT v FROM {name}.p")] == [3, 2, 1]
        ws.write("b.csv", f"at,v\n{now},0\n")
        assert "skipped" not in ws.apply().notes
        ws.remove("b.csv")
        declare(ws, target | {"batch_size": 6}, columns=COLUMNS | {"v": "integer"}, series=series)
        assert "field type conflict" in failure(ws)["reason"]

    @pytest.mark.parametrize(
        ("words", "status"),
        [
            ("points beyond retention policy dropped=1", 0),
            ("dropped 1 points outside retention policy of duration 24h0m0s - oldest point p at 2026", 0),
            ("dropped 1 points outside retention policy of duration 24h0m0s and 1 points outside write window", 1),
            ("max-values-per-tag limit exceeded: partial write: points beyond retention policy dropped=1", 1),
        ],
    )
    def test_of_version_2s_partial_writes_only_expired_points_pass(self, ws, web, words, status):
        ws.write("a.csv", readings(1, 2))
        declare(ws, INFLUX | {"url": web.url, "bucket": "b"}, columns=COLUMNS, series=SERIES)
        web.script.append(
            (422, json.dumps({"message": f"failure writing points to database: partial write: {words}"}), {})
        )
        assert ("skipped 1 point" in ws.apply(status=status).notes) == (status == 0)

    def test_a_web_page_is_no_success(self, ws, web):
        ws.write("a.csv", readings(1))
        declare(ws, INFLUX | {"url": web.url}, columns=COLUMNS, series=SERIES)
        web.script.append((200, "<html>Log in</html>", {}))
        assert "not InfluxDB's" in error(ws)
        assert ws.apply().summary == {"add": 1}

    def test_version_2_gets_its_own_path_and_token_in_batches(self, ws, web):
        ws.write("a.csv", readings(1, 2, 3))
        target = {"type": "influx", "url": f"{web.url}/x/", "bucket": "a&b", "org": "o", "token": PASSWORD}
        declare(ws, target | {"batch_size": 2}, columns=COLUMNS, series=SERIES)
        ws.apply()
        _, last = web.requests
        assert (last.path, last.query) == ("/x/api/v2/write", {"bucket": "a&b", "org": "o", "precision": "ns"})
        assert last.headers["Authorization"] == f"Token {PASSWORD}"
        assert last.body == f"p v=3 {START + 3 * STEP}000000000\n".encode()

    def test_a_line_break_in_a_tag_fails_the_file(self, ws, web):
        ws.write("a.csv", f'at,v,t\n{START},1,"a\nb"\n')
        series = SERIES | {"tag_columns": ["t"]}
        declare(ws, INFLUX | {"url": web.url}, columns=COLUMNS | {"t": "text"}, series=series)
        assert "control character" in failure(ws)["reason"]
        assert web.requests == []


class TestAtsd:
    def test_a_file_goes_as_it_is_with_every_parameter(self, ws, atsd):
        ws.write("in/h&1_cpu.csv", content := "temps;é\r\n1;2\r\n".encode("latin-1"))
        upload = {"parser": "p", "encoding": "ISO-8859-1", "metric_prefix": "x.", "timezone": "Europe/Paris"}
        upload |= {"default_entity": "${FILE?keep_before('_')}", "tags": {"site": "a&b=c"}}
        declare(ws, atsd.spec, atsd=upload | {"use_current_time": True, "wait": False, "rules": False})
        before = datetime.now(UTC).replace(microsecond=0)
        ws.apply()
        [request] = atsd.uploads
        assert request.body == content
        assert before <= datetime.fromisoformat(request.query.pop("time")) <= datetime.now(UTC)
        assert request.query == {
            "config": "p",
            "filename": "h&1_cpu.csv",
            "encoding": "ISO-8859-1",
            "metric-prefix": "x.",
            "default-entity": "h&1",
            "timezone": "Europe/Paris",
            "t:site": "a&b=c",
            "wait": "false",
            "rules": "false",
        }

    def test_an_archive_is_named_so_that_atsd_unpacks_it(self, ws, atsd):
        ws.write("a.csv", content := gzip.compress(b"time,v\n1,2\n", mtime=0))
        declare(ws, atsd.spec, atsd={"parser": "p"})
        ws.apply()
        [sent] = atsd.uploads
        assert (sent.body, sent.headers["Content-Type"]) == (content, "application/gzip")
        assert sent.query["filename"] == "a.csv.gz"

    @pytest.mark.parametrize("again", [["--reload", "*"], ["--initialize"]])
    def test_json_is_converted_by_its_extension_while_csv_goes_as_it_is(self, ws, atsd, again):
        ws.write("a.json", '[{"time": 1, "cpu": {"busy": 2.50}}, {"time": 2, "note": "é,"}]')
        ws.write("b.csv", "time;V\r\n3;1\r\n")
        ws.write("c.JSONL.gz", gzip.compress(b'{"time": 4}\n'))
        declare(ws, atsd.spec, atsd={"parser": "p", "encoding": "ISO-8859-1"})
        assert ws.plan("--check").summary == ws.apply().summary == {"add": 3}
        assert ws.apply().summary == {"unchanged": 3}
        ws.apply(*again)
        assert [(r.query["filename"], r.query.get("encoding"), r.body.decode()) for r in atsd.uploads] == [
            ("a.csv", None, 'time,cpu_busy,note\n1,2.50,\n2,,"é,"\n'),
            ("b.csv", "ISO-8859-1", "time;V\r\n3;1\r\n"),
            ("c.JSONL.csv", None, "time\n4\n"),
        ] * 2

    def test_json_under_another_name_needs_a_format_and_is_never_sent_raw(self, ws, atsd):
        ws.write("export", '[{"cpu": {"busy": 2.50}}]')
        declare(ws, atsd.spec, atsd={"parser": "p"})
        assert "Set format: json" in failure(ws)["remedy"]
        target = atsd.spec | {"url": f"{atsd.spec['url']}?entity-prefix=x"}
        declare(ws, target, format="json", columns={"cpu.busy": "text"}, atsd={"parser": "p"})
        ws.apply()
        [request] = atsd.uploads
        assert (request.body, request.query["entity-prefix"]) == (b"cpu.busy\n2.50\n", "x")

    def test_errors_inside_a_200_fail_the_file_and_show_in_the_status_message(self, ws, atsd):
        ws.write("a.csv", "time,v\nbad,1\n")
        ws.write("b.csv", "time,v\n1,1\n")
        declare(ws, atsd.spec | {"status_entity": "box"}, atsd={"parser": "p"}, error_dir="errors")
        assert failure(ws)["reason"] == "ATSD refused it: Invalid date: bad."
        assert ws.files("errors") == ["a.csv"]
        ws.write("a.csv", "time,v\n2,1\n")
        atsd.script.append((200, '{"taskStatus": "FAILED"}', {}))
        assert "FAILED" in failure(ws)["reason"]
        ws.apply()
        ws.apply()
        assert [(message["tags"]["status"], message["severity"]) for message in atsd.messages] == [
            ("PARTIAL_FAIL", "MAJOR"),
            ("FAIL", "CRITICAL"),
            *[("COMPLETED", "NORMAL")] * 2,
        ]
        first = atsd.messages[0]
        assert (first["entity"], first["type"], first["source"]) == ("box", "collector-job", "t")
        assert first["message"] == "1 file sent, 1 failed."

    def test_what_atsd_cannot_unpack_is_converted_or_not_sent(self, ws, atsd):
        ws.write("a.csv.bz2", bz2.compress(b"time,v\n1,2\n"))
        declare(ws, atsd.spec, atsd={"parser": "p"})
        assert "Set format" in failure(ws)["remedy"]
        declare(ws, atsd.spec, atsd={"parser": "p"}, format="csv")
        ws.apply()
        assert [request.body for request in atsd.uploads] == [b"time,v\n1,2\n"]

    def test_an_error_in_the_reply_to_the_status_message_is_reported(self, ws, atsd):
        declare(ws, atsd.spec, atsd={"parser": "p"})
        atsd.script.append((200, '{"error": "no such entity"}', {}))
        assert "no such entity" in error(ws)

    def test_a_missing_parser_a_login_page_and_a_wrong_password_are_no_success(self, ws, atsd):
        ws.write("a.csv", "time,v\n1,1\n")
        declare(ws, atsd.spec, atsd={"parser": "q"})
        assert "'q' not found" in failure(ws)["reason"]
        atsd.script.append((200, "<html>Log in</html>", {}))
        assert "not ATSD's" in error(ws)
        declare(ws, atsd.spec | {"password": "wrong"}, atsd={"parser": "p"})
        assert "401 Unauthorized" in error(ws)


class TestMqtt:
    def test_ekuipers_rule_arrives_at_a_subscriber(self, tmp_path, broker, messages):
        example(tmp_path, "ekuiper-mqtt", broker.port)
        assert [(message.topic, message.qos, json.loads(message.payload)) for message in messages()] == [
            ("alerts/readings", 1, {"id": 2, "device": "kiln-2", "temperature": 63.2, "humidity": 22}),
            ("alerts/readings", 1, {"id": 5, "device": "kiln-2", "temperature": 104.75, "humidity": 12}),
        ]

    @pytest.mark.parametrize("protocol", ["v5", "v3.1.1"])
    def test_many_rows_arrive_once_and_in_order(self, ws, broker, messages, protocol):
        ws.write("a.csv", numbered(1, 2100))
        declare(ws, broker.spec | {"protocol": protocol}, topic="a", columns={"id": "integer"})
        ws.apply()
        assert [message.payload for message in messages()] == [b'{"id":%d}' % id for id in range(1, 2101)]

    def test_a_lost_connection_repeats_only_what_was_not_acknowledged(self, ws, broker, messages):
        ws.write("a.csv", numbered(1, 500))
        with relay(broker.guarded_port) as link:
            link.faults.append((1000, "close"))
            declare(ws, broker.spec | {"port": link.port}, topic="a", columns={"id": "integer"})
            ws.apply()
        ids = [json.loads(message.payload)["id"] for message in messages()]
        assert (link.faults, set(ids)) == ([], set(range(1, 501)))
        assert len(ids) <= 520

    def test_a_message_that_the_broker_will_not_take_fails_its_file_alone(self, ws, broker, messages):
        for path, value in {"a+b/1.csv": 1, "big/2.csv": "x" * 100_000, "closed/3.csv": 3, "open/4.csv": 4}.items():
            ws.write(path, f"id\n{value}\n")
        declare(ws, broker.spec, topic="${PATH}")
        wildcard, large, denied = (failed["reason"] for failed in ws.apply(status=1).json["failed"])
        assert "cannot be a topic" in wildcard
        assert "too large" in large
        assert "not authorized" in denied
        assert [message.topic for message in messages()] == ["open/4.csv"]

    def test_a_retained_message_reaches_a_later_subscriber(self, ws, broker, name):
        ws.write("a.csv", "id\n1\n2\n")
        declare(ws, MQTT | {"port": broker.port, "retain": True, "client_id": name}, topic=f"$kept/{name}")
        ws.apply()
        with receivers.subscriber(broker.port, f"$kept/{name}") as received:
            assert [(message.retain, message.payload) for message in received()] == [(True, b'{"id":"2"}')]

    def test_a_wrong_password_is_an_error(self, ws, broker):
        ws.write("a.csv", "id\n1\n")
        declare(ws, broker.spec | {"password": "wrong"}, topic="a")
        assert "refused the connection: not authorized" in error(ws)

    def test_tls_is_verified(self, ws, broker, messages, authority):
        ws.write("a.csv", "id\n1\n")
        target = broker.spec | {"port": broker.tls_port, "tls": True}
        declare(ws, target, topic="a")
        assert "is not trusted" in error(ws)
        declare(ws, target | {"ca_file": authority.file}, topic="a")
        ws.apply()
        assert [message.payload for message in messages()] == [b'{"id":"1"}']


class TestHttp:
    @pytest.fixture
    def pauses(self, monkeypatch):
        """They are noted, and not waited for."""
        pauses = []
        monkeypatch.setattr(Pace, "pause", lambda _, seconds: pauses.append(seconds))
        return pauses

    def test_a_raw_file_is_the_body(self, ws, web):
        ws.write("in/é 1.csv", content := bytes(range(256)) * 30_000)
        declare(ws, web.spec | {"method": "PUT", "url": f"{web.url}/in?k=1", "headers": {"X-Key": "v"}})
        ws.apply()
        [request] = web.requests
        assert (request.method, request.path, request.query, request.body) == ("PUT", "/in", {"k": "1"}, content)
        headers = [request.headers[name] for name in ("Content-Type", "Reconciler-Path", "X-Key", "Authorization")]
        assert headers == ["text/csv", "in/%C3%A9%201.csv", "v", f"Bearer {PASSWORD}"]

    def test_a_raw_file_is_a_part_of_a_form_in_every_attempt(self, ws, web, pauses):
        ws.write('a"\r\n.csv', "id\n1\n")
        web.script.append((503, "", {}))
        declare(ws, web.spec | {"multipart": {"field": "data", "fields": {"key": "k"}}})
        ws.apply()
        wanted = {"key": (None, "text/plain", b"k"), "data": ("a%22%0D%0A.csv", "text/csv", b"id\n1\n")}
        assert [form_of(request) for request in web.requests] == [wanted] * 2

    def test_rows_are_typed_json_and_a_retry_repeats_one_batch(self, ws, web, pauses):
        ws.write("a.jsonl", '{"d": 1.10, "j": [1], "at": "2026-03-02T01:00:00+01:00"}\n{"d": 2}\n{"d": 3}\n')
        web.script += [(200, "", {}), "drop"]
        declare(ws, web.spec | {"batch_size": 2}, columns={"d": "decimal(5,2)", "j": "json", "at": "timestamp"})
        ws.apply()
        assert [request.body for request in web.requests] == [
            b'[{"d":1.10,"j":[1],"at":"2026-03-02T00:00:00Z"},{"d":2.00,"j":null,"at":null}]',
            *[b'[{"d":3.00,"j":null,"at":null}]'] * 2,
        ]

    def test_rows_as_json_lines(self, ws, web):
        ws.write("a.csv", "id\n1\n2\n")
        ws.write("b.csv", "id\n")
        declare(ws, web.spec, write_as="jsonl")
        assert ws.apply().summary == {"add": 2}
        [request] = web.requests
        assert (request.headers["Content-Type"], request.body) == ("application/x-ndjson", b'{"id":"1"}\n{"id":"2"}\n')

    def test_csv_has_the_columns_that_only_late_records_bring(self, ws, web):
        ws.write("a.jsonl", f'{{"a": "{"x" * 1000}"}}\n' * 9000 + '{"b": 1}\n')
        declare(ws, web.spec, write_as="csv")
        ws.apply()
        assert web.requests[0].body == b"a,b\n" + (b"x" * 1000 + b",\n") * 9000 + b",1\n"

    def test_retries_are_bounded_and_heed_retry_after(self, ws, web, pauses):
        ws.write("a.csv", "a")
        ws.write("b.csv", "b")
        web.script += [(429, "", {"Retry-After": 7}), *[(503, "", {})] * 3]
        declare(ws, web.spec)
        assert "503 Service Unavailable" in error(ws)
        assert ([request.body for request in web.requests], pauses[0]) == ([b"a"] * 4, 7)
        assert ws.apply().summary == {"add": 2}

    def test_sends_are_paced_across_files(self, ws, web, pauses):
        for name in "abc":
            ws.write(f"{name}.csv", name)
        declare(ws, web.spec | {"send_interval": "1h"})
        ws.apply()
        assert [round(pause / 3600) for pause in pauses] == [1, 1]

    @pytest.mark.parametrize(("status", "attempts"), [(422, 1), (500, 4)])
    def test_a_refused_file_stops_no_other_and_an_echoed_secret_is_hidden(self, ws, web, pauses, status, attempts):
        ws.write("a.csv", "a")
        ws.write("b.csv", "b")
        web.script += [(status, f"no\n\x1b{receivers.BASIC} {PASSWORD} {'.' * 270}{PASSWORD}", {})] * attempts
        declare(ws, {"type": "http", "url": web.url, **LOGIN})
        assert failure(ws)["reason"].endswith(": no Basic *** *** [...].")
        assert [request.body for request in web.requests] == [b"a"] * attempts + [b"b"]

    @pytest.mark.parametrize("echo", ["sEc/r+t=", "sEc%2Fr%2Bt%3D"])
    def test_a_secret_is_hidden_also_as_a_url_spells_it(self, ws, web, monkeypatch, echo):
        monkeypatch.setenv("KEY", "sEc/r+t=")
        ws.write("a.csv", "a")
        web.script.append((400, f"bad k={echo}", {}))
        declare(ws, {"type": "http", "url": web.url + "?k=${env.KEY}"})
        assert failure(ws)["reason"].endswith("bad k=${env.KEY}.")

    def test_a_body_that_arrived_is_not_repeated_to_a_slow_server(self, ws, web):
        ws.write("a.csv", "a")
        web.script.append("stall")
        declare(ws, web.spec | {"timeout": "500ms"})
        assert "may have taken the data" in error(ws)
        eventually(lambda: len(web.requests), 1)

    @pytest.mark.parametrize("status", [302, 307])
    def test_nothing_follows_a_redirect(self, ws, web, status):
        ws.write("a.csv", "a")
        declare(ws, web.spec)
        with recording() as other:
            web.script.append((status, "", {"Location": other.url}))
            assert "Redirects are not followed" in error(ws)
        assert (other.requests, len(web.requests)) == ([], 1)

    def test_tls_is_verified(self, ws, authority):
        ws.write("a.csv", "a")
        authority.certificate.configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
        with recording(tls=context) as server:
            declare(ws, {"type": "http", "url": server.url})
            assert "is not trusted" in error(ws)
            declare(ws, {"type": "http", "url": server.url, "ca_file": authority.file})
            ws.apply()
        assert [request.body for request in server.requests] == [b"a"]

    def test_a_kill_before_the_answer_repeats_that_file_alone(self, ws, web):
        for name in "abc":
            ws.write(f"{name}.csv", name)
        web.script += [(200, "", {}), "stall"]
        declare(ws, web.spec)
        with ws.start("apply", "--auto-approve") as process:
            eventually(lambda: len(web.requests), 2)
            process.kill()
        ws.apply()
        assert [request.body for request in web.requests] == [b"a", b"b", b"b", b"c"]

    @pytest.mark.parametrize(("interval", "answer"), [("1h", (200, "", {})), (0, (429, "", {"Retry-After": 120}))])
    def test_ctrl_c_stops_within_a_file_which_is_sent_again_whole(self, ws, web, interval, answer):
        ws.write("a.csv", numbered(1, 2))
        web.script.append(answer)
        declare(ws, web.spec | {"batch_size": 1, "send_interval": interval}, format="csv")
        with ws.start("apply", "--auto-approve", "--json") as process:
            try:
                eventually(lambda: len(web.requests), 1)
                process.send_signal(signal.SIGINT)
                assert json.loads(process.communicate(timeout=60)[0])["interrupted"]
            finally:
                process.kill()
        declare(ws, web.spec, format="csv")
        ws.apply()
        assert [request.body for request in web.requests] == [b'[{"id":"1"}]', b'[{"id":"1"},{"id":"2"}]']

    def test_another_url_gets_everything_and_another_token_nothing(self, ws, web):
        ws.write("a.csv", "a")
        for change in ({}, {"token": "another"}, {"url": f"{web.url}/other"}):
            declare(ws, web.spec | change)
            ws.apply()
        assert [request.path for request in web.requests] == ["/in", "/other"]

    @pytest.mark.parametrize("command", [("apply", "--initialize"), ("apply", "--reload", "*"), ("destroy", "t")])
    def test_files_can_be_sent_again_on_purpose(self, ws, web, command):
        ws.write("a.csv", "a")
        declare(ws, web.spec)
        ws.apply()
        ws.run(*command, "--auto-approve")
        ws.apply()
        assert [request.body for request in web.requests] == [b"a", b"a"]
