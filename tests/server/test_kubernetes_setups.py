"""Clusters that differ from the lab's defaults, and what `doctor` says of them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from hotplate.backends.kubernetes import preflight
from tests.server import test_kubernetes
from tests.support.images import Repository, busybox
from tests.support.kubernetes import kubectl
from tests.support.services import needs
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")
namespace, replica = test_kubernetes.namespace, test_kubernetes.replica

PODS = "create,delete,get,list,patch,watch"


def test_an_image_that_only_the_node_may_pull_runs_its_entrypoint(replica, namespace, tmp_path):
    private, files = Repository(namespace.name, private=True), {"bin/echo": busybox()}
    private.push("1", files, Env=["PATH=/bin"], Entrypoint=["echo", "a b"], Cmd=["c"])
    private.push("2", files, WorkingDir="/bin", Cmd=["./echo", "d"])
    login = json.dumps({"auths": {private.host: {"auth": private.auth}}})
    secret = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login}}
    namespace.apply({"kind": "Secret", "metadata": {"name": "pull"}, **secret})
    namespace.apply(
        {"kind": "Secret", "metadata": {"name": "hotplate-key"}, "stringData": {"key": "k" * 16}}
    )
    (tmp_path / "pod.yaml").write_text("spec: {imagePullSecrets: [{name: pull}]}")
    variables = namespace.account(tmp_path, {"pods": PODS, "secrets:hotplate-key": "get"})
    config = f"""functions:
      plain: {{image: "{private.name}:1"}}
      own: {{image: "{private.name}:1", args: [own]}}
      relative: {{image: "{private.name}:2"}}
    """
    variables["DOCKER_CONFIG"] = str(tmp_path)
    server = replica(
        test_kubernetes.NO_POOL + config, "--pod-template", tmp_path / "pod.yaml", env=variables
    )
    with ThreadPoolExecutor() as callers:
        replies = callers.map(server.call, ("plain", "own", "relative"))
    assert [each.text for each in replies] == ["a b c\n", "a b own\n", "d\n"]
    assert f"refused access to {private.name.partition('/')[2]}" in server.log
    assert [each for each in namespace.get("pods") if "-probe-" in each["metadata"]["name"]] == []


def test_a_call_waits_for_a_node_for_as_long_as_it_is_told_to(replica, namespace, tmp_path):
    (tmp_path / "pod.yaml").write_text(f"spec: {{nodeSelector: {{{namespace.name}: added}}}}")
    flags = ("--pod-template", tmp_path / "pod.yaml")
    patient = replica(test_kubernetes.NO_POOL, *flags, "--wait-for-node=2m")
    with ThreadPoolExecutor() as caller:
        waiting = caller.submit(patient.call, "f")
        eventually(lambda: namespace.pods("f"))
        hasty = replica(test_kubernetes.NO_POOL, *flags, "--installation=hasty")
        assert "raise --wait-for-node" in hasty.call("f").text
        kubectl("label", "nodes", "--all", f"{namespace.name}=added")
        try:
            assert waiting.result().status == 200
        finally:
            kubectl("label", "nodes", "--all", f"{namespace.name}-")


async def test_doctor_names_each_thing_that_would_fail(namespace, tmp_path, monkeypatch):
    async def missing(**variables):
        found = await preflight.examine(
            os.environ | {"HOTPLATE_NAMESPACE": namespace.name} | variables
        )
        return {each.name: each.detail for each in found if not each.active}

    assert await missing() == {}
    assert namespace.get("pods,secrets") == []
    assert "not found" in (await missing(HOTPLATE_NAMESPACE="absent"))["admission"]
    limited = await missing(**namespace.account(tmp_path, {"pods": PODS}))
    assert {"key", "rights: network", "pods' addresses"} <= limited.keys() - {"rights: pods"}
    namespace.apply(
        {"kind": "Secret", "metadata": {"name": "hotplate-key"}, "stringData": {"key": "k"}}
    )
    namespace.kubectl("create", "quota", "none", "--hard=pods=0")
    eventually(lambda: namespace.get("quota", "none")["status"])
    monkeypatch.setattr(preflight, "PLATFORM", "linux/s390x")
    assert (await missing()).keys() == {"key", "admission", "nodes"}
