"""A function as a request needs it."""

from dataclasses import dataclass

from hotplate.engine.core import Engine
from hotplate.fronts.fission.resources import schema
from hotplate.model.invocation import RawHeaders


@dataclass(frozen=True, slots=True)
class CallTarget:
    resource: schema.Function
    key: schema.Key
    engine: Engine
    name: str
    """The function's name in the engine."""
    headers: RawHeaders
    """The headers that tell the function who it is."""
    timeout: float | None

    @classmethod
    def of(cls, resource: schema.Function, engine: Engine) -> "CallTarget":
        metadata, streaming = resource.metadata, resource.spec.streaming
        headers = [
            (b"X-Fission-Function-Uid", metadata.uid.encode()),
            (b"X-Fission-Function-Name", metadata.name.encode()),
            (b"X-Fission-Function-Namespace", metadata.namespace.encode()),
            (b"X-Fission-Function-ResourceVersion", (metadata.resource_version or "1").encode()),
        ]
        timeout = (streaming and streaming.max_duration_seconds) or None
        return cls(resource, resource.key, engine, resource.key.short, headers, timeout)
