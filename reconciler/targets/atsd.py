"""Axibase Time Series Database, through its CSV upload API."""

import builtins
import itertools
import platform
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, cast

import orjson
from pydantic import Field

from reconciler import phrases
from reconciler.errors import RefusedError, TargetError
from reconciler.extensions import type_by_extension
from reconciler.model import ROW, Delivery
from reconciler.options import Name, Options, Zone
from reconciler.overrides import NO_OVERRIDES, FileOverrides, Overrides
from reconciler.placeholders import Template
from reconciler.targets import DeliveredTable, MappingOptions
from reconciler.targets.sending import WebOptions
from reconciler.targets.sending.pace import Pace
from reconciler.targets.sending.series import measured
from reconciler.targets.sending.spools import CsvSpool, Outbox, Spool
from reconciler.targets.sending.target import Sender, SendTarget, stem_of

_ARCHIVES = {b"\x1f\x8b": ("application/gzip", ".gz"), b"PK\x03\x04": ("application/zip", ".zip")}
_NOT_FOR_ATSD = re.compile(r"\.(xls[xmb]?|ods|parquet|zst|bz2|xz)$", re.IGNORECASE)
_ZIPPED_JSON = re.compile(r"\.(json|jsonl|ndjson)\.zip$", re.IGNORECASE)
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"')


class AtsdUpload(Options):
    """The parameters of ATSD's CSV upload."""

    parser: Template
    """The name of the CSV parser in ATSD."""
    encoding: Name | None = None
    """The encoding of a file that is uploaded as it is. Default: UTF-8."""
    metric_prefix: Template | None = None
    """Text to put before the name of each metric."""
    default_entity: Template | None = None
    """The entity, for a file that names none."""
    tags: dict[Name, Template] = Field(default_factory=dict)
    """Tags that all of a file's data gets."""
    timezone: Zone | None = None
    """The zone of the file's local times. Default: the parser's."""
    use_current_time: bool = False
    """Give the data the time of the upload, for a file without a time column."""
    wait: bool = True
    """Wait for ATSD to parse the file. Otherwise its errors go unnoticed."""
    rules: bool = True
    """Pass the data through ATSD's rule engine."""


class AtsdMapping(MappingOptions):
    atsd: AtsdUpload | None = None
    """For ATSD: the parameters of the upload."""


class JsonAsRows(FileOverrides):
    """ATSD parses only CSV, so JSON is parsed here even where the other files go as they are."""

    keys = ("format",)
    in_recipe = False

    def __init__(self) -> None:
        self._by_type: dict[str | None, Overrides] = {name: Overrides({"format": name}) for name in ("json", "jsonl")}

    def of(self, path: str) -> Overrides:
        return self._by_type.get(type_by_extension(path), NO_OVERRIDES)


