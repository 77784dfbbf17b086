"""Delta Lake on S3 (moto) and Azure (Azurite), and Iceberg on S3 with a SQL catalog and with Glue (moto).

Iceberg's REST catalog is a fake.
"""

import base64
import json
import shutil
import uuid

import pytest
from azure.storage.blob import BlobServiceClient

from tests.sources import servers
from tests.sources.serving import PASSWORD
from tests.targets.conformance import ID, ids
from tests.targets.iceberg_rest import rest_catalog
from tests.targets.lake_warehouses import DeltaWarehouse, IcebergWarehouse
from tests.workspace import Workspace

pytestmark = pytest.mark.usefixtures("no_credentials_of_the_user")


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as (url, _):
        yield url


class RemoteDelta(DeltaWarehouse):
    def __init__(self, url, storage, options):
        self.spec, self._options = {"type": "delta", "path": url, "storage": storage}, options | {"allow_http": "true"}

    def table(self, table):
        from deltalake import DeltaTable

        return DeltaTable(f"{self.spec['path']}/{table}", storage_options=self._options)

    def has(self, table):
        from deltalake import DeltaTable

        return DeltaTable.is_deltatable(f"{self.spec['path']}/{table}", self._options)


class RemoteIceberg(IcebergWarehouse):
    def __init__(self, catalog, namespace):
        self.spec, self.namespace = {"type": "iceberg", "catalog": catalog, "namespace": namespace}, namespace

    def properties(self):
        return self.spec["catalog"]

    def has(self, table):
        with self.catalog() as catalog:
            return catalog.table_exists((self.namespace, table))

    def rows(self, table):
        if not self.has(table):
            return []
        with self.table(table) as found:
            return found.scan().to_arrow().to_pylist()


@pytest.fixture(params=["delta-s3", "iceberg-glue", "iceberg-rest", "delta-azure", "iceberg-sql"])
def ws(request, tmp_path, moto, monkeypatch, require):
    if request.param in ("delta-azure", "iceberg-sql") and not request.config.getoption("--long"):
        pytest.skip("it needs --long")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    servers.make_bucket(moto, name := f"b{uuid.uuid4().hex}")
    keys = {"region": "us-east-1", "access_key_id": "id", "secret_access_key": PASSWORD}
    if request.param == "delta-s3":
        storage = keys | {"endpoint": moto}
        yield Workspace(tmp_path, lambda _: RemoteDelta(f"s3://{name}/lake", storage, storage))
    elif request.param == "delta-azure":
        require(servers.AZURITE.exists() and shutil.which("node"), "Azurite")
        with servers.azurite(tmp_path, key := base64.b64encode(PASSWORD.encode()).decode()) as (url, _):
            # Azurite ignores where a listing is to start, which the library makes up for if it is told.
            monkeypatch.setenv("AZURE_STORAGE_USE_EMULATOR", "true")
            monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", url.removesuffix("/test"))
            with BlobServiceClient(url, credential={"account_name": "test", "account_key": key}) as service:
                service.create_container(name)
            storage = {"endpoint": url, "account_key": key}
            options = storage | {"account_name": "test"}
            yield Workspace(
                tmp_path, lambda _: RemoteDelta(f"az://{name}/lake", storage | {"account": "test"}, options)
            )
    elif request.param == "iceberg-rest":
        storage = {f"s3.{key.replace('_', '-')}": value for key, value in keys.items()} | {"s3.endpoint": moto}
        with rest_catalog(tmp_path / "catalog.db", f"s3://{name}/lake", storage) as url:
            catalog = {"type": "rest", "uri": url, "token": PASSWORD, "warehouse": "main"}
            yield Workspace(tmp_path, lambda _: RemoteIceberg(catalog, name))
    else:
        catalog = {f"client.{key.replace('_', '-')}": value for key, value in keys.items()}
        catalog |= {"warehouse": f"s3://{name}/lake", "s3.endpoint": moto}
        glue, sql = {"type": "glue", "glue.endpoint": moto}, {"type": "sql", "uri": f"sqlite:///{tmp_path}/catalog.db"}
        yield Workspace(tmp_path, lambda _: RemoteIceberg(catalog | (glue if "glue" in request.param else sql), name))


def test_files_are_loaded_corrected_and_destroyed(ws):
    ws.write("b.csv", "id\n2\n")
    ws.load("id\n1\n", columns=ID, partition_by="id")
    ws.write("a.csv", "id\n3\n")
    shutil.rmtree(ws.folder / "state")
    assert (ws.apply().summary, ids(ws)) == ({"replace": 1, "unchanged": 1}, [3, 2])
    assert ws.load("id,more\n3,x\n", columns=ID) == [(3, "x"), (2, None)]
    assert ws.load("id\n4\n", "c.csv", columns=ID) == [(3, "x"), (2, None), (4, None)]
    ws.run("destroy", "t", "--auto-approve")
    assert (ws.warehouse.has("t"), ws.warehouse.receipts()) == (False, [])


def test_writers_that_race_lose_and_double_nothing(ws, request):
    if not request.config.getoption("--long"):
        pytest.skip("it needs --long")
    ws.declare({name: {"files": f"{name}*", "table": "t", "columns": ID} for name in "abc"})
    for turn in range(3):
        for number, name in enumerate("abc"):
            ws.write(f"{name}{turn}.csv", f"id\n{10 * number + turn}\n")
        flags = ("apply", "--auto-approve", "--json", "--state")
        processes = [ws.start(*flags, f"{name}/ledger.db", "--only", name) for name in "abc"]
        outputs = [process.communicate() for process in processes]
        assert any(process.returncode == 0 for process in processes), outputs
        assert all(json.loads(out)["ok"] or "another apply" in out for out, _ in outputs), outputs
        ws.apply()
        assert ids(ws) == [10 * number + own for number in range(3) for own in range(turn + 1)]
