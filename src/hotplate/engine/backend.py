"""The contract for a place where sandboxes live. `tests/backends/contract.py` checks it.

A backend starts sandboxes, reports their exits and stops them. Queues, idle time and scaling are
not its concern. It touches only what it labelled as its own.

The smallest backend is four methods: `Backend.start`, and `connect`, `watch` and `stop` on a
subclass of `Instance`. Every other member has a default, here and in `BaseBackend`. Pausing and
the other optional abilities are in `abilities.py`.
"""

import signal
import socket
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, cast

from hotplate.engine.abilities import Addressed as Addressed
from hotplate.engine.abilities import Detachable as Detachable
from hotplate.engine.abilities import GroupOwner as GroupOwner
from hotplate.engine.abilities import Metered as Metered
from hotplate.engine.abilities import Pausable as Pausable
from hotplate.engine.abilities import Replicated as Replicated
from hotplate.engine.abilities import Shared as Shared
from hotplate.model.errors import CallError, Reason
from hotplate.model.facility import Facility
from hotplate.model.function import Environment, Function, Template
from hotplate.scheduler.state import Abilities as Abilities

# A default that a subclass may replace with a property, a class attribute or an assignment.
if TYPE_CHECKING:
    _default = property
else:
    _default = cached_property


class ClaimLost(Exception):
    """Another server claimed the sandbox first, or it is out of date. The call gets another."""


@dataclass(frozen=True, slots=True)
class Exit:
    """How a sandbox ended."""

    code: int | None = None
    """Negative for a signal, and None when it is not known."""
    out_of_memory: bool = False
    taken: str = ""
    """How the platform took the sandbox away, if it did, as in "was evicted"."""

    @classmethod
    def of_container(cls, code: int | None, *, out_of_memory: bool, taken: str = "") -> "Exit":
        """Reads a container's exit code, in which a signal is 128 plus its number."""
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
    """What the runtime needs from the backend to load a function in a claimed sandbox."""

    code_path: str | None
    """Where the sandbox sees the code. None leaves the image's working directory in force."""
    own_limits: Mapping[str, object] = field(default_factory=dict)
    """Limits that the backend cannot set from outside, for the agent to put on itself."""
    port: int | None = None
    """Where a web server is to listen."""
    argv: tuple[str, ...] | None = None
    """The whole command, if the image has a say in it."""
    link_code_in: str | None = None
    """The environment's `code_at`, if the code could not be put there."""
    connection: socket.socket | None = None
    """A socket to another agent that has replaced the first one. The runtime then owns it."""
    on_loaded: Callable[[float], None] | None = None
    """Called with how many seconds the load took, if it succeeds."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Folders for the agent to copy, each to a place where the function may change it."""


class InstanceListener(Protocol):
    """What an instance reports to the engine."""

    def wrote(self, stream: str, data: bytes) -> None:
        """Something in the sandbox wrote to `stdout` or `stderr`."""

    def leaving(self) -> None:
        """Somebody else is removing the sandbox. Its calls may still finish."""

    def exited(self) -> None:
        """The sandbox ended without being asked to. `stop` is still called, and says how."""


class Instance(Protocol):
    """One running sandbox. A subclass needs only `connect`, `watch` and `stop`."""

    async def connect(self) -> socket.socket:
        """A non-blocking stream socket to the agent inside, which the caller then owns."""

    def watch(self, listener: InstanceListener) -> None:
        """Reports output and the exit to `listener`, those that came earlier too. Called once."""

    async def stop(self) -> Exit:
        """Returns once the sandbox and its children are gone and its output is reported.

        It never fails, works on a paused sandbox, and gives the same answer if called again.
        """

    @_default
    def id(self) -> str:
        """The sandbox's id. Only one that is reported with `BackendListener.found` needs it."""
        return ""

    @_default
    def location(self) -> str:
        """How an operator finds the sandbox: a pid, a container, a pod."""
        return ""

    @_default
    def output_delay(self) -> float:
        """Seconds by which output may come later than the reply that followed it."""
        return 0.0

    async def claim(self, function: Function) -> LoadSpec:
        """Gives the sandbox the function's limits and code. Called at most once.

        The default sets no limits, and expects the sandbox to see the server's files. Raises
        `ClaimLost`, or `CallError` with the cause.
        """
        return LoadSpec(function.code.path if function.code else None)

    async def dial(self, port: int) -> socket.socket:
        """A non-blocking connection to the `LoadSpec.port` that `claim` gave. Raises `OSError`."""
        raise OSError("this backend cannot connect to a port in a sandbox")

    def flush_output(self) -> None:
        """Reports at once any output that is known to be on its way. It never waits."""
        return

    def ran_out_of_memory(self) -> bool:
        """Whether a process in the sandbox was killed for its memory since this was last asked."""
        return False


