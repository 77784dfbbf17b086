"""S3 against moto and Azure against Azurite. GCS's XML API is S3's, so a gateway to moto stands in for it."""

import base64
import gzip
import json
import shutil
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlsplit

import httpx
import obstore
import pytest
from azure.storage.blob import BlobServiceClient, generate_container_sas
from obstore.store import AzureStore, S3Store

from tests.sources import servers
from tests.sources.conformance import (
    SourceConformance,
    check_a_drip_is_cut_off,
    check_ctrl_c_ends_a_stalled_transfer,
    declare,
)
from tests.sources.gateways import GcsAsS3, Meddling, gateway
from tests.sources.serving import PASSWORD, Served, free_port
from tests.workspace import numbered

BIG = numbered(1, 100_000).encode()
AZURE_KEY = base64.b64encode(PASSWORD.encode()).decode()
KEYS = {"access_key_id": f"id-{PASSWORD}", "secret_access_key": PASSWORD}

pytestmark = pytest.mark.usefixtures("no_credentials_of_the_user")


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="module")
def azurite(tmp_path_factory, require):
    require(servers.AZURITE.exists() and shutil.which("node"), "Azurite")
    with servers.azurite(tmp_path_factory.mktemp("azurite"), AZURE_KEY) as server:
        yield server


class Bucket(Served):
    can_remove = True

    def __init__(self, name, store, log):
        self.name, self._store, self._log = name, store, log

    def put(self, path, content):
        obstore.put(self._store, f"feed/{path}", content)

    def delete(self, path):
        obstore.delete(self._store, f"feed/{path}")

    def paths(self):
        return sorted(meta["path"].removeprefix("feed/") for meta in obstore.list(self._store).collect())

    def downloads(self):
        return sum("GET " in line and f"/{self.name}/feed" in line for line in self._log.read_text().splitlines())


def s3_bucket(moto, **settings):
    (url, log), name = moto, uuid.uuid4().hex
    servers.make_bucket(url, name)
    client_options = {"allow_http": True, "default_headers": {"x-amz-acl": "public-read-write"}}
    store = S3Store(name, endpoint=url, skip_signature=True, client_options=client_options)
    served = Bucket(name, store, log)
    served.spec = {"bucket": name, "path": "feed", "endpoint": url} | settings
    served.mistakes = {"connection": {"endpoint": f"http://127.0.0.1:{free_port()}"}, "folder": {"bucket": "nowhere"}}
    return served


@contextmanager
def meddled(served):
    """Puts a gateway in front of the source's endpoint."""
    endpoint = urlsplit(served.spec["endpoint"])
    with gateway(Meddling, f"http://{endpoint.netloc}") as server:
        served.spec["endpoint"] = server.url + endpoint.path
        yield server


class InBucket(SourceConformance):
    @pytest.mark.parametrize("after", ["delete", {"move_to": "done"}])
    def test_an_object_that_is_overwritten_at_the_last_instant_loads(self, ws, served, after):
        coming = [b"id\n2\n"]

        def beside_a_sender(request):
            # A batch of deletions is a POST.
            if request.command in ("DELETE", "POST") and coming:
                served.put("a b%é.csv", coming.pop())

        with meddled(served) as server:
            server.meddle = beside_a_sender
            served.put("a b%é.csv", b"id\n1\n")
            declare(ws, served, [], after=after)
            ws.apply(), ws.apply()
        moved = [] if after == "delete" else ["done/a b%é.1.csv", "done/a b%é.csv"]
        assert (ws.values(), served.paths()) == ([1, 2], moved)


