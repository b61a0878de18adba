"""The names and labels of what servers make in Docker and Kubernetes.

A server finds what its predecessor left by these, and operators' selectors rely on them.
"""

import contextlib
import json
import re
import sys

from tests.released.goldens import Facts
from tests.released.servers import KEY, with_known_key
from tests.support import fission, porch
from tests.support.docker import docker, inspect
from tests.support.files import write_files
from tests.support.images import Repository
from tests.support.kubernetes import Namespace
from tests.support.server import Server
from tests.support.waiting import eventually

_ABSENT = "127.0.0.1:1/absent:1"
"""An image with no digest to look up, so names are the same on every machine."""

_AT_ONE_VERSION = (
    sys.executable,
    "-c",
    "import hotplate, runpy; hotplate.__version__ = '0'; runpy.run_module('hotplate', None, '__main__')",
)
"""The version is meant to change names, since a pod holds the agent of its own release."""

_CODE = "def handler(request): return 'ok'"
_CONFIG = """
environments:
  python: {pool_size: 1}
  bare: {pool_size: 0}
functions:
  own_pod: {handler: f.py, environment: bare, min_instances: 1, network: none}
  dedicated: {handler: f.py, environment: bare, min_instances: 1, strategy: dedicated}
  pooled: {handler: f.py}
"""


def observe_docker(folder):
    facts = Facts()
    files = {"f.py": _CODE, "hotplate.yaml": "environments: {python: {pool_size: 0}}"}
    with Server(with_known_key(folder), files, backend="docker") as server:
        assert server.call("f").text == "ok"

        def note(kind, name, labels):
            subject = f"{kind} {re.sub(r'-[0-9a-f-]+$', '-*', name)}"
            known = labels | {
                key: "PID" for key in labels if labels[key] == str(server.process.pid)
            }
            facts.note(subject, *(f"{k} = {v}" for k, v in known.items() if "hotplate" in k))

        container = inspect(server.sandboxes("f")[0])
        note("container", container["Name"].lstrip("/"), container["Config"]["Labels"])
        networks = container["NetworkSettings"]["Networks"]
        volumes = [each["Name"] for each in container["Mounts"] if "hotplate" in each["Name"]]
        for kind, names in (("network", networks), ("volume", volumes)):
            for each in json.loads(docker(kind, "inspect", *names)):
                note(kind, each["Name"], each["Labels"])
    return facts


def observe_kubernetes(folder):
    facts = Facts()
    never_scheduled = {"spec": {"schedulingGates": [{"name": "example.test/never"}]}}
    write_files(folder, {"pod.yaml": json.dumps(never_scheduled)})
    flags = ("--agent-image", _ABSENT, "--pod-template", folder / "pod.yaml")
    common = {"backend": "kubernetes", "command": _AT_ONE_VERSION}
    with _namespace() as namespace:
        files = {"f.py": _CODE, "hotplate.yaml": _CONFIG}
        own = ("--namespace", namespace.name, "--python-image", _ABSENT, "--pod-services")
        with _killed(Server(folder / "serve", files, *flags, *own, **common)) as server:
            wanted = {"Deployment": 2, "Service": 2, "HorizontalPodAutoscaler": 1, "Pod": 1}
            _note_objects(facts, "serve", server, namespace, wanted)
    with _namespace() as namespace:
        runtime = {"container": {"command": ["server"]}}
        resources = (
            fission.environment("env", _ABSENT, runtime),
            fission.package("f", "def main(): pass"),
            fission.function("f"),
            fission.function("dedicated", code="f", strategy=fission.newdeploy(1)),
        )
        for each in resources:
            each["metadata"] |= {"namespace": "default", "uid": f"uid-{each['metadata']['name']}"}
        own = ("--namespace", namespace.name)
        with _killed(
            fission.Fission(folder / "fission", resources, *flags, *own, **common)
        ) as server:
            wanted = {"Deployment": 2, "Service": 1, "HorizontalPodAutoscaler": 1}
            _note_objects(facts, "fission", server, namespace, wanted)
    return facts


def observe_porch_pods(folder):
    """Their hashes depend on the registry's address, so only the shapes of those are kept."""
    facts, repository = Facts(), Repository("released")
    digest = repository.push("v1.2", {"function": b""}, Entrypoint=["/function"])["digest"]
    image = f"{repository.name}:v1.2"
    porch.define_kinds()
    with _namespace() as namespace:
        flags = ("--pod-namespace", namespace.name, "--wrapper-server-image", _ABSENT)
        with _killed(porch.Porch(folder, *flags)) as server:
            server.__enter__()
            calls = []

            def mask(text):
                text = re.sub(
                    r"(?<=dev/function = ).*", "IMAGE", text.replace(digest[7:15], "DIGEST")
                )
                return re.sub(r"\b[0-9a-f]{10,12}\b", "HASH", text)

            def keep_calling():
                if not calls or calls[-1].done():
                    calls.append(server.client.begin(image))

            wanted = {"Pod": 1, "Service": 1}
            _note_objects(facts, "porch", server, namespace, wanted, mask, keep_calling)
            server.client.channel.close()
    return facts


@contextlib.contextmanager
def _namespace():
    with Namespace(restricted=False) as made:
        made.apply(
            {"kind": "Secret", "metadata": {"name": "hotplate-key"}, "stringData": {"key": KEY}}
        )
        yield made


@contextlib.contextmanager
def _killed(server):
    """Its pods never start, so there is no waiting for it to warm up or to drain."""
    try:
        yield server
    finally:
        server.process.kill()
        server.process.wait()
        print(server.log[-4000:])


def _note_objects(facts, front, server, namespace, wanted, mask=str, provoke=list):
    seen = {}

    def has_all():
        assert server.process.poll() is None, server.log
        provoke()
        for item in namespace.get("deployments,services,horizontalpodautoscalers,pods"):
            if "generateName" not in item["metadata"]:
                seen[item["kind"], item["metadata"]["name"]] = item
        kinds = [kind for kind, _ in seen]
        return all(kinds.count(kind) >= count for kind, count in wanted.items())

    eventually(has_all)
    for (kind, name), item in seen.items():
        metadata, spec = item["metadata"], item["spec"]
        owner = metadata["ownerReferences"][0]
        subject = mask(f"{front}, {kind} {name.replace(owner['uid'][:6], 'UID')}")
        selector = spec.get("selector", {})
        listed = {
            "label": metadata.get("labels", {}),
            "selects": selector.get("matchLabels", selector),
            "pod label": spec.get("template", {}).get("metadata", {}).get("labels", {}),
        }
        for what, pairs in listed.items():
            facts.note(subject, *(mask(f"{what} {key} = {pairs[key]}") for key in pairs))
        annotations = (key for key in metadata.get("annotations", ()) if "kubernetes.io" not in key)
        facts.note(
            subject,
            *(
                f"annotation {re.sub('(?<=until.hotplate.dev/).*', 'SERVER', key)}"
                for key in annotations
            ),
        )
        facts.note(subject, mask(f"belongs to {owner['kind']} {owner['name']}"))
