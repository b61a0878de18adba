"""The admin port: see docs/http.md."""

import asyncio
import hmac
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from aiohttp import web

from hotplate.admin.metrics import Metrics, render
from hotplate.engine.core import Engine
from hotplate.engine.status import Statuses
from hotplate.model.errors import CallError, Reason
from hotplate.store.records import RecordStore
from hotplate.web.problems import problem

Caller = Callable[[web.BaseRequest, str, str], Awaitable[web.StreamResponse]]
"""Answers a request by calling the named function, at the given path."""

_API = "/api/v1/"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_MOST_ROWS = 100_000
_LONGEST_WAIT = 60


class Admin:
    def __init__(
        self,
        engines: Sequence[Engine],
        store: RecordStore,
        metrics: Metrics,
        token: str,
        call: Caller,
        about: Mapping[str, Any],
    ) -> None:
        """`about` is what /api/v1/status says besides what the engine knows."""
        self.ready = False
        self._engines = engines
        self._status = Statuses([each.status for each in engines])
        self._store = store
        self._metrics = metrics
        self._token = token.encode(errors="surrogateescape")
        self._call = call
        self._about = about

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        try:
            if not path.startswith(_API):
                return await self._open(path)
            self._authenticate(request)
            resource, _, rest = path.removeprefix(_API).partition("/")
            if resource == "invoke":
                return await self._invoke(request, rest)
            if request.method not in ("GET", "HEAD"):
                raise CallError(Reason.BAD_REQUEST, f"{path} can only be read, with GET")
            value = await self._read(resource, rest, request.query)
        except CallError as error:
            return problem(error)
        return web.Response(body=msgspec.json.encode(value), content_type="application/json")

    async def metrics(self) -> web.Response:
        body = await asyncio.to_thread(render, self._metrics.collect(self._status, self._store))
        return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})

    async def _open(self, path: str) -> web.Response:
        draining = any(each.draining for each in self._engines)
        match path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz" if draining or not self.ready:
                state = "draining" if draining else "starting"
                return web.Response(text=f"{state}\n", status=503)
            case "/readyz":
                return web.Response(text="ready\n")
            case "/metrics":
                return await self.metrics()
        raise CallError(
            Reason.NOT_FOUND, f"the admin port has /healthz, /readyz, /metrics and {_API}"
        )

    def _authenticate(self, request: web.BaseRequest) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = token.strip().encode(errors="surrogateescape")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given, self._token):
            raise CallError(Reason.UNAUTHORIZED, "this needs the admin token, as a bearer token")

    async def _invoke(self, request: web.BaseRequest, target: str) -> web.StreamResponse:
        # The function must not see the admin token. Its own Authorization comes under another name.
        headers = request.headers.copy()
        del headers["Authorization"]
        if own := headers.pop("Hotplate-Authorization", None):
            headers["Authorization"] = own
        name, _, path = target.partition("/")
        return await self._call(request.clone(headers=headers), name, f"/{path}")

    async def _read(self, resource: str, item: str, query: Mapping[str, str]) -> object:
        status, store = self._status, self._store
        match resource, item:
            case "status", "":
                memory = {"used": status.memory_used, "budget": status.memory_budget}
                return {**self._about, "memory": memory, "pools": status.pools()}
            case "functions", "":
                return status.functions()
            case "sandboxes", "":
                return status.sandboxes()
            case "calls", "":
                failed = query.get("failed", "false") not in ("false", "0")
                limit = _number(query, "limit", _MOST_ROWS, 20)
                return await store.calls(query.get("function"), failed=failed, limit=limit)
            case "calls", _:
                return await self._one_call(item)
            case "logs", "":
                outputs, after = await store.logs(
                    query.get("function"),
                    query.get("call"),
                    after=_number(query, "after", 2**62, 0) if "after" in query else None,
                    limit=_number(query, "limit", _MOST_ROWS, 100),
                    wait=_number(query, "wait", _LONGEST_WAIT, 0),
                )
                return {"logs": outputs, "after": after}
        raise CallError(Reason.NOT_FOUND, f"there is nothing at {_API}{resource}")

    async def _one_call(self, call_id: str) -> dict[str, Any]:
        record = await self._store.call(call_id)
        if record is None:
            raise CallError(Reason.NOT_FOUND, f"there is no record of a call {call_id!r}")
        outputs, _ = await self._store.logs(call=call_id, after=0, limit=-1)
        return {**msgspec.to_builtins(record), "logs": outputs}


def _number(query: Mapping[str, str], name: str, most: int, default: int) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,19}", text) or int(text) > most:
        raise CallError(Reason.BAD_REQUEST, f"{name} must be a whole number from 0 to {most}")
    return int(text)
