"""A file far past a limit is refused, in much less memory than reading it would take."""

import gzip
import io
import json
import subprocess
import sys
import tarfile
import zipfile

import openpyxl
import pytest

from reconciler import limits
from reconciler.formats import FORMATS, Ending, NoColumns, text
from tests.formats.test_containers import as_tar
from tests.workspace import COMMAND

MB = 1_000_000
# A child starts with its parent's peak, so it is measured from a small process in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def endless_line(stream):
    stream.write(b'{"a": "')
    stream.truncate(700 * MB)


def inflating(stream):
    stream.write(gzip.compress(b" " * MB) * 2000)


def inflating_tar_header(stream):
    header = tarfile.TarInfo("a")
    header.type, header.size = tarfile.XHDTYPE, 2000 * MB
    stream.write(gzip.compress(header.tobuf()))
    inflating(stream)


def with_new_keys(record, head="", tail="", count=100_000):
    """Every other record has a key that none before it had."""
    return lambda stream: stream.write(f"{head}{''.join(record.format(n // 2) for n in range(count))}{tail}".encode())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has another unit")
@pytest.mark.parametrize(
    ("name", "write", "refusal"),
    [
        ("record.jsonl", endless_line, "longer than the limit of 32 MB"),
        ("header.csv", lambda stream: stream.write(b"ab," * 10 * MB), "more than 10,000 columns"),
        ("quoted.csv", lambda stream: stream.write(b'"a",' * MB), "more than 10,000 columns"),
        ("keys.xml", with_new_keys('<x><k{} a="1"/></x>', "<r>", "</r>"), "more than 10,000 columns"),
        ("keys.json", with_new_keys('{{"k{}":1}},', "[", "{}]"), "more than 10,000 columns"),
        (
            "keys.jsonl",
            with_new_keys('{{"a":{{"k{0}":1}},"b":{{"k{0}":1}}}}\n', count=18_000),
            "more than 10,000 columns",
        ),
        ("repeats.ltsv", lambda stream: stream.write(b"k:1\t" * MB), "more than 10,000 columns"),
        (
            "repeats.json",
            lambda stream: stream.write(b"{" + b'"k":1,' * 200_000 + b'"k":1}'),
            "more than 10,000 columns",
        ),
        ("row.csv", lambda stream: stream.write(b"a,b\n1,2\n" + b"ab," * 10 * MB), "over 10,000 cells"),
        ("quote.csv", lambda stream: stream.write(b'a,b\n"x,1\n' + b"12345,67890\n" * 3 * MB), "never closes"),
        ("nested.json", lambda stream: stream.write(b"[" * 30 * MB), "more than 200 levels"),
        ("a.json.gz", inflating, "decompresses to more than the limit"),
        ("a.tar.gz", inflating_tar_header, "decompresses to more than the limit"),
    ],
)
def test_a_refusal_takes_little_memory(ws, name, write, refusal):
    with (ws.inbox / name).open("wb") as stream:
        write(stream)
    ws.spec()
    command = [sys.executable, "-c", MEASURE, *COMMAND, "apply", "--auto-approve"]
    result = subprocess.run(command, cwd=ws.folder, capture_output=True, text=True, check=True)
    ws.remove(name)
    assert refusal in " ".join(result.stderr.split())
    assert int(result.stdout) * 1024 < 700 * MB


def test_cells_past_the_limit_on_columns_are_still_told_from_padding(ws):
    gap = "," * (limits.COLUMNS + 5)
    content = f'a,b\n1,2{gap}\n{gap}\n"3",4{gap}\n5,6{gap}\n' + f"7,8{gap}\n" * 20
    ws.load(f'{content}9,9{gap}x\n9,9{gap}"x\n9,9"\n', on_bad_row="reject")
    assert ws.values("a") == ["1", "3", "5", *["7"] * 20]
    assert [reject["line"] for reject in ws.run("rejects", "--json").json["rejects"]] == [26, 27]


@pytest.mark.parametrize("last", ['"x"', '""', "x", ""])
def test_quoted_cells_past_the_limit_on_columns_end_where_the_record_does(ws, last):
    lines_within = '"",' * (limits.COLUMNS + 5) + '"1,2\n3,4","a""b",' * 3
    ws.load(f"a,b\n1,2\n5,6,{lines_within}{last}\n7,8\n", format={"type": "csv", "long_rows": "cut"})
    assert (ws.values("a"), ws.values("_line")) == (["1", "5", "7"], [2, 3, 7])


