"""The executor types and the executor's API, on each backend, with a runtime of the contract's."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from hotplate.fronts.fission.functions.scaling import LEASE_MARGIN, scaling_of
from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.settings import FissionSettings
from tests.support.fission import (
    Fission,
    environment,
    function,
    image_for,
    newdeploy,
    package,
    resource,
    trigger,
    with_triggers,
)
from tests.support.kubernetes import Namespace
from tests.support.services import BUSYBOX_IMAGE, needs, on
from tests.support.waiting import TIMEOUT, eventually

CODE = """
    import os, threading, time, urllib.request, uuid
    ME, TOGETHER = uuid.uuid4().hex, threading.Barrier(3)
    def main(request): return ME
    def slow(request): return time.sleep(0.3) or ME
    def meet(request): return [TOGETHER.wait(30), ME][1]
    def burn(request): return sum(range(3_000_000)) and ME
    def crash(request): os._exit(3) if request.path == "/now" else request.reply(200, ME)
    def about(request):
        return dict(load=LOAD, env=dict(os.environ), secret=open("/secrets/default/db/password").read())
    def socket(request):
        request.wfile.write(b"HTTP/1.1 101 Switching Protocols\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n")
        request.wfile.write(request.rfile.readline().upper())
    def report(request): return urllib.request.urlopen("http://127.0.0.1:8000/wsevent/start").status
