"""Stores two projects as this release leaves them: `python -m tests.compatibility.make`, once for each release.

releases/VERSION/postgres.sql      a dump of the Postgres target
releases/VERSION/project.zip       the spec, the files, the ledger and the other targets, and
    plan.json                      a saved plan, which loads the files in later/ once they are in the inbox
    reported.json                  what the commands in `REPORTS` printed
    receiver.txt                   the address that the send-only target had
releases/VERSION/features.zip.xz   the same for the project in `features.py`, and
    mysql.sql                      a dump of the MySQL target
    bucket/                        the objects of the lakes
"""

import io
import json
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from reconciler import __version__
from tests.compatibility import features
from tests.sources.servers import moto
from tests.sources.serving import PASSWORD
from tests.targets.mariadb_server import running_mariadb
from tests.targets.postgres_server import postgres_programs, running_postgres
from tests.targets.receivers import recording
from tests.workspace import Workspace

RELEASES = Path(__file__).parent / "releases"
REPORTS = ("state list", "state show sqlite_orders", "history", "history 2", "rejects")
SCHEMA = "compatibility"

TARGETS = {
    "sqlite": {"type": "sqlite", "path": "out/warehouse.db"},
    "duckdb": {"type": "duckdb", "path": "out/warehouse.duckdb"},
    "postgres": {"type": "postgres", "url": "${env.COMPATIBILITY_POSTGRES}", "schema": SCHEMA},
    "parquet": {"type": "parquet", "path": "out/lake"},
    "directory": {"type": "directory", "path": "out/copies"},
    "http": {"type": "http", "url": "${env.COMPATIBILITY_HTTP}"},
}
COLUMNS = {
    "id": {"type": "integer", "required": True},
    "name": "text",
    "share": "float",
    "total": "decimal(12,2)",
    "paid": "boolean",
    "day": "date",
    "at": "timestamp",
    "extra": "json",
}


def records(*ids):
    return "".join(f"{id_},Süd,0.5,12.30,true,2024-01-31,2024-01-31 08:00,[1]\n" for id_ in ids)


def orders(*ids):
    return ",".join(COLUMNS) + "\n" + records(*ids)


def environment(postgres, receiver):
    return {"COMPATIBILITY_POSTGRES": postgres.url, "COMPATIBILITY_HTTP": f"http://127.0.0.1:{receiver.server_port}"}


def spec():
    typed = {"columns": COLUMNS, "timezone": "Europe/Berlin"}
    kinds = {
        "orders": typed | {"files": "orders/*.csv", "on_bad_row": "reject"},
        "dropped": typed | {"files": "dropped.csv", "after": "delete"},
        "versions": typed | {"files": "latest.csv", "mode": "accumulate"},
        "merged": typed | {"files": "updates/*.csv", "mode": "merge", "key": "id"},
    }
    mappings = {
        f"{target}_{kind}": {"target": target, "table": kind, **settings}
        for target in ("sqlite", "duckdb", "postgres", "parquet")
        for kind, settings in kinds.items()
        if (target, kind) != ("parquet", "merged")
    }
    mappings |= {
        "events": {"target": "sqlite", "files": "events.jsonl", "columns": {"id": "integer"}},
        "copies": {"target": "directory", "files": "orders/*.csv"},
        "sent": typed | {"target": "http", "files": "orders/growing.csv"},
    }
    return {
        "sources": {"inbox": {"type": "local", "path": "inbox"}},
        "targets": TARGETS,
        "mappings": {name: {"source": "inbox", "settle": 0, **mapping} for name, mapping in mappings.items()},
    }


