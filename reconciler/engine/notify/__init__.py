"""Tells webhooks of each change in a mapping's state, once."""

import html
from collections.abc import Sequence
from dataclasses import replace

from reconciler import phrases
from reconciler.concurrency import retrying
from reconciler.engine import entries
from reconciler.engine.notify.notices import Notices
from reconciler.engine.report import Entry, MappingReport
from reconciler.engine.session import Session
from reconciler.errors import SourceError
from reconciler.spec.recipe import digest

_TIMEOUT = 10
_LONGEST_DETAIL = 500
_MOST_PERIODS = 5


TROUBLES = ("failing", "held", "lost", "missing", "overdue")
_WORDING = {
    "lost": ("has lost files", "no longer has lost files"),
    "missing": ("is missing files", "is no longer missing files"),
}


def troubles_of(report: MappingReport) -> dict[str, str]:
    """Why, for each of the `TROUBLES` that the mapping is in."""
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
    if report.lost:
        first = report.lost[0]
        troubles["lost"] = f"{phrases.count(len(report.lost), 'file')}. {first.path}: {first.reason}"
    if report.missing:
        latest = ", ".join(entry.path for entry in report.missing[-_MOST_PERIODS:])
        earlier = ", and earlier ones" if len(report.missing) > _MOST_PERIODS else ""
        troubles["missing"] = f"no file for {latest}{earlier}"
    if report.overdue:
        troubles["overdue"] = report.overdue
    return troubles


async def notify(session: Session, reports: Sequence[MappingReport]) -> None:
    project, notices, unreachable = session.project, Notices(session), set()
    for report in reports:
        hooks = {name: hook for name, hook in project.spec.notify.items() if project.labelled(hook.only, [report.name])}
        if not hooks:
            continue
        told = await notices.read(report.name, hooks)
        for name, hook in hooks.items():
            now, message = _news(report, told[name], is_teams=hook.is_teams)
            if now == told[name] or (message and name in unreachable):
                continue
            try:
                if message:
                    await retrying(_post, hook.url.get_secret_value(), message)
            except SourceError as error:
                report.note(f'"{name}" is yet to be notified: {session.project.redact(error.message).rstrip(".")}')
                unreachable.add(name)
                continue
            told[name] = now
            notices.remember(report.name, name, now)
        if (fault := await notices.save(report.name, told)) and not report.error:
            report.note(f"what was notified is kept only in the ledger: {session.project.redact(fault).rstrip('.')}")


def _news(report: MappingReport, before: set[str], *, is_teams: bool) -> tuple[set[str], dict[str, object] | None]:
    """Returns the mapping's states, and the message for a webhook that was last told `before`, if it needs one."""
    # A mapping that could not be planned may well still be held or overdue.
    now = troubles_of(report).keys() | (before if report.error else set())
    # These last until someone acts, so a further file or period is news too.
    files = {"failing": report.failed if report.has_too_many_failures else [], "held": report.held, "lost": report.lost}
    now |= {_mark(state, entry) for state, listed in files.items() for entry in listed}
    now |= {f"missing:{entry.path.partition('..')[0]}" for entry in report.missing}
    started = sorted({mark.partition(":")[0] for mark in now - before})
    ended = sorted(state for state in before - now if state in TROUBLES)
    if not (started or ended):
        return now, None

    def untold_first(state: str, listed: Sequence[Entry]) -> list[Entry]:
        """A message names one file, which has to be the news."""
        return sorted(listed, key=lambda entry: _mark(state, entry) in before)

    troubles = troubles_of(
        replace(
            report,
            failed=untold_first("failing", report.failed),
            held=untold_first("held", report.held),
            lost=untold_first("lost", report.lost),
        )
    )
    lines = [f"{report.name} {_wording(state)[0]}: {troubles[state][:_LONGEST_DETAIL]}" for state in started]
    lines += [f"{report.name} {_wording(state)[1]}." for state in ended]
    form = _card(lines) if is_teams else {"mrkdwn": False}
    text = html.escape("\n".join(lines), quote=False)
    return now, {"text": text, "mapping": report.name, "states": sorted(now.intersection(TROUBLES)), **form}


def _mark(state: str, entry: Entry) -> str:
    """A file that goes on failing or being held while it changes is told of once."""
    return f"{state}:{digest([entry.path, entry.sha256 if state == 'lost' else None])}"


def _wording(state: str) -> tuple[str, str]:
    """How a mapping is said to enter this state, and to leave it."""
    return _WORDING.get(state, (f"is {state}", f"is no longer {state}"))


def _card(lines: Sequence[str]) -> dict[str, object]:
    """Returns what a Teams workflow posts. Unlike a TextBlock, a TextRun is not read as Markdown."""
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


async def _post(url: str, message: object) -> None:
    from reconciler.net import http

    async with http.one_request("POST", url, _TIMEOUT, json=message) as response:
        http.check(response, "its url")
        if response.request.method != "POST":
            raise SourceError("its url redirects to a page that is not sent the message.")
