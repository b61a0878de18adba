"""What the rest of Fission expects of its executor: conditions, Services and a finalizer's end."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial

from hotplate.aio.tasks import Tasks
from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.clients.kubernetes.api import (
    SERVICES,
    ApiError,
    Conflict,
    Object,
    allowing,
    retry_on_conflict,
)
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
_FIRST_CALL = 0.05
"""Time for a new sandbox's first call, with which our writes would compete."""
_NEXT_COMMAND = 3.0
"""Fission's CLI fails if a status is written as it updates: often after an update or a call."""
_FINALIZER = "fission.io/function-cleanup"
"""Fission's executor puts it on each function, and nothing else of Fission's takes it off."""

Conditions = dict[str, tuple[bool, str, str]]
"""Conditions by their type: whether each holds, its reason and a message."""


class ClusterWriter(Observer):
    """Writes to the cluster when a resource changes or a sandbox becomes ready."""

    def __init__(
        self, sources: dict[str, ClusterSource], reconciler: Reconciler, triggers: Triggers | None
    ) -> None:
        """Without `triggers`, their conditions are for Fission's router to write."""
        self._sources, self._reconciler, self._triggers = sources, reconciler, triggers
        self._delayed = Tasks()
        self._written: dict[Key, object] = {}
        self._just_changed: dict[Key, asyncio.TimerHandle] = {}
        self._queue = WorkQueue("write to the cluster", self._write, workers=1, backoff=_BACKOFF)

    def changed(self, keys: set[Key]) -> None:
        functions = {key for key in keys if key.kind == schema.Function.kind}
        self._add(key for key in functions if self._has_served(key) or self._is_held(key))
        for key in filter(self._has_served, functions):
            self._hold_conditions(key)
        if triggers := self._triggers:
            self._add(key for key in keys if key.kind == schema.Trigger.kind)
            routed = functions | {key for key in keys if key.kind == schema.Alias.kind}
            routes = triggers.routes.values() if routed else ()
            self._add(each.trigger for each in routes if routed.intersection(each.functions))

    def sandbox_changed(self, event: SandboxEvent) -> None:
        if event.state == "ready":
            key = schema.function_key(event.function)
            if key not in self._just_changed:
                self._hold_conditions(key)
            self._delayed.spawn(self._add_later(key), "write soon")

    async def close(self) -> None:
        for timer in self._just_changed.values():
            timer.cancel()
        await self._delayed.cancel()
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

    def _item(self, key: Key) -> Object | None:
        return self._sources[key.namespace].item(key) if key.namespace in self._sources else None

    def _has_served(self, key: Key) -> bool:
        """Whether the function has served, even under an earlier server whose pods may remain."""
        item = self._item(key)
        return key in self._written or bool(item and (item.get("status") or {}).get("conditions"))

    def _is_held(self, key: Key) -> bool:
        """Whether the function has been deleted, and waits for its executor to let it go."""
        item = self._item(key)
        metadata = item["metadata"] if item else {}
        return "deletionTimestamp" in metadata and _FINALIZER in metadata.get("finalizers", ())

    def _hold_conditions(self, key: Key) -> None:
        if timer := self._just_changed.get(key):
            timer.cancel()
        loop = asyncio.get_running_loop()
        self._just_changed[key] = loop.call_later(_NEXT_COMMAND, self._has_settled, key)

    def _has_settled(self, key: Key) -> None:
        del self._just_changed[key]
        self._add([key])

    async def _add_later(self, key: Key) -> None:
        await asyncio.sleep(_FIRST_CALL)
        self._add([key])

    def _add(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if key.namespace in self._sources:
                self._queue.add(key)

    async def _write_trigger(self, key: Key) -> None:
        assert self._triggers is not None
        problem = self._triggers.problem(key)
        reason = self._triggers.reason(key)
        state = (False, reason, problem) if problem else (True, "RouteAdmitted", "")
        await self._set_conditions(key, {"RouteAdmitted": state, "Ready": state})

    async def _write_function(self, key: Key) -> None:
        if self._is_held(key):
            await self._update(key, "", _without_finalizer)
        item = self._item(key)
        if not item or "deletionTimestamp" in item["metadata"]:  # its Service goes with it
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
        is_too_soon = key in self._just_changed
        if self._reconciler.settings.function_services:
            has_pods = bool(target.engine.status.instances(target.name))
            await self._reconcile_service(target.resource, running.revision, has_pods=has_pods)
        if is_too_soon:
            return
        if running.defect:
            await self._set_conditions(key, {"Ready": (False, "Unusable", running.defect.message)})
        elif target.engine.status.instances(target.name):
            await self._set_conditions(key, {"Ready": (True, "Available", "")})
        else:
            state = metadata.uid, metadata.generation, ""  # to be written once it serves
        self._written[key] = state

    async def _reconcile_service(
        self, function: schema.Function, revision: str, *, has_pods: bool
    ) -> None:
        """Makes the Service, or takes over Fission's own, since the router knows only that name."""
        api, service = self._sources[function.metadata.namespace].api, _service(function, revision)
        name = service["metadata"]["name"]
        found = await api.get(SERVICES, name)
        if function.spec.executor != schema.POOLMGR or function.spec.once_only:
            if found:
                await api.delete(SERVICES, found, if_unchanged=False)
        elif not found:
            with allowing(409):  # another executor or server has just made it, for its own pod
                await api.create(SERVICES, service)
        # Fission's pods of this generation may stay listed until we have one to list.
        elif has_pods or found["spec"].get("selector") != _selector(function):
            await api.patch(SERVICES, name, service)

    async def _set_conditions(self, key: Key, desired: Conditions) -> None:
        await self._update(key, "/status", partial(_with_conditions, desired))

    async def _update(self, key: Key, part: str, change: Callable[[Object], Object]) -> None:
        """Patches the version that was read, since a patch replaces lists that others write too."""
        source, kind = self._sources[key.namespace], path_of(key.kind)
        first = item = source.item(key)

        async def attempt() -> None:
            nonlocal item
            if item and first and item["metadata"]["uid"] == first["metadata"]["uid"]:
                if not (patch := change(item)):
                    return
                version = {"resourceVersion": item["metadata"]["resourceVersion"]}
                patch["metadata"] = patch.get("metadata", {}) | version
                try:
                    await source.api.patch(kind, key.name + part, patch)
                except Conflict:
                    item = await source.api.get(kind, key.name)
                    raise

        with allowing(404):
            await retry_on_conflict(attempt)


def _without_finalizer(item: Object) -> Object:
    others = [each for each in item["metadata"].get("finalizers", ()) if each != _FINALIZER]
    return {"metadata": {"finalizers": others}}


def _with_conditions(desired: Conditions, item: Object) -> Object:
    """The patch that gives the item these conditions, which is empty if it has them."""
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
    return {"status": {"conditions": list(conditions.values())}} if conditions != current else {}


def _selector(function: schema.Function) -> dict[str, str]:
    """What Fission's executor selects a function's loaded pods by."""
    uid, generation = function.metadata.uid, str(function.metadata.generation)
    return {"functionUid": uid, pod_options.GENERATION: generation} | pod_options.SERVED


def _service(function: schema.Function, revision: str) -> Object:
    metadata = function.metadata
    suffix = hashlib.sha256(metadata.uid.encode()).hexdigest()[:8]
    owner = {"apiVersion": "fission.io/v1", "kind": function.kind, "name": metadata.name}
    return {
        "metadata": {
            "name": f"fn-{metadata.name[:51]}-{suffix}",
            "labels": pod_options.function_labels(function) | pod_options.MANAGED_BY,
            "ownerReferences": [owner | {"uid": metadata.uid}],
        },
        "spec": {
            "clusterIP": "None",
            "selector": _selector(function) | {REVISION_LABEL: revision},
            "ports": [{"name": "http", "port": RUNTIME_PORT}],
        },
    }
