"""Wrappers nest, and a wrapper need not seek. The one that is added here stands in for decryption."""

import gzip
import hashlib
import io
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats.wrappers import chain
from reconciler.formats.wrappers.base import Content, Wrapper, any_signature
from tests.formats.test_containers import as_tar, as_zip
from tests.formats.writers import as_xlsx

SIGNATURE = b"SEALED\0"
FLIPPED = bytes(range(255, -1, -1))


def sealed(data, digest_of=None):
    return SIGNATURE + hashlib.sha256(digest_of or data).digest() + data.translate(FLIPPED)


class Unsealed(io.RawIOBase):
    """Reads forward only, a few bytes at a time."""

    def __init__(self, stream, verifies_on_read):
        self._stream, self._verifies_on_read = stream, verifies_on_read
        self._expected, self._digest = stream.read(len(SIGNATURE) + 32)[-32:], hashlib.sha256()

    def read(self, size=-1):
        data = self._stream.read(min(size, 100)).translate(FLIPPED)
        self._digest.update(data)
        if not data and self._verifies_on_read:
            self.verify()
        return data

    def verify(self):
        if self._digest.digest() != self._expected:
            raise FileError("its seal is broken.")


@pytest.fixture
def seal(request, monkeypatch):
    verifies_on_read = getattr(request, "param", "read") == "read"

    @contextmanager
    def unsealed(stream):
        content = Unsealed(stream, verifies_on_read)
        yield content
        if not verifies_on_read:
            content.verify()

    def contents(stream, budget):
        yield Content(lambda: unsealed(stream))

    wrapper = Wrapper("seal", "encryption", (".seal",), SIGNATURE, contents)
    monkeypatch.setattr(chain, "WRAPPERS", [wrapper, *chain.WRAPPERS])
    monkeypatch.setattr(chain, "ANY_SIGNATURE", any_signature(chain.WRAPPERS))


@pytest.mark.parametrize(
    ("name", "content", "format_type"),
    [
        ("a.csv.seal", sealed(b"id\n1\n2\n"), "csv"),
        ("a.json.seal", sealed(b'[{"id": 1}, {"id": 2}]'), "json"),
        ("a.xlsx.seal", sealed(as_xlsx({"Sheet": [["id"], [1], [2]]})), "excel"),
        ("a.csv.gz.seal", sealed(gzip.compress(b"id\n1\n2\n")), {"type": "csv", "compression": "gzip"}),
        ("a.csv.seal.gz", gzip.compress(sealed(b"id\n1\n2\n")), "csv"),
        ("a.zip.seal", sealed(as_zip({"a.xlsx": as_xlsx({"Sheet": [["id"], [1], [2]]})})), "excel"),
        ("a.zip", as_zip({"a.csv.seal": sealed(b"id\n1\n"), "b.csv": "id\n2\n"}), "csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_reads_through_a_wrapper_that_cannot_seek(ws, seal, name, content, format_type):
    ws.load(content, name, format=format_type, columns={"id": "integer"})
    assert ws.values() == [1, 2]


def test_totals_get_their_second_pass_through_a_wrapper_that_cannot_seek(ws, seal):
    content = sealed(b"name,n\na,1\nb,2\nTotal,3\n")
    columns = {"name": "text", "n": "integer"}
    assert ws.load(content, format={"type": "csv", "total_rows": "skip"}, columns=columns) == [("a", 1), ("b", 2)]


@pytest.mark.parametrize("seal", ["read", "close"], indirect=True)
def test_a_verdict_after_the_last_byte_fails_the_file_and_the_old_rows_stay(ws, seal):
    settings = {"type": "csv", "stop_at": "^END"}
    ws.load(sealed(b"id\n1\n"), format=settings)
    for name in ("a.csv", "b.csv"):
        ws.write(name, sealed(b"id\n2\nEND\n" + b"x\n" * 5000, digest_of=b"other"))
    outcome = ws.apply(status=1)
    assert outcome.summary == {"failed": 2}
    assert "its seal is broken" in outcome.err
    assert ws.values() == ["1"]


def test_what_a_wrapper_that_cannot_seek_gives_counts_against_the_limit(ws, seal):
    settings = {"type": "csv", "max_decompressed_size": 1000}
    assert "max_decompressed_size" in ws.fault(sealed(b"id\n" + b"1\n" * 500), format=settings)["text"]
    assert len(ws.load(sealed(b"id\n" + b"1\n" * 400), format=settings)) == 400


def test_archives_nest_and_rows_and_faults_name_the_way_to_their_member(ws):
    def nested(text):
        return as_zip({"a.csv": "id\n1\n", "in.tgz": as_tar({"deep.zip": as_zip({"b.csv": text})}, "w:gz")})

    assert ws.fault(nested("%PDF-1.7"), "a.zip")["part"] == "in.tgz/deep.zip/b.csv"
    assert ws.load(nested("id\n2\n"), "a.zip") == [("1", "a.csv"), ("2", "in.tgz/deep.zip/b.csv")]


def test_members_picks_from_every_archive_and_one_that_it_leaves_out_stays_closed(ws):
    inner = as_zip({"b.csv": "id\n2\n", "README.md": "hi"})
    content = as_zip({"a.csv": "id\n1\n", "in.zip": inner, "old.zip": inner[:-9]})
    fault = ws.fault(content, "a.zip", members="in.zip")
    assert (fault["part"], fault["reason"]) == ("in.zip", "no member of the archive is selected.")
    assert ws.load(content, "a.zip", members=["in.zip", "*.csv"]) == [("1", "a.csv"), ("2", "in.zip/b.csv")]


def test_nested_archives_share_the_limits_of_one_file(ws, monkeypatch):
    inner = as_zip({"a.csv": "id\n" + "1\n" * 2000})
    content = as_zip({"x.zip": inner, "y.zip": inner})
    settings = {"type": "csv", "max_decompressed_size": 6000}
    assert "max_decompressed_size" in ws.fault(content, "a.zip", format=settings)["text"]
    monkeypatch.setattr(limits, "MEMBERS", 3)
    assert "more than 3 members" in ws.fault(content, "a.zip")["text"]


def test_wrappers_nest_only_so_deep(ws):
    content = as_zip({"a.csv": "id\n1\n"})
    for _ in range(limits.WRAPPERS - 1):
        content = as_zip({"a.zip": content})
    assert "more than 8 layers" in ws.fault(as_zip({"a.zip": content}), "a.zip")["text"]
    assert ws.load(content, "a.zip") == [("1", "a.zip/" * 7 + "a.csv")]


def test_only_a_format_that_jumps_about_gets_a_temporary_file():
    pq.write_table(pa.table({"id": [1]}), parquet := io.BytesIO())
    members = {"a.csv": b"id\n1\n", "b.parquet": parquet.getvalue()}
    found = {
        part.member: (part.stream.read(), isinstance(part.stream, io.BufferedRandom))
        for part in chain.open_parts(io.BytesIO(as_zip(members)), "a.zip", None, bool)
    }
    assert found == {"a.csv": (members["a.csv"], False), "b.parquet": (members["b.parquet"], True)}
