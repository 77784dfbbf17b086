import html
import os
import shlex
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from tests.service.browser import ONLY_LOOPBACK
from tests.sources.conformance import SourceConformance, declare
from tests.sources.fake_api import FakeApi, Reply, answering, listing_error
from tests.sources.serving import PASSWORD, free_port

SCRIPT = """
def run(page, path, parameters):
    print("chatter", parameters)
    page.goto(parameters["url"])
    page.fill("[name=password]", parameters["password"])
    page.click("button")
    page.wait_for_url("**/files")
    if page.title() != "Files":
        raise PermissionError(f"{parameters['password']} is wrong")
    link = page.get_by_role("link", name=path, exact=True)
    if not link.count():
        return False
    link.click()
"""


class Portal(FakeApi):
    """A login form, and behind it a page of links."""

    can_list = False
    has_stamps = False

    def __init__(self):
        super().__init__()
        self.files = {}

    def put(self, path, content):
        self.files[path] = content

    def delete(self, path):
        del self.files[path]

    def route(self, request):
        page = {"Content-Type": "text/html; charset=utf-8"}
        if request.path == "/files" and request.form.get("password") == PASSWORD:
            links = "".join(f'<p><a href="/get?n={n}">{html.escape(path)}</a>' for n, path in enumerate(self.files))
            return Reply(200, f"<title>Files</title>{links}".encode(), page | {"Set-Cookie": "session=1"})
        if request.path == "/public" or (request.path == "/get" and request.headers.get("Cookie") == "session=1"):
            self.sent += 1
            content = [*self.files.values()][int(request.query["n"])]
            return Reply(200, content, {"Content-Disposition": "attachment; filename=export.csv"})
        return Reply(200, b'<form method=post action="/files"><input name=password><button>Go</button></form>', page)


@pytest.fixture
def served(ws, require):
    require(shutil.which("chromium"), "chromium")
    portal = Portal()
    (ws.folder / "portal.py").write_text(SCRIPT)
    with answering(portal.answer) as url:
        parameters = {"url": url, "password": PASSWORD}
        portal.spec = {"type": "browser", "script": "portal.py", "parameters": parameters}
        portal.spec |= {"arguments": ONLY_LOOPBACK, "sandbox": False}
        portal.mistakes = {
            "password": {"parameters": parameters | {"password": f"not-{PASSWORD}"}},
            "connection": {"parameters": parameters | {"url": f"http://127.0.0.1:{free_port()}"}},
            "folder": {"script": "absent.py"},
        }
        yield portal


class TestBrowser(SourceConformance):
    pass


def script(ws, body):
    text = "import os, signal, time\ndef run(page, path, parameters):\n" + textwrap.indent(textwrap.dedent(body), "  ")
    (ws.folder / "portal.py").write_text(text)


def watched_chromium(ws):
    """Notes the browser's process, that of Playwright's driver, and the folder with the profile."""
    program = ws.folder / "watched"
    program.write_text(f'#!/bin/sh\necho $$ $PPID "$TMPDIR" > "{ws.folder}/started"\nexec chromium "$@"\n')
    program.chmod(0o700)
    return {"chromium": "./watched"}


def survivors(ws):
    """Those of the noted processes' groups, once they have had ample time to go."""
    noted, deadline = set((ws.folder / "started").read_text().split()[:2]), time.monotonic() + 60
    while True:
        found = []
        for file in Path("/proc").glob("[0-9]*/stat"):
            try:
                state, _, group = file.read_text().rpartition(")")[2].split()[:3]
            except OSError:
                continue
            found += [file.parent.name] if state != "Z" and noted & {file.parent.name, group} else []
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.05)


def profile_folder(ws):
    return Path((ws.folder / "started").read_text().split(maxsplit=2)[2].strip())


