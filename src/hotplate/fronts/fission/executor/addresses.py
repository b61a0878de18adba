"""The addresses that Fission's router is given, and the leases behind them.

A pool's pod is called at its own address. Anything else is called at a *door*, a port of ours:
an agent speaks no HTTP, and a Deployment at zero has nothing that listens.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from hotplate.aio.tasks import Tasks
from hotplate.engine.backend import Addressed
from hotplate.engine.core import Engine
from hotplate.engine.external_lease import ExternalLease
from hotplate.engine.observer import Observer
from hotplate.fronts.fission.functions.runners import RUNTIME_PORT
from hotplate.fronts.fission.functions.scaling import LEASE_MARGIN
from hotplate.fronts.fission.gateway import FissionGateway, RoutedRequest
from hotplate.fronts.fission.reconciler import Reconciler
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.targets import Target
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.record import SandboxEvent
from hotplate.web.listener import Listener

_LONGEST_STREAM = 3600
_DOOR_OUTLASTS = 60.0
"""Its sandbox or its function, by as long as the router keeps an address."""


@dataclass(slots=True)
class _Place:
    function: Key
    engine: Engine
    sandbox: str | None
    """None for the door to all of a function's sandboxes."""
    door: Listener | None = None
    unused: deque[ExternalLease] = field(default_factory=deque)
    calls_made: int = 0
    """Through its door, with a slot that the call itself has given back. Each awaits an untap."""
    calls_running: int = 0
    last_call_ended: float = 0.0

    def awaits_an_untap(self) -> bool:
        """One follows its call at once, or else has been lost."""
        if not self.calls_running and time.monotonic() - self.last_call_ended > LEASE_MARGIN:
            self.calls_made = 0
        return self.calls_made > 0


