"""What the tests of both stored projects share."""

import json
import os

from reconciler import read_plan
from reconciler.targets.http import HttpTargetOptions


def listed(outcome, name):
    return {(entry["mapping"], entry["path"], entry.get("action")) for entry in outcome.json[name]}


def each(mappings, path, action):
    return {(mapping, path, action) for mapping in mappings}


def without_additions(now, then):
    """A later release may add fields."""
    if isinstance(then, dict):
        return {name: without_additions(now[name], value) for name, value in then.items()}
    if isinstance(then, list):
        return [without_additions(*pair) for pair in zip(now, then, strict=True)]
    return now


def assert_reports_are_as_they_were(ws):
    """Returns the reports."""
    reported = json.loads((ws.folder / "reported.json").read_bytes())
    for command, then in reported.items():
        assert without_additions(ws.run(*command.split(), "--json").json, then) == then, command
    return reported


def record_files(ws):
    """Then and now. A send-only target's record is named after its address, whose port differs from run to run."""
    urls = (ws.folder / "receiver.txt").read_text(), os.environ["COMPATIBILITY_HTTP"]
    return [HttpTargetOptions(type="http", url=url).receipts_file(ws.folder, ws.folder / "state/sent") for url in urls]


def apply_saved_plan(ws):
    """A plan pins the addresses of its servers, whose ports differ from run to run, so those are renewed first."""
    saved = json.loads((ws.folder / "plan.json").read_text())
    if "addresses" in saved:
        ws.plan("--exclude", "sent", "--out", "now.json", status=1)
        saved["addresses"] |= {name: pin for name, pin in read_plan(ws.folder / "now.json").addresses.items() if pin}
        (ws.folder / "plan.json").write_text(json.dumps(saved))
    result = ws.run("apply", "plan.json", "--json", status=1)
    assert result.out, result.err
    return result
