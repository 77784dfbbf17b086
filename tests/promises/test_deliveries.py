"""Random histories of a feed, checked against what its sender meant.

The sixth promise is checked both ways. Status 0 comes only with the right rows, and a feed with no open trouble always
gets status 0. The model knows nothing of hashes, receipts or holds.
"""

import gzip
import itertools
import json
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import reconciler
from tests.workspace import Workspace

pytestmark = pytest.mark.slow

HEALTHY = ["deliver", "deliver_nothing", "correct", "send_version", "repack", "rename", "expire", "bring_back"]
HEALTHY += ["write_log", "rotate", "rotate", "delete_ledger", "settle", "settle", "settle"]
TROUBLE = ["resend", "resend_resaved", "revise", "cut", "send_bad", "drop_table"]
EVENTS = st.lists(st.tuples(st.sampled_from(HEALTHY * 2 + TROUBLE), st.integers(0, 11)), min_size=1, max_size=4)
LOGS = ["app.log", "app.log.1", "app.log.2"]
COLUMNS = {"id": "integer", "amount": "integer"}
TABLES = {"t": {"columns": COLUMNS}, "parts": {"parent": "t", "root": "parts", "columns": {"share": "integer"}}}


def as_csv(rows):
    return "id,amount\n" + "".join(f"{number},{amount}\n" for number, amount in rows)


def shares_of(number, amount):
    """A record's children, of which some have none."""
    return [amount, -amount][: number % 3]


def as_jsonl(rows):
    """An amount that is no number goes into a child, under a sound parent."""
    records = (
        {"id": number, "amount": amount, "parts": [{"share": share} for share in shares_of(number, amount)]}
        if isinstance(amount, int)
        else {"id": number, "amount": 0, "parts": [{"share": 0}, {"share": amount}]}
        for number, amount in rows
    )
    return "".join(json.dumps(record) + "\n" for record in records)


@dataclass(eq=False)
class Delivery:
    name: str
    rows: list
    """What its sender last meant the table to have."""
    path: str
    """Where its latest version is or was."""
    version: int = 1
    trouble: str | None = None
    extra: str | None = None
    """The path of the file that made the trouble."""
    good_rows: list | None = None
    """What the table keeps if the operator gives that file up."""


