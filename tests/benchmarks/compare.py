"""Times this checkout beside another, such as the last release, to show what a change costs."""

import argparse
import compileall
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks import data, destinations
from tests.benchmarks.contenders import Reconciler, side_by_side
from tests.targets.postgres_server import running_postgres
from tests.workspace import ROOT


def works(server):
    """By name: the destination, the number of files, and the rows of each."""
    tables = (destinations.SQLITE, destinations.Duckdb(), destinations.Postgres(server), destinations.Parquet())
    found = {f"2M rows to {table.name}": (table, 1, 2_000_000) for table in tables}
    found |= {f"5,000 files to {table.name}": (table, 5000, 100) for table in tables[:3]}
    found["Copy 10,000 files"] = (destinations.Copies(), 10_000, 100)
    return found | {"plan, 100,000 unchanged files": (destinations.SQLITE, 100_000, 1)}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.compare", description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("words", nargs="*", metavar="WORD", help="run only the works whose names have one of these")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "reconciler-benchmarks")
    arguments = parser.parse_args()
    checkouts = {"this": ROOT, "other": arguments.other.resolve()}
    for checkout in checkouts.values():
        compileall.compile_dir(checkout / "reconciler", quiet=1)
    print("| Work | This checkout | The other | Ratio | Of processor time |\n|---|---|---|---|---|")
    with running_postgres(durable=True) as server:
        for work, (destination, files, rows_each) in works(server).items():
            if arguments.words and not any(word in work for word in arguments.words):
                continue
            folder, runs = data.folder_of(arguments.work, files, rows_each), {}
            for name, checkout in checkouts.items():
                ours = Reconciler(arguments.work / name, folder, destination, checkout)
                runs[name] = partial(ours.load, files if work.startswith("Copy") else files * rows_each)
                if work.startswith("plan"):
                    runs[name]()
                    runs[name] = partial(ours.run, "plan", "--detailed-exitcode")
            this, other = side_by_side(arguments.rounds, **runs).values()
            ratios = f"{this.seconds / other.seconds:.2f} | {this.processor_seconds / other.processor_seconds:.2f}"
            print(f"| {work} | {this.seconds:.2f} s | {other.seconds:.2f} s | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
