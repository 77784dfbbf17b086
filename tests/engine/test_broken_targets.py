"""A target that is broken or out of reach stops only the mappings that use it."""

import shutil

import pytest

from tests.sources.serving import free_port


@pytest.fixture(params=["unreachable", "not a database"])
def targets(request, ws):
    (ws.folder / "junk.db").write_text("This is no database, and is long enough for SQLite to say so. " * 9)
    broken = {"type": "sqlite", "path": "junk.db"}
    if request.param == "unreachable":
        broken = {"type": "postgres", "url": f"postgresql://test@127.0.0.1:{free_port()}/postgres"}
    targets = {"warehouse": ws.warehouse.spec, "broken": broken}
    ws.write("a.csv", "id\n1\nx\n")
    mappings = {"t": {"columns": {"id": "integer"}, "on_bad_row": "reject"}, "u": {"target": "broken"}}
    ws.declare(mappings, targets=targets)
    assert ws.apply(status=1).summary == {"add": 1}
    return targets


def test_commands_for_another_mapping_work(ws, targets):
    shutil.rmtree(ws.folder / "state")
    for command in ("state list t", "state show t", "state show t a.csv", "rejects t", "preview t"):
        assert "a.csv" in ws.run(*command.split()).out
    for command in ("plan --only t", "drift --only t", "apply --auto-approve --only t", "history", "validate"):
        ws.run(*command.split())
    ws.run("destroy", "t", "--auto-approve")
    assert not ws.warehouse.has("t")


def test_a_mapping_that_is_no_longer_declared_can_be_destroyed(ws, targets):
    ws.declare({"u": {"target": "broken"}}, targets=targets)
    assert "a.csv" in ws.run("state", "show", "t").out
    shutil.rmtree(ws.folder / "state")
    ws.run("destroy", "t", "--auto-approve")
    assert not ws.warehouse.has("t")


def test_commands_that_may_need_it_fail(ws, targets):
    for command in ("state list", "state list u", "rejects u", "destroy u --auto-approve", "state list unknown"):
        assert "cannot" in ws.run(*command.split(), status=1).err


def test_destroy_finds_rows_in_a_former_target_without_a_ledger(ws):
    ws.load("id\n1\n")
    ws.declare(
        {"t": {"target": "new"}}, targets={"warehouse": ws.warehouse.spec, "new": {"type": "sqlite", "path": "n"}}
    )
    shutil.rmtree(ws.folder / "state")
    ws.run("destroy", "t", "--auto-approve")
    assert not ws.warehouse.has("t")
