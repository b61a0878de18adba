"""Deployments: for pools, and with a Service and an autoscaler for dedicated functions."""

import contextlib
import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from hotplate.aio.retry import retry
from hotplate.aio.tasks import within
from hotplate.aio.work_queue import Requeue, WorkQueue
from hotplate.backends.kubernetes import manifests, names, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.pods import PodRegistry
from hotplate.clients.kubernetes.api import (
    AUTOSCALERS,
    DEPLOYMENTS,
    SERVICES,
    ApiError,
    Conflict,
    Object,
    allowing,
    retry_on_conflict,
)
from hotplate.clients.kubernetes.watch import Watch
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Strategy, Template

log = logging.getLogger(__name__)

_RETRY = Backoff(0.02, 0.5)
_REMOVAL_TIMEOUT = 2.0
_CLOSE_TIMEOUT = 15.0


@dataclass(slots=True)
class _GroupState:
    workload: Template | Function
    size: int | None = None
    """The size that a function has asked for and not yet got. A pool's is never cleared."""
    is_due: bool = True
    is_waiting: bool = False
    written: object = None
    """The workload and the Deployment's uid that the objects were last written for."""
    problem: str = ""


class Deployments:
    def __init__(self, cluster: Cluster, pods: PodRegistry) -> None:
        self._cluster, self._pods = cluster, pods
        self._api, self._leases = cluster.api, cluster.leases
        self._groups: dict[str, _GroupState] = {}
        self.watch = Watch(cluster.api, DEPLOYMENTS, cluster.selector, self._changed)
        self._may_list = True
        self._has_functions = False
        self.queue: WorkQueue[str] = WorkQueue("reconcile Deployments", self._reconcile)

    def scale(self, workload: Template | Function, size: int) -> None:
        if isinstance(workload, Function):
            self._want(manifests.function_name(self._cluster, workload), workload, size)
        elif size:
            self._want(manifests.pool_name(self._cluster, workload), workload, size)
        else:
            self._drop(manifests.pool_name(self._cluster, workload))

    def set_functions(self, functions: Collection[Function]) -> None:
        self._has_functions = True
        dedicated = {
            manifests.function_name(self._cluster, each): each
            for each in functions
            if each.scaling.strategy is Strategy.DEDICATED
        }
        for name, group in list(self._groups.items()):
            if isinstance(group.workload, Function) and name not in dedicated:
                self._drop(name)
        for name, function in dedicated.items():
            if name not in self._groups or self._groups[name].workload != function:
                self._want(name, function, None)

    async def resync(self) -> None:
        """Retries what failed, renews our leases, and deletes Deployments that have no lease.

        Nothing is deleted before `set_functions`, since until then any Deployment may be wanted.
        """
        for name, group in self._groups.items():
            if group.problem or group.size == 0:
                self._schedule(name, group)
        if not self._groups and not self._may_list:
            return  # under a role that allows only pods
        try:
            self._may_list = await self.watch.is_available()
        except ApiError:
            return
        for name, item in list(self.watch.items.items()):
            with contextlib.suppress(ApiError):
                if name in self._groups:
                    await self._api.patch(DEPLOYMENTS, name, self._leases.renewal(item))
                elif self._has_functions and not self._leases.is_held(item):
                    await self._api.delete(DEPLOYMENTS, item, if_unchanged=True)

    async def close(self) -> None:
        """Cancels reconciling, but waits for the removals that have been asked for."""
        await self.watch.close()
        for name in self._groups:
            self.queue.cancel(name)
        await within(_CLOSE_TIMEOUT, self.queue.join())
        await self.queue.close()

    def _want(self, name: str, workload: Template | Function, size: int | None) -> None:
        group = self._groups.setdefault(name, _GroupState(workload))
        group.workload, group.size = workload, group.size if size is None else size
        self._pods.groups[name] = workload
        self._schedule(name, group)

    def _drop(self, name: str) -> None:
        if self._groups.pop(name, None):
            del self._pods.groups[name]
            self.queue.add(name)

    def _schedule(self, name: str, group: _GroupState) -> None:
        group.is_due = True
        self.queue.add(name)

    async def _reconcile(self, name: str) -> None:
        if (group := self._groups.get(name)) is None:
            try:
                await retry(partial(self._remove, name), Requeue, _RETRY, timeout=_REMOVAL_TIMEOUT)
            except Exception as error:
                log.info("the Deployment %s stays until its leases lapse: %s", name, error)
            return
        group.is_due, size = False, group.size
        if size != 0:
            self._pods.offer_group(name)
        try:
            await self.watch.ready()
            replicas = await retry_on_conflict(partial(self._apply, name, group, size))
            if size and isinstance(group.workload, Function):
                await self._pods.retry_group(name)
        except CallError as error:
            self._failed(group, error)
            return
        except Exception as error:
            log.exception("the Deployment %s could not be brought about", name)
            cause = f"{type(error).__name__}: {error}"
            self._failed(group, CallError(Reason.START_FAILED, cause))
            return
        group.problem = ""
        # A step to zero that had to wait is tried again when leases are renewed.
        group.is_waiting = size == 0 and replicas > 0 and not group.is_due
        if isinstance(group.workload, Function) and not (group.is_due or group.is_waiting):
            group.size = None
        if size:
            self._pods.offer_group(name)
            self._report_failure(self.watch.items.get(name))

    async def _apply(self, name: str, group: _GroupState, size: int | None) -> int:
        """Creates or updates the Deployment, and returns how many replicas it is to have."""
        workload = group.workload
        function = workload if isinstance(workload, Function) else None
        template = workload.template() if isinstance(workload, Function) else workload
        image = await self._cluster.image(template.environment)
        pod = manifests.pod_template(self._cluster, template, image, function)
        role = names.GROUP if function else names.POOL
        wanted = manifests.deployment(self._cluster, name, role, pod, size or 0)
        if name not in self.watch.items:
            await self._cluster.installation.verify(self._api)
        item = await self._api.get(DEPLOYMENTS, name) or await self._api.create(DEPLOYMENTS, wanted)
        replicas, written = self._replicas(item, group, size), (workload, item["metadata"]["uid"])
        changes = self._leases.renewal(item) | {"spec": {"replicas": replicas}}
        changes["metadata"]["resourceVersion"] = item["metadata"]["resourceVersion"]
        if group.written != written:
            changes["spec"]["template"] = wanted["spec"]["template"]
        try:
            await self._api.patch(DEPLOYMENTS, name, changes)
        except ApiError as error:  # one that has just been deleted is made again
            if error.status == 404:
                raise Conflict(error.status, error.message) from None
            raise
        if function and group.written != written:
            await self._apply_service_and_autoscaler(item, function)
        group.written = written
        return replicas

    def _replicas(self, item: Object, group: _GroupState, size: int | None) -> int:
        """The replicas to ask for. An autoscaler decides a function's, except to zero and back."""
        if isinstance(group.workload, Template):
            return size or 0
        # At first our own leases are still being withdrawn. Later, one would be a new use.
        is_leased = self._leases.is_held if group.is_waiting else self._leases.held_by_others
        members = self._pods.members(names.name_of(item))
        # A cluster autoscaler needs a while to see a pod that has no node.
        is_pending = not group.is_waiting and any(map(status.unschedulable, members))
        if size == 0 and not is_pending and not any(map(is_leased, members)):
            return 0
        return max(int(item["spec"]["replicas"]), size or 0)

    async def _apply_service_and_autoscaler(self, item: Object, function: Function) -> None:
        with allowing(409):
            await self._api.create(SERVICES, manifests.group_service(self._cluster, item, function))
        autoscaler = manifests.autoscaler(self._cluster, item, function)
        with allowing(409):
            await self._api.create(AUTOSCALERS, autoscaler)
            return
        await self._api.patch(AUTOSCALERS, names.name_of(item), autoscaler)

    async def _remove(self, name: str) -> None:
        """Deletes the Deployment or, if another server has a lease on it, withdraws only ours."""
        try:
            item = await self._api.get(DEPLOYMENTS, name)
            if not item or name in self._groups:
                return
            if self._leases.held_by_others(item):
                await self._api.patch(DEPLOYMENTS, name, self._leases.withdrawal(item))
            else:
                await self._api.delete(DEPLOYMENTS, item, if_unchanged=True)
        except ApiError as error:
            if error.is_transient or isinstance(error, Conflict):
                raise Requeue(error) from None
            raise

    def _changed(self, old: Object | None, new: Object | None) -> None:
        name = names.name_of(new or old or {})
        if new is None and (group := self._groups.get(name)):
            self._schedule(name, group)
        self._report_failure(new)

    def _report_failure(self, item: Object | None) -> None:
        """Reports pods that are refused, as for a quota, which only the Deployment shows."""
        group = item and self._groups.get(names.name_of(item))
        if not item or not group or not item["spec"]["replicas"]:
            return
        for condition in item.get("status", {}).get("conditions", ()):
            if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
                message = f"Kubernetes: {condition['message']}"
                self._failed(group, CallError(Reason.START_FAILED, message))

    def _failed(self, group: _GroupState, error: CallError) -> None:
        is_new, group.problem = not group.problem, error.message
        if isinstance(group.workload, Function):
            self._cluster.listener.scale_failed(what := group.workload.name, error)
        else:
            what = f"the pool of {group.workload.environment.name}"
        if is_new:
            log.warning("%s cannot be scaled: %s", what, error.message)
