"""The admin port's endpoints for the records of calls, and for logs."""

import msgspec
from aiohttp import web

from hotplate.model.errors import CallError, Reason
from hotplate.store.records import RecordStore
from hotplate.web.endpoints import MOST_ROWS, Endpoints, number
from hotplate.web.rows import Rows

_LONGEST_WAIT = 60
_LARGEST_NUMBER = 2**62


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
        function = request.query.get("function")
        return Rows(self._store.pages_of_calls(function, "failed" if failed else "all", limit))

    async def _one_call(self, _: web.BaseRequest, call_id: str) -> object:
        record = await self._store.call(call_id)
        if record is None:
            raise CallError(Reason.NOT_FOUND, f"there is no record of a call {call_id!r}")
        after, through = await self._store.span_of_logs(None, call_id, 0, -1)
        pages = self._store.pages_of_logs(None, call_id, after, through)
        return Rows(pages, "logs", lambda: msgspec.structs.asdict(record))

    async def _logs(self, request: web.BaseRequest) -> object:
        function, call = request.query.get("function"), request.query.get("call")
        after, through = await self._store.span_of_logs(
            function,
            call,
            number(request, "after", _LARGEST_NUMBER, 0) if "after" in request.query else None,
            limit=number(request, "limit", MOST_ROWS, 100),
            wait=number(request, "wait", _LONGEST_WAIT, 0),
            size=number(request, "size", _LARGEST_NUMBER, 0),
        )
        pages = self._store.pages_of_logs(function, call, after, through)
        return Rows(pages, "logs", lambda: {"after": through})
