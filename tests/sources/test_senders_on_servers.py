"""`after` on a server, where no open writer can be seen, and servers that withdraw a file once it is read."""

import gzip
import os
import time

import asyncssh
import pytest

from tests.sources.conformance import ID, declare
from tests.sources.serving import ServedFolder
from tests.sources.test_ssh import scripted

pytestmark = pytest.mark.usefixtures("no_credentials_of_the_user")


@pytest.fixture
def served(tmp_path):
    return ServedFolder(tmp_path / "served")


def let_an_hour_pass(ws):
    ws.query("UPDATE _reconciler_files SET arrived_at = strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-61 minutes')")
    (ws.folder / "state/ledger.db").unlink()


class TestAfter:
    @pytest.mark.parametrize("written", [b"", b"id\n1\n50", b"id\n" + b"0" * 4091 + b"1\n"], ids=len)
    def test_a_file_that_may_be_unfinished_stays_for_its_writer(self, ws, served, written):
        rest = {0: b"id\n1\n50000\n", 7: b"000\n", 4096: b"50000\n"}[len(written)]
        served.put("a.csv", written, mtime=time.time() - 60)
        with scripted(served, True), (served.folder / "a.csv").open("ab", buffering=0) as writer:
            declare(ws, served, [], after="delete")
            ws.apply(status=None)
            assert served.paths() == ["a.csv"]
            writer.write(rest)
            ws.apply()
        assert (ws.values(), served.paths()) == ([1, 50000], [])

    def test_a_file_without_a_last_line_feed_goes_once_it_has_held_still(self, ws, served):
        opened = []

        class Handler(asyncssh.SFTPServer):
            def open(self, path, *rest):
                opened.append(path)
                return super().open(path, *rest)

        served.put("a.csv", b"id\n1\n50", mtime=time.time() - 60)
        with scripted(served, Handler):
            declare(ws, served, [], after="delete")
            assert "a.csv: may be unfinished" in ws.apply().notes
            ws.plan("--detailed-exitcode")
            assert (ws.values(), served.paths(), len(opened)) == ([1, 50], ["a.csv"], 1)
            let_an_hour_pass(ws)
            ws.apply()
        assert (ws.values(), served.paths(), ws.files("state/downloads")) == ([1, 50], [], [])

    @pytest.mark.parametrize("mode", ["replace", "append"])
    @pytest.mark.parametrize("meanwhile", [b"id\n1\n2\n50", b"id\n1\n2", None], ids=["pause", "restart", "removal"])
    @pytest.mark.slow
    def test_an_upload_that_is_cut_and_then_completed_loads_once(self, ws, served, mode, meanwhile):
        with scripted(served, True):
            declare(ws, served, [], after="delete", mode=mode)
            for content in (b"id\n1\n2\n50", meanwhile, b"id\n1\n2\n50000\n"):
                served.put("a.csv", content, mtime=time.time() - 60) if content else served.delete("a.csv")
                # Until it has caught up, an upload that has started again would double the rows of the first try.
                ws.apply(status=int(content == b"id\n1\n2"))
        assert (ws.values(), served.paths()) == ([1, 2, 50000], [])

    @pytest.mark.slow
    def test_a_file_that_stayed_is_not_replaced_by_the_next_delivery(self, ws, served):
        with scripted(served, True):
            declare(ws, served, [], after="delete")
            for content in (b"id\n1", b"id\n20", b"id\n300\n"):
                served.put("a.csv", content, mtime=time.time() - 60)
                ws.apply()
        assert (ws.values(), served.paths()) == ([1, 20, 300], [])

    def test_a_file_that_stayed_and_is_renamed_is_not_doubled(self, ws, served):
        served.put("a_uploading.csv", b"id\n1\n50", mtime=time.time() - 60)
        with scripted(served, True):
            declare(ws, served, [], after="delete")
            ws.apply()
            served.delete("a_uploading.csv")
            served.put("a.csv", b"id\n1\n50000\n")
            ws.apply()
        assert (ws.values(), served.paths()) == ([1, 50000], [])

    @pytest.mark.parametrize(
        ("files", "settings"),
        [
            ({"a.csv": b"id\n1\n"}, {}),
            ({"a.json": b'[{"id": 1}]'}, {}),
            ({"a.csv.gz": gzip.compress(b"id\n1")}, {}),
            ({"a.csv": b"id\n1", "a.csv.done": b""}, {"ready_marker": "${FILE}.done"}),
        ],
        ids=["a whole line", "a whole document", "gzip", "a marker"],
    )
    def test_a_fresh_file_that_is_plainly_whole_goes_at_once(self, ws, served, files, settings):
        for name, content in files.items():
            served.put(name, content, mtime=time.time() - 60)
        with scripted(served, True):
            declare(ws, served, [], after="delete", **settings)
            ws.apply()
        assert (ws.values(), served.paths()) == ([1], [])

    @pytest.mark.parametrize("after", ["delete", {"move_to": "done"}])
    def test_a_file_that_is_renamed_in_at_the_last_instant_loads(self, ws, served, after):
        coming = [b"id\n2\n"]

        def arrive():
            if coming:
                served.put("a.csv", coming.pop())

        class Handler(asyncssh.SFTPServer):
            def rename(self, *paths):
                arrive()
                return super().rename(*paths)

            def remove(self, path):
                arrive()
                return super().remove(path)

        served.put("a.csv", b"id\n1\n")
        with scripted(served, Handler):
            declare(ws, served, [], after=after)
            ws.apply(), ws.apply()
        assert (ws.values(), served.paths()) == ([1, 2], [] if after == "delete" else ["done/a.csv"])

    @pytest.mark.parametrize("quirk", ["refuses", "touches", "hides"])
    def test_a_server_that_cannot_simply_rename_a_file_aside(self, ws, served, quirk):
        class Handler(asyncssh.SFTPServer):
            def rename(self, old, new):
                if quirk == "refuses":
                    raise asyncssh.SFTPPermissionDenied("no")
                super().rename(old, new)
                if quirk == "touches":
                    os.utime(new)

            def stat(self, path):
                if quirk == "hides" and os.path.basename(path).startswith(b".rec"):
                    raise asyncssh.SFTPNoSuchFile("no")
                return super().stat(path)

        served.put("a.csv", b"id\n1\n")
        with scripted(served, Handler):
            declare(ws, served, [], after="delete")
            assert [entry["path"] for entry in ws.apply().json["consumed"]] == ["a.csv"]
        assert (ws.values(), served.paths()) == ([1], [])

    def test_a_file_that_cannot_be_deleted_keeps_its_name(self, ws, served):
        class Handler(asyncssh.SFTPServer):
            def remove(self, path):
                raise asyncssh.SFTPPermissionDenied("no")

        served.put("a.csv", b"id\n1\n")
        with scripted(served, Handler):
            declare(ws, served, [], after="delete")
            assert all("cannot be deleted" in ws.apply(status=1).err for _ in range(2))
        assert (ws.values(), served.paths()) == ([1], ["a.csv"])


