"""What the fakes of vendors' APIs share."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import serialization

from reconciler.net.http import Web
from tests.sources.serving import PASSWORD, Served, web_server


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")


class Reply(NamedTuple):
    status: int
    body: object = b""
    headers: dict | None = None


@contextmanager
def answering(answer):
    """The URL of a server that gives each request to a function, one at a time."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                reply = answer(Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body))
            content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(content), **(reply.headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    with web_server(Handler) as server:
        yield server.url


class FakeApi(Served):
    token_seconds = 3600

    def __init__(self):
        self.requests = []
        self.tokens = set()
        self.sent = 0
        self._interruptions = []

    def route(self, request):
        raise NotImplementedError

    def interrupt(self, when, reply, times=1):
        """`when` is a test of the request, or the end of its path. `reply` may be something to do first instead."""
        test = when if callable(when) else lambda request: request.path.endswith(when)
        self._interruptions += [(test, reply)] * times

    def answer(self, request):
        self.requests.append(request)
        for index, (test, reply) in enumerate(self._interruptions):
            if test(request):
                del self._interruptions[index]
                if isinstance(reply, Reply):
                    return reply
                reply()
                break
        return self.route(request)

    def grant(self):
        self.tokens.add(token := f"{PASSWORD}-token-{len(self.requests)}")
        return Reply(200, {"access_token": token, "expires_in": self.token_seconds, "token_type": "bearer"})

    def count(self, ending):
        return sum(request.path.endswith(ending) for request in self.requests)

    def downloads(self):
        return self.sent


def in_place_of_the_vendor(monkeypatch, fake):
    """`init` writes no api_url, so whatever would go to a vendor's address goes to the fake's."""
    request = Web.request

    def diverted(self, method, url, *arguments, **content):
        return request(self, method, re.sub("^https://[^/]+", fake.spec["api_url"], url), *arguments, **content)

    monkeypatch.setattr(Web, "request", diverted)


def pem(key):
    plain = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain).decode()


def listing_error(ws):
    return ws.apply("--allow-destroy", status=1).json["mappings"][0]["error"]
