"""The router, in front of our agents, which stand in for Fission's Python and Node.js images."""

import json
import signal
import uuid
from collections import Counter

import jwt
import pytest

from hotplate.fronts.fission.router import requests
from tests.support.fission import (
    PYTHON,
    Fission,
    environment,
    function,
    newdeploy,
    package,
    resource,
    signed,
    trigger,
    with_triggers,
)
from tests.support.server import hotplate
from tests.support.waiting import eventually

ECHO = """
    import time
    from flask import current_app, request
    def main():
        current_app.logger.info("a call")
        return dict(url=request.full_path, method=request.method, body=request.get_data(as_text=True), headers=dict(request.headers))
    def shared():
        return "", {"Access-Control-Allow-Origin": "*"}
    def ticks():
        def forever(ticks=int(request.args["ticks"])):
            for _ in range(ticks):
                yield "tick"
                time.sleep(0.1)
            time.sleep(60)
        return forever()
    def files():
        paths = ["/secrets/default/db/password", "/configs/own/place/colour", "/userfunc/deployarchive/data.txt"]
        print(open(paths[0]).read())
        return [open(path).read() for path in paths]
"""
CORS = {
    "allowOrigins": ["https://a.test"],
    "exposeHeaders": ["X-A"],
    "allowCredentials": True,
    "maxAge": "10m",
}
WEIGHTS = {"type": "function-weights", "functionweights": {"echo": 3, "other": 1, "files": 0}}
HELLO = "def main(): return 'hello'"


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    files = {
        "secrets": [{"name": "db"}],
        "configmaps": [{"name": "look", "mountPath": "own/place"}],
    }
    resources = [
        environment("env", PYTHON),
        environment("go", "ghcr.io/fission/go-env"),
        package("echo", {"main.py": ECHO, "data.txt": "beside"}),
        package("broken", "def main(:"),
        resource("Secret", "db", data={"password": "aHVudGVyMjI="}),
        resource("ConfigMap", "look", data={"colour": "blue"}),
        resource("MessageQueueTrigger", "queue"),
        *with_triggers(
            function("echo", versioning={"mode": "auto"}),
            function("other", code="echo", versioning={"mode": "auto"}),
            function("files", code="echo", entry="files", **files),
            function("stuck", code="echo", entry="ticks", functionTimeout=1),
            function("quiet", code="echo", entry="ticks", streaming={"idleTimeoutSeconds": 1}),
            function(
                "long",
                code="echo",
                entry="ticks",
                streaming={"maxDurationSeconds": 1, "idleTimeoutSeconds": 3},
            ),
            function("lacking", code="echo", secrets=[{"name": "absent"}]),
            function("broken"),
            function("compiled", "go", "echo"),
        ),
        trigger("whole", "echo", relativeurl="/users/{id}/{rest:.*}", methods=[], method="PUT"),
        trigger("kept", "echo", keepPrefix=True, ingressconfig={"host": "*"}),
        trigger("hosted", "other", prefix="/echo", host="other.test"),
        trigger("cors", "echo", corsConfig=CORS),
        trigger("canary", functionref=WEIGHTS),
        trigger("dangling"),
    ]
    old = {"FISSION_INTERNAL_AUTH_SECRET_OLD": "earlier"}
    with Fission(tmp_path_factory.mktemp("router"), resources, master="master", env=old) as server:
        yield server


def failure(response):
    document = response.json()
    assert response.headers["X-Fission-Component"] == document["component"]
    assert response.headers["X-Fission-Request-ID"] == document["requestId"]
    return response.status, document["component"], document["reason"]


@pytest.mark.parametrize(
    ("method", "target", "seen"),
    [
        ("GET", "/echo", "/?"),
        ("POST", "/echo/a%20b?x=1", "/a b?x=1"),
        ("GET", "/%65cho/a", "/a?"),
        ("GET", "/kept/a", "/kept/a?"),
        ("PUT", "/users/7/a/b?x=1", "/?x=1"),
    ],
)
def test_the_function_sees_the_path_that_its_trigger_leaves(router, method, target, seen):
    reply = router.request(target, b"data", method).json()
    assert (reply["url"], reply["method"], reply["body"]) == (seen, method, "data")


