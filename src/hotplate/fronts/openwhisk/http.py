"""The invoker's port: activations over HTTP, health, metrics, and being disabled."""

import asyncio
import base64
import contextlib
import hmac
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from hotplate.aio.supervision import current_health
from hotplate.aio.tasks import Tasks
from hotplate.fronts.openwhisk.invoker import Activation, Invoker
from hotplate.fronts.openwhisk.message import Undecryptable, parse_message
from hotplate.fronts.openwhisk.records import Acks
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.model.admission import admit
from hotplate.model.budget import ALLOWANCE, Budget, Claim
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


class InvokerPort:
    def __init__(
        self,
        settings: InvokerSettings,
        invoker: Invoker,
        limits: Limits,
        metrics: Callable[[], Awaitable[web.StreamResponse]],
        bodies: Budget,
    ) -> None:
        self.is_enabled = True
        self.is_closed = False
        """Whether requests are refused. A kept-alive connection could else bring work for ever."""
        self.activations = Tasks()
        self.in_place_of_invoke: Handler | None = None
        """A handler for every path but /ping and /metrics. With one, there is no /invoke."""
        self._settings, self._invoker, self._limits = settings, invoker, limits
        self._metrics = metrics
        self._acks = Acks(settings)
        self._bodies = bodies

    def handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        path = request.rel_url.raw_path
        if self.is_closed:
            return _refusal(503)
        if self.in_place_of_invoke and path not in ("/ping", "/metrics"):
            return self.in_place_of_invoke(request)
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
        message = activation.message
        combined = partial(self._acks.combined, message, status=activation.status)
        with Claim(self._bodies, str(message.action)) as claim:
            ack = self._invoker.ack_within(activation, combined, claim, size)
            del activation  # its record is as large as the ack, and the caller may read slowly
            with contextlib.suppress(ConnectionError):
                await response.write_eof(ack)
        return response

    async def _begin(
        self, request: web.BaseRequest, labels: dict[str, str]
    ) -> tuple[Activation, asyncio.Task[None], int]:
        """Starts an activation. Raises `CallError`, `ValueError` and `Undecryptable`."""
        if (body := arrived_body(request, self._limits)) is None:
            # Only the whole message says for certain whose it is.
            is_small = (request.content_length or ALLOWANCE) < ALLOWANCE
            owner = labels.get("function") or f"a {'small' if is_small else 'large'} upload"
            with Claim(self._bodies, owner) as arriving:
                body = await read_body(request, self._limits, arriving)
        message = parse_message(body)
        activation = Activation(message, labels, self._invoker.decrypt(message))
        if self._invoker.has_no_room_for(message):
            raise CallError(Reason.QUEUE_FULL, f"too many records of {message.action} wait")
        admit(claim := Claim(self._bodies, str(message.action)), len(body))
        # In a task of its own, because it goes on if the caller hangs up.
        running = self.activations.spawn(self._invoker.activate(activation), "activation")
        running.add_done_callback(lambda _: claim.release())
        return activation, running, len(body)

    async def _other(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        login, dialect = self._settings.login, self._settings.dialect
        match request.method, path:
            case "GET" | "HEAD", "/ping":
                # Where there are no pings on Kafka, this is all that a controller can see.
                is_up = (self.is_enabled or dialect.pings) and not current_health().problems()
                return web.Response(text=dialect.ping_reply, status=200 if is_up else 503)
            case "GET" | "HEAD", "/metrics":
                return await self._metrics()
            case _, "/enable" | "/disable" | "/isEnabled" if login and not has_login(
                request, login
            ):
                return web.Response(status=401, headers={"WWW-Authenticate": "Basic"})
            case "POST", "/enable" | "/disable":
                self.is_enabled = path == "/enable"
                log.info("%sd", path[1:])
                return web.json_response({"enabled": self.is_enabled})
            case "GET", "/isEnabled":
                return web.json_response({"enabled": self.is_enabled})
            case _, "/invoke" | "/enable" | "/disable":
                return web.Response(status=405, headers={"Allow": "POST"})
        return web.Response(status=404)


async def _refusal(status: int) -> web.StreamResponse:
    response = web.Response(status=status)
    response.force_close()
    return response
