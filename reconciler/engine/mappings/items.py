"""Reads item lists. One that cannot be read is an error, never an empty list."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from reconciler.concurrency import retrying
from reconciler.engine.open_target import OpenTarget
from reconciler.errors import ReconcilerError, SourceError
from reconciler.spec.item_lists import ItemList
from reconciler.spec.project import Project


async def read_items(items: ItemList, project: Project, open_target: Callable[[str], OpenTarget]) -> list[str]:
    """In order, without repeats, blanks and comments."""
    try:
        found = await _read(items, project, open_target)
    except ReconcilerError as error:
        raise SourceError(f"its item list cannot be read: {error.message}", error.remedy) from error
    return items.kept(found)


async def _read(items: ItemList, project: Project, open_target: Callable[[str], OpenTarget]) -> list[str]:
    if items.values is not None:
        return list(items.values)
    if items.query and items.target:
        database = open_target(items.target)
        rows = await database.call(database.target.select, items.query)
        return [items.separator.join("" if value is None else str(value) for value in row) for row in rows]
    if items.file:
        return items.read_file(project.folder)
    return items.parse(await (retrying(_download, items) if items.url else _run(items, project)))


async def _download(items: ItemList) -> bytes:
    from reconciler.net import http

    async with http.one_request("GET", items.url or "", items.timeout) as response:
        http.check(response, "the url")
        http.check_complete(response)
        return b"".join([data async for data in http.body(response)])


async def _run(items: ItemList, project: Project) -> bytes:
    arguments, pipe = items.arguments, asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *arguments,
            cwd=project.folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except OSError as error:
        remedy = "It runs in the project folder, without a shell."
        raise SourceError(f'"{arguments[0]}" cannot be run: {error.strerror}.', remedy) from error
    try:
        out, err = await asyncio.wait_for(process.communicate(), items.timeout)
    except BaseException as error:
        # Its children go too, since they would keep the pipes open.
        with suppress(ProcessLookupError):
            process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if isinstance(error, TimeoutError):
            raise SourceError("the command took too long.", "If it is just slow, raise timeout.") from None
        raise
    if process.returncode:
        said = err.decode(errors="replace").strip().rpartition("\n")[2]
        raise SourceError(f"the command ended with status {process.returncode}.", said)
    return out