class ReadOnce(asyncssh.SFTPServer):
    def close(self, file):
        super().close(file)
        os.unlink(file.name)


class TestAServerThatWithdrawsWhatIsRead:
    @pytest.fixture
    def served(self, served):
        served.put("a.csv", b"id\n1\n")
        with scripted(served, ReadOnce):
            yield served

    @pytest.mark.parametrize("after", ["keep", "delete"])
    @pytest.mark.parametrize("command", [["plan"], ["preview", "t"]], ids=lambda command: command[0])
    def test_what_another_command_has_read_still_loads(self, ws, served, command, after):
        declare(ws, served, [], after=after)
        ws.run(*command)
        assert served.paths() == []
        assert "its only copy stays in state/withdrawn/" in ws.plan().notes
        assert [ws.apply().actions for _ in range(2)] == [[("add", "a.csv")], []]
        assert (ws.values(), ws.files("state/withdrawn")) == ([1], [])

    def test_a_file_that_fails_is_kept_and_reported_until_it_loads(self, ws, served):
        declare(ws, served, [], columns={"id": "date"})
        assert [ws.apply(status=1).summary for _ in range(2)] == [{"failed": 1}] * 2
        declare(ws, served, [])
        ws.apply()
        assert (ws.values(), ws.files("state/withdrawn")) == ([1], [])

    def test_a_correction_takes_the_place_of_a_file_that_failed(self, ws, served):
        served.put("a.csv", b"id\nx\n")
        declare(ws, served, [])
        ws.apply(status=1)
        served.put("a.csv", b"id\n2\n")
        ws.apply(), ws.apply()
        [kept] = ws.files("state/withdrawn")
        assert (ws.values(), (ws.folder / "state/withdrawn" / kept).read_text()) == ([2], "id\nx\n")

    def test_the_next_file_of_its_name_waits_its_turn(self, ws, served):
        declare(ws, served, [], after="delete")
        ws.plan()
        served.put("a.csv", b"id\n2\n")
        ws.apply(), ws.apply()
        assert (ws.values(), served.paths(), ws.files("state/withdrawn")) == ([1, 2], [], [])

    def test_it_is_kept_for_its_copy_and_for_move_to(self, ws, served):
        (ws.folder / "ok").write_text("a file in the folder's place")
        declare(ws, served, [], success_dir="ok")
        ws.apply(status=1)
        (ws.folder / "ok").unlink()
        declare(ws, served, [], success_dir="ok", after={"move_to": "done"})
        ws.apply()
        [kept] = ws.files("state/withdrawn")
        assert (ws.values(), ws.files("ok"), kept.startswith("archive/")) == ([1], ["a.csv"], True)

    def test_it_is_kept_for_every_mapping_that_takes_it(self, ws, served):
        ws.declare({"t": {"columns": ID}, "u": {"columns": ID}}, source=served.spec)
        ws.apply("--only", "t"), ws.apply("--only", "u")
        assert (ws.values(), ws.values(table="u"), ws.files("state/withdrawn")) == ([1], [1], [])


@pytest.mark.parametrize("command", [["plan"], ["apply", "--auto-approve"]], ids=lambda command: command[0])
def test_a_file_that_is_withdrawn_when_the_session_ends_still_loads(ws, served, command):
    read = []

    class Handler(asyncssh.SFTPServer):
        def __init__(self, channel):
            super().__init__(channel)
            while read:
                os.unlink(read.pop())

        def close(self, file):
            read.append(file.name)
            super().close(file)

    served.put("a.csv", b"id\n1\n")
    with scripted(served, Handler):
        declare(ws, served, [], columns={"id": "date"})
        ws.run(*command, status=None)
        declare(ws, served, [])
        ws.apply()
    assert (ws.values(), ws.files("state/withdrawn")) == ([1], [])


def test_a_file_that_is_renamed_while_a_plan_reads_it_loads_once(ws, served):
    class Handler(asyncssh.SFTPServer):
        def close(self, file):
            super().close(file)
            os.rename(file.name, served.folder / "b.csv")

    served.put("a.csv", b"id\n1\n")
    with scripted(served, Handler):
        declare(ws, served, [])
        ws.plan()
        assert ws.apply().actions == [("add", "b.csv")]
    assert (ws.values(), ws.files("state/withdrawn")) == ([1], [])
