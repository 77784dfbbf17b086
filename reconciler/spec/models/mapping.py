"""A mapping, with the keys that it has whatever its target."""

from collections import abc
from datetime import date
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SecretStr,
    model_validator,
)

from reconciler.columns.options import Dst, Unpivot
from reconciler.formats import FORMATS
from reconciler.formats.wrappers.keys import Decrypt
from reconciler.model import LINEAGE
from reconciler.options import Count, Duration, Name, OneOrMany, Options, Regex, Zone
from reconciler.placeholders import Template, templates_in
from reconciler.sources.selection import Selection
from reconciler.spec.checks import Checks
from reconciler.spec.expect import Expect
from reconciler.spec.item_lists import AnyItemList, ItemList, written_out
from reconciler.spec.models.families import AnyFormat
from reconciler.spec.models.tables import DeclaredColumn, Glob, MappingTable, Output, as_read, check_columns, check_glob
from reconciler.spec.schedules import AnySchedule, Schedule
from reconciler.targets import MappingOptions

Mode = Literal["replace", "append", "accumulate", "snapshot", "merge"]
Percent = Annotated[float, Field(ge=0, le=100)]


def _check_files(template: Template) -> Template:
    check_glob(template.sample() or "..")
    return template


class After(Options):
    """A loaded file leaves its place in the source."""

    move_to: Template | None = None
    """The folder that a loaded file is moved to."""


def _after(value: Any) -> Any:
    if value in ("keep", "delete"):
        return After() if value == "delete" else None
    if isinstance(value, dict) and value and value.get("move_to", "") is not None:
        return value
    raise ValueError("this must be keep, delete or {move_to: FOLDER}.")


def _items(value: Any) -> Any:
    return value if isinstance(value, str) else ItemList.model_validate(written_out(value))


class Override(Options):
    """Beside `files`, it takes the mapping's keys that say how a file is read, and lays them over the mapping's."""

    model_config = ConfigDict(extra="allow")

    files: OneOrMany[Glob]
    """Globs, relative to the source, of the files that get these settings."""

    @property
    def settings(self) -> dict[str, Any]:
        """As they were written. They are checked once they are laid over the mapping's."""
        return self.model_extra or {}

    @cached_property
    def takes(self) -> abc.Callable[[str], bool]:
        return Selection(self.files, pass_over_temporary=False).covers


