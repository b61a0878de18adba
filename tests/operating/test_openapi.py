"""Calls every operation of the document on a real server, and checks each reply against it."""

import gzip
import json
import re
from pathlib import Path

import jsonschema
import openapi_spec_validator

import hotplate
from tests.operating.test_deploys import zipped
from tests.support.waiting import eventually

CODE = "def handler(request):\n    print('said')\n    return eval(request.text)"


class Checked:
    def __init__(self, server):
        self.server = server
        self.document = server.api("openapi.json")
        self.succeeded = set()

    def __call__(self, method, path, /, body=None, query=None, **parts):
        item = self.document["paths"][path]
        operation = item[method.lower()]
        declared = {
            each["name"] for owner in (item, operation) for each in owner.get("parameters", ())
        }
        assert {*(query or ()), *parts} <= declared
        pairs = "&".join(f"{name}={value}" for name, value in (query or {}).items())
        response = self.server.ask(method, f"{path[1:].format(**parts)}?{pairs}", body)
        described = operation["responses"].get(str(response.status))
        if response.status == 200:
            self.succeeded.add(f"{method} {path[1:]}")
        else:
            described = self.document["components"]["responses"]["Problem"]
        kind = response.headers.get_content_type()
        if kind == "application/gzip":
            return described["content"].keys() == {kind} and gzip.decompress(response.body)
        values = list(map(json.loads, response.body.splitlines()))
        if described:
            schema = described["content"][kind]["schema"] | {
                "components": self.document["components"]
            }
            for value in values:
                jsonschema.validate(value, schema, jsonschema.Draft202012Validator)
        return values[-1]


def routes_in_the_code():
    source = "".join(file.read_text() for file in Path(hotplate.__file__).parent.rglob("*.py"))
    return set(re.findall(r'"((?:GET|POST|PUT|DELETE) [a-z][\w./{}]*)": ', source))


def test_the_document_is_true(serve):
    server = serve({"unused": ""}, path=None, env={"HOTPLATE_SECRET_KEYS": "k"})
    ask = Checked(server)
    openapi_spec_validator.validate(ask.document)
    for version in "12":
        assert ask("POST", "/deploys", zipped({"f.py": f"{CODE} # {version}"}), {"entry": "f.py"})[
            "deployed"
        ]
    assert ask("POST", "/deploys", zipped({"f.py": f"{CODE}\n1 / 0"}))["error"]["output"]
    assert ask("POST", "/uploads/known", json.dumps({"files": ["0" * 64]})) == {"files": []}
    assert ask("POST", "/rollback", query={"name": "f"})["deployed"]
    assert ask("POST", "/deploys/{name}/rollback", query={"to": 2}, name="f")["deployed"]
    assert ask("POST", "/functions/{name}/restart", name="f") == {"function": "f"}
    assert ask("POST", "/invoke/{name}/{path}", b"[1]", name="f", path="x") == [1]
    for body in (b"b'\\xff'", b"'text'", b"1 / 0"):
        server.call("f", body, headers={"Prefer": "respond-async"})
    eventually(lambda: all(each["ended"] for each in server.api("background")))
    for job in ask("GET", "/background", query={"function": "f", "limit": 3}):
        ask("GET", "/background/{id}", id=job["id"])
        ask("POST", "/background/{id}/retry", id=job["id"])
        ask("DELETE", "/background/{id}", id=job["id"])
    for record in ask("GET", "/calls", query={"function": "f", "failed": "false", "limit": 9}):
        ask("GET", "/calls/{id}", id=record["id"])
    assert ask("GET", "/logs", query={"after": 0, "wait": 0})["logs"]
    eventually(lambda: ask("GET", "/overview", query={"function": "f"})["summary"]["calls"])
    assert ask("GET", "/overview/calls", query={"show": "errors", "window": "1h"})
    ask("PUT", "/secrets/{name}", b"value", name="s")
    assert ask("POST", "/secrets/encrypt")[0]["key"] == 1
    ask("POST", "/keys/{name}", b'{"functions": ["f"]}', name="k")
    assert ask("GET", "/backup", query={"built": "false"})
    for path in (
        "/openapi.json",
        "/status",
        "/functions",
        "/sandboxes",
        "/deploys",
        "/secrets",
        "/keys",
    ):
        assert ask("GET", path)
    for path, name in (("/secrets/{name}", "s"), ("/keys/{name}", "k"), ("/deploys/{name}", "f")):
        assert [ask("DELETE", path, name=name).get("status") for _ in "12"] == [None, 404]
    documented = {
        f"{method.upper()} {path[1:]}"
        for path, item in ask.document["paths"].items()
        for method in item.keys() - {"parameters"}
    }
    assert ask.succeeded == documented == routes_in_the_code() | {"POST invoke/{name}/{path}"}
