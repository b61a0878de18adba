"""Runs `async def` handlers: a task per call, on one event loop."""

from __future__ import annotations

import asyncio
import contextlib
import warnings
from collections.abc import AsyncIterator, Coroutine, Iterator
from types import CoroutineType
from typing import Any, Callable

from . import replies
from .blocking import Work
from .jobs import CallJob, Jobs
from .output import current_call

Respond = Callable[[CallJob], Coroutine[Any, Any, None]]

_EXHAUSTED = object()


def loop_of_this_thread() -> asyncio.AbstractEventLoop:
    """The loop that the function's module got, to which its clients are bound, or a new one."""
    with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
        warnings.simplefilter("ignore")
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    return asyncio.new_event_loop()


def serve(jobs: Jobs, respond: Respond, loop: asyncio.AbstractEventLoop | None = None) -> None:
    running = loop or loop_of_this_thread()

    def receive(wait: bool) -> None:
        for job in jobs.receive(wait=wait):
            # The job holds its task, which the loop refers to only weakly.
            job.task = running.create_task(respond(job))

    jobs.listen = lambda: receive(True)
    running.add_reader(jobs.channel.fileno(), receive, False)
    running.run_forever()


async def answer(job: CallJob, work: Work) -> None:
    current_call.set(job.number)
    try:
        if job.cancelled:
            raise asyncio.CancelledError
        job.on_cancel = job.task.cancel
        result = work(job)
        if isinstance(result, CoroutineType):
            result = await result
        body, status, headers = replies.split(result)
        if replies.is_stream(body):
            await _stream(job, body, status, headers)
        else:
            job.reply(body, status, headers)
    except BaseException as error:
        job.fail(error)


async def _stream(job: CallJob, body: Any, status: int | None, headers: Any) -> None:
    chunks = body if isinstance(body, AsyncIterator) else _on_a_thread(body)
    changed = asyncio.Event()
    job.on_change = changed.set
    try:
        async for chunk in chunks:
            for piece in job.pieces(chunk, status, headers):
                while job.must_wait:
                    changed.clear()
                    await changed.wait()
                job.send_piece(piece)
            # A generator that never awaits would shut out the other calls, and its own cancel.
            await asyncio.sleep(0)
    finally:
        if hasattr(chunks, "aclose"):
            await chunks.aclose()
    job.end_stream(status, headers)


async def _on_a_thread(chunks: Iterator[Any]) -> AsyncIterator[Any]:
    try:
        while True:
            step = asyncio.ensure_future(asyncio.to_thread(next, chunks, _EXHAUSTED))
            try:
                chunk = await asyncio.shield(step)
            except asyncio.CancelledError:
                # A thread cannot be interrupted, and the slot is in use until it returns.
                with contextlib.suppress(Exception):
                    await step
                raise
            if chunk is _EXHAUSTED:
                return
            yield chunk
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
