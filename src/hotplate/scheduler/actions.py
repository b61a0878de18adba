"""What the scheduler asks for. Actions are carried out in the order given."""

from msgspec import Struct

from hotplate.model.errors import CallError
from hotplate.model.function import Function, Template
from hotplate.scheduler.lifecycle import State
from hotplate.scheduler.state import Lease, Sandbox


class Grant(Struct):
    """The lease has a slot in `sandbox`."""

    lease: Lease
    sandbox: Sandbox


class Revoke(Struct):
    """The lease is over without its owner having released it."""

    lease: Lease
    error: CallError


class Start(Struct):
    """Start the sandbox. Answer with `started` or `failed`."""

    sandbox: Sandbox


class Specialize(Struct):
    """Claim the sandbox and load the function. Answer with `loaded`, `failed` or `claim_lost`."""

    sandbox: Sandbox
    function: Function


class Pause(Struct):
    sandbox: Sandbox


class Resume(Struct):
    sandbox: Sandbox


class Stop(Struct):
    """Stop the sandbox. Answer with `exited`."""

    sandbox: Sandbox


class Detach(Struct):
    """Let go of the sandbox and leave it running for the next server. Answer with `exited`."""

    sandbox: Sandbox


class Scale(Struct):
    """Size a group that the backend owns. Its members are reported with `found`.

    For a pool the size is exact. For a function it is a floor, and zero removes them all.
    """

    group: Template | Function
    size: int


class Changed(Struct):
    """Reports a sandbox's new state, to be logged and counted."""

    sandbox: Sandbox
    state: State
    cause: str
    error: CallError | None = None


class Forgotten(Struct):
    """Reports that a removed function's last call and last sandbox have ended."""

    function: str


SandboxAction = Specialize | Pause | Resume | Stop | Detach
"""What is done to a sandbox that has been started."""
Action = Grant | Revoke | Start | SandboxAction | Scale | Changed | Forgotten
