"""The objects of a function whose pods load themselves, and are called through their Service.

Its Deployment, Service and autoscaler outlast its revisions, so Kubernetes rolls an update out.
What a pod needs of one revision is in Secrets: the agent's LOAD frame, and the fetcher's input.
"""

import base64

from hotplate.backends.containers import layout
from hotplate.backends.kubernetes import names
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.clients.kubernetes.api import SECRETS, Object, allowing
from hotplate.engine.load_request import load_request
from hotplate.model.function import Function, WebServer
from hotplate.model.image import Image
from hotplate.model.limits import Limits

PORT_NAME = "hotplate-http"
"""The name of the container's port, so that the Service follows a change of its number."""
LOAD, FETCH = "load", "fetch"
FOLDERS = {LOAD: "/.hotplate/load", FETCH: "/.hotplate/fetch"}

_PART_SIZE = 1_000_000


def port_of(function: Function) -> int:
    assert isinstance(function.entry, WebServer)
    return function.entry.port or layout.AUTO_PORT


class Payload:
    """What one revision's pods load themselves from, as Secrets whose names begin with `owner`."""

    def __init__(self, owner: str, function: Function, image: Image, limits: Limits) -> None:
        self._labels = {names.GROUP: owner, names.REVISION_KEY: names.revision_key(function)}
        assert function.standalone is not None
        load = load_request(function, layout.load_spec(function, image), limits)
        values = {LOAD: load, FETCH: function.standalone.fetch_input}
        self._parts = {
            kind: {
                f"{owner}-{function.revision}-{kind}-{number}": value[start : start + _PART_SIZE]
                for number, start in enumerate(range(0, len(value), _PART_SIZE))
            }
            for kind, value in values.items()
            if value
        }

    def volumes(self) -> list[Object]:
        def source(number: int, name: str) -> Object:
            return {"secret": {"name": name, "items": [{"key": "part", "path": str(number)}]}}

        return [
            {
                "name": f"hotplate-{kind}",
                "projected": {"sources": [source(*each) for each in enumerate(parts)]},
            }
            for kind, parts in self._parts.items()
        ]

    def mounts(self, kind: str) -> list[Object]:
        mount = {"name": f"hotplate-{kind}", "mountPath": FOLDERS[kind], "readOnly": True}
        return [mount] if kind in self._parts else []

    async def store(self, cluster: Cluster, owner: Object) -> None:
        """Makes the Secrets. `owner` is a reference to the object that they go with."""
        missing = {name: part for parts in self._parts.values() for name, part in parts.items()}
        selector = ",".join(map("=".join, self._labels.items()))
        for secret in await _secrets(cluster, selector) if missing else ():
            if secret["metadata"].get("ownerReferences") == [owner]:
                missing.pop(names.name_of(secret), None)
            else:  # an earlier owner of the same name has gone, and it is about to follow
                with allowing(409):
                    await cluster.api.delete(SECRETS, secret, if_unchanged=False)
        labels = cluster.labels | self._labels
        for name, part in missing.items():
            metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
            secret = {"metadata": metadata, "immutable": True}
            secret["data"] = {"part": base64.b64encode(part).decode()}
            with allowing(409):
                await cluster.api.create(SECRETS, secret)


async def remove_other_payloads(cluster: Cluster, deployment: str, function: Function) -> None:
    """Deletes the Secrets of the Deployment's other revisions."""
    selector = f"{names.GROUP}={deployment},{names.REVISION_KEY}!={names.revision_key(function)}"
    for secret in await _secrets(cluster, selector):
        await cluster.api.delete(SECRETS, secret, if_unchanged=False)


async def _secrets(cluster: Cluster, selector: str) -> list[Object]:
    return await cluster.api.items(SECRETS, labelSelector=f"{cluster.selector},{selector}")
