"""newdeploy and container functions in a cluster, which serve and scale with no server up."""

import base64
import contextlib
import hashlib
import json
import os
import textwrap
import threading
from collections import Counter
from urllib.request import urlopen

import pytest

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
    zipped,
)
from tests.support.images import Repository
from tests.support.kubernetes import Namespace
from tests.support.services import BUSYBOX_IMAGE, needs
from tests.support.shipping import own_image
from tests.support.storage import Storage
from tests.support.waiting import eventually

pytestmark = [needs("kubernetes"), needs("docker")]

CODE = """
    import glob, os, socket, time
    def main(request):
        if request.path == "/crash": os._exit(3)
        while request.path == "/burn" and time.thread_time() < 0.02: pass
        files = {name: open(name).read() for name in glob.glob("/[sc]*s/*/*/key")}
        return dict(code="%s", pod=socket.gethostname(), files=files, sees=os.listdir("/.hotplate"))
"""


class Site(Namespace):
    """A namespace with an environment, in which servers come and go."""

    def __init__(self, folder):
        super().__init__(restricted=False)
        self._folder = folder

    def __enter__(self):
        define_kinds()
        super().__enter__().apply(
            environment("env", runtime_image(), poolsize=0, terminationGracePeriod=20)
        )
        return self

    def server(self, *flags):
        flags = (*self.flags, "--hold-for=3s", *flags)
        return Fission(self._folder, None, *flags, master="m", backend="kubernetes")

    def add(self, *resources):
        """Returns the last, a function, as the router would post it."""
        for each in (*resources, trigger(name := resources[-1]["metadata"]["name"])):
            self.apply(each)
        return self.get("functions", name)

    def ready_pods(self, name):
        return {
            pod
            for pod, item in self.pods_of(name).items()
            if all(
                each["ready"] for each in item["status"].get("containerStatuses", [{"ready": 0}])
            )
        }

    def pods_of(self, name):
        found = self.get("pods", f"--selector=functionName={name},hotplate.dev/group")
        staying = (each for each in found if "deletionTimestamp" not in each["metadata"])
        return {each["metadata"]["name"]: each for each in staying}


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


def call(address, path="/"):
    with urlopen(f"http://{address}{path}", b"", timeout=30) as reply:
        return json.load(reply)


def answer(address, path="/"):
    with contextlib.suppress(OSError):
        return call(address, path)
    return {}


class Load:
    """Calls a Service, one call after another. Leaving it fails the test if any call has failed."""

    def __init__(self, address, path="/", pause=0.05):
        self.last, self.pods, self._failures = {}, Counter(), []
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(address, path, pause))

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self.last or self._failures)
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        assert self._failures == []

    def _run(self, address, path, pause):
        while not self._ended.wait(pause):
            try:
                self.last = call(address, path)
                self.pods[self.last["pod"]] += 1
            except Exception as error:
                self._failures.append(error)


def test_no_call_fails_across_a_restart_and_new_pods_load_themselves(site):
    archive = zipped({"main.py": CODE % "stored"})
    with Storage(os.environ["LAB_HOST_IP"], archive, master="m") as storage:
        checksum = {"type": "sha256", "sum": hashlib.sha256(archive).hexdigest()}
        deployment = {"url": f"{storage.url}/v1/archive?id=a%2Fb", "checksum": checksum}
        posted = site.add(
            resource("Package", "f", spec={"deployment": deployment}),
            resource("Secret", "s", stringData={"key": "hunter22"}),
            resource("ConfigMap", "c", data={"key": "blue"}),
            function(
                "f", strategy=newdeploy(1, 2), secrets=[{"name": "s"}], configmaps=[{"name": "c"}]
            ),
        )
        with contextlib.ExitStack() as stack:
            with site.server() as server:
                address = server.address_of(posted)
                [service] = site.get("services", "--selector=functionName=f")
                name = service["metadata"]["name"]
                assert address == f"{name}.{site.name}"
                load = stack.enter_context(Load(address))
            site.kubectl("patch", "hpa", name, "--patch", '{"spec": {"minReplicas": 2}}')
            eventually(lambda: len(load.pods) == 2)
            site.kubectl("delete", "pod", first := next(iter(load.pods)), "--wait=false")
            eventually(lambda: len(load.pods) == 3)
            assert load.last["files"] == {
                f"/secrets/{site.name}/s/key": "hunter22",
                f"/configs/{site.name}/c/key": "blue",
            }
            assert not {"fetch", "key"} & set(load.last["sees"])
            assert "hunter22" not in json.dumps(site.get("deployments,pods"))

            pods, storage.status = site.ready_pods("f"), 503  # a server has no need of it
            with site.server() as server:
                assert server.address_of(posted) == address
                eventually(lambda: len(server.serving(f"f@{site.name}")) == 2)
                assert server.request("/f").json()["pod"] in pods - {first}
                assert all(each in server.cli("ps").out for each in pods)
                assert (site.ready_pods("f"), len(site.get("replicasets"))) == (pods, 1)
        assert storage.downloads == 3


