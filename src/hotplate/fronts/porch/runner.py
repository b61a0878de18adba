"""Evaluates functions: by their images over gRPC, and by their names from the admin port."""

import asyncio
import logging
import time
from collections.abc import Sequence
from urllib.parse import unquote

from aiohttp import web

from hotplate.agent.processes import Finished
from hotplate.aio.limiter import KeyedLimiter
from hotplate.aio.tasks import finish_in_thread
from hotplate.clients import krm
from hotplate.fronts.base import FrontContext
from hotplate.fronts.porch.evaluators import Evaluator
from hotplate.fronts.porch.names import AllowList, ImageRef
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.guest.porch.builtins.headers import DECLINED_HEADER
from hotplate.guest.porch.result import EvaluationError, check_result, failure_of
from hotplate.model.admission import admit, hold_reply
from hotplate.model.budget import Claim
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.model.invocation import Invocation, Reply, trace_headers
from hotplate.model.units import KIB
from hotplate.web.bodies import read_body
from hotplate.web.problems import problem
from hotplate.web.replies import own_headers, send_body
from hotplate.web.responses import header_pairs

log = logging.getLogger(__name__)

_LOGS_INPUT_FROM = 4
_CODES = {
    Reason.START_TIMEOUT: "DEADLINE_EXCEEDED",
    Reason.DEADLINE_EXCEEDED: "DEADLINE_EXCEEDED",
    Reason.SHUTTING_DOWN: "UNAVAILABLE",
    Reason.SANDBOX_LOST: "UNAVAILABLE",
    Reason.CANCELLED: "CANCELLED",
    Reason.QUEUE_FULL: "RESOURCE_EXHAUSTED",
}
_SMALL_OUTPUT = 64 * KIB
_LONGEST_NAME = 1000
_LONGEST_REASON = 2000
_NOBODY_ELSE = (
    "no other evaluator knows it. To run the real function, use --backend docker or kubernetes "
    "with the pod runtime enabled, or configure a binary for it"
)