class TestS3(InBucket):
    @pytest.fixture
    def served(self, moto):
        return s3_bucket(moto, type="s3", **KEYS)

    def test_a_server_that_takes_no_condition_is_looked_at_again(self, ws, served):
        coming = [b"id\n2\n"]

        def refuse(request):
            if request.command == "DELETE" and "If-Match" in request.headers:
                if coming:
                    served.put("a.csv", coming.pop())
                return httpx.Response(501, text="<Error><Code>NotImplemented</Code></Error>")
            return None

        with meddled(served) as server:
            server.meddle = refuse
            served.put("a.csv", b"id\n1\n")
            declare(ws, served, [], after="delete")
            ws.apply(), ws.apply()
        assert (ws.values(), served.paths()) == ([1, 2], [])

    @pytest.mark.parametrize("what", ["list-type", "/feed/a.csv"], ids=["listing", "download"])
    def test_an_answer_that_drips_is_cut_off(self, ws, served, what):
        served.put("a.csv", numbered(1, 500).encode())
        with meddled(served) as server:
            declare(ws, served, [], source={"timeout": "1s"})
            server.drips = lambda request: what in request.path
            check_a_drip_is_cut_off(ws)
            server.drips = lambda _: False
            assert ws.apply().summary == {"add": 1}

    @pytest.mark.slow
    def test_a_listing_may_take_any_time_while_its_pages_come(self, ws, served):
        pages = [*range(6)]

        def slowly(request):
            if "list-type" in request.path and pages:
                time.sleep(0.5)
                token = f"<NextContinuationToken>{pages.pop()}</NextContinuationToken>"
                return httpx.Response(200, text=f"<ListBucketResult>{token}</ListBucketResult>")
            request.path = request.path.replace("continuation-token", "ignored")
            return None

        served.put("a.csv", b"id\n1\n")
        with meddled(served) as server:
            declare(ws, served, [], source={"timeout": "1s"})
            server.meddle = slowly
            assert (ws.plan("--stall-timeout", "0.5s").summary, pages) == ({"add": 1}, [])

    @pytest.mark.slow
    def test_a_move_that_drips_is_cut_off_and_made_later(self, ws, served):
        served.put("a.csv", numbered(1, 500).encode())
        with meddled(served) as server:
            declare(ws, served, [], source={"timeout": "1s"}, after={"move_to": "done"})

            def drips_from_the_copy_on(request):
                if request.command == "PUT":
                    server.drips = lambda _: True
                    return httpx.Response(200, text=" " * 1000)
                return None

            server.meddle = drips_from_the_copy_on
            check_a_drip_is_cut_off(ws)
            assert (len(ws.rows()), served.paths()) == (500, ["a.csv"])
            server.meddle, server.drips = lambda _: None, lambda _: False
            ws.apply()
        assert (len(ws.rows()), served.paths()) == (500, ["done/a.csv"])

    def test_a_line_break_in_a_credential_is_named_and_not_shown(self, ws, served, monkeypatch):
        declare(ws, served, [], source={"session_token": f"{PASSWORD}\n"})
        shown = ws.run("validate", status=1).err
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", f"{PASSWORD}\nx")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
        declare(ws, served, [], source=dict.fromkeys(KEYS))
        shown += ws.plan(status=1).err
        assert (shown.count("line break"), PASSWORD in shown) == (2, False)

    def test_folder_markers_are_no_files(self, ws, served, moto):
        for key in ("feed/", "feed/x/", "feed/empty/", "feed/x/a.csv"):
            content = b"id\n1\n" * key.endswith(".csv")
            httpx.put(f"{moto[0]}/{served.name}/{quote(key)}", content=content, trust_env=False).raise_for_status()
        declare(ws, served, [])
        assert ws.apply().summary == {"add": 1}

    def test_a_file_is_not_moved_to_where_it_would_load_again(self, ws, served):
        served.put("a.csv", b"id\n1\n")
        declare(ws, served, [], after={"move_to": "/feed/done"})
        assert "move_to: done" in ws.apply(status=1).json["failed"][0]["remedy"]
        declare(ws, served, [], after={"move_to": "../done"})
        ws.apply()
        assert (ws.values(), served.paths()) == ([1], ["done/a.csv"])

    def test_a_throttle_is_waited_out(self, ws, served):
        refusals = [httpx.Response(503, text="<Error><Code>SlowDown</Code></Error>")] * 6
        served.put("a.csv", b"id\n1\n")
        with meddled(served) as server:
            server.meddle = lambda _: refusals.pop() if refusals else None
            declare(ws, served, [])
            assert (ws.apply().summary, refusals) == ({"add": 1}, [])

    def test_an_archived_object_is_named_as_such(self, ws, served):
        archived = httpx.Response(403, text="<Error><Code>InvalidObjectState</Code></Error>")
        served.put("a.csv", b"id\n1\n")
        with meddled(served) as server:
            server.meddle = lambda request: archived if request.path.endswith("a.csv") else None
            declare(ws, served, [])
            assert "It is archived" in ws.apply(status=1).json["failed"][0]["remedy"]

    def test_a_transfer_that_breaks_off_is_resumed(self, ws, served, moto):
        served.put("a.csv", BIG)
        with servers.relay(urlsplit(moto[0]).port) as relay:
            declare(ws, served, [], source={"endpoint": f"http://127.0.0.1:{relay.port}"})
            relay.faults.append((400_000, "close"))
            ws.apply()
        assert (ws.values(), relay.faults) == ([*range(1, 100_001)], [])

    def test_ctrl_c_ends_a_stalled_transfer_and_leaves_nothing(self, ws, served, moto):
        served.put("a.csv", BIG)
        with servers.relay(urlsplit(moto[0]).port) as relay:
            declare(ws, served, [], source={"endpoint": f"http://127.0.0.1:{relay.port}", "timeout": "1h"})
            check_ctrl_c_ends_a_stalled_transfer(ws, relay)

    def test_credentials_come_from_the_usual_places_but_not_from_instance_metadata(
        self, ws, served, moto, monkeypatch, tmp_path
    ):
        served.put("a.csv", b"id\n1\n")
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", moto[0])
        declare(ws, served, [], source=dict.fromkeys(KEYS))
        assert "no credentials" in ws.plan(status=1).json["mappings"][0]["error"]
        assert "/latest/" not in moto[1].read_text()

        declare(ws, served, [], source=dict.fromkeys(KEYS) | {"instance_metadata": True})
        ws.plan(status=None)
        assert "/latest/" in moto[1].read_text()

        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/credentials").write_text("[work]\naws_access_key_id = a\naws_secret_access_key = b%\n")
        declare(ws, served, [], source=dict.fromkeys(KEYS) | {"profile": "work"})
        assert ws.plan().summary == {"add": 1}

    def test_init(self, ws, served, moto, monkeypatch):
        served.put("a.csv", b"id\n1\n")
        variables = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "ENDPOINT_URL": moto[0]}
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        ws.run("init", f"s3://{served.name}/feed/")
        assert ws.apply().actions == [("add", "a.csv")]


