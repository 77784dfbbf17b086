"""Projects that empty their inbox, with a long past and with hardly any."""

import sqlite3
import time
from contextlib import closing
from functools import partial

from tests.benchmarks import data
from tests.benchmarks.contenders import Reconciler, side_by_side


def _after_consuming(work, files):
    inbox = work / "inbox"
    for number in range(files):
        data.write_file(inbox / f"part-{number:06}.csv", 1, 1 + number)
    time.sleep(data.SETTLE_SECONDS)
    ours = Reconciler(work, inbox, after="delete")
    ours.load(files)
    if any(inbox.iterdir()):
        raise SystemExit(f"{inbox} was not emptied")
    return ours


def _repeat_last_run(ours, times):
    """So many applies would take hours. Each copy has an event, so that pruning keeps it."""
    with closing(sqlite3.connect(ours.folder / "state/ledger.db")) as ledger, ledger:
        run = ledger.execute("SELECT command, started_at, finished_at, status, summary FROM runs").fetchone()
        _, *event = ledger.execute("SELECT * FROM events").fetchone()
        for _ in range(times):
            insert = "INSERT INTO runs (command, started_at, finished_at, status, summary) VALUES (?, ?, ?, ?, ?)"
            run_id = ledger.execute(insert, run).lastrowid
            ledger.execute(f"INSERT INTO events VALUES (?{', ?' * len(event)})", [run_id, *event])


def idle_applies(work, rounds, files, runs):
    old, new = _after_consuming(work / "old", files), _after_consuming(work / "new", 1)
    _repeat_last_run(old, runs)
    return side_by_side(rounds, old=partial(old.apply, files), new=partial(new.apply, 1))
