"""Functions call each other at HOTPLATE_BASE_URL."""

import pytest

from hotplate.engine.base_url import BaseUrl, parse_base_url
from tests.support.marks import needs_program
from tests.support.server import Server
from tests.support.services import CONTAINER_BACKENDS, on

FILES = {
    "hotplate.yaml": """
        functions:
          hello: {}
          caller: {}
          own: {command: [printenv, HOTPLATE_BASE_URL], env: {HOTPLATE_BASE_URL: mine}}
          command: {command: [printenv, HOTPLATE_BASE_URL]}
          fixed: {command: [python3, caller.py], port: 8000}
    """,
    "hello.py": "def handler(request): return 'hello'",
    "caller.py": """
        import os, urllib.request, wsgiref.simple_server

        def handler(request):
            return urllib.request.urlopen(os.environ["HOTPLATE_BASE_URL"] + "/fn/hello").read()

        def app(environ, start_response):
            start_response("200 OK", [])
            return [handler(None)]

        if __name__ == "__main__":
            wsgiref.simple_server.make_server("", 8000, app).serve_forever()
    """,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("base-url"), FILES) as running:
        yield running


def test_a_function_calls_another(server):
    assert server.call("caller").text == "hello"
    assert [server.call(name).text.strip() for name in ("command", "own")] == [server.url, "mine"]


@needs_program("slirp4netns")
def test_a_server_with_a_network_of_its_own_calls_another(server):
    assert server.call("fixed").text == "hello"


@pytest.mark.parametrize("backend", [on(each) for each in CONTAINER_BACKENDS])
def test_a_container_calls_another(serve, backend):
    assert serve(FILES, "--host", "0.0.0.0", backend=backend).call("caller").text == "hello"


@pytest.mark.parametrize("url", ["https://functions.example/"])
@pytest.mark.thorough("example")
def test_the_flag_overrides_it_and_no_revision_changes(tmp_path, url):
    def revisions():
        return [each["revision"] for each in server.api("functions")]

    with Server(tmp_path, FILES) as server:
        before = revisions()
    with Server(tmp_path, {}, "--base-url", url) as server:
        assert (server.call("command").text, revisions()) == ("https://functions.example\n", before)


@pytest.mark.parametrize(
    ("url", "is_loopback", "own_address", "expected"),
    [
        ("http://127.0.0.1:80", True, "172.18.0.1", None),
        ("http://127.0.0.1:80", False, "127.0.0.1", None),
        ("http://127.0.0.1:80", False, "172.18.0.1", "http://172.18.0.1:80"),
        ("https://[::1]:80", False, "fd00::1", "https://[fd00::1]:80"),
        ("http://192.0.2.1:80", False, "172.18.0.1", "http://192.0.2.1:80"),
    ],
)
def test_a_container_is_given_only_an_address_that_it_can_reach(
    url, is_loopback, own_address, expected
):
    assert BaseUrl.of_port(url, is_loopback=is_loopback).seen_from(own_address) == expected


@pytest.mark.parametrize("text", ["host:80", "ftp://a", "http://", "http://a:x", "http://a/?b"])
def test_a_flag_that_is_no_base_url_is_refused(text):
    with pytest.raises(ValueError, match=r"write it like|Port"):
        parse_base_url(text)
