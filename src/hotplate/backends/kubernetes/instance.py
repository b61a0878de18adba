"""One sandbox: this server's use of a pod, which other servers may be using too."""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from hotplate.aio.retry import retry
from hotplate.aio.tasks import finish, within
from hotplate.backends.containers import layout
from hotplate.backends.containers.agent_link import Linked, connect, has_hung_up
from hotplate.backends.kubernetes import manifests, names, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.backends.kubernetes.reaper import retirement
from hotplate.backends.sandbox import SLOT
from hotplate.clients.kubernetes.api import (
    PODS,
    SERVICES,
    ApiError,
    Conflict,
    Object,
    allowing,
    retry_on_conflict,
)
from hotplate.engine.backend import ClaimLost, Exit, InstanceListener, LoadSpec
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, Template, WebServer
from hotplate.model.pods import PodOptions

log = logging.getLogger(__name__)

_CONNECT_INTERVAL = 0.05
_UNREACHABLE_AFTER = 20.0
_STATUS_DELAY = 10.0
"""How long a node may take to report an end that has happened."""
_GRACE_WHEN_BROKEN = 2
_RELABEL_DELAY = 0.05
"""Time for the first call, before the pod's replacement sets the cluster to work."""
_RELABEL_BACKOFF = Backoff(0.2, 2.0)
_LEFT_BEHIND = "%s; the pod %s is left until its lease lapses"
_EXIT_DELAY = 1.0
"""How long a claim that cannot reach its pod waits to be cancelled."""


class PodGone(CallError):
    def __init__(self, name: str) -> None:
        super().__init__(Reason.START_FAILED, f"the pod {name} was deleted while it was starting")


