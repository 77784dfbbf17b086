"""What each release stored of the project in `features.py` still opens, and means what it meant."""

import json
import lzma
import os
import subprocess
import zipfile
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from tests.compatibility import features
from tests.compatibility.features import CATALOG, KEYS, MERGING, NAME, SHOPS
from tests.compatibility.make import RELEASES
from tests.compatibility.reopening import apply_saved_plan, assert_reports_are_as_they_were, each, listed, record_files
from tests.sources import servers
from tests.targets.receivers import recording

SHOP_MAPPINGS = {f"{target}_shop" for target in SHOPS}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as (url, _):
        yield url


@pytest.fixture
def receiver():
    with recording() as server:
        yield server


@pytest.fixture(params=sorted(path.parent.name for path in RELEASES.glob("*/features.zip.xz")))
def stored(request, ws, mariadb_server, s3, receiver, monkeypatch, no_credentials_of_the_user):
    with lzma.open(RELEASES / request.param / "features.zip.xz") as stream, zipfile.ZipFile(stream) as archive:
        archive.extractall(ws.folder)
    features.empty_database(mariadb_server)
    subprocess.run(mariadb_server.client(NAME), input=(ws.folder / "mysql.sql").read_bytes(), check=True)
    bucket = features.empty_bucket(s3)
    for path in ws.files("bucket"):
        bucket.put(path, ws.folder / "bucket" / path)
    for name, value in features.environment(mariadb_server, s3, receiver).items():
        monkeypatch.setenv(name, value)
    then, now = (file.stem.removeprefix("http-") for file in record_files(ws))
    for (table,) in ws.query("SELECT name FROM sqlite_master WHERE type = 'table' AND instr(name, ?)", then):
        ws.query(f"ALTER TABLE {table} RENAME TO {table.replace(then, now)}")
    return ws


def rows_by_target(ws, mariadb, targets, table, *columns):
    from deltalake import DeltaTable
    from pyiceberg.catalog import load_catalog

    s3, query = os.environ["COMPATIBILITY_S3"], f"SELECT {', '.join(columns)} FROM {table}"
    delta = DeltaTable(f"s3://{NAME}/delta/{table}", storage_options=KEYS | {"endpoint": s3, "allow_http": "true"})
    tables = {"delta": delta.to_pyarrow_table(engine="datafusion")}
    properties = CATALOG | {"uri": f"sqlite:///{ws.folder}/out/catalog.db", "s3.endpoint": s3}
    with closing(load_catalog("default", **properties)) as catalog:
        tables["iceberg"] = catalog.load_table((NAME, table)).scan().to_arrow()
    if "parquet" in targets:
        tables["parquet"] = pq.read_table(ws.folder / "out/lake" / table)
    found = {name: [tuple(row.values()) for row in rows.select(columns).to_pylist()] for name, rows in tables.items()}
    with mariadb.connection().cursor() as cursor:
        cursor.execute(query.replace("FROM ", f"FROM {NAME}."))
        found |= {"sqlite": ws.query(query), "mysql": cursor.fetchall()}
    return {target: sorted(rows) for target, rows in found.items()}


def test_it_reads_as_it_did_and_its_receipts_alone_plan_as_unchanged(stored):
    reported = assert_reports_are_as_they_were(stored)
    assert {file["path"] for file in reported["state list"]["files"]} >= {"shop/jan_v2.json", "prices/9.csv"}
    assert {reject["mapping"] for reject in reported["rejects"]["rejects"]} == SHOP_MAPPINGS

    (stored.folder / "state/ledger.db").unlink()
    plan = stored.plan("--repair", "--deep", status=1)
    assert (plan.actions, plan.json["held"], plan.json["failed"]) == ([], [], [])
    assert {m["name"]: (m["error"], m["schema_changes"]) for m in plan.json["mappings"]} == dict.fromkeys(
        features.spec()["mappings"], (None, [])
    )
    assert listed(plan, "lost") == each(SHOP_MAPPINGS, "shop/lost.json", None)

    stored.write_spec(json.dumps(features.spec() | {"project": "other"}))
    refused = stored.plan(status=1).json["mappings"]
    assert [mapping["name"] for mapping in refused if "sales" not in str(mapping["error"])] == []


def test_its_saved_plan_applies_and_each_table_goes_on(stored, mariadb_server, receiver):
    [(mask,)] = stored.query("SELECT DISTINCT email FROM orders")
    features.deliver_later_files(stored)
    apply_saved_plan(stored)
    stored.apply("--only", "sent")

    def assert_rows(targets, table, columns, expected):
        assert rows_by_target(stored, mariadb_server, targets, table, *columns) == dict.fromkeys(targets, expected)

    assert_rows(SHOPS, "orders", ["id", "email"], [(1, mask), (2, mask), (3, mask), (5, mask)])
    assert_rows(SHOPS, "order_lines", ["sku"], [("Süd-1",), ("Süd-2",), ("Süd-3",), ("Süd-5",)])
    assert_rows(MERGING, "merged", ["id", "price"], [(1, 10), (2, 21), (3, 30), (4, 40)])
    assert stored.query("SELECT note, count(*) FROM adopted GROUP BY 1") == [("loaded", 6), ("own", 1)]
    assert [row["price"] for request in receiver.requests for row in json.loads(request.body)] == [29, 40]
