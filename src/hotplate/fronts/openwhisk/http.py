"""The invoker's port: activations over HTTP, health, metrics, and being disabled."""

import asyncio
import base64
import contextlib
import hmac
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from hotplate.aio.supervision import current_health
from hotplate.fronts.openwhisk.invoker import Activation, Invoker
from hotplate.fronts.openwhisk.message import Undecryptable, parse_message
from hotplate.model.admission import hold_reply
from hotplate.model.budget import ALLOWANCE, Claim
from hotplate.model.errors import CallError, Reason
from hotplate.model.limits import Limits
from hotplate.web.bodies import arrived_body, read_body
from hotplate.web.listener import Handler

log = logging.getLogger(__name__)

_LABELS = {
    "aid": "Functions-Activation-Id",
    "tid": "Functions-Transaction-Id",
    "account": "Functions-Account",
    "namespace": "Functions-Namespace",
    "function": "Functions-Function",
}
_REFUSALS = {Reason.TOO_LARGE: 413, Reason.QUEUE_FULL: 503}


def has_login(request: web.BaseRequest, login: str) -> bool:
    expected = b"basic " + base64.b64encode(login.encode(errors="surrogateescape"))
    scheme, _, rest = request.headers.get("Authorization", "").partition(" ")
    given = f"{scheme.lower()} {rest.strip()}".encode(errors="surrogateescape")
    return hmac.compare_digest(given, expected)


@dataclass(eq=False, repr=False)
class InvokerPort:
    invoker: Invoker
    limits: Limits
    scrape: Callable[[], Awaitable[web.StreamResponse]]
    controller: Handler | None
    """A handler for every path but /ping and /metrics. With one, there is no /invoke."""
    is_closed: bool = False
    """Whether requests are refused, since the server is about to stop."""

    def handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        path = request.rel_url.raw_path
        if self.is_closed:
            return _refusal(503)
        if self.controller and path not in ("/ping", "/metrics"):
            return self.controller(request)
        if path == "/invoke" and request.method == "POST":
            return self._invoke(request)
        return self._other(request, path)

    async def _invoke(self, request: web.BaseRequest) -> web.StreamResponse:
        given = request.headers
        labels = {name: given[header] for name, header in _LABELS.items() if header in given}
        labels["invokedVia"] = "http"
        try:
            activation, running, size = await self._begin(request, labels)
        except (CallError, ValueError, Undecryptable) as error:
            log.warning("a request to /invoke was refused: %s; %s", error, labels)
            status = _REFUSALS.get(error.reason, 500) if isinstance(error, CallError) else 400
            return await _refusal(status)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        await asyncio.shield(running)
        invoker, message = self.invoker, activation.message
        with Claim(invoker.bodies, str(message.action)) as claim:
            ack = invoker.acks.combined(
                message, activation.record if message.blocking else None, activation.status
            )
            if not hold_reply(claim, len(ack), size):  # there is room only for the id
                invoker.store_for_the_controller(message, activation.record)
                ack = invoker.acks.combined(message, None, activation.status)
                claim.charge(len(ack))
            del activation  # its record is as large as the ack, and the caller may read slowly
            with contextlib.suppress(ConnectionError):
                await response.write_eof(ack)
        return response

    async def _begin(
        self, request: web.BaseRequest, labels: dict[str, str]
    ) -> tuple[Activation, asyncio.Task[None], int]:
        """Starts an activation. Raises `CallError`, `ValueError` and `Undecryptable`."""
        if (body := arrived_body(request, self.limits)) is None:
            # Only the whole message says for certain whose it is.
            is_small = (request.content_length or ALLOWANCE) < ALLOWANCE
            owner = labels.get("function") or f"a {'small' if is_small else 'large'} upload"
            with Claim(self.invoker.bodies, owner) as arriving:
                body = await read_body(request, self.limits, arriving)
        message = parse_message(body)
        activation = Activation(message, labels, self.invoker.decrypt(message))
        if self.invoker.has_no_room_for(message):
            raise CallError(Reason.QUEUE_FULL, f"too many records of {message.action} wait")
        return activation, self.invoker.start(activation, len(body)), len(body)

    async def _other(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        invoker = self.invoker
        login, dialect = invoker.settings.login, invoker.settings.dialect
        is_allowed = not login or has_login(request, login)
        match request.method, path:
            case "GET" | "HEAD", "/ping":
                # Where there are no pings on Kafka, this is all that a controller can see.
                is_up = (invoker.is_enabled or dialect.pings) and not current_health().problems()
                return web.Response(text=dialect.ping_reply, status=200 if is_up else 503)
            case "GET" | "HEAD", "/metrics":
                return await self.scrape()
            case _, "/enable" | "/disable" | "/isEnabled" if not is_allowed:
                return web.Response(status=401, headers={"WWW-Authenticate": "Basic"})
            case "POST", "/enable" | "/disable":
                invoker.is_enabled = path == "/enable"
                log.info("%sd", path[1:])
                return web.json_response({"enabled": invoker.is_enabled})
            case "GET", "/isEnabled":
                return web.json_response({"enabled": invoker.is_enabled})
            case _, "/invoke" | "/enable" | "/disable":
                return web.Response(status=405, headers={"Allow": "POST"})
        return web.Response(status=404)


async def _refusal(status: int) -> web.StreamResponse:
    response = web.Response(status=status)
    response.force_close()
    return response
