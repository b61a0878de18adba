"""Background calls over HTTP: `Prefer: respond-async`, their addresses, and their admin API."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

from hotplate.background.base import BaseQueue
from hotplate.fronts.native.routes import JOBS, PREFIX
from hotplate.model.background import Job, JobRequest, JobResult, JobStatus
from hotplate.model.budget import Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.model.invocation import RAW_BYTE, Invocation
from hotplate.model.web import Background
from hotplate.store.jobs import Idempotency
from hotplate.web.cors import without_cors
from hotplate.web.endpoints import MOST_ROWS, Endpoints, number
from hotplate.web.problems import wrong_method
from hotplate.web.replies import function_headers, send_body
from hotplate.web.request import Request
from hotplate.web.responses import with_lines
from hotplate.web.rows import Rows

_PREFERENCE = re.compile(r"(?:^|,)\s*respond-async\s*(?:$|[,;])", re.IGNORECASE)
_ADDRESS = re.compile(r"/(bg[0-9a-f]+)-([0-9a-f]{32})(/result)?")
_LONGEST_KEY = 255
_NOT_KEPT = (b"prefer", b"expect", b"hotplate-scheduled")
_LARGEST_INLINE = 1024 * 1024
_OWN_HEADERS = "Content-Type: application/json\r\nCache-Control: no-store\r\n"


def prefers_async(request: Request) -> bool:
    return any(map(_PREFERENCE.search, request.headers.getall("Prefer", ())))


def runs_in_background(request: Request, function: Function, *, is_admin: bool) -> bool:
    """Raises `CallError` for a request that can be neither queued nor run as it asks."""
    setting = function.web.background
    if setting is Background.ALWAYS:
        if request.wants_websocket:
            message = f"{function.name} has `background: always`, so it takes no WebSocket"
            raise CallError(Reason.BAD_REQUEST, message)
        return True
    is_preferred = prefers_async(request)
    # HTTP has a server ignore a preference that it does not meet. But `submit` needs an address.
    if is_preferred and setting is Background.NEVER and is_admin:
        raise CallError(Reason.FORBIDDEN, f"{function.name} has `background: never`")
    return is_preferred and setting is Background.ALLOW


class BackgroundGateway:
    """Accepts background calls, and answers at their addresses. Its methods raise `CallError`."""

    def __init__(self, queue: BaseQueue, key: bytes, need_state: Callable[[str], None]) -> None:
        self._queue, self._key, self._need_state = queue, key, need_state
        self.endpoints: Endpoints = {
            "GET background": self._list,
            "GET background/{id}": self._get,
            "DELETE background/{id}": self._cancel,
            "POST background/{id}/retry": self._retry,
        }

    async def accept(
        self, request: Request, invocation: Invocation, caller: str, lines: str = ""
    ) -> web.StreamResponse:
        """Queues the call, and answers 202. Each `caller` has idempotency keys of its own."""
        self._need_state("background calls")
        kept = JobRequest(
            invocation.method,
            invocation.path,
            invocation.query.encode(errors="surrogateescape"),
            [each for each in invocation.headers if each[0].lower() not in _NOT_KEPT],
            invocation.body,
        )
        key = request.headers.get("Idempotency-Key")
        scope = f"{invocation.function} {caller}"
        idempotency = None if key is None else _idempotency(scope, key, kept)
        job = await self._queue.accept(invocation.function, kept, idempotency)
        lines += f"Location: {self._address(job)}\r\nPreference-Applied: respond-async\r\n"
        return request.respond(202, _OWN_HEADERS + lines, msgspec.json.encode(self._describe(job)))

    async def find(self, path: str) -> tuple[Job, bool]:
        """The call at an address, and whether the address is that of its result."""
        found = _ADDRESS.fullmatch(path)
        if not found or not hmac.compare_digest(found[2], self._signature(found[1])):
            raise CallError(Reason.NOT_FOUND, "there is no such background call, or it has expired")
        return await self._queue.job(found[1]), bool(found[3])

    async def handle(
        self, request: Request, job: Job, wants_result: bool, cors: str, stall: float
    ) -> web.StreamResponse:
        """Answers at a call's address. `cors` is header lines, which replace the function's own."""
        if request.method == "DELETE" and not wants_result:
            job = await self._queue.cancel(job.id)
        elif request.method not in ("GET", "HEAD"):
            allowed = ["GET"] if wants_result else ["GET", "DELETE"]
            response = wrong_method("GET reads a background call, and DELETE cancels it", allowed)
            return with_lines(response, cors)
        with self._queue.claim_for_reading(job.function) as claim:
            if wants_result and not job.is_pending:
                head = await self._queue.result_head(job)
                result = await self._whole(job, head, claim) if head else None
                return await send_body(request, *_stored_reply(job, result, cors), stall)
            body = msgspec.json.encode(await self._describe_fully(job, claim))
            if job.is_pending:
                return request.respond(202, f"{_OWN_HEADERS}{cors}Retry-After: 1\r\n", body)
            claim.release()
            claim.charge(len(body))
            return await send_body(request, 200, _OWN_HEADERS + cors, body, stall)

    async def _list(self, request: web.BaseRequest) -> object:
        try:
            status = JobStatus(request.query["status"]) if "status" in request.query else None
        except ValueError:
            raise CallError(Reason.BAD_REQUEST, f"status is {' or '.join(JobStatus)}") from None
        limit = number(request, "limit", MOST_ROWS, 20)
        pages = self._queue.pages_of_jobs(request.query.get("function"), status, limit)
        return Rows(list(map(self._describe, page)) async for page in pages)

    async def _get(self, _: web.BaseRequest, job_id: str) -> object:
        job = await self._queue.job(job_id)
        with self._queue.claim_for_reading(job.function) as claim:
            return await self._describe_fully(job, claim)

    async def _cancel(self, _: web.BaseRequest, job_id: str) -> object:
        return self._describe(await self._queue.cancel(job_id))

    async def _retry(self, _: web.BaseRequest, job_id: str) -> object:
        return self._describe(await self._queue.send_again(job_id))

    def _address(self, job: Job) -> str:
        return f"{PREFIX}{JOBS}/{job.id}-{self._signature(job.id)}"

    def _describe(self, job: Job) -> dict[str, Any]:
        return {
            "id": job.id,
            "function": job.function,
            "status": job.status,
            "location": self._address(job),
            "accepted": job.accepted,
            "ended": job.ended,
            "attempts": job.attempts,
            "next_attempt": job.due if job.is_pending and job.reason else None,
            "call": job.call or None,
            "error": _error(job),
        }

    async def _describe_fully(self, job: Job, claim: Claim) -> dict[str, Any]:
        shown = None
        if head := await self._queue.result_head(job):
            result, size = head
            headers = [(name, RAW_BYTE.sub("\ufffd", value)) for name, value in result.headers]
            shown = {"status": result.status, "headers": headers}
            if size <= _LARGEST_INLINE and (whole := await self._whole(job, head, claim)):
                shown |= _inline(whole.body)
        return self._describe(job) | {"result": shown}

    async def _whole(self, job: Job, head: tuple[JobResult, int], claim: Claim) -> JobResult | None:
        result, size = head
        if len(result.body) == size:
            return result
        self._queue.need(claim, size)
        return await self._queue.result(job)

    def _signature(self, job_id: str) -> str:
        return hmac.digest(self._key, job_id.encode(), "sha256").hex()[:32]


def _idempotency(scope: str, key: str, request: JobRequest) -> Idempotency:
    key = key.strip().removeprefix('"').removesuffix('"')
    if not 0 < len(key) <= _LONGEST_KEY:
        raise CallError(Reason.BAD_REQUEST, f"Idempotency-Key takes 1 to {_LONGEST_KEY} characters")
    fingerprint = hashlib.sha256(ascii((request.method, request.path, request.query)).encode())
    fingerprint.update(request.body)
    return Idempotency(f"call {scope} {key!a}", fingerprint.hexdigest())


def _error(job: Job) -> dict[str, str] | None:
    if not job.reason:
        return None
    return {"fault": Reason(job.reason).fault, "reason": job.reason, "detail": job.cause}


def _inline(body: bytes) -> dict[str, Any]:
    try:
        return {"body": body.decode()}
    except UnicodeDecodeError:
        return {"body_base64": base64.b64encode(body).decode()}


def _stored_reply(job: Job, result: JobResult | None, cors: str) -> tuple[int, str, bytes]:
    """The status, header lines and body of the function's own reply."""
    if result is None and job.reason and job.status is JobStatus.DEAD:
        raise CallError(Reason(job.reason), job.cause)
    if result is None:
        raise CallError(Reason.CONFLICT, "it was cancelled, so it has no result")
    headers, _ = function_headers(without_cors(result.headers) if cors else result.headers)
    return result.status, f"Hotplate-Id: {job.call}\r\n{cors}{headers}", result.body
