"""Plans one mapping: scans, diffs, and then weighs what the diff alone cannot know."""

from collections.abc import Sequence
from datetime import datetime

from reconciler import phrases
from reconciler.engine import entries, holds
from reconciler.engine.executor import Executor
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.diff import Diff, Rules, diff
from reconciler.engine.plan.dry_run import dry_run_actions
from reconciler.engine.plan.plans import MappingPlan, TablePlan
from reconciler.engine.plan.scan import Scan, Scanner
from reconciler.engine.report import Entry
from reconciler.engine.session import Session
from reconciler.errors import SourceError, TargetError
from reconciler.model import CURRENT_STATES, NO_STAMP, Action, Content, Effect, Kind, Receipt, Unready
from reconciler.sources.selection import Selection
from reconciler.spec.recipe import Recipes, limits_of

_UNFINISHED = "may be unfinished, so after leaves it until its writer has closed it, or it has held still for an hour"


class MappingPlanner:
    def __init__(
        self, session: Session, executor: Executor, table: TablePlan, plan: MappingPlan, options: PlanOptions, now: str
    ) -> None:
        self._session = session
        self._executor = executor
        self._table = table
        self._plan = plan
        self._feed = plan.feed
        self._options = options
        self._now = now
        self._reloads = Selection(options.reload, pass_over_temporary=False).covers if options.reload else None

    async def plan(self, orphaned: Sequence[Receipt]) -> None:
        """`orphaned` are the table's receipts that belong to no declared mapping."""
        plan, feed, options = self._plan, self._feed, self._options
        try:
            receipts = await self._scan()
            if options.deep and not self._table.has_lost_a_column:
                await self._compare_values(receipts)
        except TargetError as error:
            plan.report.error, plan.receipt_updates = feed.target_fault(error), {}
            return
        except SourceError as error:
            plan.report.error, plan.receipt_updates = feed.source_fault(error), {}
            return
        rules = Rules(
            feed.mapping,
            feed.origin,
            feed.settings.recipe_of,
            feed.files.covers,
            self._reloads,
            options.initialize,
            path_matters=feed.settings.recipes_use_path or feed.mapping.mode == "merge",
            may_be_consumed=feed.may_be_consumed,
            can_be_cut=feed.settings.can_be_cut,
            at_rest=plan.scan.at_rest,
            known_absent=plan.scan.known_absent,
            repairs={file_id: damage.detail for file_id, damage in self._table.audit.damage.items()},
        )
        found = diff(plan.scan.files, plan.scan.unread, receipts, rules)
        plan.actions = found.actions
        plan.receipt_updates |= found.receipt_updates
        self._describe(found)
        self._explain_losses([receipt for receipt in self._table.voided if receipt.mapping in feed.names])
        self._explain_lasting_damage(receipts)
        self._hold_repeats(orphaned)
        if options.allow_destroy:
            plan.actions = [action._replace(hold=None) if action.hold else action for action in plan.actions]
        if not options.initialize:
            self._recall_failures()
        await self._dry_run()
        if options.initialize and any(action.hold for action in plan.actions):
            plan.hold("a full reload is held as a whole")
        self._check_arrivals()
        plan.owes_copies = bool(self._session.ledger.owed_copies(feed.name))
        if not feed.capabilities.can_take_back and any(action.loads for action in plan.runnable):
            plan.report.note("its target takes nothing back, and gets each file at least once: a crash may repeat one")

    async def _compare_values(self, receipts: Sequence[Receipt]) -> None:
        from reconciler.engine.plan.deep_audit import compare_values

        damage = self._table.audit.damage
        intact = [receipt for receipt in receipts if receipt.file_id not in damage]
        damage |= await compare_values(self._session, self._table.open_target, self._plan, intact)

    async def _scan(self) -> Sequence[Receipt]:
        """Fills in the scan, and returns the receipts that the diff has to see."""
        session, feed, table = self._session, self._feed, self._table
        asks_by_name = not feed.source_options.can_list and not self._options.checksum
        known = session.ledger.tokens(table.open_target.name, feed.name, feed.origin) if asks_by_name else {}
        listing = await self._executor.list_files(feed, known)
        stamps = listing.files | dict.fromkeys(listing.failed, NO_STAMP) if listing.failed else listing.files
        self._plan.scan = scan = Scan(stamps, listing.passed_over, failed=dict(listing.failed))
        vanished = [path for path in session.ledger.hashed_paths(feed.name) if path not in scan.stamps]
        session.ledger.update_hashes(feed.name, feed.origin, {}, vanished)
        receipts: Sequence[Receipt]
        if (expired := [receipt for receipt in table.expired if receipt.mapping in feed.names]) or table.voided:
            receipts = expired
        elif self._needs_every_file():
            receipts = table.open_target.receipts(table_name=[feed.table], mapping=feed.names)
        else:
            receipts = self._set_aside_files_at_rest(scan)
        receipts = self._without_limits(self._adopted(receipts))
        await Scanner(session, self._executor, feed, receipts, scan).run(checksum=self._options.checksum)
        return [*receipts, *self._originals(scan, receipts)]

    def _needs_every_file(self) -> bool:
        """Whether a file's own stamp and receipt are too little to tell that it needs nothing done."""
        options, mapping = self._options, self._feed.mapping
        return bool(
            options.initialize
            or options.reload
            or options.checksum
            or options.deep
            or self._table.audit.damage
            or mapping.mode == "snapshot"
            or mapping.on_duplicate == "skip"
            or self._feed.may_be_consumed
            or any(total.mapping in mapping.renamed_from for total in self._table.open_target.totals)
        )

    def _set_aside_files_at_rest(self, scan: Scan) -> list[Receipt]:
        """Take the plainly unchanged files out of the scan, so that all further work follows change."""
        feed, open_target, stamps, recipe_of, others = (
            self._feed,
            self._table.open_target,
            scan.stamps,
            self._feed.settings.recipe_of,
            [],
        )
        listed = len(stamps)
        for file_id, path, recipe, token in self._session.ledger.stamps(
            open_target.name, feed.table, feed.name, feed.origin
        ):
            if (stamp := stamps.get(path)) is not None and stamp.token == token and recipe == recipe_of(path):
                del stamps[path]
            else:
                others.append(file_id)
        scan.at_rest = listed - len(stamps)
        return open_target.receipts(file_id=others)

    def _originals(self, scan: Scan, known: Sequence[Receipt]) -> list[Receipt]:
        """Bring back the files at rest of which another file is a duplicate."""
        hashes = {content.sha256 for content in scan.files.values()} if scan.at_rest else ()
        seen, feed = {receipt.file_id for receipt in known}, self._feed
        same = self._table.open_target.receipts(table_name=[feed.table], mapping=[feed.name], sha256=hashes)
        originals = [receipt for receipt in same if receipt.file_id not in seen]
        scan.files |= {r.path: Content(r.sha256, r.size, r.head, r.stamp) for r in originals}
        scan.at_rest -= len(originals)
        return originals

    def _adopted(self, receipts: Sequence[Receipt]) -> Sequence[Receipt]:
        name, plan = self._feed.name, self._plan
        if not self._feed.mapping.renamed_from:
            return receipts
        taken = {r.path for r in receipts if r.mapping == name and r.state in CURRENT_STATES}
        for receipt in receipts:
            if receipt.mapping != name:
                is_current = receipt.state in CURRENT_STATES
                state = "displaced" if is_current and receipt.path in taken else receipt.state
                plan.receipt_updates[receipt.file_id] = receipt._replace(mapping=name, state=state)
                if is_current:
                    taken.add(receipt.path)
                plan.report.note(f'adopts the rows of "{receipt.mapping}"')
        return [plan.receipt_updates.get(receipt.file_id, receipt) for receipt in receipts]

    def _without_limits(self, receipts: Sequence[Receipt]) -> Sequence[Receipt]:
        """Migrates the recipes of release 0.1.0, which counted the format's limits."""
        feed, receipt_updates = self._feed, self._plan.receipt_updates
        if not limits_of(feed.mapping) or feed.settings.recipes_vary:
            return receipts
        former = Recipes(feed.mapping, feed.files.scope_of, feed.files.name_of, with_limits=True)
        migrated = {
            r.file_id: r._replace(recipe=feed.settings.recipe_of(r.path))
            for r in receipts
            if r.recipe == former.of(r.path)
        }
        receipt_updates |= migrated
        return [migrated.get(receipt.file_id, receipt) for receipt in receipts]

    def _describe(self, found: Diff) -> None:
        feed, scanned, report = self._feed, self._plan.scan, self._plan.report
        report.files = scanned.at_rest + len(scanned.stamps) + sum(path not in scanned.stamps for path in scanned.files)
        report.unchanged = scanned.at_rest + found.unchanged
        report.gone = [Entry(r.path, "gone", old_rows=r.row_count) for r in sorted(found.gone, key=lambda r: r.path)]
        ignored = found.ignored | dict.fromkeys(scanned.passed_over, "a hidden or temporary name")
        waiting = scanned.waiting | dict.fromkeys(found.waiting, Unready.STILL_WRITTEN.value)
        report.ignored = [Entry(entries.printable(path), reason) for path, reason in sorted(ignored.items())]
        report.waiting = [Entry(path, reason) for path, reason in sorted(waiting.items()) if path not in ignored]
        report.failed = [
            entries.of_fault(feed.project, feed.name, path, scanned.failed[path])
            for path in sorted(scanned.failed.keys() - ignored.keys())
        ]
        if feed.mapping.after:
            for path in sorted(scanned.unfinished):
                report.note(f"{path}: {_UNFINISHED}")
        # A source that `after` empties is meant to be empty.
        has_loaded = any(total.mapping in feed.names for total in self._table.open_target.totals)
        if not report.files and not (feed.may_be_consumed and has_loaded):
            globs = feed.project.redact(phrases.listed(feed.files.selected.globs, most=3))
            report.note(
                f"no file matches {globs}" if globs else "its items or dates are an empty list, so it takes no file"
            )
        elif self._reloads and not any(map(self._reloads, scanned.stamps)):
            report.note("no file matches --reload")

    def _explain_losses(self, lost: Sequence[Receipt]) -> None:
        plan, paths = self._plan, {receipt.path for receipt in lost if receipt.state in CURRENT_STATES}
        if not lost:
            return
        plan.actions = [
            action._replace(kind=Kind.REPLACE, reason="the target lost it") if action.path in paths else action
            for action in plan.actions
        ]
        hashes = {content.sha256 for content in plan.scan.files.values()}
        if rows := sum(r.row_count for r in lost if r.path not in plan.scan.stamps and r.sha256 not in hashes):
            plan.report.note(f"the target lost {phrases.count(rows, 'row')} of files that are no longer in the source")

    def _explain_lasting_damage(self, receipts: Sequence[Receipt]) -> None:
        damaged = {receipt.file_id for receipt in receipts} & self._table.audit.damage.keys()
        mended = {a.receipt.file_id for a in self._plan.actions if a.receipt and a.effect is not Effect.NOTHING}
        if lasting := len(damaged - mended):
            self._plan.report.note(
                f"{phrases.count(lasting, 'file')} cannot be repaired, as the source no longer has what was loaded"
            )

    def _hold_repeats(self, orphaned: Sequence[Receipt]) -> None:
        owners = {key: r.mapping for r in orphaned if r.row_count for key in (r.path, r.sha256)}
        if not owners:
            return
        for index, action in enumerate(self._plan.actions):
            owner = owners.get(action.path) or (action.content and owners.get(action.content.sha256))
            if owner and action.kind is Kind.ADD:
                self._plan.actions[index] = action._replace(hold=f'"{owner}" has loaded it into this table already')
                self._plan.report.note(f'if this mapping was "{owner}", set renamed_from: {owner}')

    def _recall_failures(self) -> None:
        plan, remaining = self._plan, []
        for action in plan.actions:
            retried = action.hold or (self._reloads and self._reloads(action.path))
            if not retried and (entry := plan.failures.recall(action)):
                plan.report.failed.append(entry)
                plan.foreseen_to_fail.append(action)
            else:
                remaining.append(action)
        plan.actions = remaining

    async def _dry_run(self) -> None:
        """Parse, without writing, what `--check` asks for and the reloads that look cut short."""
        options, most = self._options, self._feed.mapping.max_shrink_percent
        doubtful = [
            action
            for action in self._plan.runnable
            if action.loads and (options.check or (not options.allow_destroy and holds.may_shrink(action, most)))
        ]
        if doubtful:
            await dry_run_actions(self._session, self._executor, self._plan, doubtful, options)

    def _check_arrivals(self) -> None:
        expect = self._feed.mapping.expect
        if expect is None or any(_is_news(action) for action in self._plan.runnable):
            return
        limit = phrases.duration(expect.new_file_within)
        latest = max(
            (t.last_arrival for t in self._table.open_target.totals if t.mapping in self._feed.names), default=None
        )
        if latest is None:
            self._plan.report.overdue = f"no file has arrived yet, and one is expected every {limit}"
            return
        quiet = (datetime.fromisoformat(self._now) - datetime.fromisoformat(latest)).total_seconds()
        if quiet > expect.new_file_within:
            self._plan.report.overdue = f"no new content for {phrases.duration(quiet)}; it is expected within {limit}"


def _is_news(action: Action) -> bool:
    return action.loads and action.brings_new_content
