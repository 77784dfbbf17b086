"""The program that runs a user's Playwright script, since only a process can be ended whatever it is doing.

It is sent one line of JSON with the settings and one for each file, and answers each with one.
"""

import json
import os
import queue
import re
import runpy
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playwright.sync_api import Browser, BrowserContext

_NO_CONNECTION = re.compile(r"net::ERR_(CONNECTION_REFUSED|NAME_NOT_RESOLVED|ADDRESS_UNREACHABLE|CERT_\w+|PROXY_\w+)")


def kill_browser(folder: Path) -> None:
    with suppress(OSError, ValueError):
        os.killpg(int((folder / "pid").read_text()), signal.SIGKILL)


def _spellings(character: str) -> str:
    """Returns a pattern that matches the text as it is, in a URL or a form, and within quotes."""
    in_url = "".join(f"%{byte:02X}" for byte in character.encode("utf-8", "replace"))
    quoted = (json.dumps(character)[1:-1], repr(character)[1:-1], character.replace("'", r"\'"))
    spellings = dict.fromkeys((in_url, *quoted, character.replace(" ", "+"), character))
    return f"(?:{'|'.join(map(re.escape, spellings))})"


def _cause(error: BaseException, script: str, secrets: Iterable[str]) -> str:
    """Describes the error in one line, without the secrets and queries that Playwright's errors quote."""
    text = str(error)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub("".join(map(_spellings, secret)), "***", text, flags=re.IGNORECASE)
    text = re.sub(r"(https?://[^\s?#]*)[?#]\S*", r"\1", text.strip().partition("\n")[0])[:120].rstrip(".")
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script]
    return type(error).__name__ + (f" at line {lines[-1]}" if lines else "") + (f": {text}" if text else "")


def _drive(context: "BrowserContext", run: Any, request: dict[str, str], parameters: dict[str, str]) -> str:
    from playwright.sync_api import Download, Error

    downloads: list[Download] = []
    context.on("page", lambda page: page.on("download", lambda download: downloads.append(download)))
    try:
        result = run(context.new_page(), request["path"], dict(parameters))
    except Error as error:
        # Playwright takes going straight to a file for a failed navigation.
        if "Download is starting" not in error.message:
            raise
        result = None
    if result is False:
        return "absent"
    while not (downloads or isinstance(result, Download)):
        # Events arrive only while Playwright itself waits.
        (context.pages[0] if context.pages else context.new_page()).wait_for_timeout(20)
    (result if isinstance(result, Download) else downloads[-1]).save_as(request["into"])
    return "saved"


def _attempt(browser: "Browser", run: Any, request: dict[str, str], settings: dict[str, Any]) -> dict[str, str]:
    try:
        with browser.new_context(accept_downloads=True) as context:
            return {"outcome": _drive(context, run, request, settings["parameters"])}
    except (Exception, SystemExit) as error:
        outcome = "unreachable" if _NO_CONNECTION.search(str(error)) else "failed"
        cause = _cause(error, settings["script"], settings["parameters"].values())
        return {"outcome": "refused" if isinstance(error, PermissionError) else outcome, "cause": cause}


def _load(script: str) -> Any:
    sys.path.insert(0, os.path.dirname(script))
    run = runpy.run_path(script).get("run")
    if not callable(run):
        raise NameError("it defines no run(page, path, parameters)")
    return run


def _work(folder: Path) -> None:
    from playwright.sync_api import sync_playwright

    # The pipes are moved aside, out of the way of whatever the script prints or reads.
    incoming, outgoing = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.umask(0o077)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(json.loads(line))
        # Its parent was killed, and cannot clean up.
        kill_browser(folder)
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    settings, failure = requests.get(), "unusable"
    try:
        run, failure = _load(settings["script"]), "failed"
        browser = sync_playwright().start().chromium.launch(**settings["launch"])
    except (Exception, SystemExit) as error:
        cause = _cause(error, settings["script"], settings["parameters"].values())
        print(json.dumps({"outcome": failure, "cause": cause}), file=outgoing)
        # Whoever started this process ends it, along with all that it has started.
        threading.Event().wait()
    print(json.dumps({"outcome": "ready"}), file=outgoing)
    while True:
        print(json.dumps(_attempt(browser, run, requests.get(), settings)), file=outgoing)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
