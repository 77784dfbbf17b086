"""Commands for production: the drift report and the loop."""

from typing import Annotated

import typer
from typer import Option

from reconciler.cli.flags import (
    Deep,
    DetailedExitcode,
    Exclude,
    Json,
    Markdown,
    Only,
    Parallelism,
    ProjectFlags,
    duration,
    one_view,
)
from reconciler.cli.sessions import stop_on_signals, supervised
from reconciler.errors import UsageError


def drift(
    project: ProjectFlags,
    only: Only = None,
    exclude: Exclude = None,
    deep: Deep = False,
    as_json: Json = False,
    markdown: Markdown = False,
    html: Annotated[str | None, Option(metavar="FILE", help="Also write the report as one web page.")] = None,
    detailed_exitcode: DetailedExitcode = False,
    parallelism: Parallelism = 16,
) -> None:
    """Compare sources, specs and targets, and change nothing."""
    import reconciler
    from reconciler.views import drift_text, terminal

    one_view(as_json, markdown)
    loaded = project.load()
    options = reconciler.PlanOptions(tuple(only or ()), tuple(exclude or ()), deep=deep)
    with supervised(parallelism) as (runtime, _):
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
        terminal.say_text(drift_text.markdown(found))
    else:
        drift_text.show_drift(found)
    raise typer.Exit(1 if not found.ok else 2 if detailed_exitcode and found.has_drift else 0)


def run(
    project: ProjectFlags,
    only: Only = None,
    exclude: Exclude = None,
    limit: Annotated[str | None, Option("--for", metavar="DURATION", help="Stop after this long, such as 10m.")] = None,
    listen: Annotated[
        str | None, Option(metavar="[HOST:]PORT", help="Serve the report, health, metrics and uploads.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Log one JSON object a line.")] = False,
    parallelism: Parallelism = 16,
) -> None:
    """Apply each mapping on its schedule, or as its files change, until stopped."""
    import asyncio

    from reconciler.engine.settings import PlanOptions, Runtime
    from reconciler.service.loop import Loop
    from reconciler.views.logs import Log

    seconds = None if limit is None else duration("--for", limit)
    options = PlanOptions(tuple(only or ()), tuple(exclude or ()))
    with stop_on_signals() as stop:
        loop = Loop(project.load, options, Runtime(parallelism, stop=stop), Log(as_json=as_json))
        ran_its_time = asyncio.run(loop.run(seconds, listen))
    raise typer.Exit(1 if ran_its_time and not loop.is_healthy else 0)
