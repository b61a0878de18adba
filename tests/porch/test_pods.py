"""The pod evaluator, with real pods under Porch's stock role, and with real containers."""

import contextlib
import json
import os
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from hotplate.fronts.porch.live_configs import FINALIZER
from tests.porch.test_runner import FAILED, FAILURE, OBEY
from tests.support.cable import Cable
from tests.support.images import Repository, busybox
from tests.support.kubernetes import Namespace
from tests.support.porch import EMPTY, OLDER_ROLE, STOCK_ROLE, Client, Porch, define_kinds
from tests.support.services import BUSYBOX_IMAGE, REGISTRY, needs, on
from tests.support.shipping import ROOT, helm, own_image
from tests.support.waiting import eventually

WHERE = b"#!cat /etc/hostname >&2; cat\n" + EMPTY


def push(name, tag="v1", private=False, **more):
    """From scratch, with no libc."""
    repository = Repository(name, private=private)
    files = {"function": OBEY.encode()} | {
        f"bin/{each}": busybox() for each in ("sh", "cat", "sleep")
    }
    digest = repository.push(
        tag, files, **{"Entrypoint": ["/function"], "Env": ["PATH=/bin"]} | more
    )["digest"]
    return f"{repository.name}:{tag}", f"{repository.name}@{digest}"


@pytest.fixture(scope="module")
def image():
    return push("obey")[0]


@pytest.fixture
def namespace():
    define_kinds()
    with Namespace(restricted=False) as made:
        yield made


@pytest.fixture
def runner(tmp_path_factory, namespace):
    with contextlib.ExitStack() as stack:
        account = namespace.account(tmp_path_factory.mktemp("account"), STOCK_ROLE)

        def start(*flags, wrapper=None, **more):
            variables = account | {"WRAPPER_SERVER_IMAGE": wrapper or own_image()}
            own = ("--pod-namespace", namespace.name)
            return stack.enter_context(
                Porch(tmp_path_factory.mktemp("porch"), *own, *flags, env=variables, **more)
            )

        yield start


def pods(namespace):
    found = namespace.get("pods", "--selector=fn.kpt.dev/image")
    return {
        pod["metadata"]["name"]: pod for pod in found if "deletionTimestamp" not in pod["metadata"]
    }


def pod_of(runner, image):
    return runner.client.evaluate(image, WHERE).log.decode().strip()


def function_config(name, **spec):
    kind = {"apiVersion": "config.porch.kpt.dev/v1alpha1", "kind": "FunctionConfig"}
    return kind | {
        "metadata": {"name": name, "finalizers": ["other.example/own"]},
        "spec": {"image": name, **spec},
    }


@pytest.mark.parametrize("backend", [on("docker"), on("kubernetes")])
def test_any_image_runs_and_fails_in_the_usual_words(request, tmp_path, backend, image):
    with contextlib.ExitStack() as stack:
        if backend == "docker":
            client = stack.enter_context(Porch(tmp_path, "--backend=docker")).client
        else:
            client = request.getfixturevalue("runner")().client
        assert client.evaluate(image).resource_list == EMPTY
        assert client.refusal(image, FAILED.encode()) == (
            "INTERNAL",
            FAILURE.replace("obey:v1", image),
        )
        killed = FAILED.replace("exit 3", "exit 137").encode()
        usual = FAILURE.replace("obey:v1", image).replace("code 3", "code 137")
        assert client.refusal(image, killed)[1] == usual
        assert "it is empty" in client.refusal(image, b"#!true\n")[1]
        odd, by_digest = push("odd_name.1", "V_1.0", Entrypoint=None, Cmd=["/function"])
        push("obey", "v1.2.0", Cmd=["never", "joined"], Entrypoint=["/bin/cat"])
        for name, more in ((odd, {}), (by_digest, {}), (image, {"Tag": "~1.2"})):
            assert client.evaluate(name, **more).resource_list == EMPTY
        for name, more in (
            (f"{REGISTRY}/absent:v1", {}),
            ("Not An Image", {}),
            (image, {"Tag": "^7"}),
        ):
            code, text = client.refusal(name, **more)
            assert (code, name in text) == ("UNKNOWN", True), text


