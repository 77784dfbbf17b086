"""Reads the form of Skyline's `POST /upload_data`, within a limit."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from reconciler import phrases
from reconciler.sources.selection import Selection

_NAME = re.compile(r"[\w-][\w.-]{0,199}", re.ASCII)
LARGEST_INFO = 1 << 18
_ROOM_FOR_FIELDS = 2 * LARGEST_INFO
_SILENT_SECONDS = 60


class Refusal(Exception):
    def __init__(self, reason: str, status: int = 400) -> None:
        self.reason = reason
        self.status = status


def too_large(max_size: int) -> Refusal:
    return Refusal(f"the upload is larger than the limit of {phrases.size(max_size)}.", 413)


async def read_form(request: Request, max_size: int) -> FormData:
    """Files are spooled to disk. The caller closes it."""
    most = max_size + _ROOM_FOR_FIELDS
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal("send it as multipart/form-data, as curl -F does.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large(max_size)

    async def limited() -> AsyncGenerator[bytes, None]:
        size = 0
        async with aclosing(request.stream()) as chunks:
            while chunk := await asyncio.wait_for(anext(chunks, b""), _SILENT_SECONDS):
                if (size := size + len(chunk)) > most:
                    raise too_large(max_size)
                yield chunk

    try:
        async with aclosing(limited()) as body:
            return await _WholeForm(request.headers, body, max_files=2, max_fields=40, max_part_size=1 << 16).parse()
    except MultiPartException as error:
        raise Refusal(f"the form cannot be read: {error.message}") from None
    except (ClientDisconnect, TimeoutError):
        raise Refusal("the upload broke off.", 408) from None


class _WholeForm(MultiPartParser):
    """The library takes a body that stops short, which could lack its `dryrun`."""

    _has_ended = False

    def on_end(self) -> None:
        self._has_ended = True

    async def parse(self) -> FormData:
        form = await super().parse()
        if not self._has_ended:
            for file in self._files_to_close_on_error:
                file.close()
            raise MultiPartException("It has no closing boundary.")
        return form


def file_in(form: FormData, field: str) -> UploadFile | None:
    """A browser sends a nameless file for an input that was left empty."""
    files = [file for file in form.getlist(field) if file != "" and getattr(file, "filename", True)]
    if len(files) > 1 or (files and not isinstance(files[0], UploadFile)):
        raise Refusal(f"{field} must be one file, as in curl -F {field}=@PATH.")
    return next((file for file in files if isinstance(file, UploadFile)), None)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        rule = "up to 200 letters, digits, _, - and dots, and no dot first"
        raise Refusal(f"the name {phrases.quoted(name)} is not allowed. A name has {rule}.")
    if not Selection(["*"]).covers(name):
        raise Refusal(f'"{name}" is the name of an unfinished file.')
    return name
