"""Flags that several commands share, each group declared once as a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from reconciler.errors import UsageError

if TYPE_CHECKING:
    from reconciler.engine.options import PlanOptions
    from reconciler.spec.project import Project

STALL_TIMEOUT = "5m"
PARALLELISM = 16

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Markdown = Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request.")]
AutoApprove = Annotated[bool, Option("--auto-approve", help="Do not ask.")]
DetailedExitcode = Annotated[bool, Option("--detailed-exitcode", help="Exit with 2 if there are changes or drift.")]
Only = Annotated[
    list[str] | None, Option(metavar="MAPPING", help="Just this mapping or tag, or a glob of them. Repeatable.")
]
Exclude = Annotated[
    list[str] | None, Option(metavar="MAPPING", help="Not this mapping or tag, or a glob of them. Repeatable.")
]
Deep = Annotated[bool, Option("--deep", help="Compare the target's values too, by reading the files again.")]
LockTimeout = Annotated[
    str | None,
    Option(metavar="DURATION", help="How long to wait for other applies, such as 30s. Unset, up to 1h for each."),
]
StallTimeout = Annotated[str, Option(metavar="DURATION", help="Cut off a server that makes no progress for this long.")]
Parallelism = Annotated[int, Option(min=1, max=1024, metavar="N", help="How many files to fetch at once.")]


@dataclass(frozen=True)
class ProjectFlags:
    directory: Annotated[str | None, Option("-C", metavar="DIR", help="The project folder. [default: this one]")] = None
    specs: Annotated[str | None, Option(metavar="PATH", help="A spec file, or a folder of them. [default: specs]")] = (
        None
    )
    state: Annotated[str | None, Option(metavar="PATH", help="The ledger. [default: state/ledger.db]")] = None
    var: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a variable. Repeatable.")] = None
    var_file: Annotated[list[str] | None, Option(metavar="FILE", help="Set variables from YAML. Repeatable.")] = None

    @property
    def folder(self) -> str:
        return self.directory or "."

    @property
    def specs_path(self) -> str:
        return self.specs or "specs"

    def load(self, saved_variables: Mapping[str, str] | None = None, *, defer_secrets: bool = True) -> "Project":
        from reconciler.spec.loader import load_project

        variables = dict(saved_variables or {})
        for setting in self.var or ():
            name, equals, value = setting.partition("=")
            if not equals:
                raise UsageError("--var takes NAME=VALUE.")
            variables[name] = value
        return load_project(
            self.folder,
            specs=self.specs_path,
            state=self.state or "state/ledger.db",
            variables=variables,
            variable_files=self.var_file or (),
            defer_secrets=defer_secrets,
        )


@dataclass(frozen=True)
class PlanFlags:
    only: Only = None
    exclude: Exclude = None
    initialize: Annotated[bool, Option("--initialize", help="Reload every file, all or nothing.")] = False
    reload: Annotated[list[str] | None, Option(metavar="GLOB", help="Load these files again. Repeatable.")] = None
    checksum: Annotated[bool, Option("--checksum", help="Hash every file, whatever its stamp says.")] = False
    allow_destroy: Annotated[bool, Option("--allow-destroy", help="Go ahead with what would be held.")] = False
    check: Annotated[bool, Option("--check", help="Also parse what would load; report rows and faults.")] = False
    diff: Annotated[bool, Option("--diff", help="Also show the rows that would change.")] = False
    repair: Annotated[bool, Option("--repair", help="Reload the files whose data others have changed.")] = False
    deep: Deep = False

    def options(self) -> "PlanOptions":
        from reconciler.engine.options import PlanOptions

        if self.deep and not self.repair:
            raise UsageError("--deep is for drift and for --repair.")
        lists: dict[str, Any] = {name: tuple(getattr(self, name) or ()) for name in ("only", "exclude", "reload")}
        return PlanOptions(**vars(self) | lists)


def require_one_view(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise UsageError("--json and --markdown cannot be used together.")


def duration(flag: str, text: str) -> float:
    from reconciler.options import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into its fields. They may come before the command's name or after it."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}
    keyword = inspect.Parameter.KEYWORD_ONLY

    @functools.wraps(command)
    def spread(context: typer.Context, **values: Any) -> None:
        leading = context.find_root().params if context.parent else {}
        for name, group in groups.items():
            own = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**{flag: _either(leading.get(flag), value) for flag, value in own.items()})
        command(**values)

    spread_out = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        *(parameter.replace(kind=keyword) for parameter in parameters if parameter.name not in groups),
        *(
            inspect.Parameter(field.name, keyword, default=field.default, annotation=field.type)
            for group in groups.values()
            for field in dataclasses.fields(group)
        ),
    ]
    vars(spread)["__signature__"] = inspect.Signature(spread_out)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in spread_out}
    return spread


def _either(before: Any, after: Any) -> Any:
    return [*before, *(after or ())] if isinstance(before, list | tuple) else after or before or after


def stall_seconds(text: str) -> float:
    if (seconds := duration("--stall-timeout", text)) <= 0:
        raise UsageError("--stall-timeout has to be more than 0.", "To wait very long, give a time such as 7d.")
    return seconds
