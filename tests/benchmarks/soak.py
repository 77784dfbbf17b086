"""Runs the loop under constant changes, with a source that comes and goes: python -m tests.benchmarks.soak [SECONDS]"""

import os
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.service.running import eventually, loop
from tests.workspace import Workspace


def resources(pid):
    kilobytes = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(kilobytes) / 1000, len(os.listdir(f"/proc/{pid}/fd"))


def soak(ws, seconds):
    chance, files, serial, samples = random.Random(1), {"inbox": {}, "fickle": {}}, 0, []
    mapping = {"columns": {"id": "integer"}, "settle": "100ms", "max_shrink_percent": 100}
    ws.declare(
        {"inbox": mapping | {"watch": True}, "fickle": mapping | {"source": "fickle", "schedule": "500ms"}},
        sources={name: {"type": "local", "path": name} for name in files},
    )
    (disk := ws.folder / "disk").mkdir()
    folders, link, end = {"inbox": ws.inbox, "fickle": disk}, ws.folder / "fickle", time.monotonic() + seconds
    with loop(ws) as events:
        while time.monotonic() < end:
            source, path = chance.choice([*files]), f"{chance.randrange(50)}.csv"
            kept = files[source].get(path, []) if chance.random() < 0.5 else []
            files[source][path] = rows = [*kept, *range(serial, serial := serial + chance.randrange(1, 200))]
            (folders[source] / path).write_text("".join(f"{row}\n" for row in ("id", *rows)))
            if link.is_symlink() != (is_up := time.monotonic() % 20 < 14):
                link.symlink_to(disk) if is_up else link.unlink()
            samples.append(resources(events.pid))
            time.sleep(0.2)
        link.is_symlink() or link.symlink_to(disk)
        for source, contents in files.items():
            expected = sorted(row for rows in contents.values() for row in rows)
            eventually(lambda source=source, expected=expected: sorted(ws.values(table=source)) == expected)
        delays = []
        for number in range(1, 11):
            time.sleep(1.2)
            ws.write(f"late{number}.csv", f"id\n-{number}\n")
            start = time.monotonic()
            eventually(lambda number=number: ws.query("SELECT 1 FROM inbox WHERE id = ?", -number))
            delays.append(time.monotonic() - start - 0.1)
        applies, outages = len(events("applied")), len(events("error"))
        print(f"Converged after {len(samples):,} changes, {applies:,} applies and {outages} outages.")
    print("| Fifth of the run | Median MB | Most MB | Median open files | Most open files |\n|---|---|---|---|---|")
    for fifth in range(5):
        megabytes, opened = zip(*samples[len(samples) * fifth // 5 : len(samples) * (fifth + 1) // 5], strict=True)
        memory = f"{statistics.median(megabytes):.1f} | {max(megabytes):.1f}"
        print(f"| {fifth + 1} | {memory} | {statistics.median(opened):.0f} | {max(opened)} |")
    print(f"From settled to loaded: median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        soak(Workspace(folder), float(sys.argv[1]) if sys.argv[1:] else 600)