def test_the_function_is_told_of_itself_and_its_caller_by_the_router_alone(router):
    forged = {
        "X-Fission-Function-Name": "x",
        "X-Fission-Params-Admin": "x",
        "X-Forwarded-For": "10.0.0.1",
    }
    response = router.request(
        "/users/a%0Ab/c/d?e", method="PUT", headers=forged | {"Host": "site.test"}
    )
    headers, request_id = response.json()["headers"], response.headers["X-Fission-Request-ID"]
    assert uuid.UUID(request_id).version == 4
    expected = {
        "X-Fission-Function-Name": "echo",
        "X-Fission-Function-Namespace": "default",
        "X-Fission-Params-Id": "a%0Ab",
        "X-Fission-Params-Rest": "c/d",
        "X-Fission-Params-Admin": None,
        "X-Fission-Full-Url": "/users/a%0Ab/c/d?e",
        "X-Fission-Request-Id": request_id,
        "X-Forwarded-For": "10.0.0.1, 127.0.0.1",
        "X-Forwarded-Host": "site.test",
        "Forwarded": "host=site.test;",
    }
    assert {name: headers.get(name) for name in expected} == expected
    for given, is_kept in (("mine-1", True), ("a b", False), ("x" * 193, False)):
        echoed = router.request("/echo", headers={"X-Fission-Request-ID": given}).headers
        assert (echoed["X-Fission-Request-ID"] == given) is is_kept
    assert "a call" in router.logs_of(response)


def test_what_has_no_route_is_404_and_a_wrong_method_is_405(router):
    expected = dict.fromkeys(["/echoes", "/dangling", "/fission-function/echo", "/auth/login"], 404)
    expected |= {"/users/1/a": 405, "/echo/%zz": 400} | dict.fromkeys(
        ["/", "/router-healthz", "/readyz", "/_version"], 200
    )
    assert {path: router.request(path).status for path in expected} == expected
    assert "the trigger dangling is not served: there is no Function default/dangling" in router.log


def test_every_reply_has_the_security_headers_once(router):
    preflight = {"Origin": "https://a.test", "Access-Control-Request-Method": "POST"}
    paths = ("/", "/_version", "/readyz", "/absent", "/users/1/a", "/echo", "/cors", "/lacking")
    replies = [
        *map(router.request, paths),
        *(router.request(each, method="OPTIONS", headers=preflight) for each in ("/", "/cors")),
        *(router.internal(f"/fission-function/{name}") for name in ("echo", "absent")),
        *(router.request(path, url=router.internal_url) for path in ("/healthz", "/unsigned")),
    ]
    for each in replies:
        found = [each.headers.get_all(name) for name in ("X-Content-Type-Options", "Vary")]
        assert found == [["nosniff"], ["Origin"]], each


@pytest.mark.parametrize(
    ("raw", "prefix", "rest"),
    [
        ("/a/b%2Fc", "/a", "/b/c"),
        ("/%61/%ff%3F%25", "/a", "/%FF%3F%25"),
        ("/a/b", "/a/", "/b"),
        ("/1/b%2Fc", "/{id}", "/1/b%2Fc"),
        ("/1/b|%2F", "/{id}", "/1/b%7C/"),
    ],
)
def test_a_prefix_is_cut_from_the_decoded_path(raw, prefix, rest):
    assert requests.without_prefix(raw, prefix) == rest


def test_hosts_and_weights_choose_the_function(router):
    def who(path, **more):
        return router.request(path, **more).json()["headers"]["X-Fission-Function-Name"]

    assert who("/echo", headers={"Host": "other.test"}) == "other"
    drawn = Counter(who("/canary") for _ in range(300))
    assert drawn.keys() == {"echo", "other"}
    assert drawn["echo"] > drawn["other"]


def test_cors_admits_only_the_listed_origins(router):
    def ask(origin, method):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        response = router.request("/cors", method=method, headers=headers)
        given = {
            name[15:]: value
            for name, value in response.headers.items()
            if name.startswith("Access-Control-")
        }
        return response.status, given

    always = {"Allow-Origin": "https://a.test", "Allow-Credentials": "true"}
    assert ask("https://a.test", "OPTIONS") == (
        204,
        always | {"Allow-Methods": "GET, POST", "Max-Age": "600"},
    )
    assert ask("https://a.test", "GET") == (200, always | {"Expose-Headers": "X-A"})
    assert (ask("https://b.test", "OPTIONS"), ask("https://b.test", "GET")) == (
        (403, {}),
        (200, {}),
    )


def test_the_internal_port_calls_functions_by_name_for_those_who_sign(router):
    for name in ("echo", "default/echo"):
        reply = router.internal(f"/fission-function/{name}/a?b=c", b"data", "PATCH").json()
        assert (reply["url"], reply["body"]) == ("/a?b=c", "data")
    miss = router.internal("/fission-function/absent")
    assert (miss.status, miss.headers["X-Fission-Route-Miss"]) == (404, "1")

    def status(headers):
        return router.request(target, b"x", headers=headers, url=router.internal_url).status

    target = "/fission-function/echo"
    assert status(signed("earlier", "router-internal", "POST", target, b"x")) == 200
    wrong = [
        {},
        signed("guess", "router-internal", "POST", target, b"x"),
        signed("master", "executor", "POST", target, b"x"),
        signed("master", "router-internal", "POST", target, b"y"),
        signed("master", "router-internal", "POST", target, b"x", now=1_700_000_000),
    ]
    assert set(map(status, wrong)) == {401}


