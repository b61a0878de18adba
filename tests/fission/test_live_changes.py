"""Which code runs as the packages, versions and aliases of a cluster change, and in which pod."""

import time

import pytest

from tests.fission.test_versions import alias, code, pinned, version
from tests.support.fission import (
    PYTHON,
    Fission,
    define_kinds,
    environment,
    function,
    package,
    runtime_image,
    trigger,
    with_triggers,
)
from tests.support.kubernetes import Namespace
from tests.support.services import BUSYBOX_IMAGE, needs
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    define_kinds()
    define_kinds(("FunctionVersion", "FunctionAlias"))
    with Namespace() as namespace:
        namespace.apply(environment("env", PYTHON, poolsize=0))
        folder = tmp_path_factory.mktemp("live")
        with Fission(folder, None, "--namespace", namespace.name, backend="process") as server:
            server.namespace = namespace
            yield server


def answers(server, path, text):
    eventually(lambda: server.request(path).text == text)


def test_a_package_that_follows_its_function_is_taken_and_one_alone_waits_for_a_new_sandbox(server):
    apply, spec = server.namespace.apply, function("late", idletimeout=600)
    for each in (package("late", code("one")), spec, trigger("late")):
        apply(each)
    answers(server, "/late", "one")
    spec["spec"]["package"]["packageref"]["resourceversion"] = "1"
    apply(spec)
    apply(trigger("seen", "late"))
    answers(server, "/seen", "one")
    apply(package("late", code("two")))
    answers(server, "/late", "two")

    brief = function("brief", code="late", idletimeout=1)
    for each in (brief, trigger("brief")):
        apply(each)
    answers(server, "/brief", "two")
    apply(package("late", code("three")))
    eventually(lambda: not server.sandboxes(f"brief@{server.namespace.name}"))
    answers(server, "/brief", "three")
    assert server.request("/late").text == "two"


def test_an_alias_follows_its_status_and_stops_with_its_version(server):
    namespace, words = server.namespace, ("one", "two", "live")
    for each in (
        *(package(word, code(word)) for word in words),
        *(function("f", code="live"), version(1, "one"), version(2, "two")),
        *(alias("prod", packageDigest="sha256:unknown"), pinned("prod", alias="prod")),
    ):
        namespace.apply(each)
    for number, word in enumerate(words[:2], 1):
        status = f'{{"status": {{"resolvedVersion": "f-v{number}"}}}}'
        patch = "--subresource=status", "--type=merge", f"--patch={status}"
        namespace.kubectl("patch", "functionaliases", "prod", *patch)
        answers(server, "/prod", word)
    namespace.kubectl("delete", "functionversions", "f-v2")
    eventually(lambda: server.request("/prod").status == 404)
    eventually(lambda: not server.sandboxes(f"f:f-v2@{namespace.name}"))


def test_a_status_is_not_written_just_after_a_first_call_or_an_update(server):
    def observed():
        status = namespace.get("functions", "twice").get("status", {})
        return [each["observedGeneration"] for each in status.get("conditions", ())]

    namespace, spec = server.namespace, function("twice")
    for each in (package("twice", code("one")), spec, trigger("twice")):
        namespace.apply(each)
    eventually(lambda: namespace.get("httptriggers", "twice").get("status"))
    began = time.monotonic()
    answers(server, "/twice", "one")
    eventually(lambda: observed() == [1])
    assert time.monotonic() - began > 3  # in which the CLI's update would meet no conflict
    spec["spec"]["idletimeout"] = 500
    began = time.monotonic()
    namespace.apply(spec)
    eventually(lambda: observed() == [2])
    assert time.monotonic() - began > 3


@needs("docker")
def test_a_sidecar_of_a_runtime_with_its_own_name_reads_the_function_s_code(tmp_path):
    mount = {"name": "userfunc", "mountPath": "/code"}
    sidecar = {"name": "agent", "image": BUSYBOX_IMAGE, "command": ["sleep", "999"]}
    probe = {"tcpSocket": {"port": "http-env"}, "periodSeconds": 1}
    listed = [{"name": "mine"}, {"name": "fetcher"}, sidecar | {"volumeMounts": [mount]}]
    runtime = {
        "container": {"name": "mine", "readinessProbe": probe},
        "podspec": {"containers": listed},
    }
    specs = with_triggers(
        environment("env", runtime_image(), runtime, poolsize=0, terminationGracePeriod=1),
        package("f", text := "def main(request): return 'one'"),
        function("f"),
    )
    with (
        Namespace(restricted=False) as namespace,
        Fission(tmp_path, specs, *namespace.flags, backend="kubernetes") as server,
    ):
        assert server.request("/f").status == 200
        [pod] = namespace.get("pods", "--selector=functionName=f")
        cat = "exec", pod["metadata"]["name"], "-cagent-sidecar", "--", "cat", "/code/deployarchive"
        eventually(lambda: namespace.kubectl(*cat, check=False) == text)