def live_through_two_runs(ws):
    ws.write_spec(json.dumps(spec(), indent=1))
    first = {
        "orders/growing.csv": orders(1, 2),
        "orders/corrected.csv": orders(3),
        "orders/gone.csv": orders(4),
        "orders/rejects.csv": orders(5, "six"),
        "orders/held.csv": orders(*range(100, 120)),
        "orders/renamed.csv": orders(7),
        "orders/displaced.csv": orders(*range(200, 220)),
        "dropped.csv": orders(1),
        "latest.csv": orders(1),
        "updates/1.csv": orders(1, 2),
        "updates/2.csv": orders(2, 3),
        "events.jsonl": '{"id": 1}\n',
    }
    for path, content in first.items():
        ws.write(path, content)
    ws.apply()
    ws.remove("orders/gone.csv")
    ws.rename("orders/renamed.csv", "orders/displaced.csv")
    ws.write("orders/held.csv", orders())
    ws.write("orders/failed.csv", "other\n1\n")
    ws.write("latest.csv", orders(2))
    ws.apply(status=1)


def save_a_plan(ws):
    """Made in a copy, so that the ledger knows nothing of the later files. `sent` will have another address."""
    (later := ws.folder / "later").mkdir()
    (later / "new.csv").write_text(orders(8), encoding="utf-8")
    (later / "corrected.csv").write_text(orders(9), encoding="utf-8")
    copy = Workspace(shutil.copytree(ws.folder, ws.folder.with_name("copy")))
    shutil.copytree(later, copy.inbox / "orders", dirs_exist_ok=True)
    copy.plan("--out", ws.folder / "plan.json", "--exclude", "sent", status=1)


def dump(postgres):
    command = [postgres_programs() / "pg_dump", "--no-owner", "--schema", SCHEMA, postgres.url]
    # Older releases of psql do not know \restrict.
    return re.sub(rb"(?m)^(--|\\(un)?restrict).*\n+", b"", subprocess.check_output(command))


def note_reports(ws, commands):
    reported = {command: ws.run(*command.split(), "--json").json for command in commands}
    (ws.folder / "reported.json").write_text(json.dumps(reported, indent=1))
    (ws.folder / "receiver.txt").write_text(os.environ["COMPATIBILITY_HTTP"])


def files_of(ws):
    return {name: (ws.folder / name).read_bytes() for name in ws.files(".") if not name.endswith(".lock")}


def make_project(scratch):
    with running_postgres() as postgres, recording() as receiver:
        os.environ.update(environment(postgres, receiver))
        ws = Workspace(scratch / "project")
        live_through_two_runs(ws)
        note_reports(ws, REPORTS)
        save_a_plan(ws)
        return files_of(ws), dump(postgres)


def make_features(scratch):
    with running_mariadb() as mariadb, moto(scratch) as (s3, _), recording() as receiver:
        os.environ.update(features.environment(mariadb, s3, receiver))
        features.empty_database(mariadb)
        bucket = features.empty_bucket(s3)
        ws = Workspace(scratch / "features")
        features.live_through_two_runs(ws)
        note_reports(ws, features.REPORTS)
        features.save_a_plan(ws)
        # An empty object only marks a folder.
        paths = [found["path"] for found in bucket.list().collect() if found["size"]]
        objects = {f"bucket/{path}": bytes(bucket.get(path).bytes()) for path in paths}
        return files_of(ws) | objects | {"mysql.sql": features.dump(mariadb)}


def zipped(files, compression):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def main():
    release = RELEASES / __version__
    if release.exists():
        sys.exit(f"{release} exists already. What a release stored is never made again.")
    with tempfile.TemporaryDirectory() as scratch:
        files, sql = make_project(Path(scratch))
        feature_files = make_features(Path(scratch))
    # As messages name the host. Its bare name may be short enough to occur by chance.
    private = scratch, f" on {platform.node()}", PASSWORD
    for name, content in (*files.items(), *feature_files.items(), ("the dump", sql)):
        if found := [text for text in private if text.encode() in content]:
            sys.exit(f"{name} has {found} in it.")
    release.mkdir(parents=True)
    (release / "postgres.sql").write_bytes(sql)
    (release / "project.zip").write_bytes(zipped(files, zipfile.ZIP_LZMA))
    # A lake's many small files are much alike, so they are compressed together.
    (release / "features.zip.xz").write_bytes(lzma.compress(zipped(feature_files, zipfile.ZIP_STORED)))


if __name__ == "__main__":
    main()
