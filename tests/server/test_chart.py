import contextlib
import json
import socket
from urllib.request import urlopen

import pytest
import yaml

from tests.support.kubernetes import Namespace
from tests.support.services import BUSYBOX_IMAGE, PYTHON_IMAGE, REGISTRY, needs
from tests.support.shipping import ROOT, helm, install, own_image
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")

CONFIG = """
environments: {python: {pool_size: 1}}
functions:
  f: {secrets: {TOKEN: {from_kubernetes: {name: db, key: password}}}}
  dedicated: {handler: f.py, strategy: dedicated, env: {TOKEN: none}}
"""
CODE = "import os, socket\ndef handler(request): return [socket.gethostname(), os.environ['TOKEN']]"


@needs("docker")
def test_the_image_and_the_chart_serve_functions_through_the_service():
    def call(name):
        with contextlib.suppress(ConnectionError), urlopen(f"http://{address}/fn/{name}") as reply:
            return json.load(reply)

    with Namespace() as namespace:
        namespace.apply(
            {"kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "pw"}}
        )
        values = {
            "image": own_image(),
            "project": {"files": {"hotplate.yaml": CONFIG, "f.py": CODE}},
            "secrets": ["db"],
            "settings": {
                "python-image": PYTHON_IMAGE,
                "insecure-registry": [REGISTRY],
                "keep-records": 1000000,
            },
        }
        address = install(namespace, values)
        [pod, token] = eventually(lambda: call("f"))
        assert (token, {call("f")[0] for _ in range(10)}) == ("pw", {pod})
        assert call("dedicated")[1] == "none"
        assert pod in namespace.kubectl("exec", "service/hotplate", "--", "hotplate", "ps")
        key = namespace.get("secret", "hotplate-key")["data"]
        install(namespace, values | {"replicas": 1})
        assert namespace.get("secret", "hotplate-key")["data"] == key
        helm("uninstall", "hotplate", "--namespace", namespace.name)
        eventually(lambda: not namespace.get("deployments") and not namespace.pods("f"))


@pytest.mark.parametrize(
    "project", [{"configMap": "mine"}, {"image": BUSYBOX_IMAGE}], ids=lambda each: min(each)
)
def test_the_cluster_accepts_the_chart_s_other_forms(project):
    values = {
        "image": PYTHON_IMAGE,
        "project": project,
        "persistence": {"enabled": True},
        "imagePullSecrets": ["login"],
        "settings": {"pod-services": True, "watch": False},
        "podTemplate": {"spec": {"priorityClassName": "low"}},
    }
    rendered = helm("template", "own", ROOT / "chart", values=values)
    with Namespace() as namespace:
        rendered = rendered.replace('namespace: "default"', f"namespace: {namespace.name}")
        namespace.kubectl(
            "apply", "--dry-run=server", "--warnings-as-errors", "--filename=-", input=rendered
        )
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    assert (
        "--pod-services"
        in objects["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["args"]
    )
    given = yaml.safe_load(objects["ConfigMap"]["data"]["pod-template.yaml"])["spec"]
    assert given == {"imagePullSecrets": [{"name": "login"}], "priorityClassName": "low"}


@pytest.mark.parametrize(("replicas", "lasts"), [(1, True), (1, False), (2, True)])
def test_only_a_single_server_with_a_volume_keeps_state(replicas, lasts):
    values = {"image": "i", "replicas": replicas, "persistence": {"enabled": lasts}}
    with_files = helm("template", ROOT / "chart", values=values | {"project": {"configMap": "c"}})
    assert ("--stateless" not in with_files) == (replicas == 1 and lasts)
    if "--stateless" in with_files:
        with pytest.raises(AssertionError, match="set one of"):
            helm("template", ROOT / "chart", values=values)
    else:
        assert "- /project" not in helm("template", ROOT / "chart", values=values)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_the_chart_s_server_answers_on_ipv4_and_ipv6(serve):
    rendered = helm("template", ROOT / "chart", values={"image": "i", "project": {"image": "p"}})
    [container] = server_pod(filter(None, yaml.safe_load_all(rendered)))["spec"]["containers"]
    hosts = [each for each in container["args"] if each.startswith(("--host", "--admin-host"))]
    server = serve({"f.py": "def handler(request): return 'up'"}, *hosts)
    for host in ("127.0.0.1", "[::1]"):
        calls, admin = (each.replace("127.0.0.1", host) for each in (server.url, server.admin_url))
        assert server.call("f", url=calls).text == "up"
        assert server.request("/healthz", url=admin).status == 200


def fission_objects(**values):
    values |= {"image": "i", "mode": "fission"}
    rendered = helm("template", "own", ROOT / "chart", "--namespace=fission", values=values)
    return list(filter(None, yaml.safe_load_all(rendered)))


def server_pod(objects):
    return next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]


def test_each_of_fission_s_namespaces_gets_rights_a_key_and_a_policy_from_the_release():
    objects = fission_objects(fission={"namespaces": ["a", "b"]})
    for kind, expected in (
        ("Role", "a b"),
        ("RoleBinding", "a b"),
        ("NetworkPolicy", "a a b b"),
        ("Secret", "a b fission"),
    ):
        found = [each["metadata"]["namespace"] for each in objects if each["kind"] == kind]
        assert sorted(found) == expected.split(), kind
    pod = server_pod(objects)
    assert {"--watch-namespace=a", "--watch-namespace=b"} < {*pod["spec"]["containers"][0]["args"]}
    assert pod["metadata"]["labels"]["svc"] == "own"
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == "8081"


@pytest.mark.parametrize(("settings", "lingers"), [({"port": "off"}, False), ({}, True)])
def test_an_executor_alone_stops_lending_once_its_successor_is_ready(settings, lingers):
    [container] = server_pod(fission_objects(settings=settings))["spec"]["containers"]
    assert ("lifecycle" in container) == lingers


def test_with_fission_s_policies_only_the_public_and_admin_ports_are_open_to_all():
    objects = fission_objects(fission={"networkPolicy": True})
    [policy] = (each["spec"] for each in objects if each["metadata"]["name"] == "own-servers")
    labels = server_pod(objects)["metadata"]["labels"]
    assert policy["podSelector"]["matchLabels"].items() <= labels.items()
    is_open = {to["port"]: "from" not in rule for rule in policy["ingress"] for to in rule["ports"]}
    assert is_open == {8080: True, 8081: True, 8887: False, 8889: False}
