"""Finds where a table has what its mappings now keep out of it, or has hashes that they no longer give."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler import phrases
from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.report import Entry
from reconciler.errors import TargetError
from reconciler.ledger import Ledger
from reconciler.model import Table
from reconciler.spec.models import DeclaredColumn
from reconciler.spec.models.tables import Output
from reconciler.spec.private_fields import PrivateFields
from reconciler.spec.project import Project
from reconciler.spec.recipe import fingerprint
from reconciler.targets.purges import PurgingTarget, without_columns

_FOR_GOOD = "A purge cannot be undone. It also erases the text of the rejects, and their files in the state folder."
_OTHER_KEY = "If the key was not meant to change, correct mask_key. If it was, put the gone files back."


def private_names(outputs: Mapping[str, Output]) -> set[str]:
    """A mapping's private columns, as the ledger records those that it has been cleared of."""
    return {f"{table}.{name}" for table, own in outputs.items() for name in own.private_columns}


def is_cleared(ledger: Ledger, project: Project, mapping: str) -> bool:
    """Whether its stored faults and rejects quote no private column. They may until a new one has been purged."""
    private = private_names(project.outputs_of(mapping))
    return not private or private <= ledger.private_columns(mapping)


@dataclass
class PurgePlan:
    """The columns are named as the table spells them."""

    key: bytes = field(default=b"", repr=False)
    dropped: list[str] = field(default_factory=list)
    masked: dict[str, DeclaredColumn] = field(default_factory=dict)
    """Each with the settings that its files are read with."""
    rekeyed: list[str] = field(default_factory=list)
    unmasked: list[str] = field(default_factory=list)
    """These two have hashes that a reload replaces."""
    emptied: list[str] = field(default_factory=list)
    """Those of the unmasked in which some hashes cannot be replaced, and would pass for values."""
    in_rejects: list[str] = field(default_factory=list)
    """Those that only the table's rejects may still have."""
    is_unfinished: bool = False
    """Whether an earlier purge has committed, and was cut short before it had erased the old values."""

    @property
    def takes_values(self) -> bool:
        return bool(self.dropped or self.masked or self.emptied or self.in_rejects)

    def steps(self) -> Iterator[str]:
        yield from (f'purge column "{name}"' for name in self.dropped)
        yield from (f'purge the plain values of column "{name}", and keep their hashes' for name in self.masked)
        yield from (f'purge the hashes in column "{name}"' for name in self.emptied)
        yield from (f'purge column "{name}" from the rejects' for name in self.in_rejects)
        if self.is_unfinished and not self.takes_values:
            yield "finish the last purge, by erasing its values from the storage"

    def descriptions(self) -> Iterator[str]:
        yield from self.steps()
        yield from (f'hash column "{name}" with another mask_key' for name in self.rekeyed)
        yield from (f'load column "{name}" unmasked' for name in self.unmasked if name not in self.emptied)

    def held_entries(self, table: str, rows: int, stranded: int) -> Iterator[Entry]:
        """Of the table's `rows`, those that are `stranded` are not going to be reloaded."""
        reasons = [
            *(f'it has the column "{name}", which is no longer to be loaded' for name in self.dropped),
            *(f'it has the plain values of "{name}", which is to be masked' for name in self.masked),
            *(f'it has hashes in "{name}", which is no longer masked, that no file replaces' for name in self.emptied),
            *(f'its rejects may have the values of "{name}"' for name in self.in_rejects),
        ]
        yield from (
            Entry(table, reason, "purge", old_rows=rows or None, remedy=_FOR_GOOD, cause="schema") for reason in reasons
        )
        for name in self.rekeyed if stranded else ():
            reason = (
                f"mask_key has changed, and {phrases.count(stranded, 'row')} that cannot be reloaded would keep "
                f'the old hashes in "{name}", which join with no new ones'
            )
            yield Entry(table, reason, "alter", old_rows=stranded, remedy=_OTHER_KEY, cause="schema")

    def shape_after(self, existing: Table, wanted: Table) -> Table:
        if not self.takes_values:
            return existing
        rewritten = {name: "text" for name in (*self.masked, *self.emptied) if name in existing.columns}
        waiting = {name.lower() for name in (*self.rekeyed, *self.unmasked) if name not in self.emptied}
        private = {**wanted.private, **{name: existing.private[name] for name in waiting}}
        after = replace(
            existing,
            columns={**existing.columns, **rewritten},
            private=private,
            is_purging=True,
            renamed=wanted.renamed,
        )
        if merge := existing.merge:
            gone, ordering = set(map(str.lower, self.dropped)), set(map(str.lower, merge.order_by))
            if gone & {*map(str.lower, merge.key), *ordering} or ordering & set(map(str.lower, rewritten)):
                # The old rule cannot do without the values.
                lacking = {name: kind for name, kind in wanted.columns.items() if not after.find(name)}
                after = replace(after, columns={**after.columns, **lacking}, merge=wanted.merge)
        return without_columns(after, self.dropped)


