"""The figures of docs/limits.md are those in the code."""

import re
from pkgutil import resolve_name

from reconciler.sources.upload import UploadOptions
from tests.manual import DOCS, read

UNITS = {"MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20}

CONSTANTS = {
    "a line or record": "limits:RECORD_SIZE",
    "a JSON, XML or spreadsheet file": "limits:DOCUMENT_SIZE",
    "columns": "limits:COLUMNS",
    "levels of nested objects": "limits:DEPTH",
    "decompressed size": "limits:EXPANSION limits:DECOMPRESSED_SIZE",
    "members of an archive": "limits:MEMBERS",
    "lines in which a header": "formats.headers:LEADING_ROWS",
    "digits of a `decimal`": "columns.options:MOST_DIGITS",
    "a file that shares a transaction": "engine.read.grouping:SMALL_FILE",
    "one shared transaction": "engine.read.grouping:TRANSACTION.size engine.read.grouping:TRANSACTION.files",
    "values in a spec file": "spec.documents:_MOST_VALUES",
    "levels in a spec file": "spec.documents:_MOST_DEPTH",
    "placeholders within": "spec.placeholders:_MOST_NESTED",
    "dates in": "spec.calendar:_MOST_DATES",
    "levels of folders": "sources.folders:_DEEPEST",
    "levels of local": "sources.local:_DEEPEST",
    "a writer's pause": "files:LONGEST_PAUSE",
    "redirects": "net.http:_MOST_REDIRECTS",
    "an answer with": "limits:EXPANSION limits:DECOMPRESSED_SIZE",
    "attempts": "concurrency:_ATTEMPTS",
    "a `Retry-After`": "concurrency:_LONGEST_PAUSE",
    "a name in Postgres": "targets.postgres.names:LONGEST_NAME",
    "a file's or a folder's name": "files:LONGEST_NAME",
    "a key in an object store": "targets.storage.cloud:_LONGEST_KEY",
    "mappings that take a turn": "service.loop:_MOST_THREADS",
    "connections": "service.server:_MOST_CONNECTIONS",
    "an upload's `info.json`": "service.upload_requests:LARGEST_INFO",
    "an upload's columns": "sources.upload_settings:_MOST_COLUMNS",
    "characters in an upload's": "sources.upload_settings:_LONGEST_NAME",
    "silence": "service.upload_requests:_SILENT_SECONDS",
    "runs in the HTML report": "engine.drift:_MOST_RUNS",
    "rejected rows": "engine.drift:_MOST_REJECTS",
}
SET_BY_OTHERS = ("a text node", "cells in a sheet", "levels of nested arrays", "a Google Sheet", "columns of a SQLite")


def figures(text):
    found = re.findall(r"(\d[\d,]*) ?(\w*)", text)
    return [int(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in found]


def test_each_limit_is_the_one_in_the_code():
    tables = re.findall(r"^\| What \| At most \|\n.+\n((?:\|.+\n)+)", read(DOCS / "limits.md"), re.MULTILINE)
    rows = re.findall(r"\| (.+) \| (.+) \|", "".join(tables))
    in_code = {
        what: [resolve_name(f"reconciler.{name}") for name in names.split()] for what, names in CONSTANTS.items()
    }
    in_code["an upload, unless"] = [UploadOptions.model_fields["max_size"].default]
    on_page = {
        next(filter(what.startswith, in_code), what): figures(limit)
        for what, limit in rows
        if not what.startswith(SET_BY_OTHERS)
    }
    assert on_page == in_code
