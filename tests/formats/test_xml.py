import pytest

FEED = """<?xml version="1.0"?>
<f:feed xmlns:f="urn:f" xmlns="urn:u" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
  <day date="2024-01-31">
    <item id="1"><price unit="EUR"> 5 </price><tag>a</tag><tag>b</tag><note>x <b>y</b></note></item>
    <!-- a comment -->
    <item id="2"><price xsi:nil="true"/><tag><![CDATA[<c>]]></tag></item>
  </day>
</f:feed>"""


def load(ws, content, columns=None, **options):
    return ws.load(content, "a.xml", format={"type": "xml", **options}, columns=columns or {})


@pytest.mark.parametrize("root", ["/r/i", "//i", "i", "/r/i[n = 1 and not(m)]", "/*/child::i", "/x:r/x:i", None])
def test_a_name_without_a_prefix_matches_any_namespace(ws, root):
    assert load(ws, '<r xmlns="u"><i><n>1</n></i></r>', root=root, namespaces={"x": "u"}) == [("1",)]


def test_attributes_and_children_become_columns(ws):
    load(ws, FEED, root="/f:feed/day/item")
    assert ws.rows("_line, id, price, price_unit, tag, note") == [
        (4, "1", "5", "EUR", '["a","b"]', "x y"),
        (6, "2", None, None, "<c>", None),
    ]


def test_paths(ws):
    columns = {
        "day": {"type": "date", "path": "../@date"},
        "tags": {"type": "integer", "path": "count(tag) * 2"},
        "first": {"path": "tag[1]"},
    }
    load(ws, FEED, columns, root="//item")
    assert ws.rows("day, tags, first") == [("2024-01-31", 4, "a"), ("2024-01-31", 2, "<c>")]


def test_the_declared_encoding_and_internal_entities_are_honoured(ws):
    content = '\n<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE r [<!ENTITY co "Müller">]><r><i n="&co;"/></r>'
    assert load(ws, content.encode("latin-1")) == [("Müller",)]


def test_an_external_entity_is_never_read(ws):
    (secret := ws.folder / "private.txt").write_text("private")
    fault = ws.fault(f'<!DOCTYPE r [<!ENTITY x SYSTEM "{secret.as_uri()}">]><r><i><n>&x;</n></i></r>', "a.xml")
    assert "never read" in fault["text"]


LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10 if n else "ha"}">' for n in range(12))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (FEED, {"root": "/feed/item"}, "perhaps to /feed/day/item"),
        (FEED, {"root": "//item/@id"}, "does not select elements"),
        (FEED, {"root": "//q:item"}, "namespaces"),
        ("<r><meta><n>2</n></meta><i><n>1</n></i><i><n>2</n></i></r>", {}, "perhaps to /r/i"),
        ("<r><i><n>1</n></i>", {}, "not well-formed"),
        (f"<!DOCTYPE r [{LAUGHS}]><r><i>&e11;</i></r>", {}, "amplification"),
        ("<a>" * 1000 + "</a>" * 1000, {}, "depth"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults(ws, content, options, message):
    assert message in ws.fault(content, "a.xml", format={"type": "xml", **options})["text"]


@pytest.mark.parametrize(("content", "root"), [("<r/>", "/r/i"), ("<r><i n='1'/></r>", "/r/i[@n > 1]")])
def test_no_records_is_not_a_wrong_root(ws, content, root):
    assert load(ws, content, root=root) == []


def test_a_path_with_a_prefix_takes_its_field_unless_another_namespace_shares_the_name(ws):
    columns = {"mine": {"path": "p:n"}}
    alone, shared = (f'<r xmlns:p="p" xmlns:q="q"><i><p:n>1</p:n>{more}</i></r>' for more in ("", "<q:n>2</q:n>"))
    assert 'undeclared columns: "n"' in ws.fault(shared, "a.xml", columns=columns, extra_columns="fail")["text"]
    assert ws.load(alone, "a.xml", columns=columns, extra_columns="fail") == [("1",)]
    both = columns | {"theirs": {"path": "q:n"}}
    assert ws.load(shared, "a.xml", columns=both, extra_columns="fail") == [("1", "2")]
