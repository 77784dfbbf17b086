"""Both file targets on S3 and GCS (moto), Azure (Azurite) and HDFS, and the examples that use them."""

import base64
import os
import re
import shutil
import threading
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azure.storage.blob import BlobServiceClient
from obstore.store import AzureStore, S3Store

import reconciler
from reconciler import limits
from tests.sources import servers
from tests.sources.gateways import Gateway, GcsAsS3
from tests.sources.serving import PASSWORD, free_port, web_server
from tests.targets import hdfs
from tests.targets.families import TABLES, in_jsonl
from tests.workspace import ROOT, Workspace

AZURE_KEY = base64.b64encode(PASSWORD.encode()).decode()

pytestmark = pytest.mark.usefixtures("no_credentials_of_the_user")


@pytest.fixture(scope="module")
def name_node(tmp_path_factory, require):
    require(hdfs.AVAILABLE, "HDFS")
    with hdfs.hdfs(tmp_path_factory.mktemp("hdfs")) as url:
        yield url


class InBucket:
    def __init__(self, store, url, settings):
        self._store, self.spec = store, {"path": url, "storage": settings}

    def put(self, path, content):
        self._store.put(path, content)

    def files(self, folder):
        paths = [meta["path"] for page in self._store.list(folder) for meta in page if "/_rec" not in meta["path"]]
        return {path.removeprefix(f"{folder}/"): bytes(self._store.get(path).bytes()) for path in paths}


class SmallS3(Gateway):
    """S3's limits, scaled down: it copies up to 1 MB in place of 5 GB, and takes 2 parts in place of 10,000."""

    def answer(self, headers, body):
        source, part = headers.get("x-amz-copy-source"), httpx.URL(self.path).params.get("partNumber", 0)
        original = source and httpx.head(f"{self.server.behind}/{source}", trust_env=False)
        if int(part) > 2 or (original and int(original.headers.get("content-length", 0)) > 1 << 20):
            return httpx.Response(400, text="<Error><Code>InvalidRequest</Code></Error>")
        if self.command == "GET" and "/staging/" in self.path:
            self.server.downloads.append(self.path)
        return super().answer(headers, body)


class HttpFs(Gateway):
    """Hadoop's gateway, whose RENAME takes no options. The server's `meddle` may answer in the NameNode's place."""

    def answer(self, headers, body):
        url = httpx.URL(self.path).copy_remove_param("renameoptions")
        self.path = str(url)
        ask = partial(super().answer, headers, body)
        return self.server.meddle(url.params["op"], url.params.get("destination", url.path), ask) or ask()


class InHdfs:
    def __init__(self, url):
        self.spec, self._base = {"path": url}, url.replace("webhdfs", "http") + "/webhdfs/v1"

    def _call(self, method, path, operation, **options):
        url = f"{self._base}/{path}?op={operation}"
        return httpx.request(method, url, follow_redirects=True, trust_env=False, timeout=60, **options)

    def put(self, path, content):
        self._call("PUT", path, "CREATE", content=content).raise_for_status()

    def _statuses(self, folder):
        return self._call("GET", folder, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]

    def permissions(self, folder):
        return {s["pathSuffix"]: s["permission"] for s in self._statuses(folder) if s["type"] == "FILE"}

    def files(self, folder):
        found = {}
        for status in self._statuses(folder):
            if status["type"] == "FILE":
                found[status["pathSuffix"]] = self._call("GET", f"{folder}/{status['pathSuffix']}", "OPEN").content
            elif (name := status["pathSuffix"]) != "_reconciler":
                found |= {f"{name}/{path}": data for path, data in self.files(f"{folder}/{name}").items()}
        return found


@pytest.fixture(scope="module", params=["s3", "gcs", "azure", "hdfs"])
def place(request, tmp_path_factory, require):
    folder, name, plain = tmp_path_factory.mktemp("server"), uuid.uuid4().hex, {"allow_http": True}
    if request.param in ("s3", "gcs"):
        with servers.moto(folder) as (url, _), web_server(GcsAsS3) as gcs:
            servers.make_bucket(url, name)
            settings = {"endpoint": url, "region": "us-east-1", "access_key_id": "id", "secret_access_key": PASSWORD}
            store, gcs.behind = S3Store(name, client_options=plain, **settings), url
            if request.param == "s3":
                yield InBucket(store, f"s3://{name}", settings)
            else:
                yield InBucket(store, f"gs://{name}", {"endpoint": gcs.url, "token": PASSWORD})
    elif request.param == "azure":
        require(servers.AZURITE.exists() and shutil.which("node"), "Azurite")
        with servers.azurite(folder, AZURE_KEY) as (url, _):
            with BlobServiceClient(url, credential={"account_name": "test", "account_key": AZURE_KEY}) as service:
                service.create_container(name)
            settings = {"endpoint": url, "account_key": AZURE_KEY}
            store = AzureStore(name, account_name="test", client_options=plain, **settings)
            yield InBucket(store, f"az://{name}", settings | {"account": "test"})
    else:
        yield InHdfs(request.getfixturevalue("name_node"))


