"""Commands for writing specs."""

from typing import Annotated

import typer
from typer import Argument, Option

from reconciler.cli.flags import Json, ProjectFlags
from reconciler.cli.sessions import exit_with, in_session


def init(
    project: ProjectFlags,
    path: Annotated[str, Argument(metavar="PATH_OR_URL", help="A folder of files, or one file.")] = ".",
    force: Annotated[bool, Option("--force", help="Overwrite the spec file.")] = False,
    pgp_key: Annotated[
        list[str] | None, Option("--pgp-key", metavar="FILE", help="The private key that opens PGP files, armored.")
    ] = None,
    passphrase: Annotated[
        list[str] | None,
        Option("--passphrase-env", metavar="NAME", help="The environment variable that has the key's passphrase."),
    ] = None,
    signed_by: Annotated[
        list[str] | None, Option("--signed-by", metavar="FILE", help="The public key that must have signed each file.")
    ] = None,
    password: Annotated[
        list[str] | None,
        Option("--password-env", metavar="NAME", help="The environment variable that has the files' password."),
    ] = None,
) -> None:
    """Write a typed spec that loads the files at PATH.

    It reads every row of every file, and writes specs/main.yaml to load them into out/warehouse.db. It then tries
    that spec on the files. The status is 1 if one would fail or be held.
    """
    import asyncio

    from reconciler.init import draft_project
    from reconciler.init.decryption import GivenKeys
    from reconciler.init.spec_file import new_spec_file, write_spec
    from reconciler.init.trial import Trial
    from reconciler.spec.loader import project_folder
    from reconciler.views.draft import spec_text
    from reconciler.views.draft_report import show_doubts, show_written
    from reconciler.views.progress import ShownProgress

    keys = GivenKeys(pgp_key or (), passphrase or (), signed_by or (), password or ())
    folder = project_folder(project.folder)
    name = new_spec_file(folder, project.specs_path, overwrite=force)
    with ShownProgress() as progress:
        draft = asyncio.run(draft_project(path, keys, Trial(folder, spec_text, name, progress)))
    if draft.mappings:
        write_spec(folder, name, spec_text(draft))
    show_doubts(draft)
    if draft.mappings:
        show_written(draft, name)
    exit_with(ok=draft.ok)


def guess(
    project: ProjectFlags, mapping: Annotated[str, Argument(metavar="MAPPING", help="The mapping's name.")]
) -> None:
    """Print the format and columns that suit a mapping's files."""
    from reconciler.init import draft_mapping
    from reconciler.init.trial import Trial
    from reconciler.views import terminal
    from reconciler.views.draft import mappings_text, spec_text
    from reconciler.views.draft_report import show_doubts
    from reconciler.views.progress import ShownProgress

    loaded = project.load()
    with ShownProgress() as progress:
        trial = Trial(loaded.folder, spec_text, None, progress)
        draft = in_session(loaded, lambda session: draft_mapping(session, mapping, trial))
    declared = loaded.spec.mappings[mapping]
    show_doubts(draft)
    if draft.mappings:
        terminal.say_text(mappings_text(draft, declared.source, declared.target))
    exit_with(ok=draft.ok)


def validate(project: ProjectFlags, as_json: Json = False) -> None:
    """Check the specs, without touching any source or target."""
    from reconciler.errors import SpecError
    from reconciler.views.validation import show_problems_as_json, show_valid

    try:
        loaded = project.load(defer_secrets=False)
    except SpecError as error:
        if not as_json:
            raise
        show_problems_as_json(error.problems)
        raise typer.Exit(1) from None
    show_valid(loaded, as_json=as_json)


def resolve(
    project: ProjectFlags,
    mappings: Annotated[
        list[str] | None, Argument(metavar="MAPPING...", help="Mappings or tags, or globs of them. Default: all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print mappings with their templates, items and variables filled in.

    Each setting comes with the line that it was written on. Secrets stay placeholders, and need not be set.
    """
    from reconciler.engine.options import PlanOptions
    from reconciler.spec.resolved import resolved
    from reconciler.views.resolved import show_resolved

    loaded = project.load()
    names = PlanOptions(only=tuple(mappings or ())).select(loaded)
    show_resolved(loaded, resolved(loaded, names), as_json=as_json)


def schema() -> None:
    """Print the JSON Schema of a spec file, for editors."""
    from reconciler.spec.schema import json_schema
    from reconciler.views.terminal import say_json

    say_json(json_schema())


def preview(
    project: ProjectFlags,
    mapping: Annotated[str, Argument(metavar="MAPPING", help="The mapping's name.")],
    file: Annotated[str | None, Argument(metavar="FILE", help="Which of its files. Default: the first.")] = None,
    limit: Annotated[int, Option("--limit", "-n", min=1, metavar="N", help="How many rows.")] = 10,
    as_json: Json = False,
) -> None:
    """Show a file's first rows as they would load."""
    from reconciler.engine import preview as engine_preview
    from reconciler.views.rows import show_preview

    shown = in_session(project.load(), lambda session: engine_preview.preview(session, mapping, file, limit))
    show_preview(shown, as_json=as_json)
    exit_with(ok=not shown.fault)