class BuildLog(Protocol):
    """Where a backend sends the output and the outcome of one build or image pull."""

    def write(self, stream: str, data: bytes) -> None: ...

    def finish(self, failure: str | None, reason: Reason | None = None) -> CallError | None:
        """Ends the build. Given why it failed, returns the error for whatever was waiting on it."""


class BackendListener(Protocol):
    """What a backend reports to the engine. A simple backend reports nothing."""

    def building(self, what: str, secrets: Collection[str] = ()) -> BuildLog:
        """A build of dependencies has begun, in whose output `secrets` are to be masked."""

    def pulling(self, image: str) -> BuildLog:
        """A pull of an image has begun."""

    def found(self, instance: Instance, holds: Template | Function, *, ready: bool = True) -> None:
        """Reports a sandbox that the engine did not start: generic, or with that function loaded.

        If it is not known to be `ready`, it is connected to, claimed and loaded like a new one. One
        that is known already, as after a relisting, is ignored.
        """

    async def preload(
        self, plan: Hashable, template: Template, functions: Collection[Function]
    ) -> bool:
        """Waits for a parent from which to fork these functions' sandboxes. False if none fits.

        Asking again changes the functions, or brings back a parent that was evicted. With no
        functions, the parent is retired. Raises `CallError` if it fails to start.
        """

    def scale_failed(self, function: str, error: CallError) -> None:
        """The backend could not start what `GroupOwner.scale` asked for."""

    def function(self, name: str) -> Function | None:
        """The function as it is defined now, even with a defect."""


class Backend(Protocol):
    """All that an engine requires of a backend. It may also have any member of `BaseBackend`."""

    @abstractmethod
    async def start(
        self, sandbox_id: str, template: Template, function: Function | None = None
    ) -> Instance:
        """Starts a generic sandbox, which is meant for `function` if that is given.

        Raises `CallError`. If it fails or is cancelled, it leaves nothing behind.
        """


class BaseBackend(Backend, Protocol):
    """A backend's optional members, with their defaults. `Engine.backend` always has them all."""

    @_default
    def name(self) -> str:
        """What messages call the backend."""
        return "custom"

    @_default
    def abilities(self) -> Abilities:
        return Abilities()

    @_default
    def protections(self) -> Sequence[Facility]:
        """How sandboxes are isolated, as the banner reports it. Known once the backend is open."""
        return [Facility("isolation", False, "the backend reports none", required=True)]

    async def open(self, listener: BackendListener) -> None:
        """Removes or reports what an earlier server left. Raises `SetupError`."""
        return

    async def fit(self, functions: Sequence[Function], *, afresh: bool = False) -> list[Function]:
        """Resolves functions to what can run here. `afresh` looks image tags up again."""
        return [function.without_a_cluster() for function in functions]

    async def prepare(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        """A hint that these, and no others, are in use. Failures are left for `start` to report."""
        return

    async def ready_for(self, environment: Environment) -> None:
        """Waits for the environment's pulls and builds, which no `start_timeout` should limit."""
        return

    async def close(self) -> None:
        """Frees what the backend holds. Called once every instance is stopped or detached."""
        return


class Forking(Protocol):
    """A backend that has `Abilities.fork`."""

    async def start_parent(
        self, sandbox_id: str, template: Template, plan: Hashable | None
    ) -> Instance:
        """Like `start`, for a `ForkSource`.

        With a `plan` from `BackendListener.preload` it is ready to fork. With none it is first
        claimed and loaded like any sandbox, and so are its forks, which have little left to do.
        """


class ForkSource(Protocol):
    """An instance that `Forking.start_parent` gave."""

    async def fork(self, sandbox_id: str) -> Instance:
        """Like `Backend.start`. After a `CallError` the sandbox is started without a parent."""


_OPTIONAL = {name for name in vars(BaseBackend) if not name.startswith("_")}


def with_defaults(backend: Backend) -> BaseBackend:
    """The backend itself if it has every optional member, or else a proxy that adds the rest.

    The proxy passes for the backend in assignments, `==` and `isinstance`, but not in `is`.
    """
    if _OPTIONAL.issubset(dir(backend)):  # reads no property, which may need the backend open
        return cast(BaseBackend, backend)

    class Proxy:
        # Not `__getattr__`: from Python 3.12, `isinstance` finds methods only through `__class__`.
        def __getattribute__(self, name: str) -> Any:
            if name not in _OPTIONAL or hasattr(backend, name):
                return getattr(backend, name)
            default = vars(BaseBackend)[name]
            return default.func(self) if hasattr(default, "func") else default.__get__(self)

        def __eq__(self, other: object) -> bool:
            return other is self or backend == other

    for name in ("__setattr__", "__delattr__", "__hash__", "__repr__", "__str__"):
        setattr(Proxy, name, staticmethod(getattr(backend, name)))
    return cast(BaseBackend, Proxy())
