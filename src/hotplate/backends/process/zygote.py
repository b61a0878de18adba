"""One environment's zygote, as the server sees it."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hotplate.aio import deadlines
from hotplate.artifacts.bundle import AGENT
from hotplate.backends.process.pipes import OutputPipes
from hotplate.backends.process.workspace import ZygoteFolders
from hotplate.backends.process.zygote_spec import FillSpec, ZygoteSpec
from hotplate.backends.sandbox import NOBODY
from hotplate.engine.backend import Exit
from hotplate.model.errors import CallError, Reason
from hotplate.model.language import PYTHON

log = logging.getLogger(__name__)

_AGENT = AGENT / "__main__.py"
_START_TIMEOUT = 120.0
_STOP_TIMEOUT = 5.0
_MAX_FORKING = 32
_MAX_LINE_LENGTH = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Confinement:
    """The isolation that a zygote found that it could apply."""

    missing_seccomp: str
    landlock: int
    is_root: bool


class Zygote:
    def __init__(
        self, name: str, folders: ZygoteFolders, private: Sequence[Path], *, namespaces: bool
    ) -> None:
        self.name = name
        self.folders = folders
        self.spec = ZygoteSpec(folders.base, namespaces)
        self._private = private
        self._outcome: asyncio.Future[Confinement | CallError]
        self._outcome = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        self._forks: dict[str, Callable[[int | None], None]] = {}
        self._drop_root = can_drop_root()
        self._control: ZygoteControl | None = None
        self.pid = 0
        self._retired = False
        self.users = 0
        self.forking = asyncio.Semaphore(_MAX_FORKING)
        """Bounds forks in progress, whose descriptors count against the server's limit."""

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    @property
    def is_current(self) -> bool:
        """Whether new sandboxes are to come from it."""
        return self.alive and not self._retired

    async def run(self, fill: FillSpec) -> None:
        """Starts the process once its spec is filled in, and returns when its forks are gone."""
        try:
            filling = asyncio.create_task(fill(self.spec))
            stopped = asyncio.create_task(self._ended.wait())
            await asyncio.wait([filling, stopped], return_when=asyncio.FIRST_COMPLETED)
            for task in (filling, stopped):
                task.cancel()
            await asyncio.wait([filling, stopped])
            if not filling.cancelled():
                filling.result()  # which raises what it did
                await self._run()
        except CallError as error:
            self._outcome.set_result(error)
        except OSError as error:
            self._fail(Reason.START_FAILED, f"cannot use {error.filename}: {error.strerror}")
        finally:
            self._fail(Reason.START_FAILED, "its zygote was stopped")
            while self.spec.locks:
                self.spec.locks.pop().release()
            for on_exit in list(self._forks.values()):
                on_exit(None)

    async def ready(self) -> Confinement:
        outcome = await asyncio.shield(self._outcome)
        if isinstance(outcome, CallError):
            raise outcome.copy()
        return outcome

    def fork(
        self, request: dict[str, Any], descriptors: list[int], on_exit: Callable[[int | None], None]
    ) -> None:
        """Asks for a fork, and takes the descriptors. `on_exit` gets None if the zygote dies."""
        assert self._control is not None
        self._forks[request["id"]] = on_exit
        self._control.send(request | {"descriptors": len(descriptors)}, descriptors)
        if not self.alive:
            on_exit(None)

    def signal(self, sandbox_id: str, number: signal.Signals) -> None:
        """Has the zygote signal a fork, since only a parent knows that a pid is not reused."""
        assert self._control is not None
        self._control.send({"id": sandbox_id, "signal": int(number)})

    def release(self) -> None:
        self.users -= 1
        if self._retired and not self.users:
            self.stop()

    def retire(self) -> None:
        """Has the zygote stop once its last sandbox has."""
        self._retired = True
        if not self.users:
            self.stop()

    def stop(self) -> None:
        self._ended.set()

    async def _run(self) -> None:
        with contextlib.ExitStack() as stack:
            pipes = stack.enter_context(contextlib.closing(OutputPipes()))
            ours, theirs = (stack.enter_context(each) for each in socket.socketpair())
            process = self._spawn(theirs, pipes)
            theirs.close()
            pipes.close_write_ends()
            self.pid = process.pid
            self._control = ZygoteControl(ours, self._on_message, self._ended.set)
            self._control.send(self._settings())
            timer = deadlines.call_later(_START_TIMEOUT, self._on_start_timeout)
            await self._ended.wait()
            timer.cancel()
            died = self._control.closed
            self._control.close()
            # Before it is ready it may be stuck in an import, and has no fork to clear up.
            ended = await _reap(process, _STOP_TIMEOUT if self._outcome.done() or died else 0.2)
            if died and self._outcome.done() and isinstance(self._outcome.result(), Confinement):
                log.warning("the zygote of %s %s", self.name, ended)
            self._fail(Reason.START_FAILED, f"its zygote {ended}", pipes.read_tail())

    def _spawn(self, control: socket.socket, pipes: OutputPipes) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.spec.python, "-I", "-S", "-X", "utf8", _AGENT, "zygote", str(control.fileno())],
            env=self.spec.variables,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=pipes.write_ends[0],
            stderr=pipes.write_ends[1],
            pass_fds=[control.fileno()],
            start_new_session=True,  # Ctrl-C is for the server, which drains first
        )

    def _settings(self) -> dict[str, Any]:
        return {
            "namespaces": self.spec.namespaces,
            "drop_root": self._drop_root,
            "root": str(self.folders.root),
            "slots": str(self.folders.slots),
            "scratch": str(self.folders.scratch),
            "private": [str(path) for path in self._private],
            "show": self.spec.show,
            "mounts": self.spec.mounts,
            "writable": self.spec.writable,
            "own_folders": self.spec.own_folders,
            "volumes": self.spec.volume_settings,
            "own_packages": self.spec.own_packages,
            "packages": self.spec.variables.get(PYTHON.path_variable),
            "preload": self.spec.preload,
            "learned": self.spec.learned,
            "learned_with": self.spec.learned_with,
        }

    def _on_message(self, message: dict[str, Any]) -> None:
        event = message.pop("event")
        if event == "exited":
            self._forks.pop(message["id"])(int(message["code"]))
        elif self._outcome.done():
            raise ValueError(f"a late {event!r}")
        elif event == "map_ids":
            self._map_ids()
        elif event == "ready":
            self._outcome.set_result(Confinement(**message))
        else:
            reason, cause, detail = map(str, message["failure"])
            if reason == Reason.START_FAILED:
                self._fail(Reason.START_FAILED, cause, detail)
            else:
                self._fail(Reason.LOAD_FAILED, f"preload failed with {cause}", detail)

    def _map_ids(self) -> None:
        assert self._control is not None
        extra = f"{NOBODY} {NOBODY} 1\n" if self._drop_root else ""
        try:
            if not self._drop_root:
                Path(f"/proc/{self.pid}/setgroups").write_text("deny")
            for name, own in (("uid_map", os.getuid()), ("gid_map", os.getgid())):
                Path(f"/proc/{self.pid}/{name}").write_text(f"{own} {own} 1\n{extra}")
        except OSError as error:
            self._fail(Reason.START_FAILED, f"cannot map user ids: {error.strerror}")
        else:
            self._control.send({})

    def _on_start_timeout(self) -> None:
        if not self._outcome.done():
            self._fail(Reason.START_TIMEOUT, f"its zygote took over {_START_TIMEOUT:g}s to start")

    def _fail(self, reason: Reason, cause: str, detail: str = "") -> None:
        """Stops the zygote. If it was not ready yet, `ready` raises this."""
        self.stop()
        if not self._outcome.done():
            message = f"environment {self.name}: {cause}"
            self._outcome.set_result(CallError(reason, message, detail))


