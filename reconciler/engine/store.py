"""A target as the planner and the coordinator use it, with its receipts kept in step with the ledger."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from reconciler.engine.writer import Writer
from reconciler.errors import StalePlanError, TargetError
from reconciler.ledger import Ledger, Total
from reconciler.model import Commit, Receipt, Table
from reconciler.targets import Survey, Target, Transaction
from reconciler.targets.sharing import team_of


class Store(Writer):
    def __init__(self, name: str, target: Target, ledger: Ledger, lock_timeout: float) -> None:
        super().__init__(target)
        self.name = name
        self.survey = Survey()
        self.totals: list[Total] = []
        """As surveyed."""
        self.lost: set[str] = set()
        """The tables that were gone or emptied when surveyed, which makes their receipts void."""
        self.error: TargetError | None = None
        """Once set, nothing more is tried with this target."""
        self.loaded: set[int] = set()
        """The ids of the files that this command has loaded."""
        self._ledger = ledger
        self._lock_timeout = lock_timeout
        self._generation = ""
        self._next_file_id = 1

    async def _copy_receipts(self, tables: Collection[str]) -> Survey:
        """They are read from the target only if it has committed since the ledger's copy was made."""
        while True:
            known = self._ledger.generation(self.name)
            survey = await self.call(self.target.survey, tables, known)
            if survey.receipts is None or survey.generation == known:
                return survey
            self._ledger.replace_receipts(self.name, known, survey.generation, survey.receipts)

    async def refresh(self, tables: Collection[str] = ()) -> None:
        survey = await self._copy_receipts(tables)
        self.survey, self.totals = replace(survey, receipts=None), self._ledger.totals(self.name)
        emptied = {total.table for total in self.totals if total.rows and total.table in survey.empty}
        self.lost = {table for table in tables if table not in survey.tables or table in emptied}
        self._generation, self._next_file_id = survey.generation, survey.next_file_id

    async def is_current(self) -> bool:
        """Whether nobody else has committed since the survey."""
        try:
            return (await self.call(self.target.survey, (), self._generation)).generation == self._generation
        except TargetError:
            return False

    def receipts(self, **wanted: Collection[str | int]) -> list[Receipt]:
        return self._ledger.receipts(self.name, **wanted) if all(wanted.values()) else []

    def survey_tables(self, names: Collection[str]) -> Mapping[str, Table]:
        return self.target.survey(names, self._generation).tables

    def has_rows_of(self, receipt: Receipt) -> bool:
        table, survey = receipt.table_name, self.survey
        intact = table not in self.lost and table not in survey.damaged and table not in survey.retyped
        return intact or receipt.file_id in self.loaded

    def new_file_id(self) -> int:
        self._next_file_id += 1
        return self._next_file_id - 1

    def _begin(self) -> Transaction:
        return self.target.begin(self._generation, self._lock_timeout)

    def _committed(self, commit: Commit) -> None:
        self._generation = commit.after
        self._ledger.follow(self.name, commit)

    async def open_team(self) -> str:
        """Lets workers commit under the name that it returns."""
        async with self.transaction():
            pass
        return self._generation

    async def close_team(self, team: str) -> bool:
        """Shuts the workers out, and takes in what they have committed. Returns whether there was anything."""
        while team_of(generation := (await self._copy_receipts(())).generation) == team:
            self._generation = generation
            with suppress(StalePlanError):
                async with self.transaction():
                    pass
                return generation != team
        raise StalePlanError("it was changed by another apply meanwhile.", "Apply again.")
