from functools import partial

import pytest

from tests.quick_run import is_quick
from tests.targets.file_warehouses import CsvFolderWarehouse, ParquetWarehouse
from tests.targets.lake_warehouses import DeltaWarehouse, IcebergWarehouse
from tests.targets.mariadb_server import MysqlWarehouse
from tests.targets.warehouses import DuckdbWarehouse, PostgresWarehouse, SqliteWarehouse

WAREHOUSES = {
    "sqlite": SqliteWarehouse,
    "duckdb": DuckdbWarehouse,
    "postgres": PostgresWarehouse,
    "mysql": MysqlWarehouse,
    "delta": DeltaWarehouse,
    "iceberg": IcebergWarehouse,
    "parquet": ParquetWarehouse,
    "csv-folder": CsvFolderWarehouse,
}


@pytest.fixture(params=[*WAREHOUSES, "journaled"])
def warehouse(request):
    """Makes an empty target for a project's folder."""
    if request.param == "postgres":
        return partial(PostgresWarehouse, server=request.getfixturevalue("postgres_server"))
    if request.param == "mysql":
        if "is_brief" in request.fixturenames and not request.config.getoption("--long"):
            pytest.skip("MariaDB is slow at these, so they need --long")
        return partial(MysqlWarehouse, server=request.getfixturevalue("mariadb_server"))
    if request.param in ("delta", "iceberg") and request.module.__name__.endswith("test_purges"):
        pytest.skip("it refuses a purge")
    if request.param in ("delta", "iceberg") and not request.config.getoption("--long"):
        pytest.skip("its commits are slow, so these need --long")
    if request.param == "journaled":
        return request.getfixturevalue("journaled")
    return WAREHOUSES[request.param]


@pytest.fixture
def is_brief(request, warehouse):
    """Without --long, only SQLite gets more than a few histories and kills, and in the quick run none does."""
    if is_quick(request.config):
        return True
    return warehouse is not SqliteWarehouse and not request.config.getoption("--long")
