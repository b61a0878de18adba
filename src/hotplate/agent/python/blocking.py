"""Runs code that blocks: on the main thread, or on a thread per call."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import CoroutineType
from typing import Any, Callable, NoReturn

from . import replies
from .jobs import CallJob, Jobs
from .output import current_call
from .waiting import without_preempting

Work = Callable[[CallJob], Any]
"""Runs one call, and returns what a handler would."""
Pace = Callable[[CallJob], None]

_CALLS_UNTIL_BUSY = 10
"""A sandbox's first calls are woken as soon as can be, and copy no page for `waiting`."""

_this_thread = threading.local()


def serve_inline(jobs: Jobs, work: Work) -> NoReturn:
    """Serves one call at a time on the main thread: none has to wake, and signals work."""

    def pace(job: CallJob) -> None:
        jobs.receive(wait=False)
        job.wait_while(lambda: job.must_wait)

    jobs.is_inline = True
    for _ in range(_CALLS_UNTIL_BUSY):
        for job in jobs.receive():
            answer(job, work, pace)
    receive = without_preempting(jobs.receive)
    while True:
        for job in receive():
            answer(job, work, pace)


def serve_on_threads(jobs: Jobs, work: Work) -> NoReturn:
    def pace(job: CallJob) -> None:
        job.wait_while(lambda: job.must_wait)

    threads = ThreadPoolExecutor(jobs.concurrency, "call")
    while True:
        for job in jobs.receive():
            threads.submit(answer, job, work, pace)


def answer(job: CallJob, work: Work, pace: Pace) -> None:
    current_call.set(job.number)
    try:
        result = work(job)
        # A decorator can hide that a handler is async.
        if isinstance(result, CoroutineType):
            result = _wait_for(result)
        body, status, headers = replies.split(result)
        if replies.is_stream(body):
            _stream(job, body, status, headers, pace)
        else:
            job.reply(body, status, headers)
    except BaseException as error:
        job.fail(error)


def _stream(job: CallJob, body: Any, status: int | None, headers: Any, pace: Pace) -> None:
    chunks = _blocking(body) if isinstance(body, AsyncIterator) else body
    try:
        for chunk in chunks:
            for piece in job.pieces(chunk, status, headers):
                pace(job)
                job.send_piece(piece)
            pace(job)
            if job.cancelled:
                break
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
    job.end_stream(status, headers)


def _blocking(chunks: AsyncIterator[Any]) -> Iterator[Any]:
    try:
        while True:
            yield _wait_for(chunks.__anext__())
    except StopAsyncIteration:
        return
    finally:
        if hasattr(chunks, "aclose"):
            _wait_for(chunks.aclose())


def _wait_for(awaitable: Any) -> Any:
    if not hasattr(_this_thread, "loop"):
        _this_thread.loop = asyncio.new_event_loop()
    return _this_thread.loop.run_until_complete(awaitable)
