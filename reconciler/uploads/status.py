"""What became of an upload. It is read from the ledger, so that it is the same after a restart."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from reconciler.engine import entries
from reconciler.engine.mappings import Feed
from reconciler.engine.plan.failures import entry_of
from reconciler.engine.read.batches import ReadResult
from reconciler.engine.report import MappingReport
from reconciler.engine.session import Session
from reconciler.errors import FileError
from reconciler.spec.project import Project
from reconciler.uploads.folder import Upload

Outcome = dict[str, Any]
T = TypeVar("T")


def with_feeds(project: Project, source: str, path: str, use: Callable[[Session, list[Feed]], T]) -> T:
    """Gives `use` the mappings that take an upload. It blocks, and has an event loop of its own."""

    async def in_session() -> T:
        async with Session.open(project, None) as session:
            names = [name for name, mapping in project.spec.mappings.items() if mapping.source == source]
            return use(session, [feed for name in names if (feed := await session.open_feed(name)).files.covers(path)])

    return asyncio.run(in_session())


def status_of(
    project: Project, source: str, upload: Upload, file: Path, reports: Mapping[str, MappingReport | None]
) -> Outcome:
    """`reports` are those of the loop's last turns. It blocks."""
    # A dry run's file is kept under a hidden name.
    path, is_dry = upload.path.replace("/.", "/"), bool(upload.settings.get("dryrun"))
    # Looked at first: `after` removes a file only once it has its receipts.
    is_there = file.is_file()

    def by_mapping(session: Session, feeds: list[Feed]) -> dict[str, Outcome]:
        return {
            feed.name: _dry_run(feed, path, file)
            if is_dry and is_there
            else _recorded(session, feed, path, reports.get(feed.name), is_there=is_there)
            for feed in feeds
        }

    outcomes = with_feeds(project, source, path, by_mapping)
    errors = dict.fromkeys(o["error"] for o in outcomes.values() if "error" in o)
    if not outcomes:
        errors["no mapping takes it."] = None
    is_pending = any(outcome["status"] == "pending" for outcome in outcomes.values())
    overall = _failed(" ".join(errors)) if errors else {"status": "pending" if is_pending else "complete"}
    name = path.rpartition("/")[2]
    return {**overall, "upload_id": upload.id, "data file": name, **upload.settings, "mappings": outcomes}


def _failed(cause: str) -> Outcome:
    return {"status": "failed", "error": cause}


def _complete(rows: int, rejected_rows: int) -> Outcome:
    return {"status": "complete", "rows": rows, "rejected_rows": rejected_rows}


def _recorded(session: Session, feed: Feed, path: str, report: MappingReport | None, *, is_there: bool) -> Outcome:
    ledger = session.ledger
    for receipt in ledger.receipts(feed.mapping.target, table_name=[feed.table], mapping=feed.names, path=[path]):
        return {"status": "complete"} if feed.mapping.is_raw else _complete(receipt.row_count, receipt.rejected_count)
    if failure := ledger.failures(feed.name).get(path):
        return _failed(entries.fault_text(entry_of(feed, path, failure[1])))
    if report and any(entry.path == path and entry.cause == "duplicate" for entry in report.ignored):
        # A client that lost the reply sends the file again, and would otherwise wait for good.
        return _complete(0, 0) | {"note": "an earlier upload has loaded its rows."}
    for event in ledger.events_of_file(feed.name, path)[-1:]:
        if event.outcome == "failed":
            return _failed(event.reason)
        if event.outcome == "held":
            return {"status": "pending", "note": "it is held until an operator lets it through."}
    if not is_there:
        return _failed("it was removed, and the target does not have it.")
    if report and any(entry.path == path for entry in report.ignored):
        return _failed("the mapping ignores it, as a duplicate or in favour of a later upload.")
    if report and report.error:
        # The cause is about the operator's servers, and not for whoever uploads.
        return {"status": "pending", "note": "the mapping is failing. The upload is kept, and will be tried again."}
    return {"status": "pending"}


def _dry_run(feed: Feed, path: str, file: Path) -> Outcome:
    from reconciler.engine.read.parser import FileParser

    if feed.mapping.is_raw:
        return {"status": "complete"}
    result = ReadResult()
    try:
        with file.open("rb") as stream, closing(FileParser(feed).read(stream, path, 0, result, check=True)) as batches:
            for _ in batches:
                pass
    except FileError as error:
        fault = _failed(entries.fault_text(entries.of_fault(feed.project, feed.name, path, error)))
        return fault | {"column": error.column, "setting": ".".join(error.setting)}
    return _complete(result.rows, result.bad_rows)
