"""A folder on Google Drive or a shared drive, read by a service account."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import SplitResult

import httpx
from pydantic import ConfigDict, SecretStr, StringConstraints, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from reconciler.concurrency import is_passing
from reconciler.errors import PassingError, SourceError, UnreachableError
from reconciler.model import Stamp
from reconciler.net import http
from reconciler.net.addresses import Endpoint
from reconciler.net.connections import retry_after
from reconciler.net.throttles import Throttle
from reconciler.options import Duration, Name
from reconciler.sources import Source, SourceContext, SourceOptions
from reconciler.sources.folders import DriveSource, Node
from reconciler.sources.remote import Once, save, vanished
from reconciler.sources.vendor_api import Answer, Api, Token, check_key, key_text, read, read_fault, retrying_step, sign

_SCOPE = "https://www.googleapis.com/auth/drive.readonly"
_NATIVE = "application/vnd.google-apps."
_FOLDER, _SHEET = f"{_NATIVE}folder", f"{_NATIVE}spreadsheet"
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_FIELDS = "nextPageToken,incompleteSearch,files(id,name,mimeType,size,createdTime,modifiedTime,md5Checksum,version)"
_EXTENSIONS = re.compile(r"(?:\.[A-Za-z][A-Za-z0-9]{0,7}){0,2}\Z")
_RATE_LIMITS = ("rateLimitExceeded", "userRateLimitExceeded")
_REMEDIES = {
    "accessNotConfigured": "Enable the Drive API in the service account's project.",
    "dailyLimitExceeded": "Raise the project's quota, or try again tomorrow.",
    "downloadQuotaExceeded": "Try again tomorrow.",
    "exportSizeLimitExceeded": "Drive exports at most 10 MB. Split the spreadsheet, or store it as a file.",
}


class GoogleDriveOptions(SourceOptions):
    type: Literal["google_drive"]
    folder_id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
    """The id that ends the URL of the folder or the shared drive."""
    key: SecretStr | None = None
    """The service account's JSON key, as text."""
    key_file: SecretStr | None = None
    """The path of that key, in place of its text."""
    impersonate: Name | None = None
    """The address of a user to act as, by domain-wide delegation."""
    api_url: Endpoint = "https://www.googleapis.com"
    """The address of the API."""
    token_url: Endpoint | None = None
    """The address that tokens come from. Default: the key's token_uri."""
    timeout: Duration = 60
    """For how long the server may be silent."""

    can_remove: ClassVar[bool] = False

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        check_key(self.key, self.key_file)
        return self

    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        found = re.fullmatch(r"/drive(?:/u/[0-9]+)?/folders/([A-Za-z0-9_-]+)/?", url.path)
        if not found:
            raise ValueError("a Drive URL has to be that of a folder, like https://drive.google.com/drive/folders/ID.")
        return {"folder_id": found[1], "key_file": "${env.GOOGLE_APPLICATION_CREDENTIALS}"}, ""

    def location(self) -> str:
        return f"gdrive://{self.folder_id}/"

    def open(self, context: SourceContext) -> Source:
        return GoogleDriveSource(self, context)


class _Key(Answer):
    client_email: str
    private_key: SecretStr
    private_key_id: str | None = None
    token_uri: Endpoint = "https://oauth2.googleapis.com/token"


class _Resource(Answer):
    model_config = ConfigDict(alias_generator=to_camel)


class _File(_Resource):
    id: str
    name: str
    mime_type: str
    size: int | None = None
    created_time: str = ""
    modified_time: str = ""
    md5_checksum: str | None = None
    version: str = ""
    trashed: bool = False
    drive_id: str | None = None


class _Page(_Resource):
    files: list[_File]
    next_page_token: str | None = None
    incomplete_search: bool = False


class _Cause(Answer):
    reason: str


class _Causes(Answer):
    errors: tuple[_Cause, ...] = ()


class _Fault(Answer):
    error: _Causes | None = None


class _RateLimitError(PassingError):
    pass


class _NoMemberError(SourceError):
    pass


