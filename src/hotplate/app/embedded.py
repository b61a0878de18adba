"""`hotplate.Server`: what `hotplate serve` runs, inside another program."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, get_args, get_origin

import msgspec

from hotplate.app.server import Application
from hotplate.client.admin import StrPath
from hotplate.client.asynchronous import AsyncClient
from hotplate.client.blocking import Client
from hotplate.engine.observer import Observer
from hotplate.fronts.native.app import NativeFront
from hotplate.fronts.native.settings import NativeSettings
from hotplate.model.errors import Fault
from hotplate.model.record import Output, Record
from hotplate.model.units import above_zero, parse_duration, parse_size
from hotplate.terminal import printable_lines

log = logging.getLogger("hotplate.calls")

_DEFAULTS = {"port": 0, "admin_port": 0, "token": "", "api_keys": ()}
_TYPES = {each.name: each.type for each in dataclasses.fields(NativeSettings)}

if TYPE_CHECKING:
    _ClientMethods = Client

    class AsyncServer(AsyncClient):
        """A `Server` as type checkers see it inside `async with`."""

        url: str
        admin_url: str
        token: str
        client: AsyncClient

else:

    class _ClientMethods:
        call = property(lambda self: self.client.call, doc=Client.call.__doc__)
        submit = property(lambda self: self.client.submit, doc=Client.submit.__doc__)
        map = property(lambda self: self.client.map, doc=Client.map.__doc__)


class Server(_ClientMethods):
    """Serves a project for the length of a `with` or `async with` block, on a thread of its own.

    `settings` are named as the flags of `hotplate serve` are. By default it takes free loopback
    ports and a temporary state folder. Entering raises `SetupError` if it cannot start.
    `call`, `submit` and `map` are those of `client`, which in `async with` is an `AsyncClient`.
    """

    def __init__(self, path: StrPath | None = None, **settings: Any) -> None:
        """With no `path`, it has only the functions that are deployed to it."""
        given = {**_DEFAULTS, "path": path, **settings}
        self._settings = NativeSettings(**{k: _convert(k, v) for k, v in given.items()})
        self._thread: _ServerThread | None = None
        self._client: Client | AsyncClient | None = None
        self.url = self.admin_url = self.token = ""
        """The function port, the admin port and its token. Empty until the server has started."""

    @property
    def client(self) -> Client:
        if self._client is None:
            raise RuntimeError("the server is not running; use it in `with` or `async with`")
        return cast(Client, self._client)

    def __enter__(self) -> Self:
        thread = self._start()
        try:
            self._client = Client(**self._started(thread.started.result()))
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._stopping(failure) as thread:
            thread.stopped.result()

    async def __aenter__(self) -> "AsyncServer":
        thread = self._start()
        try:
            client = AsyncClient(**self._started(await asyncio.wrap_future(thread.started)))
        except BaseException as error:
            await self.__aexit__(type(error))
            raise
        self._client = client
        thread.cleanup.callback(client.close, wait=True)
        return cast("AsyncServer", self)

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._stopping(failure) as thread:
            await asyncio.wrap_future(thread.stopped)

    def _start(self) -> "_ServerThread":
        if self._thread:
            raise RuntimeError("the server is running already")
        self._thread = _ServerThread(self._settings)
        self._thread.start()
        return self._thread

    def _started(self, app: Application) -> dict[str, Any]:
        """Notes the server's addresses, and returns the arguments for a client of it."""
        self.url, self.admin_url, self.token = app.url, app.admin_url, app.token
        assert self._thread is not None
        return {"state_dir": self._thread.state_dir, "token": app.token}

    @contextlib.contextmanager
    def _stopping(self, failure: type[BaseException] | None) -> Iterator["_ServerThread"]:
        """Calls may finish first, unless the block has failed or the wait is interrupted."""
        thread, self._thread, self._client = self._thread, None, None
        assert thread is not None
        thread.stop(now=failure is not None)
        try:
            yield thread
        finally:
            thread.stop(now=True)
            if thread.stopped.done():
                thread.join()

    def __repr__(self) -> str:
        return f"<hotplate.Server {self._settings.path} {self.url if self._client else 'stopped'}>"


