"""Follows a page of the manual as a reader would.

A block is saved as a file if the sentence before it ends like "as `specs/main.yaml`:". A block of `sh` is run, and
a block of another kind right after it is what it has to print.
"""

import io
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from reconciler import cli
from tests.manual import FENCED, read

_SAVED_AS = re.compile(r"\bas\s+`([\w./-]+)`:\s*\Z")
_VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z (?=info)|new file, [\d.]+ k?B")
"""The log's times, and sizes, which depend on what compressed or encrypted a file."""


def _saved_as(block):
    found = _SAVED_AS.search(block.string[: block.start()][-200:])
    return found and found[1]


def saved_blocks(page):
    return [block[2] for block in FENCED.finditer(read(page)) if _saved_as(block)]


class Reader:
    """Has a project folder and a shell. reconciler's own commands run in this process, which is much quicker."""

    def __init__(self, ws, monkeypatch):
        self._ws, self._monkeypatch, self._status = ws, monkeypatch, 0
        ws.inbox.rmdir()
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def follow(self, page, *, deliveries=None, instead=None):
        """`deliveries` has what the sender does as each heading is reached, and `instead` the text to replace."""
        text, deliveries, instead = read(page), dict(deliveries or {}), instead or {}
        blocks, end, printed = list(FENCED.finditer(text)), 0, {}
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            for heading in re.findall(r"^#+ (.+)", text[end : block.start()], re.MULTILINE):
                deliveries.pop(heading, lambda: None)()
            end, body = block.end(), block[2]
            for shown, own in instead.items():
                assert shown in text
                body = body.replace(shown, own)
            if path := _saved_as(block):
                file = self._ws.folder / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(body, encoding="utf-8")
            elif block[1] == "sh":
                output = self._run(body)
                if following and following[1] != "sh" and not text[end : following.start()].strip():
                    printed[following] = output
                else:
                    assert self._status == 0, f"{body}{output}"
        assert not deliveries, "the page has no such heading"
        _compare(page, printed)

    def _run(self, script):
        output = ""
        for part in filter(str.strip, re.split(r"^(reconciler .+)", script, flags=re.MULTILINE)):
            output += self._command(part) if part.startswith("reconciler ") else self._shell(part, output)
        return "".join(f"{line.rstrip()}\n" for line in output.rstrip().splitlines())

    def _command(self, line):
        # A reader takes longer to type than a fresh file takes to settle.
        now = time.time()
        for path in self._ws.files():
            if (changed := (self._ws.inbox / path).stat().st_mtime) > now - 60:
                os.utime(self._ws.inbox / path, (changed - 60, changed - 60))
        # Errors are among the other lines, as on a terminal.
        screen = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
        with redirect_stdout(screen), redirect_stderr(screen):
            self._status = cli.run(["-C", str(self._ws.folder), *shlex.split(line, comments=True)[1:]])
        return screen.buffer.getvalue().decode()

    def _shell(self, script, so_far):
        script = f"{script.replace('$?', str(self._status))}\nprintf '\\0'; env -0"
        done = subprocess.run(["sh", "-ec", script], cwd=self._ws.folder, capture_output=True, text=True)
        assert done.returncode == 0, so_far + done.stderr
        output, *environment, _ = done.stdout.split("\0")
        for name, _, value in (entry.partition("=") for entry in environment):
            if f"export {name}=" in script:
                self._monkeypatch.setenv(name, value)
        self._status = 0
        return output


def _compare(page, printed):
    differing = {block: out for block, out in printed.items() if _VARYING.sub("", out) != _VARYING.sub("", block[2])}
    if differing and os.environ.get("RENEW_MANUAL"):
        text = read(page)
        for block, output in reversed(differing.items()):
            text = text[: block.start(2)] + output + text[block.end(2) :]
        page.write_text(text, encoding="utf-8")
    assert printed
    assert [*differing.values()] == [block[2] for block in differing], "RENEW_MANUAL=1 writes this into the page"
