"""`hotplate.Request`, as a test makes it and as a handler imports it."""

import json
import time
from pathlib import Path

import pytest

import hotplate
from tests.api.conftest import FILES
from tests.support.files import write_files

TYPED = """
    from hotplate import Request

    def handler(request: Request):
        import hotplate
        return [type(request) is Request, "Client" in dir(hotplate)]
"""


def test_a_request_has_defaults_for_everything():
    request = hotplate.Request()
    assert (request.method, request.path, request.body, request.text) == ("GET", "/", b"", "")
    assert (dict(request.query), dict(request.headers), request.raw_headers) == ({}, {}, [])
    assert request.deadline > time.time()
    assert request.id != hotplate.Request().id
    posted = hotplate.Request(method="POST", body=b"{}")
    assert (posted.method, posted.json()) == ("POST", {})
    with pytest.raises(json.JSONDecodeError):
        request.json()


def test_a_made_request_reads_as_a_delivered_one_does(server, tmp_path):
    parts = {
        "json": {"é": 1},
        "path": "a b/é?%41",
        "query": {"a&b": ["é", ""], "n": 1},
        "headers": [("X-A", "é: 1"), ("x-a", "2")],
    }
    module = {}
    exec((write_files(tmp_path, FILES) / "echo.py").read_text(), module)
    made = module["handler"](hotplate.Request(**parts))
    delivered = hotplate.Client(server.admin_url, server.token).call("echo", **parts).json()
    for added_by_http in ("host", "accept-encoding", "content-length"):
        del delivered["headers"][added_by_http]
    assert made == delivered


def test_a_line_break_cannot_become_another_header():
    with pytest.raises(ValueError, match="line break"):
        hotplate.Request(headers={"A": "b\nC:d"})


def test_a_handler_imports_it_with_no_hotplate_installed(serve):
    assert serve({"typed.py": TYPED}).call("typed").json() == [True, False]


def test_a_handler_that_has_hotplate_gets_the_class_of_its_request(serve):
    package = Path(hotplate.__file__).parent
    files = {
        f"hotplate/{name}": (package / name).read_bytes() for name in ("__init__.py", "moved.py")
    }
    config = "functions: {typed: {handler: 'typed.py:handler'}}"
    server = serve(files | {"typed.py": TYPED, "hotplate.yaml": config})
    assert server.call("typed").json() == [True, True]
