"""A real `hotplate porch`, and a client written from Porch's contract alone."""

import contextlib
import functools
import json
import os
import re
import subprocess

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.support.files import write_files
from tests.support.kubernetes import kubectl
from tests.support.server import HOTPLATE, Server
from tests.support.waiting import TIMEOUT

METHOD = "/evaluator.FunctionEvaluator/EvaluateFunction"
PREFIX = "ghcr.io/kptdev/krm-functions-catalog"
EMPTY = b"apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\n"
OLDER_ROLE = {
    "pods": "create,delete,patch,get,list,watch",
    "services,endpoints": "create,delete,get,list,watch",
    "secrets": "create,delete,update,get",
}
STOCK_ROLE = OLDER_ROLE | {
    "functionconfigs": "get,list,watch,patch",
    "functionconfigs/status": "get,update,patch",
    "podtemplates,servicetemplates": "get,list,watch,create,update,patch",
}


@functools.cache
def define_kinds():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    for kind in ("FunctionConfig", "ServiceTemplate"):
        names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "config.porch.kpt.dev"
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{names['plural']}.{group}"},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
        }
        kubectl("create", "--filename=-", input=json.dumps(definition), check=False)
        kubectl("wait", "--for=condition=established", f"crd/{definition['metadata']['name']}")


def _message(name, **fields):
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3")
    message = file.message_type.add(name=name)
    for number, (field, kind) in enumerate(fields.items(), 1):
        message.field.add(name=field, number=number, type=f"TYPE_{kind}", label="LABEL_OPTIONAL")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


Request = _message(
    "Request", resource_list="BYTES", image="STRING", Tag="STRING", exec_path="STRING"
)
Response = _message("Response", resource_list="BYTES", log="BYTES")


class Client:
    def __init__(self, address):
        options = [("grpc.max_receive_message_length", -1), ("grpc.max_metadata_size", 2**22)]
        self.address, self.channel = address, grpc.insecure_channel(address, options)
        self.stub = self.channel.unary_unary(METHOD, Request.SerializeToString, Response.FromString)

    def evaluate(self, image, resource_list=EMPTY, timeout=100, **more):
        return self.stub(Request(resource_list=resource_list, image=image, **more), timeout)

    def begin(self, image, resource_list=EMPTY):
        """Its deadline is past any wait, so that it cannot stand in for a cancellation."""
        return self.stub.future(Request(resource_list=resource_list, image=image), 2 * TIMEOUT)

    def refusal(self, *arguments, **more):
        """The status code's name, and its text."""
        try:
            self.evaluate(*arguments, **more)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        raise AssertionError("it succeeded")


class Porch(Server):
    """`binaries` go in its --functions, each as `NAME:v1`."""

    def __init__(self, folder, *flags, binaries=None, env=None):
        self.project, self.state, self._log = folder, folder / "state", folder / "server.log"
        self._closing = contextlib.ExitStack()
        for name in write_files(folder / "functions", binaries or {}).glob("*"):
            name.chmod(0o755)
        listed = [{"function": name, "images": [f"{PREFIX}/{name}:v1"]} for name in binaries or ()]
        write_files(folder, {"config.yaml": json.dumps({"functions": listed})})
        own = ("--state-dir", self.state, "-port", "0", "-admin-port=0")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*HOTPLATE, "porch", *own, *flags],
                stdout=log,
                stderr=log,
                cwd=folder,
                env=os.environ | (env or {}),
            )

    def __enter__(self):
        super().__enter__()
        self.client = Client(re.sub("^grpc://", "", self.url))
        self._closing.callback(self.client.channel.close)
        return self
