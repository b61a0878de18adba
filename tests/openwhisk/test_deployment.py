"""The chart's invokers, with actions as pods and on the node's Docker."""

import base64
import contextlib
import json
import os
import secrets
import ssl
import urllib.request
from pathlib import Path

import pytest
import trustme
import yaml

from tests.support.kubernetes import Namespace
from tests.support.marks import needs_program
from tests.support.openwhisk import (
    Controller,
    Couch,
    Installed,
    kafka_variables,
    manifest,
    runtime_image,
)
from tests.support.services import BUSYBOX_IMAGE, REGISTRY, needs
from tests.support.shipping import ROOT, helm, own_image
from tests.support.waiting import eventually, soon

pytestmark = needs_program("helm")

ECHO = "def main(args): return print('said') or args"
PODS = {"backend": "kubernetes"}


def needs_the_lab(test):
    for service in ("docker", "kubernetes", "couchdb", "kafka"):
        test = needs(service)(test)
    return test


def render(**values):
    text = helm(
        "template", "own", ROOT / "chart", values={"image": "i", "mode": "openwhisk", **values}
    )
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each
    }


def install(namespace, variables, **values):
    values = {"image": own_image(), "mode": "openwhisk", "replicas": 1, **values}
    values["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    helm("install", "hotplate", ROOT / "chart", "--namespace", namespace.name, values=values)


def add_secret(namespace, name, files):
    data = {file: base64.b64encode(content).decode() for file, content in files.items()}
    namespace.apply({"kind": "Secret", "metadata": {"name": name}, "data": data})


def start_beside_the_registry(namespace):
    """Nodes know the lab's registry by its address on loopback, so the invoker's pod has to too."""
    port = REGISTRY.partition(":")[2]
    relay = f"exec nc -ll -p {port} -e nc {os.environ['LAB_HOST_IP']} {port}"
    container = {"name": "relay", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", relay]}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 6}
    patch = {"spec": {"replicas": 1, "template": {"spec": pod}}}
    namespace.kubectl("patch", "statefulset", "hotplate", "--patch", json.dumps(patch))


def lab_certificate(name):
    return Path(os.environ["LAB_KAFKA_CERTIFICATES"], name).read_bytes()


def test_with_actions_as_pods_each_invoker_has_a_key_and_nothing_of_the_node_s():
    found = render(openwhisk=PODS, replicas=2, persistence={"enabled": True})
    invokers = found["StatefulSet", "own"]["spec"]
    assert [each["metadata"]["name"] for each in invokers["volumeClaimTemplates"]] == ["state"]
    assert "host" not in json.dumps(invokers["template"]["spec"]["volumes"])
    [keys] = (rule for rule in found["Role", "own"]["rules"] if rule["resources"] == ["secrets"])
    assert (keys["verbs"], keys["resourceNames"]) == (["get"], ["own-0-key", "own-1-key"])
    assert all(("Secret", name) in found for name in keys["resourceNames"])
    [selected] = found["NetworkPolicy", "own"]["spec"]["podSelector"]["matchExpressions"]
    assert selected["values"] == ["own-0", "own-1"]


@pytest.mark.parametrize("is_required", [True, None, False])
def test_only_an_explicit_false_drops_client_certificates(is_required):
    found = render(openwhisk={"tlsSecret": "tls", "clientCertificates": is_required})
    [server] = found["StatefulSet", "own"]["spec"]["template"]["spec"]["containers"]
    assert ("--tls-client-ca=/tls/ca.crt" in server["args"]) == (is_required is not False)


@needs_the_lab
async def test_the_chart_runs_actions_as_pods_and_reads_kafka_with_a_client_certificate():
    couch, prefix = Couch(), f"t{secrets.token_hex(4)}-"
    invoker = Installed(couch, prefix)
    variables = couch.variables("apache") | {
        "RUNTIMES_MANIFEST": manifest(runtime_image(), [{"initialCount": 1, "memory": "128 MB"}]),
        "KAFKA_HOSTS": os.environ["LAB_KAFKA_SSL"],
    }
    variables |= kafka_variables(
        topics_prefix=prefix,
        common_securityProtocol="SSL",
        common_sslTruststoreLocation="/conf/ca.crt",
        common_sslKeystoreLocation="/conf/own.pem",
    )
    own = lab_certificate("client.key") + lab_certificate("client.crt")
    message = invoker.message(couch.action("f", ECHO), {"a": 1}, blocking=False)
    with Namespace(restricted=False) as namespace:
        add_secret(namespace, "stores", {"ca.crt": lab_certificate("ca.crt"), "own.pem": own})
        values = PODS | {"secretMounts": {"/conf": "stores"}}
        install(namespace, variables, openwhisk=values, replicas=0)
        start_beside_the_registry(namespace)
        async with Controller(invoker) as controller:
            await soon(lambda: controller.pings)
            await controller.invoke(message)
        record = await soon(lambda: couch.record(message))
        assert (record["response"]["result"], record["logs"][0][-4:]) == ({"a": 1}, "said")
        # Apache's network policies keep pods with this label from CouchDB and Kafka.
        assert namespace.get("pods", "--selector=user-action-pod=true")
        assert namespace.get("deployments"), "the stem cells have no pool"
        assert "forbidden" not in namespace.kubectl("logs", "hotplate-0", "--container=server")
        helm("uninstall", "hotplate", "--namespace", namespace.name)
        await soon(lambda: all("deletionTimestamp" in p["metadata"] for p in namespace.get("pods")))


@needs_the_lab
def test_the_chart_runs_digitalocean_s_invoker_on_the_node_s_docker(tmp_path):
    def result():
        url, body = "https://127.0.0.1:8443/invoke", json.dumps(message).encode()
        with contextlib.suppress(OSError), urllib.request.urlopen(url, body, context=tls) as reply:
            return json.load(reply)

    couch, authority, tls = Couch(prefixed=False), trustme.CA(), ssl.create_default_context()
    authority.configure_trust(tls)
    own = authority.issue_cert("127.0.0.1")
    message = Installed(couch).message(couch.action("f", ECHO), {"a": 1})
    variables = couch.variables("digitalocean") | {
        "RUNTIMES_MANIFEST": manifest(runtime_image()),
        "KAFKA_HOSTS": os.environ["LAB_KAFKA_SSL"],
    }
    settings = {"dialect": "digitalocean", "kafka-server-name": "lab"}
    settings |= {"kafka-cert": "/certs/client.crt", "kafka-key": "/certs/client.key"}
    values = {
        "dockerSocket": os.environ["DOCKER_HOST"].removeprefix("unix://"),
        "stateFolder": str(tmp_path),
        "tlsSecret": "own",
        "clientCertificates": False,
        "secretMounts": {"/certs": "kafka"},
    }
    with Namespace() as namespace:
        privileged = "pod-security.kubernetes.io/enforce=privileged"
        namespace.kubectl("label", "--overwrite", "namespace", namespace.name, privileged)
        pair = {"tls.crt": own.cert_chain_pems[0].bytes(), "tls.key": own.private_key_pem.bytes()}
        add_secret(namespace, "own", pair)
        names = ("ca.crt", "client.crt", "client.key")
        add_secret(namespace, "kafka", {name: lab_certificate(name) for name in names})
        install(namespace, variables, openwhisk=values, settings=settings, service={"port": 8443})
        ack = eventually(result)
        eventually(lambda: "reading invoker0" in namespace.kubectl("logs", "hotplate-0"))
        namespace.kubectl("delete", "statefulset", "hotplate", "--cascade=foreground")
    assert (ack["invoker"]["instance"], ack["response"]["response"]["result"]) == (0, {"a": 1})
