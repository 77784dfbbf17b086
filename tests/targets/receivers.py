"""Servers on loopback that send-only targets deliver to, and their own clients to see what arrived."""

import base64
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import whisper
from paho.mqtt import client as paho

from tests.sources.serving import PASSWORD, free_port, running, web_server

CARBON, VICTORIA, INFLUXD = map(shutil.which, ("carbon-cache", "victoria-metrics", "influxd"))
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
BASIC = f"Basic {base64.b64encode(f'ann:{PASSWORD}'.encode()).decode()}"


def eventually(look, wanted):
    """For servers that write in the background."""
    deadline = time.monotonic() + 20
    while (seen := look()) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    assert seen == wanted


@contextmanager
def carbon(folder):
    """Keeps a point for each quarter of an hour. `points(name, start)` gives a day's, by time."""
    port = free_port()
    settings = dict.fromkeys(("STORAGE_DIR", "CONF_DIR", "LOG_DIR", "PID_DIR"), folder) | {
        "LOCAL_DATA_DIR": folder / "whisper",
        "LINE_RECEIVER_INTERFACE": "127.0.0.1",
        "LINE_RECEIVER_PORT": port,
        "PICKLE_RECEIVER_PORT": 0,
        "CACHE_QUERY_INTERFACE": "127.0.0.1",
        "CACHE_QUERY_PORT": free_port(),
        "ENABLE_TAGS": False,
        "TAG_HASH_FILENAMES": False,
        "CARBON_METRIC_INTERVAL": 0,
        "MAX_CREATES_PER_MINUTE": "inf",
        "MAX_UPDATES_PER_SECOND": "inf",
        "WHISPER_SPARSE_CREATE": True,
    }
    (folder / "carbon.conf").write_text("[cache]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))
    (folder / "storage-schemas.conf").write_text("[all]\npattern = .*\nretentions = 15m:30y\n")

    def files():
        root, found = folder / "whisper", {}
        for file in root.rglob("*.wsp"):
            parts = file.relative_to(root).with_suffix("").parts
            found[parts[-1].replace("_DOT_", ".") if parts[0] == "_tagged" else ".".join(parts)] = file
        return found

    def points(name, start):
        try:
            span, values = whisper.fetch(str(files()[name]), start - 1, start + 86400)
        except (KeyError, whisper.CorruptWhisperFile, ValueError):
            return {}
        return {moment: value for moment, value in zip(range(*span), values, strict=True) if value is not None}

    with running([CARBON, f"--config={folder}/carbon.conf", "--nodaemon", "start"], port, folder / "log"):
        yield SimpleNamespace(port=port, names=lambda: set(files()), points=points)


@contextmanager
def victoria_metrics(folder):
    """`series(name)` gives each one's tags, and its values by time in milliseconds."""
    port = free_port()
    flags = [f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={folder}/data", "-retentionPeriod=100y"]
    flags += ["-httpAuth.username=ann", f"-httpAuth.password={PASSWORD}", "-search.disableCache"]

    def series(name):
        client.get("/internal/force_flush").raise_for_status()
        found = {}
        for line in client.get("/api/v1/export", params={"match[]": name}).text.splitlines():
            block = json.loads(line)
            tags = tuple(sorted((tag, value) for tag, value in block["metric"].items() if tag != "__name__"))
            found.setdefault(tags, []).extend(zip(block["timestamps"], block["values"], strict=True))
        return {tags: sorted(points) for tags, points in found.items()}

    with (
        running([VICTORIA, *flags], port, folder / "log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("ann", PASSWORD), trust_env=False) as client,
    ):
        yield SimpleNamespace(port=port, series=series)


@contextmanager
def influxdb(folder):
    """InfluxDB 1, with a database `d`."""
    port = free_port()
    (folder / "config").write_text(f"""
        reporting-enabled = false
        reporting-disabled = true
        bind-address = "127.0.0.1:{free_port()}"
        [meta]
        dir = "{folder}/meta"
        [data]
        dir = "{folder}/data"
        wal-dir = "{folder}/wal"
        [monitor]
        store-enabled = false
        [http]
        bind-address = "127.0.0.1:{port}"
    """)
    url = f"http://127.0.0.1:{port}"

    def query(text):
        [result] = httpx.post(f"{url}/query", params={"db": "d", "q": text}, trust_env=False).json()["results"]
        return [dict(zip(s["columns"], row, strict=True)) for s in result.get("series", ()) for row in s["values"]]

    with running([INFLUXD, "run", "-config", folder / "config"], port, folder / "log"):
        query("CREATE DATABASE d")
        yield SimpleNamespace(url=url, query=query)


@contextmanager
def mosquitto(folder, certificate):
    """`port` is open to all. On `guarded_port` and `tls_port`, ann has a password and may not write to `closed/`."""
    ports = SimpleNamespace(port=free_port(), guarded_port=free_port(), tls_port=free_port())
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "passwords", "ann", PASSWORD], check=True)
    (folder / "acl").write_text("user ann\ntopic deny closed/#\ntopic readwrite #\n")
    guard = f"password_file {folder}/passwords\nacl_file {folder}/acl\n"
    (folder / "config").write_text(
        "per_listener_settings true\nuser root\nmax_packet_size 100000\nmax_queued_messages 0\n"
        f"listener {ports.tls_port} 127.0.0.1\ncertfile {folder}/server.pem\nkeyfile {folder}/server.pem\n{guard}"
        f"listener {ports.guarded_port} 127.0.0.1\n{guard}"
        f"listener {ports.port} 127.0.0.1\nallow_anonymous true\n"
    )
    with running([MOSQUITTO, "-c", folder / "config"], ports.port, folder / "log"):
        yield ports


@contextmanager
def subscriber(port, topic="#"):
    """Gives a function that returns every message published so far."""
    client, messages, ends = paho.Client(paho.CallbackAPIVersion.VERSION2), [], []
    client.on_message = lambda _client, _data, message: (ends if message.topic == "end" else messages).append(message)
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.subscribe([(topic, 1), *[("end", 1)] * (topic != "#")])

    def received():
        """Its own message comes back behind all the earlier ones."""
        client.publish("end", qos=1)
        while not ends:
            assert client.loop(5) == paho.MQTT_ERR_SUCCESS
        ends.clear()
        return list(messages)

    try:
        received()
        yield received
    finally:
        client.disconnect()


class Recorder(BaseHTTPRequestHandler):
    """Keeps each request. The server's `script` has the next answers: (status, body, headers), "drop" or "stall"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(
            method=self.command, path=url.path, query=dict(parse_qsl(url.query)), headers=self.headers, body=body
        )
        self.server.requests.append(request)
        answer = self.server.script.pop(0) if self.server.script else self.answer(request)
        if answer in ("drop", "stall"):
            self.close_connection = True
            self.rfile.read(answer == "stall")
            return
        status, reply, headers = answer
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply.encode())}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.encode())

    do_PUT = do_POST

    def answer(self, request):
        return 200, "", {}

    def log_message(self, *_):
        pass


class FakeAtsd(Recorder):
    """Written from ATSD's API documentation. It has one parser, `p`, which takes no line that says "bad"."""

    def answer(self, request):
        if request.headers["Authorization"] != BASIC:
            return 401, json.dumps({"error": "code 03"}), {}
        if request.path == "/api/v1/messages/insert":
            self.server.messages += json.loads(request.body)
            return 200, "", {}
        if request.path != "/api/v1/csv":
            return 404, "", {}
        if request.headers["Content-Type"] not in ("text/csv", "application/zip", "application/gzip"):
            return 415, "", {}
        if (parser := request.query.get("config")) != "p":
            error = f"IllegalArgumentException: Configuration with name = '{parser}' not found"
            return 200, json.dumps({"error": error}), {}
        self.server.uploads.append(request)
        result = {"processed": request.body.count(b"\n"), "parser": parser, "errorMessage": None, "type": "upload"}
        if request.query.get("wait") != "false":
            result["taskStatus"] = "COMPLETED"
            result["errorMessage"] = "Invalid date: bad" if b"bad" in request.body else None
        return 200, json.dumps(result), {}


@contextmanager
def recording(handler=Recorder, tls=None):
    with web_server(handler, tls) as server:
        server.requests, server.script, server.uploads, server.messages = [], [], [], []
        yield server


def form_of(request):
    """A multipart body's parts by name: file name, content type and content."""
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return {
        part.get_param("name", header="content-disposition"): (
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts()
    }
