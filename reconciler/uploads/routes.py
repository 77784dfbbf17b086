"""Skyline's `/upload_data` and `/api?upload_status`, with Skyline's replies."""

import asyncio
import io
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO, Protocol

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response

from reconciler.engine.report import MappingReport
from reconciler.errors import ReconcilerError
from reconciler.net.access import PRIVATE, is_same_secret
from reconciler.spec.project import Project
from reconciler.uploads.form import (
    Refusal,
    check_name,
    fields_in,
    file_in,
    info_in,
    is_true,
    read_form,
    settings_from,
    too_large,
)
from reconciler.uploads.intake import Intake
from reconciler.uploads.preview import preview_of
from reconciler.uploads.source import UploadOptions
from reconciler.uploads.status import status_of
from reconciler.views import upload_html
from reconciler.views.logs import LoopLog

_WRONG_KEY = "the key is not valid for this namespace."


class RunLoop(Protocol):
    """What uploads need of the loop behind `reconciler run`."""

    project: Project
    log: LoopLog

    @property
    def reports(self) -> Mapping[str, MappingReport | None]:
        """The report of each running mapping's last turn."""

    def wake(self, source: str) -> None: ...


class UploadRoutes:
    def __init__(self, loop: RunLoop) -> None:
        self._loop = loop
        self._parsing = asyncio.Lock()
        """Requests that parse a whole file take turns, rather than every thread."""

    @property
    def _sources(self) -> dict[str, UploadOptions]:
        """Those of the mappings that are running, by the specs as they are now."""
        spec = self._loop.project.spec
        used = dict.fromkeys(spec.mappings[name].source for name in self._loop.reports)
        return {name: source for name in used if isinstance(source := spec.sources[name], UploadOptions)}

    def resume(self) -> None:
        """What arrived just before the last stop does not wait for a schedule."""
        for name, source in self._sources.items():
            source.uploads(self._loop.project.folder).remove_abandoned_drafts()
            self._loop.wake(name)

    async def upload_data(self, request: Request) -> Response:
        if not (sources := self._sources):
            return PlainTextResponse("Uploads are off: no running mapping has a source of type upload.\n", 404)
        max_size, as_page = max(source.max_size for source in sources.values()), _wants_page(request)
        if request.method != "POST":
            return _page(upload_html.form(max_size))
        form = FormData()
        try:
            form = await read_form(request, max_size)
            if "preview" in request.query_params:
                return _page(upload_html.preview(await self._preview(form, sources)))
            as_page = as_page and not is_true(form.get("json_response"))
            data = await self._receive(form, sources, is_from_form=as_page)
        except Refusal as refusal:
            refused = refusal
        except (ReconcilerError, OSError) as error:
            cause = self._loop.project.redact(str(error))
            self._loop.log.event("error", "upload_not_stored", f"An upload could not be stored: {cause}")
            refused = Refusal("the upload could not be stored. Send it again later.", 500)
        else:
            if as_page:
                return RedirectResponse(f".{data['upload_status_url']}", 303, PRIVATE)
            return JSONResponse({"status": {}, "data": data}, headers=PRIVATE)
        finally:
            await form.close()
        if as_page:
            return _page(upload_html.form(max_size, fields_in(form), refused.reason), refused.status)
        return _refused(refused, {"upload": "failed"})

    def _intake(self, namespace: object, allowed: dict[str, str], name: str, content: BinaryIO) -> Intake:
        if not isinstance(namespace, str) or namespace not in allowed:
            raise Refusal(_WRONG_KEY, 401)
        project, source = self._loop.project, self._sources[allowed[namespace]]
        if content.seek(0, io.SEEK_END) > source.max_size:
            raise too_large(source.max_size)
        content.seek(0)
        uploads = source.uploads(project.folder)
        return Intake(project, self._loop.reports, allowed[namespace], uploads, namespace, name, content)

    async def _preview(self, form: FormData, sources: dict[str, UploadOptions]) -> upload_html.Preview:
        allowed, name, content = _admitted(form, sources)
        info = await asyncio.to_thread(info_in, form, name, content)
        given = fields_in(form) | info
        intake = self._intake(given.get("parent_metric_namespace", next(iter(allowed))), allowed, name, content)
        async with self._parsing:
            preview = await asyncio.to_thread(preview_of, intake, given)
        if len(allowed) == 1:
            preview.suggested["parent_metric_namespace"] = intake.namespace
        preview.stated = info
        return preview

    async def _receive(
        self, form: FormData, sources: dict[str, UploadOptions], *, is_from_form: bool
    ) -> dict[str, str]:
        allowed, name, content = _admitted(form, sources)
        given = fields_in(form) | await asyncio.to_thread(info_in, form, name, content)
        settings = await asyncio.to_thread(settings_from, given, name, content)
        intake = self._intake(namespace := settings.parent_metric_namespace, allowed, name, content)
        async with self._parsing if is_from_form else nullcontext():
            upload, replaced = await asyncio.to_thread(intake.store, settings, is_from_form=is_from_form)
        self._loop.wake(intake.source)
        self._loop.log.event("info", "uploaded", f"Received {name} for {namespace}.", path=upload.path)
        if intake.warning:
            self._loop.log.event("warning", "upload_skips_rows", f"{name}: {intake.warning}", path=upload.path)
        for earlier in replaced:
            message = f"{name} takes the place of an upload that failed, which will not be loaded."
            self._loop.log.event("warning", "upload_replaced", message, path=earlier.path)
        info = file_in(form, "info_file")
        return {
            "upload": "successful",
            "upload_id": upload.id,
            "upload_id_key": upload.id,
            "upload_status_url": f"/api?upload_status&upload_id_key={upload.id}",
            "key": "***",
            "parent_metric_namespace": namespace,
            "data file": name,
            **({"info file": info.filename or ""} if info else {}),
            **({"warning": intake.warning} if intake.warning else {}),
            "feature maturity": "stable",
        }

    async def status(self, request: Request) -> Response:
        try:
            status = await self._status(request)
        except Refusal as refusal:
            if _wants_page(request):
                return _page(upload_html.no_status(refusal.reason), refusal.status)
            return _refused(refusal, {})
        if _wants_page(request):
            return _page(upload_html.status(status))
        return JSONResponse({"status": {}, "data": {"upload": status}}, headers=PRIVATE)

    async def _status(self, request: Request) -> dict[str, Any]:
        if "upload_status" not in request.query_params or not (key := request.query_params.get("upload_id_key")):
            raise Refusal("ask for /api?upload_status&upload_id_key=KEY.")
        project, reports = self._loop.project, self._loop.reports
        for name, source in self._sources.items():
            uploads = source.uploads(project.folder)
            if upload := await asyncio.to_thread(uploads.find, key):
                try:
                    async with self._parsing if upload.settings.get("dryrun") else nullcontext():
                        file = uploads.folder / upload.path
                        return await asyncio.to_thread(status_of, project, name, upload, file, reports)
                except (ReconcilerError, OSError) as error:
                    cause = project.redact(str(error))
                    self._loop.log.event("error", "server_error", f"An upload's status is unknown, since {cause}")
                    raise Refusal("the status cannot be read at the moment.", 503) from error
        raise Refusal("there is no such upload.", 404)


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _admitted(form: FormData, sources: Mapping[str, UploadOptions]) -> tuple[dict[str, str], str, BinaryIO]:
    """The source of each namespace that the key opens, and the file's name and content."""
    key = given.encode("utf-8", "replace") if isinstance(given := form.get("key"), str) else b""
    # Every key is compared, and nothing is unpacked for someone who has none.
    allowed = {
        namespace: name
        for name, source in sources.items()
        for namespace, secret in source.keys.items()
        if is_same_secret(key, secret.get_secret_value()) or is_same_secret(key.strip(), secret.get_secret_value())
    }
    if not allowed:
        raise Refusal(_WRONG_KEY, 401)
    if not (file := file_in(form, "data_file")):
        raise Refusal("data_file is missing.")
    return allowed, check_name(file.filename or ""), file.file


def _page(html: str, status: int = 200) -> Response:
    return HTMLResponse(html, status, PRIVATE | {"Content-Security-Policy": upload_html.policy()})


def _refused(refusal: Refusal, data: dict[str, str]) -> Response:
    if refusal.status in (401, 500):
        return PlainTextResponse(f"{refusal.reason}\n", refusal.status, PRIVATE)
    return JSONResponse({"status": {"error": refusal.reason}, "data": data}, refusal.status, PRIVATE)
