"""Spark reads a Parquet dataset as one table. It needs Java and `pyspark`, and runs only with --long."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.targets.conformance import VALUES, as_csv, typed
from tests.targets.file_warehouses import ParquetWarehouse
from tests.workspace import Workspace

READ = """
import json, sys
from pyspark.sql import SparkSession, functions

settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
for name in sys.argv[1:]:
    table = spark.read.parquet(f"out/{name}")
    texts = table.orderBy("_file_id", "_line").select([functions.col(c).cast("string") for c in table.columns])
    with open(f"{name}.json", "w") as stream:
        json.dump([dict(table.dtypes), [row.asDict() for row in texts.collect()]], stream)
spark.stop()
"""
IN_SPARK = {"text": "string", "json": "string", "integer": "bigint", "float": "double"}


def test_spark_reads_every_type_plain_and_partitioned(tmp_path, request, monkeypatch):
    if not (request.config.getoption("--long") and find_spec("pyspark")):
        pytest.skip("it needs --long and pyspark")
    ws = Workspace(tmp_path, ParquetWarehouse)
    values = VALUES | {"decimal(5,1)": ["-9999.9"], "text": [*VALUES["text"], "a/b=c+100%41"]}
    columns = {f"c{number}": kind for number, kind in enumerate(values)}
    rows = [[(*own, *[None] * 20)[index] for own in values.values()] for index in range(13)]
    keys = [name for name, kind in columns.items() if kind in ("text", "integer", "date", "boolean")]
    ws.write("a.csv", as_csv(columns, *rows[:2]))
    ws.declare({"plain": {"columns": columns}, "partitioned": {"columns": columns, "partition_by": keys}})
    ws.apply()
    ws.write("b.csv", as_csv([*columns, "late"], *([*row, "x"] for row in rows[2:])))
    ws.apply()

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    subprocess.run([sys.executable, "-c", READ, "plain", "partitioned"], cwd=tmp_path, check=True)
    for table in ("plain", "partitioned"):
        types, found = json.loads((tmp_path / f"{table}.json").read_text())
        stored = {name: kind for name, kind in columns.items() if table == "plain" or name not in keys}
        assert [types[name] for name in stored] == [IN_SPARK.get(kind, kind) for kind in stored.values()]
        assert [row["late"] for row in found] == [None] * 2 + ["x"] * 11
        assert [[typed(kind, row[name]) for name, kind in columns.items()] for row in found] == [
            list(map(typed, values, row)) for row in rows
        ]