class Runner:
    def __init__(self, evaluators: Sequence[Evaluator], front: FrontContext[PorchSettings]) -> None:
        self._evaluators, self._settings = evaluators, front.settings
        self._engines, self._bodies = front.engines, front.bodies
        self._allowed = AllowList(front.settings.allow_image)
        # A large list takes seconds of a thread that other work needs too.
        self._large_checks = KeyedLimiter(each=1, total=2)

    async def evaluate(
        self, request: krm.Request, timeout: float | None, metadata: krm.Metadata
    ) -> bytes:
        """The response of the first evaluator that takes the call. Raises `EvaluationError`.

        The response counts against its image's share until the task ends, in which gRPC sends it.
        """
        settings = self._settings
        image_ref = ImageRef.parse(request.image, settings.default_image_prefix, request.tag)
        owner = str(image_ref)[:_LONGEST_NAME]
        claim, size = Claim(self._bodies, owner), sum(map(len, request))
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: claim.release())
        declines: list[str] = []
        try:
            admit(claim, size)
            finished = await self._run(image_ref, request, timeout, metadata, declines)
            if not hold_reply(claim, len(finished.stdout) + len(finished.stderr), size):
                raise self._bodies.refusal(owner)
            return await self._check_result(owner, request.image, finished)
        except CallError as error:
            fallback = "INTERNAL" if error.fault is Fault.FUNCTION else "UNKNOWN"
            code = _CODES.get(error.reason, fallback)
            advice = "; try again" if error.reason is Reason.QUEUE_FULL else ""
            what = f"{error.message}{advice}\n\n{error.detail}".rstrip()
            text = failure_of(request.image, what)
            error.__traceback__ = None  # a cycle, through which the request would stay in memory
        except EvaluationError as error:
            code, text = error.code, str(error)
            error.__traceback__ = None
        if settings.log_level >= _LOGS_INPUT_FROM:
            log.info("%s failed on\n%s", image_ref, request.resource_list.decode(errors="replace"))
        raise EvaluationError(code, "\n\n".join([text, *declines]))

    async def invoke(self, request: web.BaseRequest, name: str, _: str) -> web.StreamResponse:
        """Calls a defined function for the admin port. Raises `CallError` if no call is made."""
        name, limits = unquote(name), self._settings.limits
        engine = next((each for each in self._engines if each.function(name)), None)
        if engine is None:
            advice = "`hotplate porch eval IMAGE` calls any image"
            raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}; {advice}")
        with Claim(self._bodies, name) as claim:
            body = await read_body(request, limits, claim)
            headers = trace_headers(request.headers.items())
            call = engine.submit(Invocation(name, body, headers=headers))
            try:
                output = await self._output(name, await call.result(), claim, len(body))
            except CallError as error:
                response = problem(error, call.id)
                response.headers.extend(header_pairs(own_headers(call.record)))
                return response
            lines = f"{own_headers(call.record)}Content-Type: application/yaml\r\n"
            return await send_body(request, 200, lines, output, limits.stall_timeout)

    async def _output(self, name: str, reply: Reply, claim: Claim, request_size: int) -> bytes:
        """The ResourceList in a function's reply. Raises `CallError`."""
        if reason := _reason_to_decline(reply):
            raise CallError(Reason.HANDLER_ERROR, failure_of(name, reason))
        try:
            finished = parse_reply(name, name, reply)
            if not hold_reply(claim, len(finished.stdout), request_size):
                raise self._bodies.refusal(name)
            return krm.decode(await self._check_result(name, name, finished), 1)[0]
        except EvaluationError as error:
            raise CallError(Reason.HANDLER_ERROR, str(error)) from None

    async def _check_result(self, owner: str, image: str, finished: Finished) -> bytes:
        limit = self._settings.max_request_body_size
        if len(finished.stdout) <= _SMALL_OUTPUT:
            return await asyncio.to_thread(check_result, image, finished, limit)
        async with self._large_checks.take(owner):
            return await finish_in_thread(check_result, image, finished, limit)

    async def _run(
        self,
        image_ref: ImageRef,
        request: krm.Request,
        timeout: float | None,
        metadata: krm.Metadata,
        declines: list[str],
    ) -> Finished:
        """Adds a builtin's reason to `declines`, for the error of whatever comes after it."""
        image, began = request.image[:_LONGEST_NAME], time.monotonic()
        if not self._allowed.admits(image_ref):
            message = failure_of(image, "--allow-image does not allow it")
            raise EvaluationError("PERMISSION_DENIED", message)
        for evaluator in self._evaluators:
            if not (target := await evaluator.find(image_ref, request.exec_path)):
                continue
            call = Invocation(
                target.function,
                request.resource_list,
                headers=[*trace_headers(metadata), *target.headers],
                patience=timeout and max(timeout - (time.monotonic() - began), 0.001),
                resends=self._settings.max_grpc_retries,  # a KRM function is pure
            )
            try:
                reply = await target.engine.invoke(call)
            except CallError as error:
                if not target.is_builtin or error.fault is not Fault.FUNCTION:
                    raise
                declines.append(f"the builtin failed: {error.message}")
                error.__traceback__ = None
                continue
            if not (reason := _reason_to_decline(reply)):
                return parse_reply(request.image, target.function, reply)
            declines.append(reason)
        if declines:
            raise EvaluationError("INTERNAL", failure_of(image, _NOBODY_ELSE))
        raise EvaluationError("NOT_FOUND", failure_of(image, "no enabled evaluator knows it"))


def _reason_to_decline(reply: Reply) -> str | None:
    if DECLINED_HEADER not in dict(reply.headers):
        return None
    return f"the builtin declined: {reply.body[:_LONGEST_REASON].decode(errors='replace')}"


def parse_reply(image: str, function: str, reply: Reply) -> Finished:
    headers = dict(reply.headers)
    if code := headers.get("Grpc-Status"):
        text, ours = reply.body.decode(), failure_of(function, "")
        # Our own wrapper's message has the prefix already, which is not to be said twice.
        what = text[len(ours) :] if text.startswith(ours) else f"its pod answered {code}: {text}"
        raise EvaluationError(code, failure_of(image, what))
    size = int(headers["Stdout-Size"])
    return Finished(int(headers["Exit-Code"]), reply.body[:size], reply.body[size:])
