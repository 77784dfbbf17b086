"""What `state`, `history` and `destroy` print, as tables or JSON."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from reconciler import phrases
from reconciler.engine.destroy import Removal
from reconciler.engine.entries import counts_as_json
from reconciler.engine.report import Entry
from reconciler.engine.state import LoadedFile
from reconciler.ledger import Event, Run
from reconciler.model import Receipt, TableCounts
from reconciler.views.terminal import say, say_document, say_table

_INTERNAL = ("head", "origin", "resume", "hold", "table_name", "tables", "content_sha256", "project", "details")


def _time(timestamp: str | None) -> str:
    return f"{timestamp[:19].replace('T', ' ')}Z" if timestamp else ""


def _file_json(file: LoadedFile) -> dict[str, Any]:
    receipt = file.receipt
    public = {name: value for name, value in receipt._asdict().items() if name not in _INTERNAL}
    return public | {
        "target": file.target,
        "table": receipt.table_name,
        "tables": counts_as_json(receipt.counts),
        "held": receipt.hold is not None,
    }


def _state(receipt: Receipt) -> str:
    return f"{receipt.state}, held" if receipt.hold else receipt.state


def show_files(files: Sequence[LoadedFile], *, as_json: bool) -> None:
    if as_json:
        say_document(files=[_file_json(file) for file in files])
        return
    if files:
        # Where any file has several tables, each gets a line.
        titles = ["Table"] if any(receipt.tables for _, receipt in files) else []
        rows = (
            (r.mapping, r.path, _state(r), *[table for _ in titles], own.rows, own.rejected or None, _time(r.loaded_at))
            for _, r in files
            for table, own in r.counts.items()
        )
        say_table([("Mapping", "File", "State", *titles, "Rows", "Bad", "Loaded")], rows, whole=[1])
    total = sum(file.receipt.row_count for file in files)
    say(f"{phrases.count(len(files), 'file')}, {phrases.count(total, 'row')}." if files else "Nothing is loaded.")


def _counts(counts: TableCounts, table: str | None) -> str:
    rows = f"{counts.rows:,} in {table}" if table else f"{counts.rows:,}"
    return f"{rows}, and {counts.rejected:,} bad" if counts.rejected else rows


def show_file(versions: Sequence[LoadedFile], events: Sequence[Event], *, as_json: bool) -> None:
    if as_json:
        say_document(files=[_file_json(file) for file in versions], events=[event._asdict() for event in events])
        return
    for target, r in versions:
        say(f"{r.mapping}: {r.path}", bold=True)
        facts = {
            "state": _state(r),
            "table": f"{target}.{', '.join(r.counts)}, _file_id {r.file_id}",
            "rows": "; ".join(_counts(own, table if r.tables else None) for table, own in r.counts.items()),
            "size": phrases.size(r.size),
            "sha256": r.sha256,
            "recipe": r.recipe,
            "arrived": _time(r.arrived_at),
            "loaded": _time(r.loaded_at),
        }
        for name, fact in facts.items():
            say(f"  {name:<8} {fact}")
        say()
    if events:
        say_table(
            [("Run", "Outcome", "Rows", "Why")],
            ((e.run_id, e.outcome, e.row_count, e.reason) for e in events),
            whole=[3],
        )


def show_runs(runs: Sequence[Run], *, as_json: bool) -> None:
    if as_json:
        say_document(runs=[run._asdict() for run in runs])
    elif runs:
        settings = _telling_apart(runs)
        titles = ("Run", "Command", "Started", "Took", "Status", *(["With"] if any(settings) else []), "Files")
        rows = (_run_row(run, [own] if any(settings) else []) for run, own in zip(runs, settings, strict=True))
        say_table([titles], rows, whole=[len(titles) - 1])
    else:
        say("Nothing has been applied yet.")


def _telling_apart(runs: Sequence[Run]) -> list[str]:
    """Returns the variables in which the runs differ, and the targets that differ though the variables do not."""
    values: dict[str, set[str]] = defaultdict(set)
    addresses: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for name, value in run.variables.items():
            values[name].add(value)
        for name, address in run.targets.items():
            addresses[name, str(sorted(run.variables.items()))].add(address)
    differing = {name for name, own in values.items() if len(own) > 1} or values.keys()
    moved = {name for (name, _), own in addresses.items() if len(own) > 1}
    return [
        ", ".join(
            [
                *(f"{name}: {address}" for name, address in run.targets.items() if name in moved),
                *(f"{name}={value}" for name, value in run.variables.items() if name in differing),
            ]
        )
        for run in runs
    ]


def _run_row(run: Run, settings: Sequence[str]) -> tuple[Any, ...]:
    ends = [datetime.fromisoformat(at) for at in (run.started_at, run.finished_at) if at]
    took = phrases.duration((ends[-1] - ends[0]).total_seconds()) if run.finished_at else ""
    counts = ", ".join(f"{number:,} {name}" for name, number in run.summary.items() if number)
    return run.id, run.command, _time(run.started_at), took, run.status, *settings, counts


def show_run(run: Run, events: Sequence[Event], *, as_json: bool) -> None:
    if as_json:
        say_document(runs=[run._asdict()], events=[event._asdict() for event in events])
        return
    show_runs([run._replace(variables={})], as_json=False)
    for name, value in run.variables.items():
        say(f"  variable {name}={value}")
    for name, address in run.targets.items():
        say(f"  target {name}: {address}")
    if events:
        say()
        rows = (
            (e.mapping, e.path, e.outcome, e.row_count, e.rejected_count, e.reason.replace("\n", " ")) for e in events
        )
        say_table([("Mapping", "File", "Outcome", "Rows", "Bad", "Why")], rows, whole=[1, 5])


def show_removals(mapping: str, removals: Sequence[Removal]) -> None:
    for removal in removals:
        if removal.paths:
            say(f"  {phrases.listed(removal.paths)}")
        if removal.is_sent:
            record = f"the record of {phrases.count(removal.files, 'file')} sent to {removal.target}"
            say(f"  - {mapping}: {record}, which keeps them; an apply sends them again", "red")
            continue
        lost = removal.unrecoverable_rows
        warning = f"; {lost:,} of them came from files that are no longer in the source" if lost else ""
        counts = f"{phrases.count(removal.rows, 'row')} of {phrases.count(removal.files, 'file')}"
        say(f"  - {mapping}: {counts} in {removal.target}.{removal.table}{warning}", "red")
    if returning := max((removal.still_selected for removal in removals), default=0):
        files = phrases.count(returning, "file")
        say(f"The next apply loads {files} again. To prevent that, set exclude or clear the source first.", "yellow")


def show_accepted(accepted: Sequence[Entry], *, as_json: bool) -> None:
    if as_json:
        say_document(accepted=[entry.to_json() for entry in accepted])
    else:
        paths = phrases.listed([entry.path for entry in accepted])
        say(f"Accepted the loss of {phrases.count(len(accepted), 'file')}: {paths}.")


def show_destroyed(removals: Sequence[Removal], *, as_json: bool) -> None:
    if as_json:
        say_document(removed=removals)
    else:
        for removal in removals:
            for note in removal.notes:
                say(f"  note: {removal.target}: {note}")
        say(
            f"Destroyed: {phrases.count(sum(r.rows for r in removals if not r.is_sent), 'row')}."
            if removals
            else "Nothing to destroy.",
            bold=True,
        )
