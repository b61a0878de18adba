"""Resources that come live from a cluster, and the objects that Fission's router reads there."""

import asyncio
import base64
import contextlib
import hashlib
import http.client
import json
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

import pytest

from hotplate.agent.handshake import derive
from hotplate.artifacts.archives import pack
from hotplate.backends.containers.agent_link import AgentLink
from hotplate.backends.containers.layout import AGENT_PORT
from tests.support.docker import docker
from tests.support.fission import (
    Fission,
    define_kinds,
    environment,
    function,
    newdeploy,
    package,
    resource,
    runtime_image,
    trigger,
)
from tests.support.images import Repository
from tests.support.kubernetes import Namespace, agent_image
from tests.support.services import BUSYBOX_IMAGE, needs
from tests.support.shipping import install, own_image
from tests.support.waiting import TIMEOUT, eventually

pytestmark = [needs("kubernetes"), needs("docker")]

CODE = """
    import glob, socket
    def main(request): return ["%s", socket.gethostname(), *(open(f).read() for f in glob.glob("/secrets/*/*/*"))]
"""


def runtime(name="env", **more):
    return environment(name, runtime_image(), terminationGracePeriod=1, **more)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    define_kinds()
    with Namespace(restricted=False) as namespace, Namespace(restricted=False) as other:
        namespace.kubectl("create", "serviceaccount", "fission-fetcher")
        code = package("code", CODE % "one")
        code["spec"]["buildcmd"] = "./build.sh"
        for each in (
            runtime(builder={"command": "build"}),
            code,
            resource("TimeTrigger", "nightly"),
        ):
            namespace.apply(each)
        variables = {"FISSION_RESOURCE_NAMESPACES": f"{namespace.name},{other.name}"}
        flags = ("--namespace", namespace.name, "--agent-image", agent_image())
        flags += ("--hold-for", "1h")  # so that no lapse stands in for a deletion
        with Fission(
            tmp_path_factory.mktemp("live"), None, *flags, env=variables, backend="kubernetes"
        ) as server:
            server.namespace, server.other = namespace, other
            yield server


def add(server, spec, namespace=None):
    """Returns it as the router would post it."""
    name, namespace = spec["metadata"]["name"], namespace or server.namespace
    namespace.apply(spec)
    namespace.apply(trigger(name))
    eventually(lambda: server.request(f"/{name}").status != 404)
    return namespace.get("functions", name)


def labelled(server, kind, selector):
    found = server.namespace.get(kind, f"--selector={selector}")
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


def endpoints(server, name):
    slices = labelled(
        server, "endpointslices", f"fission.io/managed-by=fission,functionName={name}"
    )
    return [
        f"{end['addresses'][0]}:{each['ports'][0]['port']}"
        for each in slices
        for end in each["endpoints"] or ()
        if end["conditions"]["ready"]
    ]


def conditions(server, kind, name):
    found = server.namespace.get(kind, name).get("status", {}).get("conditions", ())
    return {each["type"]: (each["status"], each["reason"]) for each in found}


def becomes(server, name, condition):
    def has_changed():
        response = server.request(f"/{name}")
        assert response.status == 200, response.text
        return condition(response.json()) and response.json()

    return eventually(has_changed)


def test_a_pod_is_found_through_its_slice_and_leaves_it_well_before_it_is_deleted(cluster):
    generic = eventually(
        lambda: labelled(cluster, "pods", "executorType=poolmgr,managed=true,environmentName=env")
    )
    assert generic[0]["metadata"]["name"].startswith("poolmgr-env-")
    account = [
        generic[0]["spec"][key] for key in ("serviceAccount", "automountServiceAccountToken")
    ]
    assert account == ["fission-fetcher", False]
    posted = add(cluster, function("sliced", code="code", idletimeout=0, functionTimeout=3))
    uid = posted["metadata"]["uid"]
    [address] = eventually(lambda: endpoints(cluster, "sliced"))
    assert (cluster.address_of(posted), cluster.untap(posted, address).status) == (address, 200)
    assert cluster.tap(posted, address).status == 200
    [pod] = labelled(
        cluster, "pods", f"functionUid={uid},managed=false,fission.io/function-generation=1"
    )

    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as caller:

        def answers():
            caller.request("GET", "/")
            return json.load(caller.getresponse())[1] == pod["metadata"]["name"]

        assert answers()
        eventually(lambda: not endpoints(cluster, "sliced"))
        until = time.monotonic() + 6  # past its timeout, because it still has a caller
        eventually(lambda: not answers() or time.monotonic() > until)
        assert labelled(cluster, "pods", f"functionUid={uid},!fission.io/served")
    eventually(lambda: not labelled(cluster, "pods", f"functionUid={uid}"))

    service = cluster.namespace.get(
        "service", f"fn-sliced-{hashlib.sha256(uid.encode()).hexdigest()[:8]}"
    )
    assert service["spec"]["clusterIP"] == "None"
    eventually(
        lambda: conditions(cluster, "functions", "sliced") == {"Ready": ("True", "Available")}
    )
    eventually(
        lambda: (
            conditions(cluster, "httptriggers", "sliced").get("RouteAdmitted")
            == ("True", "RouteAdmitted")
        )
    )
    cluster.namespace.kubectl("delete", "functions", "sliced")
    eventually(lambda: not labelled(cluster, "services", f"functionUid={uid}"))
    eventually(
        lambda: (
            conditions(cluster, "httptriggers", "sliced")["Ready"] == ("False", "FunctionNotFound")
        )
    )
    assert cluster.executor("getServiceForFunction", posted).status == 404
    assert "not acted on: TimeTrigger" in cluster.log
    assert "spec.build" not in cluster.log


