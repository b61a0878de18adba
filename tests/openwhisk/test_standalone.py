"""The controller's routes, in front of our agents, which stand in for the runtimes' images."""

import base64
import json
import os
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.fission import zipped
from tests.support.marks import needs_node
from tests.support.openwhisk import Invoker
from tests.support.shipping import ROOT
from tests.support.waiting import eventually

MODULES = ROOT / ".venv/tools/node_modules"
ECHO = "def main(args): return args"


class Standalone(Invoker):
    def __init__(self, folder, *flags, env=()):
        flags += ("--memory-budget", "1Gi")
        variables = {"RUNTIMES_MANIFEST": "", "UV_OFFLINE": "1"}
        variables |= {"npm_config_registry": "http://127.0.0.1:1"} | dict(env)
        super().__init__(folder, None, *flags, backend="process", env=variables)

    @property
    def key(self):
        return (self.state / "openwhisk-key").read_text().strip()

    def rest(self, method, path, value=None):
        login = {"Authorization": f"Basic {base64.b64encode(self.key.encode()).decode()}"}
        body = None if value is None else json.dumps(value)
        return self.request(f"/api/v1/namespaces/_/{path}", body, method, login)

    def put(self, name, code, kind="python:default", main="main", annotations=(), **more):
        code = (
            base64.b64encode(zipped(code)).decode()
            if isinstance(code, dict)
            else textwrap.dedent(code)
        )
        noted = [{"key": key, "value": value} for key, value in dict(annotations).items()]
        document = {
            "exec": {"kind": kind, "code": code, "main": main},
            "annotations": noted,
            **more,
        }
        response = self.rest("PUT", f"actions/{name}?overwrite=true", document)
        assert response.status == 200, response.text
        return response.json()

    def invoke(self, name, value=None):
        return self.rest("POST", f"actions/{name}?blocking=true", value).json()


@pytest.fixture(scope="module")
def whisk(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("standalone")) as server:
        yield server


def outcome(record):
    return record["response"]["status"], record["response"]["result"]


def test_an_action_is_made_updated_listed_and_deleted(whisk):
    made = whisk.put(
        "pkg/made", ECHO, parameters=[{"key": "a", "value": 1}], limits={"memory": 128}
    )
    assert (made["namespace"], made["exec"]["kind"], made["exec"]["binary"]) == (
        "guest/pkg",
        "python:3.11",
        False,
    )
    assert {each["key"]: each["value"] for each in made["annotations"]} == {
        "provide-api-key": False,
        "exec": "python:3.11",
    }
    updated = whisk.rest(
        "PUT", "actions/pkg/made?overwrite=true", {"limits": {"timeout": 1000}}
    ).json()
    assert (updated["version"], updated["limits"]["memory"], updated["parameters"]) == (
        "0.0.2",
        128,
        made["parameters"],
    )
    assert "code" not in whisk.rest("GET", "actions/pkg/made?code=false").json()["exec"]
    assert [each["name"] for each in whisk.rest("GET", "actions/pkg/").json()] == ["made"]
    assert whisk.rest("GET", "actions/pkg/?count=true").json() == {"actions": 1}
    change = {
        "version": "2",
        "delAnnotations": ["provide-api-key", "a"],
        "annotations": [{"key": "a"}],
    }
    changed = whisk.rest("PUT", "actions/pkg/made?overwrite=1", change).json()
    assert (changed["version"], [each["key"] for each in changed["annotations"]]) == (
        "2.0.0",
        ["exec", "a"],
    )
    assert whisk.rest("DELETE", "actions/pkg/made").status == 200
    assert (
        whisk.rest("POST", "actions/pkg/made").json()["error"]
        == "The requested resource does not exist."
    )


@pytest.mark.parametrize(
    ("method", "path", "value", "status"),
    [
        ("PUT", "actions/a", {}, 400),
        ("PUT", "actions/a", {"exec": {"kind": "cobol:1", "code": ""}}, 400),
        (
            "PUT",
            "actions/a",
            {"exec": {"kind": "python:3", "code": ""}, "limits": {"memory": 1}},
            400,
        ),
        ("PUT", "actions/a%3Fb", {"exec": {"kind": "python:3", "code": ""}}, 400),
        ("PUT", "actions/a", {"exec": {"kind": "sequence", "components": []}}, 501),
        ("GET", "actions?limit=201", None, 400),
        ("GET", "actions?count=perhaps", None, 400),
        ("PUT", "actions/a", {"exec": {"kind": "python:3", "code": ""}, "version": "one"}, 400),
        (
            "PUT",
            "actions/a",
            {"exec": {"kind": "python:3", "code": ""}, "limits": {"memory": 1536}},
            400,
        ),
        ("PUT", "rules/a", {}, 501),
        ("GET", "activations/absent", None, 400),
        ("GET", f"activations/{'0' * 32}", None, 404),
        ("GET", "activations?count=true&docs=true", None, 400),
        ("GET", "activations?name=a%3Fb", None, 400),
        ("GET", "actions?skip=-1", None, 400),
        ("GET", "actions/a/b/c", None, 404),
    ],
)
def test_a_refusal_has_the_two_keys_that_clients_need(whisk, method, path, value, status):
    response = whisk.rest(method, path, value)
    assert (response.status, response.json().keys()) == (status, {"error", "code"})


