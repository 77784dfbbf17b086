"""How `init` cuts JSON and XML into tables."""

import json
from pathlib import Path

import pytest

from reconciler import load_project
from tests.init.score import expected_in, score

DOCUMENTS = Path(__file__).parent / "documents"
"""They are made up, and the choice of their tables is model-labelled."""


def init(ws, files):
    """Loads the files, and returns each table's parent."""
    for name, content in files.items():
        ws.write(name, content if isinstance(content, str) else json.dumps(content), mtime=0)
    ws.said = ws.run("init", "inbox")
    ws.apply()
    project = load_project(ws.folder)
    return {table: own.parent for name in project.spec.mappings for table, own in project.outputs_of(name).items()}


def test_the_corpus(tmp_path, corpus):
    expected = expected_in(corpus / "nested")
    missed = [t for name, own in expected.items() for t in score(corpus / "nested" / name, own, tmp_path / name)[0]]
    assert len(missed) <= 0.2 * sum(map(len, expected.values())), missed


@pytest.mark.parametrize("name", expected_in(DOCUMENTS))
def test_made_up_documents(tmp_path, name):
    missed, others = score(DOCUMENTS / name, expected_in(DOCUMENTS)[name], tmp_path)
    assert (missed, others <= 1) == ([], True)


def test_articles_are_not_lost_to_their_more_numerous_pictures(ws):
    picture = '<img src="a.png" w="1"/>'
    items = "".join(f"<item><title>t{n}</title>{picture * n}</item>" for n in (3, 2, 0))
    assert init(ws, {"news.xml": f"<news>{items}</news>"}) == {"news": None, "img": "news"}
    assert (ws.values("title", "news"), ws.values("_parent_row", "img")) == (["t3", "t2", "t0"], [1, 1, 1, 2, 2])


def test_a_statement_with_one_entry_has_a_table_of_entries(ws):
    def statement(entries):
        balances = "<Bal><Amt>1.00</Amt></Bal><Bal><Amt>2.00</Amt></Bal>"
        own = "".join(f"<Ntry><Amt>{amount}</Amt></Ntry>" for amount in entries)
        return (
            f"<Document><BkToCstmrStmt><Stmt><Id>s{len(entries)}</Id>{balances}{own}</Stmt></BkToCstmrStmt></Document>"
        )

    tables = init(ws, {"s_1.xml": statement(["5.00"])})
    assert tables == {"statements": None, "balances": "statements", "entries": "statements"}
    ws.write("s_2.xml", statement(["6.00", "7.00"]), mtime=0)
    ws.write("s_3.xml", statement([]), mtime=0)
    ws.apply()
    assert ws.values("amt", "entries") == ["5.00", "6.00", "7.00"]


def test_lists_side_by_side_each_get_a_table_and_the_value_beside_them(ws):
    init(ws, {"t.json": {"orders": [{"id": 1}, {"id": 2}], "refunds": [{"id": 9}], "database": "shop"}})
    assert (ws.rows(table="orders"), ws.rows(table="refunds")) == ([("shop", 1), ("shop", 2)], [("shop", 9)])


@pytest.mark.parametrize("beside", [{}, {"source": "census"}])
def test_objects_under_keys_that_are_data_are_rows(ws, beside):
    init(ws, {"t.json": {str(year): {"men": year, "women": 2} for year in (1990, 1991, 1992)} | beside})
    assert ws.rows("key, men") == [(1990, 1990), (1991, 1991), (1992, 1992)]


def test_keys_that_every_record_has_are_names(ws):
    sizes = {size: {"url": "u", "width": 1} for size in ("small", "medium", "large")}
    assert init(ws, {"t.json": [{"id": n, "pictures": sizes} for n in range(3)]}) == {"t": None}
    assert ws.values("pictures_large_width") == [1, 1, 1]


def test_what_is_about_the_request_is_named_as_left_out(ws):
    init(ws, {"t.json": {"count": 2, "links": {"next": "x"}, "errors": [], "results": [{"id": 1}, {"id": 2}]}})
    assert ws.rows() == [(1,), (2,)]
    assert 'Left out of t: "count", "links", "errors", outside the records.' in ws.said.out
    assert '# Left out: "count"' in (ws.folder / "specs/main.yaml").read_text()


