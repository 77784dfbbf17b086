"""Sorts a mapping's files into the periods of its `expect`, and finds the periods that have none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from reconciler import phrases
from reconciler.engine.mappings.dates import FileDates, RangeDates
from reconciler.engine.plan.plans import GroupPlan, MappingPlan
from reconciler.engine.plan.reviews.periods import Periods, gaps
from reconciler.engine.plan.verdicts import Missing, Note, Verdict
from reconciler.engine.report import Entry
from reconciler.model import Effect, Kind
from reconciler.spec.expect import Every, Expect

FileState = Literal["failed", "held", "lost", "loaded", "new", "accepted", "ignored", "waiting"]
_GRAVEST_FIRST: Sequence[FileState] = ("failed", "held", "lost", "loaded", "new", "accepted", "ignored", "waiting")
_LONGEST_UNFOLDED = 3
_MOST_DRAWN = {"hour": 31 * 24, "day": 366, "working_day": 262, "week": 260, "month": 120}


class _File(NamedTuple):
    path: str
    state: FileState
    rows: int = 0


class Period(NamedTuple):
    label: str
    start: datetime
    state: FileState | Literal["missing", "not expected", "not due"]
    """That of the gravest of its files, if it has any."""
    files: int
    rows: int


@dataclass
class Calendar:
    """The latest periods of a mapping, for the report to draw."""

    every: Every
    has_rows: bool
    periods: list[Period] = field(default_factory=list)
    earlier: int = 0
    """How many periods come before these."""


def _files_of(group: GroupPlan, plan: MappingPlan) -> Iterator[_File]:
    """Yields every file that is known, whether or not it is still in the source."""
    feed, report = plan.feed, plan.report
    leaving = {a.receipt.file_id for a in plan.runnable_with_receipt if a.receipt and a.effect is Effect.DROP}
    leaving |= {receipt.file_id for receipt in group.voided}
    for stored in group.open_target.each_receipt(table_name=feed.tables, mapping=feed.names):
        if stored.file_id not in leaving:
            yield _File(plan.receipt_updates.get(stored.file_id, stored).path, "loaded", stored.row_count)
    for action in plan.actions:
        if action.hold or (action.loads and not action.receipt):
            yield _File(action.path, "held" if action.hold else "new")
    yield from (_File(path, "new") for path in plan.scan.later)
    yield from (
        _File(r.path, "lost" if r.state == "lost" else "accepted") for r in plan.unloaded if r.state != "pending"
    )
    yield from (_File(entry.path, "held") for entry in report.held if entry.action in set(Kind))
    yield from (_File(entry.path, "failed") for entry in report.failed)
    yield from (_File(entry.path, "waiting") for entry in report.waiting)
    yield from (_File(entry.path, "ignored") for entry in report.ignored if entry.path in plan.scan.stamps)


class FilesByPeriod:
    def __init__(self, group: GroupPlan, plan: MappingPlan, expect: Expect, now: str) -> None:
        assert expect.every is not None
        self._mapping = mapping = plan.feed.mapping
        self._periods = periods = Periods(expect.every, mapping.timezone, mapping.holidays, datetime.fromisoformat(now))
        self._files: dict[int, list[_File]] = defaultdict(list)
        dates = FileDates(plan.feed, expect.column)
        for file in _files_of(group, plan):
            for order, number in enumerate(dict.fromkeys(map(periods.containing, dates.of(file.path)))):
                if number is not None:
                    self._files[number].append(file._replace(rows=0) if order else file)
        self._excused = [*map(periods.within, expect.except_), *(range(n, n + 1) for n in periods.holidays)]
        self._last_due = periods.last_due(expect.due_after)
        self.first = self._first(expect.since)
        """None while nothing says where the calendar starts."""

    def _first(self, since: str | None) -> int | None:
        loaded = [n for n, files in self._files.items() if any(file.state in ("loaded", "new") for file in files)]
        stated = self._periods.within(since).start if since else None
        if self._mapping.mode == "snapshot" and loaded:
            # A snapshot makes up for all that should have come before it.
            return max(loaded) if stated is None else max(*loaded, stated)
        return min(loaded, default=None) if stated is None else stated

    def missing(self) -> list[Entry]:
        """A file that is still waiting has not arrived, or one that never gets its marker would pass unnoticed."""
        if self.first is None:
            return []
        arrived = (range(n, n + 1) for n, files in self._files.items() if any(f.state != "waiting" for f in files))
        found = gaps(range(self.first, self._last_due + 1), [*arrived, *self._excused])
        runs = (
            run for gap in found for run in ([gap] if len(gap) > _LONGEST_UNFOLDED else [range(n, n + 1) for n in gap])
        )
        return list(map(self._entry, runs))

    def _entry(self, run: range) -> Entry:
        label, unit = self._periods.label, self._periods.every.replace("_", " ")
        if len(run) > 1:
            return Entry(f"{label(run[0])}..{label(run[-1])}", f"no file for {len(run):,} {unit}s", periods=len(run))
        waiting = self._files.get(run[0])
        reason = f"{waiting[0].path} is still waiting" if waiting else f"no file for this {unit}"
        return Entry(label(run[0]), reason, periods=1)

    def calendar(self) -> Calendar:
        periods = self._periods
        calendar = Calendar(periods.every, not self._mapping.is_raw)
        if self.first is not None:
            numbers = range(self.first, periods.current + 1)
            drawn = numbers[-_MOST_DRAWN[periods.every] :]
            calendar.periods, calendar.earlier = list(map(self._period, drawn)), len(numbers) - len(drawn)
        return calendar

    def _period(self, number: int) -> Period:
        files = self._files.get(number, ())
        period = Period(
            self._periods.label(number),
            self._periods.start(number),
            min((file.state for file in files), key=_GRAVEST_FIRST.index, default="waiting"),
            len({file.path for file in files}),
            sum(file.rows for file in files),
        )
        if period.state != "waiting":
            return period
        if any(number in run for run in self._excused):
            return period._replace(state="not expected")
        return period._replace(state="missing" if number <= self._last_due else "not due")


def check_calendar(group: GroupPlan, plan: MappingPlan, now: str) -> Iterator[Verdict]:
    """Without a calendar, a range of dates has its gaps named in a note."""
    mapping = plan.feed.mapping
    if mapping.expect and mapping.expect.every:
        by_period = FilesByPeriod(group, plan, mapping.expect, now)
        yield Missing(by_period.missing())
        if by_period.first is None:
            yield Note("its calendar starts with the first file that loads. To start it now, set since")
    elif mapping.mode != "snapshot" and (absent := _absent_from_range(group, plan)):
        yield Note(
            f"no file for {phrases.listed(absent[::-1], most=5)} of its dates. To fail on that, set expect.every"
        )


def _absent_from_range(group: GroupPlan, plan: MappingPlan) -> list[str]:
    """The last two dates may be yet to come, unless a later one has."""
    # A backfill names them all in its last round.
    if plan.scan.later or not (wanted := plan.feed.files.selected.dates):
        return []
    dates = RangeDates(plan.feed)
    present = {found[0] for file in _files_of(group, plan) if (found := dates.of(file.path))}
    due = [d for index, d in enumerate(wanted) if index < len(wanted) - 2 or present.intersection(wanted[index:])]
    is_daily = all(date.hour == date.minute == 0 for date in wanted)
    return [f"{d:%Y-%m-%d}" if is_daily else f"{d:%Y-%m-%dT%H:%M}" for d in due if present and d not in present]
