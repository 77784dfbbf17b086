"""Files that failed on their content: reported in every run, but read again only when something has changed."""

from collections.abc import Mapping
from typing import Any

from reconciler.engine import entries
from reconciler.engine.mappings import Feed
from reconciler.engine.report import Entry
from reconciler.errors import FileError, KeysError, MissingExtraError
from reconciler.ledger import Ledger
from reconciler.model import Action
from reconciler.spec.recipe import digest
from reconciler.targets.adoption import UserTable
from reconciler.version import __version__


def entry_of(feed: Feed, path: str, fault: dict[str, Any]) -> Entry:
    """Made afresh, since the setting that it cites may have moved to another line of the spec."""
    if "message" not in fault:  # Release 0.1.0 stored the entry itself.
        return Entry(**fault)
    error = FileError(fault["message"], fault["remedy"])
    vars(error).update(fault, setting=tuple(fault["setting"]))
    return entries.of_fault(feed.project, feed.name, path, error)


class Failures:
    def __init__(self, ledger: Ledger, feed: Feed, user_tables: Mapping[str, UserTable]) -> None:
        self._ledger = ledger
        self._feed = feed
        self._definitions = [repr(user_tables[name]) for name in feed.tables if name in user_tables]
        """A file that did not fit an adopted table is tried again once the user has altered that."""
        self._stored = ledger.failures(feed.name)
        self._standing: dict[str, tuple[str, dict[str, object]]] = {}

    @property
    def has_any(self) -> bool:
        return bool(self._stored)

    def _attempt(self, action: Action) -> str:
        feed = self._feed
        file = [action.content and action.content.sha256, action.recipe, feed.settings.checked_texts(action.path)]
        if (content := action.content) and (stated := [*content.checksums, *content.control_files]):
            file += map(list, stated)
        return digest(
            [*file, *self._definitions, feed.settings_hash, *map(feed.types_of_others_in, feed.tables), __version__]
        )

    def recall(self, action: Action) -> Entry | None:
        """The fault that this action met before and would meet again."""
        attempt, fault = self._stored.get(action.path, ("", {}))
        if not attempt or not action.loads or attempt != self._attempt(action):
            return None
        self._standing[action.path] = (attempt, fault)
        return entry_of(self._feed, action.path, fault)

    def remember(self, action: Action, error: FileError) -> None:
        if isinstance(error, MissingExtraError | KeysError):
            return
        redact = self._feed.project.redact
        fault = {name: redact(value) if isinstance(value, str) else value for name, value in vars(error).items()}
        self._standing[action.path] = (self._attempt(action), fault | {"setting": list(error.setting), "excerpts": []})

    def save(self) -> None:
        if self._standing != self._stored:
            self._ledger.replace_failures(self._feed.name, self._standing)
