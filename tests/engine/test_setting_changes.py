"""A reload for a changed spec says which settings changed."""

import shutil

import pytest

from tests.promises.conftest import warehouse  # noqa: F401
from tests.workspace import Workspace

ROWS = "id,total\n1,48.9\n"
TEXT = {"id": "integer", "total": "text"}
MONEY = {"id": "integer", "total": "decimal(12,2)"}
RETYPED = ["columns.total.type: text -> decimal(12,2)"]


def said(ws, **mapping):
    shutil.rmtree(ws.folder / "state")
    ws.spec(**mapping)
    return ws.plan(status=None).json["mappings"][0]["setting_changes"]


def test_every_target_tells_a_runner_without_a_ledger(tmp_path, warehouse):  # noqa: F811
    ws = Workspace(tmp_path, warehouse)
    ws.load(ROWS, columns=TEXT)
    assert said(ws, columns=TEXT) == []
    assert said(ws, columns=MONEY) == RETYPED
    assert f"  setting: {RETYPED[0]}\n" in ws.run("apply", "--auto-approve").out
    assert said(ws, columns=TEXT) == ["columns.total.type: decimal(12,2) -> text"]


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ({}, {"columns": TEXT}, ["columns.id: (none) -> integer", "columns.total: (none) -> text"]),
        ({"timezone": "Europe/Oslo"}, {}, ["timezone: Europe/Oslo -> UTC"]),
        ({"columns": TEXT}, {"columns": TEXT, "where": "id > 0"}, ['where: (none) -> "id > 0"']),
        ({}, {"format": {"type": "csv", "delimiter": ","}}, ['format: (none) -> {type: csv, delimiter: ","}']),
        ({"columns": TEXT}, {"columns": TEXT, "max_shrink_percent": 5}, []),
        (
            {"columns": MONEY},
            {"columns": {"id": "integer", "amount": {"type": "decimal(14,2)", "renamed_from": "total"}}},
            ["columns.amount.type: decimal(12,2) -> decimal(14,2)", "columns.amount.renamed_from: [] -> [total]"],
        ),
        ({}, {"checks": {"control": {"line": "END"}}}, ["checks.control.line: (none) -> [END]"]),
    ],
)
def test_how_changes_are_worded(ws, old, new, lines):
    ws.load(ROWS, **old)
    assert said(ws, **new) == lines


def test_files_whose_names_are_in_their_recipes(ws):
    named = {"name": {"value": "${FILE}"}}
    ws.write("b.csv", "id,total\n2,5\n")
    ws.load(ROWS, columns=TEXT | named)
    assert said(ws, columns=MONEY | named) == RETYPED


def test_one_receipt_carries_them_and_hands_them_on(ws):
    for number in range(4):
        ws.write(f"{number}.csv", f"id,total\n{number},1\n")
    ws.spec(columns=TEXT, on_missing="delete")
    ws.apply()
    [(carrier,)] = ws.query("SELECT path FROM _reconciler_files WHERE details LIKE '%integer%'")
    ws.remove(carrier)
    ws.apply()
    assert said(ws, columns=MONEY) == RETYPED


def test_a_file_that_was_away_during_a_change_is_compared_with_its_own_settings(ws):
    ws.write("b.csv", "id,total\n2,5\n")
    ws.load(ROWS, columns=TEXT)
    ws.remove("b.csv")
    ws.spec(columns=TEXT, timezone="Asia/Tokyo")
    ws.apply()
    ws.write("b.csv", "id,total\n2,5\n")
    assert said(ws, columns=TEXT, timezone="Asia/Tokyo") == ["timezone: UTC -> Asia/Tokyo"]


def test_no_secret_is_stored_or_shown(ws, monkeypatch):
    monkeypatch.setenv("TENANT", "zq")
    ws.load(ROWS, columns=TEXT, where="total <> '${env.TENANT}'")
    assert "zq" not in ws.query("SELECT details FROM _reconciler_files")[0][0]
    assert said(ws, columns=TEXT) == ["where: (withheld) -> (none)"]


def test_a_receipt_without_settings_still_reloads(ws):
    ws.load(ROWS, columns=TEXT)
    ws.query("UPDATE _reconciler_files SET details = NULL")
    assert (said(ws, columns=MONEY), ws.plan().json["actions"][0]["reason"]) == ([], "settings changed")
