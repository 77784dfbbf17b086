"""The settings of an FTP source."""

import codecs
from contextlib import suppress
from typing import Annotated, Any, Literal
from urllib.parse import SplitResult

from pydantic import Field, field_validator

from reconciler.options import Name
from reconciler.sources import Source, Surroundings
from reconciler.sources.servers import ServerOptions


class FtpOptions(ServerOptions):
    type: Literal["ftp"]
    username: Name = "anonymous"
    """The user to log in as."""
    tls: Literal["auto", "explicit", "implicit", "none"] = "auto"
    """How the connection is encrypted. `auto` is explicit TLS if the server offers it, and otherwise none."""
    ca_file: Name | None = None
    """A file of PEM certificates to trust in place of the usual ones. With it, TLS is required."""
    encoding: Name = "utf-8"
    """The encoding of the files' names."""
    connections: Annotated[int, Field(gt=0)] = 4
    """The most connections to open at once."""

    @field_validator("encoding")
    @classmethod
    def _suits_commands(cls, encoding: str) -> str:
        with suppress(LookupError):
            if "a/".encode(encoding) == b"a/":
                return codecs.lookup(encoding).name
        raise ValueError("this must be an encoding such as utf-8, latin-1 or cp932.")

    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        settings, file = super().settings_for(url)
        tls = {"ftps": {"tls": "implicit"}, "ftpes": {"tls": "explicit"}}
        return settings | tls.get(url.scheme, {}), file

    def open(self, surroundings: Surroundings) -> Source:
        from reconciler.sources.ftp.source import FtpSource

        return FtpSource(self, surroundings)
