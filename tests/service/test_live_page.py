"""The live page in Chromium, on a real server. The tests share one loop, and each has mappings of its own."""

import io
import re
import shutil
import socket
import subprocess
import zipfile
from contextlib import contextmanager
from datetime import date, timedelta
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import pytest
from playwright.sync_api import expect

from tests.service.browser import LOWEST_CONTRAST, SpawningWorkspace, cells, fits_a_phone
from tests.service.running import eventually, loop
from tests.sources.serving import free_port
from tests.workspace import Workspace, numbered

TOKEN = "a-long-token"
ID = {"id": "integer"}
ODD = "<b>&amp;\"'#?%20 ü"
FIRST_DAY = date.today() - timedelta(6)
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location /feeds/ {{ proxy_pass {url}/; proxy_set_header Host $http_host; }}
    }}
}}
"""
MAPPINGS = {
    "dropped": {"watch": True},
    "nightly": {"source": "away", "files": "*.csv", "schedule": "0 0 29 2 *"},
    "points": {
        "target": "graphite",
        "series": {"time": "date", "prefix": "p"},
        "columns": {"date": "timestamp", "level": "float"},
    },
    "hanging": {"source": "silent", "files": "a.csv"},
    "merged": {"mode": "merge", "key": "id", "columns": ID},
    "failures": {"columns": ID},
    "zipped": {"columns": ID, "on_bad_row": "reject"},
    "many": {},
    "edited": {},
    "staff": {"columns": {"id": "integer", "ssn": "integer"}, "on_bad_row": "reject"},
    ODD: {"files": "odd/*", "table": "odd", "columns": ID},
    "daily": {
        "columns": ID | {"day": {"type": "date", "value": "${FILE?remove_ending('.csv')}"}},
        "expect": {"every": "day", "column": "day"},
    },
}


def declare(ws, ports, **changes):
    sources = {
        "inbox": {"type": "local", "path": "inbox"},
        "away": {"type": "local", "path": "away"},
        "silent": {"type": "http", "url": f"http://127.0.0.1:{ports.silent}", "timeout": "1h"},
    }
    targets = {
        "warehouse": ws.warehouse.spec,
        "graphite": {"type": "graphite", "host": "127.0.0.1", "port": ports.shut},
    }
    mappings = {name: {"files": f"{name}/*", "schedule": "1d"} | own for name, own in (MAPPINGS | changes).items()}
    ws.declare(mappings, sources=sources, targets=targets)


def make_a_past(ws):
    (ws.folder / "away").mkdir()
    ws.write("points/a.csv", "date,level\n2026-01-01T00:00:00Z,1\n")
    ws.write("merged/1.csv", numbered(1, 10))
    ws.write("merged/2.csv", numbered(6, 12))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("north.csv", "id\n1\nbad\n")
        archive.writestr("south.csv", "id\n2\nbad\n")
    ws.write("zipped/both.zip", packed.getvalue())
    ws.write("edited/a.csv", numbered(1, 3))
    ws.write("staff/a.csv", "id,ssn\n1,1\n2,078-05-1120\n")
    ws.write("staff/b.csv", "id,ssn\n3,078-05-1121\n")
    ws.write(f"odd/{ODD}\u202e.csv", f"id\n{ODD}\n".replace('"', ""))
    for number in range(60):
        ws.write(f"many/{number:02}.csv", numbered(number, number))
    for days in (0, 1, 3, 4, 5, 6):
        ws.write(f"daily/{FIRST_DAY + timedelta(days)}.csv", numbered(100 * days, 100 * days + 50))
    ws.apply("--only", "daily", "--only", "many", "--only", "edited", status=1)
    ws.write(f"daily/{FIRST_DAY}.csv", "id\n")
    for number in range(13):
        ws.write(f"failures/{number}.csv", f"id\nbad {number}\n")
    for _ in range(31):
        ws.apply("--only", "failures", status=1)


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """It is made before the browser starts, while commands can still run in this process."""
    ws = Workspace(tmp_path_factory.mktemp("live"))
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        ports = SimpleNamespace(silent=silent.getsockname()[1], shut=shut.getsockname()[1])
        declare(ws, ports)
        make_a_past(ws)
        yield SpawningWorkspace(ws.folder), ports


@pytest.fixture(scope="module")
def site(past, browser):
    ws, ports = past
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECONCILER_TOKEN", TOKEN)
        with loop(ws, "--listen", "0") as events:
            patch.undo()
            url = events("listening")[0]["url"]

            def states():
                return httpx.get(f"{url}/healthz", trust_env=False, timeout=60).json()["mappings"]

            eventually(lambda: {n for n, state in states().items() if state == "starting"} == {"hanging", "nightly"})
            yield SimpleNamespace(ws=ws, ports=ports, url=url, states=states)


@pytest.fixture
def visit(site, browser):
    """Opens a view. Every test fails on an error of the page's script, or a breach of its policy."""
    context, complaints = browser.new_context(http_credentials={"username": "me", "password": TOKEN}), []
    expect.set_options(timeout=60_000)

    def opened(url=site.url, **query):
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda m: "Failed to load resource" in m.text or complaints.append(m.text))
        page.goto(f"{url}/?{urlencode(query)}")
        # The page's pauses pass four times as fast.
        page.evaluate("() => { const wait = setTimeout; window.setTimeout = (work, time) => wait(work, time / 4); }")
        return page

    yield opened
    context.close()
    expect.set_options(timeout=None)
    assert complaints == []