class _ServerThread(threading.Thread):
    """Runs an `Application` on an event loop of its own, which the host's code cannot hold up."""

    def __init__(self, settings: NativeSettings) -> None:
        super().__init__(name="hotplate-server", daemon=True)
        self.state_dir = settings.state_dir
        self.started: Future[Application] = Future()
        self.stopped: Future[None] = Future()
        self.cleanup = contextlib.ExitStack()
        """Unwound on this thread, once the server has stopped."""
        self._settings = settings
        self._stop_requested: Future[None] = Future()
        self._stop_now_requested: Future[None] = Future()
        for future in (self.started, self.stopped):
            future.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it be

    def stop(self, *, now: bool) -> None:
        request = self._stop_now_requested if now else self._stop_requested
        if not request.done():
            request.set_result(None)

    def run(self) -> None:
        try:
            with self.cleanup:
                if not self.state_dir:
                    folder = tempfile.TemporaryDirectory(prefix="hotplate-")
                    self.state_dir = Path(self.cleanup.enter_context(folder))
                asyncio.run(self._serve())
        except BaseException as error:
            (self.stopped if self.started.done() else self.started).set_exception(error)
        if not self.stopped.done():
            self.stopped.set_result(None)

    async def _serve(self) -> None:
        settings = dataclasses.replace(self._settings, state_dir=self.state_dir)
        app = Application(NativeFront, settings, observers=[_CallLogger()])
        _when_done(self._stop_requested, app.stop)
        _when_done(self._stop_now_requested, app.stop_now)
        await app.start()
        self.started.set_result(app)
        await app.wait_stopped()


def _when_done(future: Future[None], callback: Callable[[], None]) -> None:
    """Calls back on the running loop, if that is still open then."""
    loop = asyncio.get_running_loop()

    def schedule(_: object) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(callback)

    future.add_done_callback(schedule)


class _CallLogger(Observer):
    """Gives `logging` what functions print, and the tracebacks that their callers are not sent."""

    def function_wrote(self, output: Output) -> None:
        if log.isEnabledFor(logging.INFO):
            for line in printable_lines(output.text):
                log.info("%s | %s", output.function, line)

    def call_ended(self, record: Record) -> None:
        if record.fault == Fault.FUNCTION:
            lines = printable_lines(f"{record.cause}\n{record.detail}".strip())
            log.warning("%s failed with %s: %s", record.function, record.outcome, "\n".join(lines))


def _convert(name: str, value: object, kind: Any = None) -> Any:
    """Reads a setting as its flag would. Raises `TypeError` or `ValueError`, which name it."""
    if name not in _TYPES:
        raise TypeError(f"{name!r} is not a setting; those are named like `hotplate serve` flags")
    kind = kind or _TYPES[name]
    if get_origin(kind) in (tuple, Sequence):
        values = [value] if isinstance(value, str | os.PathLike) else cast(Iterable[object], value)
        return tuple(_convert(name, each, get_args(kind)[0]) for each in values)
    kinds = get_args(kind) or (kind,)
    if Path in kinds and isinstance(value, str | os.PathLike):
        return Path(value).absolute()  # the host may change its working folder
    try:
        if value is not None and (int in kinds or float in kinds):
            return _number(name, str(value), is_duration=float in kinds)
        return value if get_origin(kind) is Mapping else msgspec.convert(value, kind)
    except ValueError as error:
        raise ValueError(f"{name}={value!r}: {error}") from None


def _number(name: str, text: str, *, is_duration: bool) -> float:
    if not name.endswith("port"):
        return above_zero(parse_duration(text) if is_duration else parse_size(text))
    if not text.isdecimal() or int(text) > 65535:
        raise ValueError("a port is a number from 0 to 65535")
    return int(text)
