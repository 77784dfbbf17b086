"""What follows the diff: an ordered list of reviews, which weigh what the diff alone cannot know.

A review reads the plan and returns verdicts, and sees the verdicts of those before it already applied. To add a hold,
write a function that yields `HoldAction`, and put it in `REVIEWS` ahead of `_release_holds`.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from datetime import datetime

from reconciler import paged, phrases
from reconciler.concurrency import together
from reconciler.engine import holds
from reconciler.engine.plan.dry_run import dry_run_actions
from reconciler.engine.plan.losses import follow_unloaded
from reconciler.engine.plan.mapping import reloads_of
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, ReviewContext
from reconciler.engine.plan.reviews.destinations import check_destinations
from reconciler.engine.plan.reviews.diff_review import add_diffs
from reconciler.engine.plan.reviews.mended_rejects import hold_mended_rejects
from reconciler.engine.plan.reviews.overwrites import hold_overwrites, recall_overwrites
from reconciler.engine.plan.reviews.past_settings import changed_settings
from reconciler.engine.plan.reviews.remembered_holds import ReadingReview, remembering
from reconciler.engine.plan.reviews.repeats import RepeatFinder
from reconciler.engine.plan.reviews.schema import review_schema
from reconciler.engine.plan.reviews.shrinkage import hold_shrinkage
from reconciler.engine.plan.verdicts import (
    ChangeAction,
    FailAction,
    FailMapping,
    HoldAction,
    HoldMapping,
    Note,
    Overdue,
    ReleaseAction,
    Verdict,
    VerdictsByMapping,
    apply_verdicts,
)
from reconciler.engine.plan.versions import Versions, merges_by_name
from reconciler.errors import TargetError
from reconciler.model import CURRENT_STATES, Effect, Hold, HoldCause, Kind
from reconciler.paged import ACTIONS

Review = Callable[[ReviewContext, Sequence[GroupPlan]], Awaitable[VerdictsByMapping]]
"""It is given the plans of all the groups of tables in one target."""


async def run_reviews(context: ReviewContext, groups: Sequence[GroupPlan]) -> None:
    plans = {plan.feed.name: plan for group in groups for plan in group.mappings}
    for review in REVIEWS:
        for mapping, verdicts in (await review(context, groups)).items():
            apply_verdicts(plans[mapping], verdicts)


def _for_each_mapping(review: Callable[[ReviewContext, GroupPlan, MappingPlan], Iterable[Verdict]]) -> Review:
    """Adapts a review that looks at one mapping and reads nothing. It is not shown a mapping that is in error."""

    async def review_all(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
        return {
            plan.feed.name: review(context, group, plan)
            for group in groups
            for plan in group.mappings
            if not plan.report.error
        }

    return review_all


def _unless_allowed(review: ReadingReview) -> Review:
    """Adapts a review that reads files in order to hold them, which --allow-destroy makes needless."""

    async def review_all(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
        verdicts: dict[str, list[Verdict]] = {}
        for group in () if context.options.allow_destroy else groups:
            for plan in group.mappings:
                try:
                    verdicts[plan.feed.name] = await review(context, group, plan) if plan.actions else []
                except TargetError as error:
                    verdicts[plan.feed.name] = [FailMapping(plan.feed.target_fault(error))]
        return verdicts

    return review_all


def _explain_losses(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    lost = [receipt for receipt in group.voided if receipt.mapping in plan.feed.names]
    if not lost:
        return
    paths = {receipt.path for receipt in lost if receipt.state in CURRENT_STATES}
    for action in plan.actions:
        if action.path in paths:
            yield ChangeAction(action.id, action._replace(kind=Kind.REPLACE, reason="the target lost it"))


def _explain_lasting_damage(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    if not plan.damaged:
        return
    mended = {a.receipt.file_id for a in plan.with_receipt if a.receipt and a.effect is not Effect.NOTHING}
    if lasting := len(plan.damaged - mended):
        yield Note(f"{phrases.count(lasting, 'file')} cannot be repaired, as the source no longer has what was loaded")


def _explain_reloads(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterable[Verdict]:
    plan.report.setting_changes = list(dict.fromkeys(changed_settings(group.open_target, plan)))
    return ()


def _hold_repeats_of_orphans(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    """Holds the files that a mapping which is no longer declared has loaded into the same table."""
    owners = {key: r.mapping for r in group.orphaned if r.row_count for key in (r.path, r.sha256)}
    if not owners:
        return
    for action in plan.actions:
        owner = owners.get(action.path) or (action.content and owners.get(action.content.sha256))
        if owner and action.kind is Kind.ADD:
            remedy = f'If this mapping was "{owner}", set renamed_from: {owner}.'
            yield HoldAction(
                action.id, Hold(HoldCause.REPEAT, f'"{owner}" has loaded it into this table already', remedy)
            )


def _hold_misordered(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    """Under `merge` the later file wins, so a new one must have a sure place among the others."""
    feed = plan.feed
    if merges_by_name(feed) and (new := [action for action in plan.runnable if action.kind is Kind.ADD]):
        paths = [*group.open_target.paths(feed.names), *(action.path for action in new), *plan.scan.later]
        doubts = Versions(modified=plan.versions.modified).doubts(paths)
        yield from (HoldAction(a.id, doubt.hold_beside(doubt.other)) for a in new if (doubt := doubts.get(a.path)))


def _hold_former_tables(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    """Holds the reloads that would take a file's rows out of a table which the mapping no longer fills."""
    for action in plan.runnable_with_receipt if plan.feed.capabilities.can_take_back else ():
        if action.receipt and action.receipt.tables and action.effect is Effect.LOAD_WHOLE:
            left = {t: own.rows for t, own in action.receipt.counts.items() if own.rows and t not in plan.feed.tables}
            if left:
                rows, tables = phrases.count(sum(left.values()), "row"), " and ".join(map(phrases.quoted, left))
                reason = f"would remove its {rows} from {tables}, which the mapping no longer fills"
                remedy = "If those rows should stay, put the table back under tables."
                yield HoldAction(action.id, Hold(HoldCause.SHRINK, reason, remedy))


