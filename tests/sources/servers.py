"""Real servers on loopback, for the tests of sources and targets and for the benchmarks."""

import asyncio
import getpass
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import httpx

from tests.sources.serving import free_port, running
from tests.workspace import ROOT

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")
AZURITE = ROOT / ".tools/node_modules/azurite/dist/src/blob/main.js"


@contextmanager
def openssh(folder):
    """`opened()` counts the files that SFTP has opened."""
    for name in ("host", "client", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / name], check=True)
    port, log = free_port(), folder / "log"
    (folder / "config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/client.pub
        PidFile none
        StrictModes no
        UsePAM no
        PasswordAuthentication no
        Subsystem sftp /usr/lib/openssh/sftp-server -e -l INFO 2>>{folder}/transfers
    """)
    subprocess.run(["mkdir", "-p", "/run/sshd"], check=False, capture_output=True)
    (folder / "transfers").touch()
    spec = {"host": "127.0.0.1", "port": port, "username": getpass.getuser(), "private_key": str(folder / "client")}
    with running([SSHD, "-D", "-e", "-f", folder / "config"], port, log):
        yield SimpleNamespace(
            folder=folder,
            spec=spec | {"host_key": (folder / "host.pub").read_text().strip()},
            opened=lambda: (folder / "transfers").read_bytes().count(b"flags READ"),
        )


@contextmanager
def moto(folder):
    """Gives its URL, and its log."""
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, folder / "log"):
        yield f"http://127.0.0.1:{port}", folder / "log"


def make_bucket(url, name):
    httpx.put(f"{url}/{name}", headers={"x-amz-acl": "public-read-write"}, trust_env=False).raise_for_status()


@contextmanager
def azurite(folder, key):
    port = free_port()
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    command = [shutil.which("node"), AZURITE, "--blobHost", "127.0.0.1", "--blobPort", port, *flags]
    with running(command, port, folder / "log", env={"AZURITE_ACCOUNTS": f"test:{key}"}, cwd=folder):
        yield f"http://127.0.0.1:{port}/test", folder / "log"


@contextmanager
def relay(port, delay=0, at=None):
    """Passes connections on to a port, each round trip taking `delay` seconds longer. It listens `at` a given port.

    `sent` counts the server's bytes. Each entry of `faults` is (bytes, "stall" or "close") and spoils one connection.
    """
    state = SimpleNamespace(port=at or free_port(), sent=0, faults=[])
    loop, writers = asyncio.new_event_loop(), []

    async def carry(reader, writer, from_server):
        passed, queue = 0, asyncio.Queue()

        async def deliver():
            while (item := await queue.get())[1]:
                await asyncio.sleep(item[0] - loop.time())
                writer.write(item[1])
            writer.close()

        delivery = loop.create_task(deliver())
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                passed += len(data)
                state.sent += len(data) * from_server
                if from_server and state.faults and passed > state.faults[0][0]:
                    if state.faults.pop(0)[1] == "stall":
                        await reader.read()
                    break
                queue.put_nowait((loop.time() + delay / 2, data))
        queue.put_nowait((0, b""))
        await delivery

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writers.extend((writer, far_writer))
        await asyncio.gather(carry(reader, far_writer, False), carry(far_reader, writer, True))

    async def stop():
        server.close()
        for writer in writers:
            writer.transport.abort()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", state.port))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield state
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
