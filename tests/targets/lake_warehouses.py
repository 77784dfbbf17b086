"""Delta Lake and Iceberg, as tests look into them. polars reads the rows, and the methods at the end meddle."""

import os
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager, suppress

from tests.targets.warehouses import Warehouse


def stored(table):
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: f"_x{ord(match[0]):X}", table)


class LakeWarehouse(Warehouse):
    can_merge = True
    commits_tables_together = False

    def rows(self, table):
        return self.frame(table).to_arrow().to_pylist() if self.has(table) else []

    def receipts(self):
        return [{"file_id": row.pop("_file_id"), **row} for row in self.rows("_reconciler_receipts")]

    def generation(self):
        return [row["generation"] for row in self.rows("_reconciler_meta")]

    def drop(self, table):
        for name in (table, f"_reconciler_rows_{table}"):
            if self.has(name):
                self.drop_only(name)


class DeltaWarehouse(LakeWarehouse):
    def __init__(self, folder):
        self.path = folder / "out"
        self.spec = {"type": "delta", "path": "out"}

    def table(self, table):
        from deltalake import DeltaTable

        return DeltaTable(self.path / stored(table))

    def has(self, table):
        return any((self.path / stored(table)).glob("_delta_log/*.json"))

    def frame(self, table):
        import polars

        return polars.read_delta(self.table(table))

    def count_equal(self, table, column, value):
        """The reader skips files by their statistics."""
        import polars

        return len(polars.scan_delta(self.table(table)).filter(polars.col(column) == polars.lit(value)).collect())

    def data_files(self, table):
        return set(self.table(table).file_uris())

    def version(self, table):
        return self.table(table).version()

    def drop_only(self, table):
        shutil.rmtree(self.path / stored(table))

    def roll_back(self, table, version):
        self.table(table).restore(version)

    def append(self, table, rows):
        from deltalake import write_deltalake

        write_deltalake(self.table(table), rows, mode="append", schema_mode="merge")

    def delete(self, table, condition):
        self.table(table).delete(condition)

    def overwrite(self, table, rows):
        """Its columns become those of the rows, which can be NOT NULL."""
        from deltalake import write_deltalake

        write_deltalake(self.table(table), rows, mode="overwrite", schema_mode="overwrite")

    def maintain(self, table):
        """Compacts the table, and removes all its history."""
        self.table(table).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        self.table(table).optimize.compact()
        self.table(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        self.table(table).create_checkpoint()
        self.table(table).cleanup_metadata()


class IcebergWarehouse(LakeWarehouse):
    namespace = "lake"

    def __init__(self, folder):
        self.path = folder / "out"
        catalog = {"type": "sql", "uri": "sqlite:///out/catalog.db", "warehouse": "out"}
        self.spec = {"type": "iceberg", "catalog": catalog, "namespace": "lake"}

    def properties(self):
        return {"uri": f"sqlite:///{self.path}/catalog.db", "warehouse": f"file://{self.path}"}

    @contextmanager
    def catalog(self):
        from pyiceberg.catalog import load_catalog

        with closing(load_catalog("default", **self.properties())) as catalog:
            yield catalog

    @contextmanager
    def table(self, table):
        with self.catalog() as catalog:
            yield catalog.load_table((self.namespace, stored(table)))

    def has(self, table):
        query = "SELECT 1 FROM iceberg_tables WHERE table_name = ?"
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(f"file:{self.path}/catalog.db?mode=rw", uri=True, timeout=30)) as catalog,
        ):
            return bool(catalog.execute(query, [stored(table)]).fetchall())
        return False

    def frame(self, table):
        import polars

        os.environ["POLARS_ICEBERG_PLANNER"] = "pyiceberg"
        with self.table(table) as found:
            return polars.scan_iceberg(found).collect()

    def count_equal(self, table, column, value):
        from pyiceberg.expressions import EqualTo

        with self.table(table) as found:
            return len(found.scan(EqualTo(column, value)).to_arrow())

    def data_files(self, table):
        with self.table(table) as found:
            return {task.file.file_path for task in found.scan().plan_files()}

    def version(self, table):
        with self.table(table) as found:
            return found.current_snapshot().snapshot_id

    def drop_only(self, table):
        with self.catalog() as catalog:
            catalog.drop_table((self.namespace, stored(table)))

    def roll_back(self, table, version):
        with self.table(table) as found:
            found.manage_snapshots().set_current_snapshot(version).commit()

    def append(self, table, rows):
        with self.table(table) as found:
            found.update_schema().union_by_name(rows.schema).commit()
            found.append(rows)

    def delete(self, table, condition):
        with self.table(table) as found:
            found.delete(condition)

    def overwrite(self, table, rows):
        import pyarrow as pa

        with self.table(table) as found:
            with found.update_schema() as update:
                update.union_by_name(pa.schema([column.with_nullable(True) for column in rows.schema]))
            with found.update_schema(allow_incompatible_changes=True) as update:
                for column in rows.schema:
                    update.update_column(column.name, required=not column.nullable)
            found.overwrite(rows)

    def maintain(self, table):
        """Compacts the table, expires all its history, and removes the data files that are left over."""
        with self.table(table) as found:
            found.overwrite(found.scan().to_arrow())
            old = [own.snapshot_id for own in found.snapshots() if own != found.current_snapshot()]
            found.maintenance.expire_snapshots().by_ids(old).commit()
        kept = self.data_files(table)
        for file in (self.path / "lake" / stored(table)).rglob("*.parquet"):
            if f"file://{file}" not in kept:
                file.unlink()


def before_each_write(monkeypatch, act):
    """`act` gets the name of the table that is about to be written."""
    from reconciler.targets.delta.lake import DeltaLake
    from reconciler.targets.iceberg.lake import IcebergLake

    for lake in (DeltaLake, IcebergLake):

        def write(self, name, *rest, original=lake.write):
            act(name)
            original(self, name, *rest)

        monkeypatch.setattr(lake, "write", write)
