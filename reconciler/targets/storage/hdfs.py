"""A folder in HDFS, through WebHDFS."""

import io
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlsplit

import httpx

from reconciler.concurrency import RetryPolicy
from reconciler.errors import RefusedError, TargetError, UnreachableError
from reconciler.net.addresses import authorization
from reconciler.net.connections import untrusted
from reconciler.targets.storage.base import NO_METADATA, HdfsSettings, Metadata, checked
from reconciler.targets.storage.name_nodes import NameNodeClient
from reconciler.targets.storage.remote import RemoteStorage

_OF_ONE_NAME = ("ParentNotDirectoryException", "InvalidPathException", "PathComponentTooLongException")

# Some releases' DataNodes decode a path twice. A file can still be renamed to such a name, and read by its inode.
_MISREAD = frozenset("%;+")

# WebHDFS has no umask of its own.
_UMASK = 0o022

_RETRIES = RetryPolicy(should_retry=lambda error: isinstance(error, httpx.TransportError))


class HdfsStorage(RemoteStorage):
    def __init__(self, url: str, settings: HdfsSettings, project: Path, name: str) -> None:
        parts = urlsplit(url)
        scheme = "https" if parts.scheme == "swebhdfs" else "http"
        places = [parts.netloc, *settings.other_name_nodes.replace(",", " ").split()]
        self._name_nodes = [f"{scheme}://{place}" for place in places]
        self._api = posixpath.join("/", settings.gateway_path, "webhdfs/v1")
        self._root = parts.path.strip("/")
        self._address = url
        self._settings = settings
        self._project = project
        self._made: set[str] = set()
        self._opened: NameNodeClient | None = None
        self.name = name

    @property
    def _client(self) -> NameNodeClient:
        if self._opened is None:
            settings, nodes = self._settings, [*map(httpx.URL, self._name_nodes)]
            login = authorization(settings.user, settings.password, None) if settings.password else {}
            verify = settings.tls_context(self._project, nodes[0].host)
            self._opened = NameNodeClient(nodes, login, timeout=settings.timeout, verify=verify, trust_env=False)
        return self._opened

    def in_background(self) -> AbstractContextManager["HdfsStorage"]:
        """A client has one watchdog, which takes any answer for progress."""
        return closing(HdfsStorage(self._address, self._settings, self._project, self.name))

    def _full(self, path: str) -> str:
        if ":" in path:
            raise RefusedError(f'HDFS allows no colon in a name, as "{path}" has.', "Rename the file, or exclude it.")
        return posixpath.normpath(posixpath.join("/", self._root, checked(path)))

    def _url(self, path: str, operation: str, **parameters: Any) -> httpx.URL:
        token, user = self._settings.delegation_token, None if self._settings.password else self._settings.user
        identity = {"delegation": token.get_secret_value()} if token else {"user.name": user}
        given = {key: value for key, value in identity.items() if value} | {"op": operation} | parameters
        return httpx.URL(self._name_nodes[0] + self._api + quote(self._full(path)), params=given)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            # A commit has several requests, and must not be rolled back between them for the sake of a stop.
            with self._client.watched(stoppable=False):
                yield
        except UnreachableError as error:
            raise TargetError(error.message, error.remedy) from None
        except (httpx.HTTPError, OSError) as error:
            if distrust := untrusted(self.name, error):
                raise TargetError(distrust.message, distrust.remedy) from None
            cause = "it did not answer in time" if isinstance(error, httpx.TimeoutException) else str(error).rstrip(".")
            remedy = "Check the host and the port, and that the DataNodes can be reached from here too."
            raise TargetError(f"cannot use {self.name}: {cause}.", remedy) from None
        except (ValueError, KeyError):
            raise TargetError(f"{self.name} does not answer as WebHDFS does.", "Check the port.") from None

    def _succeeded(self, response: httpx.Response, *expected: str) -> bool:
        """Returns False if the server reports an `expected` exception, and raises for any other."""
        if response.is_success:
            return True
        response.read()
        kind, message = "", f"{response.status_code} {response.reason_phrase}"
        with suppress(ValueError, KeyError):
            fault = response.json()["RemoteException"]
            kind, message = fault["exception"], fault["message"].partition("\n")[0].rstrip(".")
        if kind in expected:
            return False
        if kind in _OF_ONE_NAME:
            raise RefusedError(f"{self.name} refused the name: {message}.")
        remedy = "Check user, and any password, under storage." if response.status_code in (401, 403) else ""
        if kind == "StandbyException":
            remedy = "This NameNode is a standby. Name the others in other_name_nodes under storage."
        raise TargetError(f"cannot use {self.name}: {message}.", remedy)

    def _call(self, method: str, url: httpx.URL, *expected: str) -> Any:
        """Returns the reply's JSON, or None if the server reports an `expected` exception."""
        with self._translated():
            response = _RETRIES.call(self._client.request, method, url)
            return (response.json() if response.content else {}) if self._succeeded(response, *expected) else None

    def _confirmed(self, method: str, url: httpx.URL, *expected: str) -> bool:
        """Some operations answer 200 when they fail, so this reads the outcome from the body."""
        reply = self._call(method, url, *expected)
        with self._translated():
            return reply is not None and reply["boolean"] is True

    def _declined(self, doing: str) -> TargetError:
        return TargetError(f"{self.name} declined to {doing}.", "See the NameNode's log, and check user under storage.")

    def has(self, path: str) -> bool:
        return self._call("GET", self._url(path, "GETFILESTATUS"), "FileNotFoundException") is not None

    def list(self, folder: str) -> Mapping[str, int | None]:
        reply = self._call("GET", self._url(folder, "LISTSTATUS"), "FileNotFoundException")
        with self._translated():
            found = reply["FileStatuses"]["FileStatus"] if reply is not None else []
            return {f["pathSuffix"]: f["length"] if f["type"] == "FILE" else None for f in found if f["pathSuffix"]}

    def create(self, path: str, data: bytes) -> bool:
        # A file can be seen while it is written. A rename is atomic, and does not overwrite.
        draft = posixpath.join(posixpath.dirname(path), f".{os.urandom(8).hex()}.tmp")
        self.upload(draft, NO_METADATA, io.BytesIO(data))
        if self._confirmed("PUT", self._url(draft, "RENAME", destination=self._full(path))):
            return True
        self.delete(draft)
        if (found := self.read(path)) is None:
            raise self._declined(f'create "{path}"')
        return found == data

    def upload(self, path: str, metadata: Metadata, content: BinaryIO) -> None:
        if _MISREAD & {*self._full(path)}:
            raise RefusedError(
                f'WebHDFS cannot make a file at "{self._full(path)}".', "Choose a path without % ; or +."
            )

        def send() -> None:
            permission = f"{metadata.mode & ~_UMASK:o}"
            response = self._client.put(self._url(path, "CREATE", overwrite="true", permission=permission))
            if response.status_code != httpx.codes.TEMPORARY_REDIRECT:
                self._succeeded(response)
            content.seek(0)
            chunks = iter(partial(content.read, 1 << 20), b"")
            headers = {"Content-Type": "application/octet-stream"}
            response = self._client.put(response.headers["Location"], content=chunks, headers=headers)
            if self._succeeded(response) and response.status_code != httpx.codes.CREATED:
                raise self._declined(f'create "{path}"')

        with self._translated():
            _RETRIES.call(send)
        if metadata.mtime:
            self._call("PUT", self._url(path, "SETTIMES", modificationtime=int(metadata.mtime * 1000)))

    def download(self, path: str, write: Callable[[Any], object]) -> bool:
        url = self._url(path, "OPEN")
        with self._translated():
            if _MISREAD & {*self._full(path)}:
                if (reply := self._call("GET", self._url(path, "GETFILESTATUS"), "FileNotFoundException")) is None:
                    return False
                url = url.copy_with(path=f"{self._api}/.reserved/.inodes/{reply['FileStatus']['fileId']:d}")
            request = self._client.build_request("GET", url)
            send = partial(self._client.send, request, stream=True, follow_redirects=True)
            with closing(_RETRIES.call(send)) as response:
                if not self._succeeded(response, "FileNotFoundException"):
                    return False
                for data in response.iter_bytes():
                    write(data)
        return True

    def rename(self, old: str, new: str) -> None:
        if (folder := posixpath.dirname(new)) not in self._made:
            if not self._confirmed("PUT", self._url(folder, "MKDIRS")):
                raise self._declined(f'make the folder "{folder}"')
            self._made.add(folder)
        if self._renamed(old, new):
            return
        if self.has(old):
            # HttpFS does not overwrite. After a crash between these two steps, the next apply renames again.
            self.delete(new)
            if self._renamed(old, new):
                return
        # A request whose answer was lost is repeated, and then finds its work done.
        if self.has(old) or not self.has(new):
            raise self._declined(f'rename "{old}" to "{new}"')

    def _renamed(self, old: str, new: str) -> bool:
        url = self._url(old, "RENAME", destination=self._full(new), renameoptions="OVERWRITE")
        reply = self._call("PUT", url, "FileNotFoundException")
        # A NameNode that heeds `renameoptions` sends no body.
        return reply in ({}, {"boolean": True})

    def delete(self, path: str) -> None:
        if not self._confirmed("DELETE", self._url(path, "DELETE")) and self.has(path):
            raise self._declined(f'remove "{path}"')

    def prune(self, folder: str) -> None:
        self._made.clear()
        with suppress(TargetError):
            while folder and self._confirmed("DELETE", self._url(folder, "DELETE")):
                folder = posixpath.dirname(folder)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
            self._opened = None
