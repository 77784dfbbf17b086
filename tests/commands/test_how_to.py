"""The tutorial and the how-to pages are followed as written, and print what they show."""

import io
import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest

from tests.formats.encrypting import PASSPHRASE
from tests.manual import DOCS, blocks, read
from tests.sources import servers
from tests.walkthrough import Reader

HOW_TO = DOCS / "how-to"


@pytest.fixture
def reader(ws, monkeypatch):
    return Reader(ws, monkeypatch)


def test_the_tutorial(reader):
    reader.follow(DOCS / "tutorial.md")


@pytest.mark.parametrize("name", ["orders-and-lines", "vendor-changes"])
def test_a_page_that_brings_its_own_files(reader, name):
    reader.follow(HOW_TO / f"{name}.md")


def test_personal_data_is_in_no_file_that_reconciler_wrote(ws, reader):
    reader.follow(HOW_TO / "personal-data.md")
    stored = b"".join((ws.folder / name / path).read_bytes() for name in ("out", "state") for path in ws.files(name))
    assert [text for text in (b"example.org", b"1985-12", b"000-11", b"leave", b"Research") if text in stored] == []


def workbook(page, **changes):
    """The sheet that the page shows as a table."""
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.title = "Sales"
    for row, cells in re.findall(r"^\| \*\*(\d+)\*\* \|(.+)\|$", read(page), re.MULTILINE):
        for column, text in enumerate(cells.split("|"), 1):
            value = text.strip() or None
            with suppress(ValueError):
                value = float(text)
            book.active.cell(int(row), column, value)
    for cell, value in changes.items():
        book.active[cell] = value
    book.save(saved)
    return saved.getvalue()


def test_a_report_workbook(ws, reader):
    page = HOW_TO / "report-workbook.md"
    ws.write("sales_2026-Q1.xlsx", workbook(page))
    revised = workbook(page, D7=210, D8=695.25)
    reader.follow(page, deliveries={"When a revision comes": lambda: ws.write("sales_2026-Q1_v2.xlsx", revised)})


def test_a_backfill(reader):
    reader.follow(HOW_TO / "backfill.md", instead={"column: day}": "column: day, except: [2025-01-03..2099-12-31]}"})


def test_forty_feeds(reader, pg, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    reader.follow(
        HOW_TO / "forty-feeds.md",
        deliveries={"Apply it to production": lambda: monkeypatch.setenv("DATABASE_URL", pg.warehouse.spec["url"])},
        instead={'DATABASE_URL}"': f'DATABASE_URL}}", schema: {pg.warehouse.schema}'},
    )
    assert pg.query("SELECT store, count(*) FROM stock GROUP BY 1 ORDER BY 1") == [("oslo", 2), ("rome", 2)]


def test_a_bank_feed(ws, reader, pg, gpg, require, tmp_path_factory, monkeypatch):
    require(servers.SSHD and shutil.which("psql"), "OpenSSH's server or psql")
    page = HOW_TO / "bank-feed.md"
    whole = blocks(page, "text")[0]

    def send(name, text):
        ws.write(name, gpg.encrypt(text, by="bank"), mtime=1e9)

    send("settle_20260302.csv.pgp", whole)
    whole = whole.replace("TX-1", "TX-2")
    deliveries = {
        "When a file is incomplete": lambda: send("settle_20260303.csv.pgp", re.sub(r"TX-2002.*\n", "", whole)),
        "When the bank sends it again": lambda: send("settle_20260303_v2.csv.pgp", whole),
    }
    monkeypatch.setenv("HOME", str(ws.folder))
    monkeypatch.setenv("DATABASE_URL", pg.warehouse.spec["url"])
    monkeypatch.setenv("PGP_PASSPHRASE", PASSPHRASE)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with servers.openssh(tmp_path_factory.mktemp("sshd")) as sshd:
        (keys := ws.folder / "keys").mkdir()
        (keys / "ours.asc").write_text(gpg.private["ours"])
        (keys / "bank.asc").write_text(gpg.public["bank"])
        shutil.copy(sshd.folder / "client", keys / "sftp")
        shutil.copy(sshd.folder / "host.pub", keys / "bank-host.pub")
        instead = {
            "sftp.bank.example": "127.0.0.1",
            "port: 22": f"port: {sshd.spec['port']}",
            "username: acme": f"username: {sshd.spec['username']}",
            "/outgoing": str(ws.inbox),
            # The page's dates are long past.
            "due_after: 30h": "due_after: 30h, except: [2026-03-03..2099-12-31]",
        }
        reader.follow(page, deliveries=deliveries, instead=instead)
    assert pg.query("SELECT count(*) FROM bank.settlements") == [(4,)]


@pytest.fixture
def scheduled(ws):
    """Sets up the schedulers' project, with a bad file of stock. Returns an example of theirs, with our paths in it."""
    page = HOW_TO / "schedulers.md"
    ws.write_spec(blocks(page, "yaml")[0])
    ws.write("orders/a.csv", "id\n1\n", mtime=1e9)
    ws.write("stock/a.csv", "on_hand\nmany\n", mtime=1e9)
    (ws.folder / ".venv/bin").mkdir(parents=True)
    (ws.folder / ".venv/bin/reconciler").symlink_to(Path(sys.executable).with_name("reconciler"))
    return lambda language: blocks(page, language)[0].replace("/srv/feeds", str(ws.folder))


def test_the_line_for_cron_prints_only_trouble(ws, scheduled):
    command = scheduled("text").splitlines()[-1].split(maxsplit=5)[-1]
    assert b'"many" is not an integer' in subprocess.check_output(command, shell=True)
    ws.write("stock/a.csv", "on_hand\n5\n", mtime=1e9)
    assert subprocess.check_output(command, shell=True) == b""
    assert ws.values("on_hand", "stock") == [5]


RUN_THE_SCHEDULE = """
job = defs.resolve_job_def(defs.resolve_schedule_def("feeds").job_name)
result = job.execute_in_process(instance=dg.DagsterInstance.get(), raise_on_error=False)
made = {e.asset_key.path[0]: e.materialization.metadata["add"].value for e in result.get_asset_materialization_events()}
failed = {e.step_key: e.event_specific_data.user_failure_data.description for e in result.get_step_failure_events()}
print(json.dumps([made, failed]))
"""


def test_dagster_runs_the_assets(ws, scheduled, request, tmp_path_factory, monkeypatch):
    if not request.config.getoption("--long"):
        pytest.skip("it needs --long, since it installs Dagster")
    home = tmp_path_factory.mktemp("dagster")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "yes")
    python = home / "environment/bin/python"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, home / "environment"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, "dagster==1.13.*"], check=True)
    (script := home / "feeds.py").write_text(scheduled("python") + RUN_THE_SCHEDULE)

    made, failed = json.loads(subprocess.check_output([python, script]))
    assert (made, [*failed]) == ({"orders": 1}, ["stock"])
    assert "is not an integer" in failed["stock"]
    ws.write("stock/a.csv", "on_hand\n5\n", mtime=1e9)
    assert json.loads(subprocess.check_output([python, script])) == [{"orders": 0, "stock": 1}, {}]
    assert (ws.values("id", "orders"), ws.values("on_hand", "stock")) == ([1], [5])