@pytest.mark.parametrize(
    "body",
    ["pass", "os.killpg(int(open('started').read().split()[0]), signal.SIGSTOP)\nwhile True: time.sleep(1)"],
    ids=["no download", "script and browser hang"],
)
def test_the_timeout_ends_the_script_and_its_browser(ws, served, body):
    script(ws, body)
    declare(ws, served, ["a.csv"], watched_chromium(ws) | {"timeout": "2s"})
    [failed] = ws.apply(status=1).json["failed"]
    assert "no download within 2s" in failed["reason"]
    assert (survivors(ws), profile_folder(ws).exists()) == ([], False)


def test_the_browser_does_not_outlive_a_killed_command(ws, served):
    script(ws, "open('running', 'w').close()\ntime.sleep(600)")
    declare(ws, served, ["a.csv"], watched_chromium(ws))
    with ws.start("plan", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (ws.folder / "running").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert (survivors(ws), profile_folder(ws).exists()) == ([], False)


def test_a_script_that_fails_or_dies_fails_one_file_and_shows_no_secret(ws, served):
    served.put("good.csv", b"id\n1\n")
    body = """\
        from urllib.parse import quote, quote_plus
        key = parameters["key"]
        if path == "dies.csv": os._exit(1)
        if path == "fails.csv": raise ValueError(quote(key), quote_plus(key), key)
        page.goto(parameters["url"] + "/public?n=0")
    """
    script(ws, body)
    parameters = served.spec["parameters"] | {"key": "pa ss/é\n'\"word"}
    declare(ws, served, ["dies.csv", "fails.csv", "good.csv"], {"parameters": parameters})
    dies, fails = (failed["reason"] for failed in ws.apply(status=1).json["failed"])
    assert ("its process ended" in dies, ws.values()) == (True, [1])
    assert "ValueError at line 6: ('***', '***', '***')" in fails


def test_a_script_can_say_which_download_it_means(ws, served):
    served.put("a.csv", b"id\n1\n")
    served.put("b.csv", b"id\n2\n")
    body = """\
        page.goto(parameters["url"])
        downloads = []
        for number in (0, 1):
            with page.expect_download() as started:
                page.evaluate(f"location.href = '/public?n={number}'")
            downloads.append(started.value)
        return downloads[0]
    """
    script(ws, body)
    declare(ws, served, ["a.csv"])
    ws.apply()
    assert ws.values() == [1]


def test_a_wrong_password_is_sent_once(ws, served):
    declare(ws, served, ["a.csv", "b.csv", "c.csv"], served.mistakes["password"])
    assert "PermissionError at line 9: *** is wrong" in listing_error(ws)
    assert served.count("/files") == 1


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("def run(:", {}, "SyntaxError"),
        ("", {}, "defines no run"),
        (SCRIPT, {"chromium": "./absent"}, "is not found"),
        (SCRIPT, {"chromium": "false"}, "did not start"),
    ],
    ids=["syntax", "no function", "no browser", "broken browser"],
)
def test_what_cannot_start_fails_the_source(ws, served, text, settings, cause):
    (ws.folder / "portal.py").write_text(text)
    declare(ws, served, ["a.csv"], settings)
    assert cause in listing_error(ws)


def test_init(ws, served, monkeypatch):
    (program := ws.folder / "chromium").write_text(
        f'#!/bin/sh\nexec {shlex.join([shutil.which("chromium"), "--no-sandbox", *ONLY_LOOPBACK])} "$@"\n'
    )
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(ws.folder), prepend=os.pathsep)
    served.put("orders.csv", b"id\n1\n")
    assert "a script and a file" in ws.run("init", "browser:portal.py", status=1).err
    shown = ws.run("init", f"browser:portal.py/orders.csv?url={served.spec['parameters']['url']}&password={PASSWORD}")
    assert PASSWORD not in shown.out + shown.err + (ws.folder / "specs/main.yaml").read_text()
    monkeypatch.setenv("INBOX_PASSWORD", PASSWORD)
    ws.apply()
    assert ws.values(table="orders") == [1]
