"""Commands for production: the drift report and the loop."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from reconciler.cli.flags import (
    PARALLELISM,
    STALL_TIMEOUT,
    Deep,
    DetailedExitcode,
    Exclude,
    Json,
    Markdown,
    Only,
    Parallelism,
    PlanFlags,
    ProjectFlags,
    StallTimeout,
    duration,
    require_one_view,
    stall_seconds,
)
from reconciler.cli.sessions import exit_with, stop_on_signals, supervised
from reconciler.errors import UsageError

if TYPE_CHECKING:
    from reconciler.spec.project import Project


def drift(
    project: ProjectFlags,
    only: Only = None,
    exclude: Exclude = None,
    deep: Deep = False,
    as_json: Json = False,
    markdown: Markdown = False,
    html: Annotated[str | None, Option(metavar="FILE", help="Also write the report as one web page.")] = None,
    detailed_exitcode: DetailedExitcode = False,
    parallelism: Parallelism = PARALLELISM,
    stall_timeout: StallTimeout = STALL_TIMEOUT,
) -> None:
    """Compare sources, specs and targets, and change nothing."""
    import reconciler
    from reconciler.views import terminal
    from reconciler.views.drift import drift_as_markdown, show_drift

    require_one_view(as_json, markdown)
    loaded = project.load()
    options = replace(PlanFlags(only, exclude).options(), deep=deep)
    with supervised(stall_timeout, parallelism) as (runtime, _):
        found = reconciler.drift(loaded, options, runtime=runtime)
    if html:
        from reconciler.views.drift_html import page

        try:
            (file := loaded.path(html)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(page(found), encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise UsageError(f'cannot write the report to "{html}": {error.strerror}.') from error
    if as_json:
        terminal.say_json(found.to_json())
    elif markdown:
        terminal.say_text(drift_as_markdown(found))
    else:
        show_drift(found)
    exit_with(ok=found.ok, pending=detailed_exitcode and found.has_drift)


def run(
    project: ProjectFlags,
    only: Only = None,
    exclude: Exclude = None,
    limit: Annotated[str | None, Option("--for", metavar="DURATION", help="Stop after this long, such as 10m.")] = None,
    listen: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve the report, health, metrics and uploads.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Log one JSON object a line.")] = False,
    parallelism: Parallelism = PARALLELISM,
    stall_timeout: StallTimeout = STALL_TIMEOUT,
) -> None:
    """Apply each mapping on its schedule, or as its files change, until stopped."""
    import asyncio

    from reconciler.engine.options import Runtime
    from reconciler.service.loop import Loop
    from reconciler.spec.needed_secrets import require_to_plan
    from reconciler.views.logs import LoopLog

    seconds = None if limit is None else duration("--for", limit)
    options = PlanFlags(only, exclude).options()

    def load() -> "Project":
        loaded = project.load()
        require_to_plan(loaded, options.select(loaded), notifies=True)
        return loaded

    with stop_on_signals() as stop:
        runtime = Runtime(parallelism, stop=stop, stall_timeout=stall_seconds(stall_timeout))
        loop = Loop(load, options, runtime, LoopLog(as_json=as_json))
        server = None
        if listen:
            from reconciler.service.server import serving

            server = serving(loop, listen)
        ran_its_time = asyncio.run(loop.run(seconds, server))
    exit_with(ok=loop.is_healthy or not ran_its_time)