@needs("kubernetes")
def test_two_runners_share_pods_within_the_maximum_and_adopt_them_after_a_restart(
    runner, namespace, image
):
    runners = [runner("--hold-for=3s") for _ in range(2)]
    with ThreadPoolExecutor(50) as threads:
        [shared] = set(threads.map(lambda each: pod_of(each, image), runners * 25))
    [pod], [service] = pods(namespace).values(), namespace.get("services")
    assert (pod["metadata"]["name"], pod["spec"]["containers"][0]["image"]) == (shared, image)
    assert service["spec"]["ports"][0]["port"] == 9446
    eventually(lambda: pods(namespace)[shared]["status"]["containerStatuses"][0]["ready"])
    for each in runners:
        each.process.terminate()
        each.process.wait()
    restarted = runner("--hold-for=3s", "--pod-ttl=10s")
    assert [each["location"] for each in restarted.sandboxes(image)] == [f"pod {shared}"]
    assert pod_of(restarted, image) == shared
    eventually(lambda: not pods(namespace) and not namespace.get("services"))


@needs("kubernetes")
def test_a_pod_needs_no_service(runner, namespace, image):
    assert pod_of(runner("--no-pod-services"), image) in pods(namespace)
    assert not namespace.get("services")


@needs("kubernetes")
def test_a_pod_that_is_made_again_has_a_new_number_whichever_runner_makes_it(
    runner, namespace, image
):
    runners = [runner()]
    names = [pod_of(runners[0], image)]
    for maker in (0, 1):
        namespace.kubectl("delete", "pod", names[-1], "--now")
        names.append(pod_of(runners[maker], image))
        runners[1:] = runners[1:] or [runner()]  # it has not seen the first one go
        assert [pod_of(each, image) for each in runners] == [*pods(namespace)] * 2
    assert [name.rpartition("-")[2] for name in names] == ["0", "1", "2"]


@needs("kubernetes")
def test_load_adds_pods_which_then_take_turns_and_a_killed_one_costs_no_call(
    runner, namespace, image
):
    porch = runner("--max-parallel-pods-per-function=3", "--max-waitlist-length=1")
    slow = [porch.client.begin(image, b"#!sleep 600\n") for _ in range(5)]
    eventually(
        lambda: (
            [each["state"] for each in porch.sandboxes(image)] == ["ready"] * 3
            and porch.running(image) == 5
        )
    )
    for each in slow:
        each.cancel()
    eventually(lambda: not porch.running(image))
    served_by = [pod_of(porch, image) for _ in range(30)]
    assert list(Counter(served_by).values()) == [10, 10, 10]
    busy = served_by[0]
    hang_there = f"#![ $(cat /etc/hostname) = {busy} ] && sleep 600;".encode()
    running = porch.client.begin(image, hang_there + WHERE[2:])
    eventually(lambda: porch.running(image))
    namespace.kubectl("delete", "pod", busy, "--now", "--wait=false")
    assert running.result().log.decode().strip() != busy
    before = sum(each["calls"] for each in porch.sandboxes(image))
    porch.client.refusal(image, FAILED.encode())
    assert sum(each["calls"] for each in porch.sandboxes(image)) == before + 1


