import asyncio
import base64
import contextlib
import json
import os
import tempfile
from dataclasses import replace

import psutil
import pytest
import trustme

from hotplate.artifacts.dependency_sets import DependencySets
from hotplate.artifacts.images import ImageCatalog
from hotplate.backends.containers.archives import Archives
from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.kubernetes.backend import KubernetesBackend
from hotplate.backends.kubernetes.deployments import Deployments
from hotplate.backends.kubernetes.merging import overlay
from hotplate.backends.kubernetes.pod_leases import PREFIX
from hotplate.backends.kubernetes.settings import KubernetesSettings, read_pod_template
from hotplate.clients.kubernetes.access import find_access
from hotplate.clients.kubernetes.api import Api
from hotplate.clients.kubernetes.watch import Watch
from hotplate.clients.registry import Registries, RegistrySettings
from hotplate.engine.core import Engine
from hotplate.model.errors import CallError, SetupError
from hotplate.model.function import Strategy
from hotplate.model.limits import Limits
from hotplate.model.pods import PodOptions, legal
from hotplate.runtimes.agent.session import AgentRuntime
from tests.backends.contract import BackendContract
from tests.backends.failures import ECHO, GATE, FailureSuite, call
from tests.backends.site import Site
from tests.support.kubernetes import Namespace, agent_image, pod_of
from tests.support.services import NODE_IMAGE, PYTHON_IMAGE, REGISTRY, needs
from tests.support.waiting import eventually, soon


class KubernetesSite(Site):
    stride = 8

    def __init__(self, folder, namespace):
        super().__init__(folder)
        self.namespace = namespace

    def backend(self, **settings):
        images = DefaultImages(PYTHON_IMAGE, NODE_IMAGE)
        # Holds outlast any wait, so that their lapsing cannot stand in for a quicker path.
        usual = {"agent_image": agent_image(), "variables": os.environ, "hold_for": 3600}
        settings = usual | settings
        return KubernetesBackend(
            KubernetesSettings(images=images, namespace=self.namespace.name, **settings),
            Archives(self.folder / "sandboxes", DependencySets(self.folder / "sets"), {}),
            ImageCatalog(Registries(RegistrySettings(os.environ)), self.folder / "images"),
        )

    def leftovers(self):
        """A pod that is warm, or in a pool, is left for the next server on purpose."""
        return [
            pod["metadata"]["name"]
            for pod in self.namespace.get(
                "pods", "--selector=!hotplate.dev/pool,!hotplate.dev/holds"
            )
            if "deletionTimestamp" not in pod["metadata"]
        ]

    def runs(self, argument):
        """The node is this machine."""
        return any(
            each.info["cmdline"] == ["sleep", argument] for each in psutil.process_iter(["cmdline"])
        )

    def kill(self, sandbox):
        self.namespace.kubectl("delete", "pod", pod_of(sandbox), "--now", "--wait=false")


@pytest.fixture
def site(tmp_path):
    with Namespace() as namespace:
        yield KubernetesSite(tmp_path, namespace)


def engine_on(site, **settings):
    return Engine(site.backend(**settings), AgentRuntime(Limits()))


@needs("kubernetes")
class TestContract(BackendContract):
    pass


@needs("kubernetes")
class TestFailures(FailureSuite):
    async def test_a_pod_that_is_deleted_finishes_its_calls(self, site, engine, seen):
        engine.define(site.function(ECHO.replace("time.sleep", "print('entered'); time.sleep")))
        running = asyncio.create_task(call(engine, b"x", query="sleep=1.5"))
        await soon(lambda: seen.printed("entered"))
        await asyncio.to_thread(
            site.namespace.kubectl, "delete", "pod", pod_of(engine.status.sandboxes()[0])
        )
        assert await running == b"x"

    async def test_a_pod_that_is_killed_from_outside_is_the_platform_s_fault(
        self, site, engine, seen
    ):
        engine.define(site.function(GATE))
        running = asyncio.create_task(call(engine))
        await soon(lambda: seen.printed("entered"))
        site.kill(engine.status.sandboxes()[0])
        with pytest.raises(CallError, match="deleted from outside") as raised:
            await running
        assert raised.value.reason.fault == "platform"


