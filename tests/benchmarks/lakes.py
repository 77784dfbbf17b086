"""Delta Lake and Iceberg as destinations. The peer is pyarrow's CSV reader, feeding the library's own writer."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks import data
from tests.benchmarks.contenders import Reconciler
from tests.benchmarks.destinations import Destination

_READ = """
import os, sys, pyarrow as pa, pyarrow.csv
types = {"amount": pa.decimal128(12, 2), "created_at": pa.timestamp("us")}
rows = pa.csv.read_csv(sys.argv[2], convert_options=pa.csv.ConvertOptions(column_types=types))
rows = rows.set_column(7, "created_at", rows["created_at"].cast(pa.timestamp("us", "UTC")))
"""
_DIGEST = """
from tests.benchmarks.data import COLUMNS
print(frame.select(polars.len(), polars.struct(list(COLUMNS)).hash().sum().alias("sum")).collect().row(0))
"""
_IDS = """
import json
ids = {file: polars.read_parquet(file, columns=["_file_id"])["_file_id"].unique().to_list() for file in files}
print(json.dumps(ids))
"""
_CORRECTED = """
print(frame.filter(polars.col("id") >= 10**9).select("_file_id").unique().collect().to_series().to_list())
"""
_CATALOG = """
from pyiceberg.catalog.sql import SqlCatalog
catalog = SqlCatalog("default", uri=f"sqlite:///{sys.argv[1]}/catalog.db", warehouse=f"file://{sys.argv[1]}/lake")
"""


class _Lake(Destination):
    write: str
    scan: str
    files: str

    def native(self, file, folder):
        # reconciler's commit is durable, so the peer's has to be too.
        return [sys.executable, "-c", f"{_READ}{self.write}\nos.sync()", folder, file]

    def ask(self, folder, script):
        command = [sys.executable, "-W", "ignore", "-c", f"import sys, polars\n{self.scan}\n{script}", folder]
        return subprocess.check_output(command, text=True).strip()

    def count(self, folder):
        return int(self.ask(folder, "print(frame.select(polars.len()).collect().item())"))

    def digest(self, folder):
        return self.ask(folder, _DIGEST)

    def data_files(self, folder):
        """For each of the table's data files, the ids of the source files that it has rows of."""
        return json.loads(self.ask(folder, self.files + _IDS))


class Delta(_Lake):
    name, loader = "Delta Lake", "pyarrow's `read_csv` and `write_deltalake`"
    write = "from deltalake import write_deltalake; write_deltalake(f'{sys.argv[1]}/lake/events', rows)"
    scan = "frame = polars.scan_delta(f'{sys.argv[1]}/lake/events')"
    files = "from deltalake import DeltaTable; files = DeltaTable(f'{sys.argv[1]}/lake/events').file_uris()"

    def __init__(self):
        super().__init__(type="delta", path="lake")


class Iceberg(_Lake):
    name, loader = "Iceberg", "pyarrow's `read_csv` and PyIceberg's `append`"
    write = _CATALOG + "catalog.create_namespace('n'); catalog.create_table('n.events', rows.schema).append(rows)"
    scan = _CATALOG + "frame = polars.scan_iceberg(catalog.load_table('n.events'))"
    files = "files = [task.file.file_path for task in catalog.load_table('n.events').scan().plan_files()]"

    def __init__(self):
        catalog = {"type": "sql", "uri": "sqlite:///catalog.db", "warehouse": "lake"}
        super().__init__(type="iceberg", catalog=catalog, namespace="n")


def correct_a_small_file(work, destination, rows):
    """Returns the time, the table's data files, those that had the corrected file's rows, and those that were replaced.

    It shares its data file with 99 other small files.
    """
    inbox = Path(work) / "inbox"
    shutil.rmtree(inbox, ignore_errors=True)
    shutil.copytree(data.folder_of(work, 5, rows // 5), inbox)
    for number in range(100):
        data.write_file(inbox / f"small-{number:02}.csv", 100, 100 * number)
    time.sleep(data.SETTLE_SECONDS)
    ours, rows = Reconciler(work, inbox, destination), rows + 10_000
    ours.load(rows)
    before = destination.data_files(ours.folder)
    data.write_file(inbox / "small-50.csv", 100, 10**9)
    time.sleep(data.SETTLE_SECONDS)
    timing = ours.apply(rows)
    [file_id] = json.loads(destination.ask(ours.folder, _CORRECTED))
    holding = {file for file, ids in before.items() if file_id in ids}
    return timing, set(before), holding, before.keys() - destination.data_files(ours.folder).keys()
