"""A zygote, as the server sees it."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hotplate.agent.paths import RESOLVER_FILE
from hotplate.aio import deadlines
from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.bundle import AGENT
from hotplate.backends.process.cgroups import Cgroup
from hotplate.backends.process.control import ZygoteControl
from hotplate.backends.process.pipes import OutputPipes
from hotplate.backends.process.replaced_files import ReplacedFiles
from hotplate.backends.process.workspace import ZygoteFolders
from hotplate.backends.process.zygote_spec import FillSpec, ZygoteSpec
from hotplate.backends.sandbox import MAX_PROCESSES, NOBODY
from hotplate.engine.backend import Exit
from hotplate.model.errors import CallError, Reason
from hotplate.model.language import PYTHON
from hotplate.model.units import MIB, format_size

log = logging.getLogger(__name__)

_AGENT = AGENT / "__main__.py"
_START_TIMEOUT = 120.0
_STOP_TIMEOUT = 5.0
_MAX_FORKING = 32
_INTERPRETER_MEMORY = 32 * MIB
"""A zygote is charged for Python and the agent, which a sandbox shares and is not charged for."""
_FORKS_AT_A_TIME = 8
"""A zygote's limits are raised for this many more forks at once."""
_VIEW_CHECK_INTERVAL = 1.0
# macOS ends a fork that first uses its frameworks, as urllib does to look for the system's proxies.
# urllib asks only if no proxy variable is set, and this one matches no host.
_FOR_MACOS = {"NO_PROXY": "proxy.invalid", "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"}
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


@dataclass(frozen=True, slots=True)
class Confinement:
    """The isolation that a zygote found that it could apply."""

    missing_seccomp: str
    landlock: int
    is_root: bool
    held_singly: Sequence[str] = field(default=(), repr=False)
    """The files of the host that its view would keep as they were, if they were replaced."""
    checks_attributes: bool = field(default=False, repr=False)
    """Whether `chmod` and the like are checked, which without namespaces takes a filter."""