def test_with_no_server_a_pod_pulls_its_package_with_the_account_s_login(site):
    images = Repository("fission-pod-package", private=True)
    pushed = images.push("1", {"app/main.py": textwrap.dedent(CODE % "pulled").encode()})
    host = images.host.replace("127.0.0.1", os.environ["LAB_HOST_IP"])
    oci = {"image": images.name.replace(images.host, host), "digest": pushed["digest"]}
    login = {".dockerconfigjson": json.dumps({"auths": {host: {"auth": images.auth}}})}
    site.kubectl("create", "serviceaccount", "fission-fetcher")
    site.kubectl("patch", "sa", "fission-fetcher", '--patch={"imagePullSecrets": [{"name": "s"}]}')
    posted = site.add(
        resource("Secret", "s", stringData=login),
        resource("Package", "f", spec={"deployment": {"oci": oci | {"subPath": "app"}}}),
        function("f", entry="main.main", strategy=newdeploy(1)),
    )
    with site.server("--agent-image", own_image(), "--insecure-registry", host) as server:
        first = call(address := server.address_of(posted))
    assert first["code"] == "pulled"
    site.kubectl("delete", "pod", first["pod"], "--wait=false")
    eventually(lambda: answer(address).get("pod", first["pod"]) != first["pod"])
    assert images.auth not in json.dumps(site.get("deployments,pods"))


def test_a_container_that_is_restarted_loads_again_and_is_ready_only_then(site):
    slow = "import time; time.sleep(2)\n" + CODE.replace("\n    ", "\n") % "literal"
    probe = {"readinessProbe": {"tcpSocket": {"port": 8888}, "periodSeconds": 1}}
    posted = site.add(
        environment("probed", runtime_image(), {"container": probe}, poolsize=0),
        package("f", slow),
        function("f", "probed", strategy=newdeploy(1)),
    )
    with site.server() as server:
        pod = call(address := server.address_of(posted))["pod"]
    assert not answer(address, "/crash")

    def has_restarted():
        [status] = site.get("pods", pod)["status"]["containerStatuses"]
        return status["restartCount"] and status["ready"]

    eventually(has_restarted)
    assert site.kubectl("exec", pod, "--", "wget", "-qO-", "http://127.0.0.1:8888/").count(pod) == 1


def test_updates_roll_with_no_failed_call_and_one_that_cannot_load_changes_nothing(site):
    spec = function("f", code="one", strategy=newdeploy(1))
    posted = site.add(
        *(package(name, CODE % name) for name in ("one", "two")), package("bad", "def main(:"), spec
    )

    def update(code):
        spec["spec"]["package"]["packageref"]["name"] = code
        site.apply(spec)

    def payloads():
        return len(site.get("secrets", "--selector=hotplate.dev/holds"))

    with contextlib.ExitStack() as stack:
        with site.server() as server:
            load = stack.enter_context(Load(address := server.address_of(posted)))
            update("two")
            eventually(lambda: server.request("/f").json()["code"] == "two" == load.last["code"])
            eventually(lambda: len(site.get("pods")) == 1 and payloads() == 2)
            update("bad")
            eventually(lambda: "keeps its last revision" in server.log)
        with site.server() as server:  # which knows only of the revision that cannot load
            eventually(lambda: "SyntaxError" in server.request("/f").text)
            assert call(server.address_of(posted))["code"] == "two"
        update("missing")
        with site.server() as server:
            leases = set()
            annotations = "jsonpath={.items[0].metadata.annotations}"
            eventually(
                lambda: (
                    leases.add(site.kubectl("get", "deploy", "-o", annotations)) or len(leases) > 2
                )
            )
            assert call(server.address_of(posted))["code"] == "two"
            update("one")
            eventually(lambda: load.last["code"] == "one")
            assert server.address_of(posted) == address


def test_taps_keep_a_function_up_and_it_comes_back_from_zero_with_its_output_logged(site):
    script = "echo '{}' > /tmp/index.html && exec httpd -f -vv -p 8000 -h /tmp"
    container = {"name": "box", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script]}
    podspec = {"containers": [container | {"ports": [{"containerPort": 8000}]}]}
    podspec["terminationGracePeriodSeconds"] = 1
    strategy = {"ExecutorType": "container", "MaxScale": 1}
    posted = site.add(function("box", strategy=strategy, podspec=podspec, idletimeout=1))
    with site.server() as server:
        address, pods = server.address_of(posted), site.ready_pods("box")
        assert server.at(address, "/?direct").status == 200
        eventually(lambda: "response:200" in server.cli("logs", f"box@{site.name}").out)

        def is_older_than_its_idle_timeout():
            assert server.tap(posted, address).status == 200
            return server.serving(f"box@{site.name}")[0]["age"] > 15

        eventually(is_older_than_its_idle_timeout)
        assert site.ready_pods("box") == pods
        eventually(lambda: not site.pods_of("box"))
    with site.server() as server:
        assert site.get("deployments")[0]["spec"]["replicas"] == 0
        assert server.at(server.address_of(posted)).json() == {}


