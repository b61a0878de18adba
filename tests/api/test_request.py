"""`hotplate.Request`, as a test makes it and as a handler imports it."""

import json
import time

import pytest

import hotplate
from tests.api.conftest import FILES
from tests.support.files import write_files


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
