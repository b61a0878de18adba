"""What is left behind for the operator: a record per call, output, and sandbox events."""

from msgspec import Struct, structs

OK = "ok"
LOWEST_ERROR_STATUS = 500
"""From this status up, a reply is an error to an operator, though its outcome is `ok`."""


class Record(Struct, gc=False):
    """One call, filled in as it goes. Times are seconds; `time` is the arrival, since the epoch."""

    id: str
    time: float
    function: str
    revision: str = ""
    outcome: str = OK
    """`ok`, or the reason of the error."""
    fault: str = ""
    cause: str = ""
    detail: str = ""
    status: int = 0
    sandbox: str = ""
    start: str = ""
    queued: float = 0.0
    starting: float = 0.0
    running: float = 0.0
    log_size: int = 0
    trace: str = ""
    """The id of the call's trace, if that was sampled."""

    def without_detail(self) -> "Record":
        return structs.replace(self, detail="")


class Output(Struct, frozen=True, gc=False):
    """Whole lines that a function wrote. `call` is empty when no one call wrote them."""

    time: float
    function: str
    sandbox: str
    call: str
    stream: str
    text: str


class SandboxEvent(Struct, frozen=True):
    sandbox: str
    state: str
    environment: str
    function: str
    cause: str
    detail: str = ""
    failure: bool = False