@needs("kubernetes")
@pytest.mark.parametrize("strategy", list(Strategy))
@pytest.mark.parametrize("obstacle", ["ImagePull", "Unschedulable", "quota", "crash", "misspelt"])
@pytest.mark.thorough("ImagePull-dedicated", "Unschedulable-dedicated", "crash-dedicated")
async def test_a_pod_that_cannot_start_says_why(site, tmp_path, strategy, obstacle):
    settings, cause = {}, obstacle
    if obstacle == "ImagePull":
        settings = {"agent_image": f"{REGISTRY}/absent"}
    elif obstacle == "Unschedulable":
        settings = {"pod_template": {"spec": {"nodeSelector": {"absent": "yes"}}}}
    elif obstacle == "quota":
        site.namespace.kubectl("create", "quota", "none", "--hard=pods=0")
        eventually(lambda: site.namespace.get("quota", "none")["status"])
    elif obstacle == "crash":
        failing = {"name": "agent", "env": [{"name": "LD_DEBUG", "value": "help"}]}
        settings, cause = (
            {"pod_template": {"spec": {"initContainers": [failing]}}},
            "ended|cannot start",
        )
    else:
        settings, cause = (
            {"pod_template": {"spec": {"nodeselector": {}}}},
            "unknown field.*nodeselector",
        )
    async with engine_on(site, **settings) as engine:
        engine.define(site.function(ECHO, strategy=strategy))
        with pytest.raises(CallError, match=cause) as raised:
            await call(engine)
    assert raised.value.reason == "start_failed"


@needs("kubernetes")
async def test_a_missing_verb_is_named(site, tmp_path):
    rules = {
        "pods": "create,delete,get,list",
        "secrets": "get,create",
        "deployments": "get,list,watch",
    }
    with pytest.raises(SetupError, match="may not patch pods, watch pods"):
        await engine_on(site, variables=site.namespace.account(tmp_path, rules)).__aenter__()
    rules["pods"] += ",patch,watch"
    async with engine_on(site, variables=site.namespace.account(tmp_path, rules)) as engine:
        engine.define(site.function(ECHO, strategy=Strategy.DEDICATED))
        with pytest.raises(CallError, match='cannot create resource "deployments"'):
            await call(engine)


@needs("kubernetes")
async def test_a_minimum_that_cannot_load_keeps_giving_the_cause(site):
    async with engine_on(site) as engine:
        engine.define(site.function("1 / 0", strategy=Strategy.DEDICATED, min_instances=1))
        for _ in range(2):
            with pytest.raises(CallError, match="ZeroDivisionError") as raised:
                await call(engine)
            await asyncio.sleep(raised.value.retry_after)


@needs("kubernetes")
async def test_a_pod_that_misses_its_sigterm_does_not_stay_for_its_grace_period(site):
    deaf = {"preStop": {"exec": {"command": ["python3", "-c", "import time; time.sleep(600)"]}}}
    template = {"spec": {"containers": [{"name": "function", "lifecycle": deaf}]}}
    async with engine_on(site, pod_template=template) as engine:
        pool = site.function(ECHO).pool_template(resizable=False)
        engine.resize_pool(pool, 1)
        await engine.until(lambda: engine.status.pools()[0].ready)
        engine.resize_pool(pool, 0)
        await asyncio.to_thread(eventually, lambda: not site.namespace.get("pods"))


@needs("kubernetes")
async def test_a_key_that_is_deleted_is_named(site):
    async with engine_on(site) as engine:
        site.namespace.kubectl("delete", "secret", "hotplate-key")
        for strategy in Strategy:
            engine.define(site.function(ECHO, strategy=strategy))
            with pytest.raises(CallError, match="has been deleted or replaced"):
                await call(engine)


