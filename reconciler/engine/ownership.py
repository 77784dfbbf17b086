"""Keeps apart the projects that share a target, by the name that their receipts record."""

from collections.abc import Collection

from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.open_target import OpenTarget
from reconciler.errors import UsageError
from reconciler.ledger import Total
from reconciler.model import Receipt
from reconciler.spec.project import Project


def _other_projects(project: Project, open_target: OpenTarget, mappings: Collection[str]) -> dict[str, str]:
    """By mapping, the other project that it belongs to."""
    receipts: tuple[Total | Receipt, ...] = (
        *(total for total in open_target.totals if total.mapping in mappings),
        *open_target.unloaded(mappings),
    )
    return {own.mapping: own.project for own in receipts if own.project and not project.spec.owns(own.project)}


def require_own(project: Project, open_target: OpenTarget, *mappings: str) -> None:
    """Raises `UsageError` if one of these mappings belongs to another project."""
    ours = f'this is "{project.spec.project}"' if project.spec.project else "these specs name no project"
    for mapping, owner in _other_projects(project, open_target, mappings).items():
        raise UsageError(
            f'the mapping "{mapping}" in target "{open_target.name}" belongs to the project "{owner}", and {ours}.',
            "Its rows are left alone. Give this project's mapping another name and table, or use another target.\n"
            f'If the two are one project, set project: "{owner}" at the top of the specs, '
            f'or renamed_from: "{owner}" to change its name.',
        )


async def record_project(config: MappingConfig, open_target: OpenTarget) -> None:
    """Puts the project's name in the mapping's receipts from before it had that name."""
    spec = config.project.spec
    totals = (total for total in open_target.totals if total.mapping in config.names)
    if spec.renamed_from or (spec.project and any(total.without_project for total in totals)):
        receipts = (*open_target.receipts(mapping=[config.name]), *open_target.unloaded([config.name]))
        await open_target.record(
            [own._replace(project=spec.project) for own in receipts if own.project != spec.project]
        )
