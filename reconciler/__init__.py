"""Terraform for file ingestion.

    project = reconciler.load_project("path/to/project")
    plan = reconciler.plan(project)
    result = reconciler.apply(project, plan)

Exceptions are in `reconciler.errors`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reconciler.version import __version__ as __version__

if TYPE_CHECKING:
    from reconciler.api import apply, apply_async, destroy, drift, drift_async, plan, plan_async
    from reconciler.engine.drift.report import Drift, Finding
    from reconciler.engine.report import Entry, MappingReport, Plan, Result
    from reconciler.engine.saved_plans import read_plan, save_plan
    from reconciler.engine.settings import PlanOptions, Progress, Runtime
    from reconciler.errors import ReconcilerError
    from reconciler.spec.loader import load_project
    from reconciler.spec.project import Project


__all__ = [
    "Drift",
    "Entry",
    "Finding",
    "MappingReport",
    "Plan",
    "PlanOptions",
    "Progress",
    "Project",
    "ReconcilerError",
    "Result",
    "Runtime",
    "apply",
    "apply_async",
    "destroy",
    "drift",
    "drift_async",
    "load_project",
    "plan",
    "plan_async",
    "read_plan",
    "save_plan",
]

_HOMES = (
    "errors",
    "engine.settings",
    "engine.report",
    "spec.loader",
    "engine.saved_plans",
    "engine.drift.report",
    "api",
)


def __getattr__(name: str) -> Any:
    """Public names are imported on first use, so that `reconciler --help` stays quick."""
    for home in _HOMES if name in __all__ else ():
        if (found := getattr(import_module(f"reconciler.{home}"), name, None)) is not None:
            return found
    raise AttributeError(f"module 'reconciler' has no attribute {name!r}")
