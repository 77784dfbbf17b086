"""Apple's sales and finance reports. A mapping's `files` are their dates, such as `2024-01-31.tsv.gz`."""

import gzip
import re
import time
from pathlib import Path
from typing import Any, ClassVar, Literal, Self
from urllib.parse import SplitResult, parse_qsl

import httpx
from pydantic import SecretStr, model_validator

from reconciler.errors import SourceError, UnreachableError
from reconciler.model import NO_STAMP, Stamp
from reconciler.net import http
from reconciler.net.addresses import Endpoint
from reconciler.options import Duration, Name, did_you_mean
from reconciler.overrides import FileOverrides, Overrides
from reconciler.sources import Source, SourceContext, SourceOptions
from reconciler.sources.remote import DownloadFile, NamedSource, not_saved, save
from reconciler.sources.vendor_api import Answer, Api, Token, check_key, key_text, read_fault, sign

_PATH = re.compile(r"([0-9]{4}(?:-[0-9]{2}){0,2})\.tsv\.gz")
_FILTERS = {
    "vendorNumber": "vendor_number",
    "reportType": "report_type",
    "reportSubType": "report_subtype",
    "frequency": "frequency",
    "version": "version",
    "regionCode": "region_code",
}
# Apple allows 20 minutes, by its own clock.
_TOKEN_SECONDS = 15 * 60
# The allowance is that of a rolling hour, so some of it may be back soon.
_REST_SECONDS = 60
_TOTAL_ROWS = "^Total_Rows"
_GZIP = b"\x1f\x8b"
_HAS_HEADER_CHECKSUM = 2


class AppStoreConnectOptions(SourceOptions):
    type: Literal["app_store_connect"]
    issuer_id: Name
    """The issuer id of a team API key."""
    key_id: Name
    """That key's id."""
    key: SecretStr | None = None
    """The text of the .p8 private key."""
    key_file: SecretStr | None = None
    """The path of that key, in place of its text."""
    vendor_number: Name
    """The vendor number, as Payments and Financial Reports shows it."""
    report: Literal["sales", "finance"] = "sales"
    """Which kind of report to download."""
    report_type: Name | None = None
    """Apple's reportType. Default: SALES, or FINANCIAL for finance."""
    report_subtype: Name = "SUMMARY"
    """For sales: Apple's reportSubType."""
    frequency: Literal["DAILY", "WEEKLY", "MONTHLY", "YEARLY"] = "DAILY"
    """For sales: the period that each report covers."""
    version: Name | None = None
    """For sales: the version of the report's layout, such as 1_0."""
    region_code: Name = "ZZ"
    """For finance: the region. ZZ is all regions."""
    api_url: Endpoint = "https://api.appstoreconnect.apple.com"
    """The address of the API."""
    timeout: Duration = 60
    """For how long the server may be silent."""

    can_list: ClassVar[bool] = False
    downloads_to_list: ClassVar[bool] = True
    can_remove: ClassVar[bool] = False

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        check_key(self.key, self.key_file)
        for name in ("region_code",) if self.report == "sales" else ("report_subtype", "frequency", "version"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} does not apply to report: {self.report}.")
        return self

    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        found = re.fullmatch(r"/v1/(sales|finance)Reports", url.path)
        asked = {name.removeprefix("filter[").removesuffix("]"): value for name, value in parse_qsl(url.query)}
        file = f"{asked.pop('reportDate', '')}.tsv.gz"
        if not (found and "vendorNumber" in asked and _PATH.fullmatch(file)):
            raise ValueError(
                "it has to be that of one report, like https://api.appstoreconnect.apple.com/v1/salesReports"
                "?filter[vendorNumber]=85000000&filter[reportDate]=2024-01-31."
            )
        if unknown := sorted(asked.keys() - _FILTERS.keys()):
            raise ValueError(f'"{unknown[0]}" is not a filter of reports.{did_you_mean(unknown[0], [*_FILTERS])}')
        credentials = {key: f"${{env.APP_STORE_CONNECT_{key.upper()}}}" for key in ("issuer_id", "key_id", "key_file")}
        return credentials | {"report": found[1]} | {_FILTERS[name]: value for name, value in asked.items()}, file

    def filters(self) -> dict[str, str]:
        if self.report == "finance":
            own = {"reportType": self.report_type or "FINANCIAL", "regionCode": self.region_code}
        else:
            own = {"reportType": self.report_type or "SALES", "reportSubType": self.report_subtype}
            own |= {"frequency": self.frequency} | ({"version": self.version} if self.version else {})
        return {"vendorNumber": self.vendor_number} | own

    def location(self) -> str:
        return f"appstoreconnect://{self.report}/{'/'.join(self.filters().values())}/"

    def file_overrides(self, project: Path, mapping: Any, target: Any) -> FileOverrides | None:
        is_table = not mapping.tables and (mapping.format is None or mapping.format.type == "csv")
        return _Trailer(mapping) if is_table and self.filters()["reportType"] == "FINANCIAL" else None

    def open(self, context: SourceContext) -> Source:
        return AppStoreConnectSource(self, context)


