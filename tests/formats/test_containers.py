import bz2
import functools
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from reconciler.formats.wrappers.base import zstd

COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}


def as_zip(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def as_tar(members, mode="w"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


ARCHIVES = {
    "a.zip": as_zip,
    "a.tar": as_tar,
    "a.tar.gz": lambda m: as_tar(m, "w:gz"),
    "a.txz": lambda m: as_tar(m, "w:xz"),
}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compression_goes_by_content_takes_several_frames_and_notices_a_cut(ws, ending):
    compress = COMPRESSORS[ending]
    assert "cut short" in ws.fault(compress(b"id\n" + bytes(range(48, 58)) * 99)[:-6], f"a.csv.{ending}")["text"]
    ws.write("b.csv", compress(b"id\n2\n"))
    ws.write(f"c.csv.{ending}", "id\n3\n")
    ws.load(compress(b"id\n") + compress(b"1\n"), f"a.csv.{ending}")
    assert ws.values() == ["1", "2", "3"]
    ws.write("b.csv", compress(b"id\n2\n") + compress(b"22\n"))
    assert ws.apply().actions == [("replace", "b.csv")]


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_one_file_whose_rows_name_their_member(ws, name):
    members = {
        "../up.csv": b"id\n1\n",
        "__MACOSX/._a.csv": b"\0\5",
        "d/.x.csv": b"\0",
        "d/b.jsonl.gz": gzip.compress(b'{"id": 2}\n'),
    }
    ws.load(ARCHIVES[name](members), name, columns={"id": "integer"})
    assert sorted(ws.rows()) == [(1, "../up.csv"), (2, "d/b.jsonl.gz")]
    assert ws.query("SELECT path, row_count FROM _reconciler_files") == [(name, 2)]
    assert not list(ws.folder.rglob("up.csv"))

    ws.write(name, ARCHIVES[name]({"a.csv": b"id\n3\n", "b.csv": b"id\nx\n"}))
    assert f'{name}, in "b.csv", line 2' in ws.apply(status=1).err
    assert sorted(ws.values()) == [1, 2]


def test_members_picks_from_an_archive(ws):
    content = as_zip({"README.md": "hello", "a.csv": "id\n1\n"})
    assert ws.fault(content, "a.zip")["part"] == "README.md"
    assert '"README.md", "a.csv"' in ws.fault(content, "a.zip", members="*.tsv")["text"]
    assert ws.load(content, "a.zip", members="*.csv") == [("1", "a.csv")]


def test_init_makes_a_mapping_of_each_kind_of_member(ws):
    for day in (1, 2):
        ws.write(
            f"day{day}.zip",
            as_zip({"README.md": "hi", "stops.csv": f"stop\n{day}\n", "trips.csv": f"trip,n\n{day},1\n"}),
            mtime=0,
        )
    ws.run("init", "inbox")
    ws.apply()
    assert (ws.values("stop", "stops"), ws.values("trip", "trips")) == ([1, 2], [1, 2])


def test_a_tar_that_is_cut_between_members_is_not_taken_for_whole(ws):
    assert "cut short" in ws.fault(as_tar({"a.csv": b"id\n1\n", "b.csv": b"id\n2\n"})[:1024], "a.tar")["text"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_what_inflates_past_the_limit_is_refused_before_it_is_loaded(ws, name):
    # A load that got as far as the byte that is not UTF-8 would fail for that instead.
    megabyte = b"1\n2\n" * 250_000
    pieces = [b"id\n", *[megabyte] * 20, b"\xff\n", *[megabyte] * 240]
    if name == "a.zip":
        with (
            zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open("a.csv", "w") as member,
        ):
            member.writelines(pieces)
        content = data.getvalue()
    else:
        content = b"".join(map(functools.cache(gzip.compress), pieces))
    assert "limit of 256 MB" in ws.fault(content, name)["text"]


def test_the_limit_can_be_set_and_a_small_file_may_unpack_to_a_large_one(ws):
    content = gzip.compress(b"id\n" + (b"x" * 999 + b"\n") * 30_000)
    assert (
        "max_decompressed_size"
        in ws.fault(content, "b.csv.gz", format={"type": "csv", "max_decompressed_size": 10**6})["text"]
    )
    for name in "ac":
        ws.write(f"{name}.csv.gz", gzip.compress(f"id\n{name}\n".encode()))
    ws.spec()
    assert [action["rows"] for action in ws.apply().json["actions"]] == [1, 30_000, 1]
