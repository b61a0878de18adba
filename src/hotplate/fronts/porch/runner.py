"""Evaluates a function with the first evaluator that knows its image."""

import asyncio
import logging
from collections.abc import Sequence

from hotplate.agent.processes import Finished
from hotplate.clients import krm
from hotplate.fronts.porch.allow_list import AllowList
from hotplate.fronts.porch.evaluators import Evaluator, Target
from hotplate.fronts.porch.names import Wanted
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.fronts.porch.verdict import Refusal, failure_of, judge
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.model.invocation import Invocation, Reply, trace_headers

log = logging.getLogger(__name__)

_LOGS_INPUT_FROM = 4
_CODES = {
    Reason.START_TIMEOUT: "DEADLINE_EXCEEDED",
    Reason.DEADLINE_EXCEEDED: "DEADLINE_EXCEEDED",
    Reason.SHUTTING_DOWN: "UNAVAILABLE",
    Reason.SANDBOX_LOST: "UNAVAILABLE",
    Reason.CANCELLED: "CANCELLED",
}


class Runner:
    def __init__(self, evaluators: Sequence[Evaluator], settings: PorchSettings) -> None:
        self._evaluators, self._settings = evaluators, settings
        self._allowed = AllowList(settings.allow_image)

    async def evaluate(
        self, request: krm.Request, patience: float | None, metadata: krm.Metadata
    ) -> bytes:
        """The response's message. Raises `Refusal`."""
        settings = self._settings
        wanted = Wanted.parse(request.image, settings.default_image_prefix, request.tag)
        try:
            target = await self._find(wanted, request)
            resends = settings.max_grpc_retries  # a KRM function is pure
            call = Invocation(
                target.function,
                request.resource_list,
                headers=trace_headers(metadata),
                patience=patience,
                resends=resends,
            )
            reply = await target.engine.invoke(call)
            finished = finished_of(request.image, target, reply)
            return await asyncio.to_thread(
                judge, request.image, finished, settings.max_request_body_size
            )
        except CallError as error:
            code = _CODES.get(
                error.reason, "INTERNAL" if error.reason.fault is Fault.FUNCTION else "UNKNOWN"
            )
            refusal = Refusal(
                code, failure_of(request.image, f"{error.message}\n\n{error.detail}".rstrip())
            )
        except Refusal as error:
            refusal = error
        if settings.log_level >= _LOGS_INPUT_FROM:
            log.info("%s failed on\n%s", wanted, request.resource_list.decode(errors="replace"))
        raise refusal

    async def _find(self, wanted: Wanted, request: krm.Request) -> Target:
        image = request.image[:1000]
        if not self._allowed.admits(wanted):
            raise Refusal("PERMISSION_DENIED", failure_of(image, "--allow-image does not allow it"))
        for evaluator in self._evaluators:
            if target := await evaluator.find(wanted, request.exec_path):
                return target
        raise Refusal("NOT_FOUND", failure_of(image, "no enabled evaluator knows it"))


def finished_of(image: str, target: Target, reply: Reply) -> Finished:
    headers = dict(reply.headers)
    if code := headers.get("Grpc-Status"):
        text, ours = reply.body.decode(), failure_of(target.function, "")
        # Our own wrapper has put it in the usual words already.
        what = (
            text.removeprefix(ours) if text.startswith(ours) else f"its pod answered {code}: {text}"
        )
        raise Refusal(code, failure_of(image, what))
    size = int(headers["Stdout-Size"])
    return Finished(int(headers["Exit-Code"]), reply.body[:size], reply.body[size:])
