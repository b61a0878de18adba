"""Serves an ASGI 3 application: its lifespan, HTTP and WebSockets."""

from __future__ import annotations

import asyncio
import gc
import inspect
import traceback
from typing import Any, Callable

from . import asynchronous
from .asgi_connections import Http, Message, WebSocket
from .channel import exit_now
from .failures import Failure
from .jobs import CallJob, Jobs
from .output import current_call
from .web_request import WebRequest

_COLLECTING_SHARE = 0.01
"""The most of the loop's time that goes to collecting garbage after cancelled calls."""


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
            request = WebRequest(job)
            is_upgrade = request.headers.get("upgrade", "").lower() == "websocket"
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