def test_a_document_that_is_one_record_is_the_parent(ws):
    order = {"id": 7, "status": "paid", "total": 3, "customer": {"name": "A", "city": "B"}, "lines": [{"sku": "x"}]}
    assert init(ws, {"order_7.json": order}) == {"order": None, "lines": "order"}
    assert ws.rows("id, status, total", "order") == [(7, "paid", 3)]


def test_a_list_of_one_that_is_written_as_an_object(ws):
    init(
        ws,
        {"t_1.json": {"shop": "a", "orders": [{"id": 1}, {"id": 2}]}, "t_2.json": {"shop": "b", "orders": {"id": 3}}},
    )
    assert (ws.values("shop"), ws.values("id", "orders")) == (["a", "b"], [1, 2, 3])


def test_json_lines_with_lists(ws):
    lines = [{"id": 1, "tags": ["a"], "lines": [{"sku": "x"}, {"sku": "y"}]}, {"id": 2, "tags": [], "lines": []}]
    assert init(ws, {"t.jsonl": "".join(f"{json.dumps(line)}\n" for line in lines)}) == {"t": None, "lines": "t"}
    assert (ws.values("tags"), ws.rows("sku, _parent_row", "lines")) == (['["a"]', "[]"], [("x", 1), ("y", 1)])


def test_a_record_with_many_small_lists_is_not_shredded(ws):
    small = {f"list_{letter}": [{letter: 1}] for letter in "abcdefghijkl"}
    lines = [{"sku": n, "qty": 1, "price": 2} for n in range(30)]
    tables = init(ws, {"t.json": [{"id": 1, "lines": lines, **small}]})
    assert (len(tables), "lines" in tables, ws.values("list_l")) == (4, True, ['[{"l":1}]'])
    assert "no table is made of" in ws.said.err


@pytest.mark.parametrize(
    "document",
    [
        {"hourly": {"city": ["a", "b"], "n": [1, 2]}},
        {"city": ["a", "b"], "n": [1, 2]},
        {"city": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}},
        {"columns": ["City", "n"], "data": [["a", 1], ["b", 2]]},
        {"fields": [{"name": "city", "type": "text"}, {"name": "n", "type": "int"}], "rows": [["a", 1], ["b", 2]]},
        [["city", "n"], ["a", "1"], ["b", "2"]],
        {"values": [["city", "n"], ["a", "1"], ["b", "2"]]},
        [{"page": 1}, [{"city": "a", "n": 1}, {"city": "b", "n": 2}]],
    ],
)
def test_columnar_json(ws, document):
    assert init(ws, {"t.json": document}) == {"t": None}
    assert ws.rows("city, n") == [("a", 1), ("b", 2)]


def test_columns_of_different_lengths_fail_their_file(ws):
    fault = ws.fault('{"a": [1, 2], "b": [1]}', "a.json", format={"type": "json", "columnar": True})
    assert 'the array "a" has 2 values and "b" has 1' in fault["text"]


def test_rows_taken_by_place_share_a_mapping_only_under_one_header(ws):
    init(ws, {"t_1.json": [["a", "b"], [1, 2]], "t_2.json": [["b", "a"], [4, 3]]})
    assert ws.rows("a, b") + ws.rows("a, b", "t_2") == [(1, 2), (3, 4)]


def as_grid(names, row):
    columns = "".join(f'<column name="{name}"/>' for name in names)
    cells = "".join(f"<cell>{cell}</cell>" for cell in row)
    return f"<grid><columns>{columns}</columns><rows><row>{cells}</row><row>{cells}</row></rows></grid>"


@pytest.mark.parametrize(
    ("kind", "write"),
    [
        ("json", lambda names, row: json.dumps([names, row, row])),
        ("json", lambda names, row: json.dumps({"values": [names, row, row]})),
        ("json", lambda names, row: json.dumps({"fields": [{"name": name} for name in names], "rows": [row, row]})),
        ("xml", as_grid),
    ],
)
def test_a_later_file_whose_columns_are_in_another_order_fails(ws, kind, write):
    init(ws, {f"t_1.{kind}": write(["a", "b"], [1, 2])})
    ws.write(f"t_2.{kind}", write(["b", "a"], [4, 3]), mtime=0)
    ws.write(f"t_3.{kind}", write(["a", "b", "c"], [5, 6, 7]), mtime=0)
    assert 'does not start with "a", "b"' in ws.run("apply", "--auto-approve", status=1).err
    assert ws.rows("a, b") == [(1, 2), (1, 2), (5, 6), (5, 6)]