def test_each_kind_of_change_has_its_effect_and_fails_no_call(cluster):
    namespace = cluster.namespace
    for each in (
        runtime("own"),
        package("changing", CODE % "one"),
        resource("Secret", "s", stringData={"k": "aaaa"}),
    ):
        namespace.apply(each)
    spec = function("changing", "own", secrets=[{"name": "s"}], functionTimeout=5)
    add(cluster, spec)
    eventually(lambda: cluster.request("/changing").status == 200)
    first = cluster.request("/changing").json()[1]
    namespace.apply(package("changing", CODE % "two"))
    code, pod, _ = cluster.request("/changing").json()
    assert code == ("one" if pod == first else "two")  # only a running pod keeps its code
    spec["spec"]["package"]["packageref"]["resourceversion"] = "2"
    namespace.apply(spec)
    becomes(cluster, "changing", lambda reply: reply[0] == "two")
    namespace.apply(resource("Secret", "s", stringData={"k": "bbbb"}))
    _, pod, _ = becomes(cluster, "changing", lambda reply: reply[2] == "bbbb")
    namespace.apply(runtime("own", poolsize=0))
    eventually(lambda: not labelled(cluster, "deployments", "environmentName=own"))
    assert cluster.request("/changing").json()[1] == pod
    namespace.apply(runtime("own", poolsize=0, resources={"limits": {"memory": "128Mi"}}))
    becomes(cluster, "changing", lambda reply: reply[1] != pod)
    spec["spec"]["InvokeStrategy"]["ExecutionStrategy"] = newdeploy(1, 1)
    namespace.apply(spec)
    _, pod, _ = becomes(
        cluster, "changing", lambda reply: reply[1].startswith("newdeploy-changing-")
    )
    namespace.apply(resource("Secret", "s", stringData={"k": "cccc"}))
    becomes(cluster, "changing", lambda reply: reply[2] == "cccc")
    eventually(lambda: len(labelled(cluster, "deployments", "functionName=changing")) == 1)
    namespace.kubectl("delete", "environments", "own")
    namespace.kubectl("delete", "functions", "changing")
    eventually(lambda: not labelled(cluster, "deployments,services,hpa", "functionName=changing"))


def test_newdeploy_is_a_deployment_a_service_and_an_autoscaler(cluster):
    podspec = {
        "containers": [
            {"name": "shaped", "env": [{"name": "A", "value": "1"}]},
            {"name": "side", "image": BUSYBOX_IMAGE, "command": ["sleep", "999"]},
        ],
        "tolerations": [{"key": "a", "operator": "Exists"}],
    }
    amounts = {"requests": {"cpu": "10m", "memory": "32Mi"}}
    cluster.namespace.apply(
        environment(
            "shaped",
            runtime_image(),
            {"podspec": podspec},
            poolsize=0,
            resources=amounts,
            terminationGracePeriod=1,
        )
    )
    memory = {
        "type": "Resource",
        "resource": {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 70}},
    }
    strategy = newdeploy(
        1,
        3,
        TargetCPUPercent=50,
        hpaMetrics=[memory],
        hpaBehavior={"scaleDown": {"stabilizationWindowSeconds": 7}},
    )
    spec = function(
        "scaled",
        "shaped",
        "code",
        strategy=strategy,
        resources={"requests": {"cpu": "20m", "memory": "0"}},
    )
    add(cluster, spec)
    [group] = labelled(
        cluster, "deployments", "executorType=newdeploy,functionName=scaled,environmentName=shaped"
    )
    pod = group["spec"]["template"]["spec"]
    assert [each["resources"] for each in pod["containers"]] == [
        {"requests": {"cpu": "20m", "memory": "32Mi"}},
        {},
    ]
    assert pod["tolerations"] == podspec["tolerations"]

    def autoscaler():
        return next((each["spec"] for each in labelled(cluster, "hpa", "functionName=scaled")), {})

    desired = eventually(autoscaler)
    assert [each["containerResource"]["name"] for each in desired["metrics"]] == ["cpu", "memory"]
    assert (
        desired["maxReplicas"],
        desired["behavior"]["scaleDown"]["stabilizationWindowSeconds"],
    ) == (3, 7)
    first = cluster.request("/scaled").json()[1]
    cluster.namespace.kubectl("scale", "deployment", group["metadata"]["name"], "--replicas=2")
    becomes(cluster, "scaled", lambda reply: reply[1] != first)
    assert {
        cluster.at(each).status for each in eventually(lambda: endpoints(cluster, "scaled"))
    } == {200}
    spec["spec"]["InvokeStrategy"]["ExecutionStrategy"] |= {"MaxScale": 4, "hpaMetrics": []}
    cluster.namespace.apply(spec)
    eventually(lambda: autoscaler().get("maxReplicas") == 4)
    assert len(autoscaler()["metrics"]) == 1
    becomes(cluster, "scaled", lambda reply: reply[1] == first)


