"""The `reconciler` command: flags in, library call, view out.

Commands import the library when they run, so that `--help` and completion stay quick.
"""

import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated

import typer

from reconciler.cli import apply as apply_commands
from reconciler.cli import init as init_commands
from reconciler.cli import run as run_commands
from reconciler.cli import state as state_commands
from reconciler.cli.flags import ProjectFlags, with_flags
from reconciler.errors import ReconcilerError, StoppedError
from reconciler.version import __version__

# The status that Typer turns it into.
_CTRL_C = 130

app = typer.Typer(
    help="Keep databases in step with files that other people produce.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
state = typer.Typer(
    help="Show what is loaded, or accept that files are lost.", no_args_is_help=True, rich_markup_mode=None
)

for command in (
    *(init_commands.init, init_commands.guess, init_commands.validate, init_commands.resolve),
    *(init_commands.schema, init_commands.preview),
    *(apply_commands.plan, apply_commands.show, apply_commands.apply, apply_commands.destroy),
    *(run_commands.drift, run_commands.run, state_commands.history, state_commands.rejects),
):
    app.command()(with_flags(command))
state.command("list")(with_flags(state_commands.list_files))
state.command("show")(with_flags(state_commands.show_file))
state.command("rm")(with_flags(state_commands.accept_losses))
app.add_typer(state, name="state")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"reconciler {__version__}")
        raise typer.Exit


@app.callback()
@with_flags
def _before_any_command(
    project: ProjectFlags,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@cache
def _command() -> Callable[..., int | None]:
    """Building it takes longer than a small apply does, so a program that runs many commands builds it once."""
    return typer.main.get_command(app)


def run(arguments: Sequence[str]) -> int:
    """The exit status: 0, 1 for any error, or 2 under --detailed-exitcode."""
    try:
        status = _command()(arguments, prog_name="reconciler", standalone_mode=False)
        if status == _CTRL_C:
            raise StoppedError
    except (ReconcilerError, KeyboardInterrupt, typer.Abort) as error:
        from reconciler.views.terminal import say_error

        failure = error if isinstance(error, ReconcilerError) else StoppedError()
        say_error(failure.message, failure.remedy)
        return 1
    except typer.TyperException as error:
        error.show()  # type: ignore[attr-defined]
        return 1
    return int(status or 0)


def main() -> int:
    """Runs the command line of this process, and returns its exit status."""
    # Under conda, SQLite needs a newer libstdc++ than the system's, which Arrow would load if it came first.
    import sqlite3  # noqa: F401

    # Threads that spend their time in Arrow and in databases need the interpreter often, but only for a moment.
    sys.setswitchinterval(0.001)
    # Looking for them reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Huge pages would add 30 MB to what Arrow's allocator holds.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    return status