class _Trailer(FileOverrides):
    """A financial report counts its rows in a line that more totals, or a second table, follow.

    These settings are no part of the recipe, so what an earlier release loaded is not loaded again.
    """

    keys = ()
    in_recipe = False

    def __init__(self, mapping: Any) -> None:
        settings: dict[str, Any] = {}
        if not (mapping.format and (mapping.format.stop_at or mapping.format.skip_footer)):
            settings["format"] = {"type": "csv", "stop_at": _TOTAL_ROWS, "footer_pattern": _TOTAL_ROWS}
        if not (mapping.checks and mapping.checks.control):
            settings["checks"] = {"control": {"line": rf"{_TOTAL_ROWS}[\s:]+(?P<rows>[\d,]+)", "may_be_empty": True}}
        self._overrides = Overrides(for_parsing=settings)

    def of(self, path: str) -> Overrides:
        return self._overrides


class _Cause(Answer):
    code: str = ""
    detail: str = ""


class _Fault(Answer):
    errors: tuple[_Cause, ...] = ()


class AppStoreConnectSource(NamedSource):
    def __init__(self, options: AppStoreConnectOptions, context: SourceContext) -> None:
        super().__init__(options.location(), context)
        self._options = options
        credentials = "issuer_id, key_id, the key, and this machine's clock"
        self._api = Api(f"{options.api_url}/v1", options.timeout, self._sign_in, credentials)
        self._rest_until = 0.0

    async def _sign_in(self) -> Token:
        options = self._options
        key = key_text(self.context.project, options.key, options.key_file)
        claims = {"iss": options.issuer_id, "aud": "appstoreconnect-v1"}
        return Token.lasting(_TOKEN_SECONDS, sign(claims, _TOKEN_SECONDS, key, "ES256", options.key_id))

    async def download(self, path: str, into: Path, known: str | None) -> Stamp | None:
        named = _PATH.fullmatch(self.context.reveal(path))
        if not named:
            raise SourceError("it does not name a report.", "Write 2024-01-31.tsv.gz, 2024-01.tsv.gz or 2024.tsv.gz.")
        if time.monotonic() < self._rest_until:
            raise SourceError("this hour's requests to Apple are used up.", "Try again later, or name fewer dates.")
        filters = self._options.filters() | {"reportDate": named[1]}
        query = {f"filter[{name}]": value for name, value in filters.items()}
        accept = {"Accept": "application/a-gzip, application/json"}
        async with self._api.request("GET", f"/{self._options.report}Reports", accept, params=query) as response:
            if re.search(r"user-hour-rem:\s*0\b", response.headers.get("X-Rate-Limit", "")):
                self._rest_until = time.monotonic() + _REST_SECONDS
            if response.status_code in (400, 403, 404, 410):
                return await _without_report(response, into)
            self._api.check(response)
            await save(http.body(response), into)
        _clear_gzip_time(into)
        return NO_STAMP

    async def close(self) -> None:
        await self._api.close()


async def _without_report(response: httpx.Response, into: Path) -> Stamp | None:
    cause = next(iter((await read_fault(response, _Fault)).errors), _Cause())
    status, detail = response.status_code, " ".join(cause.detail.split())
    if status == 404 and "no sales" in detail.lower():
        with DownloadFile(into) as stream:
            stream.write(gzip.compress(b"", mtime=0))
        return NO_STAMP
    if status == 410 or (status == 404 and re.search(r"not (yet )?available", detail, re.IGNORECASE)):
        return None
    message = f"Apple answered {status}: {detail[:120].rstrip('.') or 'no reason given'}."
    if status == 403:
        raise UnreachableError(message, "Check vendor_number, and that the key's role may read these reports.")
    if re.search(r"(?<![a-z])(report)?date", f"{cause.code} {detail}", re.IGNORECASE):
        raise SourceError(message, "Check that the date suits the report's frequency.")
    # Any other 404 is not taken for absence, which could delete rows.
    kind = SourceError if status == 404 else UnreachableError
    raise kind(message, "Check vendor_number and the settings that choose the report.")


def _clear_gzip_time(file: Path) -> None:
    """A time of compression in the header would make the same report a new file in every run."""
    try:
        with file.open("r+b") as stream:
            header = stream.read(8)
            if len(header) < 8 or not header.startswith(_GZIP):
                raise SourceError("the answer is not a gzipped report.", "Check api_url, and any proxy.")
            if not header[3] & _HAS_HEADER_CHECKSUM:
                stream.seek(4)
                stream.write(bytes(4))
    except OSError as error:
        raise not_saved(error) from error
