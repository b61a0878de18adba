"""Calls from a page on another origin, in Chromium, and the key `background`."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

import hotplate
from hotplate.model.web import CorsPolicy
from hotplate.web.cors import allows_origin
from tests.observing.test_dashboard import FLAGS
from tests.support.marks import needs_program
from tests.support.server import Server
from tests.support.waiting import eventually

KEY = "k" * 32
LATER = {"Prefer": "respond-async"}
FILES = {
    "hotplate.yaml": """
        defaults: {cors: "http://localhost:*"}
        functions:
          page: {handler: api.py, static: {/: public}, cors: false}
          api: {handler: api.py, auth: api_key, static: {/files/: public}}
          unused: {handler: api.py, auth: api_key}
          strict:
            handler: api.py
            cors: {origins: "http://localhost:*", methods: PUT, headers: X-Asked, expose: X-Told, credentials: true}
          elsewhere: {handler: api.py, cors: "https://app.example"}
          always: {handler: api.py, background: always}
          never: {handler: api.py, background: never}
    """,
    "api.py": """
        def handler(request):
            if request.path == "/fail":
                raise ValueError("on purpose")
            own = {"X-Told": "yes", "Access-Control-Allow-Origin": "https://own.example"}
            body = f"{request.method} {request.text}"
            return iter([body]) if request.path == "/stream" else body, 200, own
    """,
    "public/index.html": "<title>page</title>",
}
FETCH = """async ([url, options]) => {
  try {
    const reply = await fetch(url, options);
    return { status: reply.status, headers: Object.fromEntries(reply.headers), text: await reply.text() };
  } catch {
    return null;
  }
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("browsers"), {"HOTPLATE_API_KEYS": KEY}
    with Server(folder, FILES, "--max-request-size", "1Ki", env=env) as running:
        yield running


@pytest.fixture(scope="module")
def fetch(server):
    """Fetches from 127.0.0.1 in a page of localhost. It gives None if the browser refuses."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page()
        page.goto(f"http://localhost:{urlsplit(server.url).port}/fn/page")
        assert page.title() == "page"
        yield lambda path, **options: page.evaluate(FETCH, [server.url + path, options])


in_chromium = needs_program("chromium")


@in_chromium
@pytest.mark.parametrize("key", [{"X-API-Key": KEY}, {"Authorization": f"Bearer {KEY}"}])
def test_a_page_calls_a_function_that_needs_a_key(fetch, key):
    headers = key | {"Content-Type": "application/json"}
    for path in ("/fn/api", "/fn/api/stream"):
        reply = fetch(path, method="PATCH", headers=headers, body="{}")
        assert (reply["status"], reply["text"]) == (200, "PATCH {}")
        assert ("hotplate-id" in reply["headers"], "x-told" in reply["headers"]) == (True, False)
    assert fetch("/fn/api/files/", headers=key)["text"] == "<title>page</title>"


@in_chromium
def test_a_page_reads_hotplate_s_errors(server, fetch):
    def error(path, key=KEY, **options):
        reply = fetch(path, headers={"X-API-Key": key}, **options)
        return reply["status"], reply["headers"]["hotplate-error"]

    assert error("/fn/unused", "wrong") == (401, "unauthorized")
    assert server.sandboxes("unused") == []
    assert error("/fn/api/fail") == (500, "handler_error")
    assert error("/fn/api", method="POST", body="x" * 2000) == (413, "too_large")
    assert error(f"/fn/_calls/bg1-{'0' * 32}") == (404, "not_found")


@in_chromium
def test_a_page_follows_a_background_call_to_its_result(fetch):
    headers = {"X-API-Key": KEY}

    def address_once_ended(path):
        accepted = fetch(path, method="POST", headers=headers | LATER, body="later")
        assert accepted["status"] == 202
        address = accepted["headers"]["location"]
        eventually(lambda: fetch(address, headers=headers)["status"] == 200)
        return address

    address = address_once_ended("/fn/api")
    assert fetch(f"{address}/result", headers=headers)["text"] == "POST later"
    assert fetch(address, method="POST")["status"] == 405
    assert fetch(address, method="DELETE")["status"] == 409
    address = address_once_ended("/fn/api/fail")
    assert fetch(f"{address}/result")["headers"]["hotplate-error"] == "handler_error"
    assert '"cancelled"' in fetch(address, method="DELETE")["text"]


@in_chromium
def test_a_page_can_do_only_what_is_allowed(fetch):
    reply = fetch("/fn/strict", method="PUT", headers={"x-asked": "1"}, credentials="include")
    assert reply["headers"]["x-told"] == "yes"
    assert fetch("/fn/strict", method="DELETE") is None
    assert fetch("/fn/strict", headers={"X-Other": "1"}) is None
    assert fetch("/fn/never", credentials="include") is None
    assert fetch("/fn/elsewhere") is fetch("/fn/page/call") is None


def test_a_preflight_is_the_function_s_own_only_without_cors(server):
    headers = {"Origin": "https://other.example", "Access-Control-Request-Method": "PUT"}
    own = server.call("page", method="OPTIONS", headers=headers)
    assert (own.text, own.headers["Vary"]) == ("OPTIONS ", None)
    assert own.headers["Access-Control-Allow-Origin"] == "https://own.example"
    refused = server.call("strict", method="OPTIONS", headers=headers)
    assert (refused.error, "https://other.example" in refused.text) == ((403, "forbidden"), True)
    plain = server.call("strict", method="OPTIONS")
    assert (plain.text, plain.headers["Vary"]) == ("OPTIONS ", "Origin")
    assert "Access-Control-Allow-Origin" not in plain.headers


def test_a_wildcard_stands_only_for_subdomains_or_a_port():
    policy = CorsPolicy(("https://*.example.org", "http://localhost:*", "https://a.example"))
    allowed = ["https://a.b.example.org", "http://localhost", "http://localhost:5173"]
    others = [
        *("https://example.org", "https://aexample.org", "https://a.example.org.other.example"),
        *("http://a.example.org", "https://a.example.org:1", "http://localhost.example"),
        *("https://a-example", "https://*.example.org", "null", ""),
    ]
    assert [each for each in allowed + others if allows_origin(policy, each)] == allowed


def test_background_always_queues_every_request(server):
    accepted = server.call("always", b"later")
    assert accepted.status == 202
    eventually(
        lambda: server.request(f"{accepted.headers['Location']}/result").text == "POST later"
    )
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert server.call("always", headers=upgrade).error == (400, "bad_request")


def test_background_never_stores_no_request(server):
    reply = server.call("never", b"now", headers=LATER)
    assert (reply.status, reply.text, reply.headers["Preference-Applied"]) == (
        200,
        "POST now",
        None,
    )
    with pytest.raises(hotplate.CallError, match="background: never"):
        hotplate.Client(server.admin_url, server.token).submit("never")
    assert server.api("background?function=never") == []
