"""Takes a worker's secrets out of the errors that it sends back, since the coordinator may not know them."""

import copy
from collections.abc import Iterable, Mapping
from typing import TypeVar

from reconciler.engine.read.parcels import Failed, Outcome
from reconciler.errors import FileError, ReconcilerError
from reconciler.spec.project import Project

T = TypeVar("T")
E = TypeVar("E", bound=ReconcilerError)


def redacted(error: E, project: Project) -> E:
    """A copy, which also lacks the library's error that caused it."""
    safe = copy.copy(error)
    safe.message, safe.remedy = project.redact(error.message), project.redact(error.remedy)
    safe.args = (project.redact(str(error)),)
    if isinstance(safe, FileError):
        safe.value = safe.value and project.redact(safe.value)
    return safe


def redacted_by_path(found: Mapping[str, T], project: Project) -> dict[str, T]:
    return {path: redacted(a, project) if isinstance(a, ReconcilerError) else a for path, a in found.items()}


def redacted_outcomes(outcomes: Iterable[Outcome], project: Project) -> list[Outcome]:
    return [o._replace(error=redacted(o.error, project)) if isinstance(o, Failed) else o for o in outcomes]
