"""An upload's settings, from its form fields and its info.json."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, BinaryIO

import orjson
from pydantic import ValidationError
from starlette.datastructures import FormData

from reconciler import phrases
from reconciler.errors import FileError
from reconciler.extensions import extension_of
from reconciler.formats import containers
from reconciler.options import did_you_mean
from reconciler.service.upload_requests import LARGEST_INFO, Refusal, file_in
from reconciler.sources.selection import Selection
from reconciler.sources.upload_settings import UploadSettings

_ARCHIVES = {".tar.gz": "tar_gz", ".tgz": "tar_gz", ".zip": "zip", ".gz": "gz"}
_NOT_SETTINGS = ("key", "json_response", "info_file_in_archive", "debug", "submit")


def settings_in(form: FormData, name: str, content: BinaryIO) -> UploadSettings:
    """An info.json wins over the fields, and one in the archive over one beside it."""
    archive = next((kind for ending, kind in _ARCHIVES.items() if name.lower().endswith(ending)), "none")
    layers: list[Mapping[str, Any]] = [{field: value for field, value in form.items() if isinstance(value, str)}]
    if info := file_in(form, "info_file"):
        layers.append(_info(info.file))
    if archive in ("zip", "tar_gz") and str(form.get("info_file_in_archive")).lower() != "false":
        layers.append(_info_in_archive(name, content, required=is_true(form.get("info_file_in_archive"))))
    given: dict[str, Any] = {"archive": archive}
    if (extension := extension_of(name)[1:]) in ("csv", "xlsx", "xls"):
        given["format"] = extension
    given |= {k: v for layer in layers for k, v in layer.items() if v not in ("", None) and k not in _NOT_SETTINGS}
    if any(is_true(layer.get("dryrun")) for layer in layers):
        given["dryrun"] = True
    try:
        settings = UploadSettings.model_validate(given)
    except ValidationError as error:
        raise Refusal(" ".join(map(_problem, error.errors()[:10]))) from None
    if settings.archive != archive:
        raise Refusal(f'archive is {settings.archive}, but the name "{name}" says {archive}.')
    return settings


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def _problem(error: Mapping[str, Any]) -> str:
    field = str(error["loc"][0])
    if error["type"] == "missing":
        return f"{field} is missing."
    if field == "columns_to_ignore":
        return f"{field} has no effect in Skyline, and is refused. Pick the others with columns_to_process."
    if error["type"] == "extra_forbidden":
        return f"{phrases.quoted(field)} is not a setting.{did_you_mean(field, list(UploadSettings.model_fields))}"
    return f"{field}: {error['msg'].removeprefix('Value error, ').removesuffix('.')}."


def _info(stream: BinaryIO) -> dict[str, Any]:
    if len(text := stream.read(LARGEST_INFO + 1)) > LARGEST_INFO:
        raise Refusal(f"info.json is larger than the limit of {phrases.size(LARGEST_INFO)}.")
    try:
        info = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise Refusal(f"info.json is not JSON: {error}.") from None
    if not isinstance(info, dict):
        raise Refusal("info.json must hold one object.")
    return info


def _info_in_archive(name: str, content: BinaryIO, *, required: bool) -> dict[str, Any]:
    takes = Selection(["**/*info.json"]).covers
    try:
        with closing(containers.parts_of(content, name, None, takes)) as parts:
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
