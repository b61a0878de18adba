"""What a backend and its instances may do beyond starting and stopping sandboxes.

Each ability is declared in one way. The scheduler plans with some before any sandbox exists, so
those are declared by a flag of the backend's `Abilities`, and their protocols only give the
signatures. The others are declared by having the protocol's methods.
"""

from typing import Protocol, runtime_checkable

from hotplate.model.function import Function, Template
from hotplate.model.release_history import HistoryStore

# Declared by a flag


@runtime_checkable
class Pausable(Protocol):
    """An instance of a backend that has `Abilities.pause`."""

    async def pause(self) -> None: ...

    async def resume(self) -> None: ...


@runtime_checkable
class Detachable(Protocol):
    """An instance of a backend that has `Abilities.detach`, or whose claims can be lost."""

    async def detach(self) -> None:
        """Stops watching the sandbox and leaves it running."""


@runtime_checkable
class GroupOwner(Protocol):
    """A backend that has `Abilities.own_groups`."""

    def scale(self, group: Template | Function, size: int) -> None:
        """Sets the group's wanted size and returns at once. See `scheduler.actions.Scale`."""


# Declared by having the methods


@runtime_checkable
class Metered(Protocol):
    """An instance whose CPU use can be read, which `target_cpu` needs."""

    async def cpu_seconds(self) -> float:
        """CPU time that the sandbox has used since it started, its children included."""


@runtime_checkable
class Addressed(Protocol):
    """An instance that others can reach, and that may have a server in place of an agent."""

    @property
    def host(self) -> str:
        """The sandbox's host, known once it has been connected to."""

    async def address(self) -> tuple[str, int]:
        """The host and port of the sandbox's server, once it listens. Raises `CallError`."""


@runtime_checkable
class Shared(Protocol):
    """An instance that other servers may be using too."""

    def loaded(self, function: Function) -> None:
        """The function has loaded, so other servers may use the sandbox. It never waits."""

    def first_used(self) -> None:
        """This server has sent the sandbox its first call. It never waits."""

    async def release(self) -> None:
        """Replaces `stop` for a healthy sandbox, which goes unless another server wants it."""


@runtime_checkable
class Balanced(Protocol):
    """A backend that gives each `Function.standalone` one address for all of its sandboxes."""

    async def address_of(self, function: str, timeout: float = 0) -> str | None:
        """The function's address, if a sandbox is ready behind it within `timeout` seconds."""

    def note_use(self, function: str) -> bool:
        """Notes that the function's address has been called, and says whether it has one."""


@runtime_checkable
class Replicated(Protocol):
    """A backend whose sandboxes several servers may use."""

    def replicas(self) -> int:
        """How many other servers use them."""


@runtime_checkable
class KeepsHistory(Protocol):
    """A backend through which an installation's servers learn what the others have served."""

    def history(self, local: HistoryStore) -> HistoryStore:
        """`local` is the history in this server's state folder, to fall back on."""