def test_a_package_that_cannot_be_fetched_is_named_with_the_cause(site):
    with Storage(os.environ["LAB_HOST_IP"], b"changed") as storage, site.server() as server:
        deployment = {
            "url": storage.url.replace("//", "//a:b@"),
            "checksum": {"type": "sha256", "sum": "00"},
        }
        site.add(
            resource("Package", "f", spec={"deployment": deployment}),
            spec := function("f", strategy=newdeploy()),
        )
        eventually(lambda: server.request("/f").status != 404)
        spec["metadata"]["namespace"] = site.name
        refused = server.executor("getServiceForFunction", spec)
        assert (refused.status, "its checksum is" in refused.text) == (500, True), refused.text
        assert storage.login == "Basic YTpi"


def test_a_deployment_or_a_service_that_is_deleted_is_made_again(site):
    # The literal takes more than one Secret.
    code = zipped({"main.py": CODE % "large", "padding": os.urandom(800_000)})
    site.kubectl("create", "--filename=-", input=json.dumps(package("f", code)))
    posted = site.add(function("f", strategy=newdeploy(1)))
    with site.server() as server:
        first = call(address := server.address_of(posted))["pod"]
        site.kubectl("delete", "deployments", "--all")
        eventually(lambda: answer(address).get("pod", first) != first)
        site.kubectl("delete", "services", "--all")
        eventually(lambda: site.get("services") and answer(address))


def test_an_earlier_release_s_deployment_hands_over_its_size_and_goes(site):
    posted = site.add(package("f", CODE % "one"), function("f", strategy=newdeploy(0, 3)))
    labels = {"hotplate.dev/installation": "hotplate", "hotplate.dev/group": "earlier"}
    labels["hotplate.dev/function"] = f"f-{site.name}"
    pod = {
        "containers": [{"name": "function", "image": BUSYBOX_IMAGE, "command": ["sleep", "999"]}]
    }
    template = {"metadata": {"labels": labels}, "spec": pod | {"terminationGracePeriodSeconds": 0}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    metadata = {"name": "earlier", "labels": labels}
    site.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    with site.server() as server:
        assert call(server.address_of(posted))["code"] == "one"
        eventually(lambda: len(site.get("deployments")) == 1 and len(site.ready_pods("f")) == 2)


def test_what_is_taken_out_of_a_function_leaves_its_autoscaler_and_its_service(site):
    strategy = newdeploy(0, 2, hpaBehavior={"scaleDown": {"selectPolicy": "Disabled"}})
    spec = function("f", strategy=strategy)
    spec["metadata"]["labels"] = {"team": "red"}
    site.add(package("f", CODE % "one"), spec)

    def policies():
        return [each["spec"]["behavior"]["scaleDown"]["selectPolicy"] for each in site.get("hpa")]

    with site.server():
        eventually(lambda: policies() == ["Disabled"])
        assert len(site.get("services,hpa", "--selector=team")) == 2
        site.kubectl("label", "services,hpa", "--all", "theirs=kept")
        site.apply(function("f", strategy=newdeploy(0, 2)))
        eventually(lambda: policies() == ["Max"])
        assert len(site.get("services,hpa", "--selector=!team,theirs")) == 2


def test_a_pod_that_loads_itself_has_the_server_s_limits(site):
    site.add(package("f", CODE % "one"), function("f", strategy=newdeploy()))
    with site.server("--max-reply-size", "3Mi"):
        found = eventually(lambda: site.get("secrets", "--selector=hotplate.dev/holds"))
    [load] = [each for each in found if "-load-" in each["metadata"]["name"]]
    assert json.loads(base64.b64decode(load["data"]["part"]))["largest_reply"] == 3 * 2**20


@needs("metrics")
def test_its_autoscaler_scales_a_function_up_with_no_server_and_down_again(site):
    strategy = newdeploy(1, 2, TargetCPUPercent=50)
    strategy["hpaBehavior"] = {"scaleDown": {"stabilizationWindowSeconds": 5}}
    posted = site.add(
        package("f", CODE % "one"),
        function("f", strategy=strategy, resources={"requests": {"cpu": "50m"}}),
    )
    with site.server() as server:
        address = server.address_of(posted)
    with Load(address, "/burn") as load:
        eventually(lambda: len(load.pods) == 2)
    with site.server() as server, Load(address, pause=1):
        eventually(lambda: len(site.pods_of("f")) == len(server.serving(f"f@{site.name}")) == 1)
    events = site.get("events", "--field-selector=reason=SuccessfulRescale")
    assert [each["message"].partition(";")[0] for each in events] == ["New size: 2", "New size: 1"]
