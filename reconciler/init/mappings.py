"""Turns the structures that were found into mappings: their names, their files and their columns."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from reconciler.columns.names import unused
from reconciler.engine.options import Progress
from reconciler.init.calendars import period_of
from reconciler.init.columns import draft_columns
from reconciler.init.completeness import DraftChecks, draft_checksum_file
from reconciler.init.draft import Draft, DraftExpect, DraftMapping, DraftTable
from reconciler.init.path_columns import date_column, path_columns
from reconciler.init.samples import EMPTY
from reconciler.init.structure import FoundTable, Structure
from reconciler.init.tables import globs_across_deliveries, globs_for, name_pattern, sql_name, table_name


@dataclass
class MappingDrafter:
    draft: Draft
    paths: Collection[str]
    """All that the source has."""
    members: Mapping[str, Sequence[str]]
    """Of each archive."""
    unreadable: Collection[str]
    progress: Progress
    has_delivery_folders: bool = False
    """Whether the folders are the source's own. The day on which a file came again would hide that it is a copy."""

    def add(self, structures: Sequence[Structure], place: str, named: tuple[str, str] | None = None) -> None:
        """`named` has the names of a declared mapping and its table, which its draft keeps."""
        sharing: dict[int, list[Structure]] = defaultdict(list)
        for structure in structures:
            if structure.tables:
                sharing[id(structure.tables)].append(structure)
            else:
                shown = [sample.shown for sample in structure.samples]
                self.draft.unsolved += (doubt._replace(files=shown) for doubt in structure.doubts)
        for alike in sorted(sharing.values(), key=lambda alike: min(s.path for own in alike for s in own.samples)):
            samples = [sample for structure in alike for sample in structure.samples]
            name = table_name(samples, place, alone=len(sharing) == 1)
            self._add_tables(alike, *(named or (name, name)))

    def _add_tables(self, alike: Sequence[Structure], name: str, own_table: str) -> None:
        found = alike[0].tables
        names = self._table_names(found, own_table)
        paths = sorted({sample.path for structure in alike for sample in structure.samples})
        tables: list[DraftTable] = []
        for table, columns in zip(found, draft_columns(alike, self.progress), strict=True):
            keys = dict(table.keys)
            if "parent" in keys:
                keys["parent"] = names[[other.name for other in found].index(keys["parent"])]
            elif columns:
                columns |= path_columns(self._named(paths), columns)
            tables.append(DraftTable(names[len(tables)], keys, table.reasons, columns))
        if alike[0].is_short and name == own_table:
            name = names[0]
        for structure in alike:
            self._add_mapping(name, structure, [replace(table) for table in tables])

    def _named(self, paths: Sequence[str]) -> Sequence[str]:
        """The part of each path that its sender chose."""
        return [*map(posixpath.basename, paths)] if self.has_delivery_folders else paths

    def _calendar(self, paths: Sequence[str], table: DraftTable) -> DraftExpect | None:
        if not (table.columns and (found := date_column(self._named(paths)))):
            return None
        name, guess, days = found
        same = (other for other, own in table.columns.items() if own.settings == guess.settings)
        every = period_of(days)
        return DraftExpect(every, next(same, unused(name, table.columns)), guess) if every else None

    def _table_names(self, found: Sequence[FoundTable], of_files: str) -> list[str]:
        taken = {table.name for mapping in self.draft.mappings for table in mapping.tables}
        names: dict[int, str] = {}
        for at, table in sorted(enumerate(found), key=lambda pair: not pair[1].name):
            if not table.name or (len(found) == 1 and not table.keeps_name):
                name = f"{of_files}_file" if of_files in names.values() else of_files
            elif table.is_declared:
                name = table.name
            elif table.name.startswith("_") or sql_name(table.name) in taken:
                is_said = of_files.endswith(f"_{table.name}")
                name = of_files if is_said else sql_name(f"{of_files}_{table.name}")
            else:
                name = sql_name(table.name)
            names[at] = unused(name, taken)
            taken.add(names[at])
        return [names[at] for at in range(len(found))]

    def _add_mapping(self, name: str, structure: Structure, tables: list[DraftTable]) -> None:
        draft, samples, checks = self.draft, structure.samples, DraftChecks()
        own, inside = {sample.path for sample in samples}, {sample.member for sample in samples if sample.member}
        # An empty or damaged file that is named like the others is one of them, and must not narrow their glob.
        patterns = set(map(name_pattern, own))
        akin = {path for path in self.unreadable if name_pattern(path) in patterns}
        akin |= {path for path, reason in draft.left_out.items() if reason == EMPTY}
        find_globs = globs_across_deliveries if self.has_delivery_folders else globs_for
        files = find_globs(sorted(own), set(self.paths) - own - akin)
        beside = {member for path in own for member in self.members.get(path, ())} - inside
        members = globs_for(sorted(inside), beside, in_archive=True) if beside else []
        if structure.checks:
            structure.checks(tables[0].columns, checks)
        checks.sidecars = draft_checksum_file(sorted(own), set(self.paths), checks)
        for sidecar in checks.sidecars:
            draft.left_out.pop(sidecar, None)
        name = unused(name, {mapping.name for mapping in draft.mappings})
        calendar = self._calendar(sorted(own), tables[0])
        draft.mappings.append(DraftMapping(name, files, members, structure, tables, checks, calendar=calendar))
