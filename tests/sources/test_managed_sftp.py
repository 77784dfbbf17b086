"""SFTP servers of the managed-transfer kind, played by asyncssh's server, and the ways of reaching one."""

import asyncio

import asyncssh
import pytest

from tests.sources import servers
from tests.sources.conformance import declare
from tests.sources.proxy_server import LOGIN, proxy_server
from tests.sources.serving import PASSWORD, ServedFolder, free_port
from tests.sources.test_ssh import scripted


@pytest.fixture
def served(tmp_path):
    served = ServedFolder(tmp_path / "served")
    for number in range(6):
        served.put(f"{number}.csv", f"id\n{number}\n".encode())
    return served


def error_of(ws):
    result = ws.plan(status=1)
    assert PASSWORD not in result.out + result.err
    return result.json["mappings"][0]["error"]


def without_stat(refusal=asyncssh.SFTPPermissionDenied):
    class Handler(asyncssh.SFTPServer):
        def stat(self, path):
            raise refusal("Forbidden")

        fstat = lstat = stat

        async def scandir(self, path):
            # As on S3, there is no entry for the folder itself.
            async for entry in asyncssh.SFTPServer(self.channel).scandir(path):
                if entry.filename not in (b".", b".."):
                    yield entry

    return Handler


@pytest.mark.parametrize("refusal", [asyncssh.SFTPPermissionDenied, asyncssh.SFTPOpUnsupported, asyncssh.SFTPFailure])
def test_without_stat_files_load_and_move_and_an_empty_folder_is_no_fault(ws, served, refusal):
    with scripted(served, without_stat(refusal)):
        declare(ws, served, [], after={"move_to": "done/today"})
        assert (ws.apply().summary, ws.values()) == ({"add": 6}, [*range(6)])
        assert served.paths() == [f"done/today/{number}.csv" for number in range(6)]
        (served.folder / "empty").mkdir()
        assert ws.apply().actions == []


def test_without_stat_a_file_that_is_rewritten_while_it_is_read_waits(ws, served):
    rewrites = [b"id\n9\n"]

    class Handler(without_stat()):
        def read(self, file, offset, size):
            data = super().read(file, offset, size)
            if data == b"id\n5\n":
                served.put("5.csv", rewrites.pop())
            return data

    with scripted(served, Handler):
        declare(ws, served, [])
        assert (ws.apply().summary["add"], ws.values()) == (5, [0, 1, 2, 3, 4])
        ws.apply()
    assert ws.values() == [0, 1, 2, 3, 4, 9]


def one_at_a_time(base, on_second):
    class Handler(base):
        is_busy = False

        def open(self, path, flags, attributes):
            if self.is_busy:
                on_second(self)
            self.is_busy = True
            return super().open(path, flags, attributes)

        async def read(self, file, offset, size):
            await asyncio.sleep(0.01)
            if (data := super().read(file, offset, size)) == b"locked":
                raise asyncssh.SFTPPermissionDenied("It is locked")
            return data

        def close(self, file):
            self.is_busy = False
            return super().close(file)

    return Handler


@pytest.mark.parametrize("base", [asyncssh.SFTPServer, without_stat()])
def test_a_server_that_allows_one_open_file_needs_no_setting(ws, served, base):
    refused = []

    def refuse(handler):
        refused.append(True)
        raise asyncssh.SFTPFailure("Too many open files")

    served.put("0-locked.csv", b"locked")
    with scripted(served, one_at_a_time(base, refuse)):
        declare(ws, served, [])
        result = ws.apply(status=1)
    assert (result.summary, ws.values(), bool(refused)) == ({"add": 6, "failed": 1}, [*range(6)], True)
    assert "It is locked" in result.json["failed"][0]["reason"]


def test_max_open_files_suits_a_server_that_hangs_up_on_a_second_file(ws, served):
    seconds = []
    with scripted(served, one_at_a_time(asyncssh.SFTPServer, seconds.append)):
        declare(ws, served, [], source={"max_open_files": 1})
        assert (ws.apply().summary, seconds) == ({"add": 6}, [])


def test_an_old_server_is_refused_until_each_of_its_algorithms_is_named(ws, served):
    old = {
        "kex_algs": ["diffie-hellman-group1-sha1"],
        "encryption_algs": ["3des-cbc", "aes128-cbc"],
        "mac_algs": ["hmac-md5"],
    }
    with scripted(served, True, **old):
        named = []
        for *_, algorithm in old.values():
            declare(ws, served, [], source={"legacy_algorithms": named})
            named = [*named, algorithm]
            assert error_of(ws).splitlines()[-1] == f"legacy_algorithms: [{', '.join(named)}]"
        declare(ws, served, [], source={"legacy_algorithms": named})
        assert ws.apply().summary == {"add": 6}
    declare(ws, served, [], source={"legacy_algorithms": "rot13"})
    assert '"rot13" is not a cipher' in ws.run("validate", status=1).err


