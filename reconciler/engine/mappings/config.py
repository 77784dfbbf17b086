"""What follows from the specs for each mapping, before any file or item list is read."""

import os
import posixpath
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from reconciler.engine.mappings.downloads import Downloads
from reconciler.engine.report import MappingReport
from reconciler.files import database_files
from reconciler.formats.wrappers.keys import Keys
from reconciler.model import LINEAGE, LISTINGS, PARENT_ROW, ROW, WITHDRAWN, Merge, Table
from reconciler.overrides import FileOverrides
from reconciler.placeholders import Template
from reconciler.sources import Source, SourceContext, SourceOptions
from reconciler.sources.selection import literal_glob
from reconciler.spec.models import Mapping, Output
from reconciler.spec.placeholder_checks import lists_used_by
from reconciler.spec.project import Project
from reconciler.spec.recipe import digest, settings_of
from reconciler.spec.substitution import hide
from reconciler.targets import Capabilities, TargetOptions

_REST_OF_A_FOLDER = "*/*"


@dataclass(frozen=True, eq=False)
class MappingConfig:
    project: Project
    name: str
    source: Source
    overlapping: tuple[str, ...]
    """The mappings whose sources can hold the same files, including this one."""
    unlisted: tuple[str, ...]
    """Globs of what the project itself writes inside the source."""
    keys: Keys | None
    """What opens its files, if it has `decrypt`."""

    @cached_property
    def mapping(self) -> Mapping:
        return self.project.spec.mappings[self.name]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names under which it may have receipts."""
        return (self.name, *self.mapping.renamed_from)

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """Its outputs in order, by the name of their table."""
        return self.project.outputs_of(self.name)

    @cached_property
    def tables(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    @cached_property
    def table(self) -> str:
        """The first of its tables, which its receipts and reports name."""
        return self.tables[0]

    @cached_property
    def source_options(self) -> SourceOptions:
        return self.project.spec.sources[self.mapping.source]

    @cached_property
    def target_options(self) -> TargetOptions:
        return self.project.spec.targets[self.mapping.target]

    @property
    def capabilities(self) -> Capabilities:
        return self.target_options.capabilities

    @property
    def adopts(self) -> bool:
        return self.mapping.existing == "adopt"

    @cached_property
    def origin(self) -> str:
        return digest(self.source_options.location())

    @cached_property
    def hide(self) -> Callable[[str], str]:
        """Puts placeholders for the secrets in one of its paths."""
        return partial(hide, secrets=self.project.secrets_in_paths(self.name))

    @cached_property
    def file_overrides(self) -> list[FileOverrides]:
        of_ends = self.project.file_overrides(self.name)
        if not self.mapping.overrides:
            return of_ends
        from reconciler.spec.overrides import MappingOverrides

        return [MappingOverrides(self.project, self.name), *of_ends]

    @cached_property
    def columns_vary(self) -> bool:
        """Whether a file can declare columns that the specs do not."""
        return any("columns" in overrides.keys for overrides in self.file_overrides)

    @cached_property
    def may_be_consumed(self) -> bool:
        return any(self.project.spec.mappings[name].after for name in self.overlapping)

    @cached_property
    def holds_repeats(self) -> bool:
        """Whether a file that would double rows is held. Copies and messages are, only if the spec asks for it."""
        return self.knows_deliveries and self.mapping.mode not in ("merge", "snapshot")

    @cached_property
    def knows_deliveries(self) -> bool:
        """Whether a content that has been loaded is the same delivery when it turns up again."""
        mapping = self.mapping
        fills_a_table = self.capabilities.can_take_back and not mapping.is_raw
        return mapping.on_duplicate == "hold" and (fills_a_table or "on_duplicate" in mapping.model_fields_set)

    @cached_property
    def clocked_columns(self) -> set[str]:
        return {name for output in self.outputs.values() for name in output.clocked_columns}

    @cached_property
    def incidental_columns(self) -> set[str]:
        """The columns that say where or when a row was read, and so differ between copies of it. In lower case."""
        return {*LINEAGE, ROW, PARENT_ROW, *self.clocked_columns}

    @cached_property
    def naming_columns(self) -> set[str]:
        """The columns that hold the whole of a file's name or path, which a revision does not share. In lower case."""
        values = (
            (name, column.value) for own in self.mapping.outputs_of_variants for name, column in own.columns.items()
        )
        return {
            name.lower()
            for name, value in values
            if value and any(p.name in ("FILE", "PATH") and not p.calls for p in value.placeholders)
        }

    @cached_property
    def takes_data_from_names(self) -> bool:
        """Whether parts of a file's name, such as its date, are in its rows, and the whole name is not."""
        values = (column.value for own in self.mapping.outputs_of_variants for column in own.columns.values())
        names = {p.name for value in values if value for p in value.placeholders}
        return not (names.isdisjoint(("FILE", "PATH")) or self.naming_columns)

    @cached_property
    def sidecars(self) -> list[Template]:
        return list(dict.fromkeys(self.mapping.sidecars))

    @cached_property
    def own_companions(self) -> list[Template]:
        """The marker and the sidecars that are named after their file, and so leave the source with it."""
        names = dict.fromkeys((*self.sidecars, self.mapping.ready_marker))
        return [name for name in names if name and "FILE" in name.names]

    @cached_property
    def needs_finished_files(self) -> bool:
        return any(own.checks and own.checks.shows_unfinished for own in self.mapping.outputs_of_variants)

    @property
    def has_own_markers(self) -> bool:
        """Whether its markers are named after their files, rather than one standing for a whole folder."""
        return self.mapping.ready_marker is not None and "FILE" in self.mapping.ready_marker.names

    @cached_property
    def settings_hash(self) -> str:
        """A hash of everything that the specs say about this mapping. Credentials are masked when dumped."""
        spec, mapping = self.project.spec, self.mapping
        ends = (spec.sources[mapping.source], spec.targets[mapping.target])
        settings = [settings_of(mapping), *(end.model_dump(mode="json", exclude_defaults=True) for end in ends)]
        return digest([*settings, *(spec.lists[name].values for name in lists_used_by(mapping))])

    @cached_property
    def declared_tables(self) -> dict[str, Table]:
        def merge_of(output: Output) -> Merge | None:
            follows_parent = self.mapping.mode == "merge" and output.parent and not output.key
            return Merge((), (), output.parent) if follows_parent else output.merge

        return {
            name: Table(name, output.types, merge_of(output), output.partition_by, is_adopted=self.adopts)
            for name, output in self.outputs.items()
        }

    def types_of_others_in(self, table: str) -> dict[str, str]:
        """Returns the columns that other mappings declare in one of its tables, by lower-case name."""
        return self._types_of_others[table]

    @cached_property
    def _types_of_others(self) -> dict[str, dict[str, str]]:
        return {table: self._declared_by_others(table) for table in self.tables}

    def _declared_by_others(self, table: str) -> dict[str, str]:
        types: dict[str, str] = {}
        for name, other in self.project.spec.mappings.items():
            if name == self.name or other.target != self.mapping.target:
                continue
            if output := self.project.outputs_of(name).get(table):
                types |= {column.lower(): kind for column, kind in output.types.items() if column not in output.links}
        return types

    def target_fault(self, error: Exception) -> str:
        return self.project.redact(f'target "{self.mapping.target}": {error}')

    def empty_report(self) -> MappingReport:
        mapping = self.mapping
        return MappingReport(
            self.name,
            mapping.source,
            mapping.target,
            self.table,
            max_failed_percent=mapping.max_failed_percent,
            tables=list(self.tables),
        )


