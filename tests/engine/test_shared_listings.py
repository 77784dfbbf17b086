"""Mappings that are planned together list their source once, and each gets what it would have listed alone."""

import os
from collections import Counter

GLOBS = ["*.csv", "a/*.csv", "**/x.csv", "a/**/x*.csv", "./a/b/*", "[ab]/?.csv", "a/**", ["b/*", "x.csv"], "*/.h.csv"]


def test_each_mapping_gets_the_files_that_it_would_alone_from_one_listing(ws, monkeypatch):
    for number, path in enumerate(["x.csv", "Y.CSV", "a/x.csv", "a/b/x1.csv", "b/x.csv", "b/.h.csv", "a/z.csv.part"]):
        ws.write(path, f"id\n{number}\n")
    ws.declare({f"m{number}": {"files": glob} for number, glob in enumerate(GLOBS)})

    def planned(*flags):
        return {(action["mapping"], action["path"]) for action in ws.plan(*flags).json["actions"]}

    alone = [planned("--only", f"m{number}") for number in range(len(GLOBS))]
    assert all(alone)
    scans, scandir = Counter(), os.scandir

    def counted(folder):
        scans[os.stat(folder).st_ino] += 1
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", counted)
    assert planned() == set().union(*alone)
    assert scans[ws.inbox.stat().st_ino] == 1


def test_a_folder_that_cannot_be_listed_fails_only_its_own_mapping(ws):
    ws.write("a/1.csv", "id\n1\n"), ws.write("deep/" + "d/" * 260 + "1.csv", "id\n2\n")
    ws.declare({"deep": {"files": "deep/**"}, "t": {"files": "a/*.csv"}})
    assert "more than 256 deep" in ws.apply(status=1).out
    assert ws.values() == ["1"]
