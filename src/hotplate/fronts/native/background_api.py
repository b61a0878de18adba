"""The admin API's endpoints for background calls."""

from aiohttp import web

from hotplate.background.queue import BackgroundQueue
from hotplate.fronts.native.background import BackgroundGateway
from hotplate.model.background import JobStatus
from hotplate.model.errors import CallError, Reason
from hotplate.web.endpoints import MOST_ROWS, Endpoints, number
from hotplate.web.rows import Rows


class BackgroundApi:
    def __init__(self, queue: BackgroundQueue, front: BackgroundGateway) -> None:
        self._queue = queue
        self._front = front
        self.endpoints: Endpoints = {
            "GET background": self._list,
            "GET background/{id}": self._one,
            "DELETE background/{id}": self._cancel,
            "POST background/{id}/retry": self._send_again,
        }

    async def _list(self, request: web.BaseRequest) -> object:
        try:
            status = JobStatus(request.query["status"]) if "status" in request.query else None
        except ValueError:
            raise CallError(Reason.BAD_REQUEST, f"status is {' or '.join(JobStatus)}") from None
        limit = number(request, "limit", MOST_ROWS, 20)
        pages = self._queue.pages_of_jobs(request.query.get("function"), status, limit)
        return Rows(list(map(self._front.describe, page)) async for page in pages)

    async def _one(self, _: web.BaseRequest, job_id: str) -> object:
        return await self._front.describe_fully(await self._queue.job(job_id))

    async def _cancel(self, _: web.BaseRequest, job_id: str) -> object:
        return self._front.describe(await self._queue.cancel(job_id))

    async def _send_again(self, _: web.BaseRequest, job_id: str) -> object:
        return self._front.describe(await self._queue.send_again(job_id))