class ZygoteControl:
    """The server's end of its connection to a zygote: lines of JSON, some with descriptors."""

    def __init__(
        self,
        connection: socket.socket,
        on_message: Callable[[dict[str, Any]], None],
        on_close: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._on_message = on_message
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._unread = b""
        self.closed = False
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._read)

    def send(self, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        """Sends a message. It takes over the descriptors, and closes them once they are sent."""
        self._unsent.append((json.dumps(message).encode() + b"\n", list(descriptors)))
        if self.closed:
            self._drop_unsent()
        elif len(self._unsent) == 1 and not self._write():
            self._loop.add_writer(self._connection.fileno(), self._write_more)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._connection.fileno())
            self._loop.remove_writer(self._connection.fileno())
            self._connection.close()
            self._drop_unsent()
            self._on_close()

    def _write(self) -> bool:
        """Sends what it can without blocking, and says whether nothing is left."""
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self._connection, [data], descriptors)
                else:
                    sent = self._connection.send(data)
            except BlockingIOError:
                return False
            except OSError:
                self.close()
                return True
            _close_all(descriptors)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], []))
        return True

    def _write_more(self) -> None:
        if self._write() and not self.closed:
            self._loop.remove_writer(self._connection.fileno())

    def _read(self) -> None:
        try:
            data = self._connection.recv(65536)
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                self._on_message(json.loads(line))
        except BlockingIOError:
            return
        except (OSError, ValueError, LookupError, TypeError):
            # A zygote runs the code that it preloads, so it may say anything.
            data = b""
        if not data or len(self._unread) > _MAX_LINE_LENGTH:
            self.close()

    def _drop_unsent(self) -> None:
        while self._unsent:
            _close_all(self._unsent.pop()[1])


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def can_drop_root() -> bool:
    """Whether we are root, and there is another user to become. A container may have none."""
    if os.getuid() != 0:
        return False
    try:
        ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    except OSError:
        return True
    return any(int(first) <= NOBODY < int(first) + int(count) for first, _, count in ranges)


async def _reap(process: subprocess.Popen[bytes], timeout: float) -> Exit:
    """Waits for a process, and kills it after `timeout`. It polls, so as to take no thread."""
    give_up = time.monotonic() + timeout
    while (code := process.poll()) is None:
        if time.monotonic() > give_up:
            process.kill()
        await asyncio.sleep(0.005)
    return Exit(code)
