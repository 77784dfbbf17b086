"""A file that is not in the format that its name or its mapping says fails, and the message says what it is."""

import gzip

import pytest

from tests.formats.test_containers import as_zip
from tests.formats.writers import as_xlsx

PAGE = "<!DOCTYPE html>\n<html>\n<head><title>Sign in</title></head>\n<body>Please sign in</body>\n</html>\n"
WORKBOOK = as_xlsx({"Sheet": [["id", "name"], [1, "a"]]})
PGP = b"\x85\x01\x0c\x03" + bytes(range(8)) + b"\x01\x07\xff" + bytes(range(256))
ARMORED = "-----BEGIN PGP MESSAGE-----\n\nhQEMAwABAgMEBQYHAQf/\n-----END PGP MESSAGE-----\n"


@pytest.mark.parametrize(
    ("name", "content", "format_type", "what"),
    [
        *((f"a.{ending}", PAGE, None, "HTML") for ending in ("csv", "json", "jsonl", "xml", "xlsx", "parquet", "zip")),
        ("a.csv", PAGE.encode("utf-16"), None, "HTML"),
        ("a.csv.gz", gzip.compress(PAGE.encode()), None, "HTML"),
        ("a.zip", as_zip({"a.csv": PAGE}), None, "HTML"),
        ("a.xls", "\ufeff<table><tr><td>id</td></tr></table>", None, "HTML"),
        ("a.xls", "id,name\n1,a\n", None, "plain text"),
        ("a.xlsx", WORKBOOK, "csv", "workbook"),
        ("a.csv", WORKBOOK, None, "workbook"),
        ("a.csv", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), None, "workbook"),
        ("a.csv", as_zip({"a.csv": "id\n1\n"}), None, "zip"),
        ("a.csv.pgp", PGP, "csv", "PGP"),
        ("a.log", b"\x8c\x0d\x04\x09\x03\x08" + bytes(range(99)), None, "PGP"),
        ("a.csv", ARMORED, None, "PGP"),
        ("a.csv", '{"error": "expired", "code": 401}', None, "JSON"),
        ("a.csv", '<?xml version="1.0"?>\n<Error>AccessDenied</Error>', None, "XML"),
        ("a.csv", "%PDF-1.7\n1 0 obj\n", None, "PDF"),
        ("a.csv", b"PAR1\x15\x04\x15", None, "Parquet"),
        ("a.csv.gz", gzip.compress(gzip.compress(b"id\n1\n")), None, "compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_file_of_another_kind_is_named(ws, name, content, format_type, what):
    reason = ws.fault(content, name, on_bad_row="reject", **{"format": format_type} if format_type else {})["reason"]
    assert reason.startswith("it is ")
    assert what in reason


def test_pages_are_not_read_together_either_and_the_old_rows_stay(ws):
    ws.load("id\n1\n")
    for name in ("a.csv", "b.csv", "c.csv"):
        ws.write(name, PAGE)
    ws.spec(format={"type": "csv", "delimiter": ","})
    assert ws.apply(status=1).summary == {"failed": 3}
    assert ws.rows() == [("1",)]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("id,body\n1,<html><p>x</p></html>\n", {}, ("1", "<html><p>x</p></html>")),
        ("<html>x</html>,1\n", {"header": False}, ("<html>x</html>", "1")),
        ('{"a": 1}\t2\n', {"header": False}, ('{"a": 1}', "2")),
        ('{"made": "today"}\nid,name\n1,a\n', {"skip_rows": 1}, ("1", "a")),
        ("PAR1,PK\n1,2\n", {}, ("1", "2")),
        (PAGE, {"type": "lines"}, ("<!DOCTYPE html>",)),
        (ARMORED, {"type": "lines"}, ("-----BEGIN PGP MESSAGE-----",)),
        ('{"a": 1}\n', {"type": "lines"}, ('{"a": 1}',)),
        ("<table><tr><a>1</a></tr></table>", {"type": "xml"}, ("1",)),
    ],
)
def test_text_that_only_resembles_another_kind_loads(ws, content, options, expected):
    assert ws.load(content, format={"type": "csv", **options})[0] == expected


@pytest.mark.parametrize(("name", "content"), [("t.xls", "id,name\n1,a\n"), ("t.csv", WORKBOOK)], ids=["text", "book"])
def test_init_goes_by_what_a_file_is(ws, name, content):
    ws.write(name, content, mtime=0)
    ws.write("u.csv", PAGE, mtime=0)
    assert "u.csv is left out: it is an HTML page" in ws.run("init", "inbox").err
    ws.apply()
    assert ws.rows() == [(1, "a")]
