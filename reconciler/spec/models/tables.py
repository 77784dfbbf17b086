"""The tables that a mapping fills, and their columns."""

import dataclasses
from collections import abc
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from reconciler.columns.options import Column, Unpivot
from reconciler.errors import FileError
from reconciler.formats import FormatOptions
from reconciler.model import LINEAGE, PARENT_ROW, ROW, TABLE, Merge
from reconciler.names import normalise
from reconciler.options import Name, OneOrMany, did_you_mean
from reconciler.placeholders import Template
from reconciler.spec.checks import Checks
from reconciler.spec.table_format import TableFormat


def check_glob(glob: str) -> str:
    if glob.startswith("/") or ".." in glob.split("/"):
        raise ValueError("a pattern is relative to the source's path, and cannot leave it.")
    return glob


Glob = Annotated[Name, AfterValidator(check_glob)]


class DeclaredColumn(Column):
    value: Template | None = None
    """Instead of reading the column from the file: text for every row, cast like any cell."""
    expr: Name | None = None
    """Instead of reading the column from the file: a SQL expression of the row's other columns."""
    load: bool = True
    """With false, it is read, checked and usable in `expr` and `where`, but never stored or shown."""
    mask: Literal["hash"] | None = None
    """Store the HMAC-SHA256 of each value under the mapping's `mask_key`, in hex, in place of the value."""
    renamed_from: OneOrMany[Name] = ()
    """Its earlier names in the table, which is altered to match. Without `from`, files may still use them."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.value is not None and self.expr:
            raise ValueError("a column takes only one of value and expr.")
        if self.mask and not self.load:
            raise ValueError("a column that is not loaded has nothing to mask. Take out load or mask.")
        if not self.is_read and (self.from_ or self.path or self.cell or self.optional or self.fill):
            raise ValueError(
                f"a column with {'an expr' if self.expr else 'a value'} is not read from the file, "
                "so it takes no from, path, cell, fill or optional."
            )
        return self

    @property
    def is_read(self) -> bool:
        return self.value is None and self.expr is None

    @property
    def is_found_by_former_names(self) -> bool:
        return bool(self.renamed_from) and self.is_read and not (self.from_ or self.path or self.cell or self.at)

    @property
    def is_private(self) -> bool:
        return bool(self.mask) or not self.load


def as_read(columns: abc.Mapping[str, DeclaredColumn]) -> dict[str, DeclaredColumn]:
    """A column that was renamed answers to its new name in a file, and then to its former ones."""
    return {
        name: own.model_copy(update={"from_": (name, *own.renamed_from)}) if own.is_found_by_former_names else own
        for name, own in columns.items()
    }


def check_columns(columns: abc.Collection[str], keys: abc.Iterable[str], reserved: abc.Iterable[str]) -> None:
    for name in keys:
        if columns and name not in columns:
            hint = did_you_mean(name, list(columns))
            raise ValueError(f'"{name}" is in key or order_by, but not among the columns.{hint}')
    taken = {name: name for name in reserved}
    for name in columns:
        if name.lower() in taken:
            raise ValueError(f'the column "{name}" would have the same name as "{taken[name.lower()]}".')
        taken[name.lower()] = name


class MappingTable(TableFormat):
    """One of the tables that a mapping fills from each file."""

    parent: Name | None = None
    """The table whose records hold this one's. Its rows get `_row`, and these get `_parent_row`."""
    members: OneOrMany[Glob] = ()
    """Globs of the archive members that are for this table. Default: all that the mapping takes."""
    columns: dict[Name, DeclaredColumn] = Field(default_factory=dict)
    """Each column's type, or its settings, by name. Without these, everything loads as text."""
    where: Name | None = None
    """A SQL condition. Only the rows for which it is true are loaded, and only their children."""
    unpivot: Unpivot | None = None
    """Turns the undeclared columns into rows."""
    extra_columns: Literal["add", "ignore", "fail"] | None = None
    """What becomes of the columns that are not declared. Default: the mapping's."""
    key: OneOrMany[Name] = ()
    """For `merge`: the table shows one row for each value of these columns. A child without one follows its parent."""
    order_by: OneOrMany[Name] = ()
    """For `merge`: the row with the greatest values wins."""
    checks: Checks | None = None
    """What a file must have to be loaded. The mapping's checks apply too, unless these replace them."""
    partition_by: OneOrMany[Name] = ()
    """For a target that has partitions: the columns that make them."""

    def may_be_stacked_with(self, other: Self) -> bool:
        """Tables that name different sheets or members are not."""
        own, others = ({name.strip().casefold() for name in table.sheet or "*"} for table in (self, other))
        shares_sheet = bool(own & others) or "*" in own | others
        shares_member = not (self.members and other.members) or not set(self.members).isdisjoint(other.members)
        return other is not self and shares_sheet and shares_member

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        check_columns(self.columns, (*self.key, *self.order_by), (*LINEAGE, ROW, PARENT_ROW, TABLE))
        if self.unpivot:
            self.unpivot.check(self.columns)
        return self


