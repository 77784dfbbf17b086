"""Looks at files and drafts the mappings that would load them, for `init` and `guess`."""

import asyncio
import platform
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from reconciler.engine.mappings.downloads import Downloads
from reconciler.engine.plan.name_dates import misordered
from reconciler.engine.session import Session
from reconciler.errors import SourceError, UnreachableError, UsageError
from reconciler.extensions import ARCHIVE_EXTENSIONS, EXTENSIONS, extension_of
from reconciler.formats.wrappers.keys import Keys
from reconciler.init.dates import from_its_date_on
from reconciler.init.declared import declared_structure
from reconciler.init.decryption import HOW_TO_GIVE_KEYS, GivenKeys
from reconciler.init.draft import Draft, DraftMapping
from reconciler.init.finders import find_structures
from reconciler.init.locations import Place, find_place
from reconciler.init.mappings import MappingDrafter
from reconciler.init.path_columns import date_column
from reconciler.init.samples import DIALECTS, UNKNOWN_FORMAT, Sampler
from reconciler.init.trial import Trial
from reconciler.names import normalise
from reconciler.sources import Source, SourceContext
from reconciler.sources.selection import Selection
from reconciler.spec.recipe import digest

_PARALLELISM = 8


async def draft_project(place: str, given: GivenKeys, trial: Trial) -> Draft:
    project = trial.project
    found = find_place(project, place)
    with (
        tempfile.TemporaryDirectory() as scratch,
        # No spec says yet which columns are private.
        closing(Downloads(Path(scratch), _PARALLELISM, are_private=True)) as downloads,
        closing(Keys(given.read(project))) as keys,
    ):
        written = [project / name for name in ("state", "specs", "out")]
        source = found.options.open(SourceContext(project, downloads.scratch, _PARALLELISM, written))
        try:
            draft = Draft(_project_name(project), found.settings, found.variables, decrypt=given.settings)
            await _draft_source(draft, source, found, downloads, keys, trial)
            return draft
        except SourceError as error:
            advice = found.options.url_advice if isinstance(error, UnreachableError) else ""
            raise SourceError(found.redact(error.message), f"{found.redact(error.remedy)}\n{advice}".strip()) from None
        finally:
            await source.close()


async def _draft_source(
    draft: Draft, source: Source, found: Place, downloads: Downloads, keys: Keys, trial: Trial
) -> None:
    options, only = found.options, found.file
    listing = await source.list(Selection([only or "**/*"], exact=not options.can_list), {})
    for error in listing.failed.values():
        raise error
    if not listing.files and not options.can_list:
        raise UsageError(f'"{found.shown}" does not exist.', "Check the URL.")
    paths = sorted(listing.files)
    sampler = Sampler(None, Selection(["**/*"]).covers, keys, "csv" if only else None)
    draft.left_out = sampler.left_out
    readable = [path for path in paths if only or _may_hold_data(path)]
    fetched = await downloads.fetch(source, dict.fromkeys(readable, ""))
    files = _files_of(fetched, sampler, queries=options.has_queries)
    samples = await asyncio.to_thread(sampler.samples, files, trial.progress)
    draft.advice = HOW_TO_GIVE_KEYS if sampler.lacks_keys else ""
    if not samples:
        raise UsageError(
            f'there is no file in "{found.shown}" to load.',
            draft.why_left_out or f"Known by name: {' '.join(EXTENSIONS)}.",
        )
    structures = await asyncio.to_thread(find_structures, samples, draft.left_out)
    draft.left_out |= dict.fromkeys(sorted(set(paths) - set(readable)), UNKNOWN_FORMAT)
    drafter = MappingDrafter(
        draft, paths, sampler.members, sampler.unreadable, trial.progress, options.has_delivery_folders
    )
    await asyncio.to_thread(drafter.add, structures, found.name)
    for mapping in draft.mappings if only else ():
        mapping.files = [only or ""]
        mapping.later_files = None if options.can_list else from_its_date_on(only or "")
    sidecars = {path: "" for mapping in draft.mappings for path in mapping.checks.sidecars}
    files |= _files_of(await downloads.fetch(source, sidecars), sampler, queries=False)
    await trial.run(draft, files, {}, is_one=bool(only))


def _may_hold_data(path: str) -> bool:
    return extension_of(path) in (*EXTENSIONS, *DIALECTS, *ARCHIVE_EXTENSIONS) or path.lower().endswith(
        (".pgp", ".gpg")
    )


async def draft_mapping(session: Session, mapping: str, trial: Trial) -> Draft:
    """The format and columns for a declared mapping's files. The settings that lay its files out are kept."""
    feed = await session.open_feed(mapping)
    declared, paths = feed.mapping, sorted((await feed.files.listing()).files)
    sampler = Sampler(declared.format, feed.settings.usual.members.covers, feed.keys)
    draft = Draft(left_out=sampler.left_out)
    fetched = await session.downloads.fetch(feed.source, dict.fromkeys(paths, ""))
    files = _files_of(fetched, sampler, queries=feed.source_options.has_queries)
    samples = await asyncio.to_thread(sampler.samples, files, trial.progress)
    if not samples:
        raise UsageError(f'the mapping "{feed.name}" has no file to guess from.', draft.why_left_out)
    own = declared_structure(declared, samples)
    structures = [own] if own else await asyncio.to_thread(find_structures, samples, draft.left_out)
    for structure in (structure for structure in structures[1:] if structure.is_plain and structures[0].is_plain):
        # The mapping says that its files belong together, however their columns differ.
        structure.tables = structures[0].tables
    drafter = MappingDrafter(
        draft,
        list(files),
        sampler.members,
        sampler.unreadable,
        trial.progress,
        feed.source_options.has_delivery_folders,
    )
    await asyncio.to_thread(drafter.add, structures, feed.name, (feed.name, feed.table))
    for drafted in draft.mappings:
        drafted.private_columns = [name for output in declared.outputs for name in output.private_columns]
    for drafted in draft.mappings if declared.mode == "snapshot" else ():
        _order_by_date(drafted)
    repeats_are_harmless = {"on_duplicate": "load"} if declared.mode in ("merge", "snapshot") else {}
    await trial.run(draft, files, {"decrypt": declared.decrypt, **repeats_are_harmless}, is_one=False)
    if len(draft.mappings) == 1:
        # With placeholders in them, the files are left for the user to carry over.
        plain = not any(template.names for template in declared.files)
        draft.mappings[0].files = [feed.hide(t.fixed_start) for t in declared.files] if plain else []
        draft.mappings[0].members = list(declared.members) if "members" in declared.model_fields_set else []
    return draft


def _order_by_date(mapping: DraftMapping) -> None:
    """Makes the snapshot with the latest date win, where the files' names sort otherwise."""
    if misordered(mapping.paths) and mapping.structure.is_short and (found := date_column(mapping.paths)):
        name, guess, _ = found
        mapping.tables[0].columns.setdefault(name, guess)
        mapping.keys |= {"mode": ("snapshot", ""), "order_by": (name, "the dates in the names do not sort as text")}


def _files_of(fetched: Mapping[str, Path | SourceError], sampler: Sampler, *, queries: bool) -> dict[str, Path]:
    sampler.left_out |= {path: file.message for path, file in fetched.items() if not isinstance(file, Path)}
    return {
        path.partition("?")[0] if queries else path: file for path, file in fetched.items() if isinstance(file, Path)
    }


def _project_name(folder: Path) -> str:
    """Many folders share a name, so it ends in a hash of where this one is. A second `init` there gives the same."""
    return f"{normalise(folder.name) or 'project'}-{digest(ascii([platform.node(), str(folder)]))[:6]}"