class AtsdOptions(WebOptions):
    type: Literal["atsd"]
    status_message: bool = True
    """Tell ATSD after each apply how each mapping fared."""
    status_entity: Name | None = None
    """The entity of those messages. Default: this machine's name."""

    capabilities = replace(WebOptions.capabilities, takes_raw=True)
    mapping_options = AtsdMapping
    keeps_series = True

    def check_delivery(self, settings: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        """A parent needs no upload."""
        upload = settings.get("atsd")
        if upload is None and ROW in columns:
            return
        if not (upload and upload["parser"]):
            raise ValueError("this target needs atsd: {parser: NAME}.")
        if upload["encoding"] == "auto":
            raise ValueError("ATSD detects no encoding. Set format: {type: csv, encoding: auto}, which sends UTF-8.")
        for name in upload["tags"]:
            if re.search(r"\s", name):
                raise ValueError(f"ATSD takes no space in the name of a tag, as in {phrases.quoted(name)}.")

    def check_tables(self, tables: Sequence[DeliveredTable]) -> None:
        for one, other in itertools.combinations(tables, 2):
            shared = set(measured(one.columns)) & set(measured(other.columns))
            if shared and one.settings and one.settings == other.settings:
                raise ValueError(
                    f'the tables "{one.name}" and "{other.name}" would send "{min(shared)}" as one metric. '
                    "Give each its own atsd, with another parser, metric_prefix or tags."
                )

    def file_overrides(self, project: Path, mapping: Any, target: Any) -> FileOverrides | None:
        return JsonAsRows() if mapping.is_raw else None

    def sender(self, project: Path, pace: Pace) -> Sender:
        return AtsdSender(self, project, pace)

    @property
    def _target_class(self) -> builtins.type[SendTarget]:
        return ReportingTarget if self.status_message else SendTarget


class ReportingTarget(SendTarget):
    def report(self, mapping: str, loaded: int, failed: int, error: str | None) -> None:
        cast(AtsdSender, self._sender).report(mapping, loaded, failed, error)


class AtsdSender:
    def __init__(self, options: AtsdOptions, project: Path, pace: Pace) -> None:
        self._entity = options.status_entity or platform.node()
        self._client = options.client(project, pace)

    def spool(self, file: Delivery, outbox: Outbox) -> Spool:
        return Spool(outbox) if file.is_raw else CsvSpool(outbox)

    def send(self, file: Delivery, spool: Spool) -> None:
        from reconciler.targets.sending.web import Body

        if not spool.size:
            return
        upload, name = file.settings["atsd"], posixpath.basename(file.path)
        if file.is_raw:
            content_type, name = _describe(name, spool.stream.read(1024))
        else:
            content_type, name, upload = "text/csv", f"{stem_of(file)}.csv", upload | {"encoding": None}
        reply = self._client.send(Body(spool.stream, content_type), "/api/v1/csv", _parameters(upload, name))
        remedy = "Check the file and the parser. ATSD keeps the lines before a faulty one."
        self._check(reply, is_finished=upload["wait"], remedy=remedy)

    def _check(self, reply: bytes, *, is_finished: bool, remedy: str) -> None:
        """ATSD answers 200 to an upload that it could not parse."""
        if not (reply.strip() or is_finished):
            return
        try:
            result = orjson.loads(reply)
            fault, status = result.get("error") or result.get("errorMessage"), result.get("taskStatus")
        except (orjson.JSONDecodeError, AttributeError):
            raise TargetError("the server's reply is not ATSD's.", "Check the target's url.") from None
        if not fault and is_finished and status != "COMPLETED":
            fault = f"the status of its task is {status or 'missing'}"
        if fault:
            raise RefusedError(f"ATSD refused it: {self._client.excerpt(str(fault))}.", remedy)

    def report(self, mapping: str, loaded: int, failed: int, error: str | None) -> None:
        from reconciler.targets.sending.web import Body

        status, severity = "COMPLETED", "NORMAL"
        if failed or error:
            status, severity = ("PARTIAL_FAIL", "MAJOR") if loaded else ("FAIL", "CRITICAL")
        message = {
            "entity": self._entity,
            "type": "collector-job",
            "source": mapping,
            "date": _now(),
            "severity": severity,
            "tags": {"job_name": mapping, "job_type": "FILE", "status": status},
            "message": f"{phrases.count(loaded, 'file')} sent, {failed:,} failed. {error or ''}".strip(),
        }
        try:
            reply = self._client.send(Body(orjson.dumps([message]), "application/json"), "/api/v1/messages/insert")
            self._check(reply, is_finished=False, remedy="")
        except TargetError as fault:
            remedy = f"{fault.remedy} To do without it, set status_message: false.".strip()
            raise TargetError(f"the status message was not taken: {fault.message}", remedy) from fault

    def close(self) -> None:
        self._client.close()


def _describe(name: str, start: bytes) -> tuple[str, str]:
    """A raw file's content type, and a name by whose ending ATSD can unpack it."""
    if _ZIPPED_JSON.search(name) or _JSON_START.match(start):
        remedy = "Its extension does not say so. Set format: json or jsonl, and it is converted first."
        raise RefusedError("this is JSON, and ATSD parses only CSV.", remedy)
    if found := _NOT_FOR_ATSD.search(name):
        remedy = "Set format in the mapping, and the file is converted first."
        raise RefusedError(f"ATSD cannot read a {found[0]} file: it takes CSV, plain or in a gzip or zip.", remedy)
    for magic, (content_type, ending) in _ARCHIVES.items():
        if start.startswith(magic):
            return content_type, re.sub(r"\.tgz$", ".tar.gz", name).removesuffix(ending) + ending
    return "text/csv", name


def _parameters(upload: Mapping[str, Any], name: str) -> list[tuple[str, str]]:
    parameters = {
        "config": upload["parser"],
        "filename": name,
        "encoding": upload["encoding"],
        "metric-prefix": upload["metric_prefix"],
        "default-entity": upload["default_entity"],
        "timezone": upload["timezone"],
        "time": upload["use_current_time"] and _now(),
        "wait": str(upload["wait"]).lower(),
        "rules": str(upload["rules"]).lower(),
        **{f"t:{tag}": value for tag, value in upload["tags"].items()},
    }
    return [(parameter, value) for parameter, value in parameters.items() if value]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