def test_what_cannot_be_made_can_be_listed_as_wsk_list_needs(whisk):
    listed = [whisk.rest("GET", each).json() for each in ("packages", "triggers/", "rules?count=1")]
    assert listed == [[], [], {"rules": 0}]


def test_of_two_parameters_with_one_name_the_last_is_kept(whisk):
    given = [{"key": "a", "value": 1, "init": True}, {"key": "a", "value": 2}]
    assert whisk.put("twice", ECHO, parameters=given)["parameters"] == given[1:]
    assert whisk.invoke("twice")["response"]["result"] == {"a": 2}


def test_the_key_is_needed_and_there_is_no_open_way_in(whisk):
    assert whisk.request("/api/v1/namespaces").status == 401
    assert whisk.request("/invoke", b"{}").status == 501
    assert whisk.key not in whisk.log


def test_python_actions_follow_openwhisk_s_conventions(whisk):
    code = """
        import os, subprocess
        AT_INIT = os.environ["TOKEN"]
        def niam(args):
            print("printed")
            subprocess.run(["echo", "by a child"])
            return {"args": args, "token": AT_INIT, "name": os.environ["__OW_ACTION_NAME"]}
    """
    whisk.put(
        "plain",
        code,
        main="niam",
        parameters=[{"key": "TOKEN", "value": "t", "init": True}, {"key": "a", "value": 1}],
    )
    record = whisk.invoke("plain", {"b": 2})
    assert outcome(record) == (
        "success",
        {"args": {"a": 1, "b": 2}, "token": "t", "name": "/guest/plain"},
    )
    assert sorted(entry[31:] for entry in record["logs"]) == [
        "stdout: by a child",
        "stdout: printed",
    ]
    whisk.put(
        "zipped", {"__main__.py": "from helper import main", "helper.py": "def main(a): return [1]"}
    )
    assert whisk.invoke("zipped") == [1]
    for code, status, said in (
        ("def main(a): raise KeyError('k')", "application error", "'k'"),
        ("def main(a): return 1", "action developer error", "did not return a dictionary"),
        ("def main(:", "action developer error", "SyntaxError"),
        ("def main(a): exit(1)", "action developer error", "exited unexpectedly"),
        (
            "def main(a): return {'a': len(b'x' * 2**30)}",
            "action developer error",
            "exhausted its memory",
        ),
    ):
        whisk.put("failing", code)
        found, result = outcome(whisk.invoke("failing"))
        assert (found, said in result["error"]) == (status, True)


@needs_node
def test_node_actions_follow_openwhisk_s_conventions_and_keep_their_logs_apart(whisk):
    for code, main, expected in (
        ("function main() { gc() }", "main", ("success", {})),
        ("const main = () => ({a: '😀'[0]})", "main", ("success", {"a": "\ufffd"})),
        ("exports.go = async () => ({a: require('path').sep})", "go", ("success", {"a": "/"})),
        (
            {"lib.js": "exports.go = () => require('./data.json')", "data.json": '{"a": 1}'},
            "lib.go",
            ("success", {"a": 1}),
        ),
        (
            "const main = () => Promise.reject({a: 1})",
            "main",
            ("application error", {"error": {"a": 1}}),
        ),
        (
            "const main = () => { throw 'up' }",
            "main",
            ("action developer error", {"error": "An error has occurred: up"}),
        ),
    ):
        whisk.put("node", code, "nodejs:default", main)
        assert outcome(whisk.invoke("node")) == expected
    code = "const waiting = []; const main = ({n}) => new Promise((go) => waiting.push(go) == 3 && waiting.forEach((f) => f())).then(() => console.log(n))"
    whisk.put("crowd", code, "nodejs:20", limits={"concurrency": 3})
    with ThreadPoolExecutor(3) as callers:
        records = list(callers.map(lambda n: whisk.invoke("crowd", {"n": n}), range(3)))
    assert [[entry[31:] for entry in each["logs"]] for each in records] == [
        [f"stdout: {n}"] for n in range(3)
    ]


def test_a_background_activation_can_be_looked_up_even_after_a_restart(tmp_path):
    with Standalone(tmp_path) as whisk:
        key = whisk.key
        whisk.put("later", "import time\ndef main(a): return time.sleep(0.2) or a")
        accepted = whisk.rest("POST", "actions/later", {"a": 1})
        late = whisk.rest("POST", "actions/later?blocking=true&timeout=1")
        assert (accepted.status, late.status) == (202, 202)
    with Standalone(tmp_path) as whisk:
        path = f"activations/{accepted.json()['activationId']}"
        assert (whisk.key, whisk.rest("GET", f"{path}/result").json()["result"]) == (key, {"a": 1})
        assert whisk.invoke("later")["response"]["success"]
        eventually(
            lambda: (
                whisk.rest("GET", "activations?name=later&count=true").json() == {"activations": 3}
            )
        )
        assert [each["statusCode"] for each in whisk.rest("GET", "activations?limit=2").json()] == [
            0,
            0,
        ]
        assert whisk.rest("GET", "activations?upto=1&docs=true").json() == []