@pytest.mark.parametrize(("items", "is_named"), [([10, 20, 30, 40, 50], True), (["new", "sale"], False)])
def test_a_series_is_told_from_a_list_of_plain_values(ws, items, is_named):
    init(ws, {"t.json": [{"id": 1, "items": items}, {"id": 2, "items": items}]})
    assert ("stay together in a json column" in ws.said.err) == is_named
    assert ('lists of plain values load as json columns: "items"' in " ".join(ws.said.err.split())) != is_named


@pytest.mark.parametrize(("count", "is_named"), [(1, True), (3, False)])
def test_a_lone_element_is_doubted_unless_several_records_have_just_one(ws, count, is_named):
    item = '<item><title>t</title><clip url="u" size="1" rate="2" kind="k"/></item>'
    init(ws, {"t.xml": f"<rss><channel>{item * count}</channel></rss>"})
    assert ('root: "clip"' in " ".join(ws.said.err.split())) == is_named


def test_geojson_points_get_their_coordinates(ws):
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [10.5, 59.9]}, "properties": {"n": 1}}
    assert init(ws, {"t.geojson": {"type": "FeatureCollection", "features": [point]}}) == {"t": None}
    assert ws.rows("longitude, latitude, properties_n") == [(10.5, 59.9, 1)]


def test_fields_that_an_attribute_names_are_columns(ws):
    rows = "".join(f'<row><field name="id">{n}</field><field name="City">c{n}</field></row>' for n in (1, 2))
    assert init(ws, {"t.xml": f"<resultset>{rows}</resultset>"}) == {"t": None}
    assert ws.rows("id, city") == [(1, "c1"), (2, "c2")]


def test_an_element_in_a_plural_holder_is_a_list_though_it_occurs_once(ws):
    def orders(*skus):
        lines = "".join(f"<line><sku>{sku}</sku></line>" for sku in skus)
        tags = "".join(f"<tag>{sku}</tag>" for sku in skus)
        return f"<orders><order><id>{len(skus)}</id><lines>{lines}</lines><tags>{tags}</tags></order></orders>"

    assert init(ws, {"t_1.xml": orders("a")}) == {"orders": None, "lines": "orders"}
    ws.write("t_2.xml", orders("b", "c"), mtime=0)
    ws.apply()
    assert (ws.values("sku", "lines"), ws.values("tags_tag", "orders")) == (["a", "b", "c"], ['["a"]', '["b","c"]'])


def test_elements_of_one_name_in_two_namespaces_are_told_apart(ws):
    item = "<o><id>1</id><part><a>1</a></part><part><a>2</a></part><x:part k='3'/><x:part k='4'/><x:part k='5'/></o>"
    tables = init(ws, {"t.xml": f"<os xmlns='urn:a' xmlns:x='urn:x'>{item * 2}</os>"})
    assert sorted(len(ws.rows(table=table)) for table in tables) == [2, 4, 6]


def test_groups_by_date_give_one_table(ws):
    days = [{"day": f"2024-01-0{n}", "rates": [{"code": "USD", "rate": n}]} for n in (1, 2)]
    assert init(ws, {"t.json": days}) == {"t": None}
    assert ws.rows() == [("2024-01-01", "USD", 1), ("2024-01-02", "USD", 2)]


@pytest.mark.parametrize(
    ("name", "content", "table"),
    [
        ("a.rss", "<rss><channel><title>c</title><item><title>x</title></item></channel></rss>", "items"),
        ("a.atom", "<feed xmlns='http://www.w3.org/2005/Atom'><entry><title>x</title></entry></feed>", "a"),
    ],
)
def test_feeds_are_known_by_name(ws, name, content, table):
    init(ws, {name: content})
    assert ws.values("title", table) == ["x"]


def test_guess_keeps_the_tables_of_a_mapping(ws):
    ws.write("t.json", json.dumps({"a": [{"id": 1, "b": [{"n": 1.5}], "c": [{"x": 1}]}]}), mtime=0)
    ws.spec(tables={"Top": {"root": "a"}, "parts": {"parent": "Top", "root": "b"}})
    guessed = ws.run("guess", "t").out
    ws.declare({})
    ws.write_spec(guessed, "guessed.yaml")
    ws.apply()
    assert (ws.rows("id, c", "Top"), ws.values("n", "parts")) == ([(1, '[{"x":1}]')], [1.5])


