"""Describes the services to clients such as grpcurl."""

from collections.abc import Mapping

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from grpc_reflection.v1alpha import reflection

from hotplate.clients import krm

_Field = FieldDescriptorProto
_BYTES, _STRING = _Field.TYPE_BYTES, _Field.TYPE_STRING


def enable(server: grpc.aio.Server) -> None:
    pool = descriptor_pool.DescriptorPool()
    request = {"resource_list": _BYTES, "image": _STRING, "Tag": _STRING, "exec_path": _STRING}
    response = {"resource_list": _BYTES, "log": _BYTES}
    pool.Add(_file(krm.SERVICE, "EvaluateFunction", ["EvaluateFunction"], request, response))
    request, response = {"service": _STRING}, {"status": _Field.TYPE_ENUM}
    health = _file(krm.HEALTH, "HealthCheck", ["Check", "Watch"], request, response)
    health.service[0].method[1].server_streaming = True
    statuses = health.message_type[1].enum_type.add(name="ServingStatus")
    for number, name in enumerate(("UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")):
        statuses.value.add(name=name, number=number)
    health.message_type[1].field[0].type_name = "ServingStatus"
    pool.Add(health)
    reflection.enable_server_reflection([krm.SERVICE, krm.HEALTH], server, pool)


def _file(
    service: str, stem: str, methods: list[str], *messages: Mapping[str, _Field.Type.ValueType]
) -> FileDescriptorProto:
    package, _, name = service.rpartition(".")
    file = FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    for ending, fields in zip(("Request", "Response"), messages, strict=True):
        message = file.message_type.add(name=stem + ending)
        for number, (field, kind) in enumerate(fields.items(), 1):
            message.field.add(name=field, number=number, type=kind, label=_Field.LABEL_OPTIONAL)
    add_method = file.service.add(name=name).method.add
    for method in methods:
        add_method(name=method, input_type=f"{stem}Request", output_type=f"{stem}Response")
    return file
