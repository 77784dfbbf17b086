"""The columns that a table has so far, which tell whether a file belongs in it."""

from collections.abc import Collection, Sequence

from reconciler import phrases
from reconciler.engine.mappings import Feed
from reconciler.engine.read.batches import ExistingTable
from reconciler.errors import FileError
from reconciler.model import LINEAGE
from reconciler.names import Spellings, learn
from reconciler.targets.adoption import UserTable


class TableColumns:
    """A table's undeclared columns, which grow as files are read."""

    def __init__(self, feed: Feed, table: str, existing: ExistingTable, user_table: UserTable | None) -> None:
        mapping, output = feed.mapping, feed.outputs[table]
        self.user_table = user_table
        self._has_schema = feed.capabilities.has_schema
        self._is_guarded = (
            self._has_schema
            and not (feed.columns_vary or mapping.is_raw)
            and (mapping.on_unrelated, output.extra_columns if output.columns else "add") == ("fail", "add")
            and not any(column.is_read for column in output.table_columns.values())
        )
        declared = {name.lower() for name in (*output.types, *LINEAGE)}
        self.names = {name: spellings for name, spellings in existing.columns.items() if name not in declared}
        self._usual = dict.fromkeys(self.names) if existing.is_in_use else {}

    @property
    def needs_samples(self) -> bool:
        """Whether nothing tells yet what the mapping's files look like."""
        return self._is_guarded and not self._usual

    def start_from(self, samples: Sequence[Spellings]) -> None:
        """Takes the columns that most files share, so that a stray file does not set the rule by coming first."""

        def related(sample: Collection[str]) -> list[Spellings]:
            return [other for other in samples if not set(sample).isdisjoint(other)]

        usual = max(samples, key=lambda sample: (len(related(sample)), len(sample)), default={})
        self._usual = dict.fromkeys(name for sample in related(usual) for name in sample)
        if not self.names:
            self.add(usual)

    def admit(self, columns: Spellings, *, is_new: bool) -> None:
        """Raises if a file that `is_new` to the table shares no column with it."""
        if self._is_guarded and is_new and self._usual and columns and self._usual.keys().isdisjoint(columns):
            raise FileError(
                f"it shares no column with its table. It has {phrases.listed(list(columns), most=6)}, "
                f"and the other files have {phrases.listed(list(self._usual), most=6)}.",
                "If it was sent by mistake, remove it or leave it out with exclude. If the files have no header, "
                "set header: false in the format. To load it all the same, set on_unrelated: load.",
                setting=("files",),
            )
        self._usual.update(dict.fromkeys(columns))
        self.add(columns)

    def add(self, columns: Spellings) -> None:
        if self._has_schema:
            learn(self.names, columns)


def columns_by_table(feed: Feed, existing: ExistingTable) -> dict[str, TableColumns]:
    found = existing.by_table(feed.table)
    users = existing.user_tables if feed.adopts else {}
    return {
        table: TableColumns(feed, table, found.get(table, ExistingTable()), users.get(table)) for table in feed.tables
    }