class Feed(RuleBasedStateMachine):
    def __init__(self, warehouse, seen):
        super().__init__()
        self.ws = Workspace(tempfile.mkdtemp(), warehouse)
        self.seen = seen
        self.numbers = itertools.count(1)
        self.deliveries, self.touched = [], set()
        self.logs, self.rotated_out, self.rotations = {}, [], 0
        self.lost_rows = False

    def teardown(self):
        shutil.rmtree(self.ws.folder)

    @initialize(
        has_versions=st.booleans(),
        consumes=st.sampled_from([False, False, True]),
        compresses=st.booleans(),
        has_children=st.sampled_from([False, False, True]),
    )
    def start(self, has_versions, consumes, compresses, has_children):
        self.has_versions, self.consumes, self.compresses = has_versions, consumes, compresses
        self.has_children = has_children
        self.seen["with children"] += has_children
        self.text_of, self.ending = (as_jsonl, ".jsonl") if has_children else (as_csv, ".csv")
        mapping = {"format": "jsonl", "tables": TABLES} if has_children else {"format": "csv", "columns": COLUMNS}
        mapping |= {"version_of": r"${FILE?match('day\d+')}"} if has_versions else {}
        self.ws.spec(**mapping | ({"after": "delete"} if consumes else {}))
        self.project = reconciler.load_project(self.ws.folder)
        self.deliver(0)
        self.deliver(3)

    @rule(events=EVENTS)
    def live_and_apply(self, events):
        for event, pick in events:
            self.seen[event] += getattr(self, event)(pick) is not False
        result = reconciler.apply(self.project).to_json()
        self.touched, self.rotations = set(), 0
        stored = self.ws.warehouse.rows("t")
        if self.has_children:
            self.check_families(stored)
        rows = sorted((int(row["id"]), int(row["amount"] or 0)) for row in stored)
        meant = [*(row for d in self.deliveries for row in d.rows), *itertools.chain(*self.logs.values())]
        is_healthy = not self.lost_rows and not any(d.trouble for d in self.deliveries)
        self.seen["healthy" if is_healthy else "troubled"] += 1
        assert len({number for number, _ in rows}) == len(rows), "a row is doubled"
        assert result["ok"] or not is_healthy, result
        assert not result["ok"] or rows == sorted(meant + self.rotated_out), result

    def check_families(self, parents):
        """Whatever the status, each record has exactly its own children, and no child is without its record."""
        shares = defaultdict(list)
        for child in self.ws.warehouse.rows("parts"):
            shares[int(child["_file_id"]), int(child["_parent_row"])].append(int(child["share"]))
        for row in parents:
            found = shares.pop((int(row["_file_id"]), int(row["_row"])), [])
            assert sorted(found) == sorted(shares_of(int(row["id"]), int(row["amount"]))), row
        assert not shares, "a child has no parent"

    # Files

    def fresh(self, count):
        return [(number, 1000 * number) for number in itertools.islice(self.numbers, count)]

    def write(self, path, text):
        self.ws.write(path, gzip.compress(text.encode(), 1) if path.endswith(".gz") else text)

    def has(self, path):
        return (self.ws.inbox / path).exists()

    def pick(self, pick, *, present=None):
        """A delivery that is in no trouble, and to which nothing has happened since the last apply."""
        free = [d for d in self.deliveries if d not in self.touched and not d.trouble and d.rows]
        free = [d for d in free if present in (None, self.has(d.path))]
        if not free or self.lost_rows:
            return None
        self.touched.add(delivery := free[pick % len(free)])
        return delivery

    def mended(self, rows):
        return [(rows[0][0], next(self.numbers)), *rows[1:]]

    def remove_versions(self, delivery):
        for path in self.ws.files():
            if path.rpartition("/")[2].startswith(delivery.name):
                self.ws.remove(path)

    # What a healthy feed does

    def deliver(self, pick, count=None):
        name = f"day{len(self.deliveries):03}"
        rows = self.fresh((4, 12, 150)[pick % 3] if count is None else count)
        self.deliveries.append(delivery := Delivery(name, rows, f"{name}{self.ending}{'.gz' * (pick % 4 == 3)}"))
        self.touched.add(delivery)
        self.write(delivery.path, self.text_of(rows))
        return delivery

    def deliver_nothing(self, pick):
        self.deliver(pick, 0)

    def correct(self, pick):
        if not (delivery := self.pick(pick, present=None if self.has_versions or not self.consumes else True)):
            return False
        delivery.rows = self.mended(delivery.rows)
        return self.write(delivery.path, self.text_of(delivery.rows))

    def send_version(self, pick):
        if not (self.has_versions and (delivery := self.pick(pick))):
            return False
        if pick % 2:
            self.remove_versions(delivery)
        delivery.version += 4
        delivery.rows = self.mended(delivery.rows)
        delivery.path = f"{delivery.path.partition(delivery.name)[0]}{delivery.name}_v{delivery.version}{self.ending}"
        return self.write(delivery.path, self.text_of(delivery.rows))

    def repack(self, pick):
        if not (delivery := self.pick(pick, present=True)):
            return False
        self.ws.remove(old := delivery.path)
        delivery.path = old.removesuffix(".gz") if old.endswith(".gz") else f"{old}.gz"
        return self.write(delivery.path, self.text_of(delivery.rows))

    def rename(self, pick):
        if not (delivery := self.pick(pick, present=True)):
            return False
        self.remove_versions(delivery)
        delivery.path = f"old/{delivery.path}"
        return self.write(delivery.path, self.text_of(delivery.rows))

    def expire(self, pick):
        """The sender's retention knows nothing of troubles."""
        troubled = [d for d in self.deliveries if d.trouble in ("bad", "revised") and d not in self.touched]
        if troubled and pick % 2:
            if self.has(troubled[0].extra):
                self.ws.remove(troubled[0].extra)
            return True
        return (delivery := self.pick(pick, present=True)) is not None and self.remove_versions(delivery)

    def bring_back(self, pick):
        if self.consumes or not (delivery := self.pick(pick, present=False)):
            return False
        delivery.path = ("", "old/")[pick % 2] + delivery.path.removesuffix(".gz") + ".gz" * (pick % 3 == 0)
        return self.write(delivery.path, self.text_of(delivery.rows))

    def log_path(self, name):
        return f"{name}.gz" if self.compresses and name != LOGS[0] else name

    def write_log(self, pick):
        if self.consumes:
            return False
        self.logs[LOGS[0]] = self.logs.get(LOGS[0], []) + self.fresh((3, 150)[pick % 2])
        return self.write(LOGS[0], self.text_of(self.logs[LOGS[0]]))

    def rotate(self, pick):
        """Twice at most between two applies, since a third would take lines that no apply has seen."""
        if not self.logs or self.rotations == 2 or self.lost_rows:
            return self.write_log(pick)
        self.rotations += 1
        self.rotated_out += self.logs.get(LOGS[-1], [])
        self.logs = {new: self.logs[old] for old, new in itertools.pairwise(LOGS) if old in self.logs}
        for name, rows in self.logs.items():
            self.write(self.log_path(name), self.text_of(rows))
        return self.write_log(pick)

    def delete_ledger(self, _):
        if self.has_no_receipts():
            return False
        return shutil.rmtree(self.ws.folder / "state", ignore_errors=True)

    def has_no_receipts(self):
        """A folder is dropped with its receipts. If the ledger went too, nothing could know what was lost."""
        return self.ws.warehouse.spec["type"] == "directory" and not self.ws.warehouse.path.exists()

    # Trouble

    def resend(self, pick, *, is_resaved=False):
        if not (delivery := self.pick(pick, present=None if self.consumes else True)):
            return False
        delivery.trouble, delivery.extra = "resent", f"resent{next(self.numbers)}{self.ending}{'.gz' * (pick % 2)}"
        text = self.text_of(delivery.rows[::-1]).replace("\n", "\r\n") if is_resaved else self.text_of(delivery.rows)
        return self.write(delivery.extra, text)

    def resend_resaved(self, pick):
        return self.resend(pick, is_resaved=True)

    def revise(self, pick):
        if self.has_versions or not (delivery := self.pick(pick)):
            return False
        delivery.trouble, delivery.good_rows, delivery.rows = "revised", delivery.rows, self.mended(delivery.rows)
        keeps_name = self.consumes and pick % 2
        delivery.extra = delivery.path if keeps_name else delivery.path.replace(self.ending, f"_v2{self.ending}")
        return self.write(delivery.extra, self.text_of(delivery.rows))

    def cut(self, pick):
        if not (delivery := self.pick(pick, present=True)):
            return False
        data = (self.ws.inbox / delivery.path).read_bytes()
        delivery.trouble = "cut"
        return self.ws.write(delivery.path, data[: len(data) * (pick + 4) // 16].rstrip(b"\n"))

    def send_bad(self, pick):
        delivery = self.deliver(pick)
        delivery.trouble, delivery.extra, delivery.good_rows = "bad", delivery.path, []
        self.write(delivery.path, self.text_of([*delivery.rows, (0, "unknown")]))

    def drop_table(self, pick):
        if self.touched or self.rotations or any(d.trouble for d in self.deliveries):
            return False
        if self.ws.warehouse.spec["type"] == "directory" and not (self.ws.folder / "state").exists():
            return False
        self.lost_rows |= bool(self.rotated_out) or any(d.rows and not self.has(d.path) for d in self.deliveries)
        tables = list(TABLES) if self.has_children else ["t"]
        # Dropping only one would itself part the families of the files that cannot be loaded again.
        for table in tables if self.lost_rows else [tables[pick % len(tables)]]:
            self.ws.warehouse.drop(table)
        self.touched |= {*self.deliveries}
        self.rotations = 2
        return True

    def settle(self, pick):
        """The operator does what each message asks, and accepts what is lost."""
        if self.touched or self.rotations or not (self.lost_rows or any(d.trouble for d in self.deliveries)):
            return False
        may_be_lost = self.lost_rows or any(d.trouble in ("bad", "revised") for d in self.deliveries)
        for delivery in self.deliveries:
            if delivery.trouble in ("resent", "revised") and self.has(delivery.extra):
                self.ws.remove(delivery.extra)
            if delivery.trouble == "cut" or (delivery.trouble == "bad" and pick % 2):
                self.write(delivery.path, self.text_of(delivery.rows))
            elif delivery.trouble in ("bad", "revised"):
                delivery.rows = delivery.good_rows
                if delivery.trouble == "bad" and self.has(delivery.path):
                    self.ws.remove(delivery.path)
            delivery.trouble = None
        lost = {entry.path for _, entry in reconciler.apply(self.project).entries("lost")}
        if lost:
            assert may_be_lost, lost
            self.ws.run("state", "rm", "t", "**")
        if self.lost_rows:
            stored = {int(number) for number in self.ws.values()}
            for delivery in (d for d in self.deliveries if d.rows and d.rows[0][0] not in stored):
                assert delivery.path in lost
                delivery.rows = []
            self.rotated_out, self.lost_rows = [], False
        return True


def test_status_0_means_the_right_rows_and_a_healthy_feed_meets_no_hold(warehouse, is_brief, request):
    examples = 4 if is_brief else request.config.getoption("--histories") or settings().max_examples * 2 // 3
    seen = Counter()

    def start():
        seen["histories"] += 1
        return Feed(warehouse, seen)

    run_state_machine_as_test(start, settings=settings(max_examples=examples, stateful_step_count=6))
    print(dict(seen))
    assert is_brief or all(seen[name] for name in (*HEALTHY, *TROUBLE, "healthy", "troubled", "with children"))
