"""JSON-stat and SDMX-JSON, which `columnar: true` unfolds and `init` recognises."""

import json

import pytest

GEO = {"category": {"index": {"NO": 1, "BE": 0}, "label": {"NO": "Norway", "BE": "Belgium"}}}
DIMENSIONS = {
    "unit": {"category": {"label": {"t": "tonnes"}}},
    "geo": GEO,
    "year": {"category": {"index": ["2020", "2021"]}},
}
LAYOUT = {"id": ["unit", "geo", "year"], "size": [1, 2, 2]}
ALL = [("BE", "Belgium", 2020, 1), ("BE", "Belgium", 2021, 2), ("NO", "Norway", 2020, 3), ("NO", "Norway", 2021, 4)]

PLACES = {"id": "GEO", "values": [{"id": "BE", "name": "Belgium"}, {"id": "NO", "name": "Norway"}]}
YEARS = {"id": "YEAR", "values": [{"id": "2020"}, {"id": "2021"}]}
ATTRIBUTES = {"observation": [{"id": "STATUS", "values": [{"id": "A"}, {"id": "P"}]}]}
SERIES = {"0": {"observations": {"0": [1, 0], "1": [2]}}, "1": {"observations": {"0": [3, None], "1": [4, 1]}}}
BY_SERIES = {"dimensions": {"series": [PLACES], "observation": [YEARS]}, "attributes": ATTRIBUTES}
FLAT = {
    "dataSets": [{"observations": {"0:0": [1, 0], "0:1": [2], "1:0": [3, None], "1:1": [4, 1]}}],
    "structure": {"dimensions": {"observation": [PLACES, YEARS]}, "attributes": ATTRIBUTES},
}


def load(ws, document):
    ws.write("t.json", json.dumps(document), mtime=0)
    said = ws.run("init", "inbox")
    ws.apply()
    return said


@pytest.mark.parametrize(
    "document",
    [
        LAYOUT | {"label": "Catch", "dimension": DIMENSIONS, "value": [1, 2, 3, 4]},
        {"dataset": {"label": "Catch", "dimension": DIMENSIONS | LAYOUT, "value": [1, 2, 3, 4]}},
    ],
    ids=["2.0", "1.0"],
)
def test_json_stat_gives_a_row_for_each_value(ws, document):
    said = load(ws, document)
    assert (ws.rows("geo, geo_label, year, value"), said.err) == (ALL, "")
    assert '"label", which describe' in said.out


def test_sparse_json_stat_has_a_row_for_each_value_or_status(ws):
    load(ws, LAYOUT | {"dimension": DIMENSIONS, "value": {"3": 4, "0": 1}, "status": {"1": "c", "3": "p"}})
    assert ws.rows("geo, year, value, status") == [("BE", 2020, 1, None), ("BE", 2021, None, "c"), ("NO", 2021, 4, "p")]


@pytest.mark.parametrize(
    "document",
    [
        FLAT,
        {"dataSets": [{"series": SERIES}], "structure": BY_SERIES},
        {"data": {"dataSets": [{"structure": 0, "series": SERIES}], "structures": [BY_SERIES]}},
    ],
    ids=["flat", "series", "2.0"],
)
def test_sdmx_gives_a_row_for_each_observation(ws, document):
    load(ws, document)
    assert (ws.rows("geo, geo_label, year, value"), ws.values("status")) == (ALL, ["A", None, None, "P"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dataSets": [{"observations": {"0:-1": [1]}}]}, "do not match its dimensions"),
        ({"dataSets": [{"observations": {"0": [1]}}]}, "do not match its dimensions"),
        ({"dataSets": [{"action": "Delete", "observations": {"0:0": []}}]}, "values to delete"),
        (LAYOUT | {"dimension": DIMENSIONS, "value": [1, 2, 3]}, "do not match its dimensions"),
        (LAYOUT | {"dimension": DIMENSIONS, "value": {"4": 1}}, "do not match its dimensions"),
    ],
)
def test_a_cube_that_cannot_be_unfolded_fails(ws, change, cause):
    load(ws, FLAT)
    ws.write("u.json", json.dumps(FLAT | change), mtime=0)
    assert cause in ws.apply(status=1).err
    assert len(ws.rows()) == 4


def test_cubes_with_other_dimensions_get_their_own_tables(ws):
    other = {"id": ["geo"], "size": [2], "dimension": {"geo": GEO}, "value": [7, 8]}
    ws.write("area.json", json.dumps(other), mtime=0)
    load(ws, LAYOUT | {"dimension": DIMENSIONS, "value": [1, 2, 3, 4]})
    assert (ws.values("value", "area"), ws.values("value", "t")) == ([7, 8], [1, 2, 3, 4])
