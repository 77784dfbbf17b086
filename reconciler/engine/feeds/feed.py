"""A mapping, with all that follows from the specs worked out."""

import os
import posixpath
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from reconciler.concurrency import retrying
from reconciler.engine.feeds.choosing import Choice
from reconciler.engine.feeds.downloads import Downloads, FileName
from reconciler.engine.report import MappingReport
from reconciler.errors import FileError, SourceError
from reconciler.extensions import ARCHIVE_EXTENSIONS, COMPRESSED_EXTENSIONS, EXTENSIONS, type_by_extension
from reconciler.formats import FORMATS, FormatOptions
from reconciler.model import Content, Table
from reconciler.sources import Listing, Source, WithdrawingSource
from reconciler.sources.selection import Selection, literal_glob
from reconciler.sources.withdrawn import WithdrawnFiles
from reconciler.spec import models
from reconciler.spec.calendar import Calendar
from reconciler.spec.delivery import filled
from reconciler.spec.item_lists import ItemList
from reconciler.spec.placeholder_checks import lists_used_by, templates_of
from reconciler.spec.placeholders import PlaceholderError
from reconciler.spec.project import Project
from reconciler.spec.recipe import OwnRecipes, Recipes, digest, settings_of
from reconciler.spec.scope import Scope
from reconciler.spec.substitution import hide


