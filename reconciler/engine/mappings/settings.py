"""The settings that apply to each file: its mapping's, with what the spec, the source or the target overrides."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.mappings.files import SourceFiles
from reconciler.errors import FileError
from reconciler.extensions import EXTENSIONS, has_wrapper_ending, type_by_extension
from reconciler.formats import FORMATS, FormatOptions
from reconciler.overrides import Overrides
from reconciler.placeholders import PlaceholderError, filled
from reconciler.sources.selection import Selection
from reconciler.spec.models import Mapping, Output
from reconciler.spec.placeholder_checks import templates_of
from reconciler.spec.recipe import Recipes, digest


@dataclass(frozen=True, eq=False)
class FileSettings:
    """Files whose settings are alike share one of these."""

    mapping: Mapping
    """It has the format and the columns that the file is read with."""
    outputs: dict[str, Output]
    members: Selection
    deliveries: dict[str, dict[str, Any]]
    """By table, the target's own keys, with their placeholders not yet filled in."""
    recipes: Recipes
    order_hint: str


class Settings:
    def __init__(self, config: MappingConfig, files: SourceFiles) -> None:
        self._mapping = config.mapping
        self._tables = config.tables
        self._files = files
        self._file_overrides = config.file_overrides
        self._by_overrides: dict[tuple[Overrides, ...], FileSettings] = {}
        self._formats: dict[str, FormatOptions] = {}
        self.usual = self._with(())
        """The settings of a file for which nothing is overridden."""
        varies = any(each.in_recipe for each in self._file_overrides)
        variants = (Recipes(own, files.scope_of, files.name_of) for own in self._mapping.variants[1:])
        self.rows_use_path = config.columns_vary or any(own.use_path for own in (self.usual.recipes, *variants))
        self.recipe_of: Callable[[str], str] = self._own_recipe if varies else self.usual.recipes.of

    def for_file(self, path: str) -> FileSettings:
        """Raises `FileError` if the file's overrides cannot be read."""
        if not self._file_overrides:
            return self.usual
        overrides = tuple(each.of(self._files.name_of(path)) for each in self._file_overrides)
        if overrides not in self._by_overrides:
            self._by_overrides[overrides] = self._with(overrides)
        return self._by_overrides[overrides]

    def _with(self, overrides: Sequence[Overrides]) -> FileSettings:
        mapping = self._mapping
        for each in overrides:
            mapping = mapping.overridden(each.keys)
        recipes = Recipes(mapping, self._files.scope_of, self._files.name_of)
        for each in overrides:
            mapping = mapping.overridden(each.for_parsing)
        hint = " ".join(each.order_hint for each in overrides if each.order_hint)
        outputs = dict(zip(self._tables, mapping.outputs, strict=True))
        deliveries = {table: mapping.delivery_of(output) for table, output in outputs.items()}
        return FileSettings(mapping, outputs, Selection(mapping.members), deliveries, recipes, hint)

    def _own_recipe(self, path: str) -> str:
        try:
            return self.for_file(path).recipes.of(path)
        except FileError:
            return digest(path)

    def recipe_of_delivery(self, path: str) -> str:
        """Like files are one delivery if they share this. Values from their names count, but no overrides."""
        if self._mapping.overrides:
            with suppress(FileError):
                if not self.for_file(path).recipes.use_path:
                    return self.usual.recipes.of(path)
        return self.recipe_of(path)

    def shared_recipe_of(self, path: str) -> str:
        return self.for_file(path).recipes.shared_part(path)

    def is_raw(self, path: str) -> bool:
        """Overrides can have a raw mapping's file parsed, but never the other way round."""
        try:
            return self._mapping.is_raw and (not self._file_overrides or self.for_file(path).mapping.is_raw)
        except FileError:
            return True

    def format_of(self, path: str, member: str | None = None) -> FormatOptions:
        if given := self.for_file(path).mapping.format:
            return given
        name = type_by_extension(self._files.name_of(member or path))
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

    def delivery_of(self, path: str, table: str) -> dict[str, Any]:
        delivery = self.for_file(path).deliveries[table]
        try:
            return delivery and dict(filled(delivery, lambda template: template.fill(self._files.scope_of(path))))
        except PlaceholderError as error:
            raise FileError(f"its place in the target cannot be worked out: {error}") from None

    def checked_texts(self, path: str) -> list[str]:
        """Returns what `checks` looks for in this file today."""
        try:
            templates = templates_of(self.for_file(path).mapping)
            return [template.fill(self._files.scope_of(path)) for key, template in templates if "checks" in key]
        except (PlaceholderError, FileError):
            return []

    def can_be_cut(self, path: str) -> bool:
        """Whether the file would be parsed without a fault even if it were cut short."""
        try:
            is_wrapped = has_wrapper_ending(self._files.name_of(path))
            return not (self.is_raw(path) or is_wrapped or self.format_of(path).shows_its_end)
        except FileError:
            return False