def asking(rounds, heard, *, takes_password=False):
    """Each round is a list of prompts, each with whether its answer is shown, and the right answer."""

    class Server(asyncssh.SSHServer):
        def kbdint_auth_supported(self):
            return True

        def password_auth_supported(self):
            return takes_password

        def validate_password(self, username, password):
            heard.append(password)
            return password == PASSWORD

        def get_kbdint_challenge(self, *_):
            self.left = list(rounds)
            return self._next()

        def _next(self):
            return ("", "", "", [prompt[:2] for prompt in self.left[0]]) if self.left else True

        def validate_kbdint_response(self, username, answers):
            heard.extend(answers)
            return list(answers) == [prompt[2] for prompt in self.left.pop(0)] and self._next()

    return Server


@pytest.mark.parametrize(
    "rounds",
    [
        [[("Kennwort:", False, PASSWORD)]],
        [[], [("Password for user acme:", True, PASSWORD)], []],
        [[("User ID:", True, "acme"), ("Response:", False, PASSWORD)]],
    ],
)
def test_prompts_are_answered_and_a_wrong_password_is_sent_once(ws, served, rounds):
    heard = []
    with scripted(served, True, server_factory=asking(rounds, heard)):
        declare(ws, served, [], source={"password": "wrong"})
        assert ("refused the login" in error_of(ws), heard.count("wrong")) == (True, 1)
        declare(ws, served, [])
        assert ws.plan().summary == {"add": 6}


def test_a_prompt_for_a_second_factor_is_named_and_does_not_get_the_password(ws, served):
    heard, rounds = [], [[("Password:", False, PASSWORD)], [("Verification code:", False, "123456")]]
    with scripted(served, True, server_factory=asking(rounds, heard)):
        declare(ws, served, [])
        assert ('It asked "Verification code:"' in error_of(ws), heard) == (True, [PASSWORD])


def test_a_prompt_for_something_else_leaves_the_password_to_be_tried(ws, served):
    with scripted(served, True, server_factory=asking([[("Token:", False, "123456")]], [], takes_password=True)):
        declare(ws, served, [])
        assert ws.plan().summary == {"add": 6}


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "http"])
def test_a_proxy_looks_the_host_up_and_connects_to_it(ws, served, scheme):
    with proxy_server() as proxy, scripted(served, True):
        declare(ws, served, [], source={"host": "localhost", "proxy": f"{scheme}://{LOGIN}@{proxy.place}"})
        assert (ws.apply().summary, set(proxy.hosts)) == ({"add": 6}, {"localhost"})


def test_a_proxy_that_refuses_is_named_without_its_password(ws, served):
    with proxy_server() as proxy, scripted(served, True):
        declare(ws, served, [], source={"proxy": f"http://{LOGIN}x@{proxy.place}"})
        assert f"the proxy {proxy.place} did not connect" in error_of(ws)
    declare(ws, served, [], source={"proxy": f"socks5://{LOGIN}@127.0.0.1"})
    refusal = ws.run("validate", status=1).err
    assert ("socks5://HOST:PORT" in refusal, PASSWORD in refusal) == (True, False)


def test_openssh_as_a_jump_host_behind_a_proxy(ws, served, tmp_path, require):
    require(servers.SSHD, "OpenSSH's server")
    with servers.openssh(tmp_path) as jump, proxy_server() as proxy, scripted(served, True):
        declare(ws, served, [], source={"jump_host": jump.spec | {"host_key": "SHA256:other"}})
        assert error_of(ws).endswith(f"to jump_host:\nhost_key: {jump.spec['host_key']}")
        declare(ws, served, [], source={"jump_host": jump.spec, "host_key": "SHA256:other"})
        assert "add this line to the source" in error_of(ws)
        declare(ws, served, [], source={"jump_host": jump.spec, "port": free_port()})
        assert "the jump host did not connect" in error_of(ws)
        declare(ws, served, [], source={"jump_host": jump.spec, "proxy": f"socks5://{LOGIN}@{proxy.place}"})
        assert (ws.apply().summary, set(proxy.hosts)) == ({"add": 6}, {"127.0.0.1"})


def test_without_stat_many_downloads_share_a_listing(ws, served):
    listings = []

    class Handler(without_stat()):
        def scandir(self, path):
            listings.append(path)
            return super().scandir(path)

    for number in range(6, 800):
        served.put(f"{number}.{'csv' if number < 30 else 'old'}", f"id\n{number}\n".encode())
    with scripted(served, Handler):
        declare(ws, served, [], files="*.csv")
        assert ws.apply("--parallelism", "1").summary == {"add": 30}
    assert len(listings) < 24
