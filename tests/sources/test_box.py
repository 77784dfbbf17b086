import pytest

from tests.sources.conformance import SourceConformance, fill
from tests.sources.fake_api import Reply, in_place_of_the_vendor, listing_error
from tests.sources.fake_box import TOP, fake_box, fault


@pytest.fixture
def served():
    with fake_box() as box:
        yield box


class TestBox(SourceConformance):
    pass


def test_all_pages_are_listed_and_web_links_are_not_files(ws, served):
    served.page_size = 2
    served.add("web_link", TOP, "link.csv")
    fill(ws, served, 5)
    ws.apply()
    assert ws.values() == [0, 1, 2, 3, 4]


def test_a_page_that_keeps_failing_deletes_nothing(ws, served):
    served.page_size = 2
    fill(ws, served, 3, on_missing="delete")
    ws.apply()
    served.requests.clear()
    served.interrupt(lambda request: "marker" in request.query, fault(503, "unavailable"), times=99)
    assert "503" in listing_error(ws)
    assert (ws.values(), served.count("/items")) == ([0, 1, 2], 1 + 4)


def test_a_page_that_is_not_the_apis_is_not_an_empty_folder(ws, served):
    fill(ws, served)
    served.interrupt("/items", Reply(200, b"<html>Welcome to the hotel</html>"))
    assert "did not answer as its API does" in listing_error(ws)


def test_the_token_does_not_go_to_the_download_host(ws, served):
    fill(ws, served)
    ws.apply()
    assert [request.token for request in served.download_requests] == [""]


def test_one_token_serves_until_it_is_turned_down(ws, served):
    fill(ws, served, 6)
    served.interrupt("/content", served.tokens.clear)
    ws.apply()
    assert (len(ws.values()), served.count("/token")) == (6, 2)


def test_a_token_that_has_run_out_is_not_sent(ws, served):
    served.token_seconds = 0
    fill(ws, served)
    ws.apply()
    tokens = [request.token for request in served.requests if request.token]
    assert len(set(tokens)) == len(tokens) > 1


def test_a_wrong_secret_is_sent_once(ws, served):
    fill(ws, served, source=served.mistakes["password"])
    assert "refused the credentials: invalid_client" in listing_error(ws)
    assert len(served.requests) == 1


def test_it_can_act_as_a_user(ws, served):
    del served.spec["enterprise_id"]
    fill(ws, served)
    assert "either enterprise_id or user_id" in ws.run("validate", status=1).err
    fill(ws, served, source={"user_id": "8"})
    assert ws.apply().actions == [("add", "0.csv")]


@pytest.mark.parametrize(("ending", "status"), [("/content", 202), ("/content", 429), ("/items", 429), ("/token", 429)])
def test_it_tries_again_when_told_to(ws, served, ending, status):
    fill(ws, served)
    served.interrupt(ending, Reply(status, headers={"Retry-After": 0}), times=2)
    ws.apply()
    assert ws.values() == [0]


def test_a_long_retry_after_is_neither_waited_for_nor_ignored(ws, served):
    fill(ws, served)
    served.interrupt("/items", fault(429, "rate_limit_exceeded", {"Retry-After": 3600}))
    assert "429" in listing_error(ws)
    assert served.count("/items") == 1


@pytest.mark.parametrize(("after", "method"), [("delete", "DELETE"), ({"move_to": "done"}, "PUT")])
def test_a_version_that_arrives_at_the_last_moment_is_not_removed(ws, served, after, method):
    fill(ws, served, after=after)
    served.interrupt(lambda request: request.method == method, lambda: served.put("0.csv", b"id\n5\n"))
    ws.apply(status=None)
    assert (ws.values(), served.paths()) == ([0], ["0.csv"])


@pytest.mark.parametrize("move_to", ["../old/csv", "/old/csv"])
def test_files_can_be_moved_out_of_the_folder(ws, served, move_to):
    fill(ws, served, 3, after={"move_to": move_to})
    ws.apply()
    assert served.paths("0") == ["old/csv/0.csv", "old/csv/1.csv", "old/csv/2.csv"]


def test_a_move_minds_that_names_have_no_case(ws, served):
    served.put("DONE/0.CSV", b"id\n9\n")
    fill(ws, served, files="*.csv", after={"move_to": "done"})
    ws.apply()
    assert served.paths() == ["DONE/0.1.csv", "DONE/0.CSV"]


@pytest.mark.parametrize("subject", ["enterprise", "user"])
def test_init(ws, served, monkeypatch, subject):
    in_place_of_the_vendor(monkeypatch, served)
    monkeypatch.delenv("BOX_USER_ID", raising=False)
    for name in ("client_id", "client_secret"):
        monkeypatch.setenv(f"BOX_{name.upper()}", served.spec[name])
    monkeypatch.setenv(f"BOX_{subject.upper()}_ID", "8" if subject == "user" else served.spec["enterprise_id"])
    served.put("a.csv", b"id\n1\n")
    assert "that of a folder" in ws.run("init", "https://app.box.com/file/123", status=1).err
    ws.run("init", f"https://acme.app.box.com/folder/{served.spec['folder_id']}?s=x")
    assert (ws.apply().actions, served.requests[0].form["box_subject_type"]) == ([("add", "a.csv")], subject)
    assert served.spec["client_secret"] not in (ws.folder / "specs/main.yaml").read_text()