@pytest.mark.parametrize(("scheme", "keys"), [("gs", "key or token"), ("az", "account_key or sas_token")])
def test_init_without_credentials_asks_for_those_of_the_urls_cloud(ws, scheme, keys):
    assert keys in ws.run("init", f"{scheme}://bucket/feed/", status=1).err


class TestGcs(InBucket):
    @pytest.fixture
    def served(self, moto):
        with gateway(GcsAsS3, moto[0]) as gcs:
            served = s3_bucket(moto, type="gcs", token=PASSWORD, endpoint=gcs.url)
            served.mistakes["key"] = {"key": f'{{"private_key": "{PASSWORD}"}}', "token": None}
            yield served

    def test_an_object_that_is_stored_with_gzip_encoding_loads_and_is_deleted(self, ws, served):
        def transcode(request):
            if request.path.endswith("a.csv") and request.command in ("GET", "HEAD"):
                answer = request.ask(request.command)
                if "gzip" not in request.headers.get("Accept-Encoding", ""):
                    del answer.headers["content-length"], answer.headers["etag"]
                answer.headers["content-encoding"] = "gzip"
                return answer
            return None

        served.put("a.csv", gzip.compress(b"id\n1\n"))
        with meddled(served) as server:
            server.meddle = transcode
            declare(ws, served, [], after="delete")
            ws.apply()
        assert (ws.values(), served.paths()) == ([1], [])

    def test_workload_identity_federation(self, ws, served, tmp_path, monkeypatch):
        grants, tokens = [httpx.Response(400, json={"error": "invalid_grant", "error_description": PASSWORD})], set()

        def exchange(request):
            tokens.add(request.headers.get("Authorization"))
            return grants[-1] if request.path == "/token" else None

        served.put("a.csv", b"id\n1\n")
        with meddled(served) as server:
            server.meddle = exchange
            (tmp_path / "oidc").write_text(PASSWORD)
            login = {"type": "external_account", "audience": "pool", "token_url": f"{server.url}/token"}
            login |= {"subject_token_type": "urn:ietf:params:oauth:token-type:jwt"}
            (tmp_path / "login").write_text(json.dumps(login | {"credential_source": {"file": f"{tmp_path}/oidc"}}))
            monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "login"))
            declare(ws, served, [], source={"token": None})
            refusal = ws.plan(status=1).out
            assert ("Google gave no token" in refusal, PASSWORD in refusal) == (True, False)
            grants.append(httpx.Response(200, json={"access_token": "granted", "expires_in": 3600}))
            assert (ws.apply().summary, tokens) == ({"add": 1}, {None, "Bearer granted"})


