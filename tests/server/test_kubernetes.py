"""What is true of Kubernetes alone. See test_containers.py for the rest."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from tests.support.cable import Cable
from tests.support.kubernetes import Namespace, kubeconfig, pod_of
from tests.support.server import Server, hotplate
from tests.support.services import BUSYBOX_IMAGE, needs
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")

CODE = """
import os, socket, time
running = 0
def handler(request):
    return [socket.gethostname(), eval(request.text or "0")]
def alone():
    global running
    running += 1
    time.sleep(0.01)
    running -= 1
    return running == 0
"""
UPPER = f"image: {BUSYBOX_IMAGE}, args: [tr, a-z, A-Z]"
NO_POOL = "environments: {python: {pool_size: 0}}\n"


@pytest.fixture
def namespace():
    with Namespace() as made:
        yield made


@pytest.fixture
def replica(tmp_path_factory, namespace):
    """Starts servers that share a namespace and nothing else."""
    with contextlib.ExitStack() as stack:

        def start(config, *flags, code=CODE, **more):
            files, folder = (
                {"hotplate.yaml": config, "f.py": code},
                tmp_path_factory.mktemp("replica"),
            )
            # Unless a test says otherwise, no hold lapses in time to stand in for a quicker path.
            flags = (*namespace.flags, "--hold-for", "1h", *flags)
            server = Server(folder, files, *flags, backend="kubernetes", **more)
            return stack.enter_context(server)

        yield start


def pod_serving(server, name="f"):
    response = server.call(name)
    assert response.status == 200, response.text
    return response.json()[0]


def stop(server, how=signal.SIGTERM):
    server.process.send_signal(how)
    server.process.wait()


def pooled(server):
    return server.api("status")["pools"][0]["ready"]


def test_a_pooled_pod_is_taken_replaced_and_knows_only_its_own_secrets(
    replica, namespace, tmp_path
):
    namespace.apply(
        {"kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "hunter2"}}
    )
    affinity = {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]
        }
    }
    given = {
        "affinity": affinity,
        "containers": [{"name": "function", "securityContext": {"runAsUser": 7}}],
    }
    (tmp_path / "pod.yaml").write_text(json.dumps({"spec": given}))
    config = """
        environments: {python: {pool_size: 1}}
        functions:
          f: {secrets: {TOKEN: {from_kubernetes: {name: db, key: password}}}}
          g: {handler: f.py, secrets: {TOKEN: {from_kubernetes: {name: db, key: absent}}}}
    """
    server = replica(config, "--pod-template", tmp_path / "pod.yaml")
    eventually(lambda: pooled(server))
    asked = b"[os.environ['TOKEN'], os.getuid(), os.path.exists('/.hotplate/key'), os.path.exists('/run/secrets')]"
    response = server.call("f", asked)
    assert (response.headers["Hotplate-Start"], response.json()[1]) == (
        "pool",
        ["hunter2", 7, False, False],
    )
    pod = namespace.pods("f")[response.json()[0]]
    assert (pod["spec"]["affinity"], pod["spec"]["enableServiceLinks"]) == (affinity, False)
    assert "hunter2" not in namespace.kubectl("get", "all", "--output=json")
    eventually(lambda: pooled(server))
    assert "the Secret db has no key absent" in server.call("g").text


def test_a_restarted_server_serves_from_warm_pods_and_removes_the_outdated(replica, namespace):
    config = "environments: {python: {pool_size: 1}}\nfunctions: {f: {min_instances: 1}, g: {handler: f.py, env: {A: %s}}}"
    first = replica(config % 1, "--hold-for", "2s")
    warm, outdated = pod_serving(first), pod_serving(first, "g")
    stop(first, signal.SIGKILL)
    second = replica(config % 2, "--hold-for", "2s")
    assert pod_serving(second) == warm
    eventually(lambda: outdated not in namespace.pods("g"))
    assert (list(namespace.pods("f")), len(namespace.get("deployments"))) == ([warm], 1)
    stop(second)
    third = replica(
        config.replace("pool_size: 1", "pool_size: 0") % 2, "--hold-for", "2s", "--pod-services"
    )
    assert pod_serving(third) != warm
    eventually(lambda: warm not in namespace.pods("f") and not namespace.get("deployments"))


@pytest.mark.parametrize("pool_size", [0, 2])
def test_replicas_under_load_share_one_pod_within_its_limit(replica, namespace, pool_size):
    config = f"environments: {{python: {{pool_size: {pool_size}}}}}\ndefaults: {{max_instances: 1}}"
    servers = [replica(config, "--hold-for", "3s") for _ in range(2)]
    eventually(lambda: not pool_size or all(pooled(each) == 2 for each in servers))
    seen = set()

    def burst():
        with ThreadPoolExecutor(8) as threads:
            answers = list(
                threads.map(lambda each: each.call("f", b"alone()").json(), servers * 20)
            )
        assert all(isinstance(answer, list) and answer[1] for answer in answers), answers
        seen.update(pods := {answer[0] for answer in answers})
        return pods

    [shared] = eventually(lambda: len(pods := burst()) == 1 and pods)
    assert pool_size or len(seen) == 1
    eventually(lambda: list(namespace.pods("f")) == [shared])
    assert burst() == {shared}


def test_a_pod_stays_while_any_replica_uses_it(replica, namespace):
    brief, lasting = (
        replica(f"{NO_POOL}defaults: {{idle_timeout: {idle}}}", "--hold-for", "2s")
        for idle in ("50ms", "1h")
    )
    shared = pod_serving(lasting)
    assert pod_serving(brief) == shared
    eventually(lambda: brief.ask("POST", "deploys", b"").status == 501)
    eventually(lambda: "cause=idle" in brief.log)
    assert (pod_serving(lasting), list(namespace.pods("f"))) == (shared, [shared])
    stop(lasting, signal.SIGKILL)
    eventually(lambda: not namespace.pods("f"))


def test_a_dedicated_function_follows_its_deployment_from_zero_and_back(replica, namespace):
    config = f"""{NO_POOL}functions:
      f: {{strategy: dedicated, concurrency: 5, max_instances: 4, cpu_request: 50m, target_cpu: 60, idle_timeout: 4s}}
      web: {{strategy: dedicated, min_instances: 1, command: [python3, -m, http.server, "8000"], port: 8000}}
    """
    server = replica(config)
    group, web = eventually(
        lambda: len(found := namespace.get("hpa")) == 2 and [each["spec"] for each in found]
    )
    name = group["scaleTargetRef"]["name"]
    target = group["metrics"][0]["containerResource"]["target"]["averageUtilization"]
    assert (group["minReplicas"], group["maxReplicas"], target) == (1, 4, 60)

    def through_its_service():
        with contextlib.suppress(OSError):
            address = namespace.get("service", web["scaleTargetRef"]["name"])["spec"]["clusterIP"]
            return urlopen(f"http://{address}/f.py", timeout=1).read().decode() == CODE

    eventually(through_its_service)
    assert namespace.get("deployment", name)["spec"]["replicas"] == 0
    first = pod_serving(server)
    with ThreadPoolExecutor(2) as threads:
        # Beside the calls, or the function could go idle while kubectl runs.
        scaled = threads.submit(namespace.kubectl, "scale", "deployment", name, "--replicas=2")
        eventually(lambda: pod_serving(server) != first and scaled.done())
        scaled.result()
        slow = [threads.submit(server.call, "f", b"time.sleep(2)") for _ in range(2)]
        eventually(lambda: server.running("f") == 2)
        namespace.kubectl("scale", "deployment", name, "--replicas=1")
    assert len({each.result().json()[0] for each in slow}) == 2
    eventually(lambda: namespace.get("deployment", name)["spec"]["replicas"] == 0)
    assert "exited with code 3" in server.call("f", b"os._exit(3)").text
    assert pod_serving(server) in namespace.pods("f")


def test_images_run_behind_services_with_only_pods_and_services_allowed(
    replica, namespace, tmp_path
):
    rules = {
        "pods": "create,delete,patch,get,list,watch",
        "services": "create",
        "secrets": "create,get",
    }
    config = f"functions: {{f: {{{UPPER}, max_instances: 1}}}}"
    server = replica(config, "--pod-services", env=namespace.account(tmp_path, rules))
    with ThreadPoolExecutor(50) as threads:
        assert {each.text for each in threads.map(lambda _: server.call("f", b"a"), range(50))} == {
            "A"
        }
    [service], [pod] = namespace.get("services"), namespace.get("pods")
    assert service["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
    assert pod["metadata"]["name"] == pod_of(server.sandboxes("f")[0])


def test_warm_calls_need_nothing_of_the_api_server_and_the_watch_recovers(
    replica, namespace, tmp_path
):
    config = kubeconfig()
    real = urlsplit(config["clusters"][0]["cluster"]["server"])
    cable = Cable((real.hostname, real.port)).plug_in()
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{cable.port}"
    (tmp_path / "config").write_text(json.dumps(config))
    server = replica(NO_POOL, env={"KUBECONFIG": str(tmp_path / "config")})
    warm = pod_serving(server)
    cable.unplug()
    assert {pod_serving(server) for _ in range(100)} == {warm}
    namespace.kubectl("delete", "pod", warm, "--wait=false")
    cable.plug_in()
    eventually(lambda: pod_serving(server) != warm)
    stop(server)
    cable.unplug()


def test_a_single_run_leaves_no_pod(namespace, tmp_path):
    (tmp_path / "hotplate.yaml").write_text(f"functions: {{f: {{{UPPER}}}}}")
    assert (
        hotplate("run", tmp_path, "--backend", "kubernetes", *namespace.flags, stdin=b"a").out
        == "A"
    )
    assert namespace.get("pods") == []
    assert "--agent-image" in hotplate("run", tmp_path, "--backend", "kubernetes").err
    assert all(
        each["active"] for each in json.loads(hotplate("doctor", "--json").out)["kubernetes"]
    )
