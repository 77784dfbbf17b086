"""One receipt for a file whose rows go to several tables, through the targets' own interface."""

import itertools
from contextlib import closing, contextmanager, suppress

import pyarrow as pa
import pytest

import reconciler
from reconciler.errors import RefusedError, TargetError
from reconciler.model import Receipt, Reject, Table, TableCounts
from reconciler.targets.sql.dialect import Dialect
from tests.targets.journaled_sqlite import JournaledSqlite
from tests.workspace import Workspace

AT = "2024-01-31T08:00:00.000Z"
RECEIPT = Receipt(1, "t", "", "a.json", "present", "sha", 1, None, None, "r", "o", 0, 0, None, None, AT, AT)
REJECT = Reject(1, None, 9, "id", "x", "not a number", "x", False, "lines")
OLD, NEW = {"orders": [1], "lines": [10, 11]}, {"orders": [2], "lines": [20, 21, 22]}


@pytest.fixture
def journal(tmp_path, journaled):
    return Workspace(tmp_path / "journal", journaled)


@pytest.fixture(params=["ws", "duck", "pg", "journal"])
def each(request):
    return request.getfixturevalue(request.param)


@contextmanager
def opened(ws):
    ws.spec()
    options = reconciler.load_project(ws.folder).spec.targets["warehouse"]
    with closing(options.open(ws.folder, ws.folder / "state")) as target, target.lock():
        yield target


def load(ws, ids_by_table, *, extend=False):
    counts = {name: TableCounts(len(ids), int(name == "lines")) for name, ids in ids_by_table.items()}
    receipt = RECEIPT._replace(content_sha256="inner", project="p").with_counts(counts).with_details(period="2024-01")
    with opened(ws) as target:
        transaction = target.begin(target.read_state((), None).generation, 0)
        try:
            for name in ids_by_table:
                transaction.clear(name, [] if extend else [1])
                transaction.shape(Table(name, {"id": "integer"}))
            # The tables take turns, as they do while a file is read.
            for line, ids in enumerate(itertools.zip_longest(*ids_by_table.values()), 1):
                for name, id_ in zip(ids_by_table, ids, strict=True):
                    if id_ is not None:
                        rows = pa.record_batch({"id": [id_], "_file_id": [1], "_line": [line]})
                        transaction.write(name, target.encode(rows))
            transaction.reject([REJECT])
            transaction.record([receipt])
            transaction.commit()
        except TargetError:
            transaction.rollback()
            raise
    return receipt


def stored(ws):
    return {name: ws.values("id", name) for name in OLD}


def test_one_receipt_covers_several_tables(each):
    load(each, OLD)
    receipt = load(each, NEW)
    assert stored(each) == NEW
    with opened(each) as target:
        assert (target.read_state((), None).receipts, list(target.rejects(1))) == ([receipt], [REJECT])
    assert (receipt.table_name, receipt.row_count, receipt.rejected_count) == ("orders", 4, 1)
    assert receipt.counts == {"orders": (1, 0), "lines": (3, 1)}


@pytest.mark.parametrize("refusing", OLD)
def test_a_table_that_refuses_its_rows_leaves_every_table_as_it_was(each, refusing):
    load(each, OLD)
    each.query(f"CREATE UNIQUE INDEX mine ON {refusing} (id)")
    before = each.generation()
    with pytest.raises(RefusedError):
        load(each, NEW | {refusing: [7, 7]})
    assert (stored(each), each.generation()) == (OLD, before)


def test_tables_that_commit_one_by_one_agree_again_after_any_failure(journal, monkeypatch):
    seen = []
    for step in itertools.count():
        load(journal, OLD)
        steps = itertools.count()

        def after_commit(database, steps=steps, step=step):
            if next(steps) == step:
                raise TargetError("the connection was lost.")

        with monkeypatch.context() as patch, suppress(TargetError):
            patch.setattr(JournaledSqlite, "after_commit", after_commit)
            load(journal, NEW)
            break
        seen.append(stored(journal))
        with opened(journal) as target:
            [receipt] = target.read_state((), None).receipts
        assert stored(journal) == {3: OLD, 4: NEW}[receipt.row_count]
    assert OLD | {"lines": NEW["lines"]} in seen


def test_the_journal_refuses_a_tail_that_it_could_not_tell_from_the_earlier_rows(journal):
    load(journal, OLD)
    with pytest.raises(RefusedError, match="already has rows"):
        load(journal, NEW, extend=True)
    assert stored(journal) == OLD


def test_details_are_kept_by_code_that_does_not_know_them():
    receipt = RECEIPT.with_details(later={"a": [1, None]}, period="2024-01").with_details(period=None, mine=1)
    assert [receipt.detail(key) for key in ("later", "period", "mine")] == [{"a": [1, None]}, None, 1]
    assert receipt.with_details(later=None, mine=None) == RECEIPT


def test_a_file_with_one_table_stores_no_counts_by_table():
    receipt = RECEIPT.with_counts({"t": TableCounts(5, 2)})
    assert (receipt.tables, receipt.counts) == (None, {"t": (5, 2)})


def test_more_files_than_one_list_takes_are_all_replaced(each, monkeypatch):
    monkeypatch.setattr(Dialect, "longest_list", 2)
    for version in (10, 20):
        for number in range(5):
            each.write(f"{number}.csv", f"id\n{version + number}\n")
        each.spec(columns={"id": "integer"})
        each.apply()
    assert (each.values(), len(each.warehouse.receipts())) == ([20, 21, 22, 23, 24], 5)
