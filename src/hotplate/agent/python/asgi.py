"""Serves an ASGI 3 application: its lifespan, HTTP and WebSockets."""

from __future__ import annotations

import asyncio
import gc
import inspect
import traceback
from typing import Any, Callable
from urllib.parse import unquote

from . import asynchronous, websocket
from .channel import exit_now
from .failures import Failure
from .jobs import CallJob, Jobs
from .output import current_call
from .request import WebRequest

Message = dict[str, Any]

_COLLECTING_SHARE = 0.01
"""The most of the loop's time that goes to collecting garbage after cancelled calls."""
_GRACE_AFTER_DISCONNECT = 1.0


def is_asgi(app: Callable[..., Any]) -> bool:
    if any(inspect.iscoroutinefunction(each) for each in (app, type(app).__call__)):
        return True
    try:
        return list(inspect.signature(app).parameters)[:1] == ["scope"]
    except (TypeError, ValueError):
        return False


class AsgiServer:
    """Serves one ASGI application. Making it runs the application's start-up."""

    def __init__(self, app: Callable[..., Any], jobs: Jobs) -> None:
        self._app = app
        self._jobs = jobs
        self._state: dict[str, Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._will_collect, self._may_collect_at = False, 0.0
        self._loop = asynchronous.loop_of_this_thread()
        self._loop.run_until_complete(self._start_up())
        jobs.on_stop = lambda: self._tasks.add(self._loop.create_task(self._shut_down()))

    def serve(self) -> None:
        asynchronous.serve(self._jobs, self._respond, self._loop)

    async def _respond(self, job: CallJob) -> None:
        current_call.set(job.number)
        self._tasks.add(job.task)  # it may go on with background work after its reply
        try:
            request = WebRequest(job.meta)
            is_upgrade = request.first_values.get(b"upgrade", b"").lower() == b"websocket"
            connection = (WebSocket if is_upgrade else Http)(job, request, self._jobs.largest_reply)
            await connection.run(self._app, self._state)
        except BaseException as error:
            if job.finished and isinstance(error, Exception):
                traceback.print_exc()
            job.fail(error)
        finally:
            self._tasks.discard(job.task)
            if job.cancelled and not self._will_collect and gc.isenabled():
                self._will_collect = True
                self._loop.call_at(self._may_collect_at, self._collect_garbage)

    def _collect_garbage(self) -> None:
        """Closes the generators of cancelled streams, which may hold a lock or a transaction.

        Starlette leaves them in reference cycles, and an idle sandbox never runs the collector.
        """
        began = self._loop.time()
        gc.collect()
        self._will_collect = False
        self._may_collect_at = began + (self._loop.time() - began) / _COLLECTING_SHARE

    async def _start_up(self) -> None:
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._answers: asyncio.Queue[Message] = asyncio.Queue()
        self._lifespan = asyncio.create_task(self._run_lifespan())
        answer = await self._announce("lifespan.startup")
        if answer["type"] == "lifespan.startup.failed":
            message = answer.get("message", "").strip()
            print(message)
            raise Failure("the application's start-up failed: " + message.rpartition("\n")[2])

    async def _shut_down(self) -> None:
        try:
            if self._tasks - {asyncio.current_task()}:
                await asyncio.wait(self._tasks - {asyncio.current_task()}, timeout=1)
            if not self._lifespan.done():
                await self._announce("lifespan.shutdown")
        finally:
            exit_now()

    async def _announce(self, event: str) -> Message:
        self._events.put_nowait({"type": event})
        return await self._answers.get()

    async def _run_lifespan(self) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": self._state}
        try:
            await self._app(scope, self._events.get, self._answers.put)
        except Exception:
            pass  # this is how an application says that it has no lifespan
        finally:
            self._answers.put_nowait({"type": "over"})


def _headers(message: Message) -> list[tuple[object, object]]:
    return [(bytes(name), bytes(value)) for name, value in message.get("headers") or ()]


class _Connection:
    """One call, as the `scope`, `receive` and `send` of ASGI."""

    # Most calls never wait and never stream, so these are made only when needed.
    _changed: asyncio.Event | None = None
    _writing: asyncio.Lock | None = None

    def __init__(self, job: CallJob, request: WebRequest, largest_message: int) -> None:
        self._job = job
        self._request = request
        self._largest_message = largest_message
        job.on_change = job.on_finish = self._wake
        job.on_cancel = self._cancel_soon

    def _scope(self, kind: str, scheme: str, state: dict[str, Any]) -> Message:
        request = self._request
        root = unquote(request.raw_root.decode("utf-8", "replace")) if request.raw_root else ""
        return {
            "type": kind,
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "scheme": scheme + "s" if request.secure else scheme,
            # Unlike in WSGI, the path includes the root.
            "root_path": root,
            "path": root + unquote(request.raw_path.decode()),
            "raw_path": request.raw_root + request.raw_path,
            "query_string": request.raw_query,
            "headers": request.headers.copy(),
            "client": (request.client, 0) if request.client else None,
            "server": request.server,
            "state": dict(state),
        }

    def _wake(self) -> None:
        if changed := self._changed:
            self._changed = None
            changed.set()

    async def _until_changed(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def _cancel_soon(self) -> None:
        """Cancels the task after a grace, so that an app that ignores a disconnect still ends."""
        job = self._job
        asyncio.get_running_loop().call_later(
            _GRACE_AFTER_DISCONNECT, lambda: job.finished or job.task.cancel()
        )

    async def _write(self, data: bytes) -> None:
        self._writing = self._writing or asyncio.Lock()
        async with self._writing:
            for piece in self._job.pieces(data, None, None):
                while self._job.must_wait:
                    await self._until_changed()
                self._job.send_piece(piece)
        await asyncio.sleep(0)

    async def _next_input(self) -> bytes | None:
        """The caller's next bytes, which are empty at their end. None if the call ends first."""
        self._job.ask_for_input()
        while self._job.awaits_input:
            await self._until_changed()
        return self._job.take_input()


class Http(_Connection):
    _head: tuple[int, list[tuple[object, object]]] | None = None
    _received = _streaming = False

    async def run(self, app: Callable[..., Any], state: dict[str, Any]) -> None:
        scope = self._scope("http", "http", state)
        scope["method"] = self._request.method
        if self._job.has_streamed_body:
            self._reading = asyncio.Lock()
        await app(scope, self._receive, self._send)
        if not self._job.finished:
            raise Failure("the application returned without finishing its response")

    async def _receive(self) -> Message:
        if self._job.has_streamed_body:
            async with self._reading:  # a task may be listening for the disconnect as well
                if not self._received and (piece := await self._next_input()) is not None:
                    self._received = not piece
                    return {"type": "http.request", "body": piece, "more_body": bool(piece)}
        elif not self._received:
            self._received = True
            return {"type": "http.request", "body": self._job.body, "more_body": False}
        while not (self._job.cancelled or self._job.finished):
            await self._until_changed()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        job = self._job
        if message["type"] == "http.response.start":
            self._head = message["status"], _headers(message)
            return
        if message["type"] != "http.response.body" or not self._head or job.finished:
            raise RuntimeError(f"unexpected ASGI message {message['type']!r}")
        body, more = bytes(message.get("body", b"")), message.get("more_body", False)
        if not more and not self._streaming and len(body) <= self._largest_message:
            job.reply(body or None, *self._head)
            return
        self._streaming = True
        job.begin_stream(*self._head)
        await self._write(body)
        if not more:
            job.end_stream(None, None)


class WebSocket(_Connection):
    _reader: asyncio.Task[None] | None = None
    _closed = False

    async def run(self, app: Callable[..., Any], state: dict[str, Any]) -> None:
        offered = self._request.header(b"sec-websocket-protocol").split(",")
        scope = self._scope("websocket", "ws", state)
        scope["subprotocols"] = [each.strip() for each in offered if each.strip()]
        # One message deep, so that reading stops while the application is behind.
        self._inbox: asyncio.Queue[Message] = asyncio.Queue(1)
        self._inbox.put_nowait({"type": "websocket.connect"})
        try:
            await app(scope, self._inbox.get, self._send)
            await self._close(1000)
        except Exception:
            if self._reader:
                await self._close(1011)
            raise
        finally:
            if self._reader:
                self._reader.cancel()
        self._job.end_stream(403, None)

    async def _send(self, message: Message) -> None:
        if message["type"] == "websocket.close":
            await self._close(message.get("code") or 1000, message.get("reason") or "")
        elif self._closed:
            raise ConnectionResetError("the WebSocket is closed")
        elif message["type"] == "websocket.accept":
            key = websocket.accept_key(self._request.header(b"sec-websocket-key"))
            headers = [("Sec-WebSocket-Accept", key), *_headers(message)]
            if protocol := message.get("subprotocol"):
                headers.append(("Sec-WebSocket-Protocol", protocol))
            self._job.begin_stream(101, headers)
            self._reader = asyncio.create_task(self._read())
        elif message.get("text") is not None:
            await self._write(websocket.encode(websocket.TEXT, message["text"].encode()))
        else:
            await self._write(websocket.encode(websocket.BINARY, message["bytes"]))

    async def _close(self, code: int, reason: str = "") -> None:
        was_open, self._closed = self._reader and not self._closed, True
        if was_open:
            text = reason.encode()[:123].decode(errors="ignore").encode()
            await self._write(websocket.encode(websocket.CLOSE, code.to_bytes(2, "big") + text))

    async def _read(self) -> None:
        try:
            code = await self._read_until_closed()
        except websocket.Violation as violation:
            code = violation.code
        except UnicodeDecodeError:
            code = 1007
        await self._close(1000 if code in (1005, 1006) else code)
        while True:
            await self._inbox.put({"type": "websocket.disconnect", "code": code})

    async def _read_until_closed(self) -> int:
        decoder = websocket.MessageDecoder(self._largest_message)
        while data := await self._next_input():
            decoder.unread += data
            while message := decoder.next_message():
                opcode, data = message
                if opcode == websocket.CLOSE:
                    return int.from_bytes(data[:2], "big") or 1005
                if opcode == websocket.PING:
                    await self._write(websocket.encode(websocket.PONG, data))
                elif opcode == websocket.TEXT:
                    await self._inbox.put({"type": "websocket.receive", "text": data.decode()})
                elif opcode == websocket.BINARY:
                    await self._inbox.put({"type": "websocket.receive", "bytes": data})
        return 1006
