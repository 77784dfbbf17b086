"""Plans a project: reads each target's receipts, has each group of tables planned, and describes the outcome."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from reconciler import paged
from reconciler.concurrency import together
from reconciler.engine import entries
from reconciler.engine.control import timestamp
from reconciler.engine.executor import Executor
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.group import GroupPlanner, connected
from reconciler.engine.plan.new_columns import foresee_columns
from reconciler.engine.plan.overlaps import Overlaps, would_be_lost
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, ReviewContext
from reconciler.engine.plan.reviews import run_reviews
from reconciler.engine.report import ENTRIES, Entry, Orphan, Plan, folded
from reconciler.engine.saved_plans import address_hash
from reconciler.engine.session import Session
from reconciler.errors import TargetError


@dataclass
class ProjectPlan:
    options: PlanOptions
    now: str
    groups: list[GroupPlan]
    orphans: list[Orphan]

    @property
    def hashes_to_load(self) -> set[str]:
        """Those of downloads."""
        remote = (mapping for mapping in self.mappings if not mapping.feed.source_options.is_local)
        return {a.content.sha256 for mapping in remote for a in mapping.runnable if a.loads and a.content}

    @property
    def hashes_to_keep(self) -> set[str]:
        """Until the apply."""
        return self._without_private(self.hashes_to_load)

    @property
    def hashes_left_unfinished(self) -> set[str]:
        """Their last bytes are looked at in every run until `after` removes them."""
        unfinished = {plan.scan.files[path].sha256 for plan in self.mappings for path in plan.scan.unfinished}
        return self._without_private(unfinished)

    def _without_private(self, hashes: set[str]) -> set[str]:
        """A file with private columns is downloaded again rather than kept, unless that may give other bytes."""
        return hashes and hashes.difference(
            content.sha256
            for plan in self.mappings
            if plan.feed.mapping.has_private_columns and not plan.feed.source_options.downloads_to_list
            for content in plan.scan.files.values()
        )

    @property
    def needs_bookkeeping(self) -> bool:
        return any(
            plan.receipt_updates
            or plan.owes_copies
            or (not plan.report.error and set(plan.unloaded) != set(group.open_target.unloaded(plan.feed.names)))
            for group in self.groups
            for plan in group.mappings
        )

    @property
    def mappings(self) -> list[MappingPlan]:
        return sorted((plan for group in self.groups for plan in group.mappings), key=lambda plan: plan.feed.name)


def targets_written(session: Session, configs: Iterable[MappingConfig]) -> set[str]:
    """Returns the mappings' targets, and those of other mappings whose receipts `after` has to read and update."""
    names = (name for config in configs for name in (config.overlapping if config.mapping.after else [config.name]))
    return {session.mappings[name].mapping.target for name in names}


async def plan_project(session: Session, options: PlanOptions) -> Plan:
    """A plan that no apply follows in this session."""
    plan = await make_plan(session, Executor(session), options, timestamp())
    await foresee_columns(session, plan.groups)
    for mapping in plan.mappings:
        await session.control.unless_stopped(mapping.feed.files.keep_if_withdrawn(mapping.scan.files))
    session.downloads.keep(plan.hashes_to_keep)
    for mapping in plan.mappings:
        for path in sorted(mapping.scan.files.keys() & mapping.feed.files.withdrawn.files):
            mapping.report.note(mapping.feed.withdrawn_note(path))
    return describe(session, plan)


async def make_plan(
    session: Session, executor: Executor, options: PlanOptions, now: str, configs: Sequence[MappingConfig] = ()
) -> ProjectPlan:
    """Plans the mappings that the options select, unless `configs` are given."""
    everything = not configs and len(session.select(options)) == len(session.mappings)
    configs = configs or session.select(options)
    names = targets_written(session, configs)
    if everything:
        # A target that no mapping uses is only asked for orphans, which is not worth asking for its secrets.
        names |= session.project.targets_with_secrets
    open_targets = [session.open_target(name) for name in sorted(names)]
    await together(_refresh(session, open_target) for open_target in open_targets)

    await session.open_feeds(
        (name for c in configs for name in (c.overlapping if c.may_be_consumed else [c.name])), now
    )

    by_target: dict[str, list[Feed]] = defaultdict(list)
    for config in configs:
        by_target[config.mapping.target].append(session.feeds[config.name])
    executor.share_listings(feed for own in by_target.values() for feed in own)
    context = ReviewContext(session, executor, options, now)
    planned = await session.control.unless_stopped(together(_plan_target(context, own) for own in by_target.values()))
    groups = [group for of_target in planned for group in of_target]
    return ProjectPlan(options, now, groups, _orphans(session, open_targets) if everything else [])