def configure_mappings(
    project: Project, downloads: Downloads, parallelism: int, resources: AsyncExitStack
) -> dict[str, MappingConfig]:
    """Opens the sources and the keys, which close with `resources`."""
    written = written_paths(project)
    state = project.ledger_path.parent
    context = SourceContext(project.folder, downloads.scratch, parallelism, written, project.reveal, state)
    used = {mapping.source for mapping in project.spec.mappings.values()}
    sources = {name: project.spec.sources[name].open(context) for name in used}
    addresses = [(os.path.realpath(path), "") for path in written]
    for mapping in project.spec.mappings.values():
        for folder in _local_folders(project, mapping):
            if folder.names_a_series:
                addresses.append((os.path.realpath(project.path(folder.fixed_start)), _REST_OF_A_FOLDER))
        move_to = mapping.after and mapping.after.move_to
        if move_to and not project.spec.sources[mapping.source].is_local:
            start, rest = (
                (move_to.fixed_start, _REST_OF_A_FOLDER) if move_to.names_a_series else (move_to.fixed_folder, "")
            )
            addresses.append((sources[mapping.source].root + posixpath.normpath(start), rest))
    for source in sources.values():
        resources.push_async_callback(source.close)
    keys = {mapping.decrypt: Keys(mapping.decrypt) for mapping in project.spec.mappings.values() if mapping.decrypt}
    for shared in keys.values():
        resources.callback(shared.close)
    source_of = {name: sources[mapping.source] for name, mapping in sorted(project.spec.mappings.items())}
    configs = {}
    for name, source in source_of.items():
        root = source.root
        overlapping = (
            other for other, its in source_of.items() if root.startswith(its.root) or its.root.startswith(root)
        )
        unlisted = (
            literal_glob(address.removeprefix(root)) + ending
            for address, ending in addresses
            if address.startswith(root) and address != root
        )
        own_keys = keys[decrypt] if (decrypt := project.spec.mappings[name].decrypt) else None
        configs[name] = MappingConfig(project, name, source, tuple(overlapping), tuple(unlisted), own_keys)
    return configs


def written_paths(project: Project) -> list[Path]:
    paths = [
        project.folder / "state",
        project.rejects_folder,
        project.downloads_folder,
        project.sent_folder,
        project.ledger_path.parent / WITHDRAWN,
        project.ledger_path.parent / LISTINGS,
        *database_files(project.ledger_path),
        *project.spec_files,
    ]
    for target in project.spec.targets.values():
        paths += target.local_paths(project.folder)
    for mapping in project.spec.mappings.values():
        folders = (folder.fixed_folder for folder in _local_folders(project, mapping) if not folder.names_a_series)
        paths += [project.path(folder) for folder in folders if folder]
    return paths


def _local_folders(project: Project, mapping: Mapping) -> list[Template]:
    move_to = mapping.after.move_to if mapping.after and project.spec.sources[mapping.source].is_local else None
    return [folder for folder in (move_to, mapping.success_dir, mapping.error_dir) if folder]