def _release_holds(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    """Leave to go ahead does not say which of two files is the later, so that hold stays."""
    if context.options.allow_destroy:
        yield from (ReleaseAction(a.id) for a in plan.held if a.hold and a.hold.cause is not HoldCause.ORDER)


def _recall_failures(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    if context.options.initialize or not plan.failures.has_any:
        return
    reloads = reloads_of(context.options)
    for action in plan.actions:
        is_retried = action.hold or (reloads and reloads(action.path))
        if not is_retried and (fault := plan.failures.recall(action)):
            yield FailAction(action.id, fault)


async def _dry_run(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
    """Parses, without writing, what `--check` asks for and the reloads that look cut short."""
    session, executor, options, _ = context

    async def one(plan: MappingPlan) -> tuple[str, list[Verdict]]:
        most = plan.feed.mapping.max_shrink_percent
        # Such loads cannot stop at a file whose rows turn out to be another's, as one after another do.
        needs_sums = plan.feed.holds_repeats and (options.initialize or executor.loads_side_by_side)
        wanted = (
            action
            for action in (plan.runnable if options.check or needs_sums else plan.runnable_with_receipt)
            if action.loads
            and (
                options.check
                or (
                    not options.allow_destroy
                    and (holds.may_shrink(action, most) or (needs_sums and action.brings_new_content))
                )
            )
        )
        doubtful = paged.collect(wanted, ACTIONS)
        return plan.feed.name, await dry_run_actions(session, executor, plan, doubtful, options) if doubtful else []

    return dict(await together(one(plan) for group in groups for plan in group.mappings))


async def _hold_repeats(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
    verdicts: dict[str, Iterable[Verdict]] = {}
    for group in (group for group in groups if any(plan.actions for plan in group.mappings)):
        pending, allowed = {plan.feed.name: plan.runnable for plan in group.mappings}, context.options.allow_destroy
        try:
            finder = RepeatFinder(context.session, group, pending, group.receipt_updates, allow_destroy=allowed)
            verdicts |= await finder.find()
        except TargetError as error:
            verdicts |= {plan.feed.name: [FailMapping(plan.feed.target_fault(error))] for plan in group.mappings}
    return verdicts


async def _compare_rows(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
    """Mappings take turns, so that the memory which a comparison needs does not add up."""
    if context.options.diff:
        for plan in (plan for group in groups for plan in group.mappings):
            await add_diffs(context.session, plan, context.options)
    return {}


def _hold_full_reload(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    if context.options.initialize and plan.held:
        yield HoldMapping(Hold(HoldCause.FULL_RELOAD, "a full reload is held as a whole"))


def _check_arrivals(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    expect = plan.feed.mapping.expect
    if (
        expect is None
        or expect.new_file_within is None
        or any(action.loads and action.brings_new_content for action in plan.runnable)
    ):
        return
    limit = phrases.duration(expect.new_file_within)
    latest = max((t.last_arrival for t in group.open_target.totals if t.mapping in plan.feed.names), default=None)
    if latest is None:
        yield Overdue(f"no file has arrived yet, and one is expected every {limit}")
        return
    quiet = (datetime.fromisoformat(context.now) - datetime.fromisoformat(latest)).total_seconds()
    if quiet > expect.new_file_within:
        yield Overdue(f"no new content for {phrases.duration(quiet)}; it is expected within {limit}")


def _warn_of_resending(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    if not plan.feed.capabilities.can_take_back and any(action.loads for action in plan.runnable):
        yield Note("its target takes nothing back, and gets each file at least once: a crash may repeat one")


async def _check_schemas(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
    found = await together(review_schema(group, context.options) for group in groups)
    return {mapping: verdicts for of_group in found for mapping, verdicts in of_group.items()}


async def _check_destinations(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
    return await check_destinations(groups[0].open_target, [plan for group in groups for plan in group.mappings])


async def _follow_unloaded(context: ReviewContext, groups: Sequence[GroupPlan]) -> VerdictsByMapping:
    for group in groups:
        for plan in group.mappings:
            await follow_unloaded(context.session, group, plan, context.now)
    return {}


def _check_calendar(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterable[Verdict]:
    mapping = plan.feed.mapping
    if not mapping.expect and not any("DATE_ITEM" in template.names for template in mapping.files):
        return ()
    from reconciler.engine.plan.reviews.calendar import check_calendar

    return check_calendar(group, plan, context.now)


REVIEWS: Sequence[Review] = (
    _for_each_mapping(_explain_losses),
    _for_each_mapping(_explain_lasting_damage),
    _for_each_mapping(_explain_reloads),
    _for_each_mapping(_hold_repeats_of_orphans),
    _for_each_mapping(_hold_misordered),
    _for_each_mapping(_hold_former_tables),
    _for_each_mapping(recall_overwrites),
    # --allow-destroy lifts the holds above. The reviews below look at that option themselves.
    _for_each_mapping(_release_holds),
    _for_each_mapping(_recall_failures),
    _dry_run,
    _unless_allowed(hold_overwrites),
    _unless_allowed(remembering(hold_mended_rejects)),
    _hold_repeats,
    _unless_allowed(remembering(hold_shrinkage)),
    _compare_rows,
    _for_each_mapping(_hold_full_reload),
    _for_each_mapping(_check_arrivals),
    _for_each_mapping(_warn_of_resending),
    _check_schemas,
    _check_destinations,
    # What is left is to see which files are not going to load.
    _follow_unloaded,
    _for_each_mapping(_check_calendar),
)
