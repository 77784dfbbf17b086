"""A saved plan is for one target, even where a secret says which."""

import shutil

import pytest

from reconciler import load_project
from reconciler.engine.saved_plans import address_hash
from tests.sources.serving import PASSWORD


@pytest.fixture
def url(pg, monkeypatch):
    """What the saved plan was made with."""
    url, pg.warehouse.spec["url"] = pg.warehouse.spec["url"], "${env.URL}"
    monkeypatch.setenv("URL", url)
    pg.write("a.csv", "id\n1\n")
    pg.spec()
    pg.plan("--out", "plan.json")
    return url


def test_a_plan_for_another_database_is_refused(pg, url, monkeypatch):
    monkeypatch.setenv("URL", url.removesuffix("postgres") + "template1")
    assert "has another address" in pg.run("apply", "plan.json", status=1).err
    saved = (pg.folder / "plan.json").read_text()
    assert (PASSWORD in saved, "127.0.0.1" in saved) == (False, False)


def test_a_plan_applies_with_other_credentials(pg, url, monkeypatch):
    pg.query(f"CREATE ROLE {pg.warehouse.schema} SUPERUSER LOGIN PASSWORD 'other'")
    monkeypatch.setenv("URL", url.replace(f"test:{PASSWORD}", f"{pg.warehouse.schema}:other") + "?connect_timeout=9")
    pg.run("apply", "plan.json")
    assert pg.values() == ["1"]


def test_a_plan_for_a_local_target_applies_in_another_checkout(duck):
    duck.write("a.csv", "id\n1\n")
    duck.spec()
    duck.plan("--out", "plan.json")
    duck.folder = shutil.copytree(duck.folder, duck.folder.with_name("elsewhere"))
    assert duck.run("apply", "plan.json", "--json").summary == {"add": 1}


@pytest.mark.parametrize(
    ("target", "variable", "is_address"),
    [
        ({"type": "postgres", "url": "postgresql:///db"}, "PGHOST", True),
        ({"type": "postgres", "url": "postgresql://localhost/db"}, "PGHOST", False),
        ({"type": "postgres", "url": "postgresql://localhost/db?hostaddr=${env.X}"}, "X", True),
        ({"type": "parquet", "path": "s3://b/p", "storage": {"endpoint": "http://${env.X}"}}, "X", True),
        ({"type": "parquet", "path": "az://b/p", "storage": {"account": "${env.X}"}}, "X", True),
        (
            {"type": "parquet", "path": "s3://b/p", "storage": {"access_key_id": "a", "secret_access_key": "${env.X}"}},
            "X",
            False,
        ),
    ],
)
def test_an_address_is_pinned_wherever_it_is_given(ws, monkeypatch, target, variable, is_address):
    ws.declare({"t": {}}, targets={"warehouse": target})
    hashes = set()
    for value in ("127.0.0.1", "127.0.0.2"):
        monkeypatch.setenv(variable, value)
        hashes.add(address_hash(load_project(ws.folder), "warehouse"))
    assert len(hashes) == (2 if is_address else 1)