def test_the_tests_signer_gives_the_contract_s_vector():
    headers = signed("example-master", "executor", "POST", "/v2/tapServices", b"[]", 1700000030)
    assert (
        headers["X-Fission-Auth-Signature"]
        == "2778dc7f248c48688ab7fc01ddde7313c5ac4842df5c1980200a6232864095cf"
    )


def test_secrets_configmaps_and_code_are_at_their_paths_and_secrets_stay_out_of_logs(router):
    response = router.request("/files")
    assert response.json() == ["hunter22", "blue", "beside"]
    assert router.logs_of(response) == "[secret]\n"
    assert "hunter22" not in router.log


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("lacking", "no Secret default/absent"),
        ("broken", "SyntaxError"),
        ("compiled", "--backend docker"),
    ],
)
def test_a_function_that_cannot_run_says_why(router, name, said):
    response = router.request(f"/{name}")
    assert failure(response) == (500, "executor", "specialization_failed")
    assert said in response.json()["message"]


def test_timeouts_are_told_apart_and_counted(router):
    assert failure(router.request("/stuck?ticks=0")) == (504, "timeout", "function_timeout")
    assert failure(router.request("/quiet?ticks=0")) == (504, "timeout", "stream_idle")
    assert failure(router.request("/long?ticks=0")) == (504, "timeout", "stream_max_duration")
    with router.open("/quiet?ticks=20") as stream:  # which goes on for longer than it may be silent
        assert stream.read(80) == b"tick" * 20
    metrics = router.admin("/metrics").text
    labels = 'code="504",function_name="stuck",function_namespace="default",function_version="",method="GET",path="/stuck"'
    for line in (
        f"fission_function_calls_total{{{labels}}} 1.0",
        f"fission_function_errors_total{{{labels}}} 1.0",
        f"fission_function_overhead_seconds_count{{{labels}}} 1.0",
        'fission_function_cold_starts_total{function_name="stuck",function_namespace="default"} 1.0',
        'fission_invocation_failures_total{component="timeout",reason="stream_idle"} 1.0',
        'http_requests_total{code="504",method="GET",path="/stuck"} 1.0',
        "fission_router_routes 15.0",
    ):
        assert line in metrics


def test_what_is_not_acted_on_is_listed_once(router):
    assert router.log.count("not acted on: Function spec.versioning (echo, other)") == 1
    assert router.log.count("not acted on: MessageQueueTrigger (queue)") == 1
    assert "ingressconfig" not in router.log


def test_the_usual_commands_work(router):
    assert json.loads(router.cli("invoke", "echo", "--data", "sent").out)["body"] == "sent"
    assert "echo" in router.cli("ps").out


@pytest.mark.filterwarnings("ignore::UserWarning:jwt")
def test_log_in_guards_the_public_port(fission):
    variables = {"AUTH_USERNAME": "me", "AUTH_PASSWORD": "pw", "JWT_SIGNING_KEY": "short"}
    server = fission(
        with_triggers(environment("env", PYTHON), package("f", HELLO), function("f")), env=variables
    )

    def log_in(password):
        return server.request("/auth/login", json.dumps({"username": "me", "password": password}))

    token = log_in("pw").json()["accesstoken"]
    assert (log_in("no").status, log_in(1).status, server.request("/readyz").status) == (
        401,
        400,
        200,
    )
    assert server.request("/auth/login").status == 405
    assert server.request("/auth/login", "{}").status == 401
    assert server.request("/f", headers={"Authorization": token}).status == 401
    own = jwt.encode({"aud": "any", "sub": 1}, "short", "HS512")
    expired = jwt.encode({"exp": 1}, "short")
    for given, status in ((token, 200), (token[:-4], 401), ("", 401), (own, 200), (expired, 401)):
        assert server.request("/f", headers={"Authorization": f"Bearer {given}"}).status == status


