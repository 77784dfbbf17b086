"""The settings behind a mapping's recipes, so that a reload can say what changed.

They are kept in the target, where a runner without a ledger finds them. So that receipts stay small, only that of the
first file to load with a new recipe carries them.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from reconciler.engine.mappings import Feed
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.plan.plans import MappingPlan
from reconciler.errors import FileError
from reconciler.model import SETTINGS, SHARED_RECIPE, Effect, Receipt
from reconciler.spec.setting_changes import setting_changes, without_secrets

_MOST_RECIPES = 8

PastSettings = Mapping[str, Mapping[str, Any]]
"""By the part of a recipe that files share, the oldest first."""


def _carriers(open_target: OpenTarget, feed: Feed) -> list[Receipt]:
    carrying = [file_id for _, file_id in open_target.details(feed.tables, SETTINGS)]
    return sorted(open_target.receipts(file_id=carrying, mapping=feed.names), key=lambda receipt: receipt.loaded_at)


def past_settings(open_target: OpenTarget, feed: Feed) -> PastSettings:
    return dict(pair for carrier in _carriers(open_target, feed) for pair in carrier.detail(SETTINGS))


def _settings_of(feed: Feed, path: str) -> Any:
    return without_secrets(feed.project, feed.name, feed.settings.for_file(path).recipes.settings)


def changed_settings(open_target: OpenTarget, plan: MappingPlan) -> Iterator[str]:
    """Yields nothing for the files whose settings were not recorded, such as those of earlier releases."""
    feed = plan.feed
    paths = {
        action.receipt.file_id: action.path
        for action in plan.with_receipt
        if action.receipt and action.effect is Effect.LOAD_WHOLE and action.receipt.recipe != action.recipe
    }
    past = past_settings(open_target, feed) if paths else {}
    compared = set()
    # The plan's own receipts may be marked as expired, in place of their recipes.
    for receipt in open_target.receipts(file_id=paths) if past else ():
        old, path = receipt.detail(SHARED_RECIPE) or receipt.recipe, paths[receipt.file_id]
        try:
            settings = feed.settings.for_file(path)
        except FileError:
            continue
        if old in past and (old, settings) not in compared:
            compared.add((old, settings))
            yield from setting_changes(past[old], _settings_of(feed, path), settings.mapping)


def to_carry(feed: Feed, recorded: PastSettings, paths: Iterable[str], earlier: PastSettings) -> list[Any] | None:
    """What a receipt has to carry, if these files or the `earlier` settings have a recipe that is not recorded."""
    known = {**earlier, **recorded}
    for path in paths:
        with suppress(FileError):
            if (recipe := feed.settings.shared_recipe_of(path)) not in known:
                known[recipe] = _settings_of(feed, path)
    return list(known.items())[-_MOST_RECIPES:] if len(known) > len(recorded) else None


async def record_settings(open_target: OpenTarget, feed: Feed, loaded: Iterable[str], earlier: PastSettings) -> None:
    """Commits only if the file that was to carry them did not load or has gone, or others have another recipe."""
    if settings := to_carry(feed, past_settings(open_target, feed), loaded, earlier):
        carriers = _carriers(open_target, feed) or open_target.receipts(table_name=feed.tables, mapping=[feed.name])
        await open_target.record([carrier.with_details(**{SETTINGS: settings}) for carrier in carriers[-1:]])