def test_copies(ws, place):
    ws.warehouse.spec = place.spec | {"type": "directory", "path": f"{place.spec['path']}/copies"}
    ws.spec(on_missing="delete")
    place.put("copies/taken", b"theirs")
    large = os.urandom(6 << 20)
    for path, content in {"a": "1", "b": "2", "c": "3", "d/gone": "4", "é x": "", "large": large, "taken": "5"}.items():
        ws.write(path, content)
    assert ws.apply(status=1).summary == {"add": 6, "failed": 1}
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        ws.rename(old, new)
    ws.write("c", "6")
    ws.remove("d/gone")
    ws.remove("taken")
    shutil.rmtree(ws.folder / "state")
    assert ws.apply().summary == {"move": 2, "replace": 1, "delete": 1, "unchanged": 2}
    assert place.files("copies") == {"a": b"2", "b": b"1", "c": b"6", "é x": b"", "large": large, "taken": b"theirs"}
    ws.run("destroy", "t", "--auto-approve")
    assert place.files("copies") == {"taken": b"theirs"}


def test_applies_on_separate_runners_take_turns(ws, place):
    ws.warehouse.spec = place.spec | {"type": "directory", "path": f"{place.spec['path']}/turns"}
    ws.declare({name: {"files": f"{name}.txt"} for name in "ab"})
    ws.write("a.txt", "1"), ws.write("b.txt", "2")
    # This is what a runner leaves when it is killed.
    place.put("turns/_reconciler/lease/7", b'{"holder": "process 1 on lost", "until": 1}')
    other = ["--only", "b", "--state", "runner/ledger.db"]
    with ExitStack() as stack:

        def approve(_):
            waiting.append(stack.enter_context(ws.start("apply", "--auto-approve", *other)))
            return f"locked by process {os.getpid()}" in waiting[0].stderr.readline()

        waiting, options = [], reconciler.PlanOptions(only=("a",))
        assert reconciler.apply(reconciler.load_project(ws.folder), options=options, approve=approve).ok
        assert (waiting[0].communicate()[1], waiting[0].returncode) == ("", 0)
    assert place.files("turns") == {"a.txt": b"1", "b.txt": b"2"}


def test_the_copies_of_several_tables(ws, place):
    ws.warehouse.spec = place.spec | {"type": "directory", "path": f"{place.spec['path']}/shop"}
    ws.spec(tables=TABLES)
    ws.write("a.jsonl", in_jsonl({1: [10]}))
    ws.apply()
    ws.write("a.jsonl", in_jsonl({1: [11]}))
    assert ws.apply().summary == {"replace": 1}
    assert place.files("shop") == {
        "orders/a.csv": b"id,_row,_file_id\n1,1,1\n",
        "lines/a.csv": b"qty,_parent_row,_file_id\n11,1,1\n",
    }


def test_a_dataset(ws, place):
    ws.warehouse.spec = place.spec | {"type": "parquet", "path": f"{place.spec['path']}/lake"}
    ws.spec(columns={"k": "text", "id": "integer"}, partition_by="k", on_bad_row="reject")
    ws.write("a.csv", "k,id\nx,1\ny,2\ny,bad\n")
    ws.apply()
    ws.append("a.csv", "x,3\n")
    ws.write("b.csv", "k,id,new\ny,4,n\n")
    assert (ws.apply().summary, ws.plan().summary) == ({"add": 1, "extend": 1}, {"unchanged": 2})
    parts = {name: pq.read_table(pa.py_buffer(data)).to_pydict() for name, data in place.files("lake/t").items()}
    assert {name: (part["id"], part["new"]) for name, part in parts.items()} == {
        "k=x/part-000001.parquet": ([1, 3], [None, None]),
        "k=y/part-000001.parquet": ([2], [None]),
        "k=y/part-000002.parquet": ([4], ["n"]),
    }
    assert [reject["value"] for reject in ws.run("rejects", "--json").json["rejects"]] == ["bad"]