def test_an_encoded_path_a_pattern_for_everything_and_a_function_s_own_cors(fission):
    resources = [
        *(environment("env", PYTHON), package("echo", {"main.py": ECHO}), function("echo")),
        function("shared", code="echo", entry="shared"),
        trigger("a", "echo", relativeurl="/item/{id}"),
        trigger("b", "shared", relativeurl="/closed", corsConfig={"allowOrigins": []}),
        trigger("c", "shared", relativeurl="/{rest:.*}"),
    ]
    server = fission(resources, env={"USE_ENCODED_PATH": "true"})
    assert server.request("/item/a%2Fb").json()["headers"]["X-Fission-Params-Id"] == "a%2Fb"
    assert server.request("/item/a|b?|").json()["headers"]["X-Fission-Full-Url"] == "/item/a%7Cb?|"
    replies = [*map(server.request, ("/", "/auth/login", "/%69tem/a", "/closed"))]
    replies.append(server.internal("/fission-function/shared"))
    allowed = [(each.status, each.headers["Access-Control-Allow-Origin"]) for each in replies]
    assert allowed == [(200, "*")] * 3 + [(200, None)] * 2


def test_a_time_trigger_calls_its_function_and_follows_its_spec(fission):
    code = """
        from flask import request as r
        def main():
            print("called", r.method, r.full_path, r.headers["X-Fission-Timer-Name"])
            return iter(["in ", "pieces"])
    """

    def specs(**more):
        spec = {"cron": "@every 1s", "functionref": {"type": "name", "name": "f"}}
        timers = {"tick": more, "bad": {"cron": "often"}, "lost": {"functionref": {"name": "g"}}}
        timers["split"] = {"functionref": {"type": "function-weights"}}
        own = (resource("TimeTrigger", name, spec=spec | each) for name, each in timers.items())
        return [environment("env", PYTHON), package("f", code), function("f"), *own]

    server = fission(specs())
    eventually(lambda: "called POST /? tick" in server.log)
    server.rewrite(specs(cron="* * * * * ?", method="put", subpath="/a?b=c"))
    eventually(lambda: "called PUT /a?b=c tick" in server.log)
    before = server.log.count("called POST")
    eventually(lambda: server.log.count("called PUT") > 2)
    assert server.log.count("called POST") == before
    assert "the time trigger bad is not served: 'often' needs five fields" in server.log
    assert "the time trigger split is not served: its functionref needs a name" in server.log
    assert "the time trigger lost failed: there is no Function default/g" in server.log


def test_a_folder_is_followed_and_a_mistake_in_it_changes_nothing(fission):
    def specs(colour, *more):
        return with_triggers(
            environment("env", PYTHON),
            {"kind": "ArchiveUploadSpec", "name": "a", "include": ["f.py"]},
            resource("Package", "f", spec={"deployment": {"url": "archive://a"}}),
            *([resource("ConfigMap", "c", data={"k": colour})] if colour else []),
            *(function(name, code="f", configmaps=[{"name": "c"}]) for name in ("f", *more)),
        )

    def becomes(text):
        def has_changed():
            response = server.request("/f")
            assert response.status == 200
            return response.text == text

        eventually(has_changed)

    code = "def main(): return '%s ' + open('/configs/default/c/k').read()"
    server = fission(specs("blue"), files={"f.py": code % "one"})
    becomes("one blue")
    (server.project / "new").write_text(code % "two")
    (server.project / "new").rename(server.project / "f.py")
    becomes("two blue")
    server.rewrite(specs("red", "g"))
    becomes("two red")
    sandbox = server.request("/f").sandbox
    assert eventually(lambda: server.request("/g").status == 200)
    server.rewrite([{"kind": "Function"}])
    eventually(lambda: "not reloaded" in server.log)
    server.rewrite(specs(None))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.request("/g").status == 404)
    assert server.request("/f").sandbox == sandbox


def test_ports_can_be_turned_off_and_a_blank_secret_stops_start_up(fission, tmp_path, monkeypatch):
    resources = with_triggers(environment("env", PYTHON), package("f", HELLO), function("f"))
    server = fission(resources, "--port", "off")
    assert (server.url, server.internal("/fission-function/f").text) == ("", "hello")
    monkeypatch.setenv("FISSION_INTERNAL_AUTH_SECRET", " ")
    result = hotplate("fission", server.project, "--state-dir", tmp_path / "other")
    assert (result.returncode, "is blank" in result.err) == (1, True)


def test_a_running_newdeploy_function_outlasts_an_update_that_cannot_be_used(fission):
    def specs(code, **more):
        spec = function("f", strategy=newdeploy(1), **more)
        return with_triggers(environment("env", PYTHON), package("f", code), spec)

    server = fission(specs(HELLO))
    assert server.request("/f").text == "hello"
    for broken, said in (
        (specs(HELLO, secrets=[{"name": "absent"}]), "runs on as it was"),
        (specs("def main(:"), "keeps its last revision"),
    ):
        server.rewrite(broken)
        eventually(lambda said=said: said in server.log)
        assert server.request("/f").text == "hello"
    server.rewrite(specs("def main(): return 'mended'"))
    eventually(lambda: server.request("/f").text == "mended")