class Zygote:
    def __init__(
        self,
        name: str,
        folders: ZygoteFolders,
        private: Sequence[Path],
        cgroup: Cgroup,
        *,
        namespaces: bool,
    ) -> None:
        self.name = name
        self.folders = folders
        self.spec = ZygoteSpec(folders.base, namespaces)
        self.cgroup = cgroup
        self.output = OutputPipes()
        self.connection: socket.socket | None = None
        """A parent's connection for frames, until the engine takes it."""
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self._private = private
        self._forks_allowed_for = 0
        self._outcome: asyncio.Future[Confinement | CallError]
        self._outcome = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        self._forks: dict[str, Callable[[int | None], None]] = {}
        self._drop_root = can_drop_root()
        self._control: ZygoteControl | None = None
        self.pid = 0
        self._retired = False
        self._files = ReplacedFiles()
        self._is_outdated = False
        self._view_check: asyncio.TimerHandle | None = None
        self.on_outdated: set[Callable[[], None]] = set()
        """Each is called when the host has replaced a file that the zygote's view holds."""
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
        ended = Exit()
        try:
            filling = asyncio.create_task(fill(self.spec))
            stopped = asyncio.create_task(self._ended.wait())
            await asyncio.wait([filling, stopped], return_when=asyncio.FIRST_COMPLETED)
            for task in (filling, stopped):
                task.cancel()
            await asyncio.wait([filling, stopped])
            if not filling.cancelled():
                filling.result()  # which raises what it did
                ended = await self._run()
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
            self.output.close()
            if self.connection:
                self.connection.close()
            self.exit.set_result(ended)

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
        if request.get("resolver") or request.get("guard"):
            self._files.hold([RESOLVER_FILE])  # a rename takes away a copy that is mounted on it
        if len(self._forks) > self._forks_allowed_for and self.spec.runs_user_code:
            self._allow_for(len(self._forks) + _FORKS_AT_A_TIME - 1)
        self._control.send(request | {"descriptors": len(descriptors)}, descriptors)
        if not self.alive:
            on_exit(None)

    def signal(self, sandbox_id: str, number: signal.Signals) -> None:
        """Has the zygote signal a fork, since only a parent knows that a pid is not reused."""
        assert self._control is not None
        self._control.send({"id": sandbox_id, "signal": int(number)})

    def check_view(self) -> bool:
        """Whether its forks see the host's files as they are now. If not, all are replaced."""
        if not self._is_outdated and (path := self._files.first()):
            self._is_outdated = True
            log.info("%s has been replaced, so the sandboxes of %s are too", path, self.name)
            if not self.spec.parent_id:  # the engine ends a parent
                self.retire()
        while self._is_outdated and self.on_outdated:
            asyncio.get_running_loop().call_soon(self.on_outdated.pop())
        return not self._is_outdated

    def _keep_checking_view(self) -> None:
        loop = asyncio.get_running_loop()
        self._view_check = loop.call_later(_VIEW_CHECK_INTERVAL, self._keep_checking_view)
        if self.on_outdated:
            self.check_view()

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

    async def _run(self) -> Exit:
        with contextlib.ExitStack() as stack:
            ours, theirs = (stack.enter_context(each) for each in socket.socketpair())
            process = self._spawn(theirs)
            theirs.close()
            self.output.close_write_ends()
            self.pid = process.pid
            self._control = ZygoteControl(ours, self._on_message, self._ended.set)
            timer = deadlines.call_later(_START_TIMEOUT, self._on_start_timeout)
            try:
                await self._begin(self._control)
            except OSError as error:
                self._fail(Reason.START_FAILED, f"cannot limit its zygote: {error}")
            await self._ended.wait()
            timer.cancel()
            if self._view_check:
                self._view_check.cancel()
            died = self._control.closed
            self._control.close()
            # Before it is ready it may be stuck in an import, and has no fork to clear up.
            code = await _reap(process, _STOP_TIMEOUT if self._outcome.done() or died else 0.2)
        ended = Exit(code, code in KILLED and self.cgroup.had_memory_kill())
        was_ready = self._outcome.done() and isinstance(self._outcome.result(), Confinement)
        if died and was_ready and not self.spec.parent_id:  # the engine reports a parent's end
            cause = "ran out of memory" if ended.out_of_memory else ended
            log.warning("the zygote of %s %s", self.name, cause)
        if ended.out_of_memory:
            limit = format_size(self.spec.memory)
            cause = f"preload went past its limit of {limit}; raise the environment's `memory`"
            self._fail(Reason.OUT_OF_MEMORY, cause)
        self._fail(Reason.START_FAILED, f"its zygote {ended}", self.output.read_tail())
        return ended

    async def _begin(self, control: ZygoteControl) -> None:
        """Limits the process, which waits for its settings before it does anything."""
        if self.spec.runs_user_code:
            await finish_in_thread(self._limit)
        descriptors = [self.spec.guard.detach()] if self.spec.guard else []
        if self.spec.parent_id:
            self.connection, theirs = socket.socketpair()
            self.connection.setblocking(False)
            descriptors.append(theirs.detach())
        control.send(self._settings(), descriptors)

    def _limit(self) -> None:
        self.cgroup.make(self.spec.memory + _INTERPRETER_MEMORY)
        self.cgroup.add(self.pid)
        if self.spec.cpu:
            self.cgroup.limit_cpu(self.spec.cpu, self.pid)

    def _allow_for(self, forks: int) -> None:
        """A zygote is charged for each fork's page tables, its process 1, and the old copies that
        it keeps of pages which the zygote has changed since."""
        self._forks_allowed_for, memory = forks, self.spec.memory
        with contextlib.suppress(OSError):  # the zygote has ended, which the fork finds out
            self.cgroup.limit_memory(
                _INTERPRETER_MEMORY + memory + forks * (4 * MIB + memory // 100)
            )
            self.cgroup.limit_processes(MAX_PROCESSES + 2 * forks)
            if self.spec.cpu and not self.spec.parent_id:  # it forks for many functions
                self.cgroup.limit_cpu(self.spec.cpu * (1 + forks), self.pid)

    def _spawn(self, control: socket.socket) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.spec.python, "-I", "-S", "-X", "utf8", _AGENT, "zygote", str(control.fileno())],
            env=(_FOR_MACOS if sys.platform == "darwin" else {}) | self.spec.variables,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=self.output.write_ends[0],
            stderr=self.output.write_ends[1],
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
            "parent_id": self.spec.parent_id,
            "loads_function": self.spec.loads_function,
            "offline": self.spec.is_offline,
            "guard": self.spec.guard_settings,
            # A cgroup counts files in /tmp as memory.
            "own_memory_limit": None if self.cgroup.has("memory") else self.spec.memory,
        }

    def _on_message(self, message: dict[str, Any]) -> None:
        event = message.pop("event")
        if event == "exited":
            code = int(message["code"])  # first, since a fork that is forgotten never ends
            self._forks.pop(message["id"])(code)
        elif self._outcome.done():
            raise ValueError(f"a late {event!r}")
        elif event == "map_ids":
            self._map_ids()
        elif event == "ready":
            confinement = Confinement(**message)
            self._files.hold(confinement.held_singly)
            self._files.hold([RESOLVER_FILE] if self.spec.guard_settings else [])
            self._outcome.set_result(confinement)
            self._keep_checking_view()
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


def can_drop_root() -> bool:
    """Whether we are root, and there is another user to become. A container may have none."""
    if os.getuid() != 0:
        return False
    try:
        ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    except OSError:
        return True
    return any(int(first) <= NOBODY < int(first) + int(count) for first, _, count in ranges)


async def _reap(process: subprocess.Popen[bytes], timeout: float) -> int:
    """Waits for a process, and kills it after `timeout`. It polls, so as to take no thread."""
    give_up = time.monotonic() + timeout
    while (code := process.poll()) is None:
        if time.monotonic() > give_up:
            process.kill()
        await asyncio.sleep(0.005)
    return code
