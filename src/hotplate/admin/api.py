"""The admin port's routes and authentication. docs/server/http.md describes them."""

import asyncio
import functools
import hmac
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import yaml
from aiohttp import web

from hotplate.admin.calls import CallsApi
from hotplate.admin.dashboard import page, pages
from hotplate.admin.origins import Origins
from hotplate.admin.overview import Overview
from hotplate.aio.supervision import current_health
from hotplate.engine.core import Engine
from hotplate.engine.status import Statuses
from hotplate.model.errors import CallError, Reason
from hotplate.store.records import RecordStore
from hotplate.telemetry.exposition import pieces
from hotplate.telemetry.metrics import Metrics
from hotplate.web.endpoints import EndpointRouter, Endpoints
from hotplate.web.long_replies import LongReplies
from hotplate.web.problems import problem
from hotplate.web.rows import Rows, in_pages

InvokeHandler = Callable[[web.BaseRequest, str, str], Awaitable[web.StreamResponse]]
"""Answers a request by calling the named function, at the given path."""

_API = "/api/v1/"
_INVOKE = "invoke/"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_RESERVED_HEADERS = ("Authorization", "Host", "Origin")
"""The admin port reads these itself. Those meant for a function have `Hotplate-` in front."""


@dataclass(frozen=True, slots=True)
class AdminExtension:
    """What a front adds to the admin port."""

    call: InvokeHandler
    about: Mapping[str, Any]
    """What /api/v1/status says besides what the engine knows."""
    endpoints: Endpoints


class Admin:
    def __init__(
        self,
        engines: Sequence[Engine],
        store: RecordStore,
        metrics: Metrics,
        token: str,
        origins: Origins,
        offer: AdminExtension,
    ) -> None:
        self.ready = False
        self._engines = engines
        self._status = Statuses([each.status for each in engines])
        self._store = store
        self._metrics = metrics
        self._token = token.encode(errors="surrogateescape")
        self._origins = origins
        self._offer = offer
        self._task_health = current_health()
        self._long_replies = LongReplies()
        self._router = EndpointRouter(
            {
                "GET openapi.json": lambda _: asyncio.to_thread(_document),
                "GET status": self._describe,
                "GET functions": self._functions,
                "GET sandboxes": self._sandboxes,
                **CallsApi(store).endpoints,
                **Overview(self._status, metrics.activity, store).endpoints,
                **offer.endpoints,
            }
        )

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        try:
            if path in ("/healthz", "/readyz"):
                return self._health(path)
            self._origins.check(request)
            if not path.startswith(_API):
                return await self._without_token(path)
            self._authenticate(request)
            path = path.removeprefix(_API)
            if path.startswith(_INVOKE):
                return await self._invoke(request, path.removeprefix(_INVOKE))
            if (response := await self._router.answer(request, path)) is None:
                raise CallError(Reason.NOT_FOUND, f"this server has nothing at {_API}{path}")
        except CallError as error:
            return problem(error)
        return response

    async def metrics(self) -> web.Response:
        families = self._metrics.families(self._status, self._store)
        return self._long_replies.text(pieces(families), _PROMETHEUS_TEXT)

    def _health(self, path: str) -> web.Response:
        draining = any(each.draining for each in self._engines)
        if problems := self._task_health.problems():
            return web.Response(text="".join(f"{each}\n" for each in problems), status=503)
        if path == "/healthz":
            return web.Response(text="ok\n")
        if draining or not self.ready:
            return web.Response(text="draining\n" if draining else "starting\n", status=503)
        return web.Response(text="ready\n")

    async def _without_token(self, path: str) -> web.Response:
        if path == "/metrics":
            return await self.metrics()
        if path in pages():
            return page(path)
        raise CallError(
            Reason.NOT_FOUND, f"the admin port has /healthz, /readyz, /metrics and {_API}"
        )

    def _authenticate(self, request: web.BaseRequest) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="surrogateescape")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given, self._token):
            raise CallError(Reason.UNAUTHORIZED, "this needs the admin token, as a bearer token")

    async def _invoke(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        headers = request.headers.copy()
        del headers["Authorization"]
        for name in _RESERVED_HEADERS:
            if own := headers.pop(f"Hotplate-{name}", None):
                headers[name] = own
        name, _, path = target.partition("/")
        return await self._offer.call(request.clone(headers=headers), name, f"/{path}")

    async def _describe(self, _: web.BaseRequest) -> object:
        status = self._status
        memory = {"used": status.memory_used, "budget": status.memory_budget}
        return {**self._offer.about, "memory": memory, "pools": status.pools()}

    async def _functions(self, _: web.BaseRequest) -> object:
        return Rows(in_pages(self._status.each_function()))

    async def _sandboxes(self, _: web.BaseRequest) -> object:
        return Rows(in_pages(self._status.each_sandbox()))


@functools.cache
def _document() -> object:
    return yaml.safe_load(resources.files(__package__).joinpath("openapi.yaml").read_text("utf-8"))
