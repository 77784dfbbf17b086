"""The commands `plan`, `show`, `apply` and `destroy`, and the question that they ask before a change."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

from reconciler.cli.flags import (
    PARALLELISM,
    STALL_TIMEOUT,
    AutoApprove,
    DetailedExitcode,
    Json,
    LockTimeout,
    Markdown,
    Parallelism,
    PlanFlags,
    ProjectFlags,
    StallTimeout,
    require_one_view,
)
from reconciler.cli.sessions import exit_with, handling_signals, supervised
from reconciler.errors import StoppedError, UsageError

if TYPE_CHECKING:
    from reconciler.engine.destroy import Removal
    from reconciler.engine.report import Plan, Report


def require_terminal(command: str) -> None:
    if not sys.stdin or not sys.stdin.isatty():
        saved = ", or apply a plan saved with `reconciler plan --out FILE`" if command == "apply" else ""
        raise UsageError(
            f"{command} needs approval, and there is no terminal to ask on.", f"Pass --auto-approve{saved}."
        )


def ask(question: str) -> bool:
    """The end of input means no."""
    sys.stdout.flush()
    try:
        with handling_signals(signal.default_int_handler):
            sys.stderr.write(f"{question} [y/N] ")
            sys.stderr.flush()
            return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        sys.stderr.write("\n")
        raise StoppedError from None


def decline(*, ok: bool = True, pending: bool = False) -> NoReturn:
    """The answer no is not an error."""
    sys.stderr.write("Nothing was changed.\n")
    exit_with(ok=ok, pending=pending)


def plan(
    flags: PlanFlags,
    project: ProjectFlags,
    out: Annotated[str | None, Option(metavar="FILE", help="Save the plan, for `apply FILE`.")] = None,
    as_json: Json = False,
    markdown: Markdown = False,
    detailed_exitcode: DetailedExitcode = False,
    parallelism: Parallelism = PARALLELISM,
    stall_timeout: StallTimeout = STALL_TIMEOUT,
) -> None:
    """Say what an apply would do, and change nothing."""
    import reconciler

    require_one_view(as_json, markdown)
    loaded = project.load()
    with supervised(stall_timeout, parallelism) as (runtime, _):
        planned = reconciler.plan(loaded, flags.options(), runtime=runtime)
    if out:
        reconciler.save_plan(planned, loaded.folder / out)
    _show(planned, as_json, markdown)
    exit_with(ok=planned.ok, pending=detailed_exitcode and planned.has_changes)


def show(
    project: ProjectFlags,
    file: Annotated[str, Argument(metavar="FILE", help="What `plan --out` wrote.")],
    as_json: Json = False,
    markdown: Markdown = False,
) -> None:
    """Show a saved plan."""
    require_one_view(as_json, markdown)
    _show(_read(project, file), as_json, markdown)


def apply(
    flags: PlanFlags,
    project: ProjectFlags,
    file: Annotated[str | None, Argument(metavar="FILE", help="A saved plan, which is its own approval.")] = None,
    auto_approve: AutoApprove = False,
    as_json: Json = False,
    markdown: Markdown = False,
    detailed_exitcode: DetailedExitcode = False,
    parallelism: Parallelism = PARALLELISM,
    lock_timeout: LockTimeout = None,
    stall_timeout: StallTimeout = STALL_TIMEOUT,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Read and write on this Dask cluster. `local` starts one.")
    ] = None,
) -> None:
    """Plan, ask, and load what has changed."""
    import reconciler
    from reconciler.views.report_terminal import show_report

    require_one_view(as_json, markdown)
    saved = _read(project, file) if file else None
    loaded = project.load(saved.variables if saved else None)
    asks = not (auto_approve or saved)
    if asks:
        require_terminal("apply")

    shown: Plan | None = None

    def approve(planned: "Plan") -> bool:
        nonlocal shown
        if not planned.has_changes:
            return True
        progress.clear()
        with redirect_stdout(sys.stderr if as_json or markdown else sys.stdout):
            show_report(planned)
        if not ask("Apply this plan?"):
            decline(ok=planned.ok, pending=detailed_exitcode)
        shown = planned
        return True

    with supervised(stall_timeout, parallelism, lock_timeout, cluster) as (runtime, progress):
        result = reconciler.apply(
            loaded, saved, options=flags.options(), approve=approve if asks else None, runtime=runtime
        )
    _show(result, as_json, markdown, after=shown)
    exit_with(ok=result.ok, pending=detailed_exitcode and result.has_changes)


def destroy(
    project: ProjectFlags,
    mapping: Annotated[str, Argument(metavar="MAPPING", help="It need not be declared any more.")],
    table: Annotated[str | None, Option(metavar="NAME", help="Only what it wrote to this table.")] = None,
    file: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Only these files. One that is still in the source and selected loads again."),
    ] = None,
    auto_approve: AutoApprove = False,
    as_json: Json = False,
    lock_timeout: LockTimeout = None,
    stall_timeout: StallTimeout = STALL_TIMEOUT,
) -> None:
    """Remove what a mapping wrote, after asking."""
    import reconciler
    from reconciler.views.state import show_destroyed, show_removals

    loaded = project.load()
    if not auto_approve:
        require_terminal("destroy")

    def approve(removals: Sequence["Removal"]) -> bool:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            show_removals(mapping, removals)
        return auto_approve or ask("Destroy these rows?") or decline()

    with supervised(stall_timeout, lock_timeout=lock_timeout) as (runtime, _):
        removed = reconciler.destroy(loaded, mapping, table=table, files=file or (), approve=approve, runtime=runtime)
    show_destroyed(removed, as_json=as_json)


def _read(project: ProjectFlags, file: str) -> "Plan":
    from pathlib import Path

    from reconciler.engine.saved_plans import read_plan

    path = Path(project.folder) / file
    if file.isidentifier() and not os.path.exists(path):
        raise UsageError(f'there is no saved plan "{file}".', f"If that is a mapping, write --only {file}.")
    return read_plan(path)


def _show(report: "Report", as_json: bool, markdown: bool, after: "Plan | None" = None) -> None:
    from reconciler.views import terminal
    from reconciler.views.report_markdown import report_as_markdown
    from reconciler.views.report_terminal import show_faults, show_report

    if as_json:
        for text in report.json_text():
            terminal.say_text(text.decode())
    elif markdown:
        terminal.say_text(report_as_markdown(report))
    else:
        show_report(report, after=after)
    if as_json or markdown:
        show_faults(report)
