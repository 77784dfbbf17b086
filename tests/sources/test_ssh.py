"""SFTP and SCP against OpenSSH. Passwords need a system account there, so asyncssh's server checks those."""

import asyncio
import io
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager

import asyncssh
import pytest

from tests.sources import servers
from tests.sources.conformance import (
    SourceConformance,
    check_a_drip_is_cut_off,
    check_ctrl_c_ends_a_stalled_transfer,
    declare,
)
from tests.sources.serving import PASSWORD, ServedFolder, free_port

BIG = b"id\n" + b"1234567\n" * 100_000


@pytest.fixture(scope="module")
def sshd(tmp_path_factory, require):
    require(servers.SSHD, "OpenSSH's server")
    with servers.openssh(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(autouse=True)
def no_keys_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


@pytest.fixture
def relay(sshd):
    with servers.relay(sshd.spec["port"]) as relay:
        yield relay


def serve(kind, sshd, relay, folder):
    served = ServedFolder(folder)
    served.spec = sshd.spec | {"type": kind, "path": str(folder), "port": relay.port}
    served.mistakes = {
        "password": {"private_key": (sshd.folder / "stranger").read_text(), "password": PASSWORD},
        "connection": {"port": free_port()},
        "folder": {"path": f"{folder}/nowhere"},
        "key": {"private_key": PASSWORD, "passphrase": PASSWORD},
    }
    return served


class OverSsh(SourceConformance):
    def test_a_transfer_that_breaks_off_is_retried_and_never_loaded_in_part(self, ws, served, relay):
        served.put("a.csv", BIG)
        declare(ws, served, ["a.csv"])
        relay.faults += [(400_000, "close")] * 5
        assert (ws.apply(status=1).summary, ws.rows()) == ({"failed": 1}, [])
        ws.apply()
        assert (len(ws.values()), relay.faults) == (100_000, [])

    def test_a_transfer_that_stalls_is_retried(self, ws, served, relay):
        """The timeout covers logging in too. One stall leaves attempts to spare for a busy machine."""
        served.put("a.csv", BIG)
        declare(ws, served, ["a.csv"], source={"timeout": "3s"})
        relay.faults.append((400_000, "stall"))
        ws.apply()
        assert (len(ws.values()), relay.faults) == (100_000, [])

    def test_ctrl_c_ends_a_stalled_transfer_and_leaves_nothing(self, ws, served, relay):
        served.put("a.csv", BIG)
        declare(ws, served, ["a.csv"], source={"timeout": "1h"})
        check_ctrl_c_ends_a_stalled_transfer(ws, relay)

    def test_a_second_apply_transfers_no_content(self, ws, served, relay):
        served.put("a.csv", BIG)
        declare(ws, served, ["a.csv"])
        ws.apply()
        assert relay.sent > len(BIG)
        relay.sent, generation = 0, ws.generation()
        ws.apply()
        assert (relay.sent < 20_000, ws.generation()) == (True, generation)

    def test_init_with_the_users_known_hosts_and_agent(self, ws, served, sshd, tmp_path, monkeypatch):
        served.put("a.csv", b"id\n1\n")
        spec = served.spec
        url = f"{spec['type']}://{spec['username']}@127.0.0.1:{spec['port']}{served.folder}"
        (tmp_path / ".ssh").mkdir()
        (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{spec['port']} {spec['host_key']}\n")
        monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "a"))
        with subprocess.Popen(["ssh-agent", "-D", "-a", tmp_path / "a"], stdout=subprocess.PIPE) as agent:
            try:
                agent.stdout.readline()
                subprocess.run(["ssh-add", "-q", sshd.folder / "client"], check=True)
                ws.run("init", f"{url}/" if served.can_list else f"{url}/a.csv")
                assert ws.apply().summary == {"add": 1}
            finally:
                agent.kill()

    def test_init_with_keys_in_the_url(self, ws, served, sshd):
        served.put("a.csv", b"id\n1\n")
        spec = served.spec
        url = f"{spec['type']}://{spec['username']}@127.0.0.1:{spec['port']}{served.folder}/a.csv"
        refusal = ws.run("init", url, status=1).err
        assert "?host_key=" in refusal
        fingerprint = re.search(r"SHA256:[\w+/]+", refusal)[0]
        assert "its query takes" in ws.run("init", f"{url}?hostkey={fingerprint}", status=1).err
        ws.run("init", f"{url}?host_key={fingerprint}&private_key={spec['private_key']}")
        assert ws.apply().summary == {"add": 1}

    def test_an_encrypted_key(self, ws, served, sshd):
        served.put("a.csv", b"id\n1\n")
        key = asyncssh.read_private_key(sshd.folder / "client").export_private_key("pkcs8-pem", PASSWORD).decode()
        declare(ws, served, ["a.csv"], source={"private_key": key, "passphrase": "wrong"})
        assert "passphrase" in ws.plan(status=1).json["mappings"][0]["error"]
        declare(ws, served, ["a.csv"], source={"private_key": key, "passphrase": PASSWORD})
        assert ws.apply().summary == {"add": 1}

    def test_no_shell_sees_a_name(self, ws, served, tmp_path):
        names = ["a b;$(x).csv", "`echo a`.csv", "a.csv", "~root.csv"]
        for number, name in enumerate(names):
            served.put(name, f"id\n{number}\n".encode())
        declare(ws, served, names)
        ws.apply()
        assert dict(ws.query("SELECT path, id FROM t JOIN _reconciler_files ON file_id = _file_id")) == {
            name: number for number, name in enumerate(names)
        }


