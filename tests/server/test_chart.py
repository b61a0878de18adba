import contextlib
import json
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
