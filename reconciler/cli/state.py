"""Commands that show what has been done, and `state rm`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reconciler.cli.flags import STALL_TIMEOUT, Json, LockTimeout, ProjectFlags, StallTimeout
from reconciler.cli.sessions import in_session, supervised
from reconciler.errors import UsageError

if TYPE_CHECKING:
    from reconciler.engine.session import Session

AnyMapping = Annotated[str | None, Argument(metavar="MAPPING", help="Just this mapping. Default: all.")]


def list_files(project: ProjectFlags, mapping: AnyMapping = None, as_json: Json = False) -> None:
    """List the loaded files, from their receipts."""
    from reconciler.engine.state import loaded_files
    from reconciler.views import state

    state.show_files(in_session(project.load(), lambda session: loaded_files(session, mapping)), as_json=as_json)


def show_file(
    project: ProjectFlags,
    mapping: Annotated[str, Argument(metavar="MAPPING", help="The mapping's name.")],
    path: Annotated[str | None, Argument(metavar="PATH", help="The file. Default: each.")] = None,
    as_json: Json = False,
) -> None:
    """Show a file's receipt, and what each run did with it."""
    from reconciler.engine.state import file_history
    from reconciler.views import state

    versions, events = in_session(project.load(), lambda session: file_history(session, mapping, path))
    state.show_file(versions, events, as_json=as_json)


def accept_losses(
    project: ProjectFlags,
    mapping: Annotated[str, Argument(metavar="MAPPING", help="The mapping's name.")],
    globs: Annotated[list[str], Argument(metavar="GLOB...", help="The lost files. '**' is all of them.")],
    as_json: Json = False,
    lock_timeout: LockTimeout = None,
    stall_timeout: StallTimeout = STALL_TIMEOUT,
) -> None:
    """Accept that files are lost, and stop reporting them. No rows change."""
    import reconciler
    from reconciler.views.state import show_accepted

    loaded = project.load()
    with supervised(stall_timeout, lock_timeout=lock_timeout) as (runtime, _):
        accepted = reconciler.accept_losses(loaded, mapping, globs, runtime=runtime)
    show_accepted(accepted, as_json=as_json)


def history(
    project: ProjectFlags,
    run: Annotated[int | None, Argument(metavar="RUN", max=2**62, help="Show this run file by file.")] = None,
    limit: Annotated[int, Option("--limit", "-n", min=0, metavar="N", help="How many runs; 0 for all.")] = 20,
    as_json: Json = False,
) -> None:
    """Show what each run did, the latest first."""
    from reconciler.views import state

    async def look(session: "Session") -> None:
        runs = session.ledger.runs(limit or -1, run)
        if run is None:
            state.show_runs(runs, as_json=as_json)
        elif runs:
            state.show_run(runs[0], session.ledger.events_of_run(run), as_json=as_json)
        else:
            raise UsageError(f"there is no run {run}.", "`reconciler history` lists them.")

    in_session(project.load(), look)


def rejects(
    project: ProjectFlags,
    mapping: AnyMapping = None,
    path: Annotated[str | None, Argument(metavar="PATH", help="Just this file. Default: all.")] = None,
    limit: Annotated[
        int | None,
        Option("--limit", "-n", min=0, metavar="N", help="How many rows; 0 for all. [default: 50; with --json, all]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the rows that were set aside, and why."""
    from reconciler.engine.state import rejected_rows
    from reconciler.views.rows import show_rejects

    most = (0 if as_json else 50) if limit is None else limit
    found = in_session(
        project.load(), lambda session: rejected_rows(session, mapping, path, most + 1 if most else None)
    )
    show_rejects(found[: most or None], more=0 < most < len(found), as_json=as_json)
