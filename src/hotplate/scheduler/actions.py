"""What the scheduler asks for. Actions are carried out in the order given."""

from dataclasses import dataclass

from hotplate.model.errors import CallError
from hotplate.model.function import Function, Template
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Lease, Sandbox


@dataclass(slots=True)
class Grant:
    """The lease has a slot in `sandbox`."""

    lease: Lease
    sandbox: Sandbox


@dataclass(slots=True)
class Revoke:
    """The lease is over without its owner having released it."""

    lease: Lease
    error: CallError


@dataclass(slots=True)
class Start:
    """Answer with `started` or `failed`."""

    sandbox: Sandbox


@dataclass(slots=True)
class Specialize:
    """Claim the sandbox and load the function. Answer with `loaded`, `failed` or `claim_lost`."""

    sandbox: Sandbox
    function: Function


@dataclass(slots=True)
class Pause:
    sandbox: Sandbox


@dataclass(slots=True)
class Resume:
    sandbox: Sandbox


@dataclass(slots=True)
class Stop:
    """Answer with `exited`."""

    sandbox: Sandbox


@dataclass(slots=True)
class Detach:
    """Let go of the sandbox and leave it running for the next server. Answer with `exited`."""

    sandbox: Sandbox


@dataclass(slots=True)
class Scale:
    """Size a group that the backend owns. Its members are reported with `found`.

    For a pool the size is exact. For a function it is a floor, and zero removes them all.
    """

    group: Template | Function
    size: int


@dataclass(slots=True)
class Changed:
    """Asks for nothing: it is there to be logged and counted."""

    sandbox: Sandbox
    state: State
    cause: str
    error: CallError | None = None


Action = Grant | Revoke | Start | Specialize | Pause | Resume | Stop | Detach | Scale | Changed
