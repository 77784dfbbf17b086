"""One run of dlt over a folder of CSV files. Runs in an environment of its own: dlt_deliveries_peer.py SETUP PROJECT.

It prints the table's rows as JSON.
"""

import json
import sys

import dlt
from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials
from dlt.sources.filesystem import filesystem, read_csv

HINTS = {
    "by id": {"write_disposition": "merge", "primary_key": "id"},
    "by day": {"write_disposition": "merge", "merge_key": "day"},
    "all files": {"write_disposition": "merge", "merge_key": "day", "primary_key": "id"},
    "replace": {"write_disposition": "replace"},
}


def main(setup, project):
    files = filesystem(bucket_url=f"{project}/inbox", file_glob="*.csv")
    if setup in ("by id", "by day"):
        files.apply_hints(incremental=dlt.sources.incremental("modification_date"))
    rows = (files | read_csv()).with_name("orders")
    rows.apply_hints(**HINTS[setup])
    offline = DuckDbCredentials(f"{project}/dlt.duckdb", global_config={"autoinstall_known_extensions": False})
    pipeline = dlt.pipeline("feed", pipelines_dir=f"{project}/pipelines", destination=dlt.destinations.duckdb(offline))
    pipeline.run(rows)
    with pipeline.sql_client() as client:
        print(json.dumps(client.execute_sql("SELECT id, total FROM orders"), default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
