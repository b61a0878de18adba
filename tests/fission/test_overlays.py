"""Each pod spec that gives Fission a valid pod gives hotplate one too."""

import json

import pytest

from hotplate.fronts.fission.functions import pod_options
from hotplate.fronts.fission.functions.overlays import pod_of_container, pod_of_environment
from hotplate.fronts.fission.resources import reading, schema
from tests.support.fission import environment, function

SIDE = {"name": "side", "image": "side"}
CPU = {"containerName": "env", "resource": "limits.cpu"}
PROBE = {"httpGet": {"path": "/healthz", "port": "http-env"}}


def mounting(*names):
    return {"volumeMounts": [{"name": name, "mountPath": f"/in/{name}"} for name in names]}


def pod_for(**runtime):
    found = reading.read_resource(schema.Environment, environment("env", "own", runtime), "a", [])
    before, pod = repr(found), pod_of_environment(found)
    options = pod_options.for_pool(found, pod, schema.Resources())
    assert repr(found) == before
    return pod.container, json.loads(options.pod)["spec"]


@pytest.mark.parametrize(
    "runtime",
    [
        {"container": {"name": "mine"}, "podspec": {"containers": [{"name": "mine"}]}},
        {"container": {"name": "mine"}, "podspec": {"containers": [{"name": "env"}]}},
        {"container": {"name": "", "image": "", "args": [], "env": None}},
        {"podspec": {"containers": None, "volumes": None, "initContainers": []}},
        {"podspec": {"containers": [{"name": "fetcher", "resources": {"limits": {"cpu": "1"}}}]}},
        {"podspec": {"containers": [SIDE | mounting("userfunc", "secrets", "podinfo")]}},
        {"podspec": {"initContainers": [SIDE | mounting("configmaps")]}},
        {"container": mounting("userfunc")},
        {"podspec": {"containers": [SIDE | {"name": "function"}, SIDE | {"name": "agent"}]}},
        {"podspec": {"initContainers": [SIDE | {"name": "agent"}]}},
        {"container": {"readinessProbe": PROBE}},
        {"container": {"env": [{"name": "CPU", "valueFrom": {"resourceFieldRef": CPU}}]}},
        {"podspec": {"readinessGates": [{"conditionType": "a"}], "ephemeralContainers": [SIDE]}},
    ],
    ids=json.dumps,
)
def test_the_pod_is_whole(runtime):
    container, spec = pod_for(**runtime)
    assert (container.image, container.args) == ("own", None)
    own, *sidecars = spec["containers"]
    others = [*sidecars, *spec["initContainers"][1:]]
    names = [each["name"] for each in (own, spec["initContainers"][0], *others)]
    assert len(set(names)) == len(names)
    assert all(each.get("image") for each in others)
    mounted = {mount["name"] for each in (own, *others) for mount in each.get("volumeMounts", ())}
    assert mounted <= {each["name"] for each in spec["volumes"]}
    assert '"containerName": "env"' not in json.dumps(spec)
    assert "readinessProbe" not in own or own["ports"][0]["name"] == "http-env"
    assert not spec.keys() & {"readinessGates", "ephemeralContainers"}


def test_a_container_with_its_own_name_is_the_runtime_and_shares_its_code_with_a_sidecar():
    listed = [SIDE | {"name": "env"} | mounting("userfunc"), {"name": "mine", "args": ["b"]}]
    container, spec = pod_for(
        container={"name": "mine", "args": ["a"]}, podspec={"containers": listed}
    )
    assert container.args == ("a", "b")
    assert [each["name"] for each in spec["containers"]] == ["function", "env"]
    assert {"name": "userfunc", "mountPath": "/userfunc"} in spec["containers"][0]["volumeMounts"]


def test_a_container_function_has_no_fetcher_so_a_sidecar_may_have_that_name():
    own = {"name": "f", "image": "own", "ports": [{"containerPort": 80}], "env": None}
    document = function("f", podspec={"containers": [own, SIDE | {"name": "fetcher"}]})
    pod = pod_of_container(reading.read_resource(schema.Function, document, "a", []))
    assert pod.rest["containers"] == [SIDE | {"name": "fetcher"}]
