"""The executor's API, for a router of Fission's own."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from hotplate.aio.supervision import current_health
from hotplate.aio.tasks import within
from hotplate.fronts.fission import failures
from hotplate.fronts.fission.executor.addresses import Addresses
from hotplate.fronts.fission.metrics import FissionMetrics
from hotplate.fronts.fission.reconciler import CallTarget, Reconciler
from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.signing import HmacAuth, auth_error
from hotplate.model.errors import CallError, Reason

_ARRIVAL_TIMEOUT = 1.0
"""The router's watch may see a new function before ours does."""
_POSTED_TTL = 600.0
_FETCH_TIMEOUT = 120.0

Endpoint = Callable[[web.BaseRequest, Any], Awaitable[web.Response]]


@dataclass(frozen=True, slots=True)
class _Tap:
    fn_metadata: schema.Metadata = field(default_factory=schema.Metadata)
    fn_executor_type: str = ""
    service_url: str = ""

    @property
    def address(self) -> str:
        return self.service_url.removeprefix("http://").rstrip("/")

    @property
    def key(self) -> schema.Key:
        version = self.fn_metadata.labels.get(schema.VERSION_LABEL, "")
        return schema.Function(self.fn_metadata, version=version).key


class Executor:
    def __init__(
        self, reconciler: Reconciler, addresses: Addresses, auth: HmacAuth, metrics: FissionMetrics
    ) -> None:
        self._reconciler, self._addresses = reconciler, addresses
        self._auth, self._metrics, self._health = auth, metrics, current_health()
        self._routes: dict[str, tuple[str, Endpoint]] = {
            "/v2/getServiceForFunction": ("POST", self._get_service),
            "/v2/ensureCapacity": ("POST", self._ensure_capacity),
            "/v2/tapServices": ("POST", self._tap),
            "/v2/unTapService": ("POST", self._untap),
            "/v2/debugInfo": ("GET", self._debug_info),
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path, began = request.rel_url.raw_path, time.monotonic()
        if path in ("/healthz", "/readyz"):  # the port is served only once all is loaded
            return failures.probe_response(self._health)
        try:
            async with self._auth.body_of(request) as body:
                if path not in self._routes:
                    return failures.not_found()
                method, route = self._routes[path]
                if request.method != method:
                    return failures.wrong_method()
                response = await _answer(route, request, body)
        except CallError as error:
            return auth_error(error)
        self._metrics.answered(path, method, response.status, time.monotonic() - began)
        return response

    async def _get_service(self, request: web.BaseRequest, posted: Any) -> web.Response:
        return await self._acquire(request, reading.read_posted(posted), is_new=False)

    async def _ensure_capacity(self, request: web.BaseRequest, posted: Any) -> web.Response:
        given: Any = posted.get("function") if isinstance(posted, dict) else None
        function = reading.read_posted(given)
        if function.spec.executor != schema.POOLMGR:
            raise reading.Invalid("only poolmgr functions can be given capacity")
        return await self._acquire(request, function, is_new=True)

    async def _tap(self, request: web.BaseRequest, posted: Any) -> web.Response:
        taps = reading.read(tuple[_Tap, ...], [] if posted is None else posted, "", [])
        unknown = []
        for tap in taps:
            if tap.fn_executor_type not in schema.EXECUTORS:
                return web.Response(status=500, text=f"unknown executor {tap.fn_executor_type!r}\n")
            used = self._addresses.tap(tap.address, self._reconciler.targets.get(tap.key))
            unknown += [tap.address] if used is None else []
            for sandbox in used or ():
                self._metrics.used(sandbox)
        if unknown:
            return web.Response(status=404, text=f"unknown: {', '.join(unknown)}\n")
        return web.Response()

    async def _untap(self, request: web.BaseRequest, posted: Any) -> web.Response:
        tap = reading.read(_Tap, posted, "", [])
        if tap.fn_executor_type != schema.POOLMGR:
            raise reading.Invalid("only poolmgr addresses are released")
        target = self._reconciler.targets.get(tap.key)
        if target and target.engine.draining and not self._addresses.holds(tap.address):
            raise CallError(Reason.SHUTTING_DOWN, "the slot is for the next server to release")
        self._addresses.release(tap.address)
        return web.Response()

    async def _debug_info(self, request: web.BaseRequest, posted: Any) -> web.Response:
        return web.json_response(self._addresses.describe())

    async def _acquire(
        self, request: web.BaseRequest, posted: schema.Function, *, is_new: bool
    ) -> web.Response:
        target = await self._target(posted)
        local = request.get_extra_info("sockname") or ("127.0.0.1",)
        function = target.engine.function(target.name)
        try:
            if is_new and function and not function.scaling.max_calls:
                await target.engine.add_sandbox(function)
            address, sandbox = await self._addresses.acquire(target, local[0])
        except CallError as error:
            if error.reason is Reason.QUEUE_FULL:
                self._metrics.rejected(target.key)
            raise
        self._metrics.used(sandbox)
        return web.Response(text=address)

    async def _target(self, posted: schema.Function) -> CallTarget:
        key = posted.key
        if posted.spec.executor == schema.POOLMGR and self._reconciler.has_engine_for(key):
            self._reconciler.resources.hear_of(posted, max(_POSTED_TTL, posted.spec.idletimeout))
        elif key not in self._reconciler.resources.items:
            await within(_ARRIVAL_TIMEOUT, self._reconciler.until_known(key))
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT):
                target = await self._reconciler.settled(key)
        except TimeoutError:
            raise CallError(Reason.START_TIMEOUT, "its package is still being fetched") from None
        if target is None:
            raise CallError(Reason.NOT_FOUND, f"there is no {key}")
        return target


async def _answer(route: Endpoint, request: web.BaseRequest, body: bytes) -> web.Response:
    try:
        return await route(request, json.loads(body) if request.method == "POST" else None)
    except (ValueError, RecursionError) as error:
        return web.Response(status=400, text=f"cannot read the request: {error}\n")
    except CallError as error:
        return failures.executor_response(error)