def test_records_with_many_keys_between_them_load_in_several_batches(ws, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_CELLS", 8)
    lines = [f'{{"id": {number}, "k{number % 3}": "v", "tags": [{number}]}}' for number in range(9)]
    lines[2], lines[7] = "broken", '{"id": "seven"}'
    columns = {"id": "integer", "tag": {"type": "integer", "path": "tags[0]"}}
    ws.load("\n".join(lines), "a.jsonl", columns=columns, on_bad_row="reject")
    assert ws.values() == ws.values("tag") == [0, 1, 3, 4, 5, 6, 8]
    assert ws.values("k1") == [None, "v", None, "v", None, None, None]
    rejects = ws.run("rejects", "--json").json["rejects"]
    assert [(reject["line"], reject["raw"]) for reject in rejects] == [(3, lines[2]), (8, lines[7])]


def test_lines_that_gain_keys_slowly_are_counted_before_they_are_loaded(ws, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_CELLS", 100)
    monkeypatch.setattr(text, "BLOCK_SIZE", 1000)
    monkeypatch.setattr(limits, "COLUMNS", 21)
    lines = [f'{{"id": {number}, "k{number // 20}": 1}}\n' for number in range(420)]
    # Loading would meet the bad row long before the limit.
    content = "".join([*lines[:100], "broken\n", *lines[100:]])
    assert "more than 21 columns" in ws.fault(content, "a.jsonl")["text"]
    ws.load("".join(lines[:400]), "a.jsonl")
    assert ws.values() == [str(number) for number in range(400)]


@pytest.mark.slow
def test_a_zip_with_too_many_members_is_refused_before_one_is_read(ws):
    with zipfile.ZipFile(ws.folder / "a.zip", "w") as archive:
        for number in range(100_001):
            archive.writestr(f"{number}.json", "not JSON")
    assert "more than 100,000 members" in ws.fault((ws.folder / "a.zip").read_bytes(), "a.zip")["text"]


def test_the_members_of_a_tar_are_counted_as_they_come(ws, monkeypatch):
    monkeypatch.setattr(limits, "MEMBERS", 2)
    members = {f"{number}.csv": b"id\n1\n" for number in range(3)}
    assert "more than 2 members" in ws.fault(as_tar(members), "a.tar")["text"]
    members.popitem()
    assert len(ws.load(as_tar(members), "a.tar")) == 2


def test_sheets_xml_and_sqlite_name_their_own_limits(ws):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["GR1000000"] = "a", "stray"
    book.save(ws.folder / "a.xlsx")
    assert "limit of 100 million cells" in ws.fault((ws.folder / "a.xlsx").read_bytes(), "a.xlsx")["text"]
    ws.remove("a.xlsx")
    assert "up to 256 levels" in ws.fault("<a>" * 300 + "</a>" * 300, "a.xml")["text"]
    assert "up to 10 MB" in ws.fault(f"<a><b>{'x' * 11 * MB}</b></a>", "a.xml")["text"]
    ws.remove("a.xml")
    header = ",".join(f"c{number}" for number in range(1999))
    assert "up to 1,998" in ws.fault(f"{header}\n{header}\n")["text"]
    ws.run("state", "rm", "t", "a.x*")
    assert len(ws.load(f"{header[3:]}\n{header[3:].replace('c', '')}\n")[0]) == 1998


def test_a_batch_does_not_go_back_to_the_file_once_later_ones_have_more_keys(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_CELLS", 100)
    monkeypatch.setattr(text, "BLOCK_SIZE", 200)
    wide = json.dumps({f"k{n}": "" for n in range(12)})
    stream = io.BytesIO(('{"a": 1.5}\n' * 54 + " " * 10 + f"{wide}\n").encode())
    batches = list(FORMATS.find("jsonl")(type="jsonl").open().read(stream, NoColumns(), Ending()))
    stream.close()
    assert batches[1].native(0).to_pylist() == [True] * 18


@pytest.mark.parametrize("format_type", ["csv", "lines", "jsonl"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_bad_rows_are_gathered_a_bounded_number_at_a_time(monkeypatch, format_type, line_end):
    monkeypatch.setattr(text, "BLOCK_LINES", 100)
    options = {"csv": {"delimiter": ","}, "lines": {"pattern": "y"}, "jsonl": {}}[format_type]
    content = line_end.join([b"a,b", *[b"x"] * 2000, b"x" * 9000, b""])
    reader = FORMATS.find(format_type)(type=format_type, **options).open()
    batches = list(reader.read(io.BytesIO(content), NoColumns(), Ending()))
    assert [row.line for batch in batches for row in batch.broken][-2001:] == list(range(2, 2003))
    # The lines in which a header is looked for come on top.
    assert max(len(batch.broken) for batch in batches) <= 300