@needs("kubernetes")
def test_function_configs_and_templates_are_followed(runner, namespace, image):
    security = {"runAsUser": 1234}
    overrides = {"securityContext": security, "container": {"env": [{"name": "A", "value": "b"}]}}
    pod_executor = {"tags": ["v1"], "templateOverrides": overrides}
    namespace.apply(
        function_config("obey", prefixes=[f"{REGISTRY}/tests"], podExecutor=pod_executor)
    )
    no_sweeps = ("--scan-interval=1h", "--image-refresh=1h")
    porch = runner(*no_sweeps, binaries={"local": "#!/bin/sh\necho binary >&2; cat"})
    [warmed] = eventually(lambda: list(pods(namespace).values()))
    assert (warmed["spec"]["securityContext"], warmed["spec"]["containers"][0]["env"]) == (
        security,
        overrides["container"]["env"],
    )
    assert pod_of(porch, image) == warmed["metadata"]["name"]

    given = {"tolerations": [{"key": "a", "operator": "Exists"}], "affinity": {"podAffinity": {}}}
    namespace.kubectl(
        "patch",
        "podtemplate",
        "base-pod-template",
        "--type=merge",
        "-p",
        json.dumps({"template": {"spec": given}}),
    )
    labels = {"template": {"metadata": {"labels": {"mesh": "yes"}}}}
    namespace.kubectl(
        "patch",
        "servicetemplate",
        "base-service-template",
        "--type=merge",
        "-p",
        json.dumps(labels),
    )
    eventually(
        lambda: (
            pod_of(porch, image)
            and [each["metadata"]["labels"].get("mesh") for each in namespace.get("services")]
            == ["yes"]
        )
    )
    spec = pods(namespace)[pod_of(porch, image)]["spec"]
    assert (spec["tolerations"][0], spec["affinity"]) == (
        given["tolerations"][0],
        given["affinity"],
    )

    for path, log in (("local", b"binary\n"), ("lacking", b"")):
        namespace.apply(function_config("obey", binaryExecutor={"tags": ["v1"], "path": path}))
        eventually(lambda log=log: porch.client.evaluate(image).log == log)
    namespace.apply(function_config("obey", binaryExecutor={"path": 1}))

    def described():
        return namespace.get("functionconfig", "obey")

    eventually(lambda: described().get("status", {}).get("functionRunnerObservedGeneration") == 4)
    assert "not valid" in described()["status"]["error"]
    assert FINALIZER in described()["metadata"]["finalizers"]
    namespace.kubectl("delete", "functionconfig", "obey", "--wait=false")
    eventually(lambda: described()["metadata"]["finalizers"] == ["other.example/own"])
    namespace.kubectl(
        "patch",
        "functionconfig",
        "obey",
        "--type=merge",
        "-p",
        '{"metadata": {"finalizers": null}}',
    )


@needs("kubernetes")
def test_a_private_tag_is_followed_and_warm_calls_need_no_api_server(runner, namespace, tmp_path):
    private, _ = push("private", private=True, Env=["PATH=/bin", "AGE=old"])
    logins = {
        "auths": {private.partition("/")[0]: {"auth": Repository("private", private=True).auth}}
    }
    (tmp_path / "logins").write_text(json.dumps(logins))
    config = json.loads(Path(namespace.account(tmp_path, STOCK_ROLE)["KUBECONFIG"]).read_text())
    real = urlsplit(config["clusters"][0]["cluster"]["server"])
    cable = Cable((real.hostname, real.port)).plug_in()
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{cable.port}"
    (tmp_path / "config").write_text(json.dumps(config))
    flags = ("--enable-private-registries", "--registry-auth-secret-path", tmp_path / "logins")
    porch = runner(*flags, "--image-refresh=1s", "--kubeconfig", tmp_path / "config")

    def age(timeout=100):
        return porch.client.evaluate(private, b"#!echo $AGE >&2; cat\n" + EMPTY, timeout).log

    assert age() == b"old\n"
    cable.flowing.clear()
    assert {age(timeout=10) for _ in range(20)} == {b"old\n"}
    cable.flowing.set()
    push("private", private=True, Env=["PATH=/bin", "AGE=new"])
    eventually(lambda: age() == b"new\n")
    porch.process.terminate()
    porch.process.wait()
    cable.unplug()


@needs("kubernetes")
def test_a_public_image_needs_no_logins_and_the_pull_secret_is_put_back(
    runner, namespace, image, tmp_path
):
    flags = ("--enable-private-registries", "--registry-auth-secret-path", tmp_path / "logins")
    porch = runner(*flags, "--scan-interval=200ms", wrapper=BUSYBOX_IMAGE)
    # It gets as far as a pod, where there is no wrapper to copy.
    assert "copy-wrapper-server" in porch.client.refusal(image)[1]
    (tmp_path / "logins").write_text("{}")

    def is_there():
        return namespace.get("secrets", "--field-selector=metadata.name=auth-secret")

    eventually(is_there)
    namespace.kubectl("delete", "secret", "auth-secret", "--wait=false")
    eventually(is_there)


@needs("kubernetes")
def test_an_init_container_that_fails_gives_its_cause(runner, image):
    porch = runner(wrapper=BUSYBOX_IMAGE)
    assert "No such file or directory" in porch.client.refusal(image)[1]


@needs("kubernetes")
def test_malformed_overrides_are_named_in_the_status(runner, namespace):
    overrides = {"container": [{"env": []}]}
    config = function_config("obey", podExecutor={"templateOverrides": overrides})
    namespace.apply(config | {"metadata": {"name": "obey"}})
    runner(wrapper=BUSYBOX_IMAGE)
    status = eventually(lambda: namespace.get("functionconfig", "obey").get("status"))
    assert "templateOverrides.container" in status["error"]
    namespace.kubectl("delete", "functionconfig", "obey")


