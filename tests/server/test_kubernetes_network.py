"""`network` and web servers' ports in a cluster. The lab enforces policies only with `policies`."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server import test_kubernetes
from tests.support.services import BUSYBOX_IMAGE, NAMED, needs
from tests.support.shipping import ROOT, helm
from tests.support.waiting import eventually

pytestmark = needs("kubernetes")
namespace, replica = test_kubernetes.namespace, test_kubernetes.replica

HOST, PUBLIC = os.environ.get("LAB_HOST_IP"), os.environ.get("LAB_PUBLIC_IP")
CODE = """
import socket
def reaches(host, port):
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True
def handler(request):
    return [reaches(*each) for each in request.json()]
"""
WEB = f"web: {{image: {BUSYBOX_IMAGE}, command: 'httpd -f -p 8080', port: auto, min_instances: 1}}"
EXPOSED = "web: its server listens at its pod's address"


def apply_chart_s_policies(namespace):
    """But this machine is the server, which a node's own pods always admit."""
    values = {"image": "i", "project": {"configMap": "c"}}
    shown = ("--namespace", namespace.name, "--show-only=templates/network.yaml")
    namespace.kubectl(
        "apply",
        "--filename=-",
        input=helm("template", "hotplate", ROOT / "chart", *shown, values=values),
    )


def policies(namespace):
    return {
        each["metadata"]["name"].removeprefix("hotplate-network-")
        for each in namespace.get("networkpolicies", "--selector=hotplate.dev/network")
    }


def reached(server, function, *targets):
    response = server.call(function, json.dumps(targets).encode())
    assert response.status == 200, response.text
    return response.json()


@pytest.fixture
def ports():
    with socket.create_server(("", 0)) as first, socket.create_server(("", 0)) as second:
        yield first.getsockname()[1], second.getsockname()[1]


@pytest.mark.skipif("policies" in NAMED, reason="this cluster enforces policies")
def test_where_policies_are_ignored_no_function_that_needs_one_starts(replica, namespace):
    apply_chart_s_policies(namespace)
    config = f"""
        environments: {{python: {{pool_size: 1}}}}
        functions:
          f: {{network: public}}
          own: {{handler: f.py, strategy: dedicated, network: {{allow: ["10.0.0.0/8:8000-8100", "fd00::/8"]}}}}
          {WEB}
    """
    server = replica(config, "--hold-for=6s", code=f"print('it has run'){CODE}")
    with ThreadPoolExecutor() as callers:
        for response in callers.map(server.call, ("f", "own")):
            assert response.error == (503, "start_failed")
            assert "the cluster does not enforce its NetworkPolicy" in response.text
    eventually(lambda: EXPOSED in server.log and "since the cluster does not" in server.log)
    assert "it has run" not in server.log
    assert len(policies(namespace) - {"probe", "public"}) == 1


def test_what_keeps_a_policy_from_being_made_is_named(replica, namespace, tmp_path):
    config = f"""
        environments: {{python: {{pool_size: 0}}}}
        functions:
          f: {{network: public}}
          named: {{handler: f.py, network: {{allow: [10.0.0.0/8, "*.a.test"]}}}}
          {WEB.replace(", min_instances: 1", "")}
    """
    rules = {
        "pods": "create,delete,get,list,patch,watch",
        "secrets": "get,create",
        "networkpolicies": "get,list,watch",
    }
    server = replica(config, code=CODE, env=namespace.account(tmp_path, rules))
    assert (
        "*.a.test by name, and on Kubernetes a NetworkPolicy knows only"
        in server.call("named").text
    )
    refusal = server.call("f").text
    assert all(
        each in refusal
        for each in ("cannot create resource", "networkpolicies", "network: outbound")
    )
    eventually(lambda: EXPOSED in server.log and "since no NetworkPolicy" in server.log)
    assert namespace.get("pods") == []


@needs("policies")
def test_each_kind_of_pod_reaches_only_what_its_setting_lists(replica, namespace, ports):
    apply_chart_s_policies(namespace)
    first, second = ports
    config = f"""
        environments: {{python: {{pool_size: 1}}}}
        functions:
          f: {{}}
          pooled: {{handler: f.py, network: public}}
          bare: {{handler: f.py, memory: 100MiB, network: {{allow: ["{HOST}:{first}", "public:{second}"]}}}}
          own: {{handler: f.py, strategy: dedicated, network: {{allow: [10.0.0.0/8]}}}}
          {WEB}
    """
    server = replica(config, code=CODE)
    targets = [
        (HOST, first),
        (HOST, second),
        (PUBLIC, first),
        (PUBLIC, second),
        ("kubernetes.default", 443),
    ]
    assert {name: reached(server, name, *targets) for name in ("f", "pooled", "bare", "own")} == {
        "f": [True, True, True, True, True],
        "pooled": [False, False, True, True, False],
        "bare": [True, False, False, True, False],
        "own": [True, True, False, False, True],
    }
    assert server.call("web").status == 404
    [web] = namespace.pods("web").values()
    assert reached(server, "f", (web["status"]["podIP"], 8080)) == [False]
    eventually(
        lambda: (
            not [
                each
                for each in namespace.get("pods")
                if each["metadata"]["name"].startswith("hotplate-probe-")
            ]
        )
    )
    assert "its server listens" not in server.log


@needs("policies")
def test_a_policy_is_restored_is_not_widened_and_goes_after_its_last_pod(replica, namespace, ports):
    def serve(network):
        config = (
            f"environments: {{python: {{pool_size: 0}}}}\nfunctions: {{f: {{network: {network}}}}}"
        )
        return replica(config, "--hold-for=6s", code=CODE)

    spec = {
        "podSelector": {},
        "policyTypes": ["Egress"],
        "egress": [{"ports": [{"port": ports[0]}]}],
    }
    namespace.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "lax"},
            "spec": spec,
        }
    )
    server = serve("public")
    assert "the NetworkPolicy lax would let the function reach more" in server.call("f").text
    namespace.kubectl("delete", "networkpolicy", "lax")
    eventually(lambda: server.call("f", b"[]").status == 200)
    made = namespace.get("networkpolicy", "hotplate-network-public")["spec"]
    namespace.kubectl("delete", "networkpolicy", "hotplate-network-public")
    eventually(lambda: "public" in policies(namespace))
    namespace.kubectl(
        "patch",
        "networkpolicy",
        "hotplate-network-public",
        "--type=merge",
        '--patch={"spec": {"egress": [{}]}}',
    )
    eventually(lambda: namespace.get("networkpolicy", "hotplate-network-public")["spec"] == made)
    eventually(lambda: reached(server, "f", (HOST, ports[0]), (PUBLIC, ports[0])) == [False, True])
    test_kubernetes.stop(server)
    serve("outbound")
    eventually(lambda: "public" not in policies(namespace))
    assert namespace.get("pods", "--selector=hotplate.dev/network=public") == []
    eventually(lambda: not policies(namespace) and not namespace.get("pods"))
