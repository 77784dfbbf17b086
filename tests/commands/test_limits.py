"""Each figure of docs/limits.md is enforced: what is at the limit passes, and one more is refused."""

import io
import json
import random
import re
import socket
import time
import zipfile
from contextlib import ExitStack
from itertools import pairwise

import fastavro
import pytest

from reconciler import limits
from tests.formats.writers import as_avro
from tests.manual import DOCS, read
from tests.service import test_upload as uploads
from tests.sources import servers
from tests.sources.serving import PASSWORD
from tests.sources.test_http import ONE, no_proxies, pauses, reply, site  # noqa: F401
from tests.workspace import Workspace, numbered

UNITS = {"MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20}
TABLES = re.findall(r"^\| What \| At most \|\n.+\n((?:\|.+\n)+)", read(DOCS / "limits.md"), re.MULTILINE)
ROWS = dict(re.findall(r"\| (.+) \| (.+) \|", "".join(TABLES)))

SET_BY_OTHERS = ("a text node", "cells in a sheet", "levels of nested arrays", "a Google Sheet", "columns of a SQLite")
CHECKED = []


def figures(start):
    """The figures in the one row that starts with these words."""
    [what] = [start] if start in ROWS else [what for what in ROWS if what.startswith(start)]
    CHECKED.append(what)
    found = re.findall(r"(\d[\d,]*) ?(\w*)", ROWS[what])
    return [int(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in found]


def at_and_past(start, figure=0, *, above=1):
    """Runs a test with `size` at the limit, and again past it."""
    limit = figures(start)[figure]
    return pytest.mark.parametrize(("size", "is_past"), [(limit, False), (limit + above, True)])


def check_apply(ws, is_past, refusal):
    outcome = ws.run("apply", "--auto-approve", status=int(is_past))
    assert (refusal in " ".join(f"{outcome.out} {outcome.err}".split())) == is_past


def test_every_row_of_the_page_is_accounted_for():
    assert set(CHECKED) == {what for what in ROWS if not what.startswith(SET_BY_OTHERS)}


@pytest.mark.parametrize(
    ("on_page", "in_code"),
    [
        (figures("a spreadsheet, or JSON"), [limits.DOCUMENT_SIZE]),
        (figures("columns"), [limits.COLUMNS]),
        # tests/engine/test_backfills.py shows it enforced, scaled down.
        (figures("downloads on disk"), [limits.DOWNLOAD_SPACE]),
        (figures("decompressed size"), [limits.EXPANSION, limits.DECOMPRESSED_SIZE]),
        (figures("an answer with"), [limits.EXPANSION, limits.DECOMPRESSED_SIZE]),
        (figures("members of an archive"), [limits.MEMBERS]),
        (figures("mappings that take a turn"), [limits.MAPPINGS_AT_ONCE]),
        (figures("silence during an upload"), [limits.UPLOAD_SILENCE]),
    ],
)
def test_limits_that_take_long_to_reach_are_those_in_the_code(on_page, in_code):
    assert on_page == in_code


@at_and_past("a checksum file")
def test_the_size_of_a_sidecar(ws, size, is_past):
    ws.write("a.csv", "id\n1\n")
    ws.write("a.csv.ctl", "1".ljust(size))
    ws.spec(checks={"control": {"file": "${FILE}.ctl", "line": r"^(?P<rows>\d+)"}})
    check_apply(ws, is_past, "larger than the limit")


# A line is measured after each block that does not end it, so the refusal may come one block late.
@pytest.mark.slow
@at_and_past("a line or record", above=4 * UNITS["MiB"])
def test_the_size_of_a_record(ws, size, is_past):
    ws.write("a.csv", b"id\n" + b"x" * size + b"\n")
    ws.spec()
    check_apply(ws, is_past, "longer than the limit")


@at_and_past("a block of an Avro file")
def test_the_size_of_an_avro_block(ws, size, is_past):
    """The block only claims this size, so at the limit the file fails as cut short."""
    fastavro.schemaless_writer(claimed := io.BytesIO(), "long", size)
    fault = ws.fault(as_avro("long", []) + b"\x02" + claimed.getvalue(), "a.avro")
    assert ("within the limit" if is_past else "ends before") in fault["text"]


@at_and_past("levels of nested objects")
def test_the_depth_of_objects(ws, size, is_past):
    ws.write("a.jsonl", '{"record":' + '{"a":' * size + "1" + "}" * size + "}\n")
    ws.spec()
    check_apply(ws, is_past, "levels deep")


@at_and_past("layers of archives")
def test_the_layers_of_wrappers(ws, size, is_past):
    name, content = "a.csv", b"id\n1\n"
    for _ in range(size):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
            writer.writestr(name, content)
        name, content = "a.zip", archive.getvalue()
    ws.write(name, content)
    ws.spec()
    check_apply(ws, is_past, "layers of archives")


@at_and_past("lines in which a header")
def test_the_lines_in_which_a_header_is_looked_for(ws, size, is_past):
    ws.write("a.csv", "Title\n" * (size - 1) + "id,name\n1,a\n")
    ws.spec(columns={"id": "integer", "name": "text"})
    ws.apply(status=int(is_past))
    assert ws.rows() == ([] if is_past else [(1, "a")])


@at_and_past("digits of a `decimal`")
def test_the_digits_of_a_decimal(ws, size, is_past):
    ws.write("a.csv", f"id\n{'9' * size}\n")
    ws.spec(columns={"id": f"decimal({size},0)"})
    check_apply(ws, is_past, "a decimal has 1 to")


def files_in_each_commit(ws, sizes):
    """Loads files of these sizes, while a trigger notes the number of receipts at each commit."""
    ws.load("id\n1\n", "first.csv", columns={"id": "text"}, on_duplicate="load")
    ws.query("CREATE TABLE commits AS SELECT count(*) AS receipts FROM _reconciler_files")
    ws.query(
        "CREATE TRIGGER noted AFTER UPDATE OF generation ON _reconciler_meta "
        "BEGIN INSERT INTO commits SELECT count(*) FROM _reconciler_files; END"
    )
    for number, size in enumerate(sizes):
        ws.write(f"{number:05}.csv", f"id\n{number}".ljust(size - 1, "x") + "\n")
    ws.apply()
    counts = ws.query("SELECT DISTINCT receipts FROM commits ORDER BY receipts")
    return [after - before for (before,), (after,) in pairwise(counts)]


[SHARING_SIZE] = figures("a file that shares a transaction")
TRANSACTION_SIZE, TRANSACTION_FILES = figures("one shared transaction")


def test_the_size_of_a_file_that_shares_a_transaction(ws):
    assert files_in_each_commit(ws, [SHARING_SIZE, SHARING_SIZE, SHARING_SIZE + 1]) == [2, 1]


@pytest.mark.slow
def test_the_bytes_in_one_transaction(ws):
    fitting = TRANSACTION_SIZE // SHARING_SIZE
    assert files_in_each_commit(ws, [SHARING_SIZE] * fitting + [10]) == [fitting, 1]


@pytest.mark.slow
def test_the_files_in_one_transaction(ws):
    assert files_in_each_commit(ws, [10] * (TRANSACTION_FILES + 1)) == [TRANSACTION_FILES, 1]


def is_too_large_a_spec(ws, text):
    """The spec is refused either way, since it has an unknown key. What matters is whether it was read."""
    ws.write_spec(text)
    return "nested too deeply, or its aliases expand" in " ".join(ws.run("validate", status=1).err.split())


@pytest.mark.slow
@at_and_past("values in a spec file")
def test_the_values_in_a_spec(ws, size, is_past):
    # The document and the outer list are values too, and so is each inner list.
    thousands, rest = divmod(size - 2, 1000)
    values = [f"&many [{','.join('v' * 999)}]", *["*many"] * (thousands - 1), *"v" * rest]
    assert is_too_large_a_spec(ws, f"unknown: [{', '.join(values)}]") == is_past


@at_and_past("levels in a spec file")
def test_the_depth_of_a_spec(ws, size, is_past):
    assert is_too_large_a_spec(ws, "{a: " * size + "v" + "}" * size) == is_past


@at_and_past("items of a `for_each`")
def test_the_items_of_a_for_each(ws, size, is_past):
    ws.declare({"t_${each}": {"for_each": list(range(size)), "mode": "wrong"}})
    assert ("takes from 1 to" in ws.run("validate", status=1).err) == is_past


@at_and_past("templates that extend")
def test_the_depth_of_templates(ws, size, is_past):
    templates = {f"t{number}": {"extends": f"t{number + 1}"} for number in range(1, size)} | {f"t{size}": {}}
    ws.declare({"t": {"extends": "t1"}}, templates=templates)
    assert ("extend each other only" in ws.run("validate", status=int(is_past)).err) == is_past


@at_and_past("placeholders within")
def test_the_depth_of_placeholders(ws, size, is_past):
    ws.spec(files="${" + "TIME(" * size + "ITEM" + ', "yyyy")' * size + "}.csv", items=["now"])
    assert ("can be nested only" in ws.run("validate", status=None).err) == is_past


@pytest.mark.slow
@at_and_past("dates in")
def test_the_dates_in_a_range(ws, size, is_past):
    ws.spec(files=f'${{DATE_ITEM("today - {size - 1} * second", "today", 1, "second", "yyyy")}}.csv')
    check_apply(ws, is_past, "dates, which is the limit")


@at_and_past("levels of local folders")
def test_the_depth_of_local_folders(ws, size, is_past):
    ws.write("d/" * size + "a.csv", ONE)
    ws.spec()
    check_apply(ws, is_past, "deep")
    assert ws.values() == ([] if is_past else ["1"])


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The settings of a store that has a bucket named `bucket`."""
    with servers.moto(tmp_path_factory.mktemp("moto")) as (url, _):
        servers.make_bucket(url, "bucket")
        yield {"endpoint": url, "region": "us-east-1", "access_key_id": "id", "secret_access_key": PASSWORD}


def copy_to_s3(ws, s3, folder, name):
    ws.write(name, ONE)
    ws.warehouse.spec = {"type": "directory", "path": f"s3://bucket/{folder}", "storage": s3}
    ws.spec()


@pytest.mark.slow
@pytest.mark.usefixtures("no_credentials_of_the_user")
@at_and_past("levels of folders on a server")
def test_the_depth_of_folders_on_a_server(ws, s3, size, is_past):
    sender = Workspace(ws.folder / "sender")
    copy_to_s3(sender, s3, f"levels{size}", "d/" * size + "a.csv")
    sender.apply()
    ws.declare({"t": {"files": "d/**/*.csv"}}, {"type": "s3", "bucket": "bucket", "path": f"levels{size}", **s3})
    check_apply(ws, is_past, "folders are more than")
    assert ws.values() == ([] if is_past else ["1"])


@pytest.mark.usefixtures("no_credentials_of_the_user")
@at_and_past("a key in an object store")
def test_the_length_of_a_key(ws, s3, size, is_past):
    folders = ("d" * 199 + "/") * 4
    copy_to_s3(ws, s3, f"{size}", folders + "n" * (size - len(f"{size}/{folders}")))
    check_apply(ws, is_past, "is too long for")


@pytest.mark.parametrize("margin", [-30, 30])
@pytest.mark.parametrize("limit", figures("a writer's pause"))
def test_the_pause_of_a_writer_that_is_waited_out(ws, limit, margin):
    file = ws.write("a.csv", "id\n1\n2", mtime=time.time() - limit - margin)
    ws.spec(after="delete")
    with file.open("ab"):
        ws.apply()
    assert ws.values() == (["1", "2"] if margin > 0 else [])


@at_and_past("redirects of one request")
def test_the_redirects_of_a_request(ws, site, size, is_past):  # noqa: F811
    site.script = [reply(302, b"", {"Location": "/a.csv"})] * size
    check_apply(ws, is_past, "redirects more than")


@at_and_past("attempts at one transfer")
def test_the_attempts_at_a_transfer(ws, site, size, is_past):  # noqa: F811
    site.script = [reply(503)] * (size - 1)
    check_apply(ws, is_past, "503")


@at_and_past("a `Retry-After`")
def test_the_pause_that_a_server_may_ask_for(ws, site, pauses, size, is_past):  # noqa: F811
    site.script = [reply(429, b"", {"Retry-After": size})]
    check_apply(ws, is_past, "429")
    assert pauses == ([] if is_past else [size])


@at_and_past("a name in Postgres")
def test_the_length_of_a_name_in_postgres(pg, size, is_past):
    pg.write("a.csv", f"{'n' * size}\n1\n")
    pg.spec()
    pg.apply()
    [name] = pg.warehouse.rows("t")[0].keys() - {"_file_id", "_line"}
    assert (name != "n" * size, len(name)) == (is_past, size - is_past)


@at_and_past("a file's or a folder's name")
def test_the_length_of_a_name_in_a_folder(ws, size, is_past):
    ws.write("n" * (size - len(".csv")), ONE)
    ws.warehouse.spec = {"type": "directory", "path": "out"}
    ws.spec(format="csv", write_as="csv")
    check_apply(ws, is_past, "is too long")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    ws = Workspace(tmp_path_factory.mktemp("uploads"))
    source = {"type": "upload", "path": "uploads", "keys": {"n": uploads.KEY}}
    ws.declare({"t": {"schedule": "1d"}}, source)
    with uploads.listening(ws) as client:
        yield client


FIELDS = uploads.FIELDS | {"parent_metric_namespace": "n", "dryrun": "true"}


def check_upload(answer, is_past, refusal):
    assert (answer.is_client_error, refusal in answer.text) == (is_past, is_past), answer.text


@at_and_past("an upload, unless")
def test_the_size_of_an_upload(server, size, is_past):
    check_upload(server.offer(bytes(size), "a.xlsx", fields=FIELDS), is_past, "larger than the limit")


@at_and_past("an upload's `info.json`")
def test_the_size_of_an_uploads_info(server, size, is_past):
    info = json.dumps(uploads.INFO | {"parent_metric_namespace": "n"}).ljust(size)
    files = {"data_file": ("a.csv", uploads.CSV), "info_file": ("info.json", info)}
    check_upload(server.post("/upload_data", data=FIELDS, files=files), is_past, "larger than the limit")


@at_and_past("an upload's columns")
def test_the_columns_of_an_upload(server, size, is_past):
    names = ",".join(["date", *(f"c{number}" for number in range(size - 1))])
    check_upload(server.offer(fields=FIELDS, columns_to_metrics=names), is_past, "name each column")


@at_and_past("characters in an upload's")
def test_the_length_of_a_metrics_name(server, size, is_past):
    check_upload(server.offer(fields=FIELDS, columns_to_metrics=f"date,{'m' * size}"), is_past, "cannot be a name")


@at_and_past("connections at once")
def test_the_connections_to_the_server(ws, size, is_past):
    uploads.declare(ws)
    with uploads.listening(ws) as client, ExitStack() as idle:
        for _ in range(size - 1):
            idle.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
        assert client.get("/upload_data").status_code == (503 if is_past else 200)


@at_and_past("a text `key` in Postgres")
def test_the_size_of_a_key_in_postgres(pg, size, is_past):
    pg.write("a.csv", f"id\n{random.Random(0).randbytes(size).hex()[:size]}\n")
    pg.spec(mode="merge", key="id")
    assert ("index row size" in pg.apply(status=int(is_past)).out) == is_past


def html_report(ws):
    ws.run("drift", "--html", "report.html")
    return (ws.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("limit", figures("runs in the HTML report"))
def test_the_runs_in_the_html_report(ws, limit):
    ws.spec()
    for number in range(limit + 1):
        ws.write(f"{number}.csv", numbered(number, number))
        ws.apply()
    assert f">{limit} past runs<" in html_report(ws)


@at_and_past("rejected rows in the HTML report")
def test_the_rejected_rows_in_the_html_report(ws, size, is_past):
    content = numbered(1, 20 * size) + "bad\n" * size
    ws.load(content, columns={"id": "integer"}, on_bad_row="reject")
    assert re.findall(r"Only the first ([\d,]+)", html_report(ws)) == ([f"{size - 1:,}"] if is_past else [])
