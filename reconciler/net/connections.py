"""The errors of a failed connection, and the certificates that TLS trusts."""

from __future__ import annotations

import os
import ssl
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.errors import NoConnectionError, PassingError, UnreachableError
from reconciler.version import __version__

if TYPE_CHECKING:
    import httpx

CLIENT_HEADERS = {"User-Agent": f"reconciler/{__version__}", "Accept-Encoding": "identity"}


def no_connection(host: str, error: BaseException) -> NoConnectionError:
    """Names the system's own reason, which libraries bury under theirs."""
    cause: BaseException | None = error
    reason = "it hung up, or speaks another protocol"
    while cause:
        if isinstance(cause, TimeoutError):
            reason = "it did not answer in time"
        if isinstance(cause, OSError) and cause.errno:
            reason = (
                os.strerror(cause.errno)
                if cause.errno > 0 and not isinstance(cause, ssl.SSLError)
                else f"{cause.strerror}"
            )
        if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) == "WRONG_VERSION_NUMBER":
            reason = "it does not start with TLS on that port"
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return NoConnectionError(
        f"cannot connect to {host}: {reason}.", "Check the host and the port, and that the server is up."
    )


def stalled() -> PassingError:
    return PassingError("the server stopped answering.", "If it is just slow, raise timeout.")


def connection_lost() -> PassingError:
    return PassingError("the connection was lost.", "Try again later.")


def untrusted(host: str, error: BaseException) -> UnreachableError | None:
    """Returns an error if the connection failed because of the host's certificate."""
    if "CERTIFICATE_VERIFY_FAILED" not in str(error):
        return None
    cause = str(error).partition("failed: ")[2].partition(" (")[0].rstrip(".")
    remedy = "If it is signed by a private authority or by itself, set ca_file."
    return UnreachableError(f"the certificate of {host} is not trusted: {cause}.", remedy)


def trusted_certificates(ca_file: Path | None) -> ssl.SSLContext:
    """The default certificates are certifi's, unless SSL_CERT_FILE or SSL_CERT_DIR names others."""
    import httpx

    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        raise UnreachableError(f"ca_file cannot be read as certificates: {error.strerror}.") from error


def retry_after(response: httpx.Response) -> float:
    asked = response.headers.get("Retry-After", "")
    if asked.isdecimal():
        return float(asked)
    until = header_time(response, "Retry-After")
    return max(0, (until - (header_time(response, "Date") or datetime.now(UTC))).total_seconds()) if until else 0


def header_time(response: httpx.Response, name: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(response.headers[name])
    except (KeyError, ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
