"""Reads the form of Skyline's `POST /upload_data`: its file and its settings."""

import ast
import asyncio
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, closing, suppress
from typing import Any, BinaryIO

import orjson
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.extensions import extension_of, type_by_extension
from reconciler.formats.wrappers.chain import open_parts, unwrap
from reconciler.options import did_you_mean
from reconciler.sources.selection import Selection
from reconciler.uploads.settings import UploadSettings

_NAME = re.compile(r"(?!\.)[^/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_LONGEST_NAME = 200
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
LARGEST_INFO = 1 << 18
_ROOM_FOR_FIELDS = 2 * LARGEST_INFO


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
            while chunk := await asyncio.wait_for(anext(chunks, b""), limits.UPLOAD_SILENCE):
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
    name = name.strip()
    if not _NAME.fullmatch(name) or len(name.encode()) > _LONGEST_NAME:
        rule = f"up to {_LONGEST_NAME} bytes, with no slash and no dot first"
        raise Refusal(f"the name {phrases.quoted(name)} is not allowed. Give the file a name of {rule}.")
    if not Selection(["*"]).covers(name):
        raise Refusal(f'"{name}" is the name of an unfinished file.')
    return name


_ARCHIVES = {".tar.gz": "tar_gz", ".tgz": "tar_gz", ".zip": "zip", ".gz": "gz"}
_NOT_SETTINGS = ("key", "json_response", "info_file_in_archive", "debug", "submit")


def fields_in(form: FormData) -> dict[str, str]:
    return _settings_among({field: value for field, value in form.items() if isinstance(value, str)})


def info_in(form: FormData, name: str, content: BinaryIO) -> dict[str, Any]:
    """The settings of an info.json. One in the archive wins over one beside it."""
    layers = []
    if info := file_in(form, "info_file"):
        layers.append(_info(info.file))
    if _archive_of(name) in ("zip", "tar_gz") and str(form.get("info_file_in_archive")).lower() != "false":
        layers.append(_info_in_archive(name, content, required=is_true(form.get("info_file_in_archive"))))
    given = {setting: value for layer in layers for setting, value in _settings_among(layer).items()}
    is_dry = any(is_true(layer.get("dryrun")) for layer in (form, *layers))
    return given | {"dryrun": True} if is_dry else given


def _settings_among(given: Mapping[str, Any]) -> dict[str, Any]:
    trimmed = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    return {name: value for name, value in trimmed.items() if value not in ("", None) and name not in _NOT_SETTINGS}


def settings_from(given: Mapping[str, Any], name: str, content: BinaryIO) -> UploadSettings:
    """The file's name, or those of an archive's members, stand in for the `format` and `archive` that are not given."""
    archive = _archive_of(name)
    by_name = {"archive": archive, "format": given.get("format") or _format_of(name, content)}
    try:
        settings = UploadSettings.model_validate(by_name | dict(given))
    except ValidationError as error:
        raise Refusal(" ".join(map(_problem, error.errors()[:10]))) from None
    if settings.archive != archive:
        raise Refusal(f'archive is {settings.archive}, but the name "{name}" says {archive}.')
    return settings


def _archive_of(name: str) -> str:
    return next((kind for ending, kind in _ARCHIVES.items() if name.lower().endswith(ending)), "none")


def _format_of(name: str, content: BinaryIO) -> str:
    if _archive_of(name) not in ("zip", "tar_gz"):
        if kind := {"csv": "csv", "excel": "xlsx"}.get(type_by_extension(name) or ""):
            return "xls" if extension_of(name) == ".xls" else kind
        raise Refusal(f'the name "{name}" does not say what kind of file it is. Set format to csv, xlsx or xls.')
    found: set[str] = set()

    def note(member: str) -> bool:
        if Selection(["**"]).covers(member):
            found.add(extension_of(member)[1:])
        return False

    # No member is taken, which is a fault.
    with suppress(FileError):
        list(unwrap(content, name, None, note))
    content.seek(0)
    kinds = sorted(found & {"csv", "xlsx", "xls"})
    if len(kinds) > 1:
        raise Refusal(f"the archive has {' and '.join(kinds)} files. Set format to the kind that is to be loaded.")
    if not kinds:
        raise Refusal("the archive has no csv, xlsx or xls file.")
    return kinds[0]


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def _problem(error: Mapping[str, Any]) -> str:
    field = str(error["loc"][0])
    if error["type"] == "missing":
        return f"{field} is missing."
    if field in ("skip_rows", "header_row"):
        return f"{field} must be a whole number, from 0 to a million."
    if field == "columns_to_ignore":
        return f"{field} has no effect in Skyline, and is refused. Pick the others with columns_to_process."
    if error["type"] == "extra_forbidden":
        return f"{phrases.quoted(field)} is not a setting.{did_you_mean(field, list(UploadSettings.model_fields))}"
    return f"{field}: {error['msg'].removeprefix('Value error, ').removesuffix('.')}."


def _info(stream: BinaryIO) -> dict[str, Any]:
    if len(text := stream.read(LARGEST_INFO + 1)) > LARGEST_INFO:
        raise Refusal(f"info.json is larger than the limit of {phrases.size(LARGEST_INFO)}.")
    text = text.removeprefix(_BYTE_ORDER_MARK)
    try:
        info = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        try:
            # Skyline reads it as a Python literal, which may have None, single quotes and trailing commas.
            info = orjson.loads(orjson.dumps(ast.literal_eval(text.decode().strip())))
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            raise Refusal(f"info.json is not JSON: {error}.") from None
    if not isinstance(info, dict):
        raise Refusal("info.json must hold one object.")
    return info


def _info_in_archive(name: str, content: BinaryIO, *, required: bool) -> dict[str, Any]:
    takes = Selection(["**/*info.json"]).covers
    try:
        with closing(open_parts(content, name, None, takes)) as parts:
            found = [_info(part.stream) for _, part in zip(range(2), parts, strict=False) if part.member]
    except FileError as error:
        if error.setting != ("members",):
            raise Refusal(f"{name}: {error.message}") from None
        found = []
    finally:
        content.seek(0)
    if len(found) > 1 or (required and not found):
        raise Refusal(f"the archive has {'more than one' if found else 'no'} info.json.")
    return found[0] if found else {}
