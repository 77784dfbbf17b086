"""Both file targets on S3 and GCS (moto), Azure (Azurite) and HDFS, and the examples that use them."""

import base64
import os
import shutil
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azure.storage.blob import BlobServiceClient
from obstore.store import AzureStore, S3Store

from tests.sources import servers
from tests.sources.serving import PASSWORD, web_server
from tests.targets import hdfs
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


class GcsAsS3(BaseHTTPRequestHandler):
    """GCS's XML API is S3's but for the headers of a copy and of a conditional write, which this puts into moto's."""

    def forward(self):
        headers = {name.lower().replace("x-goog-copy-", "x-amz-copy-"): value for name, value in self.headers.items()}
        if headers.pop("x-goog-if-generation-match", None) == "0":
            headers["if-none-match"] = "*"
        body, url = self.rfile.read(int(headers.get("content-length", 0))), self.server.moto + self.path
        answer = httpx.request(self.command, url, headers=headers, content=body, trust_env=False)
        self.send_response_only(answer.status_code)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class InHdfs:
    def __init__(self, url):
        self.spec, self._base = {"path": url}, url.replace("webhdfs", "http") + "/webhdfs/v1"

    def _call(self, method, path, operation, **options):
        url = f"{self._base}/{path}?op={operation}"
        return httpx.request(method, url, follow_redirects=True, trust_env=False, timeout=60, **options)

    def put(self, path, content):
        self._call("PUT", path, "CREATE", content=content).raise_for_status()

    def files(self, folder):
        found = {}
        for status in self._call("GET", folder, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]:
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
            store, gcs.moto = S3Store(name, client_options=plain, **settings), url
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
