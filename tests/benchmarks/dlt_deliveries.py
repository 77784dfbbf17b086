"""What a late, corrected, resent or cut file does to the table, here and in dlt: the comparison in the README.

`python -m tests.benchmarks.dlt_deliveries [FOLDER]` keeps dlt's environment in FOLDER.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.workspace import Workspace

REQUIREMENTS = ["dlt[duckdb,filesystem]==1.31.*", "pandas"]
SETUPS = ("by id", "by day", "all files", "replace")
QUIET = {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR", "PYTHONSAFEPATH": "1"}
DAY = 86_400


def orders(day):
    return {day * 1000 + number: 100.25 + number for number in range(100)}


def as_csv(rows):
    return "id,day,total\n" + "".join(f"{key},2026-03-0{key // 1000},{total}\n" for key, total in rows.items())


LOADED = orders(1) | orders(3)
CORRECTED = {key: total for key, total in (orders(3) | {3001: 5.5}).items() if key != 3002}
# Each has the name of the file that arrives, its content, its age in days, and the rows that the table should have.
CASES = {
    "late": ("orders_2.csv", as_csv(orders(2)), 0, LOADED | orders(2)),
    "late, with its old time": ("orders_2.csv", as_csv(orders(2)), 2, LOADED | orders(2)),
    "corrected": ("orders_3.csv", as_csv(CORRECTED), 0, orders(1) | CORRECTED),
    "resent": ("orders_3 (1).csv", as_csv(orders(3)), 0, LOADED),
    "cut": ("orders_3.csv", as_csv(dict([*orders(3).items()][:30]))[:-5], 0, LOADED),
    "new and cut": ("orders_4.csv", as_csv(dict([*orders(4).items()][:30]))[:-5], 0, LOADED),
}


def run_reconciler(ws):
    ws.spec(columns={"id": "integer", "day": "date", "total": "decimal(12,2)"})
    return ws.apply(status=None).status, ws.rows("id, total")


def run_dlt(ws, python, setup):
    command = [python, Path(__file__).with_name("dlt_deliveries_peer.py"), setup, ws.folder]
    done = subprocess.run(command, env=os.environ | QUIET, cwd=ws.folder, stdout=subprocess.PIPE, check=True)
    return done.returncode, json.loads(done.stdout)


def verdict(status, rows, wanted):
    found, right = Counter((key, float(total)) for key, total in rows), Counter(wanted.items())
    missing, extra = (right - found).total(), (found - right).total()
    return f"status {status}, " + (
        f"{missing} rows missing, {extra} that do not belong" if missing or extra else "right"
    )


def play(name, run):
    with tempfile.TemporaryDirectory() as folder:
        project, saved = Path(folder, "project"), Path(folder, "saved")
        ws = Workspace(project)
        for day in (1, 3):
            ws.write(f"orders_{day}.csv", as_csv(orders(day)), time.time() - (4 - day) * DAY)
        assert verdict(*run(ws), LOADED) == "status 0, right"
        shutil.copytree(project, saved)
        for case, (path, content, age, wanted) in CASES.items():
            shutil.rmtree(project)
            shutil.copytree(saved, project)
            ws.write(path, content, time.time() - age * DAY - 60)
            print(f"{name:14} {case:24} {verdict(*run(ws), wanted)}", flush=True)


def main(environment=None):
    with tempfile.TemporaryDirectory() as scratch:
        python = Path(environment or scratch).absolute() / "bin/python"
        if not python.exists():
            subprocess.run(["uv", "venv", "-q", "--python", sys.executable, python.parent.parent], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "--python", python, *REQUIREMENTS], check=True)
        play("reconciler", run_reconciler)
        for setup in SETUPS:
            play(f"dlt, {setup}", lambda ws, setup=setup: run_dlt(ws, python, setup))


if __name__ == "__main__":
    main(*sys.argv[1:])
