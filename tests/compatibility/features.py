"""A second project to store, with the targets and features that release 0.1.0 did not have.

Its lakes are in a bucket, since their metadata would name a local folder by its absolute path.
"""

import json
import shutil
import subprocess

from obstore.store import S3Store

from tests.sources.servers import make_bucket
from tests.workspace import Workspace

NAME = "compatibility"
"""Of the bucket, the MySQL database and the Iceberg namespace."""
REPORTS = ("state list", "state show sqlite_shop", "history", "history 2", "rejects")

KEYS = {"region": "us-east-1", "access_key_id": "dummy", "secret_access_key": "dummy"}
CATALOG = {"type": "sql", "uri": "sqlite:///out/catalog.db", "warehouse": f"s3://{NAME}/iceberg"}
CATALOG |= {f"s3.{key.replace('_', '-')}": value for key, value in KEYS.items()}
S3 = "${env.COMPATIBILITY_S3}"
TARGETS = {
    "sqlite": {"type": "sqlite", "path": "out/warehouse.db"},
    "mysql": {"type": "mysql", "url": "${env.COMPATIBILITY_MYSQL}"},
    "delta": {"type": "delta", "path": f"s3://{NAME}/delta", "storage": KEYS | {"endpoint": S3}},
    "iceberg": {"type": "iceberg", "catalog": CATALOG | {"s3.endpoint": S3}, "namespace": NAME},
    "parquet": {"type": "parquet", "path": "out/lake"},
    "http": {"type": "http", "url": "${env.COMPATIBILITY_HTTP}", "receipts": "sqlite"},
}
MERGING = ("sqlite", "mysql", "delta", "iceberg")
SHOPS = (*MERGING, "parquet")

ORDER = {
    "id": {"type": "integer", "required": True},
    "email": {"type": "text", "mask": "hash"},
    "born": {"type": "date", "load": False},
    "placed": "datetime",
    "opens": "time",
}
SHOP = {
    "files": "shop/*.json",
    "version_of": "${FILE?match('[a-z]+')}",
    "mask_key": "${env.COMPATIBILITY_MASK_KEY}",
    "on_bad_row": "reject",
    "tables": {
        "orders": {"root": "orders", "columns": ORDER},
        "order_lines": {"parent": "orders", "root": "lines", "columns": {"sku": "text"}},
    },
}
PRICES = {"files": "prices/*.csv", "columns": {"id": "integer", "price": "integer"}}


def shop(*ids):
    """Every order has the same address, and one line."""
    order = {"email": "ada@example.org", "born": "1980-01-31", "placed": "2024-01-31 08:00", "opens": "07:30"}
    return json.dumps({"orders": [{"id": id_, **order, "lines": [{"sku": f"Süd-{id_}"}]} for id_ in ids]})


def environment(mariadb, s3, receiver):
    return {
        "COMPATIBILITY_MYSQL": mariadb.url(NAME),
        "COMPATIBILITY_S3": s3,
        "COMPATIBILITY_HTTP": f"http://127.0.0.1:{receiver.server_port}",
        "COMPATIBILITY_MASK_KEY": "the key of the stored masks, which is no secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def spec():
    mappings = {f"{target}_shop": SHOP | {"target": target} for target in SHOPS}
    for target in MERGING:
        mappings[f"{target}_merged"] = PRICES | {"target": target, "table": "merged", "mode": "merge", "key": "id"}
    mappings["adopted"] = PRICES | {"target": "sqlite", "existing": "adopt"}
    mappings["sent"] = PRICES | {"target": "http"}
    return {
        "project": "sales",
        "sources": {"inbox": {"type": "local", "path": "inbox"}},
        "targets": TARGETS,
        "mappings": {name: {"source": "inbox", "settle": 0, **mapping} for name, mapping in mappings.items()},
    }


def empty_bucket(s3):
    make_bucket(s3, NAME)
    bucket = S3Store(NAME, endpoint=s3, client_options={"allow_http": True}, **KEYS)
    if paths := [found["path"] for found in bucket.list().collect()]:
        bucket.delete(paths)
    return bucket


def empty_database(mariadb):
    with mariadb.connection().cursor() as cursor:
        cursor.execute(f"CREATE OR REPLACE DATABASE {NAME}")


def live_through_two_runs(ws):
    ws.write_spec(json.dumps(spec(), indent=1))
    (ws.folder / "out").mkdir()
    ws.query("CREATE TABLE adopted (id INTEGER NOT NULL, price INTEGER, note TEXT DEFAULT 'loaded')")
    ws.query("INSERT INTO adopted VALUES (0, 0, 'own')")
    first = {
        "shop/jan.json": shop(1),
        "shop/feb.json": shop(3, "four"),
        "shop/lost.json": "not JSON",
        "prices/9.csv": "id,price\n1,10\n2,20\n",
        "prices/10.csv": "id,price\n2,21\n3,30\n",
    }
    for path, content in first.items():
        ws.write(path, content)
    ws.apply(status=1)
    ws.write("shop/jan_v2.json", shop(1, 2))
    ws.remove("shop/lost.json")
    ws.apply(status=1)


def deliver_later_files(ws):
    ws.write("shop/jan_v3.json", shop(1, 2, 5))
    ws.append("prices/9.csv", "3,29\n4,40\n")


def save_a_plan(ws):
    """Made in a copy, so that the ledger knows nothing of the later files. `sent` will have another address."""
    copy = Workspace(shutil.copytree(ws.folder, ws.folder.with_name("features-copy")))
    deliver_later_files(copy)
    copy.plan("--out", ws.folder / "plan.json", "--exclude", "sent", status=1)


def dump(mariadb):
    """The client's own arguments name the server and the account."""
    account = [argument for argument in mariadb.client(NAME) if argument.startswith(("-h", "-P", "-u", "-p"))]
    options = ["--default-character-set=utf8mb4", "--compact", "--hex-blob"]
    return subprocess.check_output(["mariadb-dump", "--no-defaults", *account, *options, NAME])
