"""The live page. A request reads what the loop knows, and the ledger; it waits for no source and no target."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Literal, NamedTuple

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from reconciler.engine.drift import Finding, Health, report_findings
from reconciler.engine.plan.purges import is_cleared
from reconciler.engine.report import MappingReport, folded
from reconciler.engine.status import Findings, TargetContents
from reconciler.errors import ReconcilerError
from reconciler.ledger.browsing import BrowsedLedger, Contents
from reconciler.net.access import PRIVATE, is_same_secret, names_loopback, token_in
from reconciler.service.inspector import Inspector
from reconciler.service.loop import Loop
from reconciler.spec.project import Project
from reconciler.views import live_html
from reconciler.views.live_html import LiveMapping

TOKEN_VARIABLE = "RECONCILER_TOKEN"

_FRESH_SECONDS = 1


class _Wanted(NamedTuple):
    """The view that a reader asks for. It is all in the query, so that links hold under any prefix of a proxy's."""

    mapping: str | None
    file: str | None
    search: str
    page: int

    @classmethod
    def by(cls, request: Request) -> "_Wanted":
        query = request.query_params
        page = query.get("page", "")
        number = int(page) if re.fullmatch("[1-9][0-9]{0,8}", page) else 1
        return cls(query.get("mapping"), query.get("file"), query.get("search", "")[:200].strip(), number)


class LiveReport:
    def __init__(self, loop: Loop, *, is_loopback: bool, token: str | None) -> None:
        self._loop = loop
        self._is_loopback = is_loopback
        self._token = token
        self._inspector = Inspector(loop)
        self._recent: dict[_Wanted, tuple[float, asyncio.Task[Response]]] = {}

    async def page(self, request: Request) -> Response:
        if refusal := self._refusal(request):
            return refusal
        # The readers of one view share its making.
        wanted, now = _Wanted.by(request), time.monotonic()
        self._recent = {key: (end, task) for key, (end, task) in self._recent.items() if now < end or not task.done()}
        if wanted not in self._recent:
            self._recent[wanted] = now + _FRESH_SECONDS, asyncio.create_task(self._make(wanted))
        return await asyncio.shield(self._recent[wanted][1])

    def _refusal(self, request: Request) -> Response | None:
        if self._token:
            # A web site that points its name at this machine has no token, so here any name will do.
            if is_same_secret(token_in(request.headers.get("authorization", "")), self._token):
                return None
            challenge = {"WWW-Authenticate": 'Basic realm="reconciler", charset="UTF-8"'}
            reason = "Give the token as a bearer token, or as the password of any user.\n"
            return PlainTextResponse(reason, 401, challenge)
        if self._is_loopback and names_loopback(request.headers.get("host", "")):
            return None
        where = "Under any name but localhost or a loopback address" if self._is_loopback else "Beyond loopback"
        return PlainTextResponse(f"{where}, the page is served only if {TOKEN_VARIABLE} is set.\n", 403)

    async def _make(self, wanted: _Wanted) -> Response:
        project = self._loop.project
        names = [name for name in self._loop.statuses if wanted.mapping in (None, name)]
        try:
            contents = await asyncio.to_thread(_contents, project, names)
            await self._inspector.prompt({name: own for name, (own, _) in contents.items()})
            if project is not self._loop.project:
                return await self._make(wanted)
            mappings = [self._mapping(name, own, is_cleared=cleared) for name, (own, cleared) in contents.items()]
            html, status = await asyncio.to_thread(_render, project, wanted, mappings, self._loop.spec_fault)
        except ReconcilerError as error:
            html, status = live_html.problem("There is no report.", project.redact(str(error))), 503
        return HTMLResponse(html.encode("utf-8", "backslashreplace"), status, PRIVATE)

    def _mapping(self, name: str, contents: Contents, *, is_cleared: bool) -> LiveMapping:
        project, status, observation = self._loop.project, self._loop.statuses[name], self._loop.observation_of(name)
        mapping, holdings = project.spec.mappings[name], self._inspector.holdings.get(name) or TargetContents()
        tables = list(project.outputs_of(name))
        report = observation.report if observation else MappingReport(name, mapping.source, mapping.target, tables[0])
        findings = (observation.findings if observation else Findings()) + holdings.findings
        is_ok = report.ok
        if (last := status.report) and not last.ok:
            standing = Findings.of(_standing(last, findings, with_files=is_cleared))
            report = replace(report, error=report.error or last.error)
            findings, is_ok = findings + standing, is_ok and not standing.first
        state: Literal["in step", "drifted", "failing", "starting"] = (
            "failing" if not is_ok else "drifted" if findings.kinds else "in step" if observation else "starting"
        )
        notes = folded(report.notes)
        if holdings.error and not report.error:
            notes.append(f"its target could not be compared with its receipts: {holdings.error.splitlines()[0]}")
        health = Health(
            name,
            mapping.source,
            mapping.target,
            tables[0],
            state,
            contents.files,
            None if mapping.is_raw else holdings.rows if mapping.mode == "merge" else contents.rows,
            contents.rejected_rows,
            contents.last_arrival,
            mapping.expect.new_file_within if mapping.expect else None,
            notes,
            tables,
        )
        return LiveMapping(
            health,
            (name, *mapping.renamed_from),
            report,
            findings,
            observation.calendar if observation else None,
            holdings.rejects,
            is_cleared,
            observation.at if observation else None,
            status.running_since,
            status.due_at,
            mapping.watch,
            mapping.is_raw,
        )


def _standing(last: MappingReport, known: Findings, *, with_files: bool) -> Iterator[Finding]:
    """A plan cannot foresee all that a turn meets, such as a target that is down. That stands until the next turn."""
    pending = {finding.path for finding in known.first if finding.kind in ("new", "changed", "recipe_changed")}
    for finding in report_findings(last):
        if finding.kind == "error" and not known.kinds["error"]:
            yield finding
        elif with_files and finding.kind in ("failed", "held") and finding.path in pending:
            yield finding._replace(detail=f"in the last turn, {finding.detail}")


def _contents(project: Project, names: list[str]) -> dict[str, tuple[Contents, bool]]:
    """Each comes with whether the mapping's stored faults may be shown."""
    with closing(BrowsedLedger(project.ledger_path)) as ledger:
        return {
            name: (ledger.contents(mapping.target, (name, *mapping.renamed_from)), is_cleared(ledger, project, name))
            for name in names
            for mapping in [project.spec.mappings[name]]
        }


def _render(project: Project, wanted: _Wanted, mappings: list[LiveMapping], spec_fault: str | None) -> tuple[str, int]:
    spec_fault = spec_fault and project.redact(spec_fault)
    with closing(BrowsedLedger(project.ledger_path)) as ledger:
        if wanted.mapping is None:
            return live_html.overview(ledger, mappings, spec_fault), 200
        if not mappings:
            return live_html.problem("No such mapping is running.", wanted.mapping), 404
        if wanted.file is None:
            return live_html.of_mapping(ledger, mappings[0], wanted.search, wanted.page, spec_fault), 200
        if html := live_html.of_file(ledger, mappings[0], wanted.file, spec_fault):
            return html, 200
        return live_html.problem(f"{wanted.mapping} has no record of this file.", wanted.file), 404
