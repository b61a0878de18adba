"""The contract for a place where sandboxes live. `tests/backends/contract.py` checks it.

A backend starts sandboxes, reports their ends and stops them. Queues, idle time and scaling are
not its concern. It touches only what it labelled as its own.
"""

import signal
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from hotplate.model.errors import CallError, Reason
from hotplate.model.facility import Facility
from hotplate.model.function import Environment, Function, Template
from hotplate.scheduler.state import Abilities

__all__ = [
    "Abilities",
    "Addressed",
    "Backend",
    "BackendListener",
    "BuildLog",
    "ClaimLost",
    "Detachable",
    "Exit",
    "GroupOwner",
    "Instance",
    "InstanceListener",
    "LoadSpec",
    "Metered",
    "Pausable",
    "Provider",
    "Shared",
]


class ClaimLost(Exception):
    """Another server took the sandbox first."""


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None = None
    """Negative for a signal, and None when it is not known."""
    out_of_memory: bool = False
    taken: str = ""
    """How the platform took it away, if it did, as in "was evicted"."""

    @classmethod
    def of_container(cls, code: int | None, *, out_of_memory: bool, taken: str = "") -> "Exit":
        """Its process 1 reports a signal as a shell does."""
        if code is not None and code - 128 in set(signal.Signals):
            code = 128 - code
        return cls(code, out_of_memory and code == -signal.SIGKILL, taken)

    def __str__(self) -> str:
        if self.taken or self.code is None:
            return self.taken or "ended"
        if self.code >= 0:
            return f"exited with code {self.code}"
        known = -self.code in set(signal.Signals)
        return f"was killed by {signal.Signals(-self.code).name if known else -self.code}"


@dataclass(frozen=True, slots=True)
class LoadSpec:
    """What a claimed sandbox needs to be told."""

    code_path: str | None
    """None leaves it in the image's working directory."""
    own_limits: Mapping[str, object] = field(default_factory=dict)
    """Those that the backend cannot set from outside, for the agent to put on itself."""
    port: int | None = None
    """Where a web server is to listen."""
    argv: tuple[str, ...] | None = None
    """The whole command, if the image has a say in it."""
    link_code_in: str | None = None
    """The environment's `code_at`, if the code could not be put there."""
    connection: socket.socket | None = None
    """If another agent has taken the place of the first. The runtime then owns it."""
    on_loaded: Callable[[float], None] | None = None
    """Is told how many seconds the load took, if it succeeds."""


class InstanceListener(Protocol):
    def wrote(self, stream: str, data: bytes) -> None:
        """Something in the sandbox wrote to `stdout` or `stderr`."""

    def leaving(self) -> None:
        """Somebody else is removing it. Its calls may still finish."""

    def exited(self) -> None:
        """It ended without being asked to. `stop` is still called, and says how."""


class Instance(Protocol):
    """One running sandbox."""

    @property
    def id(self) -> str: ...

    @property
    def location(self) -> str:
        """How an operator finds it: a pid, a container, a pod."""

    @property
    def output_delay(self) -> float:
        """Seconds by which its output may come later than the reply that followed it."""

    def watch(self, listener: InstanceListener) -> None:
        """Called once. Output and an exit from before the call are reported too."""

    async def connect(self) -> socket.socket:
        """A non-blocking stream socket to the agent inside, which the caller then owns."""

    async def dial(self, port: int) -> socket.socket:
        """A non-blocking connection to a port inside. Raises `OSError`."""

    async def claim(self, function: Function) -> LoadSpec:
        """Gives it the function's limits and code.

        Called at most once. Raises `ClaimLost`, or `CallError` with the cause.
        """

    def flush_output(self) -> None:
        """Reports at once any output that is known to be on its way. It never waits."""

    def ran_out_of_memory(self) -> bool:
        """Whether a process in it was killed for its memory since this was last asked."""

    async def stop(self) -> Exit:
        """Returns once it and its children are gone and its output is reported.

        It never fails, works on a paused sandbox, and gives the same answer if called again.
        """


@runtime_checkable
class Pausable(Protocol):
    """An instance of a backend that has `Abilities.pause`."""

    async def pause(self) -> None: ...

    async def resume(self) -> None: ...


@runtime_checkable
class Metered(Protocol):
    """An instance whose CPU use can be read, which `target_cpu` needs."""

    async def cpu_seconds(self) -> float:
        """Used since it started, its children included."""


@runtime_checkable
class Detachable(Protocol):
    """An instance of a backend that has `Abilities.detach`."""

    async def detach(self) -> None:
        """Stops watching it and leaves it running."""


@runtime_checkable
class Addressed(Protocol):
    """An instance that others can reach, and that may have a server in place of an agent."""

    @property
    def host(self) -> str:
        """Once it has been connected to."""

    async def address(self) -> tuple[str, int]:
        """Once that listens. Raises `CallError`."""


@runtime_checkable
class Shared(Protocol):
    """An instance that other servers may be using too."""

    def loaded(self, function: Function) -> None:
        """It can serve them from now on. It never waits."""

    def first_used(self) -> None:
        """We have sent it a call. It never waits."""

    async def release(self) -> None:
        """In place of `stop` if nothing is wrong with it. It goes unless somebody else wants it."""


class BuildLog(Protocol):
    def write(self, stream: str, data: bytes) -> None: ...

    def finish(self, failure: str | None, reason: Reason | None = None) -> CallError | None:
        """Given why it failed, returns the error for whatever was waiting on it."""


class BackendListener(Protocol):
    def building(self, what: str) -> BuildLog:
        """A build has begun."""

    def pulling(self, image: str) -> BuildLog:
        """A pull has begun."""

    def found(self, instance: Instance, holds: Template | Function, *, ready: bool = True) -> None:
        """A sandbox that nobody asked for: generic, or with that function already loaded.

        If it is not known to be `ready`, it is connected to, claimed and loaded like a new one. One
        that is known already, as after a relisting, is ignored.
        """

    def scale_failed(self, function: str, error: CallError) -> None: ...


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def abilities(self) -> Abilities: ...

    async def open(self, listener: BackendListener) -> None:
        """Removes or reports what an earlier server left. Raises `SetupError`."""

    async def prepare(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        """A hint that these, and no others, are in use. Failures are left for `start` to report."""

    async def start(
        self, sandbox_id: str, template: Template, function: Function | None = None
    ) -> Instance:
        """A generic sandbox, which is meant for `function` if that is given.

        Raises `CallError`. Failing or cancelled, it leaves nothing.
        """

    async def close(self) -> None:
        """Called once every instance is stopped or detached."""


class Provider(Backend, Protocol):
    """What the commands need of a backend, besides what the engine does."""

    @property
    def protections(self) -> Sequence[Facility]:
        """Known once it is open."""

    async def fit(self, functions: Sequence[Function], *, afresh: bool = False) -> list[Function]:
        """The functions as they can run here. `afresh` asks again what each tag stands for."""

    async def ready_for(self, environment: Environment) -> None:
        """Waits for pulls and builds, which no `start_timeout` should cut short."""


@runtime_checkable
class Replicated(Protocol):
    """A backend whose sandboxes several servers may use."""

    def replicas(self) -> int:
        """How many others do."""


@runtime_checkable
class GroupOwner(Protocol):
    """A backend that has `Abilities.own_groups`."""

    def scale(self, group: Template | Function, size: int) -> None:
        """Sets the wanted size and returns at once. See `scheduler.actions.Scale`."""
