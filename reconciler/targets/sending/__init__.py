"""What the send-only targets share. Each brings a `Sender`: how a file is spooled, and how the spool is sent."""

from __future__ import annotations

import builtins
import hashlib
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from reconciler.net.addresses import Host, WebAddress, check_login
from reconciler.net.tls import TlsOptions
from reconciler.options import Duration, Name
from reconciler.targets import Capabilities, Target, TargetOptions
from reconciler.targets.sending.pace import Pace
from reconciler.targets.sending.record import LocalRecord, Record
from reconciler.targets.sending.sql_record import SqlRecord
from reconciler.targets.sending.target import Sender, SendTarget
from reconciler.targets.sql.target import SqlTarget

if TYPE_CHECKING:
    from reconciler.targets.sending.web import WebClient

BatchSize = Annotated[int, Field(gt=0, le=1_000_000)]


class SendOptions(TargetOptions):
    timeout: Annotated[Duration, Field(gt=0, le=86400)] = 30
    """For how long the server may be silent."""
    retries: Annotated[int, Field(ge=0, le=100)] = 3
    """How often a send is tried again after a passing fault."""
    send_interval: Annotated[Duration, Field(le=86400)] = 0
    """The pause between two messages, requests or batches."""
    receipts: Name | None = None
    """A SQL target that keeps the record of what was sent, in place of state/sent."""

    capabilities = Capabilities(
        commit="at_least_once",
        is_database=False,
        has_schema=False,
        why_unshared="it takes files in order, and keeps no receipts that would stop a task from sending twice",
    )
    keeps_series: ClassVar[bool] = False
    """Whether the server makes points of rows, and so would take the columns that link tables for measurements."""

    @abstractmethod
    def sender(self, project: Path, pace: Pace) -> Sender:
        """Called once there is something to send, so a plan does not wait for what it imports."""

    @property
    def receipts_target(self) -> str | None:
        return self.receipts

    def _record_name(self, project: Path) -> str:
        """Another address has been sent nothing yet. Hashed, since a URL may hold a secret."""
        return hashlib.sha256(self.address(project).encode()).hexdigest()[:16]

    def receipts_file(self, project: Path, state: Path) -> Path:
        return state / f"{self.type}-{self._record_name(project)}.db"

    def open(self, project: Path, state: Path) -> Target:
        return self._open_with(LocalRecord(self.receipts_file(project, state)), project, state)

    def open_in(self, keeper: Target, project: Path, state: Path) -> Target:
        assert isinstance(keeper, SqlTarget)
        former = LocalRecord(self.receipts_file(project, state))
        return self._open_with(SqlRecord(keeper.database, self._record_name(project), former), project, state)

    @property
    def _target_class(self) -> builtins.type[SendTarget]:
        return SendTarget

    def _open_with(self, record: Record, project: Path, state: Path) -> Target:
        open_sender = partial(self._paced_sender, project)
        return self._target_class(record, state, open_sender, keeps_series=self.keeps_series)

    def _paced_sender(self, project: Path, check_stop: Callable[[], None]) -> Sender:
        return self.sender(project, Pace(self.retries, self.send_interval, check_stop))


class HostOptions(SendOptions):
    host: Host
    """The server's name or IP address."""


class LoginOptions(TlsOptions, SendOptions):
    username: Name | None = None
    """The user to log in as."""
    password: SecretStr | None = None
    """That user's password."""

    @model_validator(mode="after")
    def _has_a_user(self) -> Self:
        check_login(self.username, self.password)
        return self


class WebOptions(LoginOptions):
    url: WebAddress
    """The server's address."""
    headers: dict[Name, SecretStr] = Field(default_factory=dict)
    """More headers for each request. Their values are treated as secrets."""
    token: SecretStr | None = None
    """A token to log in with, in place of a username."""

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        check_login(self.username, self.password, self.token)
        return self

    def address(self, project: Path) -> str:
        url = urlsplit(self.url)
        return f"{self.type}:{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}?{url.query}"

    def client(self, project: Path, pace: Pace, token_scheme: str = "Bearer") -> WebClient:
        from reconciler.targets.sending.web import WebClient, WebSettings

        settings = WebSettings(self.url, self.headers, self.username, self.password, self.token, self.timeout, self)
        return WebClient(settings, project, pace, token_scheme)