def row_of(page, mapping):
    return page.locator("#mappings li").filter(has=page.get_by_role("link", name=mapping, exact=True))


def test_a_source_that_hangs_keeps_nothing_else_off_the_page_and_trouble_comes_first(visit):
    page = visit()
    expect(row_of(page, "hanging")).to_contain_text("starting")
    expect(row_of(page, "many")).to_contain_text("60 files, 60 rows")
    statuses = cells(page, "#mappings .badge")
    assert statuses == sorted(statuses, key=["failing", "drifted", "starting", "in step"].index)
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile(r"Of 12 mappings, \d failing, .* in step."))


def test_a_dropped_file_is_named_while_the_reader_keeps_their_place(site, visit):
    page = visit()
    findings = page.get_by_role("region", name="Findings")
    page.get_by_text("The same figures as a table").click()
    findings.get_by_label("Mapping").select_option("failures")
    findings.get_by_label("Search").fill("bad 1")
    site.ws.write("dropped/just now.csv", "id\n1\n")
    expect(page.locator("#latest tbody tr").first).to_contain_text("dropped/just now.csv")
    site.ws.write("dropped/wrong.csv", b"\x00\x01\x02" * 9)
    expect(row_of(page, "dropped")).to_contain_text("dropped/wrong.csv")
    expect(findings.get_by_label("Search")).to_be_focused()
    expect(page.locator("#runs table")).to_be_visible()
    assert cells(page, "#findings td.file") == [f"failures/{number}.csv" for number in (1, 10, 11, 12)]


def test_between_turns_a_file_is_named_and_so_is_a_source_that_is_taken_away(site, visit):
    page, away = visit(), site.ws.folder / "away"
    expect(row_of(page, "nightly")).to_contain_text("in step")
    (away / "early.csv").write_text("id\n1\n")
    expect(row_of(page, "nightly")).to_contain_text("early.csv new file")
    away.rename(away.with_name("elsewhere"))
    expect(row_of(page, "nightly").locator(".badge")).to_have_text("failing")
    expect(row_of(page, "nightly").locator(".lead")).to_contain_text("away")
    away.mkdir()
    expect(row_of(page, "nightly")).to_contain_text("in step")
    assert site.ws.values(table="nightly") == []


def test_a_target_that_is_down_gives_the_error_that_healthz_knows(site, visit):
    page = visit()
    assert site.states()["points"] == row_of(page, "points").locator(".badge").inner_text() == "failing"
    expect(row_of(page, "points").locator(".lead")).to_contain_text("refused")
    row_of(page, "points").get_by_role("link", name="points").click()
    expect(page.get_by_role("region", name="What to do next")).to_contain_text("refused")


def test_invalid_specs_are_shown_until_they_are_mended(site, visit):
    page = visit()
    site.ws.write_spec("mappings: {t: {sorce: x}}", "more.yaml")
    expect(page.locator("#specs")).to_contain_text("specs/more.yaml:1")
    assert page.title().startswith("The specs are invalid.")
    (site.ws.folder / "specs" / "more.yaml").unlink()
    expect(page.locator("#specs")).to_have_count(0)


def test_a_merged_table_counts_its_keys(site, visit):
    expect(row_of(visit(), "merged")).to_contain_text("2 files, 12 rows")
    assert "merged: in step (2 files, 12 rows)" in site.ws.run("drift", "--only", "merged").out


def test_a_file_that_stays_failed_counts_once(visit):
    page = visit(mapping="failures")
    expect(page.locator("#runs figure.bad figcaption")).to_contain_text("13 in 32 runs")
    page.get_by_role("link", name="failures/7.csv").click()
    expect(page.locator("#history tbody tr")).to_have_count(1)
    expect(page.locator("#history")).to_contain_text("run 2, and until run")
    expect(page.get_by_role("region", name="What to do next")).to_contain_text("on_bad_row")


def test_each_bad_row_of_an_archive_names_its_member(visit):
    for page in (visit(), visit(mapping="zipped", file="zipped/both.zip")):
        expect(page.locator("#rejects td.part").filter(has_text=".csv")).to_have_text(["north.csv", "south.csv"])


@contextmanager
def nginx(folder, url):
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, url=url))
    with subprocess.Popen([nginx_program(), "-p", folder, "-c", "nginx.conf", "-e", "errors.log"]) as process:
        try:
            eventually(lambda: (folder / "nginx.pid").exists())
            yield port
        finally:
            process.terminate()


def nginx_program():
    return shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