class Addresses(Observer):
    """Also an observer of the engines."""

    gateway: FissionGateway

    def __init__(self, deployer: Reconciler, host: str, stall_timeout: float) -> None:
        self._deployer, self._host, self._stall_timeout = deployer, host, stall_timeout
        self._places: dict[str, _Place] = {}
        """By a pod's address, or by a door's `:port`."""
        self._of: dict[str | Key, str] = {}
        """By a sandbox or a function."""
        self._tasks = Tasks()

    async def hand_out(self, target: Target, our_host: str) -> tuple[str, str]:
        """An address, and the sandbox that it leads to just now. Raises `CallError`."""
        spec = target.resource.spec
        longest = (target.patience or _LONGEST_STREAM) if spec.streaming else spec.timeout
        loan = await target.engine.lend(target.name, longest + LEASE_MARGIN)
        try:
            is_pooled = spec.executor == schema.POOLMGR
            address = await self._address(target, loan, loan.sandbox if is_pooled else None)
            if is_pooled:
                self._held(self._places[address]).append(loan)
            else:
                loan.give_back()
        except BaseException:
            loan.give_back()
            raise
        return (_bracketed(our_host) + address if address[0] == ":" else address), loan.sandbox

    def release(self, address: str) -> None:
        """One that nobody holds is ignored."""
        if (place := self._find(address)) is None:
            return
        held = self._held(place)
        if place.awaits_an_untap():
            place.calls_made -= 1
            if held:
                self._tasks.spawn(self._release_unused(place, list(held)), "release a slot")
        elif held:
            held.popleft().give_back()

    def tap(self, address: str, target: Target | None) -> list[str] | None:
        """The sandboxes that count as used, or None for an unknown address.

        One that was read from an EndpointSlice may be of a pod that another server handed out.
        """
        if (place := self._find(address)) and place.sandbox:
            engine, sandboxes = place.engine, [place.sandbox]
        elif target := self._deployer.targets.get(place.function) if place else target:
            engine, sandboxes = target.engine, []
            for sandbox, instance in engine.status.instances(target.name).items():
                is_there = isinstance(instance, Addressed) and _of_pod(instance.host) == address
                sandboxes += [sandbox] if place or is_there else []
        else:
            return None
        for sandbox in sandboxes:
            engine.note_use(sandbox)
        return sandboxes if sandboxes or place else None

    def describe(self) -> list[dict[str, object]]:
        return [
            {"address": address, "function": place.function.short, "held": len(self._held(place))}
            for address, place in self._places.items()
        ]

    async def stop_lending(self) -> None:
        """Pods run on without us. A door's caller comes at once, if it comes at all."""
        if any(place.door and self._held(place) for place in self._places.values()):
            await asyncio.sleep(LEASE_MARGIN)
        for place in self._places.values():
            while place.unused:
                place.unused.pop().give_back()

    async def close(self) -> None:
        await self._tasks.cancel()
        await asyncio.gather(*(each.door.close() for each in self._places.values() if each.door))

    def functions_changed(self, changed: set[Key]) -> None:
        for key in changed - self._deployer.targets.keys():
            self._forget(key)

    def sandbox_changed(self, event: SandboxEvent) -> None:
        if event.state == "gone":
            self._forget(event.sandbox)

    async def _address(self, target: Target, loan: ExternalLease, sandbox: str | None) -> str:
        if address := self._of.get(sandbox or target.key):
            return address
        place = _Place(target.key, target.engine, sandbox)
        if sandbox and isinstance(loan.instance, Addressed):
            address = _of_pod(loan.instance.host)
        else:
            try:
                place.door = Listener(self._host, 0, "")
            except SetupError as error:
                raise CallError(Reason.START_FAILED, str(error)) from None
            address = f":{place.door.url.rpartition(':')[2]}"
        self._of[sandbox or target.key], self._places[address] = address, place
        if place.door:
            serving = place.door.serve(partial(self._through_door, place), self._stall_timeout)
            await asyncio.shield(self._tasks.spawn(serving, f"open {address}"))
        return address

    def _through_door(
        self, place: _Place, request: web.BaseRequest
    ) -> Awaitable[web.StreamResponse]:
        if (target := self._deployer.targets.get(place.function)) is None:
            return _gone(place.function)
        request_id = request.headers.get("X-Fission-Request-ID", "")
        routed = RoutedRequest(target, request.rel_url.raw_path, request.raw_headers, request_id)
        if held := self._held(place):
            return self._call_with(held.popleft(), place, request, routed)
        return self.gateway.call(request, routed)

    async def _call_with(
        self, loan: ExternalLease, place: _Place, request: web.BaseRequest, routed: RoutedRequest
    ) -> web.StreamResponse:
        place.calls_made = place.calls_made + 1 if place.awaits_an_untap() else 1
        place.calls_running += 1
        try:
            return await self.gateway.call(request, routed, loan)
        finally:
            place.calls_running -= 1
            place.last_call_ended = time.monotonic()
            loan.give_back()  # which a request that was refused has not used

    @staticmethod
    async def _release_unused(place: _Place, loans: list[ExternalLease]) -> None:
        """An untap names no slot, so it may have been for one of these, if no call takes that."""
        await asyncio.sleep(LEASE_MARGIN)
        for loan in loans:
            if loan in place.unused:
                place.unused.remove(loan)
                loan.give_back()

    def _find(self, address: str) -> _Place | None:
        return self._places.get(address) or self._places.get(f":{address.rpartition(':')[2]}")

    @staticmethod
    def _held(place: _Place) -> deque[ExternalLease]:
        while place.unused and not place.unused[0].held:
            place.unused.popleft()
        return place.unused

    def _forget(self, owner: str | Key) -> None:
        address = self._of.pop(owner, "")
        place = self._places.get(address)
        if place and place.door:
            self._tasks.spawn(self._close_later(address, place.door), f"close {address}")
        elif place and place.sandbox == owner:  # a later pod may have its address
            del self._places[address]

    async def _close_later(self, address: str, door: Listener) -> None:
        await asyncio.sleep(
            _DOOR_OUTLASTS if self._places[address].sandbox is None else LEASE_MARGIN
        )
        del self._places[address]
        await door.close(self._stall_timeout)


def _of_pod(host: str) -> str:
    return f"{_bracketed(host)}:{RUNTIME_PORT}"


def _bracketed(host: str) -> str:
    host = host.removeprefix("::ffff:")
    return f"[{host}]" if ":" in host else host


async def _gone(function: Key) -> web.StreamResponse:
    return web.Response(status=404, text=f"there is no {function}\n")
