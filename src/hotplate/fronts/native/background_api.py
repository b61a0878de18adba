"""The admin API's endpoints for background calls."""

from aiohttp import web

from hotplate.background.queue import BackgroundQueue
from hotplate.fronts.native.background import BackgroundGateway
from hotplate.model.background import JobStatus
from hotplate.model.errors import CallError, Reason
from hotplate.web.endpoints import MOST_ROWS, Endpoints, number
from hotplate.web.rows import Rows


class BackgroundApi:
    def __init__(self, queue: BackgroundQueue, gateway: BackgroundGateway) -> None:
        self._queue = queue
        self._gateway = gateway
        self.endpoints: Endpoints = {
            "GET background": self._list,
            "GET background/{id}": self._get,
            "DELETE background/{id}": self._cancel,
            "POST background/{id}/retry": self._retry,
        }

    async def _list(self, request: web.BaseRequest) -> object:
        try:
            status = JobStatus(request.query["status"]) if "status" in request.query else None
        except ValueError:
            raise CallError(Reason.BAD_REQUEST, f"status is {' or '.join(JobStatus)}") from None
        limit = number(request, "limit", MOST_ROWS, 20)
        pages = self._queue.pages_of_jobs(request.query.get("function"), status, limit)
        return Rows(list(map(self._gateway.describe, page)) async for page in pages)

    async def _get(self, _: web.BaseRequest, job_id: str) -> object:
        return await self._gateway.describe_fully(await self._queue.job(job_id))

    async def _cancel(self, _: web.BaseRequest, job_id: str) -> object:
        return self._gateway.describe(await self._queue.cancel(job_id))

    async def _retry(self, _: web.BaseRequest, job_id: str) -> object:
        return self._gateway.describe(await self._queue.send_again(job_id))
