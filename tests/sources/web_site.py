"""A web server on loopback whose files the tests choose."""

import hashlib
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlsplit

from tests.sources.serving import Served, web_server


class Handler(BaseHTTPRequestHandler):
    """Also a proxy that answers by itself."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        site = self.server.site
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        site.requests.append(SimpleNamespace(method=self.command, target=self.path, headers=self.headers, body=body))
        path = unquote(urlsplit(self.path).path).removeprefix("/")
        if site.script:
            return site.script.pop(0)(self)
        if site.authorization not in (None, self.headers["Authorization"]):
            return self.reply(401)
        if path not in site.files:
            return self.reply(404)
        content, modified = site.files[path]
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        if self.headers["If-None-Match"] == etag:
            return self.reply(304)
        site.sent += self.command != "HEAD"
        validators = {"ETag": etag, "Last-Modified": formatdate(modified, usegmt=True)}
        return self.reply(200, content, {name: validators[name] for name in validators if name == site.validator})

    do_GET = do_HEAD = do_POST = do_CONNECT = answer

    def reply(self, status, content=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


class Site(Served):
    can_list = False
    path_of = staticmethod(quote)

    def __init__(self, address, validator):
        self.address, self.validator, self.has_stamps = address, validator, bool(validator)
        self.spec = {"type": "http", "url": address}
        self.files, self.requests, self.sent, self.authorization = {}, [], 0, None
        self.script = []
        """How to answer the next requests, in place of serving files."""
        self._modified = 1_600_000_000

    def put(self, path, content):
        """Each version is older than the one before, as after restoring a backup."""
        self._modified -= 10
        self.files[path] = content, self._modified

    def delete(self, path):
        del self.files[path]

    def downloads(self):
        return self.sent


@contextmanager
def serving(validator="ETag", tls=None):
    with web_server(Handler, tls) as server:
        server.site = Site(server.url, validator)
        yield server.site
