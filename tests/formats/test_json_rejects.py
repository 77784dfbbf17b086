"""A file of rejects has lost the document around its records, but loads with the values that they took from it."""

import gzip
import json

import pytest

COLUMNS = {
    "value": "integer",
    "price": {"type": "integer", "path": "^^.prices[~]"},
    "site": {"type": "text", "path": "^^.site"},
}


@pytest.mark.parametrize(
    "mapping",
    [
        {"format": {"type": "json", "root": "times"}, "columns": COLUMNS},
        {"format": "json", "tables": {"t": {"root": "times", "columns": COLUMNS}}},
    ],
    ids=["one table", "tables"],
)
def test_a_mended_reject_has_the_values_from_around_its_record(ws, mapping):
    ws.write("a.json", json.dumps({"site": "Leeds", "times": [10, 20, "3o"], "prices": [1, "two", 3]}))
    ws.spec(on_bad_row="reject", **mapping)
    ws.apply()
    [saved] = (ws.folder / "state/rejects").rglob("*.gz")
    ws.write("mended.json", gzip.decompress(saved.read_bytes()).replace(b"two", b"2").replace(b"3o", b"30"))
    ws.apply()
    assert ws.rows("value, price, site") == [(10, 1, "Leeds"), (20, 2, "Leeds"), (30, 3, "Leeds")]
