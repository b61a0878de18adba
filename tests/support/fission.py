"""Fission's specs, a real `hotplate fission`, and a router written from the contract."""

import base64
import hashlib
import hmac
import io
import json
import os
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import yaml

from tests.support.images import server_image
from tests.support.kubernetes import kubectl
from tests.support.server import Server

RUNTIME = Path(__file__).with_name("fission_runtime.py")
PYTHON, NODE = "ghcr.io/fission/python-env", "ghcr.io/fission/node-env-22:1"
"""For the process backend alone, which only reads their names."""


def runtime_image():
    return server_image("fission-runtime", RUNTIME)


def image_for(backend):
    return "example.test/contract-runtime" if backend == "process" else runtime_image()


def resource(kind, name, **rest):
    version = "v1" if kind in ("Secret", "ConfigMap") else "fission.io/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **rest}


def environment(name, image, runtime=(), **spec):
    spec = {"version": 3, "poolsize": 1, "runtime": {"image": image, **dict(runtime)}} | spec
    return resource("Environment", name, spec=spec)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(
                name, textwrap.dedent(content) if isinstance(content, str) else content
            )
    return buffer.getvalue()


def literal(code):
    data = zipped(code) if isinstance(code, dict) else code
    data = textwrap.dedent(data).encode() if isinstance(data, str) else data
    return {"literal": base64.b64encode(data).decode()}


def package(name, code):
    return resource("Package", name, spec={"deployment": literal(code)})


def function(name, on="env", code=None, entry="", strategy=None, **spec):
    """Its package is the one named `code`, or else has its own name."""
    reference = {"packageref": {"name": code or name}, "functionName": entry}
    spec |= {"environment": {"name": on}, "package": reference}
    spec["InvokeStrategy"] = {"ExecutionStrategy": {"ExecutorType": "poolmgr"} | (strategy or {})}
    return resource("Function", name, spec=spec)


def newdeploy(least=0, most=1, **more):
    return {"ExecutorType": "newdeploy", "MinScale": least, "MaxScale": most, **more}


def trigger(name, to=None, **spec):
    where = {} if "relativeurl" in spec else {"prefix": f"/{name}"}
    usual = {"methods": ["GET", "POST"], "functionref": {"type": "name", "name": to or name}}
    return resource("HTTPTrigger", name, spec=usual | where | spec)


def with_triggers(*resources):
    names = (each["metadata"]["name"] for each in resources if each["kind"] == "Function")
    return [*resources, *map(trigger, names)]


def signed(master, service, method, target, body=b"", now=None):
    now = int(time.time()) if now is None else now
    extracted = hmac.digest(b"", master.encode(), "sha256")
    key = hmac.digest(extracted, f"fission-internal-v1:{service}".encode() + b"\1", "sha256")
    text = "\n".join([method, target, hashlib.sha256(body).hexdigest(), str(now // 60 * 60)])
    signature = hmac.digest(key, text.encode(), "sha256").hex()
    return {"X-Fission-Auth-Timestamp": str(now), "X-Fission-Auth-Signature": signature}


def define_kinds(kinds=("Environment", "Package", "Function", "HTTPTrigger", "TimeTrigger")):
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
    }
    for kind in kinds:
        name = f"{kind.lower()}{'es' if kind.endswith('s') else 's'}.fission.io"
        names = {"kind": kind, "plural": name.partition(".")[0]}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": {
                "group": "fission.io",
                "scope": "Namespaced",
                "names": names,
                "versions": [version],
            },
        }
        kubectl("create", "--filename=-", input=json.dumps(definition), check=False)
        kubectl("wait", "--for=condition=Established", f"crd/{name}")


class Fission(Server):
    subcommand = "fission"

    def __init__(
        self, folder, resources, *flags, files=(), master=None, env=(), python=True, **more
    ):
        """With no resources, it follows the cluster."""
        self.master = master
        flags += ("--internal-port", "0", "--executor-port", "0")
        flags += ("--runtime", f"example.test/contract-runtime={sys.executable} {RUNTIME}")
        flags += ("--python", sys.executable) if python else ()
        env = dict(env) | ({"FISSION_INTERNAL_AUTH_SECRET": master} if master else {})
        specs = {"specs/all.yaml": yaml.safe_dump_all(resources).encode()} if resources else {}
        path = "specs" if resources else None
        super().__init__(folder, specs | dict(files), *flags, path=path, env=env, **more)

    def __enter__(self):
        super().__enter__()
        about = self.api("status")
        self.internal_url, self.executor_url = about["internal_url"], about["executor_url"]
        return self

    def rewrite(self, resources):
        (self.project / "specs/new").write_text(yaml.safe_dump_all(resources))
        os.replace(self.project / "specs/new", self.project / "specs/all.yaml")

    def serving(self, name):
        return [each for each in self.sandboxes(name) if each["state"] == "ready"]

    def internal(self, target, body=b"", method="POST"):
        headers = (
            signed(self.master, "router-internal", method, target, body) if self.master else {}
        )
        return self.request(target, body, method, headers, url=self.internal_url)

    # What Fission's router does

    def executor(self, route, value):
        body, target = json.dumps(value).encode(), f"/v2/{route}"
        headers = signed(self.master, "executor", "POST", target, body) if self.master else {}
        return self.request(target, body, headers=headers, url=self.executor_url)

    def address_of(self, function):
        response = self.executor("getServiceForFunction", function)
        assert response.status == 200, response.text
        return response.text

    def untap(self, function, address):
        return self.executor("unTapService", _tap(function, address))

    def tap(self, function, address):
        return self.executor("tapServices", [_tap(function, f"http://{address}")])

    def at(self, address, path="/"):
        return self.request(path, url=f"http://{address}")


def _tap(function, address):
    executor = function["spec"]["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"]
    return {"FnMetadata": function["metadata"], "FnExecutorType": executor, "ServiceURL": address}
