"""What the `sftp` and `scp` sources share: their settings, the login, and the timeout of requests."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, parse_qsl

import asyncssh
from pydantic import SecretStr, field_validator

from reconciler.errors import UnreachableError
from reconciler.files import in_project
from reconciler.net.connections import connection_lost, no_connection, stalled
from reconciler.options import Name, OneOrMany
from reconciler.sources.servers import ServerOptions

T = TypeVar("T")

_USUAL_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
# The usual ones, with these first. asyncssh's own first choice sets up several ciphers for every packet.
_CIPHERS = "^aes256-gcm@openssh.com,aes128-gcm@openssh.com"


class SshOptions(ServerOptions):
    private_key: SecretStr | None = None
    """A private key's file, or its text. With no password and no key, the SSH agent and ~/.ssh are tried."""
    passphrase: SecretStr | None = None
    """The passphrase of an encrypted key."""
    known_hosts: Name | None = None
    """A file of trusted host keys. Default: OpenSSH's own files."""
    host_key: OneOrMany[str] = ()
    """The server's public key or its SHA256: fingerprint, to trust in place of `known_hosts`."""

    url_advice = (
        "For init, write settings in the URL: sftp://user:password@host/folder?host_key=SHA256:...&private_key=FILE."
    )

    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        settings, file = super().settings_for(url)
        # A fingerprint may have a + in it, which is not a space.
        query = dict(parse_qsl(url.query.replace("+", "%2B"), keep_blank_values=True))
        if not query.keys() <= {"host_key", "known_hosts", "private_key"}:
            raise ValueError("its query takes host_key, known_hosts and private_key. In a name, write ? as %3F.")
        return settings | query, file

    @field_validator("host_key")
    @classmethod
    def _are_keys(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        try:
            _public_keys(keys)
        except ValueError:
            raise ValueError('this must be a key like "ssh-ed25519 AAAA...", or "SHA256:...".') from None
        return keys


def _public_keys(keys: tuple[str, ...]) -> list[asyncssh.SSHKey]:
    return [asyncssh.import_public_key(key) for key in keys if not key.startswith("SHA256:")]


class _HostCheck(asyncssh.SSHClient):
    """asyncssh asks this about a host key that is not among the trusted keys."""

    def __init__(self, fingerprints: tuple[str, ...]) -> None:
        self._fingerprints = fingerprints
        self.offered: asyncssh.SSHKey | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.offered = key
        return key.get_fingerprint() in self._fingerprints


async def connect(options: SshOptions, project: Path) -> asyncssh.SSHClientConnection:
    check, port = _HostCheck(options.host_key), options.port or 22
    trusted, credentials = _trusted(options, project), _credentials(options, project)
    try:
        return await asyncssh.connect(
            options.host,
            port,
            username=options.username,
            client_factory=lambda: check,
            known_hosts=trusted,
            # A spec has to mean the same on every machine.
            config=None,
            connect_timeout=options.timeout,
            encryption_algs=_CIPHERS,
            **credentials,
        )
    except asyncssh.HostKeyNotVerifiable as error:
        raise _untrusted(options, check.offered, error) from error
    except asyncssh.PermissionDenied as error:
        raise UnreachableError(
            f'{options.host} refused the login of "{options.username}".', "Check username, and password or private_key."
        ) from error
    except asyncssh.KeyExchangeFailed as error:
        raise UnreachableError(
            f"{options.host} has no host key or cipher that is accepted here.",
            "Check that host_key or known_hosts has a key that the server still uses.",
        ) from error
    except (OSError, asyncssh.Error, UnicodeError) as error:
        raise no_connection(f"{options.host}:{port}", error) from error
    except ValueError:
        # The library's message may quote a credential.
        raise UnreachableError(
            "its username, password or keys cannot be used.", "Check them for stray characters, and check passphrase."
        ) from None


def _trusted(options: SshOptions, project: Path) -> Any:
    """Returns the trusted host keys. It never returns None, which would turn the check off."""
    if options.host_key:
        return _public_keys(options.host_key), [], []
    usual = [file for name in _USUAL_KNOWN_HOSTS if (file := Path(name).expanduser()).exists()]
    files = [in_project(project, options.known_hosts)] if options.known_hosts else usual
    try:
        return asyncssh.read_known_hosts([*map(str, files)]) if files else ([], [], [])
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "a line is not a host and its key"
        raise UnreachableError(f"known_hosts cannot be read: {cause}.", "Check it, or set host_key.") from error


def _credentials(options: SshOptions, project: Path) -> dict[str, Any]:
    passphrase = options.passphrase.get_secret_value() if options.passphrase else None
    if options.password is None and options.private_key is None:
        return {"passphrase": passphrase, "ignore_encrypted": True}
    keys = None
    if options.private_key:
        key = options.private_key.get_secret_value()
        try:
            text = key if "PRIVATE KEY" in key else in_project(project, key).read_bytes()
            keys = [asyncssh.import_private_key(text, passphrase)]
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            raise UnreachableError(f"private_key cannot be read: {cause}.", "Check it, and passphrase.") from error
    # Servers allow few attempts, which an agent's keys could use up.
    password = options.password.get_secret_value() if options.password else None
    return {"client_keys": keys, "password": password, "agent_path": None}


def _untrusted(options: SshOptions, key: asyncssh.SSHKey | None, error: asyncssh.Error) -> UnreachableError:
    if key is None:
        return UnreachableError(f"the key of {options.host} is not trusted: {error.reason}.", "Check known_hosts.")
    return UnreachableError(
        f"{options.host} has a key that is not among the trusted ones: {key.get_fingerprint()}.",
        "If its owner confirms that fingerprint, add this line to the source:\n"
        f"host_key: {key.export_public_key().decode().strip()}",
    )


@contextmanager
def broken_connections() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise stalled() from error
    except (OSError, EOFError, asyncssh.Error) as error:
        raise connection_lost() from error


class SharedTimeout:
    """Requests queue behind each other on one connection, so a request times out only if no other is answered."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last_answer = 0.0

    async def wait_for(self, request: Awaitable[T]) -> T:
        task = asyncio.ensure_future(request)
        try:
            while not (await asyncio.wait([task], timeout=self._seconds))[0]:
                if time.monotonic() - self._last_answer >= self._seconds:
                    raise TimeoutError
        finally:
            task.cancel()
        self._last_answer = time.monotonic()
        return task.result()