class Mapping(MappingOptions):
    # Every command needs this model by itself. Built at once, it is not built again as a part of `Spec`.
    model_config = ConfigDict(defer_build=False)

    extends: OneOrMany[Name] = ()
    """The templates whose settings it takes. Maps merge, a later template wins, and its own keys win over all."""
    for_each: Name | tuple[str | dict[str, str], ...] | None = None
    """A list, or the name of one. Each item makes a mapping, in which it is `${each}` or `${each.KEY}`."""
    source: Name
    """The name of the source that has the files."""
    files: OneOrMany[Annotated[Template, AfterValidator(_check_files)]] = Field(
        (Template(("**/*",)),), json_schema_extra={"default": "**/*"}
    )
    """Globs, relative to the source. Exact paths, for a source that cannot list."""
    items: Annotated[ItemList | Name | None, BeforeValidator(_items, json_schema_input_type=AnyItemList | str)] = None
    """For `${ITEM}`: a list, where to read one, or the name of one."""
    holidays: OneOrMany[date] = ()
    """Days other than Saturdays and Sundays that are not working days."""
    exclude: OneOrMany[Glob] = ()
    """Globs of files and folders to leave out. One without a slash applies at any depth."""
    exclude_regex: OneOrMany[Regex] = ()
    """Regular expressions. A file is left out if one is found in its path."""
    members: OneOrMany[Glob] = ("**/*",)
    """Globs of what to take from each archive."""
    decrypt: Decrypt | None = None
    """The keys and passwords that open encrypted files, and whose signature they must have."""
    mask_key: SecretStr | None = None
    """The secret under which the columns that have `mask` are hashed. Changing it reloads the files."""
    format: AnyFormat | None = None
    """How files are read: a type such as `csv`, or a set of options with a `type`. Default: by extension."""
    timezone: Zone = "UTC"
    """The zone of times that name none, and of the clock in placeholders and cron."""
    dst: Dst = "fail"
    """What to do with a local time that a clock change skips or repeats."""
    columns: dict[Name, DeclaredColumn] = Field(default_factory=dict)
    """Each column's type, or its settings, by name. Without these, everything loads as text."""
    where: Name | None = None
    """A SQL condition, such as `temperature > 50`. Only the rows for which it is true are loaded."""
    unpivot: Unpivot | None = None
    """Turns the undeclared columns into rows, as for a table that has a column for each month."""
    target: Name
    """The name of the target that gets the data."""
    table: Name | None = None
    """The table that gets the rows. Default: the mapping's name."""
    tables: dict[Name, MappingTable] = Field(default_factory=dict)
    """Instead of `table` and `columns`: several tables that each file fills, by name."""
    mode: Mode = "replace"
    """Whether a changed file replaces its rows, is ignored or adds to them; or is a full dump, or merged by key."""
    key: OneOrMany[Name] = ()
    """For `merge`: the table shows one row for each value of these columns."""
    order_by: OneOrMany[Name] = ()
    """The row (for `merge`) or the file (for `snapshot` and `version_of`) with the greatest values is the latest."""
    on_missing: Literal["keep", "delete"] = "keep"
    """What becomes of the rows of a file that is gone."""
    on_duplicate: Literal["hold", "load", "skip"] = "hold"
    """Hold a file that would double rows, load it, or skip it if another has the same content.

    Default: `hold`, but `load` for raw copies, and for targets that only send unless they get sums.
    """
    version_of: Template | None = None
    """Files for which this has one value are versions of one delivery, and only the latest counts."""
    on_bad_row: Literal["fail", "reject", "empty"] = "fail"
    """Fail the file, set the row aside, or make its bad cells NULL."""
    max_bad_rows: Count | None = None
    """A file with more bad rows than this fails."""
    max_bad_percent: Percent = 50
    """A file fails if more than this share of its rows, and more than 10, are bad. 100 never fails."""
    existing: Literal["fail", "adopt"] = "fail"
    """What to do with a SQL table that reconciler did not make. `adopt` loads into it, and adds only `_file_id` and
    `_line` to it."""
    on_unrelated: Literal["fail", "load"] = "fail"
    """Where no columns are declared: what to do with a file that shares no column with its table."""
    extra_columns: Literal["add", "ignore", "fail"] = "add"
    """Add the columns that are not declared as text, leave them out, or fail the file."""
    max_shrink_percent: Percent = 50
    """A replace that removes more of a file's rows than this, and more than 10, is held. 100 never holds."""
    max_failed_percent: Percent = 0
    """The share of files that may fail before the exit status is 1."""
    checks: Checks | None = None
    """What a file must have to be loaded."""
    expect: Expect | None = None
    """How often new content should arrive, and which periods should have a file."""
    settle: Duration = 2
    """How long a fresh file must hold still."""
    ready_marker: Template | None = None
    """A file loads only while this one is beside it, such as `${FILE}.done`."""
    after: Annotated[
        After | None, BeforeValidator(_after, json_schema_input_type=Literal["keep", "delete"] | After)
    ] = None
    """What becomes of a loaded file: `keep`, `delete`, or `{move_to: DIR}`. Default: `keep`."""
    success_dir: Template | None = None
    """A folder that gets a copy of each file that loads."""
    error_dir: Template | None = None
    """A folder that gets a copy of each file that fails."""
    schedule: AnySchedule = Field(default_factory=lambda: Schedule.model_construct(every=60.0))
    """For `run`: an interval, or cron. Default: every minute."""
    watch: bool = False
    """For `run`: load a local folder's files as they change, and rescan on the schedule."""
    tags: OneOrMany[Name] = ()
    """Names for groups of mappings, which --only and --exclude take."""
    renamed_from: OneOrMany[Name] = ()
    """Earlier names of this mapping, whose rows it adopts."""
    overrides: tuple[Override, ...] = ()
    """Settings for some files only, such as another `format`. The other files are not loaded again."""

    _written: dict[str, Any] = PrivateAttr({})
    _variants: tuple["Mapping", ...] = PrivateAttr(())

    @model_validator(mode="wrap")
    @classmethod
    def _keep_as_written(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        mapping = validate(value)
        if mapping.overrides and isinstance(value, dict):
            mapping._written = {key: own for key, own in value.items() if key != "overrides"}
        return mapping

    @property
    def written(self) -> dict[str, Any]:
        """If it has overrides: its other keys, as the spec gave them."""
        return self._written

    @property
    def variants(self) -> tuple["Mapping", ...]:
        """The mapping as the spec declares it, and then as each of its overrides leaves it."""
        return self._variants if self.overrides and self._variants else (self,)

    def set_variants(self, overridden: abc.Iterable["Mapping"]) -> None:
        self._variants = (self.model_copy(), *overridden)

    @property
    def outputs_of_variants(self) -> list[Output]:
        return [output for variant in self.variants for output in variant.outputs]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not self.files:
            raise ValueError("files cannot be an empty list.")
        self._check_order()
        if self.tables:
            return self
        if (self.mode == "merge") != bool(self.key):
            raise ValueError("mode: merge needs a key, and a key needs mode: merge.")
        check_columns(self.columns, (*self.key, *self.order_by), LINEAGE)
        if self.unpivot:
            self.unpivot.check(self.columns)
        return self

    def _check_order(self) -> None:
        if self.version_of and self.mode not in ("replace", "merge"):
            raise ValueError(
                f"version_of lets a later file replace an earlier, which mode: {self.mode} has no use for."
            )
        if self.version_of and not {*self.version_of.names} & {"FILE", "PATH", "DIRECTORY", "ITEM", "DATE_ITEM"}:
            raise ValueError("version_of must come from the file's name. To keep only one file, set mode: snapshot.")
        if self.version_of and "TIME" in self.version_of.names:
            raise ValueError("version_of cannot use ${TIME}, since a file would be another delivery in each run.")
        for output in (output for output in self.outputs if output.order_by and not output.key):
            if not (self.version_of or self.mode == "snapshot"):
                raise ValueError("order_by needs mode: merge with a key, mode: snapshot or version_of.")
            for name in (name for name in output.order_by if name not in self.file_order):
                raise ValueError(f'to order files, "{name}" must be a column whose value comes from the file\'s name.')

    @property
    def file_order(self) -> dict[str, DeclaredColumn]:
        """The columns of `order_by` that a file takes from its name."""
        columns = ((name, output.columns.get(name)) for output in self.outputs for name in output.order_by)
        return {
            name: column for name, column in columns if column and column.value and "TIME" not in column.value.names
        }

    @property
    def is_raw(self) -> bool:
        return self.format is not None and self.format.type == "raw"

    @property
    def has_private_columns(self) -> bool:
        return any(output.private_columns for output in self.outputs)

    @property
    def key_of_masks(self) -> bytes:
        """Empty unless a column is masked."""
        if self.mask_key and any(column.mask for output in self.outputs for column in output.columns.values()):
            return self.mask_key.get_secret_value().encode(errors="surrogateescape")
        return b""

    def overridden(self, keys: abc.Mapping[str, Any]) -> Self:
        """Returns a copy with these values, which are as `Overrides` describes them."""
        if isinstance(given := keys.get("format"), str | dict):
            kept = self.format.model_dump(exclude_unset=True) if self.format else {}
            kept |= given if isinstance(given, dict) else {"type": given}
            keys = {**keys, "format": FORMATS.find(kept["type"]).model_validate(kept)}
        if isinstance(checks := keys.get("checks"), dict):
            more = dict(Checks.model_validate(checks))
            keys = {**keys, "checks": (self.checks or Checks()).model_copy(update={key: more[key] for key in checks})}
        return self.model_copy(update=keys) if keys else self

    @property
    def sidecars(self) -> list[Template]:
        """The names of the checksum files and control files that come beside each file."""
        return [name for own in self.outputs_of_variants if own.checks for name in own.checks.sidecars.values()]

    @property
    def asks_for_rows(self) -> bool:
        return bool(self.columns or self.where or self.tables or super().asks_for_rows)

    @property
    def delivery(self) -> dict[str, Any]:
        """The keys that targets have added, as far as they have a value."""
        return self._added_keys_in(self)

    def _added_keys_in(self, holder: Options) -> dict[str, Any]:
        added = (key for key in type(self).model_fields if key not in Mapping.model_fields)
        return {key: value for key in added if (value := getattr(holder, key)) not in (None, ())}

    def own_delivery_of(self, output: Output) -> dict[str, Any]:
        """Returns those of the keys that a table sets for itself."""
        return self._added_keys_in(self.tables[output.table]) if self.tables and output.table else {}

    @property
    def delivery_templates(self) -> abc.Iterator[tuple[tuple[Any, ...], Template]]:
        """The templates in those keys, its own and its tables', each with its place."""
        yield from templates_in(self.delivery, ())
        for output in self.outputs:
            yield from templates_in(self.own_delivery_of(output), output.place)

    def delivery_of(self, output: Output) -> dict[str, Any]:
        defaults = self.defaults_for(output.table) if self.tables and output.table else {}
        return self.delivery | defaults | self.own_delivery_of(output)

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The tables that it fills, with parents before their children."""
        if self.tables:
            return tuple(map(self._output_of, sorted(self.tables, key=lambda name: len(self.ancestors_of(name)))))
        output = Output(
            self.table,
            as_read(self.columns),
            self.where,
            self.extra_columns,
            self.key,
            self.order_by,
            self.partition_columns,
            self.checks,
            unpivot=self.unpivot,
        )
        return (output,)

    def _output_of(self, name: str) -> Output:
        table, above = self.tables[name], self.ancestors_of(name)
        checks = table.checks or self.checks
        if table.checks and self.checks:
            checks = self.checks.model_copy(update={k: getattr(table.checks, k) for k in table.checks.model_fields_set})
        return Output(
            name,
            as_read(table.columns),
            table.where,
            table.extra_columns or self.extra_columns,
            table.key,
            table.order_by,
            table.partition_by,
            checks,
            members=self.tables[above[-1]].members if above else table.members,
            parent=table.parent,
            is_parent=any(other.parent == name for other in self.tables.values()),
            format=table.format_keys,
            place=("tables", name),
            unpivot=table.unpivot,
            other_sections=tuple(
                other.section for other in self.tables.values() if other.section and table.may_be_stacked_with(other)
            ),
        )

    def ancestors_of(self, table: str) -> list[str]:
        """Returns a table's parent, that table's parent, and so on. A cycle is followed once."""
        above: list[str] = []
        while (table := self.tables[table].parent or "") in self.tables and table not in above:
            above.append(table)
        return above