def test_the_token_opens_it_through_a_proxy_that_keeps_host_and_it_says_when_that_is_lost(
    site, visit, require, tmp_path
):
    require(nginx_program(), "nginx")
    with nginx(tmp_path, site.url) as port:
        without = httpx.get(f"http://127.0.0.1:{port}/feeds/", headers={"Host": "reports.test"}, trust_env=False)
        assert without.status_code == 401
        page = visit(f"http://reports.test:{port}/feeds")
        row_of(page, "many").get_by_role("link", name="many").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("many is in step.")
        page.get_by_role("link", name="reconciler").click()
        expect(page.locator("#mappings")).to_be_visible()
    expect(page.locator("#connection")).to_contain_text("No contact with the server")


def test_it_says_when_the_server_is_lost_and_carries_on_when_that_is_back(visit, tmp_path):
    ws, port = SpawningWorkspace(tmp_path), free_port()
    ws.spec()
    with loop(ws, "--listen", port):
        page = visit(f"http://127.0.0.1:{port}")
        expect(page.get_by_role("heading", level=1)).to_have_text("1 mapping in step.")
        expect(page.get_by_role("alert")).to_have_text("")
    expect(page.get_by_role("alert")).to_contain_text("No contact with the server")
    assert page.title().startswith("No contact")
    ws.write("a.csv", "id\n1\n")
    with loop(ws, "--listen", port):
        expect(page.locator("#latest")).to_contain_text("a.csv")
        expect(page.get_by_role("alert")).to_have_text("")


def test_a_mapping_has_its_calendar_its_files_history_and_what_to_do_next(visit):
    page = visit(mapping="daily")
    assert cells(page, ".periods .period")[:4] == ["H", "", "\N{MULTIPLICATION SIGN}", ""]
    steps = page.get_by_role("region", name="What to do next")
    expect(steps).to_contain_text("--allow-destroy")
    expect(steps).to_contain_text("Have a missing file sent")
    page.locator("#files").get_by_role("link", name=f"daily/{FIRST_DAY}.csv").click()
    expect(page.locator("#history .badge")).to_have_text(["held", "add"])
    expect(page.locator("#versions")).to_contain_text("51 rows")
    expect(steps).not_to_contain_text("Have a missing file sent")


def test_files_are_paged_and_searched(site, visit):
    page = visit(mapping="many")
    files = page.get_by_role("region", name="Loaded files")
    expect(files).to_contain_text("1–25 of 60")
    for shown in ("26–50 of 60", "51–60 of 60"):
        files.get_by_role("link", name="Earlier").click()
        expect(files).to_contain_text(shown)
    assert cells(page, "#files td.file")[-1] == "many/00.csv"
    files.get_by_label("Search by name").fill("MANY 7.")
    files.get_by_role("button", name="Search").click()
    expect(page.locator("#files td.file")).to_have_text([f"many/{tens}7.csv" for tens in range(5, -1, -1)])
    for odd, shown in (("99", "51–60"), ("-1", "1–25"), ("9" * 5000, "1–25")):
        assert shown in page.request.get(f"{site.url}/?mapping=many&page={odd}").text()


def test_rows_that_someone_removed_are_found_and_their_repair_is_seen(site, visit):
    site.ws.query("DELETE FROM edited WHERE id = '2'")
    # Editing the specs has the targets compared at once, rather than within a minute.
    declare(site.ws, site.ports, edited={"tags": ["again"]})
    page = visit(mapping="edited")
    expect(page.locator("#findings")).to_contain_text("the target has 2 rows of it, not 3")
    expect(page.locator("#steps")).to_contain_text("reconciler apply --only edited --repair")
    site.ws.apply("--only", "edited", "--repair", "--lock-timeout", "60s")
    expect(page.get_by_role("heading", level=1)).to_have_text("edited is in step.")


def test_a_column_that_becomes_private_leaves_the_page_before_it_is_purged(site, visit):
    page = visit(mapping="staff")
    expect(page.locator("#rejects")).to_contain_text("078-05-1120")
    assert "078-05-1121" in page.request.get(f"{site.url}/?mapping=staff&file=staff/b.csv").text()
    private = {"id": "integer", "ssn": {"type": "integer", "load": False}}
    declare(site.ws, site.ports, staff=MAPPINGS["staff"] | {"columns": private})
    expect(page.locator("#findings")).to_contain_text("held")
    assert "078-05" not in page.content()
    for query in ("", "mapping=staff&file=staff/a.csv", "mapping=staff&file=staff/b.csv"):
        reply = page.request.get(f"{site.url}/?{query}")
        assert (reply.status, "078-05" in reply.text()) == (200, False)


def test_names_stay_text_in_pages_and_links(visit):
    page = visit()
    row_of(page, ODD).get_by_role("link", name=ODD).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{ODD} is failing.")
    page.locator("#findings td.file a").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"odd/{ODD}\\u202e.csv")
    assert page.locator("h1 *, main b").count() == 0
    for query in ({"mapping": ODD * 2}, {"mapping": "many", "file": ODD * 2}):
        expect(visit(**query).locator("pre")).to_have_text(ODD * 2)


@pytest.mark.parametrize("query", [{}, {"mapping": "daily"}, {"mapping": "daily", "file": f"daily/{FIRST_DAY}.csv"}])
def test_each_view_is_legible_in_light_and_dark_and_on_a_phone(visit, query):
    page = visit(**query)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    assert fits_a_phone(page)