def test_lists_of_one_length_under_keys_may_be_the_cells_of_a_row(ws):
    init(ws, {"rates.json": {"rates": {"2024": [1.5, 0, 2], "2025": [1.7, 1, 2], "2026": [1.9, 0, 2]}}})
    assert "cells of one row" in " ".join(f"{ws.said.err} {ws.said.out}".split())


def chart(times, closes):
    quote = {"open": [1] * len(times), "close": closes, "volume": [9] * len(times)}
    meta = {"symbol": "X", "ranges": ["1d", "5d", "1y"]}
    return {"result": [{"meta": meta, "time": times, "indicators": {"quote": [quote]}}]}


def test_arrays_that_run_in_parallel_in_different_objects_make_one_table(ws):
    init(ws, {"t_1.json": chart([10, 20], [3, None])})
    assert ws.rows("time, close, volume", table="series") == [(10, 3, 9), (20, None, 9)]
    assert (ws.said.err.count("Warning"), '"meta.ranges"' in ws.said.err) == (1, True)
    ws.write("t_2.json", json.dumps(chart([30, 40], [5])), mtime=0)
    assert "a value for each of the 2 records" in ws.apply(status=1).err


def test_each_of_several_series_takes_the_labels_that_they_share(ws):
    sets = [{"name": "a", "data": [1, 2, 3, 4, 5]}, {"name": "b", "data": [6, 7, 8, 9, 0]}]
    assert init(ws, {"t.json": {"labels": list("vwxyz"), "sets": sets}}) == {"sets": None, "series": "sets"}
    assert ws.rows("labels, value", table="series")[4:6] == [("z", 5), ("v", 6)]


def test_objects_that_each_have_their_own_arrays_stay_apart(ws):
    five = [1, 2, 3, 4, 5]
    tables = init(ws, {"t.json": {"hourly": {"hour": five, "heat": five}, "daily": {"day": five, "rain": five}}})
    assert tables == {"hourly": None, "daily": None}


@pytest.mark.parametrize(("count", "tables"), [(9, 2), (2, 1)])
def test_many_links_are_data_rather_than_paging(ws, count, tables):
    document = {"nodes": [{"id": n} for n in range(9)], "links": [{"from": n, "to": 0} for n in range(count)]}
    assert len(init(ws, {"t.json": document})) == tables


def test_a_gpx_file_is_xml_whose_points_have_a_table_however_few(ws):
    track = '<gpx version="1.1"><trk><name>a</name><trkseg><trkpt lat="1.5" lon="2.5"/></trkseg></trk></gpx>'
    assert init(ws, {"t.gpx": track}) == {"tracks": None, "segments": "tracks", "points": "segments"}
    assert ws.rows("lat, lon", table="points") == [(1.5, 2.5)]


def test_one_header_names_the_cells_of_several_lists_in_turn(ws):
    rows = [{"key": ["Oslo", "2023"], "values": ["5"]}, {"key": ["Bonn", "2024"], "values": ["7"]}]
    init(ws, {"t.json": {"columns": [{"text": name} for name in ("City", "Year", "Births")], "data": rows}})
    assert ws.rows("city, year, births") == [("Oslo", 2023, 5), ("Bonn", 2024, 7)]


def test_a_few_rows_of_cells_get_a_table_if_they_are_most_of_their_record(ws):
    assert init(ws, {"t.json": [{"job": "a", "points": [[10, 1], [20, 2]]}]}) == {"t": None, "points": "t"}


def test_records_with_parallel_arrays_are_parents_of_their_items(ws):
    five = [1, 2, 3, 4, 5]
    records = [
        {"id": "a", "cost": 7, "hour": five, "heat": [None, *five[1:]]},
        {"id": "b", "cost": 8, "hour": [], "heat": []},
        {"id": "c", "cost": 9, "hour": [None, *five * 2], "heat": [6, *five * 2]},
    ]
    assert init(ws, {"t.json": records}) == {"t": None, "series": "t"}
    assert ws.rows("id, cost") == [("a", 7), ("b", 8), ("c", 9)]
    assert ws.rows("hour, heat", table="series")[:6] == [(1, None), (2, 2), (3, 3), (4, 4), (5, 5), (None, 6)]