class PodInstance(Linked):
    """The pod's agent itself sends output ahead of each reply, and reports OOM kills."""

    pod: Object

    def __init__(
        self,
        sandbox_id: str,
        name: str,
        workload: Template | Function,
        cluster: Cluster,
        on_end: Callable[["PodInstance"], None],
    ) -> None:
        self.id, self.name = sandbox_id, name
        self.is_bound = False
        self.is_leased = False
        """Whether we renew a lease on the pod. Another server's needs none until we use it."""
        self.was_generic = False
        self.is_broken = False
        self.is_taken = False
        """Whether another server has claimed the pod at its agent."""
        self.was_reached = False
        """Whether the pod's agent or server has answered, even if only to say that it failed."""
        self._environment = workload.environment
        self._options = manifests.options_in(getattr(workload, "own_options", None))
        self._has_other_callers = bool(getattr(workload, "standalone", None))
        self._cluster, self._on_end = cluster, on_end
        self._api, self._leases, self._background = cluster.api, cluster.leases, cluster.background
        self._listener: InstanceListener | None = None
        self._connection: socket.socket | None = None
        self._changed = asyncio.Event()
        self._restarts = 0
        self._is_gone = self._is_claiming = self._has_served = self._has_reported_exit = False
        self._lingers: tuple[PodOptions, int] | None = None
        self._leaving_pool: asyncio.Task[None] | None = None
        self._labelling: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[Exit] | None = None

    @property
    def location(self) -> str:
        return f"pod {self.name}"

    @property
    def host(self) -> str:
        return status.address(self.pod) or ""

    # For the pod registry

    def take_lease(self) -> None:
        if not self.is_leased:
            self.is_leased = True
            self._background.spawn(self.renew(), f"lease {self.name}")

    def bind(self, pod: Object) -> None:
        self.pod, self.is_bound = pod, True
        self.was_generic = names.label(pod, names.POOL) is not None

    def changed(self, pod: Object | None) -> None:
        self.pod, self._is_gone = pod or self.pod, pod is None
        self._changed.set()
        self._report()

    def drain(self) -> None:
        if self._listener and not self._ending:
            self._listener.leaving()

    async def renew(self) -> None:
        with contextlib.suppress(ApiError):  # the next renewal comes well within the term
            await self._api.patch(PODS, self.name, self._leases.renewal(self.pod))
            await self._keep_service()

    async def wait_ready(self) -> None:
        """Waits for the agent to be ready. Raises `CallError` once it is known not to come."""
        began, running_since = time.monotonic(), None
        if not self.was_reached:
            await self._keep_service()
        while not self.was_reached:
            if self._is_leaving:
                raise PodGone(self.name)
            is_late = time.monotonic() - began > self._cluster.settings.wait_for_node
            problem = status.start_error(self.pod) or (is_late and status.unschedulable(self.pod))
            if problem:
                raise problem
            try:
                await self._try_to_connect()
            except OSError as error:
                now = time.monotonic()
                running_since = (running_since or now) if status.is_running(self.pod) else None
                if running_since and now - running_since > _UNREACHABLE_AFTER:
                    where = f"cannot reach the pod {self.name} at {self.link.address[0]}"
                    why = error.strerror or str(error) or "no answer"
                    message = f"{where}: {why}; is hotplate inside the cluster?"
                    raise CallError(Reason.START_FAILED, message) from None
                await within(_CONNECT_INTERVAL if self.host else 1, self._changed.wait())
                self._changed.clear()

    # For the engine

    def watch(self, listener: InstanceListener) -> None:
        self._listener = listener
        asyncio.get_running_loop().call_soon(self._report)

    async def connect(self) -> socket.socket:
        await self.wait_ready()
        assert self._connection is not None
        return self._connection.dup()

    async def address(self) -> tuple[str, int]:
        await self.wait_ready()
        return self.link.address

    async def claim(self, function: Function) -> LoadSpec:
        if self._options.port:
            return LoadSpec(None)
        load_spec = layout.load_spec(function, await self._cluster.image_for(function))
        shared = manifests.options_in(function.options)
        by_agent = self.was_generic and shared.relabel_later and bool(function.code)
        if self.was_generic and not by_agent:
            await finish(self._take_from_pool(function))
        try:
            if function.code:
                async with self._cluster.archives.using_code(function) as archive:
                    folder = function.environment.code_at or SLOT
                    if by_agent:
                        await self._claim_at_agent(function, archive, folder)
                    else:
                        await self.link.unpack(contextlib.nullcontext(archive), folder)
        except OSError as error:
            # If it has died in the pool, the engine hears of that and cancels this claim, and the
            # call gets another sandbox. To raise at the pod's end would fail the call first.
            await asyncio.sleep(_EXIT_DELAY)
            raise CallError(Reason.START_FAILED, f"cannot give the pod its code: {error}") from None
        return load_spec

    def loaded(self, function: Function) -> None:
        options = manifests.options_in(function.own_options)
        if options.linger and isinstance(function.entry, WebServer):
            self._lingers = options, function.entry.port or layout.AUTO_PORT
        if labels := dict(options.serving_labels):
            self._labelling = self._background.spawn(self._label(labels), f"label {self.name}")

    def first_used(self) -> None:
        self._has_served = True
        self.take_lease()

    async def stop(self) -> Exit:
        return await self._end(self._destroy)

    async def release(self) -> None:
        await self._end(self._withdraw)

    async def detach(self) -> None:
        await self._end(self._leave_running)

    @property
    def _is_leaving(self) -> bool:
        return self._is_gone or names.is_leaving(self.pod)

    def _has_ended(self) -> bool:
        return self._is_gone or bool(status.termination(self.pod, self._restarts))

    @property
    def _has_service(self) -> bool:
        return self._cluster.settings.pod_services and bool(names.label(self.pod, names.POD))

    async def _keep_service(self) -> None:
        """Creates the pod's Service, if it is to have one and that is missing."""
        if self._has_service and not self._is_leaving:
            with allowing(409):
                service = manifests.pod_service(self._cluster, self.pod, self._options)
                await self._api.create(SERVICES, service)

    async def _try_to_connect(self) -> None:
        service = manifests.service_name(self.pod) if self._has_service else ""
        self.link = self._cluster.agent_of(self.pod, service, self._options.port)
        if self._options.port:
            (await connect(*self.link.address)).close()
            self.was_reached = True
            return
        try:
            for each in self._environment.dependencies:
                packages = self._cluster.packages(each, self._environment)
                await self.link.unpack(packages, layout.set_folder(each))
            self._connection = await self.link.serve()
        except CallError:
            self.was_reached = True
            raise
        self.was_reached = True
        # The status may not say yet that it has been restarted.
        is_behind = not status.is_running(self.pod) and status.termination(self.pod, 0) is not None
        self._restarts = status.restarts(self.pod) + is_behind

    async def _claim_at_agent(self, function: Function, archive: Path, folder: str) -> None:
        """Gives the pod its code, unless another server has. It leaves its pool shortly after."""

        @contextlib.asynccontextmanager
        async def once_won() -> AsyncIterator[Path]:
            self._is_claiming = self.is_leased = True
            self._leaving_pool = self._background.spawn(self._leave_pool(function), "relabel")
            yield archive

        try:
            await self.link.unpack(once_won(), folder, claim=secrets.token_hex(8))
        except ClaimLost:
            self.is_taken = True
            raise

    async def _leave_pool(self, function: Function) -> None:
        def give_up_if_ending(error: Exception) -> None:
            if self._ending:
                raise error
            log.warning("the pod %s is in use, and has yet to leave its pool: %s", self.name, error)

        await asyncio.sleep(_RELABEL_DELAY)
        with contextlib.suppress(ApiError, ClaimLost):  # the next to try its agent deletes it
            take = partial(self._take_from_pool, function)
            await retry(take, ApiError, _RELABEL_BACKOFF, report=give_up_if_ending)

    async def _take_from_pool(self, function: Function) -> None:
        """Relabels the pod out of its Deployment, which replaces it. Only one server can win."""
        self._is_claiming = True

        async def take(pod: Object) -> None:
            if names.label(pod, names.POOL):
                metadata = manifests.metadata_of(function)
                metadata["labels"] |= {names.POOL: None, "pod-template-hash": None}
                metadata["annotations"] |= self._leases.new()
                metadata["ownerReferences"] = self._cluster.installation.as_owner
                metadata["resourceVersion"] = pod["metadata"]["resourceVersion"]
                self.pod = await self._api.patch(PODS, self.name, {"metadata": metadata})
                self.is_leased, self.was_generic = True, False

        with allowing(404, 409):
            await self._update(take)
        if self.was_generic:
            raise ClaimLost

    async def _update(self, write: Callable[[Object], Awaitable[None]]) -> None:
        """Makes a write that depends on the pod's version, unless the pod is leaving.

        After a conflict it is tried with the latest version: often only the status has changed.
        """
        pod: Object | None = self.pod

        async def attempt() -> None:
            nonlocal pod
            if pod and names.is_same(pod, self.pod) and not names.is_leaving(pod):
                try:
                    await write(pod)
                except Conflict:
                    pod = await self._api.get(PODS, self.name)
                    raise

        await retry_on_conflict(attempt)

    async def _label(self, labels: dict[str, str]) -> None:
        if self._leaving_pool:
            await asyncio.wait([self._leaving_pool])
        metadata = {"uid": self.pod["metadata"]["uid"], "labels": labels}
        try:
            with allowing(404, 409, 422):
                await self._api.patch(PODS, self.name, {"metadata": metadata})
        except ApiError as error:
            log.warning("the pod %s was not labelled as serving: %s", self.name, error)

    async def _remove(self, pod: Object, *, if_unchanged: bool, grace: int | None = None) -> None:
        if not self._lingers or not status.is_running(self.pod):
            await self._api.delete(PODS, pod, if_unchanged=if_unchanged, grace=grace)
            return
        if self._labelling:
            await self._labelling
        keys = ("uid", "resourceVersion") if if_unchanged else ("uid",)
        metadata = retirement(*self._lingers) | {key: pod["metadata"][key] for key in keys}
        with allowing(404):
            await self._api.patch(PODS, self.name, {"metadata": metadata})

    def _is_removed(self) -> bool:
        return self._is_gone or bool(names.label(self.pod, names.RETIRED))

    def _report(self) -> None:
        if not self._listener or self._ending:
            return
        has_left_pool = self.was_generic and not names.label(self.pod, names.POOL)
        if self.was_reached and self._has_ended():
            if not self._has_reported_exit:
                self._has_reported_exit = True
                self._listener.exited()
        elif (has_left_pool and not self._is_claiming) or self._is_leaving:
            self._listener.leaving()

    async def _until(self, condition: Callable[[], object], timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()

    async def _end(self, how: Callable[[], Coroutine[Any, Any, Exit | None]]) -> Exit:
        async def end() -> Exit:
            try:
                if self._leaving_pool:
                    await asyncio.wait([self._leaving_pool])
                return (await how() if self.is_bound else None) or Exit()
            except ApiError as error:
                log.warning(_LEFT_BEHIND, error, self.name)
                return Exit()
            finally:
                self._disconnect()
                self._on_end(self)

        self._ending = self._ending or asyncio.create_task(end(), name=f"end {self.id}")
        return await asyncio.shield(self._ending)

    def _disconnect(self) -> None:
        if self._connection:
            with self._connection, contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_WR)  # the session has it open too

    def _is_used_by_others(self) -> bool:
        is_behind_a_service = self._has_other_callers and self._has_deployment()
        return is_behind_a_service or self._leases.held_by_others(self.pod)

    def _has_deployment(self) -> bool:
        return self.was_generic or names.label(self.pod, names.GROUP) is not None

    async def _leave_running(self) -> None:
        self._leases.sign_off()
        if self.is_leased:
            await self.renew()

    async def _withdraw(self) -> None:
        async def withdraw(pod: Object) -> None:
            # One that lingers is safe to retire under another server, whose lease may be stale.
            may_remove = self._lingers or not self._leases.held_by_others(pod)
            if may_remove and not self._has_deployment():
                await self._remove(pod, if_unchanged=True)
                await self._until(self._is_removed, _STATUS_DELAY)
            elif self.is_leased:
                with allowing(404, 409, 422):
                    await self._api.patch(PODS, self.name, self._leases.withdrawal(pod))

        self._disconnect()
        if not self._is_gone:
            await self._update(withdraw)

    async def _destroy(self) -> Exit:
        hung_up = bool(self._connection and has_hung_up(self._connection))
        if hung_up or (self._options.port and self.was_reached):
            timeout = _STATUS_DELAY if hung_up else _STATUS_DELAY / 4
            await self._until(self._has_ended, timeout)
        end = status.termination(self.pod, self._restarts)
        has_died = self.was_reached and end is not None
        was_deleted = self._is_leaving
        ended = status.exit_of(self.pod, end, deleted=was_deleted)
        if has_died and self._listener and (output := (end or {}).get("message", "")).strip():
            self._listener.wrote("stderr", output.encode())
        self._disconnect()
        if status.unschedulable(self.pod) and self._cluster.settings.leaves_pods:
            return ended  # it stays until our lease lapses, for a cluster autoscaler to see
        is_alive = status.is_running(self.pod) and not has_died
        is_connection_fault = is_alive and (hung_up or not self.was_reached)
        if is_connection_fault and (self._is_used_by_others() or self.was_generic):
            await self._withdraw()
            return ended
        self.is_broken = True
        # Its Deployment would at once replace one that never worked with another that does not.
        has_never_worked = not self._has_served and not self._is_claiming
        if was_deleted or (self._has_deployment() and has_never_worked):
            return ended
        deletion = self._background.spawn(self._delete(), f"delete {self.name}")
        if not has_died and not hung_up:  # otherwise its callers are waiting to hear of it
            await deletion
            await self._until(self._is_removed, _STATUS_DELAY)
        return ended

    async def _delete(self) -> None:
        """Deletes the pod, with time for others to finish their calls in it."""
        grace = None if self._is_used_by_others() else _GRACE_WHEN_BROKEN
        try:
            with allowing(409):
                await self._remove(self.pod, if_unchanged=False, grace=grace)
        except ApiError as error:
            log.warning(_LEFT_BEHIND, error, self.name)
