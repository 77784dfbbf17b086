"""What the clients of vendors' APIs share: short-lived tokens, and answers in JSON."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from reconciler.concurrency import retrying
from reconciler.errors import PassingError, SourceError, UnreachableError
from reconciler.files import in_project
from reconciler.net import http
from reconciler.options import require_extra
from reconciler.sources.remote import Once

T = TypeVar("T")

# A token is not sent so late that it might run out on its way.
_MARGIN_SECONDS = 60


class Answer(BaseModel):
    """The part of a JSON body that is of use."""

    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)


A = TypeVar("A", bound=Answer)


async def read(response: httpx.Response, shape: type[A]) -> A:
    try:
        return shape.model_validate_json(await response.aread())
    except ValidationError:
        raise SourceError(
            f"{response.url.host} did not answer as its API does.", "Check the source's addresses, and any proxy."
        ) from None


async def read_fault(response: httpx.Response, shape: type[A]) -> A:
    """Returns the shape's defaults if the body is something else, such as a gateway's error page."""
    try:
        return await read(response, shape)
    except SourceError:
        return shape()


async def retrying_step(call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Retries one step of many, and keeps callers from starting all of them again."""
    try:
        return await retrying(call, *arguments)
    except PassingError as error:
        kind = UnreachableError if isinstance(error, UnreachableError) else SourceError
        raise kind(error.message, error.remedy) from error


class Token(NamedTuple):
    value: SecretStr
    renew_at: float

    @classmethod
    def lasting(cls, seconds: float, value: str) -> "Token":
        # The wall clock, unlike the monotonic one, runs on while the machine sleeps.
        return cls(SecretStr(value), time.time() + seconds - min(_MARGIN_SECONDS, seconds / 2))


class _Grant(Answer):
    access_token: str
    expires_in: float = 3600


class _Refusal(Answer):
    error: str = Field("", pattern=r"^[a-z_]{0,40}$")
    """Only OAuth's code is shown, as a description may quote the request."""


class Api:
    """Sends a bearer token, and gets another when it runs out or is turned down."""

    def __init__(self, url: str, timeout: float, sign_in: Callable[[], Awaitable[Token]], credentials: str) -> None:
        """`credentials` names the settings to check when they are refused."""
        self._url, self._credentials = url, credentials
        self._web = http.Web(timeout)
        self._token = Once(sign_in)

    async def exchange(self, url: str, form: Mapping[str, str]) -> Token:
        """Gets a token from an OAuth 2.0 token endpoint."""
        async with self._web.request("POST", url, data=form) as response:
            if response.status_code in (400, 401, 403):
                code = (await read_fault(response, _Refusal)).error or response.status_code
                raise UnreachableError(
                    f"{response.url.host} refused the credentials: {code}.", f"Check {self._credentials}."
                )
            self.check(response)
            grant = await read(response, _Grant)
        return Token.lasting(grant.expires_in, grant.access_token)

    @asynccontextmanager
    async def request(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **content: Any
    ) -> AsyncIterator[httpx.Response]:
        if self._token.made and self._token.made.renew_at <= time.time():
            self._token.made = None
        for is_last in (False, True):
            token = await self._token.get()
            signed = {**(headers or {}), "Authorization": f"Bearer {token.value.get_secret_value()}"}
            async with self._web.request(method, self._url + path, signed, **content) as response:
                if response.status_code != 401 or is_last:
                    yield response
                    return
            # Of the requests that were refused together, only the first asks for another.
            if self._token.made is token:
                self._token.made = None

    def check(self, response: httpx.Response) -> None:
        try:
            http.check(response, self._credentials)
        except SourceError as error:
            if error.remedy:
                raise
            raise SourceError(error.message, "Check the source's addresses.") from None

    async def close(self) -> None:
        await self._web.close()


def check_key(key: SecretStr | None, key_file: SecretStr | None) -> None:
    """Raises unless a source with these settings can sign its tokens."""
    require_extra("cloud", "jwt")
    if (key is None) == (key_file is None):
        raise ValueError("give either key or key_file.")


def key_text(project: Path, key: SecretStr | None, key_file: SecretStr | None) -> str:
    """The file's name is a secret too, since a key is easily put in the wrong one of the two settings."""
    if key_file is None:
        return key.get_secret_value() if key else ""
    try:
        return in_project(project, key_file.get_secret_value()).read_text("utf-8-sig", "replace")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not a path"
        raise UnreachableError(
            f"key_file cannot be read: {reason}.", "Give its path from the project folder."
        ) from None


def sign(claims: Mapping[str, Any], seconds: int, key: str, algorithm: str, key_id: str | None) -> str:
    """Returns a JWT that is valid for this many seconds."""
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm

    # Vendors refuse a token from the future, which a clock that runs ahead would make.
    start = int(time.time()) - 30
    try:
        return jwt.encode(
            {**claims, "iat": start, "exp": start + seconds}, key, algorithm, {"kid": key_id} if key_id else None
        )
    except (jwt.PyJWTError, UnsupportedAlgorithm, ValueError, TypeError, AttributeError):
        raise UnreachableError(
            f"the key is not a private key for {algorithm}.", "Use the key as it was downloaded, with its line breaks."
        ) from None
