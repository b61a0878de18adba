"""What the chart renders, and the pods that its values lead to, with no cluster."""

import json
from types import SimpleNamespace

import pytest
import yaml

from hotplate.backends.containers.image_resolution import DefaultImages
from hotplate.backends.kubernetes import manifests
from hotplate.backends.kubernetes.settings import KubernetesSettings
from hotplate.model.function import Environment, Template
from hotplate.model.image import Image
from tests.server.test_chart import mounted, server_pod
from tests.support.marks import needs_program
from tests.support.shipping import ROOT, helm

pytestmark = needs_program("helm")

FILES = {"image": "i", "project": {"files": {"f.py": "one"}}}
PODS = {"mode": "openwhisk", "openwhisk": {"backend": "kubernetes"}}
SCHEMA = json.loads((ROOT / "chart/values.schema.json").read_text())["properties"]


def render(**values):
    text = helm("template", "own", ROOT / "chart", values=FILES | values)
    return [each for each in yaml.safe_load_all(text) if each and each["kind"] != "Secret"]


def named(objects, kind, name):
    [found] = (e for e in objects if (e["kind"], e["metadata"]["name"]) == (kind, name))
    return found


def files(objects, volume):
    name = mounted(server_pod(objects))[volume]
    return name, named(objects, "ConfigMap", name)["data"]


@pytest.mark.parametrize(
    ("form", "volume", "change"),
    [
        ({}, "project", {"project": {"files": {"f.py": "two"}}}),
        ({}, "config", {"podTemplate": {"spec": {"priorityClassName": "two"}}}),
        (PODS, "config", {"podTemplate": {"spec": {"priorityClassName": "two"}}}),
    ],
)
def test_a_release_leaves_alone_what_the_servers_before_mount(form, volume, change):
    (old, _), (new, data) = (files(render(**form | each), volume) for each in ({}, change))
    assert old != new
    assert "two" in str(data)


@pytest.mark.parametrize("form", [{}, PODS, {"mode": "openwhisk"}, {"mode": "fission"}], ids=str)
def test_null_gives_a_value_s_default(form):
    given = FILES | form
    sections = {key: dict.fromkeys(each.get("properties", ())) for key, each in SCHEMA.items()}
    inner = {key: each | given.get(key, {}) for key, each in sections.items() if each}
    del inner["networkPolicy"]  # whose null `enabled` is off
    whole = dict.fromkeys(SCHEMA.keys() - given.keys() - {"replicas"})

    def essence(objects):
        pod = server_pod(objects)["spec"]
        kinds = [(each["kind"], each["metadata"]["name"]) for each in objects]
        args = pod["containers"][0]["args"]
        return kinds, args, pod["volumes"], pod["terminationGracePeriodSeconds"]

    usual = essence(render(**form))
    assert essence(render(**form | whole)) == usual
    assert essence(render(**form | inner)) == usual


@pytest.mark.parametrize(
    ("values", "grace"),
    [
        ({"drainTimeout": 0}, 20),
        ({"settings": {"drain-timeout": 300}}, 320),
        ({"settings": {"drain-timeout": "1h 2 min 3seconds 500ms"}, **PODS}, 3744),
    ],
)
def test_the_grace_period_follows_the_drain_that_counts(values, grace):
    assert server_pod(render(**values))["spec"]["terminationGracePeriodSeconds"] == grace


def test_a_setting_turns_off_what_the_chart_turns_on():
    settings = {"require-functions": False, "watch": False, "keep-records": None}
    text = json.dumps(render(project={"configMap": "c"}, settings=settings))
    for gone in ("HOTPLATE_REQUIRE_FUNCTIONS", "--watch", "--keep-records"):
        assert gone not in text


def test_the_service_takes_a_node_port_and_source_ranges_if_its_type_does():
    service = {"nodePort": 30080, "loadBalancerSourceRanges": ["10.0.0.0/8"]}
    spec = named(render(service=service | {"type": "LoadBalancer"}), "Service", "own")["spec"]
    assert spec["ports"][0]["nodePort"] == 30080
    assert spec["loadBalancerSourceRanges"] == ["10.0.0.0/8"]
    for key, value in service.items():
        with pytest.raises(AssertionError, match=f"service.{key}` needs"):
            render(service={key: value})


@pytest.mark.parametrize(
    ("resources", "cpu", "requests"),
    [
        ({"limits": {"cpu": "250m", "memory": "0.1Gi"}}, 0.5, {"cpu": "250m", "memory": "0.1Gi"}),
        ({"requests": {"cpu": 0.1, "memory": "1e9"}}, 0.05, {"cpu": "50m", "memory": "268435456"}),
        (
            {"limits": {"cpu": 1}, "requests": {"memory": "1M"}},
            0.5,
            {"cpu": "500m", "memory": "1M"},
        ),
    ],
)
def test_no_request_of_a_function_s_pod_is_above_its_limit(resources, cpu, requests):
    _, data = files(render(functionResources=resources), "config")
    given = yaml.safe_load(data["pod-template.yaml"])
    cluster = SimpleNamespace(
        settings=KubernetesSettings("i", DefaultImages("p", "n"), pod_template=given),
        access=SimpleNamespace(account_of=lambda *_: None),
        installation=SimpleNamespace(secret="key"),
        labels={},
    )
    spec = manifests.pod_template(cluster, Template(Environment("e"), cpu=cpu), Image(""))["spec"]
    for each in (*spec["initContainers"], *spec["containers"]):
        assert each["resources"]["requests"] == requests
