"""The addresses that Fission's router is given, and the leases behind them.

In a cluster, a pool's pod is called at its own address, and a standalone function at its Service's.
Any other sandbox is called at a proxy port of ours, since an agent speaks no HTTP.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from hotplate.aio.tasks import Tasks
from hotplate.engine.abilities import Addressed, Balanced
from hotplate.engine.core import Engine
from hotplate.engine.external_lease import ExternalLease
from hotplate.engine.observer import Observer
from hotplate.fronts.fission.functions.runners import RUNTIME_PORT
from hotplate.fronts.fission.functions.scaling import ADDRESS_KEPT_FOR, LEASE_MARGIN
from hotplate.fronts.fission.gateway import FissionGateway, RoutedRequest
from hotplate.fronts.fission.reconciler import CallTarget
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Key
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.record import SandboxEvent
from hotplate.web.listener import Listener
from hotplate.web.request import Request

_LONGEST_STREAM = 3600


@dataclass(slots=True)
class _Endpoint:
    function: Key
    engine: Engine
    sandbox: str | None
    """None for the proxy to all of a function's sandboxes."""
    proxy: Listener | None = None
    unused: deque[ExternalLease] = field(default_factory=deque)
    calls_made: int = 0
    """Proxied calls that release their own slot, and whose untap has yet to come."""
    calls_running: int = 0
    last_call_ended: float = 0.0

    def awaits_an_untap(self) -> bool:
        """Whether an untap is due. One that does not follow its call at once has been lost."""
        if not self.calls_running and time.monotonic() - self.last_call_ended > LEASE_MARGIN:
            self.calls_made = 0
        return self.calls_made > 0

    def held(self) -> deque[ExternalLease]:
        while self.unused and not self.unused[0].held:
            self.unused.popleft()
        return self.unused

    async def release_unused(self, leases: list[ExternalLease]) -> None:
        """Releases those leases that no call takes. An untap names no slot, so it may be theirs."""
        await asyncio.sleep(LEASE_MARGIN)
        for lease in leases:
            if lease in self.unused:
                self.unused.remove(lease)
                lease.release()