@needs("docker")
def test_an_image_that_is_not_allowed_is_never_looked_up(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as registry,
        Porch(tmp_path, "--backend=docker", f"--allow-image={REGISTRY}/*") as porch,
    ):
        assert (
            porch.client.refusal(f"127.0.0.1:{registry.getsockname()[1]}/f", Tag="^1")[0]
            == "PERMISSION_DENIED"
        )
        registry.setblocking(False)
        with pytest.raises(BlockingIOError):
            registry.accept()


@needs("docker")
def test_an_image_s_series_go_when_it_is_forgotten(tmp_path, image):
    with Porch(tmp_path, "--backend=docker", "--pod-ttl=2s", "--scan-interval=100ms") as porch:
        running = porch.client.begin(image, b"#!sleep 600\n")
        porch.client.evaluate(image)
        assert f'"{image}"' in porch.admin("/metrics").text
        running.cancel()
        eventually(lambda: f'"{image}"' not in porch.admin("/metrics").text)


def reachable(namespace, service):
    client = Client(f"{namespace.get('service', service)['spec']['clusterIP']}:9445")
    client.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 30, wait_for_ready=True)
    return client


@needs("kubernetes")
@pytest.mark.parametrize("how", ["as Porch runs it", "as Porch 1.5.6 runs it", "by the chart"])
def test_the_image_is_the_runner_and_the_wrapper(namespace, image, how):
    is_older = "1.5.6" in how
    home = "" if is_older else "/home/nonroot"
    if how == "by the chart":
        values = {
            "image": own_image(),
            "mode": "porch",
            "replicas": 1,
            "settings": {"builtins": True},
        }
        helm(
            "install",
            "function-runner",
            ROOT / "chart",
            "--namespace",
            namespace.name,
            values=values,
        )
    else:
        container = {
            "name": "function-runner",
            "image": own_image(),
            "securityContext": {"runAsNonRoot": True, "runAsUser": 10001, "runAsGroup": 10001},
            "command": [
                f"{home}/server",
                f"--pod-namespace={namespace.name}",
                f"--functions={home}/functions",
            ],
            "args": [
                f"--config={home}/config.yaml",
                "--builtins",
            ],
            "env": [{"name": "WRAPPER_SERVER_IMAGE", "value": own_image()}],
            "readinessProbe": {
                "exec": {"command": [f"{home}/grpc-health-probe", "-addr", "localhost:9445"]},
                "periodSeconds": 1,
            },
        }
        labels = {"labels": {"app": "function-runner"}}
        account = namespace.grant(OLDER_ROLE if is_older else STOCK_ROLE)
        pod = {
            "metadata": labels,
            "spec": {"serviceAccountName": account, "containers": [container]},
        }
        spec = {"selector": {"matchLabels": labels["labels"]}, "template": pod}
        namespace.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": "function-runner"},
                "spec": spec,
            }
        )
        namespace.kubectl("expose", "deployment", "function-runner", "--port=9445")
    # Nodes know the registry by its address on loopback, so the runner's pod has to as well.
    port = REGISTRY.partition(":")[2]
    relay = {
        "name": "relay",
        "image": BUSYBOX_IMAGE,
        "command": ["nc", "-ll", "-p", port, "-e", "nc", os.environ["LAB_HOST_IP"], port],
    }
    patch = {
        "spec": {"template": {"spec": {"containers": [relay], "terminationGracePeriodSeconds": 6}}}
    }
    namespace.kubectl("patch", "deployment", "function-runner", "-p", json.dumps(patch))
    namespace.kubectl("rollout", "status", "deployment/function-runner", "--timeout=100s")
    eventually(lambda: len(namespace.get("pods")) == 1)
    client = reachable(namespace, "function-runner")
    with client.channel:
        assert client.evaluate(image).resource_list == EMPTY
        script = (
            b"functionConfig: {apiVersion: v1, kind: ConfigMap, data: {source: print(6 * 7)}}\n"
        )
        assert client.evaluate("starlark:v0.5", EMPTY + script).log == b"42\n"
    [made] = pods(namespace).values()
    assert f"{home}/wrapper-server/." in made["spec"]["initContainers"][0]["command"]