def test_a_function_runs_in_its_own_namespace_once_it_is_built(cluster):
    unbuilt = resource("Package", "far", spec={"source": {"literal": "eA=="}})
    for each in (runtime(poolsize=0), unbuilt):
        cluster.other.apply(each)
    add(cluster, function("far"), cluster.other)
    eventually(lambda: "its status is pending" in cluster.request("/far").text)
    cluster.other.apply(package("far", CODE % "built"))
    eventually(lambda: cluster.request("/far").status == 200)
    _, pod = cluster.internal(f"/fission-function/{cluster.other.name}/far").json()
    assert (
        cluster.other.get("pods", pod)["metadata"]["labels"]["functionNamespace"]
        == cluster.other.name
    )


def test_a_function_from_fission_s_executor_can_be_deleted(cluster):
    spec = function("inherited", code="code")
    spec["metadata"]["finalizers"] = ["fission.io/function-cleanup"]
    add(cluster, spec)
    cluster.namespace.kubectl("delete", "functions", "inherited", f"--timeout={TIMEOUT}s")


def test_a_private_image_is_looked_up_with_its_pull_secret(cluster):
    repository = Repository("fission-private", private=True)
    login = {"auths": {repository.host: {"auth": repository.auth}}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(login))
        docker("pull", runtime_image())
        docker("tag", runtime_image(), f"{repository.name}:1")
        docker("--config", folder, "push", f"{repository.name}:1")
    data = {".dockerconfigjson": json.dumps(login)}
    for each in (
        resource("Secret", "login", type="kubernetes.io/dockerconfigjson", stringData=data),
        environment("private", f"{repository.name}:1", imagepullsecret="login", poolsize=0),
    ):
        cluster.namespace.apply(each)
    add(cluster, function("private", "private", "code"))
    becomes(cluster, "private", lambda reply: reply[0] == "one")


def test_a_pod_that_a_lost_server_had_claimed_runs_nothing_and_is_replaced(cluster, tmp_path):
    namespace = cluster.namespace
    namespace.apply(runtime("contested"))
    eventually(
        lambda: [
            each
            for each in cluster.api("sandboxes")
            if (each["environment"].partition("@")[0], each["state"]) == ("contested", "generic")
        ]
    )
    [pod] = labelled(cluster, "pods", "environmentName=contested")
    key = base64.b64decode(namespace.get("secret", "hotplate-key")["data"]["key"]).decode()
    secret = derive(key, pod["metadata"]["uid"])
    link = AgentLink(pod["status"]["podIP"], AGENT_PORT, secret, direct=True)
    empty = contextlib.nullcontext(pack(tmp_path / "empty.tar", {}))
    asyncio.run(link.unpack(empty, "/userfunc", claim="another server's"))
    add(cluster, function("contested", "contested", "code"))
    _, winner = becomes(cluster, "contested", lambda reply: reply[0] == "one")
    assert winner != pod["metadata"]["name"]
    eventually(lambda: not namespace.kubectl("get", "pods", pod["metadata"]["name"], check=False))


def test_the_chart_has_the_rights_it_needs_and_a_new_server_adopts_the_pods():
    def call():
        with contextlib.suppress(OSError), urlopen(f"http://{address}/f", timeout=20) as reply:
            return json.load(reply)

    def spelled_out(**more):
        # Nodes know the registry by its address on loopback, where the server's pod cannot ask it.
        return runtime(runtime={"container": {"command": ["python3", "/app/server.py"]}}, **more)

    define_kinds()
    with Namespace(restricted=False) as namespace:
        for each in (spelled_out(), package("f", CODE % "one"), function("f"), trigger("f")):
            namespace.apply(each)
        address = install(namespace, {"image": own_image(), "mode": "fission"})
        first = eventually(call)
        eventually(lambda: namespace.get("services", "--selector=functionName=f"))
        eventually(lambda: "status" in namespace.get("functions", "f"))
        namespace.kubectl(
            "delete", "pods", "--selector=app.kubernetes.io/name=hotplate,!executorType"
        )
        assert eventually(call) == first
        namespace.apply(spelled_out(resources={"limits": {"memory": "128Mi"}}))
        eventually(lambda: not namespace.get("pods", "--selector=fission.io/served"))
