"""The admin port's routes and authentication. docs/server/http.md describes them."""

import asyncio
import functools
import hmac
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import msgspec
import yaml
from aiohttp import web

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
from hotplate.web.aiohttp_request import with_headers
from hotplate.web.endpoints import MOST_ROWS, EndpointRouter, Endpoints, number
from hotplate.web.long_replies import LongReplies
from hotplate.web.problems import problem
from hotplate.web.rows import Rows, in_pages

InvokeHandler = Callable[[web.BaseRequest, str, str], Awaitable[web.StreamResponse]]
"""Answers a request by calling the named function, at the given path."""

_API = "/api/v1/"
_INVOKE = "invoke/"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_LONGEST_WAIT = 60
_LARGEST_NUMBER = 2**62
_RESERVED_HEADERS = ("Authorization", "Host", "Origin")
"""The admin port reads these itself. Those meant for a function have `Hotplate-` in front."""


@dataclass(eq=False)
class Admin:
    engines: Sequence[Engine]
    store: RecordStore
    metrics: Metrics
    token: str = field(repr=False)
    origins: Origins
    call: InvokeHandler
    about: Mapping[str, Any]
    """What /api/v1/status says besides what the engines know."""
    front_endpoints: Endpoints
    why_not_ready: Callable[[], Sequence[str]] = tuple

    def __post_init__(self) -> None:
        self._status = Statuses([each.status for each in self.engines])
        self._task_health = current_health()
        self._long_replies = LongReplies()
        endpoints: Endpoints = {
            "GET openapi.json": lambda _: asyncio.to_thread(_document),
            "GET status": self._describe,
            "GET functions": self._functions,
            "GET sandboxes": self._sandboxes,
            "GET calls": self._calls,
            "GET calls/{id}": self._one_call,
            "GET logs": self._logs,
            **Overview(self._status, self.metrics.activity, self.store).endpoints,
            **self.front_endpoints,
        }
        self._router = EndpointRouter(endpoints)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        try:
            if path in ("/healthz", "/readyz"):
                return self._health(path)
            self.origins.check(request)
            if path == "/metrics":
                return await self.scrape()
            if path in pages():
                return page(path)
            if not path.startswith(_API):
                message = f"the admin port has /healthz, /readyz, /metrics and {_API}"
                raise CallError(Reason.NOT_FOUND, message)
            self._authenticate(request)
            path = path.removeprefix(_API)
            if path.startswith(_INVOKE):
                return await self._invoke(request, path.removeprefix(_INVOKE))
            if (response := await self._router.answer(request, path)) is None:
                raise CallError(Reason.NOT_FOUND, f"this server has nothing at {_API}{path}")
        except CallError as error:
            return problem(error)
        return response

    async def scrape(self) -> web.Response:
        families = self.metrics.families(self._status, self.store)
        return self._long_replies.text(pieces(families), _PROMETHEUS_TEXT)

    def _health(self, path: str) -> web.Response:
        if problems := self._task_health.problems():
            return web.Response(text="".join(f"{each}\n" for each in problems), status=503)
        if path == "/healthz":
            return web.Response(text="ok\n")
        if any(each.draining for each in self.engines):
            return web.Response(text="draining\n", status=503)
        if reasons := self.why_not_ready():
            return web.Response(text="".join(f"{each}\n" for each in reasons), status=503)
        return web.Response(text="ready\n")

    def _authenticate(self, request: web.BaseRequest) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="surrogateescape")
        own = self.token.encode(errors="surrogateescape")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given, own):
            raise CallError(Reason.UNAUTHORIZED, "this needs the admin token, as a bearer token")

    async def _invoke(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        headers = request.headers.copy()
        del headers["Authorization"]
        for name in _RESERVED_HEADERS:
            if own := headers.pop(f"Hotplate-{name}", None):
                headers[name] = own
        name, _, path = target.partition("/")
        return await self.call(with_headers(request, headers), name, f"/{path}")

    async def _describe(self, _: web.BaseRequest) -> object:
        status = self._status
        memory = {"used": status.memory_used, "budget": status.memory_budget}
        return {**self.about, "memory": memory, "pools": status.pools()}

    async def _functions(self, _: web.BaseRequest) -> object:
        return Rows(in_pages(self._status.each_function()))

    async def _sandboxes(self, _: web.BaseRequest) -> object:
        return Rows(in_pages(self._status.each_sandbox()))

    async def _calls(self, request: web.BaseRequest) -> object:
        failed = request.query.get("failed", "false") not in ("false", "0")
        limit = number(request, "limit", MOST_ROWS, 20)
        function = request.query.get("function")
        return Rows(self.store.pages_of_calls(function, "failed" if failed else "all", limit))

    async def _one_call(self, _: web.BaseRequest, call_id: str) -> object:
        record = await self.store.call(call_id)
        if record is None:
            raise CallError(Reason.NOT_FOUND, f"there is no record of a call {call_id!r}")
        after, through = await self.store.span_of_logs(None, call_id, 0, -1)
        pages = self.store.pages_of_logs(None, call_id, after, through)
        return Rows(pages, "logs", lambda: msgspec.structs.asdict(record))

    async def _logs(self, request: web.BaseRequest) -> object:
        function, call = request.query.get("function"), request.query.get("call")
        after, through = await self.store.span_of_logs(
            function,
            call,
            number(request, "after", _LARGEST_NUMBER, 0) if "after" in request.query else None,
            limit=number(request, "limit", MOST_ROWS, 100),
            wait=number(request, "wait", _LONGEST_WAIT, 0),
            size=number(request, "size", _LARGEST_NUMBER, 0),
        )
        pages = self.store.pages_of_logs(function, call, after, through)
        return Rows(pages, "logs", lambda: {"after": through})


@functools.cache
def _document() -> object:
    return yaml.safe_load(resources.files(__package__).joinpath("openapi.yaml").read_text("utf-8"))
