"""What every format does. A new one joins through `WRITERS`."""

import gc
import gzip
import io
import random
import threading
import zipfile

import pytest

from reconciler import limits
from reconciler.extensions import type_by_extension
from reconciler.formats import FORMATS
from tests.formats.writers import PROTO, WRITERS
from tests.service.running import eventually

COLUMNS = {"id": "integer", "name": "text"}
EXPECTED = [(1, 'Zoë "Z" <&>, \\ 山'), (2, None), (3, "007")]
ROWS = [{"id": str(number), "name": name} for number, name in EXPECTED]
WITH_BAD_ROW = [ROWS[0], {"id": "x", "name": "odd"}, ROWS[2]]


@pytest.fixture(params=WRITERS)
def writer(request, ws):
    (ws.folder / "row.proto").write_text(PROTO)
    return WRITERS[request.param]


@pytest.fixture
def settings(writer):
    placed = {name: {"type": COLUMNS[name], "at": at} for name, at in writer.places.items()}
    return {"columns": placed or COLUMNS} | ({"format": writer.options} if writer.options else {})


def test_every_format_is_here():
    assert {w.options.get("type") or type_by_extension(w.name) for w in WRITERS.values()} == FORMATS.built_in.keys() - {
        "raw"
    }


def test_rows_values_and_lines(ws, writer, settings):
    assert ws.load(writer.write(ROWS), writer.name.upper(), **settings) == EXPECTED
    assert ws.values("_line") == [writer.first_line + index for index in range(3)]


def test_many_batches(ws, writer, settings):
    count = 300 if writer.name in ("t.ods", "t.xls") else 60_000
    ws.load(writer.write([{"id": str(n), "name": "x" * 30} for n in range(count)]), writer.name, **settings)
    assert ws.query("SELECT count(*), min(_line - id), max(_line - id) FROM t") == [(count, *[writer.first_line] * 2)]


def test_a_bad_record_is_reported_with_its_place_and_its_text(ws, writer, settings):
    fault = ws.fault(writer.write(WITH_BAD_ROW), writer.name, **settings)
    assert (fault["line"], fault["column"], fault["value"]) == (writer.first_line + 1, "id", "x")
    assert ws.load(writer.write(WITH_BAD_ROW), writer.name, on_bad_row="reject", **settings) == EXPECTED[::2]
    [reject] = ws.run("rejects", "--json").json["rejects"]
    assert reject["line"] == fault["line"]
    assert "odd" in reject["raw"] or reject["raw"] == "CgF4EgNvZGQ="


def test_a_file_that_fails_leaves_no_thread_to_the_garbage_collector(ws, writer, settings, request):
    before = set(threading.enumerate())
    gc.disable()
    request.addfinalizer(gc.enable)
    ws.fault(writer.write(WITH_BAD_ROW), writer.name, **settings)
    eventually(lambda: before.issuperset(threading.enumerate()), 20)


def test_the_file_of_rejects_can_be_dropped_in_again(ws, writer, settings):
    ws.write(writer.name, writer.write(WITH_BAD_ROW))
    ws.spec(on_bad_row="reject", **settings)
    saved = ws.folder / ws.apply().json["actions"][0]["rejects_file"]
    ws.write(f"again/{saved.name}", saved.read_bytes())
    options = writer.options | {"framing": "base64"} if writer.name == "t.pb" else writer.options
    placed = {"columns": {name: {"at": at} for name, at in writer.places.items()}} if writer.places else {}
    ws.declare({"again": {"files": "again/*"} | placed | ({"format": options} if options else {})})
    ws.apply()
    assert ws.rows(table="again") == [("x", "odd")]


def test_a_column_that_the_file_lacks_fails_it(ws, writer, settings):
    if writer.places:
        pytest.skip("nothing in the file names its columns")
    fault = ws.fault(writer.write(ROWS), writer.name, **settings | {"columns": COLUMNS | {"price": "float"}})
    assert 'lacks the column "price"' in fault["text"]


@pytest.mark.parametrize("nothing", ["no bytes", "no records"])
def test_an_empty_file_has_no_rows_and_is_held_as_a_replacement(ws, writer, settings, nothing):
    ws.load(writer.write(ROWS), writer.name, **settings)
    ws.write(writer.name, b"" if nothing == "no bytes" else writer.write([]))
    assert ws.apply(status=1).summary == {"held": 1}


def test_growth_gives_what_a_fresh_load_does(ws, writer, settings):
    ws.load(writer.write(ROWS[:2]), writer.name, **settings)
    ws.write(writer.name, writer.write(ROWS))
    assert ws.apply().actions == [("extend" if writer.extends else "replace", writer.name)]
    assert ws.rows("id, name, _line") == [(*row, writer.first_line + index) for index, row in enumerate(EXPECTED)]


def test_compressed_and_in_an_archive(ws, writer, settings):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr(f"in/{writer.name}", writer.write(ROWS))
    ws.write("z.zip", archive.getvalue())
    ws.load(gzip.compress(writer.write(ROWS)), f"{writer.name}.gz", on_duplicate="load", **settings)
    assert ws.rows("id, name, _member") == [
        (*row, member) for member in (None, f"in/{writer.name}") for row in EXPECTED
    ]


def test_preview_guess_and_init(ws, writer, settings):
    ws.write(writer.name, writer.write(ROWS), mtime=0)
    ws.spec(**settings)
    assert [(row["id"], row["name"]) for row in ws.run("preview", "t", "--json").json["rows"]] == EXPECTED
    if writer.places:
        return
    guessed = ws.run("guess", "t").out
    assert "id: integer" in guessed
    if writer.options:
        ws.declare({})
        ws.write_spec(guessed, "guessed.yaml")
    else:
        ws.run("init", "inbox", "--force")
    ws.apply()
    assert ws.rows() == EXPECTED


def test_damage_of_any_kind_gives_a_fault_and_no_crash(ws, writer, settings):
    whole, chance = writer.write(ROWS), random.Random(4)
    for number in range(60):
        at = chance.randrange(len(whole))
        rest = b"" if number % 3 == 0 else chance.randbytes(chance.randint(1, 4)) + whole[at + 1 :]
        ws.write(f"{number}/{writer.name}", whole[:at] + rest)
    ws.spec(on_duplicate="load", **settings)
    counts = ws.apply(status=1).summary
    assert counts["failed"] + counts.get("add", 0) == 60


def test_text_may_have_a_bom_and_windows_line_ends(ws, writer, settings):
    content = writer.write(ROWS)
    if writer.is_text:
        content = b"\xef\xbb\xbf" + content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") + b"\r\n\r\n"
    assert ws.load(content, writer.name, **settings) == EXPECTED


def test_only_what_cannot_stream_has_a_limit_on_its_size(ws, writer, settings, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_SIZE", 20)
    if type_by_extension(writer.name) == "excel":
        assert "larger than the limit of 20 B" in ws.fault(writer.write(ROWS), writer.name, **settings)["text"]
    else:
        assert ws.load(writer.write(ROWS), writer.name, **settings) == EXPECTED
