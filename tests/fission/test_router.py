"""The router, in front of our agents, which stand in for Fission's Python and Node.js images."""

import json
import shutil
import signal
import uuid
from collections import Counter

import pytest

from tests.support.fission import (
    NODE,
    PYTHON,
    Fission,
    environment,
    function,
    literal,
    newdeploy,
    package,
    resource,
    signed,
    trigger,
    with_triggers,
)
from tests.support.marks import needs_node
from tests.support.packages import repackaged, wheel
from tests.support.server import hotplate
from tests.support.waiting import eventually

ECHO = """
    import time
    from flask import current_app, request
    def main():
        current_app.logger.info("a call")
        return dict(url=request.full_path, method=request.method, body=request.get_data(as_text=True), headers=dict(request.headers))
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
        trigger("kept", "echo", keepPrefix=True),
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
    expected |= {"/users/1/a": 405} | dict.fromkeys(
        ["/", "/router-healthz", "/readyz", "/_version"], 200
    )
    assert {path: router.request(path).status for path in expected} == expected
    assert "the trigger dangling is not served: there is no Function default/dangling" in router.log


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


def test_the_usual_commands_work(router):
    assert json.loads(router.cli("invoke", "echo", "--data", "sent").out)["body"] == "sent"
    assert "echo" in router.cli("ps").out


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
    for given, status in ((token, 200), (token[:-4], 401), ("", 401)):
        assert server.request("/f", headers={"Authorization": f"Bearer {given}"}).status == status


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


def test_a_source_package_gets_its_requirements_beside_what_the_image_has(fission, tmp_path):
    made = [
        wheel(name, "1.0", f"NAME = {name!r}")
        for name in ("extra", "httplib2", "python_dateutil", "redis", "requests")
    ]
    wheels = repackaged("flask") | {f"wheels/{name}": data for name, data in made}
    source = {
        "requirements.txt": "Flask==0.1\nextra\n",
        "app.py": "import extra, redis\ndef go(): return [extra.NAME, redis.NAME]",
    }
    resources = with_triggers(
        environment("env", PYTHON),
        resource("Package", "f", spec={"source": literal(source), "buildcmd": "./build.sh"}),
        package("plain", "import requests\ndef main(): return requests.NAME"),
        function("f", entry="app.go"),
        function("plain"),
    )
    variables = {"UV_FIND_LINKS": str(tmp_path / "project/wheels"), "UV_OFFLINE": "1"}
    server = fission(resources, files=wheels, env=variables, python=False)
    assert (server.request("/f").json(), server.request("/plain").text) == (
        ["extra", "redis"],
        "requests",
    )
    assert "not acted on: Package spec.buildcmd" in server.log
    server.process.terminate()
    server.process.wait()
    shutil.rmtree(tmp_path / "project/wheels")  # so that what was installed has to be kept
    restarted = fission(resources, env=variables, python=False)
    assert restarted.request("/f").json() == ["extra", "redis"]


NODE_FUNCTIONS = {
    "promise": "module.exports = async ({request: r}) => ({status: 201, headers: {'X-A': 'b'}, body: [r.body, r.query, r.get('X-Fission-Function-Name')]})",
    "callback": "module.exports = (context, callback) => setImmediate(callback, 200, 'called back')",
    "direct": "module.exports = async (context) => { context.response.status(202).json({a: 1}) }",
    "module": "export default async () => ({status: 200, body: Buffer.from('bytes')})",
    "stream": "module.exports = () => ({status: 200, body: require('stream').Readable.from(['a', 'b'])})",
    "throws": "module.exports = async () => { throw new Error('oh dear') }",
    "named": {
        "lib.js": "exports.go = () => ({status: 200, body: require('fs').readFileSync('/secrets/default/s/k', 'utf8')})"
    },
    "found": {
        "a.js": "",
        "b.mjs": "export default () => ({status: 200, body: 'b'})",
        "package.json": '{"main": "b.mjs"}',
    },
}


@needs_node
def test_node_functions_are_called_as_fission_s_image_calls_them(fission):
    resources = [environment("env", NODE), resource("Secret", "s", stringData={"k": "hush"})]
    for name, code in NODE_FUNCTIONS.items():
        entry = "lib.go" if name == "named" else ""
        resources += package(name, code), function(name, entry=entry, secrets=[{"name": "s"}])
    server = fission(with_triggers(*resources))
    posted = server.request(
        "/promise?a=1&a=2", '{"x": 1}', headers={"Content-Type": "application/json"}
    )
    assert (posted.status, posted.headers["X-A"]) == (201, "b")
    assert posted.json() == [{"x": 1}, {"a": ["1", "2"]}, "promise"]
    assert (
        server.request("/promise", "{", headers={"Content-Type": "application/json"}).status == 400
    )
    replies = {name: server.request(f"/{name}") for name in list(NODE_FUNCTIONS)[1:]}
    assert {name: (each.status, each.text) for name, each in replies.items()} == {
        "callback": (200, "called back"),
        "direct": (202, '{"a":1}'),
        "module": (200, "bytes"),
        "stream": (200, "ab"),
        "throws": (500, "Internal server error"),
        "named": (200, "hush"),
        "found": (200, "b"),
    }
    assert "oh dear" in server.logs_of(replies["throws"])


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