@needs("kubernetes")
async def test_a_step_to_zero_waits_for_another_server_s_hold_to_lapse(site):
    def replicas():
        return site.namespace.get("deployments")[0]["spec"]["replicas"]

    async def two_renewals():
        """Each follows a try at the step, and so shows that the try before it has been made."""
        marks = set()

        def is_renewed():
            annotations = site.namespace.get("deployments")[0]["metadata"]["annotations"]
            marks.add(max(until for key, until in annotations.items() if key.startswith(PREFIX)))
            return len(marks) > 2

        await soon(is_renewed)

    def lease_until(year):
        lease = f"{PREFIX}other={year}-01-01T00:00:00+00:00"
        site.namespace.kubectl("annotate", "--overwrite", "pod", pod, lease)

    function = site.function(ECHO, strategy=Strategy.DEDICATED)
    async with engine_on(site, hold_for=3) as engine:
        engine.configure([function])
        await call(engine)
        [pod] = site.namespace.pods("f")
        lease_until(2999)
        engine.configure([replace(function, scaling=replace(function.scaling, idle_timeout=0.1))])
        await engine.until(lambda: not engine.status.sandboxes())
        await two_renewals()
        assert (replicas(), list(site.namespace.pods("f"))) == (1, [pod])
        lease_until(2000)
        await soon(lambda: replicas() == 0)


@needs("kubernetes")
async def test_no_deployment_is_deleted_before_the_server_knows_its_functions(site, monkeypatch):
    rounds = []

    async def resync(groups, real=Deployments.resync):
        rounds.append(await real(groups))

    async with engine_on(site) as engine:
        await engine.provide_for([site.function(ECHO, strategy=Strategy.DEDICATED)], [])
    [made] = site.namespace.get("deployments")
    leases = [f"{key}-" for key in made["metadata"]["annotations"] if key.startswith(PREFIX)]
    site.namespace.kubectl("annotate", "deployment", made["metadata"]["name"], *leases)
    monkeypatch.setattr(Deployments, "resync", resync)
    async with engine_on(site, hold_for=0.3) as engine:
        await soon(lambda: len(rounds) > 1)
        assert len(site.namespace.get("deployments")) == 1
        engine.configure([])
        await soon(lambda: not site.namespace.get("deployments"))


@needs("kubernetes")
async def test_holds_are_renewed_and_a_deployment_is_made_after_an_unforeseen_failure(
    site, monkeypatch
):
    def fail_once(owner, name):
        async def fail(*arguments):
            if failures:
                raise failures.pop()
            return await real(*arguments)

        real, failures = getattr(owner, name), [KeyError("unforeseen")]
        monkeypatch.setattr(owner, name, fail)

    fail_once(Deployments, "resync")
    fail_once(Deployments, "_apply")
    async with engine_on(site, hold_for=0.3) as engine:
        engine.configure([site.function(ECHO, strategy=Strategy.DEDICATED)])
        await soon(lambda: site.namespace.get("deployments"))


@needs("kubernetes")
async def test_a_long_listing_is_read_in_pages(site, monkeypatch):
    monkeypatch.setattr("hotplate.clients.kubernetes.api._PAGE", 2)
    maps = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"a": "b"}}}
        for name in "vwxyz"
    ]
    site.namespace.apply({"kind": "List", "items": maps})
    async with contextlib.AsyncExitStack() as stack:
        api = await Api.connect(os.environ, site.namespace.name)
        stack.push_async_callback(api.close)
        watch = Watch(api, "api/v1/configmaps", "a=b", lambda *_: None)
        stack.push_async_callback(watch.close)
        await watch.ready()
    assert set(watch.items) == set("vwxyz")


@needs("kubernetes")
async def test_a_front_gives_names_labels_and_templates(site):
    tolerations = [{"key": "spot", "operator": "Exists"}]
    shared = PodOptions(
        "Its_Pool", (("env", "a"),), pod=json.dumps({"spec": {"tolerations": tolerations}})
    )
    own = PodOptions("1.0_Own", (("function", "b"),), (("note", "c"),))
    function = replace(site.function(ECHO), options=shared, own_options=own)
    async with engine_on(site) as engine:
        engine.define(function)
        await call(engine)
        engine.configure([replace(function, revision="pooled")])
        await soon(lambda: engine.status.pools()[0].ready)
        await call(engine)
    pooled = await soon(lambda: len(pods := site.namespace.pods("f")) == 1 and pods.popitem()[1])
    assert pooled["metadata"]["name"].startswith("its-pool-")
    assert {"env": "a", "function": "b"}.items() <= pooled["metadata"]["labels"].items()
    assert (pooled["metadata"]["annotations"]["note"], pooled["spec"]["tolerations"][0]) == (
        "c",
        tolerations[0],
    )