"""
DB = [{"name": "db"}]
FROM_SECRET = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}
POOLED = {
    "about": {"entry": "main.about", "secrets": DB},
    "capped": {"entry": "main.slow", "concurrency": 2},
    "shared": {"entry": "main.meet", "requestsPerPod": 3},
    "once": {"onceOnly": True},
    "kept": {"entry": "main.slow", "retainPods": 1, "idletimeout": 1},
    "crash": {"entry": "main.crash"},
    "socket": {"entry": "main.socket"},
    "report": {"entry": "main.report"},
    "lent": {"concurrency": 2},
    "leaked": {"concurrency": 1, "functionTimeout": 1},
    "tapped": {"idletimeout": 2},
    "grown": {"concurrency": 2, "requestsPerPod": 5},
    "zero": {"strategy": newdeploy(), "idletimeout": 1},
    "least": {
        "strategy": newdeploy(1, 2),
        "idletimeout": 0,
        "entry": "main.about",
        "secrets": DB,
        "env": [FROM_SECRET, {"name": "A", "value": "own"}],
    },
}
FUNCTIONS = {name: function(name, code="code", **spec) for name, spec in POOLED.items()}


@pytest.fixture(
    scope="module", params=[on("process"), on("docker"), on("kubernetes", marks=[needs("docker")])]
)
def server(request, tmp_path_factory):
    backend, image = request.param, image_for(request.param)
    variables = {"container": {"env": [{"name": "A", "value": "shared"}]}}
    resources = with_triggers(
        environment(
            "env",
            image,
            variables,
            resources={"limits": {"memory": "96Mi"}},
            terminationGracePeriod=1,
        ),
        environment("first", image, version=1, terminationGracePeriod=1),
        resource("Secret", "db", stringData={"password": "hunter22"}),
        package("code", {"main.py": CODE}),
        package("single", "def main(request): return __loader__ or LOAD"),
        package("broken", "def main(:"),
        function("single", "first"),
        function("broken"),
        *FUNCTIONS.values(),
    )
    flags = ("--function-memory", "96Mi")
    if backend != "process":
        resources += container_function()
    if backend != "kubernetes":
        with Fission(
            tmp_path_factory.mktemp(backend), resources, *flags, master="m", backend=backend
        ) as server:
            yield server
        return
    for each in resources:
        each["metadata"]["namespace"] = "default"  # in the specs alone
    with (
        Namespace(restricted=False) as namespace,
        Fission(
            tmp_path_factory.mktemp(backend),
            resources,
            *namespace.flags,
            "--hold-for=1h",
            master="m",
            backend=backend,
        ) as server,
    ):
        server.namespace = namespace
        yield server


def container_function():
    script = "mkdir /www && echo $password $(cat /secrets/at/password) > /www/index.html && exec httpd -f -p $(PORT_NUMBER) -h /www"
    container = {
        "name": "box",
        "image": BUSYBOX_IMAGE,
        "command": ["sh", "-c"],
        "args": [script],
        "env": [{"name": "PORT_NUMBER", "value": "80"}],
        "ports": [{"containerPort": 80}],
    }
    podspec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    strategy = {"ExecutorType": "container", "MaxScale": 1}
    return [
        function(
            "box", strategy=strategy, podspec=podspec, secrets=[{"name": "db", "mountPath": "at"}]
        ),
        trigger("box"),
    ]


def at_once(server, path, count):
    with ThreadPoolExecutor(count) as callers:
        responses = list(callers.map(server.request, [path] * count))
    assert {each.status for each in responses} == {200}
    return {each.text for each in responses}


def test_a_function_is_loaded_into_a_server_that_the_pool_had_running(server):
    eventually(lambda: all(pool["ready"] for pool in server.api("status")["pools"]))
    response = server.request("/about")
    about = response.json()
    assert (response.headers["Hotplate-Start"], about["secret"], about["env"]["A"]) == (
        "pool",
        "hunter22",
        "shared",
    )
    assert about["load"]["FunctionMetadata"]["name"] == "about"
    assert (about["load"]["filepath"], about["load"]["envVersion"]) == (
        "/userfunc/deployarchive",
        3,
    )
    assert server.sandboxes("about")[0]["memory"] == 96 * 2**20
    assert {pool["environment"]: pool["size"] for pool in server.api("status")["pools"]} == {
        "env": 1,
        "first": 3,
    }
    assert server.request("/single").json() == {}


@pytest.mark.thorough("docker", "kubernetes")
def test_calls_queue_at_the_cap_and_share_a_sandbox_as_far_as_allowed(server):
    assert len(at_once(server, "/capped", 8)) <= 2
    assert len(at_once(server, "/shared", 3)) == 1
    assert len({server.request("/once").text for _ in range(2)}) == 2


@pytest.mark.thorough("docker", "kubernetes")
def test_idle_sandboxes_go_but_for_those_retained(server):
    eventually(lambda: len(at_once(server, "/kept", 4)) > 1)
    [kept] = eventually(
        lambda: len(left := server.serving("kept")) == 1 and left[0]["idle"] > 2 and left
    )
    assert server.request("/kept").sandbox == kept["id"]


def test_the_load_routes_are_never_reached(server):
    for path in ("/v2/specialize", "/specialize/", "//V2/%73pecialize", "/a/../v2/specialize;x"):
        assert server.request(f"/crash{path}", b"{}").status == 404
    assert server.internal("/fission-function/crash/v2/specialize", b"{}").status == 404
    assert server.request("/crash/a/specialize").status == 200


def test_a_runtime_that_ends_is_never_called_unloaded(server):
    first, crashed = server.request("/crash").text, server.request("/crash/now")
    assert (crashed.status, crashed.json()["reason"]) == (500, "function_error")
    after = server.request("/crash")
    assert (after.status, after.text != first) == (200, True)


def test_a_syntax_error_gives_one_error_with_the_runtime_s_output(server):
    response = server.request("/broken")
    assert (response.status, response.json()["reason"]) == (500, "specialization_failed")
    assert "SyntaxError" in response.json()["message"]
    refused = server.executor(
        "getServiceForFunction",
        function("broken") | {"metadata": {"name": "broken", "namespace": "default"}},
    )
    assert (refused.status, "def main(:" in refused.text) == (500, True)


def test_a_websocket_is_relayed_and_its_reports_are_answered(server):
    address = urlsplit(server.url)
    with (
        socket.create_connection((address.hostname, address.port), 30) as connection,
        connection.makefile("rb") as reader,
    ):
        connection.sendall(
            b"GET /socket HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        assert b" 101 " in reader.readline()
        while reader.readline().strip():
            pass
        connection.sendall(b"hello\n")
        assert reader.readline() == b"HELLO\n"
    if server.backend != "process":  # which shares this machine's ports
        assert server.request("/report").json() == 200


def test_newdeploy_keeps_its_minimum_with_the_function_s_own_variables(server):
    [sandbox] = eventually(lambda: server.serving("least"))
    response = server.request("/least")
    variables = response.json()["env"]
    assert (response.sandbox, variables["A"], variables["PASSWORD"]) == (
        sandbox["id"],
        "own",
        "hunter22",
    )


def test_a_container_function_runs_its_image_with_its_secrets(server):
    if server.backend == "process":
        pytest.skip("it needs containers")
    assert server.request("/box").text == "hunter22 hunter22\n"


def test_an_address_holds_a_slot_until_it_is_released(server):
    lent = FUNCTIONS["lent"]
    first, second = server.address_of(lent), server.address_of(lent)
    assert server.running("lent") == 2
    assert server.untap(lent, "192.0.2.1:8888").status == 200
    assert server.running("lent") == 2
    assert server.at(first).text != server.at(second).text
    for address in (first, first, second):
        assert server.untap(lent, address).status == 200
    assert server.running("lent") == 0
    assert server.address_of(lent) in (first, second)


@pytest.mark.parametrize("pause", [False, True], ids=["at once", "later"])
def test_an_untap_that_is_lost_does_not_swallow_the_next(fission, pause):
    lent = function("lent", code="code", functionTimeout=3600)
    server = fission(
        [environment("env", image_for("process")), package("code", {"main.py": CODE}), lent]
    )
    address = server.address_of(lent)
    assert server.at(address).status == 200
    eventually(lambda: not pause or server.serving("lent")[0]["idle"] > LEASE_MARGIN + 0.5)
    assert (server.address_of(lent), server.running("lent")) == (address, 1)
    server.untap(lent, address)
    eventually(lambda: server.running("lent") == 0, 0 if pause else TIMEOUT)


def test_a_variable_cannot_hold_a_binary_secret_but_a_file_can(fission):
    def taking(name, **spec):
        return function(name, code="code", strategy=newdeploy(), **spec)

    reference = {"name": "bin", "key": "k"}
    server = fission(
        with_triggers(
            environment("env", image_for("process"), poolsize=0),
            package("code", {"main.py": CODE}),
            resource("Secret", "bin", data={"k": "/2Fi"}),
            resource("ConfigMap", "bin", binaryData={"k": "/2Fi"}),
            taking("one", env=[{"name": "A", "valueFrom": {"secretKeyRef": reference}}]),
            taking("all", envFrom=[{"secretRef": {"name": "bin"}}]),
            taking("map", env=[{"name": "A", "valueFrom": {"configMapKeyRef": reference}}]),
            taking("maps", envFrom=[{"configMapRef": {"name": "bin"}}]),
            taking("file", secrets=[{"name": "bin"}]),
        )
    )
    for name, kind in (("one", "Secret"), ("all", "Secret"), ("map", "ConfigMap")):
        assert f"the key k of the {kind} bin is not text" in server.request(f"/{name}").text
    assert [server.request(path).status for path in ("/file", "/maps")] == [200, 200]


@pytest.mark.thorough("docker", "kubernetes")
def test_an_address_that_is_never_released_expires(server):
    leaked = FUNCTIONS["leaked"]
    assert server.address_of(leaked) == server.address_of(leaked)
    with ThreadPoolExecutor(3) as routers:
        answers = list(
            routers.map(lambda _: server.executor("getServiceForFunction", leaked), range(3))
        )
    assert 429 in {each.status for each in answers} <= {200, 429}


@pytest.mark.thorough("docker", "kubernetes")
def test_taps_count_as_use(server):
    tapped = FUNCTIONS["tapped"]
    server.untap(tapped, address := server.address_of(tapped))
    until = time.monotonic() + 4
    eventually(lambda: server.tap(tapped, address).status != 200 or time.monotonic() > until)
    assert server.serving("tapped")
    eventually(
        lambda: server.tap(tapped, "192.0.2.1:8888").status == 404 and not server.serving("tapped")
    )


@pytest.mark.thorough("docker", "kubernetes")
def test_more_capacity_is_always_a_new_sandbox_up_to_the_cap(server):
    grown = FUNCTIONS["grown"]
    first = server.address_of(grown)
    second = server.executor("ensureCapacity", {"function": grown, "observedBusyEndpoints": 1}).text
    assert server.at(first).text != server.at(second).text
    assert server.executor("ensureCapacity", {"function": grown}).status == 429
    assert server.executor("ensureCapacity", {"function": FUNCTIONS["zero"]}).status == 400


def test_an_address_outlives_scaling_to_zero(server):
    zero = FUNCTIONS["zero"]
    before = server.at(address := server.address_of(zero)).text
    assert (server.tap(zero, address).status, server.untap(zero, address).status) == (200, 400)
    eventually(lambda: not server.sandboxes("zero"))
    if server.backend == "kubernetes":
        eventually(lambda: not server.namespace.pods("zero"))
    after = server.at(address)
    assert (after.status, after.text != before, server.address_of(zero)) == (200, True, address)


@pytest.mark.thorough("docker", "kubernetes")
def test_a_posted_function_is_acted_on_and_bad_requests_are_refused(server):
    assert server.at(server.address_of(function("unheard", code="code"))).status == 200
    assert (
        server.executor("getServiceForFunction", function("gone", strategy=newdeploy())).status
        == 404
    )
    assert server.executor("getServiceForFunction", [1]).status == 400
    unsigned = server.request("/v2/tapServices", b"[]", url=server.executor_url)
    assert (unsigned.status, unsigned.body) == (401, b"")
    assert server.request("/readyz", url=server.executor_url).status == 200


def test_a_cpu_target_is_read_from_a_metric_as_the_cli_writes_it():
    target = {"type": "Utilization", "averageUtilization": 50}
    metrics = [
        {"type": "Pods"},
        {"type": "Resource", "resource": {"name": "cpu", "target": target}},
    ]
    posted = function("f", strategy=newdeploy(hpaMetrics=metrics))
    spec = reading.read_resource(schema.Function, posted, "default", []).spec
    amounts = schema.Resources(requests={"cpu": "50m"})
    assert scaling_of(spec, amounts, FissionSettings(1)).target_cpu == 50


def test_outside_a_cluster_the_cpu_target_is_our_own(fission):
    busy = function(
        "busy",
        code="code",
        entry="main.burn",
        strategy=newdeploy(1, 2, TargetCPUPercent=50),
        resources={"requests": {"cpu": "50m"}},
    )
    server = fission(
        with_triggers(
            environment("env", image_for("process"), poolsize=0),
            package("code", {"main.py": CODE}),
            busy,
        )
    )
    seen = set()
    eventually(lambda: seen.add(server.request("/busy").text) or len(seen) == 2)
    assert len(server.serving("busy")) == 2


@pytest.mark.parametrize(
    ("podspec", "said"),
    [
        ({"hostNetwork": True}, "may not have hostNetwork"),
        ({"volumes": [{"name": "a", "hostPath": {"path": "/"}}]}, "may not have hostPath"),
        (
            {
                "containers": [
                    {"name": "side", "securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}
                ]
            },
            "SYS_ADMIN",
        ),
        ({"containers": [{"name": "env", "env": [{"name": "A", "value": "2"}]}]}, "A twice"),
        ({"containers": "no"}, "shape of a pod"),
    ],
)
def test_an_overlay_that_fission_would_refuse_is_refused(fission, podspec, said):
    runtime = {"container": {"env": [{"name": "A", "value": "1"}]}, "podspec": podspec}
    server = fission(
        with_triggers(
            environment("env", image_for("process"), runtime), package("f", "x"), function("f")
        )
    )
    assert said in server.request("/f").json()["message"]