class Addresses(Observer):
    """Gives out addresses, and holds a lease for each until it is released or expires."""

    def __init__(self, gateway: FissionGateway, host: str) -> None:
        self._gateway, self._targets, self._host = gateway, gateway.targets, host
        self._stall_timeout = gateway.limits.stall_timeout
        self._endpoints: dict[str, _Endpoint] = {}
        """Endpoints by a pod's address, or by a proxy's `:port`."""
        self._address_of: dict[str | Key, str] = {}
        """Addresses by sandbox or by function."""
        self._tasks = Tasks()

    async def acquire(self, target: CallTarget, our_host: str) -> tuple[str, str]:
        """An address, and the sandbox that it leads to just now. Raises `CallError`."""
        spec = target.resource.spec
        if backend := _balancer_of(target):
            return await _service_address(target, backend)
        longest_call = (target.timeout or _LONGEST_STREAM) if spec.streaming else spec.timeout
        lease = await target.engine.lend(target.name, longest_call + LEASE_MARGIN)
        try:
            is_pooled = spec.executor == schema.POOLMGR
            address = await self._address(target, lease, lease.sandbox if is_pooled else None)
            if is_pooled:
                self._endpoints[address].held().append(lease)
            else:
                lease.release()
        except BaseException:
            lease.release()
            raise
        return (_bracketed(our_host) + address if address[0] == ":" else address), lease.sandbox

    def release(self, address: str) -> None:
        """Releases a slot at the address. An address that nobody holds is ignored."""
        if (endpoint := self._find(address)) is None:
            return
        held = endpoint.held()
        if endpoint.awaits_an_untap():
            endpoint.calls_made -= 1
            if held:
                self._tasks.spawn(endpoint.release_unused(list(held)), "release a slot")
        elif held:
            held.popleft().release()

    def holds(self, address: str) -> bool:
        """Whether the address is a proxy port of ours, or a pod in which we have lent a slot."""
        endpoint = self._find(address)
        return bool(endpoint and (endpoint.proxy or endpoint.held()))

    def tap(self, address: str, target: CallTarget | None) -> list[str] | None:
        """The sandboxes that count as used, or None for an unknown address.

        An address read from an EndpointSlice may be of a pod that another server handed out.
        """
        if target and (backend := _balancer_of(target)):
            return _note_use(target, backend)
        if (endpoint := self._find(address)) and endpoint.sandbox:
            engine, sandboxes = endpoint.engine, [endpoint.sandbox]
        elif target := self._targets.get(endpoint.function) if endpoint else target:
            engine, sandboxes = target.engine, []
            for sandbox, instance in engine.status.instances(target.name).items():
                pod = _pod_address(instance.host) if isinstance(instance, Addressed) else None
                sandboxes += [sandbox] if endpoint or pod == address else []
        else:
            return None
        for sandbox in sandboxes:
            engine.note_use(sandbox)
        return sandboxes if sandboxes or endpoint else None

    def describe(self) -> list[dict[str, object]]:
        return [
            {"address": address, "function": each.function.short, "held": len(each.held())}
            for address, each in self._endpoints.items()
        ]

    def drain(self) -> None:
        for endpoint in self._endpoints.values():
            if endpoint.proxy:
                endpoint.proxy.drain()

    async def release_unused_leases(self) -> None:
        """Releases unused leases, after a moment for callers on their way to a proxy port."""
        if any(endpoint.proxy and endpoint.held() for endpoint in self._endpoints.values()):
            await asyncio.sleep(LEASE_MARGIN)
        for endpoint in self._endpoints.values():
            while endpoint.unused:
                endpoint.unused.pop().release()

    async def close(self) -> None:
        await self._tasks.cancel()
        proxies = [each.proxy for each in self._endpoints.values() if each.proxy]
        await asyncio.gather(*(each.close() for each in proxies))

    def changed(self, keys: set[Key]) -> None:
        for key in keys - self._targets.keys():
            self._forget(key)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        if event.state == "gone":
            self._forget(event.sandbox)

    async def _address(self, target: CallTarget, lease: ExternalLease, sandbox: str | None) -> str:
        if address := self._address_of.get(sandbox or target.key):
            return address
        endpoint = _Endpoint(target.key, target.engine, sandbox)
        if sandbox and isinstance(lease.instance, Addressed):
            address = _pod_address(lease.instance.host)
        else:
            try:
                endpoint.proxy = Listener(self._host, 0, "")
            except SetupError as error:
                raise CallError(Reason.START_FAILED, str(error)) from None
            address = f":{endpoint.proxy.url.rpartition(':')[2]}"
        self._address_of[sandbox or target.key], self._endpoints[address] = address, endpoint
        if endpoint.proxy:
            serving = endpoint.proxy.serve_calls(
                partial(self._proxy, endpoint), self._stall_timeout
            )
            await asyncio.shield(self._tasks.spawn(serving, f"open {address}"))
        return address

    async def _proxy(self, endpoint: _Endpoint, request: Request) -> web.StreamResponse:
        if (target := self._targets.get(endpoint.function)) is None:
            return web.Response(status=404, text=f"there is no {endpoint.function}\n")
        request_id = request.headers.get("X-Fission-Request-ID", "")
        routed = RoutedRequest(target, request.path, request.raw_headers, request_id)
        if not (held := endpoint.held()):
            return await self._gateway.call(request, routed)
        lease = held.popleft()
        endpoint.calls_made = endpoint.calls_made + 1 if endpoint.awaits_an_untap() else 1
        endpoint.calls_running += 1
        try:
            return await self._gateway.call(request, routed, lease)
        finally:
            endpoint.calls_running -= 1
            endpoint.last_call_ended = time.monotonic()
            lease.release()  # which a request that was refused has not used

    def _find(self, address: str) -> _Endpoint | None:
        return self._endpoints.get(address) or self._endpoints.get(f":{address.rpartition(':')[2]}")

    def _forget(self, owner: str | Key) -> None:
        address = self._address_of.pop(owner, "")
        endpoint = self._endpoints.get(address)
        if endpoint and endpoint.proxy:
            self._tasks.spawn(self._close_later(address, endpoint.proxy), f"close {address}")
        elif endpoint and endpoint.sandbox == owner:  # a later pod may have its address
            del self._endpoints[address]

    async def _close_later(self, address: str, proxy: Listener) -> None:
        await asyncio.sleep(LEASE_MARGIN if self._endpoints[address].sandbox else ADDRESS_KEPT_FOR)
        del self._endpoints[address]
        await proxy.close(self._stall_timeout)


def _balancer_of(target: CallTarget) -> Balanced | None:
    backend, is_pooled = target.engine.backend, target.resource.spec.executor == schema.POOLMGR
    function = target.engine.function(target.name)
    # One that has a defect may still have the Service of an earlier revision.
    needs_us = function and not function.defect and not function.standalone
    return backend if not (is_pooled or needs_us) and isinstance(backend, Balanced) else None


async def _service_address(target: CallTarget, backend: Balanced) -> tuple[str, str]:
    """The Service's address, once it has a ready pod, of whichever revision. Raises `CallError`."""
    if not (address := await backend.address_of(target.name)):
        function = target.engine.function(target.name)
        timeout = function.scaling.start_timeout if function else 0
        # The lease scales it from zero, and brings the cause if no pod can start.
        async with target.engine.lease(target.name, timeout):
            address = await backend.address_of(target.name, timeout)
    if not address:
        raise CallError(Reason.START_TIMEOUT, f"no pod of {target.name} has become ready")
    return address, next(iter(_note_use(target, backend) or ()), "")


def _note_use(target: CallTarget, backend: Balanced) -> list[str] | None:
    """Counts all the sandboxes behind a Service as used, and returns them."""
    sandboxes = list(target.engine.status.instances(target.name))
    for sandbox in sandboxes:
        target.engine.note_use(sandbox)
    return sandboxes if backend.note_use(target.name) else None


def _pod_address(host: str) -> str:
    return f"{_bracketed(host)}:{RUNTIME_PORT}"


def _bracketed(host: str) -> str:
    host = host.removeprefix("::ffff:")
    return f"[{host}]" if ":" in host else host
