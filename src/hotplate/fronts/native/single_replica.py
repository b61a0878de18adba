"""Whether what this server keeps in its state folder holds for the whole installation."""

from collections.abc import Callable
from dataclasses import dataclass

from hotplate.model.errors import CallError, Reason


@dataclass(frozen=True, slots=True)
class SingleReplica:
    is_stateless: bool
    replicas: Callable[[], int]
    """How many other servers are seen to share this one's sandboxes."""

    def need(self, what: str) -> None:
        """Raises `CallError`, naming `what`, unless this is the only server and keeps state."""
        if self.is_stateless:
            cause = "this one runs with --stateless"
        elif self.replicas():
            cause = "another is using this installation's pods, or was within --hold-for"
        else:
            return
        need = "need a single server with a state folder that lasts, or --database"
        raise CallError(Reason.STATELESS, f"{what} {need}, and {cause}")