async def _plan_target(context: ReviewContext, feeds: Sequence[Feed]) -> list[GroupPlan]:
    session, executor, options, _ = context
    planners = [GroupPlanner(session, executor, own, options) for own in connected(feeds, lambda feed: feed.tables)]
    groups = await together(planner.plan() for planner in planners)
    await run_reviews(context, groups)
    return groups


def describe(session: Session, plan: ProjectPlan) -> Plan:
    described = Plan([], plan.orphans, plan.now, plan.options)
    described.variables, described.withheld_variables = (
        dict(session.project.given_variables),
        session.project.withheld_variables,
    )
    sharing = [mapping for mapping in plan.mappings if mapping.feed.may_be_consumed]
    promised = {
        m.feed.name: paged.collect_dict((a.path, a.content.sha256) for a in m.runnable if a.content) for m in sharing
    }
    overlaps = Overlaps(session, promised)
    for group in plan.groups:
        changes = [group.describe(table.name, change) for table in group.tables.values() for change in table.changes]
        for mapping in group.mappings:
            report = mapping.held_report()
            listed = (entries.of_action(a, *mapping.counts.get(a.path, ())) for a in mapping.runnable)
            report.actions = paged.collect(listed, ENTRIES)
            if not report.error and (report.actions or not group.loads_anything):
                report.schema_changes, changes = changes, []
            if mapping.feed.mapping.after:
                report.consumed = paged.collect(_to_be_consumed(mapping, overlaps), ENTRIES)
            report.notes = folded(report.notes)
            described.mappings.append(report.without_rows() if mapping.feed.mapping.is_raw else report)
            described.specs[mapping.feed.name] = mapping.feed.settings_hash
            described.addresses[mapping.feed.name] = address_hash(session.project, group.open_target.name)
    described.mappings.sort(key=lambda report: report.name)
    return described


def _to_be_consumed(plan: MappingPlan, overlaps: Overlaps) -> Iterator[Entry]:
    return (
        entries.of_consumed(plan.feed, path, content)
        for path, content in paged.sorted_items(plan.scan.files)
        if path not in plan.scan.unfinished
        for found in [overlaps.of_bundle(plan.feed, path, content.sha256)]
        if all(overlap.has_it for overlap in found) and not would_be_lost(plan.feed, path, found)
    )


async def _refresh(session: Session, open_target: OpenTarget) -> None:
    try:
        if open_target.error is None:
            await open_target.refresh(
                {t for c in session.mappings.values() if c.mapping.target == open_target.name for t in c.tables}
            )
    except TargetError as error:
        open_target.error = error


def _orphans(session: Session, open_targets: Sequence[OpenTarget]) -> list[Orphan]:
    declared = {(f.mapping.target, name, t) for f in session.mappings.values() for name in f.names for t in f.tables}
    names = {name for _, name, _ in declared}
    # A mapping whose target is a variable has not left its rows in the others: they are another environment's.
    switching = [f for f in session.mappings.values() if session.project.has_variable_target(f.name)]
    current = {name: f.mapping.target for f in switching for name in f.names}
    totals = {open_target.name: open_target.totals for open_target in open_targets}
    for target in session.ledger.targets():
        if target not in totals:
            totals[target] = [total for total in session.ledger.totals(target) if total.mapping not in names]
    return [
        Orphan(total.mapping, target, total.table, total.files, total.rows)
        for target in sorted(totals)
        for total in totals[target]
        if (target, total.mapping, total.table) not in declared
        and current.get(total.mapping, target) == target
        and session.project.spec.owns(total.project)
    ]