class TestAzure(InBucket):
    @pytest.fixture
    def served(self, azurite):
        (url, log), name = azurite, uuid.uuid4().hex
        with BlobServiceClient(url, credential={"account_name": "test", "account_key": AZURE_KEY}) as service:
            service.create_container(name)
        settings = {"endpoint": url, "account_key": AZURE_KEY}
        served = Bucket(
            name, AzureStore(name, account_name="test", client_options={"allow_http": True}, **settings), log
        )
        served.spec = {"type": "azure", "account": "test", "container": name, "path": "feed"} | settings
        served.mistakes = {
            "password": {"account_key": "d3Jvbmc="},
            "malformed": {"account_key": PASSWORD},
            "signature": {"account_key": None, "sas_token": f"sv=2020-08-04&sig={PASSWORD}"},
            "folder": {"container": "nowhere"},
        }
        return served

    @pytest.mark.parametrize("where", ["spec", "environment"])
    def test_a_sas_token_too_deletes_only_what_was_loaded(self, ws, served, monkeypatch, where):
        expiry = datetime.now(UTC) + timedelta(hours=1)
        token = generate_container_sas("test", served.name, AZURE_KEY, permission="rdl", expiry=expiry)
        served.spec["account_key"] = None
        if where == "spec":
            served.spec["sas_token"] = f"?{token}"
        else:
            monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", token)
        self.test_an_object_that_is_overwritten_at_the_last_instant_loads(ws, served, "delete")

    @pytest.mark.parametrize("variable", ["CONNECTION_STRING", "KEY"])
    def test_the_variables_of_azures_command_line_are_read(self, ws, served, monkeypatch, variable):
        text = f"AccountName=test;AccountKey={AZURE_KEY};BlobEndpoint={served.spec['endpoint']};"
        monkeypatch.setenv(f"AZURE_STORAGE_{variable}", AZURE_KEY if variable == "KEY" else text)
        served.put("a.csv", b"id\n1\n")
        unset = ["account_key"] if variable == "KEY" else ["account_key", "account", "endpoint"]
        declare(ws, served, [], source=dict.fromkeys(unset), after="delete")
        ws.apply()
        assert (ws.values(), served.paths()) == ([1], [])
