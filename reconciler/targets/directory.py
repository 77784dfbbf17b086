"""A folder that gets a copy of each file, or its rows as CSV or JSON Lines."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from reconciler.model import BOOKKEEPING
from reconciler.placeholders import Template
from reconciler.targets import MappingOptions, Target, WriteAs
from reconciler.targets.files.copies import DirectoryTarget
from reconciler.targets.files.target import FOLDER
from reconciler.targets.storage import StorageOptions


class TargetPath(MappingOptions):
    target_path: Template | None = None
    """For a directory: the folder in it that this mapping's files go under."""


class DirectoryMapping(WriteAs, TargetPath):
    pass


class DirectoryOptions(StorageOptions):
    type: Literal["directory"]
    keep_permissions: bool = True
    """Make no copy more readable than its original. Otherwise the umask alone decides."""

    capabilities = replace(FOLDER, takes_raw=True, has_schema=False)
    mapping_options = DirectoryMapping

    def check_delivery(self, settings: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        folder = settings.get("target_path", "")
        if folder.startswith("/") or ".." in folder.split("/"):
            raise ValueError("target_path is a folder inside the target, so it has no leading / and no .. in it.")
        if folder.partition("/")[0].lower() == BOOKKEEPING:
            raise ValueError(f"target_path cannot be in {BOOKKEEPING}, where the target keeps its receipts.")

    def open(self, project: Path, state: Path) -> Target:
        return DirectoryTarget(self.open_storage(project), self.type, keep_permissions=self.keep_permissions)