@needs("kubernetes")
async def test_a_watch_lists_again_when_its_version_has_gone(site):
    # The API server remembers nothing of a new kind from before it was defined.
    group = f"{site.namespace.name}.example"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "things", "kind": "Thing"},
        "versions": [version],
    }
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    site.namespace.apply(kind | {"metadata": {"name": f"things.{group}"}, "spec": spec})
    site.namespace.kubectl("wait", "--for=condition=established", f"crd/things.{group}")

    def make(name):
        metadata = {"name": name, "labels": {"a": "b"}}
        site.namespace.apply({"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": metadata})

    seen = []
    async with contextlib.AsyncExitStack() as stack:
        api = await Api.connect(os.environ, site.namespace.name)
        stack.push_async_callback(api.close)
        stack.callback(site.namespace.kubectl, "delete", "crd", f"things.{group}")
        watch = Watch(
            api,
            f"apis/{group}/v1/things",
            "a=b",
            lambda old, new: seen.append((bool(old), bool(new))),
        )
        make("first")
        watch.items["missed"], watch._version = {"metadata": {"uid": "0"}}, "1"
        await watch.ready()
        await soon(lambda: set(watch.items) == {"first"})
        make("second")
        await soon(lambda: "second" in watch.items)
        await watch.close()
    assert sorted(seen) == [(False, True), (False, True), (True, False)]


@pytest.mark.parametrize(
    ("text", "name"), [("a_B.c", "a-b-c"), ("1x_", "f1x"), ("é", "f"), ("a" * 35 + "-b", "a" * 35)]
)
def test_any_text_gives_a_legal_name(text, name):
    assert legal(text) == name


def test_an_overlay_joins_named_things_and_replaces_other_lists():
    below = {"containers": [{"name": "a", "args": [1], "image": "x"}], "gone": 1}
    above = {"containers": [{"name": "b"}, {"name": "a", "args": [2]}], "gone": None}
    assert overlay(below, above) == {
        "containers": [{"name": "a", "args": [2], "image": "x"}, {"name": "b"}]
    }


def test_a_pod_template_is_read_however_it_is_wrapped(tmp_path):
    file, spec = tmp_path / "pod.yaml", "spec: {priorityClassName: a}"
    for text in (spec, f"kind: Pod\nmetadata: {{name: x}}\n{spec}", f"template:\r\n  {spec}"):
        file.write_text(text, "utf-16")
        assert read_pod_template(file) == {"metadata": {}, "spec": {"priorityClassName": "a"}}
    file.write_text("spec: {a: 0644, b: no, c: 2020-01-01, d: null}")
    assert read_pod_template(file)["spec"] == {"a": 0o644, "b": False, "c": "2020-01-01", "d": None}
    for text in ("tolerations: []", "spec: {containers: [a]}", "[", "a", f"{spec}\n---\n{spec}"):
        file.write_text(text)
        with pytest.raises(SetupError, match="not a pod template"):
            read_pod_template(file)


async def test_a_key_in_a_kubeconfig_is_left_in_no_file(tmp_path, monkeypatch):
    authority = trustme.CA()
    issued = authority.issue_cert("user")
    ca, certificate, key = (
        base64.b64encode(each.bytes()).decode()
        for each in (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem)
    )
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": ca}
    user = {"client-certificate-data": certificate, "client-key-data": key}
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}, {"name": "b"}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for _ in range(2):  # as when a token has run out
        access = await find_access({"KUBECONFIG": str(tmp_path / "config")})
        assert len(access.ssl_context.get_ca_certs()) == 1
    assert os.listdir(tmp_path) == ["config"]