class GoogleDriveSource(DriveSource):
    def __init__(self, options: GoogleDriveOptions, context: SourceContext) -> None:
        super().__init__(options.location(), options.folder_id, context)
        self._options = options
        credentials = "the service account's key, any delegation for impersonate, and this machine's clock"
        self._api = Api(f"{options.api_url}/drive/v3", options.timeout, self._sign_in, credentials)
        self._patiently = Throttle(lambda error: isinstance(error, _RateLimitError) and is_passing(error)).call
        self._corpus = Once(lambda: self._patiently(self._find_corpus))

    async def _sign_in(self) -> Token:
        options = self._options
        try:
            key = _Key.model_validate_json(key_text(self.context.project, options.key, options.key_file))
        except ValidationError:
            raise UnreachableError(
                "the key is not the JSON key of a service account.", "Create one in the Google Cloud console."
            ) from None
        claims = {"iss": key.client_email, "scope": _SCOPE, "aud": key.token_uri}
        if options.impersonate:
            claims["sub"] = options.impersonate
        assertion = sign(claims, 3600, key.private_key.get_secret_value(), "RS256", key.private_key_id)
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
        return await self._api.exchange(options.token_url or key.token_uri, form)

    async def _check(self, response: httpx.Response) -> None:
        if response.status_code in (403, 429):
            fault = (await read_fault(response, _Fault)).error
            reason = fault.errors[0].reason if fault and fault.errors else "forbidden"
            if reason in _RATE_LIMITS or response.status_code == 429:
                raise _RateLimitError("Drive's rate limit is reached.", "Try again later.", retry_after(response) or 1)
            remedy = _REMEDIES.get(reason, "Check that it is shared with the service account, downloads included.")
            kind = _NoMemberError if reason == "teamDriveMembershipRequired" else SourceError
            raise kind(f"Drive refused: {reason}.", remedy)
        self._api.check(response)

    async def _find_corpus(self) -> dict[str, str]:
        """Finds the drive to search, and checks the folder: a trashed or unshared folder would just seem empty."""
        query = {"supportsAllDrives": "true", "fields": "id,name,mimeType,trashed,driveId"}
        async with self._api.request("GET", f"/files/{self.top.id}", params=query) as response:
            if response.status_code != 404:
                await self._check(response)
                folder = await read(response, _File)
                if folder.mime_type == _FOLDER and not folder.trashed:
                    return {"corpora": "drive", "driveId": folder.drive_id} if folder.drive_id else {"corpora": "user"}
        raise UnreachableError(
            f"Drive shows no folder {self.top.id} to this account.",
            "Check folder_id, and share the folder with the key's client_email.",
        )

    async def _page(self, folder_id: str, token: str | None) -> _Page:
        try:
            return await self._patiently(self._page_in, await self._corpus.get(), folder_id, token)
        except _NoMemberError:
            # Only a member may search a shared drive. Others find a folder of it among their own files.
            self._corpus.made = {"corpora": "user"}
            return await self._patiently(self._page_in, self._corpus.made, folder_id, token)

    async def _page_in(self, corpus: dict[str, str], folder_id: str, token: str | None) -> _Page:
        query = corpus | {
            "q": f"'{folder_id}' in parents and trashed=false",
            "pageSize": "1000",
            "supportsAllDrives": "true",
            "includeItemsFromAllDrives": "true",
            "fields": _FIELDS,
        }
        async with self._api.request(
            "GET", "/files", params=query | ({"pageToken": token} if token else {})
        ) as response:
            await self._check(response)
            page = await read(response, _Page)
        if page.incomplete_search:
            raise SourceError("Drive listed only part of a folder.", "Try again later.")
        return page

    async def nodes(self, folder_id: str) -> dict[str, Node]:
        files: dict[str, _File] = {}
        token = None
        while True:
            page = await retrying_step(self._page, folder_id, token)
            files |= {file.id: file for file in page.files}
            if not (token := page.next_page_token):
                return _by_name(files.values())

    async def download(self, path: str, into: Path) -> None:
        await self._patiently(self._download, await self.file(path), into)

    async def _download(self, node: Node, into: Path) -> None:
        address = f"/files/{node.id}/export" if node.exported else f"/files/{node.id}"
        query = {"mimeType": _XLSX} if node.exported else {"alt": "media", "supportsAllDrives": "true"}
        async with self._api.request("GET", address, params=query) as response:
            if response.status_code == 404:
                raise vanished()
            await self._check(response)
            await save(http.body(response), into)

    async def close(self) -> None:
        await self._api.close()


def _by_name(files: Iterable[_File]) -> dict[str, Node]:
    """Where files share a name, the oldest keeps it, so that a new file changes no path. The rest get their ids."""
    nodes: dict[str, Node] = {}
    for file in sorted(files, key=lambda file: (file.created_time, file.id)):
        if node := _node(file):
            name = file.name.replace("/", "_") + (".xlsx" if node.exported else "")
            name = f"_{name}" if name in ("", ".", "..") else name
            while name in nodes:
                name = _EXTENSIONS.sub(rf"~{file.id}\g<0>", name, count=1)
            nodes[name] = node
    return nodes


def _node(file: _File) -> Node | None:
    """Returns None for Docs, Forms, shortcuts and the like, which hold no table."""
    if file.mime_type == _FOLDER:
        return Node(file.id, None)
    version = f"{file.id}:{file.version}:{file.modified_time}"
    if file.mime_type == _SHEET:
        return Node(file.id, Stamp(version, None), exported=True)
    if file.mime_type.startswith(_NATIVE):
        return None
    return Node(file.id, Stamp(f"md5:{file.md5_checksum}" if file.md5_checksum else version, file.size))
