import gc
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite(
    "tests.workspace", "tests.fuzz.targets", "tests.sources.conformance", "tests.targets.conformance"
)

from tests import quick_run  # noqa: E402
from tests.formats.encrypting import has_tools, senders_gpg  # noqa: E402
from tests.service.browser import chromium  # noqa: E402
from tests.targets import journaled_sqlite  # noqa: E402
from tests.targets.mariadb_server import MysqlWarehouse, mariadb_program, running_mariadb  # noqa: E402
from tests.targets.postgres_server import (  # noqa: E402
    pgbouncer_program,
    postgres_programs,
    running_pgbouncer,
    running_postgres,
)
from tests.targets.warehouses import DuckdbWarehouse, PostgresWarehouse  # noqa: E402
from tests.workspace import Workspace  # noqa: E402

_SHARED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=25, **_SHARED)
settings.register_profile("full", derandomize=True, max_examples=100, **_SHARED)
settings.register_profile("long", max_examples=3000, print_blob=True, **_SHARED)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every test, the slow ones too")
    parser.addoption("--long", action="store_true", help="many more histories, examples and kills, with fresh seeds")
    parser.addoption("--histories", type=int, help="with --long: how many for each mode and target, in place of 600")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: it takes seconds, so the quick run leaves it to --all")
    settings.load_profile("long" if config.getoption("--long") else "quick" if quick_run.is_quick(config) else "full")
    # As in the command itself, collecting garbage often only costs time.
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(config, items):
    if quick_run.is_quick(config):
        picked = quick_run.pick(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in picked])
        items[:] = [item for item in items if item in picked]


def pytest_collection_finish():
    gc.freeze()


def pytest_terminal_summary(terminalreporter, config):
    if quick_run.is_quick(config):
        terminalreporter.write_line("This was the quick run. --all runs every test.")


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def duck(tmp_path):
    return Workspace(tmp_path / "duck", DuckdbWarehouse)


@pytest.fixture
def pg(tmp_path, postgres_server):
    return Workspace(tmp_path / "pg", partial(PostgresWarehouse, server=postgres_server))


@pytest.fixture
def my(tmp_path, mariadb_server):
    return Workspace(tmp_path / "my", partial(MysqlWarehouse, server=mariadb_server))


@pytest.fixture
def journaled(tmp_path_factory, monkeypatch):
    """The warehouse of a SQLite that commits after every DDL statement and every table."""
    journaled_sqlite.install(tmp_path_factory.mktemp("plugin"), monkeypatch)
    return journaled_sqlite.JournaledWarehouse


@pytest.fixture(params=["ws", "duck", "pg"])
def sql(request):
    """A project with each SQL target in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def corpus(require):
    require(os.environ.get("RECONCILER_CORPUS"), "RECONCILER_CORPUS")
    return Path(os.environ["RECONCILER_CORPUS"])


@pytest.fixture(scope="session")
def require():
    """Skips a test whose server, tool or data is missing, except in CI, where that is a failure."""

    def check(available, what):
        if not available:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")

    return check


@pytest.fixture(scope="module")
def browser(require):
    """It ends with the module, since no `asyncio.run` works in this process while Playwright is open."""
    require(shutil.which("chromium"), "chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def gpg(require):
    require(has_tools(), "gpg, zip or 7-Zip")
    with senders_gpg() as senders:
        yield senders


@pytest.fixture(scope="session")
def postgres_server(require):
    require(postgres_programs(), "Postgres")
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server(require):
    require(mariadb_program(), "MariaDB")
    with running_mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def pools(require, postgres_server):
    require(pgbouncer_program(), "PgBouncer")
    with running_pgbouncer(postgres_server) as urls:
        yield urls


@pytest.fixture
def no_credentials_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
