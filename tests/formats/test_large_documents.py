"""Commands on JSON and XML documents that are larger than what may be in memory at once."""

import json

import pytest

from reconciler import limits
from reconciler.formats import text

COUNT = 300


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 8000)
    monkeypatch.setattr(limits, "DOCUMENT_SIZE", 10_000)


def as_json(count, stated=None):
    orders = [{"id": n, "lines": [{"sku": f"s{n}"}, {"sku": "pen"}]} for n in range(count)]
    return json.dumps({"orders": orders, "count": stated or count, "day": "2024-01-02"}, indent=1)


def as_xml(count, stated=None):
    lines = "<lines><line><sku>s{0}</sku></line><line><sku>pen</sku></line></lines>"
    orders = "".join(f"<order><id>{n}</id>{lines.format(n)}</order>\n" for n in range(count))
    return f"<export><orders>\n{orders}</orders><count>{stated or count}</count><day>2024-01-02</day></export>"


KINDS = {
    "json": (as_json, "orders", "lines", "^^.day", "$..lines"),
    "xml": (as_xml, "order", "lines/line", "../../day", "order[position() > 1]"),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
def test_parents_and_children_load_with_a_value_and_a_count_that_follow_them(ws, kind):
    write, orders, lines, day, _ = KINDS[kind]
    own = {"root": orders, "columns": {"id": "integer", "day": {"type": "text", "path": day}}}
    own["checks"] = {"control": {"paths": {"rows": "count"}}}
    ws.spec(format=kind, tables={"orders": own, "lines": {"parent": "orders", "root": lines}})
    ws.write(f"a.{kind}", write(COUNT, stated=COUNT + 1))
    assert "301" in str(ws.plan("--check", status=1).json["failed"])
    ws.write(f"a.{kind}", write(COUNT))
    assert "2024-01-02" in ws.run("preview", "t").out
    ws.apply()
    assert ws.rows("id, day", "orders") == [(n, "2024-01-02") for n in range(COUNT)]
    joined = "SELECT id, sku FROM orders JOIN lines ON orders._row = _parent_row WHERE sku <> 'pen' ORDER BY id"
    assert ws.query(joined) == [(n, f"s{n}") for n in range(COUNT)]
    ws.write(f"a.{kind}", write(COUNT).replace("s299", "corrected"))
    assert "corrected" in ws.run("plan", "--diff").out


@each_kind
def test_a_document_that_is_cut_short_keeps_its_old_rows(ws, kind):
    write, orders, *_ = KINDS[kind]
    ws.load(write(COUNT), f"a.{kind}", format={"type": kind, "root": orders})
    content = write(COUNT + 50)[:-40]
    ws.write(f"a.{kind}", content)
    assert ws.apply(status=1).json["failed"][0]["line"] == content.count("\n") + 1
    assert len(ws.rows()) == COUNT


@each_kind
def test_what_has_to_be_read_whole_is_refused_past_the_limit(ws, kind):
    write, *_, searching = KINDS[kind]
    assert "all at once" in ws.fault(write(COUNT), f"a.{kind}", format={"type": kind, "root": searching})["text"]


@each_kind
def test_init_types_a_column_from_its_last_value(ws, kind):
    note = "x" * 4000
    ids = [*range(COUNT), 0.5]
    content = {
        "json": json.dumps({"orders": [{"size": size, "note": note} for size in ids]}),
        "xml": f"<orders>{''.join(f'<order><size>{size}</size><note>{note}</note></order>' for size in ids)}</orders>",
    }
    ws.write(f"orders.{kind}", content[kind], mtime=1_700_000_000)
    assert "301 rows" in ws.run("init", "inbox").out
    assert "size: float" in (ws.folder / "specs/main.yaml").read_text()


def test_an_object_that_is_null_in_the_first_pieces_is_no_column(ws):
    content = json.dumps([{"id": n, "to": {"city": "Oslo"} if n > 500 else None} for n in range(600)])
    rows = ws.load(content, "a.json", columns={"id": "integer", "to_city": "text"}, extra_columns="fail")
    assert (rows[0], rows[-1]) == ((0, None), (599, "Oslo"))
