"""Files that a user's Playwright script downloads."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from urllib.parse import SplitResult, parse_qsl, unquote

from pydantic import Field, SecretStr, model_validator

from reconciler.errors import SourceError, UnreachableError
from reconciler.files import in_project
from reconciler.model import NO_STAMP, Stamp
from reconciler.options import Duration, Name, OneOrMany, require_extra
from reconciler.sources import Source, SourceContext, SourceOptions, browser_worker
from reconciler.sources.remote import NamedSource

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)
_START_SECONDS = 120


class BrowserOptions(SourceOptions):
    type: Literal["browser"]
    script: Name
    """A Python file that defines run(page, path, parameters)."""
    parameters: dict[Name, SecretStr] = Field(default_factory=dict)
    """Text for the script, by name. The values are kept out of messages."""
    timeout: Duration = Field(120, gt=0)
    """How long the script and its download may take, for each file."""
    chromium: Name | None = None
    """The browser's program. Default: chromium, chromium-browser or google-chrome on PATH."""
    arguments: OneOrMany[str] = ()
    """More flags for the browser."""
    sandbox: bool = True
    """Whether the browser uses its sandbox, which it cannot as root."""

    can_list: ClassVar[bool] = False
    downloads_to_list: ClassVar[bool] = True
    takes_many_clients: ClassVar[bool] = False
    can_remove: ClassVar[bool] = False

    @model_validator(mode="after")
    def _has_playwright(self) -> Self:
        require_extra("browser", "playwright")
        return self

    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        script, _, file = unquote(url.netloc + url.path).partition(".py/")
        if not file:
            raise ValueError("it has to name a script and a file, like browser:portal.py/orders.csv?user=ann.")
        parameters = dict(parse_qsl(url.query, keep_blank_values=True))
        return {"script": f"{script}.py"} | ({"parameters": parameters} if parameters else {}), file

    def location(self) -> str:
        return f"browser:{os.path.normpath(self.script)}/"

    def open(self, context: SourceContext) -> Source:
        return BrowserSource(self, context)


class _Worker:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="reconciler-"))
        self._process: asyncio.subprocess.Process | None = None

    async def start(self, project: Path, chromium: str) -> str:
        """Returns the program that Playwright is to launch.

        Playwright gives the browser a process group of its own, so a launcher notes which.
        """
        launcher, note = self._folder / "launch", shlex.quote(str(self._folder / "pid"))
        launcher.write_bytes(os.fsencode(f'#!/bin/sh\necho $$ > {note}\nexec {shlex.quote(chromium)} "$@"\n'))
        launcher.chmod(0o700)
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", browser_worker.__name__, self._folder),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            cwd=project,
            # The profile and its cookies go where they are removed even after a kill.
            env=os.environ | {"TMPDIR": str(self._folder)},
            start_new_session=True,
        )
        return str(launcher)

    async def ask(self, request: dict[str, Any], seconds: float) -> dict[str, str]:
        assert self._process
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        try:
            line = await asyncio.wait_for(self._process.stdout.readline(), seconds)
        except TimeoutError:
            return {"outcome": "late", "cause": f"no answer in {seconds:g}s"}
        answer: dict[str, str] = json.loads(line) if line else {"outcome": "failed", "cause": "its process ended"}
        return answer

    async def end(self) -> None:
        browser_worker.kill_browser(self._folder)
        if self._process:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await self._process.communicate(b"")
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)


class BrowserSource(NamedSource):
    def __init__(self, options: BrowserOptions, context: SourceContext) -> None:
        super().__init__(options.location(), context)
        self._options = options
        self._worker: _Worker | None = None
        self._refusal: UnreachableError | None = None
        # One file at a time: many sites end a session when its user logs in again.
        self._turn = asyncio.Lock()

    def _chromium(self) -> str:
        given = self._options.chromium
        if given and "/" in given:
            given = str(in_project(self.context.project, given))
        for program in (given,) if given else _PROGRAMS:
            if found := shutil.which(program):
                return os.path.abspath(found)
        raise UnreachableError(f"{given or 'chromium'} is not found.", "Install Chromium, or set chromium to its path.")

    async def _start(self) -> _Worker:
        options, project, chromium = self._options, self.context.project, self._chromium()
        script = in_project(project, options.script)
        if not os.path.isfile(script):
            raise UnreachableError(f'there is no script "{options.script}".', "Give its path from the project folder.")
        try:
            self._worker = _Worker()
            launcher = await self._worker.start(project, chromium)
        except OSError as error:
            raise UnreachableError(f"the browser cannot be started: {error.strerror}.", "Check TMPDIR.") from error
        settings = {
            "script": str(script),
            "parameters": {name: value.get_secret_value() for name, value in options.parameters.items()},
            "launch": {
                "executable_path": launcher,
                "args": [*_QUIET, *options.arguments],
                "chromium_sandbox": options.sandbox and os.geteuid() != 0,
            },
        }
        answer = await self._worker.ask(settings, _START_SECONDS)
        if answer["outcome"] == "unusable":
            raise UnreachableError(f"the script cannot be loaded: {answer['cause']}.", f"Correct {options.script}.")
        if answer["outcome"] != "ready":
            remedy = "Check chromium and arguments. Where its sandbox cannot work, set sandbox: false."
            raise UnreachableError(f"the browser did not start: {answer['cause']}.", remedy)
        return self._worker

    async def download(self, path: str, into: Path, known: str | None) -> Stamp | None:
        async with self._turn:
            if self._refusal:
                raise self._refusal
            try:
                worker = self._worker or await self._start()
                request = {"path": self.context.reveal(path), "into": str(into.absolute())}
                return self._stamp(await worker.ask(request, self._options.timeout))
            except BaseException as error:
                self._refusal = error if isinstance(error, UnreachableError) else None
                await self.close()
                raise

    def _stamp(self, answer: dict[str, str]) -> Stamp | None:
        match answer["outcome"]:
            case "saved":
                return NO_STAMP
            case "absent":
                return None
            case "late":
                message = f"the script gave no download within {self._options.timeout:g}s, and was ended."
                raise SourceError(message, "If the site is just slow, raise timeout.")
            case "refused":
                raise UnreachableError(f"the script was refused: {answer['cause']}.", "Check parameters.")
            case "unreachable":
                raise UnreachableError(f"the browser cannot connect: {answer['cause']}.", "Check that the site is up.")
        raise SourceError(f"the script failed: {answer['cause']}.", f"Check {self._options.script} against the site.")

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            await worker.end()