class TestSftp(OverSsh):
    @pytest.fixture
    def served(self, sshd, relay, tmp_path):
        served, before = serve("sftp", sshd, relay, tmp_path / "served"), sshd.opened()
        served.downloads = lambda: sshd.opened() - before
        return served

    def test_an_unknown_host_is_refused_with_the_line_to_add(self, ws, served, sshd):
        served.put("a.csv", b"id\n1\n")
        fingerprint = asyncssh.import_public_key(served.spec["host_key"]).get_fingerprint()
        for trusted in ([], (sshd.folder / "stranger.pub").read_text(), "SHA256:other"):
            declare(ws, served, [], source={"host_key": trusted})
            error = ws.plan(status=1).json["mappings"][0]["error"]
            assert (fingerprint in error, error.splitlines()[-1]) == (True, f"host_key: {served.spec['host_key']}")
        declare(ws, served, [], source={"host_key": fingerprint})
        assert ws.plan().summary == {"add": 1}

    def test_links_are_followed_and_an_odd_entry_fails_only_itself(self, ws, served):
        served.put("real/a.txt", b"id\n1\n")
        served.put(os.fsdecode(b"caf\xe9.csv"), b"id\n2\n")
        (served.folder / "link.csv").symlink_to("real/a.txt")
        (served.folder / "broken.csv").symlink_to("nowhere")
        os.mkfifo(served.folder / "pipe.csv")
        declare(ws, served, [], files="*.csv")
        assert (ws.apply(status=1).summary, ws.values()) == ({"add": 1, "failed": 2}, [1])
        served.put("real/a.txt", b"id\n3\n")
        assert (ws.apply(status=1).actions, ws.values()) == ([("replace", "link.csv")], [3])

    @pytest.mark.parametrize("skew", [-3600, 0, 3600])
    def test_a_file_must_hold_still_whatever_the_servers_clock_says(self, ws, served, skew):
        served.put("still.csv", b"id\n1\n", time.time() + skew)
        declare(ws, served, [], settle="1s")
        done = threading.Event()

        def rewrite():
            for second in range(1, 1000):
                served.put(".draft", b"id\n2\n", time.time() + skew + second)
                os.rename(served.folder / ".draft", served.folder / "busy.csv")
                if done.wait(0.1):
                    return

        (writer := threading.Thread(target=rewrite)).start()
        try:
            assert ws.apply().actions == [("add", "still.csv")]
        finally:
            done.set()
            writer.join()
        assert ws.apply().actions == [("add", "busy.csv")]

    @pytest.mark.parametrize("spelling", ["{}/done", "../served/done"])
    def test_a_file_is_not_moved_to_where_it_would_load_again(self, ws, served, spelling):
        served.put("a.csv", b"id\n1\n")
        after = {"move_to": spelling.format(served.folder)}
        declare(ws, served, [], after=after)
        for _ in range(2):
            assert "move_to: done" in ws.apply(status=1).json["failed"][0]["remedy"]
        declare(ws, served, [], after=after, files="*.csv")
        ws.apply()
        assert (ws.values(), served.paths()) == ([1], ["done/a.csv"])

    def test_a_password_is_sent_once(self, ws, served):
        served.put("a.csv", b"id\n1\n")
        tried, key, port = [], asyncssh.generate_private_key("ssh-ed25519"), free_port()

        class Server(asyncssh.SSHServer):
            def password_auth_supported(self):
                return True

            def kbdint_auth_supported(self):
                return False

            def validate_password(self, username, password):
                tried.append(password)
                return password == PASSWORD

        async def run():
            settings = {"server_factory": Server, "server_host_keys": [key], "sftp_factory": True}
            async with asyncssh.listen("127.0.0.1", port, **settings):
                for password, status in (("wrong", 1), (PASSWORD, 0)):
                    source = {"port": port, "password": password, "private_key": None}
                    declare(ws, served, [], source=source | {"host_key": key.get_fingerprint()})
                    with ws.start("apply", "--auto-approve") as process:
                        assert await asyncio.to_thread(process.wait) == status

        asyncio.run(run())
        assert (tried, ws.values()) == (["wrong", PASSWORD], [1])


