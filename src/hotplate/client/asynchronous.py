"""`hotplate.AsyncClient`: the blocking client, run on threads so that no event loop waits."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Literal, Self, TypeVar, Unpack, overload

from hotplate.client.admin import StrPath
from hotplate.client.blocking import CONCURRENCY, BackgroundCall, Client, mapper, polling_delays
from hotplate.client.messages import Body, CallOptions, Reply
from hotplate.client.workers import SlidingWindow, Work, thread_pool
from hotplate.model.errors import CallError

T = TypeVar("T")
Bodies = Iterable[object] | AsyncIterable[object]


class AsyncClient:
    """`Client` for asyncio, with the same methods. Cancelling a task cancels its call.

    At most `max_connections` requests are under way at once, and more wait their turn. Each `map`
    has its own `concurrency` besides.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        state_dir: StrPath | None = None,
        ca: StrPath | None = None,
        max_connections: int = 100,
    ) -> None:
        self._client = Client(url, token, state_dir=state_dir, ca=ca)
        # Not the loop's default executor, whose few threads slow calls would take from others.
        self._executor = thread_pool(max_connections)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self, *, wait: bool = False) -> None:
        """Lets the threads end once their calls have. Dropping the client does the same."""
        self._executor.shutdown(wait)

    async def call(
        self,
        name: str,
        body: Body | None = None,
        *,
        json: object = None,
        **options: Unpack[CallOptions],
    ) -> Reply:
        call = partial(self._client.call, name, body, json=json, **options)
        return await _result(Work(self._executor, call))

    async def submit(
        self,
        name: str,
        body: Body | None = None,
        *,
        json: object = None,
        **options: Unpack[CallOptions],
    ) -> "AsyncBackgroundCall":
        submit = partial(self._client.submit, name, body, json=json, **options)
        return AsyncBackgroundCall(await _result(Work(self._executor, submit)), self._executor)

    @overload
    def map(
        self,
        name: str,
        bodies: Bodies,
        *,
        concurrency: int = ...,
        return_exceptions: Literal[False] = ...,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Reply, None]: ...

    @overload
    def map(
        self,
        name: str,
        bodies: Bodies,
        *,
        concurrency: int = ...,
        return_exceptions: bool,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Reply | CallError, None]: ...

    def map(
        self,
        name: str,
        bodies: Bodies,
        *,
        concurrency: int = CONCURRENCY,
        return_exceptions: bool = False,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Reply | CallError, None]:
        """`Client.map` for `async for`. `bodies` may be an async iterable too."""
        call = mapper(self._client, name, bodies, return_exceptions, options)
        return _in_order(call, bodies, SlidingWindow(concurrency))

    def __repr__(self) -> str:
        return f"<hotplate.AsyncClient {self._client.admin.url}>"


class AsyncBackgroundCall:
    """`BackgroundCall` for asyncio. Waiting for its result holds no thread between polls."""

    def __init__(self, call: BackgroundCall, executor: Executor) -> None:
        self.id = call.id
        self._call, self._executor = call, executor

    async def result(self, timeout: float | None = None) -> Reply:
        delays = polling_delays(self.id, timeout)
        while (reply := await self.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(next(delays))
        return reply

    async def poll(self) -> Reply | None:
        return await _result(Work(self._executor, self._call.poll))

    async def status(self) -> str:
        return await _result(Work(self._executor, self._call.status))

    async def cancel(self) -> None:
        await _result(Work(self._executor, self._call.cancel))

    def __repr__(self) -> str:
        return f"<AsyncBackgroundCall {self.id}>"


async def _result(work: Work[T]) -> T:
    try:
        return await asyncio.wrap_future(work.future)
    finally:
        work.abort()


async def _in_order(
    call: Callable[[object], T], bodies: Bodies, window: SlidingWindow[T]
) -> AsyncGenerator[T, None]:
    try:
        async for body in bodies if isinstance(bodies, AsyncIterable) else _each(bodies):
            window.start(partial(call, body))
            if window.is_full:
                yield await _result(window.pop())
        while window.pending:
            yield await _result(window.pop())
    finally:
        window.close(wait=False)


async def _each(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
