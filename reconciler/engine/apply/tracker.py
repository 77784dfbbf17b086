"""Turns what becomes of a mapping's actions into its report and the ledger's history."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from reconciler import paged
from reconciler.engine import entries
from reconciler.engine.holds import shrink_hold
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.read.batches import Changed, Failed, Loaded, Outcome, PossibleDuplicate
from reconciler.engine.report import ENTRIES, Entry, folded
from reconciler.engine.session import Session
from reconciler.errors import FileError, ReconcilerError
from reconciler.ledger import Event
from reconciler.model import Action

_CHANGED = "changed while it was read; left for the next run"


class _PathAndRecipe(NamedTuple):
    path: str
    recipe: str


class Tracker:
    def __init__(self, session: Session, plan: MappingPlan, run: int) -> None:
        self.plan = plan
        self.feed = plan.feed
        self.report = plan.held_report()
        self.report.actions = self._done = paged.PagedList[Entry]((), ENTRIES)
        self.report.consumed = self.consumed = paged.PagedList[Entry]((), ENTRIES)
        self.newly_loaded = paged.PagedList[_PathAndRecipe]((), paged.named_tuples(_PathAndRecipe))
        self.possible_duplicates: list[Action] = []
        """The loads that stopped because their rows may be another file's."""
        self.copied: set[str] = set()
        self.uncopied: set[str] = set()
        """The loaded files whose copy in `success_dir` this run has made, and those whose copy has failed."""
        self.is_overtaken = False
        """Whether its error is only that another apply committed to its database first."""
        self._session = session
        self._open_target = session.open_target(plan.feed.mapping.target)
        self._run = run
        self._closed = paged.IdSet()
        self._is_in_order, self._last_path = True, ""

    def _event(self, entry: Entry, outcome: str | None = None) -> Event:
        reason = f"line {entry.line:,}: {entry.reason}" if entry.line else entry.reason
        return Event(
            self._run,
            self.feed.name,
            entry.path,
            outcome or entry.action or "",
            reason,
            entry.sha256,
            entry.rows,
            entry.rejected_rows,
        )

    def done(self, actions: Sequence[Action]) -> None:
        """Records actions that load nothing."""
        self._record([(action, entries.of_action(action)) for action in actions])

    async def conclude(self, outcomes: Sequence[Outcome], notes: Sequence[str]) -> None:
        """Records the outcomes of a transaction. Each file that is `Loaded` has been committed."""
        report, done = self.report, []
        for outcome in outcomes:
            action = outcome.load.action
            if isinstance(outcome, Loaded):
                entry = self._entry(outcome)
                done.append((action, await self._with_reject_file(outcome, entry) if outcome.result.frames else entry))
                if outcome.whole:
                    # A tail vouches for none of the rows before it, which `after` has to check.
                    self._open_target.loaded.add(outcome.load.file_id)
                for note in sorted(outcome.result.notes):
                    report.note(note)
            elif isinstance(outcome, Failed):
                self._failed(action, outcome.error)
            elif isinstance(outcome, Changed):
                self._session.refute(self.feed, action.path, outcome.load.content)
                self._close(action, report.waiting, Entry(action.path, _CHANGED))
            elif isinstance(outcome, PossibleDuplicate):
                self.possible_duplicates.append(action)
                self.plan.byte_sums[action.path] = outcome.byte_sums
            else:
                self.hold(action._replace(hold=shrink_hold(outcome.reason)))
        self.newly_loaded.extend(_PathAndRecipe(action.path, action.recipe) for action, _ in done)
        self._record(done)
        for note in notes:
            report.note(note)

    def hold(self, action: Action) -> None:
        self._close(action, self.plan.list_for_held(self.report, action), entries.of_action(action))

    def _entry(self, loaded: Loaded) -> Entry:
        rows = None if self.feed.mapping.is_raw else loaded.result.rows
        return entries.of_action(loaded.load.action, rows, loaded.result.bad_rows, loaded.result.tables)

    async def _with_reject_file(self, loaded: Loaded, entry: Entry) -> Entry:
        from reconciler.engine.apply.reject_files import write_reject_files

        if self.feed.keys:
            # What is decrypted gets no name on disk.
            return entry
        open_target, project = self._open_target, self._session.project
        try:
            file = await open_target.call(
                write_reject_files, project, open_target.target, self.feed.name, self._run, loaded
            )
        except OSError as error:
            self.report.note(f"rejected rows are in the target, but not in a file: {error.strerror}")
            return entry
        return replace(entry, rejects_file=file)

    def _record(self, done: Sequence[tuple[Action, Entry]]) -> None:
        for action, _ in done:
            self.plan.scan.unsaved.pop(action.path, None)
            self._closed.add(action.id)
            self._is_in_order &= self._last_path <= action.path
            self._last_path = action.path
        self._done.extend(entry for _, entry in done)
        self._session.ledger.add_events([self._event(entry) for _, entry in done])

    def _failed(self, action: Action, error: ReconcilerError) -> None:
        entry = entries.of_fault(self.feed.project, self.feed.name, action.path, error)
        self._close(action, self.report.failed, entry)
        if isinstance(error, FileError):
            self.plan.failures.remember(action, error)

    def _close(self, action: Action, into: list[Entry], entry: Entry) -> None:
        self._closed.add(action.id)
        into.append(entry)

    @property
    def left(self) -> Sequence[Entry]:
        actions = self.plan.runnable if len(self._closed) < len(self.plan.runnable) else ()
        return paged.collect((entries.of_action(a) for a in actions if a.id not in self._closed), ENTRIES)

    def finish(self) -> list[Event]:
        """Completes the report. Returns the events that no commit has recorded."""
        report = self.report
        report.left, report.notes = self.left, folded(report.notes)
        report.actions = self._done.compact()
        if not self._is_in_order:
            report.actions = paged.collect(paged.sort(self._done, attrgetter("path"), ENTRIES), ENTRIES)
        report.consumed = self.consumed.compact()
        for listed in (report.held, report.failed, report.waiting):
            # A purge comes before the files that wait for it, which may be too many to show.
            listed.sort(key=lambda entry: (entry.action != "purge", entry.path))
        if not report.error:
            self.plan.failures.save()
        problem = [Event(self._run, report.name, "", "error", report.error, None, None, None)] if report.error else []
        return [
            *problem,
            *(self._event(entry, name) for name in ("held", "failed", "lost") for entry in getattr(report, name)),
        ]
