"""Plans a project: reads each target's receipts, has each table planned, and describes the outcome."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reconciler.concurrency import together
from reconciler.engine import entries
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.destinations import check_destinations
from reconciler.engine.plan.table import TablePlanner
from reconciler.engine.plan.takers import Takers
from reconciler.engine.plan.work import MappingWork, TableWork
from reconciler.engine.report import Entry, Orphan, Plan, folded
from reconciler.engine.saved_plans import address_hash
from reconciler.engine.session import Session, timestamp
from reconciler.engine.store import Store
from reconciler.errors import TargetError


@dataclass
class ProjectWork:
    options: PlanOptions
    now: str
    tables: list[TableWork]
    orphans: list[Orphan]

    @property
    def hashes_to_load(self) -> set[str]:
        return {a.content.sha256 for mapping in self.mappings for a in mapping.runnable if a.loads and a.content}

    @property
    def hashes_left_unfinished(self) -> set[str]:
        """Their last bytes are looked at in every run until `after` removes them."""
        return {work.scan.files[path].sha256 for work in self.mappings for path in work.scan.unfinished}

    @property
    def needs_bookkeeping(self) -> bool:
        return any(mapping.marks or mapping.owes_copies for mapping in self.mappings)

    @property
    def mappings(self) -> list[MappingWork]:
        return sorted((work for table in self.tables for work in table.mappings), key=lambda work: work.feed.name)


def targets_written(feeds: Iterable[Feed]) -> set[str]:
    """Those of the feeds, and of others whose receipts `after` has to consult and mark."""
    return {f.mapping.target for feed in feeds for f in (feed.neighbours if feed.mapping.after else [feed])}


async def plan_project(session: Session, options: PlanOptions) -> Plan:
    """A plan that no apply follows in this session."""
    work = await plan_work(session, options, timestamp())
    for mapping in work.mappings:
        await session.unless_stopped(mapping.feed.keep_if_withdrawn(mapping.scan.files))
    session.downloads.keep(work.hashes_to_load)
    for mapping in work.mappings:
        for path in sorted(mapping.scan.files.keys() & mapping.feed.withdrawn.files):
            mapping.report.note(mapping.feed.withdrawn_note(path))
        # Only an apply needs them, and they are a fifth of the memory of a plan of many new files.
        mapping.scan.stamps.clear()
    return describe(session, work)


async def plan_work(session: Session, options: PlanOptions, now: str, feeds: Sequence[Feed] = ()) -> ProjectWork:
    """Of the mappings that the options select, unless `feeds` are given."""
    everything = not feeds and len(session.select(options)) == len(session.feeds)
    feeds = feeds or session.select(options)
    names = set(session.project.spec.targets) if everything else targets_written(feeds)
    stores = [session.store(name) for name in sorted(names)]
    await together(_refresh(session, store) for store in stores)

    await session.prepare((f for feed in feeds for f in (feed.neighbours if feed.may_be_consumed else [feed])), now)

    by_table: dict[tuple[str, str], list[Feed]] = defaultdict(list)
    for feed in feeds:
        by_table[feed.mapping.target, feed.table].append(feed)
    planners = [TablePlanner(session, sharers, options, now) for sharers in by_table.values()]
    tables = await session.unless_stopped(together(planner.plan() for planner in planners))
    for store in stores:
        await check_destinations(store, [work for table in tables if table.store is store for work in table.mappings])
    return ProjectWork(options, now, tables, _orphans(session, stores) if everything else [])


def describe(session: Session, work: ProjectWork) -> Plan:
    plan = Plan([], work.orphans, work.now, work.options)
    plan.variables, plan.withheld_variables = dict(session.project.given_variables), session.project.withheld_variables
    sharing = [mapping for mapping in work.mappings if mapping.feed.may_be_consumed]
    takers = Takers(
        session, {(m.feed.name, a.path, a.content.sha256) for m in sharing for a in m.runnable if a.content}
    )
    for table in work.tables:
        changes = [change.description for change in table.changes]
        for mapping in table.mappings:
            report = mapping.held_report()
            report.actions = [entries.of_action(a, *mapping.counts.get(a.path, ())) for a in mapping.runnable]
            if not report.error and (report.actions or not table.loads_anything):
                report.schema_changes, changes = changes, []
            if mapping.feed.mapping.after:
                report.consumed += _to_be_consumed(mapping, takers)
            report.notes = folded(report.notes)
            plan.mappings.append(report.without_rows() if mapping.feed.mapping.is_raw else report)
            plan.specs[mapping.feed.name] = mapping.feed.settings_hash
            plan.addresses[mapping.feed.name] = address_hash(session.project, table.store.name)
    plan.mappings.sort(key=lambda report: report.name)
    return plan


def _to_be_consumed(work: MappingWork, takers: Takers) -> list[Entry]:
    return [
        entries.of_consumed(work.feed, path, content)
        for path, content in sorted(work.scan.files.items())
        if path not in work.scan.unfinished and all(t.has_it for t in takers.of(work.feed, path, content.sha256))
    ]


async def _refresh(session: Session, store: Store) -> None:
    try:
        if store.error is None:
            await store.refresh({feed.table for feed in session.feeds.values() if feed.mapping.target == store.name})
    except TargetError as error:
        store.error = error


def _orphans(session: Session, stores: Sequence[Store]) -> list[Orphan]:
    declared = {(f.mapping.target, name, f.table) for f in session.feeds.values() for name in f.names}
    names = {name for _, name, _ in declared}
    totals = {store.name: store.totals for store in stores}
    for target in session.ledger.targets():
        if target not in totals:
            totals[target] = [total for total in session.ledger.totals(target) if total.mapping not in names]
    return [
        Orphan(total.mapping, target, total.table, total.files, total.rows)
        for target in sorted(totals)
        for total in totals[target]
        if (target, total.mapping, total.table) not in declared
    ]
