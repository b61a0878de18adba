"""What the rest of Fission reads back from the cluster: conditions, and each function's Service."""

import asyncio
import hashlib
import logging
from collections.abc import Iterable
from datetime import UTC, datetime

from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.clients.kubernetes.api import SERVICES, ApiError, Object, allowing
from hotplate.engine.observer import Observer
from hotplate.fronts.fission.functions import pod_options
from hotplate.fronts.fission.functions.runners import RUNTIME_PORT
from hotplate.fronts.fission.reconciler import Reconciler
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.cluster_source import ClusterSource, path_of
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.router.routes import Triggers
from hotplate.model.backoff import Backoff
from hotplate.model.pods import REVISION_LABEL
from hotplate.model.record import SandboxEvent

log = logging.getLogger(__name__)

_BACKOFF = Backoff(1.0, 10.0)

Conditions = dict[str, tuple[bool, str, str]]
"""Conditions by their type: whether each holds, its reason and a message."""


class ClusterWriter(Observer):
    """Writes to the cluster when a resource changes or a sandbox becomes ready."""

    def __init__(
        self, sources: dict[str, ClusterSource], reconciler: Reconciler, triggers: Triggers | None
    ) -> None:
        """Without `triggers`, their conditions are for Fission's router to write."""
        self._sources, self._reconciler, self._triggers = sources, reconciler, triggers
        self._written: dict[Key, object] = {}
        self._queue = WorkQueue("write to the cluster", self._write, workers=1, backoff=_BACKOFF)

    def changed(self, keys: set[Key]) -> None:
        functions = {key for key in keys if key.kind == schema.Function.kind}
        self._add(filter(self._has_served, functions))
        if triggers := self._triggers:
            self._add(key for key in keys if key.kind == schema.Trigger.kind)
            routes = triggers.routes.values() if functions else ()
            self._add(each.trigger for each in routes if functions.intersection(each.functions))

    def sandbox_changed(self, event: SandboxEvent) -> None:
        if event.state == "ready":
            self._add([schema.function_key(event.function)])

    async def close(self) -> None:
        await self._queue.close()

    async def _write(self, key: Key) -> None:
        try:
            is_trigger = key.kind == schema.Trigger.kind
            await (self._write_trigger(key) if is_trigger else self._write_function(key))
        except ApiError as error:
            log.warning("the %s was not updated: %s", key, error)
            if error.is_transient:
                await asyncio.sleep(_BACKOFF.first)  # every write waits, to spare the API server
                raise Requeue from error

    def _has_served(self, key: Key) -> bool:
        """Whether the function has served, even under an earlier server whose pods may remain."""
        item = self._sources[key.namespace].item(key) if key.namespace in self._sources else None
        return key in self._written or bool(item and (item.get("status") or {}).get("conditions"))

    def _add(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key.namespace in self._sources:
                self._queue.add(key)

    async def _write_trigger(self, key: Key) -> None:
        assert self._triggers is not None
        problem = self._triggers.problem(key)
        reason = "InvalidSpec" if key in self._triggers.refused else "FunctionNotFound"
        state = (False, reason, problem) if problem else (True, "RouteAdmitted", "")
        await self._set_conditions(key, {"RouteAdmitted": state, "Ready": state})

    async def _write_function(self, key: Key) -> None:
        if not self._sources[key.namespace].item(key):  # its Service goes with it
            self._written.pop(key, None)
            return
        target = self._reconciler.targets.get(key)
        if target is None or (running := target.engine.function(target.name)) is None:
            self._written.setdefault(key, None)  # so that it is queued again once it is defined
            return
        metadata = target.resource.metadata
        state = metadata.uid, metadata.generation, running.revision
        if self._written.get(key) == state:
            return
        if self._reconciler.settings.function_services:
            await self._reconcile_service(target.resource, running.revision)
        if running.defect:
            await self._set_conditions(key, {"Ready": (False, "Unusable", running.defect.message)})
        elif target.engine.status.instances(target.name):
            await self._set_conditions(key, {"Ready": (True, "Available", "")})
        else:
            state = metadata.uid, metadata.generation, ""  # to be written once it serves
        self._written[key] = state

    async def _reconcile_service(self, function: schema.Function, revision: str) -> None:
        """Makes the Service, or takes over Fission's own, since the router knows only that name."""
        api, service = self._sources[function.metadata.namespace].api, _service(function, revision)
        name = service["metadata"]["name"]
        if function.spec.executor != schema.POOLMGR or function.spec.once_only:
            if found := await api.get(SERVICES, name):
                await api.delete(SERVICES, found, if_unchanged=False)
            return
        with allowing(409):
            await api.create(SERVICES, service)
            return
        await api.patch(SERVICES, name, service)

    async def _set_conditions(self, key: Key, desired: Conditions) -> None:
        source = self._sources[key.namespace]
        if (item := source.item(key)) is None:
            return
        given = (item.get("status") or {}).get("conditions") or ()
        current = {each.get("type"): each for each in given}
        conditions = dict(current)
        for kind, (is_true, reason, message) in desired.items():
            condition = {"type": kind, "status": str(is_true), "reason": reason, "message": message}
            condition["observedGeneration"] = item["metadata"]["generation"]
            previous = current.get(kind, {})
            is_same = previous.get("status") == str(is_true)
            since = previous.get("lastTransitionTime") if is_same else None
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            conditions[kind] = condition | {"lastTransitionTime": since or now}
        if conditions != current:
            with allowing(404):
                status = {"status": {"conditions": list(conditions.values())}}
                await source.api.patch(path_of(key.kind), f"{key.name}/status", status)


def _service(function: schema.Function, revision: str) -> Object:
    metadata = function.metadata
    suffix = hashlib.sha256(metadata.uid.encode()).hexdigest()[:8]
    owner = {"apiVersion": "fission.io/v1", "kind": function.kind, "name": metadata.name}
    selector = {"functionUid": metadata.uid, pod_options.GENERATION: str(metadata.generation)}
    return {
        "metadata": {
            "name": f"fn-{metadata.name[:51]}-{suffix}",
            "labels": pod_options.function_labels(function) | pod_options.MANAGED_BY,
            "ownerReferences": [owner | {"uid": metadata.uid}],
        },
        "spec": {
            "clusterIP": "None",
            "selector": selector | pod_options.SERVED | {REVISION_LABEL: revision},
            "ports": [{"name": "http", "port": RUNTIME_PORT}],
        },
    }
