"""The admin port's endpoints for the records of calls, and for logs."""

import msgspec
from aiohttp import web

from hotplate.model.errors import CallError, Reason
from hotplate.store.records import RecordStore
from hotplate.web.endpoints import MOST_ROWS, Endpoints, number

_LONGEST_WAIT = 60


class CallsApi:
    def __init__(self, store: RecordStore) -> None:
        self._store = store
        self.endpoints: Endpoints = {
            "GET calls": self._calls,
            "GET calls/{id}": self._one_call,
            "GET logs": self._logs,
        }

    async def _calls(self, request: web.BaseRequest) -> object:
        failed = request.query.get("failed", "false") not in ("false", "0")
        limit = number(request, "limit", MOST_ROWS, 20)
        return await self._store.calls(request.query.get("function"), failed=failed, limit=limit)

    async def _one_call(self, _: web.BaseRequest, call_id: str) -> object:
        record = await self._store.call(call_id)
        if record is None:
            raise CallError(Reason.NOT_FOUND, f"there is no record of a call {call_id!r}")
        outputs = (await self._store.logs(call=call_id, after=0, limit=-1))[0]
        return {**msgspec.to_builtins(record), "logs": outputs}

    async def _logs(self, request: web.BaseRequest) -> object:
        outputs, after = await self._store.logs(
            request.query.get("function"),
            request.query.get("call"),
            after=number(request, "after", 2**62, 0) if "after" in request.query else None,
            limit=number(request, "limit", MOST_ROWS, 100),
            wait=number(request, "wait", _LONGEST_WAIT, 0),
        )
        return {"logs": outputs, "after": after}