@contextmanager
def scripted(served, handler, **settings):
    """Serves the folder with asyncssh's server, whose handler a test can make misbehave."""
    key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()

    class Open(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

    async def start():
        usual = {"server_host_keys": [key], "sftp_factory": handler, "server_factory": Open}
        return await asyncssh.listen("127.0.0.1", 0, **usual | settings)

    async def stop():
        server.close()
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    server = loop.run_until_complete(start())
    served.spec = {"type": "sftp", "host": "127.0.0.1", "port": server.get_port(), "path": str(served.folder)}
    served.spec |= {"username": "acme", "password": PASSWORD, "host_key": key.get_fingerprint()}
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class TestAwkwardSftpServers:
    @pytest.fixture
    def served(self, tmp_path):
        served = ServedFolder(tmp_path / "served")
        served.put("a.csv", b"id\n1\n")
        return served

    def test_a_connection_that_is_lost_while_sftp_starts_is_retried(self, ws, served):
        faults = [True]

        class Handler(asyncssh.SFTPServer):
            def __init__(self, channel):
                super().__init__(channel)
                if faults and faults.pop():
                    channel.get_connection().abort()

        with scripted(served, Handler):
            declare(ws, served, [])
            assert (ws.apply().summary, faults) == ({"add": 1}, [])

    def test_a_server_that_is_slow_to_start_sftp_is_retried(self, ws, served, monkeypatch):
        start, delays = asyncssh.SSHClientConnection.start_sftp_client, [3600]

        async def slowly(connection):
            await asyncio.sleep(delays.pop() if delays else 0)
            return await start(connection)

        monkeypatch.setattr(asyncssh.SSHClientConnection, "start_sftp_client", slowly)
        with scripted(served, True):
            declare(ws, served, [], source={"timeout": "2s"})
            assert (ws.apply().summary, delays) == ({"add": 1}, [])

    def test_a_download_that_drips_is_cut_off(self, ws, served):
        class Handler(asyncssh.SFTPServer):
            def open(self, *_):
                return io.BytesIO()

            async def read(self, *_):
                await asyncio.sleep(0.1)
                return b"1"

        served.put("a.csv", BIG)
        with scripted(served, Handler):
            declare(ws, served, [], source={"timeout": "1s"})
            check_a_drip_is_cut_off(ws)

    def test_a_server_without_sftp_is_named_as_such(self, ws, served):
        with scripted(served, None):
            declare(ws, served, [])
            assert "does not speak SFTP" in ws.plan(status=1).json["mappings"][0]["error"]

    @pytest.mark.slow
    def test_a_log_that_grows_faster_than_it_is_read_loads_its_complete_lines_once(self, ws, served):
        log, appends = served.folder / "a.csv", list(range(2, 200))

        def grow():
            if appends:
                with log.open("a") as stream:
                    stream.write(f"\n{appends.pop(0)}")

        class Handler(asyncssh.SFTPServer):
            def stat(self, path):
                grow()
                return super().stat(path)

            def read(self, file, offset, size):
                grow()
                return super().read(file, offset, size)

        log.write_text("id\n1")
        with scripted(served, Handler):
            declare(ws, served, [])
            assert (ws.apply().summary, ws.apply().summary) == ({"add": 1}, {"extend": 1})
            assert appends, "the download chased the end of the log"
            last, appends[:] = appends[0] - 1, []
            ws.apply()
        assert ws.values() == list(range(1, last + 1))

    def test_a_file_that_goes_before_its_download_is_no_fault(self, ws, served):
        class Handler(asyncssh.SFTPServer):
            def open(self, path, flags, attributes):
                if path.endswith(b"b.csv"):
                    os.unlink(path)
                return super().open(path, flags, attributes)

        served.put("b.csv", b"id\n2\n")
        with scripted(served, Handler):
            declare(ws, served, [])
            result = ws.apply()
        assert (result.actions, "removed while" in result.out) == ([("add", "a.csv")], True)

    def test_a_file_that_is_replaced_by_a_longer_one_is_not_loaded_in_part(self, ws, served):
        class Handler(asyncssh.SFTPServer):
            def open(self, path, flags, attributes):
                served.put("a.csv", b"id\n" + b"2\n" * (1 << 20), 1_800_000_000)
                return super().open(path, flags, attributes)

        served.put("a.csv", b"id\n" + b"1" * ((1 << 20) - 4) + b"\n")
        with scripted(served, Handler):
            declare(ws, served, [])
            assert (ws.apply().actions, ws.rows()) == ([], [])

    def test_only_folders_that_can_match_are_listed(self, ws, served):
        listed = []

        class Handler(asyncssh.SFTPServer):
            def scandir(self, path):
                listed.append(os.path.relpath(path.decode(), served.folder))
                return super().scandir(path)

        for path in ("in/2024/a.csv", "in/2024/deeper/b.csv", "in/old/c.csv", "other/d.csv"):
            served.put(path, b"id\n1\n")
        with scripted(served, Handler):
            declare(ws, served, [], files="in/20*/*.csv")
            assert (ws.plan().actions, listed) == ([("add", "in/2024/a.csv")], [".", "in", "in/2024"])

    def test_a_small_file_is_read_with_one_request_and_examined_after_it(self, ws, served):
        requests, rewrites = [], [b"id\n2\n"]

        class Handler(asyncssh.SFTPServer):
            def stat(self, path):
                requests.append("stat")
                return super().stat(path)

            def read(self, file, offset, size):
                requests.append("read")
                data = super().read(file, offset, size)
                if rewrites:
                    served.put("a.csv", rewrites.pop())
                return data

        with scripted(served, Handler):
            declare(ws, served, [])
            assert (ws.apply().actions, requests) == ([], ["read", "stat"])
            assert (ws.apply().summary, ws.values()) == ({"add": 1}, [2])

    def test_a_file_that_comes_in_short_pieces_is_whole(self, ws, served):
        class Handler(asyncssh.SFTPServer):
            def read(self, file, offset, size):
                return super().read(file, offset, min(size, 2))

        with scripted(served, Handler):
            declare(ws, served, [])
            assert (ws.apply().summary, ws.values()) == ({"add": 1}, [1])

    def test_a_file_that_is_always_sent_short_fails(self, ws, served):
        class Handler(asyncssh.SFTPServer):
            def read(self, file, offset, size):
                return b"id\n"[offset:]

        with scripted(served, Handler):
            declare(ws, served, [])
            assert "did not send the 5 bytes" in ws.apply(status=1).json["failed"][0]["reason"]

    @pytest.mark.parametrize("folder", ["real", "link"])
    def test_a_folder_that_cannot_be_entered_is_not_an_empty_one(self, ws, served, folder):
        """It answers as OpenSSH does to a user other than root."""
        closed = []

        class Handler(asyncssh.SFTPServer):
            async def scandir(self, path):
                async for entry in super().scandir(path):
                    if path not in closed:
                        yield entry

            def stat(self, path):
                if path.removesuffix(b"/.") in closed and path.endswith((b"/.", b"link")):
                    raise asyncssh.SFTPPermissionDenied("Permission denied")
                return super().stat(path)

        served.put("real/b.csv", b"id\n2\n")
        (served.folder / "link").symlink_to("real")
        with scripted(served, Handler):
            declare(ws, served, [], files="**/*.csv", on_missing="delete", on_duplicate="load")
            ws.apply()
            closed.append(bytes(served.folder / folder))
            assert "cannot be listed" in ws.apply(status=1).json["mappings"][0]["error"]
        assert ws.values() == [1, 2, 2]

    def test_a_username_that_cannot_be_sent_is_an_error_of_the_source(self, ws, served):
        with scripted(served, True):
            declare(ws, served, [], source={"username": "acme\t"})
            assert "stray characters" in ws.plan(status=1).json["mappings"][0]["error"]


class TestScp(OverSsh):
    @pytest.fixture
    def served(self, sshd, relay, tmp_path):
        served = serve("scp", sshd, relay, tmp_path / "served")
        served.can_list = served.can_remove = False
        # scp keeps no log of transfers. The relay's count of bytes stands in.
        served.downloads = None
        return served


def test_an_scp_download_that_drips_is_cut_off(ws, tmp_path):
    async def send(process):
        for line in (b"T1700000000 0 1700000000 0\n", b"C0644 1000 a.csv\n"):
            await process.stdin.read(1)
            process.stdout.write(line)
        while not process.is_closing():
            process.stdout.write(b"1")
            await asyncio.sleep(0.1)

    served = ServedFolder(tmp_path / "served")
    with scripted(served, None, process_factory=send, encoding=None):
        declare(ws, served, [], source={"type": "scp", "timeout": "1s"}, files="a.csv")
        check_a_drip_is_cut_off(ws)


@pytest.mark.parametrize(
    ("host", "status"),
    [("a.example", 0), ("::1", 0), ("fe80::1%eth0", 0), ("a.example:22", 1), ("me@a.example", 1), ("b%20c", 1)],
)
def test_host_is_a_name_or_an_address_alone(ws, host, status):
    ws.declare({"t": {}}, source={"type": "sftp", "host": host, "username": "me"})
    assert ("just the host's name" in ws.run("validate", status=status).err) == bool(status)