def test_a_file_that_s3_will_not_copy_is_delivered_and_renamed(ws, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_PARTS", 2)
    with servers.moto(tmp_path_factory.mktemp("moto")) as (url, _), web_server(SmallS3) as s3:
        servers.make_bucket(url, "bucket")
        s3.behind, s3.downloads = url, []
        settings = {"region": "us-east-1", "access_key_id": "id", "secret_access_key": PASSWORD}
        store = S3Store("bucket", endpoint=url, client_options={"allow_http": True}, **settings)
        bucket = InBucket(store, "s3://bucket/out", settings | {"endpoint": s3.url})
        ws.warehouse.spec = bucket.spec | {"type": "directory"}
        ws.spec()
        ws.write("small", "1")
        ws.apply()
        assert [path for path in s3.downloads if not path.endswith(".steps")] == []
        ws.write("large", large := os.urandom(11 << 20))
        assert (ws.apply().summary, bucket.files("out")) == (
            {"add": 1, "unchanged": 1},
            {"small": b"1", "large": large},
        )
        ws.rename("large", "moved")
        ws.apply()
        assert bucket.files("out") == {"small": b"1", "moved": large}
        assert [meta for page in store.list("out/_reconciler/staging") for meta in page] == []


class WatchedS3(Gateway):
    """Notes the copies that are downloaded. It holds each kind of request at that kind's barrier in `together`."""

    def answer(self, headers, body):
        path, server = httpx.URL(self.path).path, self.server
        is_copy = path.startswith("/bucket/out/") and "_reconciler" not in path
        if self.command == "GET" and is_copy:
            server.downloads.append(path.rpartition("/")[2])
        is_staged = re.search(r"/staging/.*-\d+$", path)
        if server.together is not None and (is_copy or is_staged) and self.command in ("PUT", "HEAD"):
            server.together[self.command, is_copy].wait(timeout=20)
        if self.command == "PUT" and server.refused and re.search(server.refused, path):
            return httpx.Response(403, text="<Error><Code>AccessDenied</Code></Error>")
        if self.command == "PUT" and "/_reconciler/log/" in path and server.intruder:
            server.store.put(server.intruder, b"theirs")
        return super().answer(headers, body)


class TestRequestsToS3:
    @pytest.fixture(scope="class")
    @staticmethod
    def moto(tmp_path_factory):
        with servers.moto(tmp_path_factory.mktemp("moto")) as (url, _):
            yield url

    @pytest.fixture
    def s3(self, ws, moto):
        httpx.post(f"{moto}/moto-api/reset", trust_env=False)
        servers.make_bucket(moto, "bucket")
        with web_server(WatchedS3) as s3:
            s3.behind, s3.downloads, s3.together, s3.refused, s3.intruder = moto, [], None, None, None
            settings = {"region": "us-east-1", "access_key_id": "id", "secret_access_key": PASSWORD}
            s3.store = S3Store("bucket", endpoint=moto, client_options={"allow_http": True}, **settings)
            bucket = InBucket(s3.store, "s3://bucket/out", settings | {"endpoint": s3.url})
            ws.warehouse.spec, s3.files = bucket.spec | {"type": "directory"}, partial(bucket.files, "out")
            ws.spec(on_missing="delete")
            for name in "abcde":
                ws.write(f"{name}.csv", f"id\n{name}\n")
            yield s3

    @pytest.mark.parametrize("kind", ["directory", "parquet"])
    def test_files_are_written_and_replaced_side_by_side(self, ws, s3, kind):
        ws.warehouse.spec["type"], s3.together = (
            kind,
            {(m, is_copy): threading.Barrier(5) for m in ("PUT", "HEAD") for is_copy in (0, 1)},
        )
        ws.spec()
        ws.apply()
        before = s3.files()
        for name in "abcde":
            ws.write(f"{name}.csv", f"id\n{name.upper()}\n")
        assert ws.apply("--allow-destroy").summary == {"replace": 5}
        assert (len(before), s3.files().keys(), s3.files().items() & before.items()) == (5, before.keys(), set())
        assert not any(barrier.broken for barrier in s3.together.values())

    def test_a_copy_is_downloaded_only_if_the_store_cannot_vouch_for_it(self, ws, s3):
        ws.apply()
        s3.store.put("out/d.csv", b"id\nd\n")
        s3.store.put("out/e.csv", b"id\nx\n", attributes=s3.store.get("out/e.csv").attributes)
        ws.write("a.csv", "id\nnew\n")
        ws.rename("b.csv", "moved.csv")
        for name in "cde":
            ws.remove(f"{name}.csv")
        ws.apply("--allow-destroy")
        assert sorted(s3.downloads) == ["d.csv", "e.csv"]
        assert s3.files() == {"a.csv": b"id\nnew\n", "moved.csv": b"id\nb\n", "e.csv": b"id\nx\n"}

    def test_an_object_that_comes_during_the_commit_is_not_overwritten(self, ws, s3):
        s3.intruder = "out/c.csv"
        assert "something else is there" in ws.apply(status=1).json["mappings"][0]["error"]
        assert (len(s3.files()), s3.files()["c.csv"]) == (5, b"theirs")

    @pytest.mark.parametrize(("refused", "delivered"), [("/staging/.*-4$", 0), ("/out/c.csv", 4)])
    def test_a_request_that_fails_among_others_is_made_good(self, ws, s3, refused, delivered):
        s3.refused = refused
        ws.apply(status=1)
        assert len(s3.files()) == delivered
        s3.refused = None
        ws.apply()
        assert s3.files() == {f"{name}.csv": f"id\n{name}\n".encode() for name in "abcde"}
        assert [meta for page in s3.store.list("out/_reconciler/staging") for meta in page] == []


class TestHttpFs:
    NO = httpx.Response(200, json={"boolean": False})

    @pytest.fixture
    def gateway(self, ws, name_node):
        with web_server(HttpFs) as server:
            folder = uuid.uuid4().hex
            server.behind, server.meddle = name_node.replace("webhdfs", "http"), lambda *_: None
            server.files = partial(InHdfs(name_node).files, folder)
            ws.warehouse.spec = {"type": "directory", "path": f"{server.url.replace('http', 'webhdfs')}/{folder}"}
            ws.spec(on_missing="delete")
            ws.write("a", "old")
            ws.write("b", "other")
            ws.apply()
            ws.write("a", "new")
            yield server

    def test_a_changed_file_is_replaced(self, ws, gateway):
        assert (ws.apply().summary["replace"], gateway.files()) == (1, {"a": b"new", "b": b"other"})

    def test_it_is_replaced_after_a_crash_between_the_removal_and_the_rename(self, ws, gateway):
        def die_after_the_removal(operation, path, _):
            if operation == "DELETE" and path.endswith("/a"):
                # The lease is still given up, or the next apply would wait for it to run out.
                gateway.meddle = lambda _, path, __: None if "/lease" in path else httpx.Response(503)

        gateway.meddle = die_after_the_removal
        ws.apply(status=1)
        assert gateway.files() == {"b": b"other"}
        gateway.meddle = lambda *_: None
        ws.apply()
        assert gateway.files() == {"a": b"new", "b": b"other"}

    def test_a_rename_that_is_repeated_does_not_remove_its_own_result(self, ws, gateway):
        def ask_twice(operation, _, ask):
            if operation == "RENAME":
                ask()

        gateway.meddle = ask_twice
        ws.apply()
        assert gateway.files() == {"a": b"new", "b": b"other"}

    @pytest.mark.parametrize(
        ("operation", "ending", "answer", "words"),
        [
            ("RENAME", "/a", NO, "declined to rename"),
            ("RENAME", ".json", NO, "declined to create"),
            ("DELETE", "/a", NO, "declined to remove"),
            ("MKDIRS", "", NO, "declined to make"),
            ("RENAME", "/a", httpx.Response(302, headers={"Location": "/login"}), "302 Found"),
        ],
    )
    def test_a_reply_that_is_no_error_may_be_no_success(self, ws, gateway, operation, ending, answer, words):
        gateway.meddle = lambda asked, path, _: answer if asked == operation and path.endswith(ending) else None
        assert words in ws.apply(status=1).json["mappings"][0]["error"]
        gateway.meddle = lambda *_: None
        ws.apply()
        assert gateway.files() == {"a": b"new", "b": b"other"}


def test_the_active_name_node_is_found_past_a_standby_and_one_that_is_down(ws, name_node):
    fault = {"exception": "StandbyException", "message": "Operation category READ is not supported in state standby"}
    with web_server(HttpFs) as standby:
        standby.meddle = lambda *_: httpx.Response(403, json={"RemoteException": fault})
        ws.warehouse.spec = {"type": "directory", "path": f"{standby.url.replace('http', 'webhdfs')}/failover"}
        ws.spec()
        ws.write("a", "1")
        assert "other_name_nodes" in ws.apply(status=1).out
        others = f"127.0.0.1:{free_port()}, {name_node.removeprefix('webhdfs://')}"
        ws.warehouse.spec["storage"] = {"other_name_nodes": others}
        ws.spec()
        ws.apply()
    assert InHdfs(name_node).files("failover") == {"a": b"1"}


def test_a_gateway_has_a_path_and_a_password(ws, name_node):
    class Knox(Gateway):
        def answer(self, headers, body):
            is_known = headers.get("authorization") == f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"
            _, prefix, self.path = self.path.partition("/gateway/default")
            return super().answer(headers, body) if is_known and prefix else httpx.Response(401)

    with web_server(Knox) as knox:
        knox.behind = name_node.replace("webhdfs", "http")
        storage = {"user": "ann", "password": PASSWORD, "gateway_path": "/gateway/default"}
        ws.warehouse.spec = {
            "type": "directory",
            "path": f"{knox.url.replace('http', 'webhdfs')}/knox",
            "storage": storage,
        }
        ws.spec()
        ws.write("a", "1")
        ws.apply()
    assert InHdfs(name_node).files("knox") == {"a": b"1"}


def test_a_copy_in_hdfs_is_no_more_readable_than_its_original(ws, name_node):
    ws.warehouse.spec = {"type": "directory", "path": f"{name_node}/modes"}
    ws.spec()
    ws.write("private", "1").chmod(0o600)
    ws.write("public", "2").chmod(0o664)
    ws.apply()
    assert InHdfs(name_node).permissions("modes") == {"private": "600", "public": "644"}


def example(name, folder):
    unwanted = shutil.ignore_patterns("out", "state")
    return Workspace(shutil.copytree(ROOT / "specs/examples" / name, folder / name, ignore=unwanted))


def test_the_infoworks_example_copies_everything_and_then_what_changed(tmp_path, name_node, require):
    require(servers.SSHD, "OpenSSH")
    ws, lake = example("infoworks-hdfs", tmp_path), InHdfs(name_node)
    logs = ws.folder / "data/logs"

    def put(path, content, mtime):
        (logs / path).write_bytes(content)
        os.utime(logs / path, (mtime, mtime))

    first = {path: (logs / path).read_bytes() for path in ("db/slow/queries.txt", "startup.txt", "web/access.txt")}
    for path, content in first.items():
        put(path, content, 1_700_000_000)
    with servers.openssh(tmp_path) as server:
        given = dict(server.spec, base=ws.folder / "data", hdfs=name_node, known_hosts=tmp_path / "known")
        Path(given["known_hosts"]).write_text(f"[127.0.0.1]:{given['port']} {given.pop('host_key')}\n")
        flags = [f"--var={name}={value}" for name, value in given.items()]
        assert (ws.apply(*flags).summary, lake.files("ufisource/logs")) == ({"add": 3}, first)

        changes, opened = {"web/access.txt": b"changed\n", "web/new.txt": b"new\n"}, server.opened()
        for path, content in changes.items():
            put(path, content, 1_700_000_100)
        (logs / "startup.txt").unlink()
        assert ws.apply(*flags).summary == {"add": 1, "replace": 1, "gone": 1, "unchanged": 1}
        assert (lake.files("ufisource/logs"), server.opened() - opened) == (first | changes, 2)

        ws.apply(*flags, "--initialize", "--allow-destroy")
        assert sorted(lake.files("ufisource/logs")) == ["db/slow/queries.txt", *changes]


def test_the_axibase_example_converts_json_to_csv(tmp_path):
    ws = example("axibase-json-to-csv", tmp_path)
    ws.apply()
    assert (ws.folder / "out/all/stations.csv").read_text().splitlines() == [
        "id,name,reading_temperature,reading_humidity,sensors",
        'N-01,"Harbour, north",4.50,81,"[""t"",""h""]"',
        'S-02,Airfield,-1.25,,"[""t""]"',
    ]
    assert (ws.folder / "out/some/stations.csv").read_text().splitlines() == [
        "id,reading.temperature,updated",
        "N-01,4.50,2024-03-01T09:00:00Z",
        "S-02,-1.25,2024-03-01T09:00:00Z",
    ]
