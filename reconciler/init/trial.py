"""Tries a drafted spec on the files that it was drafted from, with the engine that will load them."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reconciler.engine.options import PlanOptions, Progress, Runtime
from reconciler.engine.plan.project import plan_project
from reconciler.engine.preview import preview
from reconciler.engine.report import Entry, MappingReport, Plan
from reconciler.engine.session import Session
from reconciler.init.deliveries import settle_holds
from reconciler.init.draft import Draft, DraftMapping
from reconciler.model import Batch
from reconciler.sources.selection import literal_glob
from reconciler.spec.loader import load_project
from reconciler.spec.project import Project

_ROWS_SHOWN = 3


@dataclass
class Trial:
    project: Path
    write: Callable[[Draft], str]
    """Gives the text of a draft's spec, so that what is tried is what the user gets."""
    spec_name: str | None
    """The file that the text goes to, if any, for faults to point to."""
    progress: Progress

    async def run(self, draft: Draft, files: Mapping[str, Path], kept: Mapping[str, Any], *, is_one: bool) -> None:
        """Fills in the draft's `trial` and its tables' rows, and adds the settings that would settle a hold.

        The files are linked into a folder of their own, so that nothing is fetched twice. `kept` are the settings
        that each mapping has beside its text. With `is_one`, the mappings take the one file whatever its name.
        """
        if not draft.mappings:
            return
        with TemporaryDirectory() as name:
            scratch = Path(name).resolve()
            for path, file in files.items():
                (link := scratch / "files" / (path.strip("/") or "file")).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.resolve())
            only = [literal_glob(path.strip("/") or "file") for path in files] if is_one else None
            draft.trial = await self._plan(draft, scratch, only, kept)
            unspooled = [_stop_using_spool(mapping, _report_of(draft, mapping)) for mapping in draft.mappings]
            settled = [settle_holds(mapping, _report_of(draft, mapping)) for mapping in draft.mappings]
            if any(unspooled) or any(settled):
                draft.trial = await self._plan(draft, scratch, only, kept)
            async with Session.open(self._project(draft, scratch, only, kept), _runtime(draft, Progress())) as session:
                for mapping in draft.mappings:
                    await _take_rows(session, mapping, _report_of(draft, mapping))
        for _, entry in draft.trial.entries("failed"):
            draft.left_out.pop(entry.path, None)

    async def _plan(self, draft: Draft, scratch: Path, only: list[str] | None, kept: Mapping[str, Any]) -> Plan:
        async with Session.open(self._project(draft, scratch, only, kept), _runtime(draft, self.progress)) as session:
            plan = await plan_project(session, PlanOptions(check=True))
        for report in plan.mappings:
            report.failed = [replace(e, remedy=self._placed(e.remedy or "", scratch)) for e in report.failed]
        return plan

    def _placed(self, remedy: str, scratch: Path) -> str:
        tried = f"{scratch}/spec.yaml"
        if self.spec_name:
            return remedy.replace(tried, self.spec_name)
        return re.sub(rf" ?\({re.escape(tried)}:\d+\)", "", remedy)

    def _project(self, draft: Draft, scratch: Path, only: list[str] | None, kept: Mapping[str, Any]) -> Project:
        tried = replace(
            draft,
            source={"type": "local", "path": f"{scratch}/files"},
            target={"type": "sqlite", "path": f"{scratch}/target/warehouse.db"},
            mappings=[replace(mapping, files=only or mapping.files) for mapping in draft.mappings],
        )
        (scratch / "spec.yaml").write_text(self.write(tried), encoding="utf-8", errors="backslashreplace")
        project = load_project(self.project, specs=scratch / "spec.yaml", state=scratch / "state/ledger.db")
        mappings = {name: own.model_copy(update={"settle": 0, **kept}) for name, own in project.spec.mappings.items()}
        return replace(project, spec=project.spec.model_copy(update={"mappings": mappings}))


def _runtime(draft: Draft, progress: Progress) -> Runtime:
    # The settings of a declared table may make its format read a file otherwise than it was read for its types.
    found = {own.name: own for own in draft.mappings if not any(table.is_declared for table in own.structure.tables)}
    return Runtime(progress=progress, parsed={name: partial(_parsed, mapping) for name, mapping in found.items()})


def _parsed(mapping: DraftMapping, path: str, member: str | None) -> Iterator[list[Batch]] | None:
    tables = [None if mapping.structure.is_short else table.name for table in mapping.tables]
    return mapping.structure.spool.as_parsed(path, member, tables)


def _stop_using_spool(mapping: DraftMapping, report: MappingReport) -> bool:
    """Only a file's own text can describe its fault. Returns whether a file failed on batches from the spool."""
    spool = mapping.structure.spool
    failed = spool.sound & {entry.path for entry in report.failed}
    spool.faulty |= failed
    return bool(failed)


def _report_of(draft: Draft, mapping: DraftMapping) -> MappingReport:
    return next(report for report in draft.trial.mappings if report.name == mapping.name)


def _rows_in(entry: Entry, table: str) -> int:
    return entry.tables[table]["rows"] if entry.tables else entry.rows or 0


async def _take_rows(session: Session, mapping: DraftMapping, report: MappingReport) -> None:
    previews = {}
    for table in mapping.tables:
        table.rows = sum(_rows_in(entry, table.name) for entry in report.actions)
        # The good rows of a file that fails still show how it was read.
        with_rows = (*(entry for entry in report.actions if _rows_in(entry, table.name)), *report.failed)
        if with_rows and not mapping.needs_decrypt:
            if (path := with_rows[0].path) not in previews:
                previews[path] = await preview(session, mapping.name, path, _ROWS_SHOWN)
            table.first_rows = previews[path].tables[table.name]
