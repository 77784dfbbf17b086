"""What the send-only targets share. Each brings a `Sender`: how a file is spooled, and how the spool is sent."""

from __future__ import annotations

import hashlib
import re
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from reconciler.options import Duration, Name
from reconciler.targets import Target, TargetOptions
from reconciler.targets.sending.pacing import Pace
from reconciler.targets.sending.target import Sender, SendTarget

if TYPE_CHECKING:
    from reconciler.targets.sending.web import Endpoint

BatchSize = Annotated[int, Field(gt=0, le=1_000_000)]


class SendOptions(TargetOptions):
    timeout: Annotated[Duration, Field(gt=0, le=86400)] = 30
    """For how long the server may be silent."""
    retries: Annotated[int, Field(ge=0, le=100)] = 3
    """How often a send is tried again after a passing fault."""
    send_interval: Annotated[Duration, Field(le=86400)] = 0
    """The pause between two messages, requests or batches."""

    kind = "send"
    has_schema = False

    @abstractmethod
    def sender(self, project: Path, pace: Pace) -> Sender:
        """Called once there is something to send, so a plan does not wait for what it imports."""

    def record_file(self, project: Path, state: Path) -> Path:
        """Another address has been sent nothing yet. Hashed, since a URL may hold a secret."""
        return state / f"{self.type}-{hashlib.sha256(self.address(project).encode()).hexdigest()[:16]}.db"

    def open(self, project: Path, state: Path) -> Target:
        return SendTarget(self.record_file(project, state), self, project)


class HostOptions(SendOptions):
    host: Name
    """The server's name or IP address."""

    @field_validator("host")
    @classmethod
    def _is_a_host_alone(cls, host: str) -> str:
        if host.count(":") == 1 or not re.fullmatch(r"([\w-]{1,63}(\.|$))+|[0-9a-fA-F:.]+(%\w+)?", host):
            raise ValueError("this is just the host's name. The port has a key of its own.")
        return host


class LoginOptions(SendOptions):
    username: Name | None = None
    """The user to log in as."""
    password: SecretStr | None = None
    """That user's password."""
    ca_file: Name | None = None
    """A file of PEM certificates to trust in place of the usual ones."""

    @model_validator(mode="after")
    def _has_a_user(self) -> Self:
        if self.password and not self.username:
            raise ValueError("a password needs a username.")
        return self


class WebOptions(LoginOptions):
    url: Name
    """The server's address."""
    headers: dict[Name, SecretStr] = Field(default_factory=dict)
    """More headers for each request. Their values are treated as secrets."""
    token: SecretStr | None = None
    """A token to log in with, in place of a username."""

    @field_validator("url")
    @classmethod
    def _is_a_web_address(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("this must be an address that starts with https:// or http://.")
        if "@" in parts.netloc:
            raise ValueError("credentials go in username and password, not in the address.")
        return url

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        if self.token and self.username:
            raise ValueError("give either a token, or a username and a password.")
        return self

    def address(self, project: Path) -> str:
        url = urlsplit(self.url)
        return f"{self.type}:{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}?{url.query}"

    def endpoint(self, project: Path, pace: Pace, token_scheme: str = "Bearer") -> Endpoint:
        from reconciler.targets.sending.web import Endpoint

        return Endpoint(self, project, pace, token_scheme)