class PrivateColumns:
    """Those of one table, as all the mappings that fill it declare them."""

    def __init__(self, table: str, writers: Sequence[MappingConfig]) -> None:
        self._table = table
        self._writers = [(config.mapping, config.outputs[table]) for config in writers]
        self._fields = [PrivateFields(*writer) for writer in self._writers]
        self._loaded = {name.lower() for _, output in self._writers for name in output.types}
        self._declared: dict[str, DeclaredColumn] = {}
        self._key = b""
        for mapping, output in self._writers:
            for name, column in output.private_columns.items():
                options = mapping.format or DeclaredColumn()
                self._declared[name.lower()] = column.with_defaults(options, mapping.timezone, mapping.dst)
                self._key = mapping.key_of_masks if column.mask else self._key

    def _column_for(self, name: str, spellings: Collection[str] = ()) -> DeclaredColumn | None:
        """Returns the private column whose values a stored one has, as under the name that its files give it."""
        if name.lower() in self._declared or name.lower() in self._loaded:
            return self._declared.get(name.lower())
        found = [
            next(filter(None, map(fields.copied_by, (name, *spellings))), None)
            for fields, (_, output) in zip(self._fields, self._writers, strict=True)
            if fields or output.adds_columns
        ]
        if found and all(found) and (copied := found[0]):
            return self._declared.get(copied.name.lower()) or DeclaredColumn(load=False)
        return None

    def _is_loaded_plainly(self, name: str, existing: Table) -> bool:
        is_loaded = name in self._loaded or any(output.adds_columns for _, output in self._writers)
        return is_loaded and self._column_for(name, existing.spellings.get(name, ())) is None

    def to_record(self, existing: Table | None, newly_masked: Collection[str] = ()) -> dict[str, str]:
        """Returns the table's `private`. Hashes that nothing is loaded over stay recorded as hashes."""
        record = {field.name.lower(): "" for fields in self._fields for field in fields.fields}
        if existing:
            hashed = {name: key for name, key in existing.private.items() if key}
            record |= {name: key for name, key in hashed.items() if not self._is_loaded_plainly(name, existing)}
        masked = (*map(str.lower, newly_masked), *(name for name, own in self._declared.items() if own.mask))
        return record | dict.fromkeys(self._declared, "") | {name: fingerprint(self._key) for name in masked}

    async def compare(self, open_target: OpenTarget, existing: Table, *, has_schema: bool) -> PurgePlan:
        plan, record = PurgePlan(self._key, is_unfinished=existing.is_purging), self.to_record(existing)
        stored: Collection[str] | None = existing.columns
        if not has_schema and record != existing.private:
            stored = await open_target.call(purging(open_target).stored_columns, self._table)
            stored = stored and open_target.with_new_names(self._table, stored)
        for name in stored or ():
            self._add(plan, name, existing, record)
        # The column itself has been sent away, or dropped by hand.
        if (stored is None or self._table in open_target.state.damaged) and not plan.takes_values:
            new = [name for name in record if name not in existing.private]
            if new and any(receipt.rejected_count for receipt in open_target.receipts(table_name=[self._table])):
                plan.in_rejects = new
        return plan

    def _add(self, plan: PurgePlan, name: str, existing: Table, record: Mapping[str, str]) -> None:
        column = self._column_for(name, existing.spellings.get(name.lower(), ()))
        old_key, new_key = existing.private.get(name.lower()), record.get(name.lower())
        if column and not column.load:
            plan.dropped.append(name)
        elif column and not old_key:
            plan.masked[name] = column
        elif old_key and old_key != new_key:
            (plan.rekeyed if new_key else plan.unmasked).append(name)


def purging(open_target: OpenTarget) -> PurgingTarget:
    if not isinstance(open_target.target, PurgingTarget):
        raise TargetError("it does not record which columns are masked or not loaded, and cannot purge them.")
    return open_target.target
