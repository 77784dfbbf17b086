"""The drift report as a page that is made on request."""

import asyncio
import time

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from reconciler.api import drift_async
from reconciler.errors import ReconcilerError
from reconciler.net.access import PRIVATE, is_same_secret, names_loopback, token_in
from reconciler.service.loop import Loop
from reconciler.views.drift_html import page

TOKEN_VARIABLE = "RECONCILER_TOKEN"

_FRESH_SECONDS = 5


class LiveReport:
    def __init__(self, loop: Loop, *, is_loopback: bool, token: str | None) -> None:
        self._loop = loop
        self._is_loopback = is_loopback
        self._token = token
        self._making = asyncio.Lock()
        self._latest = Response()
        self._stale_at = float("-inf")

    async def page(self, request: Request) -> Response:
        if refusal := self._refusal(request):
            return refusal
        # A report lists every source, so many readers share one.
        async with self._making:
            if time.monotonic() >= self._stale_at:
                self._latest = await asyncio.to_thread(self._make)
                self._stale_at = time.monotonic() + _FRESH_SECONDS
            return self._latest

    def _refusal(self, request: Request) -> Response | None:
        if self._is_loopback and not names_loopback(request.headers.get("host", "")):
            return PlainTextResponse("The report is served only under localhost or a loopback address.\n", 403)
        if not self._token:
            reason = f"Beyond loopback, the report is served only if {TOKEN_VARIABLE} is set.\n"
            return None if self._is_loopback else PlainTextResponse(reason, 403)
        if is_same_secret(token_in(request.headers.get("authorization", "")), self._token):
            return None
        challenge = {"WWW-Authenticate": 'Basic realm="reconciler", charset="UTF-8"'}
        return PlainTextResponse("Give the token as a bearer token, or as the password of any user.\n", 401, challenge)

    def _make(self) -> Response:
        loop, project = self._loop, self._loop.project
        try:
            drift = asyncio.run(drift_async(project, loop.options, runtime=loop.runtime))
        except ReconcilerError as error:
            return PlainTextResponse(f"There is no report, since {project.redact(str(error))}\n", 503, PRIVATE)
        return HTMLResponse(page(drift).encode("utf-8", "backslashreplace"), headers=PRIVATE)
