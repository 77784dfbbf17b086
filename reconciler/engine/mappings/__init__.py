"""A feed is a mapping that is ready for one run: its configuration, today's files, and each file's settings."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.mappings.downloads import Downloads
from reconciler.engine.mappings.files import SelectedPaths, SourceFiles
from reconciler.engine.mappings.settings import Settings
from reconciler.engine.options import Parsed
from reconciler.errors import SourceError
from reconciler.spec.calendar import CalendarEvaluator
from reconciler.spec.item_lists import ItemList
from reconciler.spec.placeholder_checks import lists_used_by
from reconciler.spec.scope import Scope

ReadItems = Callable[[ItemList], Awaitable[list[str]]]


@dataclass(frozen=True, eq=False)
class Feed(MappingConfig):
    files: SourceFiles
    settings: Settings
    consumers: tuple[SourceFiles, ...]
    """The files of the overlapping mappings that have `after`, which may include this one."""
    is_previewed: bool = False
    """Whether what is read of it is only shown, and none of it stored."""
    parsed: Parsed | None = None

    def is_consumed(self, path: str) -> bool:
        """Whether any mapping's `after` is to remove this file."""
        return self.may_be_consumed and any(self.files.path_in(files, path) is not None for files in self.consumers)

    def can_take_part(self, path: str) -> bool:
        """Whether the rest of a file can still follow once a part of it has been loaded."""
        is_final = self.mapping.mode in ("append", "snapshot") or self.mapping.is_raw or self.needs_finished_files
        return not (is_final or self.keys or self.is_consumed(path))

    def withdrawn_note(self, path: str) -> str:
        file = self.files.withdrawn.files[path]
        shown = file.relative_to(self.project.folder) if file.is_relative_to(self.project.folder) else file
        folder = self.project.redact(str(shown).removesuffix(path))
        return f"{path}: withdrawn by the server once it was read, so its only copy stays in {folder} until it loads"

    def source_fault(self, error: Exception) -> str:
        return self.project.redact(str(error) if self.files.error else f'source "{self.mapping.source}": {error}')


async def open_feeds(
    configs: Iterable[MappingConfig], downloads: Downloads, now: datetime, read: ReadItems
) -> dict[str, Feed]:
    """A feed knows of another mapping's `after` only if the two are opened together."""
    files = {config: SourceFiles(config, downloads, await _select_paths(config, now, read)) for config in configs}
    with_after = {config.name: own for config, own in files.items() if config.mapping.after}
    return {
        config.name: Feed(
            config.project,
            config.name,
            config.source,
            config.overlapping,
            config.unlisted,
            config.keys,
            own,
            Settings(config, own),
            tuple(with_after[name] for name in config.overlapping if name in with_after),
        )
        for config, own in files.items()
    }


async def _select_paths(config: MappingConfig, now: datetime, read: ReadItems) -> SelectedPaths | SourceError:
    """Reads the item lists, and works out today's paths."""
    mapping, named = config.mapping, config.project.spec.lists
    own = named[mapping.items] if isinstance(mapping.items, str) else mapping.items
    try:
        calendar = CalendarEvaluator(now.astimezone(ZoneInfo(mapping.timezone)), mapping.holidays)
        scope = Scope(calendar, {name: await read(named[name]) for name in lists_used_by(mapping)})
        items = await read(own) if own else []
        return SelectedPaths(mapping, config.source_options, scope, items, config.unlisted, config.hide)
    except SourceError as error:
        return error
