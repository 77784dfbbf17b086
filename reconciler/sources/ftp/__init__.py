"""The `ftp` source."""

from typing import Any
from urllib.parse import SplitResult

from reconciler.sources import Source, SourceContext
from reconciler.sources.ftp.connections import FtpSettings
from reconciler.sources.ftp.source import FtpSource


class FtpOptions(FtpSettings):
    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        settings, file = super().settings_for(url)
        tls = {"ftps": {"tls": "implicit"}, "ftpes": {"tls": "explicit"}}
        return settings | tls.get(url.scheme, {}), file

    def open(self, context: SourceContext) -> Source:
        return FtpSource(self, context)