def test_a_web_action_gets_the_request_and_shapes_the_response(whisk):
    def call(path, body=None, **headers):
        return whisk.request(
            f"/api/v1/web/guest/default/{path}",
            body,
            headers={k.replace("_", "-"): v for k, v in headers.items()},
        )

    whisk.put("private", ECHO)
    whisk.put(
        "web",
        ECHO,
        annotations={"web-export": True, "final": True},
        parameters=[{"key": "fixed", "value": 1}, {"key": "open", "value": None}],
    )
    for name, secret in (("empty", ""), ("null", None)):
        whisk.put(name, ECHO, annotations={"web-export": True, "require-whisk-auth": secret})
    whisk.put(
        "raw",
        ECHO,
        annotations={"web-export": True, "raw-http": True, "require-whisk-auth": "word"},
    )
    seen = call("web.json/a/b?q=1", b"f=2", Content_Type="application/x-www-form-urlencoded").json()
    assert [seen[key] for key in ("__ow_method", "__ow_path", "q", "f", "fixed")] == [
        "post",
        "/a/b",
        "1",
        "2",
        1,
    ]
    seen = call(
        "raw.json?q=a%20b&bare", b"{}", Content_Type="application/json", X_Require_Whisk_Auth="word"
    ).json()
    assert (seen["__ow_query"], seen["__ow_body"]) == ("q=a+b&bare", "e30=")
    assert "content-length" not in seen["__ow_headers"]
    assert "x-openwhisk-activation-id" in call("web.html").headers  # of a result that is refused
    assert call("web.svg?svg=a").headers["Content-Type"] == "image/svg+xml"
    statuses = {
        "private": 404,
        "raw": 401,
        "web?fixed=2": 400,
        "web?__ow_user=a": 400,
        "web?open=2": 204,
        "empty": 401,
        "null": 401,
        "web.html": 400,
        "web.json?error=text": 400,
        "web.text": 404,
    }
    assert {path: call(path).status for path in statuses} == statuses

    def shaped(result):
        return call("web", json.dumps(result), Content_Type="application/json")

    picture = shaped(
        {
            "statusCode": 201,
            "headers": {"content-type": "image/png", "X-A": [1, "b"]},
            "body": "AAE=",
        }
    )
    assert (picture.status, picture.body, picture.headers.get_all("X-A")) == (
        201,
        b"\0\1",
        ["1", "b"],
    )
    assert picture.headers["Access-Control-Allow-Origin"] == "*"
    assert shaped({"body": "<p>"}).headers["Content-Type"] == "text/html; charset=UTF-8"
    for kind, body, expected in (
        ("application/json", "e30=", b"{}"),
        ("application/json", "[1]", b"[1]"),
        ("application/ld+json", [1], b"[1]"),
        ("text/plain", "e30=", b"e30="),
    ):
        assert shaped({"headers": {"Content-Type": kind}, "body": body}).body == expected
    assert shaped({"headers": {"Content-Type": "text/plain"}, "body": {}}).status == 400
    assert call("web.html?html=a&body=b").text == "b"
    assert call("web.text?error=why").text == "why"
    assert call("web.json", b'{"a": 1}', Content_Type="application/ld+json").json()["a"] == 1
    assert shaped({"error": {"statusCode": 418, "body": {"a": 1}}}).json() == {"a": 1}
    assert shaped({"headers": {"X": "a\r\nb: c"}}).status == 400


@needs_node
@pytest.mark.skipif(
    not (MODULES / "openwhisk").exists() and not os.environ.get("CI"),
    reason="this needs `make sdk`",
)
def test_npm_s_client_works(whisk):
    script = Path(__file__).with_name("client.cjs")
    done = subprocess.run(
        ["node", script, whisk.url, whisk.key],
        env=os.environ | {"NODE_PATH": str(MODULES), "NO_PROXY": "*"},
        capture_output=True,
        text=True,
        check=True,
    )
    seen = json.loads(done.stdout)
    assert "not supported" in seen.pop("triggers")
    assert seen.pop("logs")[0].endswith("stdout: hi")
    failed = [
        502,
        {"status": "application error", "success": False, "result": {"error": "no"}, "size": 14},
    ]
    assert seen == {
        "made": "0.0.1",
        "again": 409,
        "result": {"a": 1, "b": 2},
        "updated": "0.0.2",
        "failed": failed,
        "listed": True,
        "gone": 404,
    }
