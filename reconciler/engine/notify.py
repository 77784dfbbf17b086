"""Tells webhooks of each change in a mapping's state, once. What was told is kept in the ledger."""

import html
from collections.abc import Sequence

from reconciler import phrases
from reconciler.concurrency import retrying
from reconciler.engine import entries
from reconciler.engine.report import MappingReport
from reconciler.engine.session import Session
from reconciler.errors import SourceError

_TIMEOUT = 10
_LONGEST_DETAIL = 500


def troubles_of(report: MappingReport) -> dict[str, str]:
    """Why, for each of `failing`, `held` and `overdue` that the mapping is."""
    troubles = {}
    if report.error:
        troubles["failing"] = report.error.partition("\n")[0]
    elif report.has_too_many_failures:
        first = report.failed[0]
        troubles["failing"] = (
            f"{phrases.count(len(report.failed), 'file')} failed. {first.path}: {entries.fault_text(first)}"
        )
    if report.held:
        troubles["held"] = (
            f"{phrases.count(len(report.held), 'action')}. {report.held[0].path}: {report.held[0].reason}"
        )
    if report.overdue:
        troubles["overdue"] = report.overdue
    return troubles


async def notify(session: Session, reports: Sequence[MappingReport]) -> None:
    for name, hook in session.project.spec.notify.items():
        for report in reports:
            if hook.only and not {report.name, *session.mappings[report.name].mapping.tags} & set(hook.only):
                continue
            before, troubles = session.ledger.told(name, report.name), troubles_of(report)
            # A mapping that could not be planned may well still be held or overdue.
            now = troubles.keys() | (before if report.error else set())
            if now == before:
                continue
            lines = [f"{report.name} is {state}: {troubles[state][:_LONGEST_DETAIL]}" for state in sorted(now - before)]
            lines += [f"{report.name} is no longer {state}." for state in sorted(before - now)]
            message = {
                "text": html.escape("\n".join(lines), quote=False),
                "mapping": report.name,
                "states": sorted(now),
            }
            try:
                await retrying(_post, hook.url.get_secret_value(), message | {"mrkdwn": False})
            except SourceError as error:
                report.note(f'"{name}" is yet to be notified: {session.project.redact(error.message).rstrip(".")}')
                break
            session.ledger.tell(name, report.name, now)


async def _post(url: str, message: object) -> None:
    from reconciler.net import http

    async with http.one_request("POST", url, _TIMEOUT, json=message) as response:
        http.check(response, "its url")
        if response.request.method != "POST":
            raise SourceError("its url redirects to a page that is not sent the message.")
