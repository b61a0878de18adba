"""A channel to one wrapper server. Replies take the form of a command's report."""

import asyncio
from functools import partial
from typing import TypeAlias

import grpc

from hotplate.aio.retry import retry
from hotplate.aio.tasks import Tasks
from hotplate.clients import krm
from hotplate.engine.abilities import Addressed
from hotplate.engine.backend import Instance, LoadSpec
from hotplate.engine.runtime import Exchange, SessionListener
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function

_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.service_config_disable_resolution", 1),
]
_HEALTH_BACKOFF = Backoff(0.1, 0.1)

_Method: TypeAlias = "grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]"


class KrmRuntime:
    def __init__(self, size_limit: int) -> None:
        self._options = [*krm.channel_options(size_limit), *_OPTIONS]

    async def attach(self, instance: Instance, listener: SessionListener) -> "KrmSession":
        assert isinstance(instance, Addressed)
        host, port = await instance.address()
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return KrmSession(grpc.aio.insecure_channel(target, self._options), listener)


class KrmSession:
    def __init__(self, channel: grpc.aio.Channel, listener: SessionListener) -> None:
        self._channel, self._listener = channel, listener
        self._evaluate: _Method = channel.unary_unary(krm.EVALUATE)
        self._check: _Method = channel.unary_unary(f"/{krm.HEALTH}/Check")
        self._running: dict[Exchange, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    async def load(self, function: Function, provision: LoadSpec) -> "KrmSession":
        """Waits for a health check, since an open port proves nothing behind a mesh's proxy."""
        await retry(self._check_health, grpc.aio.AioRpcError, _HEALTH_BACKOFF)
        return self

    def send(self, exchange: Exchange) -> None:
        task = self._tasks.spawn(self._run(exchange), f"call {exchange.id}")
        self._running[exchange] = task
        task.add_done_callback(partial(self._forget, exchange))

    def cancel(self, exchange: Exchange) -> None:
        if task := self._running.get(exchange):
            task.cancel()

    def consumed(self, exchange: Exchange, size: int) -> None:
        """No reply is streamed."""

    async def wind_down(self) -> None:
        """The deletion of the pod shuts the wrapper server down."""

    async def close(self, *, read_to_end: bool) -> None:
        self._running.clear()  # the engine ends these, with the cause
        await self._tasks.cancel()
        await self._channel.close()

    async def _check_health(self) -> None:
        try:
            await self._check(b"", wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                raise
            message = f"the wrapper server is not healthy: {error.details()}"
            raise CallError(Reason.START_FAILED, message) from None

    async def _run(self, exchange: Exchange) -> None:
        call = exchange.invocation
        request = krm.Request(call.body, call.function).encode()
        metadata = tuple((name.decode(), value.decode()) for name, value in call.headers)
        try:
            answer = await self._evaluate(request, metadata=metadata)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                self._listener.broke()
                exchange.fail(CallError(Reason.CRASHED, "the wrapper server stopped answering"))
            else:
                text = (error.details() or "").encode(errors="replace")
                exchange.log("stderr", text + b"\n")
                exchange.reply(500, (("Grpc-Status", error.code().name),), text)
            return
        stdout, stderr = krm.decode(answer, 2)
        exchange.log("stderr", stderr)
        headers = ("Exit-Code", "0"), ("Stdout-Size", str(len(stdout)))
        exchange.reply(200, headers, stdout + stderr)

    def _forget(self, exchange: Exchange, task: asyncio.Task[None]) -> None:
        if self._running.pop(exchange, None) and (task.cancelled() or task.exception()):
            message = "the wrapper server's answer is not valid"
            exchange.fail(CallError(Reason.HANDLER_ERROR, message))