@dataclass(frozen=True, eq=False)
class Output:
    """One table that a mapping fills. The fields mean what the mapping's keys of the same names do."""

    table: str | None
    """None stands for the mapping's name."""
    columns: abc.Mapping[str, DeclaredColumn]
    where: str | None = None
    extra_columns: Literal["add", "ignore", "fail"] = "add"
    key: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    checks: Checks | None = None
    members: tuple[str, ...] = ()
    """Globs of the archive members that are for this table. Without any, it takes all that the mapping reads."""
    parent: str | None = None
    is_parent: bool = False
    format: abc.Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The options of the format that the table sets for itself."""
    place: tuple[str, ...] = ()
    """Where its keys are within the mapping."""
    unpivot: Unpivot | None = None
    other_sections: tuple[str, ...] = ()
    """The `section` of each other table that may be stacked with it."""

    @property
    def links(self) -> tuple[str, ...]:
        """The columns that join it to its parent and its children."""
        return (*([PARENT_ROW] if self.parent else ()), *([ROW] if self.is_parent else ()))

    @property
    def types(self) -> dict[str, str]:
        """The type of each column that its table is sure to have."""
        stored = {name: "text" if own.mask else own.type for name, own in self.table_columns.items() if own.load}
        return stored | dict.fromkeys(self.links, "integer")

    @property
    def private_columns(self) -> dict[str, DeclaredColumn]:
        """Those that are masked or not loaded."""
        return {name: column for name, column in self.columns.items() if column.is_private}

    @property
    def adds_columns(self) -> bool:
        return not self.columns or self.extra_columns == "add"

    def place_of(self, setting: tuple[str, ...]) -> tuple[str, ...]:
        """Returns where a setting is for this table, given where a mapping without `tables` has it."""
        if not self.place or not setting:
            return setting
        if setting[0] == "format":
            return (*self.place, *setting[1:]) if set(setting[1:2]) <= TableFormat.model_fields.keys() else setting
        return (*self.place, *setting) if setting[0] in MappingTable.model_fields else setting

    def options_for(self, options: FormatOptions) -> FormatOptions:
        """Returns a format's options with this table's own. Raises `FileError` if the format cannot take them."""
        kind, picker = type(options), options.child_picker
        own = dict(self.format)
        if self.members and "may_be_empty" not in kind.model_fields:
            own.pop("may_be_empty", None)
        for key in (key for key in own if key not in kind.model_fields):
            pickers = [name for name in ("root", "records", "section", "sheet") if name in kind.model_fields]
            remedy = f"A table picks its rows from it by {' or '.join((*pickers, 'members'))}."
            raise FileError(f"the format {options.type} has no {key}.", remedy, setting=(*self.place, key))
        for key in (key for key in self.format if key in options.shared_options):
            raise FileError(
                f"in {options.type}, this is for the whole file. Set it in the format.", setting=(*self.place, key)
            )
        if self.parent and options.nests_children and getattr(options, "include_fields", None):
            message = "with child tables, this belongs in the table that it is for."
            raise FileError(message, setting=("format", "include_fields"))
        if self.parent and picker not in self.format:
            needs = f"with {picker}" if picker else f"which the format {options.type} cannot do"
            message = f"a table that has a parent must say which of the parent's parts are its rows, {needs}."
            raise FileError(message, setting=(*self.place, "parent"))
        if self.other_sections and (ignored := getattr(options, "ignore_sections", None)) is not None:
            options = options.model_copy(update={"ignore_sections": (*ignored, *self.other_sections)})
        if not own:
            return options
        given = options.model_dump(include=options.model_fields_set, by_alias=True)
        try:
            checked = kind.model_validate(given | own)
        except ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ")
            raise FileError(message, setting=(*self.place, *map(str, first["loc"][:1]))) from None
        own = {key: getattr(checked, key) for key in own}
        if "exclude_fields" in own:
            # What the format keeps out, no table lets in.
            own["exclude_fields"] += getattr(options, "exclude_fields", ())
        return options.model_copy(update=own)

    @property
    def clocked_columns(self) -> set[str]:
        """The columns whose values may depend on the time of the load, in lower case. No comparison should use them."""
        columns = self.columns.items()
        clocked = {name.lower() for name, column in columns if column.value and "TIME" in column.value.names}
        return clocked | {name.lower() for name, column in columns if clocked and column.expr}

    @property
    def computed(self) -> dict[str, str]:
        """The `expr` of each column that has one, in order."""
        return {name: column.expr for name, column in self.columns.items() if column.expr}

    @property
    def table_columns(self) -> abc.Mapping[str, DeclaredColumn]:
        """The declared columns or, where there are none, those that a merge cannot do without."""
        return self.columns or {normalise(name): DeclaredColumn() for name in (*self.key, *self.order_by)}

    @property
    def merge(self) -> Merge | None:
        spelled = str if self.columns else normalise
        return Merge(tuple(map(spelled, self.key)), tuple(map(spelled, self.order_by))) if self.key else None
