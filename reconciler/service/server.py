"""The web server of `run --listen`, which shares the loop's event loop."""

import asyncio
import ipaddress
import logging
import os
import re
import socket
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from reconciler.errors import UsageError
from reconciler.service.live_report import TOKEN_VARIABLE, LiveReport
from reconciler.service.loop import Loop
from reconciler.service.metrics import Monitoring
from reconciler.uploads.routes import UploadRoutes

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]*)):)?(?P<port>[0-9]{1,5})", re.ASCII)
_MOST_CONNECTIONS = 256
_GRACE_SECONDS = 5


def application(loop: Loop, *, is_loopback: bool, token: str | None) -> Starlette:
    monitoring, uploads = Monitoring(loop), UploadRoutes(loop)
    uploads.resume()
    return Starlette(
        routes=[
            Route("/", LiveReport(loop, is_loopback=is_loopback, token=token).page),
            Route("/healthz", monitoring.health),
            Route("/metrics", monitoring.metrics),
            Route("/upload_data", uploads.upload_data, methods=["GET", "POST"]),
            Route("/api", uploads.status),
        ]
    )


@asynccontextmanager
async def serving(loop: Loop, listen: str) -> AsyncIterator[None]:
    with _bound(listen) as listener, _logging_to(loop):
        host, port = listener.getsockname()[:2]
        is_loopback, token = ipaddress.ip_address(host).is_loopback, os.environ.get(TOKEN_VARIABLE) or None
        config = uvicorn.Config(
            application(loop, is_loopback=is_loopback, token=token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Uvicorn refuses the connection that reaches its limit.
            limit_concurrency=_MOST_CONNECTIONS + 1,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            while not (server.started or task.done()):
                await asyncio.sleep(0.01)
            if task.done():
                task.result()
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            caveat = "" if is_loopback or token else f" The live page is not served, since {TOKEN_VARIABLE} is not set."
            loop.log.event("info", "listening", f"Listening on {url}{caveat and '.'}{caveat}", url=url)
            yield
        finally:
            server.should_exit = True
            await task


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """They are the loop's."""
        yield


def _bound(listen: str) -> socket.socket:
    address = _ADDRESS.fullmatch(listen)
    if not address or int(address["port"]) > 65535:
        raise UsageError(f'--listen: "{listen}" is not an address.', "Write it like 8080, 0.0.0.0:8080 or [::1]:8080.")
    host = address["v6"] or address["host"] or "127.0.0.1"
    try:
        family, *_, place = min(socket.getaddrinfo(host, int(address["port"]), type=socket.SOCK_STREAM))
        return socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or "that is not a host's name").partition(" (")[0]
        raise UsageError(f'cannot listen on "{listen}": {cause}.', "Give --listen another address.") from error


@contextmanager
def _logging_to(loop: Loop) -> Generator[None, None, None]:
    """The libraries' errors join the loop's log. Their warnings are about clients, who have been told."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            loop.log.event("error", "server_error", loop.project.redact(self.format(record)))

    handler, loggers = Forward(logging.ERROR), [logging.getLogger(name) for name in ("uvicorn", "python_multipart")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
