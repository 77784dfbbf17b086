"""Turns a batch of text into the rows of one output, whether the batch is from one file or from several."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.bad_rows import refuse_empty_keys, refuse_nul
from reconciler.columns.fills import Fills
from reconciler.columns.masks import Mask
from reconciler.columns.options import Column
from reconciler.columns.shaper import Shaper, Typed, WholeFile
from reconciler.columns.totals import labelled_rows
from reconciler.columns.undeclared import Known
from reconciler.columns.unpivot import Unpivoter
from reconciler.engine.mappings import Feed
from reconciler.engine.read.adoption import AdoptedTableCaster
from reconciler.engine.read.batches import Rows
from reconciler.engine.read.disclosure import Disclosure
from reconciler.engine.read.name_values import cast_from_names
from reconciler.engine.read.nested_fields import refuse_nested_private_fields
from reconciler.errors import FileError
from reconciler.formats import FormatOptions
from reconciler.formats.options import TableOptions
from reconciler.model import FILE_ID, LINE, PARENT_ROW, ROW, BadRow, Batch, Reject
from reconciler.spec import models
from reconciler.spec.expressions import expression_of
from reconciler.spec.private_fields import PrivateFields
from reconciler.targets.adoption import UserTable

if TYPE_CHECKING:
    from reconciler.columns.computed import Computer


class BatchFaults(NamedTuple):
    """A batch that has bad cells, broken records or rows that are labelled as totals."""

    batch: Batch
    typed: Typed
    file_ids: pa.Array
    labelled: set[int]
    wanted: pa.Array | None
    """Which rows pass `where`, if there is one."""


class KeptRows(NamedTuple):
    kept: pa.Array | None = None
    """Which rows may load. None stands for all."""
    rejects: Sequence[Reject] = ()
    bad: Sequence[BadRow] = ()
    totals: Collection[int] = ()


OnFaults = Callable[[BatchFaults], KeptRows]


def _both(one: pa.Array | None, other: pa.Array | None) -> pa.Array | None:
    """The rows that pass two tests. None stands for all."""
    return other if one is None else one if other is None else pc.and_(one, other)


class RowPipeline:
    def __init__(
        self, feed: Feed, mapping: models.Mapping, table: str, output: models.Output, options: FormatOptions
    ) -> None:
        self._feed = feed
        self._output = output
        self._types_of_others = feed.types_of_others_in(table)
        self.mapping = mapping
        self.table = table
        self.control = output.checks.control if output.checks else None
        self.options = options
        self.declared = declared = {
            name: column.with_defaults(options, mapping.timezone, mapping.dst)
            for name, column in output.table_columns.items()
        }
        self._constants = {name: column for name, column in declared.items() if column.value}
        self.computer = computer = self._computer_for(declared) if output.where or output.computed else None
        self._private_fields = PrivateFields(mapping, output)
        self._mask = Mask(mapping.key_of_masks)
        reads = computer.reads_by_column if computer else {}
        self.disclosure = Disclosure(feed, output, options, reads, self._private_fields)
        self._unpivoter = None
        self._caster: AdoptedTableCaster | None = None
        read = {name: column for name, column in declared.items() if column.is_read}
        if unpivot := output.unpivot:
            self._unpivoter = Unpivoter(unpivot, {name: read.pop(name) for name in unpivot.filled}, options.total_rows)
        self._label_columns = options.label_columns if isinstance(options, TableOptions) else 0
        self.carries_down = any(column.is_carried for column in read.values())
        self.has_fills = self.carries_down or bool(self._label_columns)
        self.shaper = Shaper(
            read,
            {name: column for name, column in declared.items() if name not in read},
            Column(null_values=options.null_values),
            output.extra_columns if output.columns else "add",
            by_position=options.by_position,
            used=computer.reads if computer else (),
            unpivot=self._unpivoter.cast if self._unpivoter else None,
            is_copy=self._private_fields.copied_by,
        )

    def start_fills(self) -> Fills | None:
        """Each file, and each member of an archive, has its own."""
        return Fills(self.declared, self._label_columns, self.shaper.cells_of) if self.has_fills else None

    def _computer_for(self, declared: Mapping[str, Column]) -> "Computer":
        from reconciler.columns.computed import Computed, Computer

        output, zone, computed = self._output, self.mapping.timezone, {}
        for name in output.computed:
            # The format's null_values are about what the file writes, not about what is worked out from it.
            column = declared[name].model_copy(update={"null_values": output.columns[name].null_values})
            computed[name] = Computed(column, expression_of(output, name, zone))
        return Computer(computed, expression_of(output, None, zone) if output.where else None, zone)

    def constants_of(self, paths: Sequence[str]) -> dict[str, pa.Array]:
        """Returns the columns that have a `value`, with one cell for each of these files."""
        constants = {}
        for name, column in self._constants.items():
            constants[name], faults = cast_from_names(self._feed, name, column, paths)
            if faults:
                raise next(iter(faults.values()))
        return constants

    def run(
        self,
        batch: Batch,
        file_ids: pa.Array,
        constants: Mapping[str, pa.Array],
        known: Known,
        on_faults: OnFaults,
        whole_file: WholeFile | None = None,
        with_parent: pa.Array | None = None,
        fills: Fills | None = None,
        user_table: UserTable | None = None,
    ) -> Rows:
        """Casts, computes, filters, masks and adds lineage. `file_ids` and `constants` have a cell for each record.

        `with_parent` says which records have a parent that passed its own `where`. The others are left out unheard.
        """
        typed = self.shaper.cast(batch, whole_file, known)
        self._require_text(typed.undeclared)
        if self._private_fields:
            refuse_nested_private_fields(typed, self.declared, self._private_fields)
        labelled = set[int]() if self.options.total_rows == "load" else labelled_rows(typed)
        # Totals are known by their blank cells, and add up columns, so they are looked for before these two steps.
        records = fills.apply(batch, typed) if fills else None
        heard = _both(with_parent, records)
        typed.columns |= constants
        links = {name: own for name, own in ((PARENT_ROW, batch.parent_rows), (ROW, batch.rows)) if own is not None}
        lineage = (links if self._output.links else {}) | {FILE_ID: file_ids, LINE: batch.lines}
        long = self._unpivoter.lengthen(typed, len(file_ids)) if self._unpivoter else None
        if long:
            typed, heard = long.typed, long.for_rows(heard)
            lineage = {name: own.take(long.records) for name, own in lineage.items()}
        wanted = self.computer.apply(typed, len(lineage[LINE]), self.disclosure.private) if self.computer else None
        if heard is not None:
            wanted = _both(wanted, heard)
            typed.faults = {index: faults for index, faults in typed.faults.items() if heard[index].as_py()}
        for name in typed.inputs:
            del typed.columns[name]
        if not self._feed.capabilities.holds_nul:
            required = [name for name, column in self._output.columns.items() if column.required]
            refuse_nul(typed, required, self._output.private_columns, wanted)
        if merge := self._output.merge:
            refuse_empty_keys(typed, merge.key, wanted)
        fitted = self._fit(user_table, typed, wanted) if user_table else None
        rows, kept_rows = pa.record_batch(typed.columns | lineage), KeptRows()
        if typed.faults or batch.broken or labelled:
            by_record, has_rows = long.by_record(wanted, len(file_ids)) if long else (typed, wanted)
            kept_rows = on_faults(BatchFaults(batch, by_record, file_ids, labelled, has_rows))
            wanted = _both(wanted, long.for_rows(kept_rows.kept) if long else kept_rows.kept)
        loaded = rows if wanted is None else rows.filter(wanted)
        headings = () if records is None else pc.indices_nonzero(pc.invert(records)).to_pylist()
        others = (*kept_rows.totals, *headings)
        if fitted is None:
            stored = self._as_stored(loaded)
        else:
            stored = pa.record_batch(fitted | lineage)
            stored = self._as_stored(stored if wanted is None else stored.filter(wanted))
        return Rows(self.table, stored, typed.undeclared, kept_rows.rejects, kept_rows.bad, rows, loaded, others)

    def _fit(self, table: UserTable, typed: Typed, wanted: pa.Array | None) -> dict[str, pa.Array]:
        output, mapping = self._output, self.mapping
        self._caster = self._caster or AdoptedTableCaster(
            table,
            lambda kind: Column(type=kind).with_defaults(self.options, mapping.timezone, mapping.dst),
            [name for name, column in output.columns.items() if column.required],
            output.private_columns,
        )
        masked = [name for name, column in output.private_columns.items() if column.load]
        return self._caster.fit(typed, [*masked, *output.links], wanted)

    def _as_stored(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for name, column in self._output.private_columns.items():
            at = rows.schema.get_field_index(name)
            rows = rows.set_column(at, name, self._mask(rows[name])) if column.load else rows.remove_column(at)
        return rows

    def _require_text(self, undeclared: Collection[str]) -> None:
        for name in undeclared:
            if (kind := self._types_of_others.get(name, "text")) != "text":
                raise FileError(
                    f'the undeclared column "{name}" would load as text, but the table shares it as {kind}.',
                    "Declare it here too.",
                    setting=("columns",),
                )