class Feed:
    choice: Choice
    """There once `prepare` has succeeded."""

    def __init__(
        self, project: Project, name: str, source: Source, written: Iterable[tuple[str, str]], downloads: Downloads
    ) -> None:
        """`written` are the addresses of what the project writes, which no source lists, each with a glob to end it."""
        self.project = project
        self.name = name
        self.mapping = mapping = project.spec.mappings[name]
        self.names = (name, *mapping.renamed_from)
        """Those under which it has loaded."""
        self.source = source
        self.withdrawn = source.withdrawn if isinstance(source, WithdrawingSource) else WithdrawnFiles(Path(), "")
        self.source_options = project.spec.sources[mapping.source]
        self.target_options = project.spec.targets[mapping.target]
        self.capabilities = self.target_options.capabilities
        self.table = project.table_of(name)
        self.origin = digest(self.source_options.location())
        self.has_own_settings = self.source_options.is_upload
        """Whether `mapping_of` differs from file to file."""
        recipes_for = partial(Recipes, scope_of=self.scope_of, name_of=self.name_of)
        self.recipes = OwnRecipes(self.mapping_of, recipes_for) if self.has_own_settings else recipes_for(mapping)
        self.error: SourceError | None = None
        """Why `prepare` failed."""
        self.conversions: dict[str | None, models.Mapping] = {
            kind: mapping.parsed_as(kind) for kind in (self.target_options.converts if mapping.is_raw else ())
        }
        """Of a raw mapping: what stands in for it, by format, for the files that the target needs parsed."""
        self.hide = partial(hide, secrets=project.secrets_in_paths(name))
        """Puts placeholders for the secrets in one of its paths."""
        self._downloads = downloads
        self._delivery = mapping.delivery
        self._unlisted = [
            literal_glob(address.removeprefix(source.root)) + ending
            for address, ending in written
            if address.startswith(source.root) and address != source.root
        ]
        self.members = Selection(mapping.members)
        self.neighbours: list[Feed] = []
        """The feeds, this one among them, whose sources can hold the same files."""
        self._formats: dict[str, FormatOptions] = {}

    @cached_property
    def settings_hash(self) -> str:
        """Of everything that the specs say about this mapping. Credentials are masked when dumped."""
        spec, mapping = self.project.spec, self.mapping
        ends = (spec.sources[mapping.source], spec.targets[mapping.target])
        settings = [settings_of(mapping), *(end.model_dump(mode="json", exclude_defaults=True) for end in ends)]
        return digest([*settings, *(spec.lists[name].values for name in lists_used_by(mapping))])

    @cached_property
    def declared_table(self) -> Table:
        columns = {name: column.type for name, column in self.mapping.table_columns.items()}
        return Table(self.table, columns, self.mapping.merge, self.mapping.partition_by)

    @cached_property
    def types_of_others(self) -> dict[str, str]:
        """The columns that other mappings declare in the same table, by lower-case name."""
        return {
            column.lower(): declared.type
            for name, other in self.project.spec.mappings.items()
            if name != self.name and (other.target, self.project.table_of(name)) == (self.mapping.target, self.table)
            for column, declared in other.table_columns.items()
        }

    async def prepare(self, now: datetime, read: Callable[[ItemList], Awaitable[list[str]]]) -> None:
        """Reads the item lists, and works out today's paths."""
        mapping, named = self.mapping, self.project.spec.lists
        own = named[mapping.items] if isinstance(mapping.items, str) else mapping.items
        try:
            calendar = Calendar(now.astimezone(ZoneInfo(mapping.timezone)), mapping.holidays)
            scope, items = (
                Scope(calendar, {name: await read(named[name]) for name in lists_used_by(mapping)}),
                await read(own) if own else [],
            )
            self.choice = Choice(mapping, self.source_options, scope, items, self._unlisted, self.hide)
        except SourceError as error:
            self.error = error

    @property
    def is_prepared(self) -> bool:
        return hasattr(self, "choice")

    def covers(self, path: str) -> bool:
        """Whether a listing would have this path, if the file were there. In doubt, it would."""
        return self.error is not None or self.choice.selection.covers(path)

    def scope_of(self, path: str) -> Scope:
        if self.error:
            raise PlaceholderError(self.error.message)
        return self.choice.scope_of(path, self.name_of(path))

    def name_of(self, path: str) -> str:
        """A path without its query."""
        return path.partition("?")[0] if self.source_options.has_queries else path

    async def listing(self, known: Mapping[str, str] | None = None, selection: Selection | None = None) -> Listing:
        """Of all that the mapping takes today, unless a `selection` of that is given."""
        if self.error:
            raise self.error
        call = partial(self.source.list, selection or self.choice.selection, known or {})
        # A remote source retries each request of a listing by itself.
        return await (retrying(call) if self.source_options.is_local else call())

    async def fetch(self, versions: Mapping[str, str]) -> Mapping[str, FileName | SourceError]:
        """By path, given the token or the hash of the version that is meant."""
        if not self.source_options.is_local:
            return await self._downloads.fetch(self.source, versions)
        root = self.source.root
        return {path: (root + path).encode("utf-8", "surrogateescape") for path in versions}

    async def fetch_one(self, path: str, version: str = "") -> Path:
        if isinstance(file := (await self.fetch({path: version}))[path], SourceError):
            raise file
        return Path(os.fsdecode(file))

    def mapping_of(self, path: str) -> models.Mapping:
        """With the settings that the file brings, if it brings any. Raises `FileError`."""
        if self.conversions:
            return self.conversions.get(type_by_extension(self.name_of(path)), self.mapping)
        return self._upload_mapping_of(path) if self.has_own_settings else self.mapping

    @cached_property
    def _upload_mapping_of(self) -> Callable[[str], models.Mapping]:
        from reconciler.spec.uploads import UploadMappings

        return UploadMappings(self.project.folder, self.source_options, self.mapping, self.target_options).of

    def is_raw(self, path: str) -> bool:
        return (self.mapping_of(path) if self.conversions else self.mapping).is_raw

    def format_of(self, path: str) -> FormatOptions:
        if self.mapping.format:
            return self.mapping.format
        name = type_by_extension(self.name_of(path))
        if name is None:
            raise FileError(
                "its name does not tell its format.",
                f"Known by name are {' '.join(EXTENSIONS)}.\n"
                "Set format, or leave it out with files, exclude or members.",
                setting=("files",),
            )
        if name not in self._formats:
            self._formats[name] = FORMATS.find(name)(type=name)
        return self._formats[name]

    def delivery_of(self, path: str) -> dict[str, Any]:
        delivery = self.mapping_of(path).delivery if self.has_own_settings else self._delivery
        try:
            return delivery and dict(filled(delivery, lambda template: template.fill(self.scope_of(path))))
        except PlaceholderError as error:
            raise FileError(f"its place in the target cannot be worked out: {error}") from None

    def checked_texts(self, path: str) -> list[str]:
        """What `checks` looks for in this file today."""
        try:
            return [t.fill(self.scope_of(path)) for key, t in templates_of(self.mapping) if key[0] == "checks"]
        except PlaceholderError:
            return []

    def marker_of(self, path: str) -> str | None:
        marker = self.mapping.ready_marker
        return (
            posixpath.normpath(posixpath.join(posixpath.dirname(path), marker.fill(self.scope_of(path))))
            if marker
            else None
        )

    @property
    def has_own_markers(self) -> bool:
        """Whether its markers are named after their files, rather than one standing for a whole folder."""
        return self.mapping.ready_marker is not None and "FILE" in self.mapping.ready_marker.names

    def takers_of(self, path: str) -> list[tuple["Feed", str]]:
        """Every feed that takes this file, and the path by which it knows it."""
        address = self.source.root + path
        seen = (
            (feed, address[len(feed.source.root) :]) for feed in self.neighbours if address.startswith(feed.source.root)
        )
        return [(feed, theirs) for feed, theirs in seen if feed.covers(theirs)]

    @cached_property
    def may_be_consumed(self) -> bool:
        return any(feed.mapping.after for feed in self.neighbours)

    def is_consumed(self, path: str) -> bool:
        """Whether any mapping's `after` is to remove this file."""
        return self.may_be_consumed and any(feed.mapping.after for feed, _ in self.takers_of(path))

    def can_take_part(self, path: str) -> bool:
        """Whether the rest of a file can still follow once a part of it has been loaded."""
        return not (self.mapping.mode in ("append", "snapshot") or self.mapping.is_raw or self.is_consumed(path))

    def can_be_cut(self, path: str) -> bool:
        """Whether the file would be parsed without a fault even if it were cut short."""
        try:
            is_wrapped = self.name_of(path).lower().endswith((*COMPRESSED_EXTENSIONS, *ARCHIVE_EXTENSIONS))
            return not (self.is_raw(path) or is_wrapped or self.format_of(path).shows_its_end)
        except FileError:
            return False

    async def keep_if_withdrawn(self, contents: Mapping[str, Content]) -> None:
        """For files that a command has read and not loaded, once it has read all that it will."""
        if not isinstance(self.source, WithdrawingSource):
            return
        if files := {path: file for path, c in contents.items() if (file := self._downloads.made_for(c.sha256))}:
            with suppress(SourceError):
                await self.source.keep_if_withdrawn(files)

    def withdrawn_note(self, path: str) -> str:
        file = self.withdrawn.files[path]
        shown = file.relative_to(self.project.folder) if file.is_relative_to(self.project.folder) else file
        folder = self.project.redact(str(shown).removesuffix(path))
        return f"{path}: withdrawn by the server once it was read, so its only copy stays in {folder} until it loads"

    def source_fault(self, error: Exception) -> str:
        """As the mapping's report has it."""
        return self.project.redact(str(error) if self.error else f'source "{self.mapping.source}": {error}')

    def target_fault(self, error: Exception) -> str:
        """As the mapping's report has it."""
        return self.project.redact(f'target "{self.mapping.target}": {error}')

    def empty_report(self) -> MappingReport:
        mapping = self.mapping
        return MappingReport(
            self.name, mapping.source, mapping.target, self.table, max_failed_percent=mapping.max_failed_percent
        )
