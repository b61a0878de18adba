"""A sandbox's life, the same on every backend.

    starting -> generic -> loading -> ready <-> paused
    starting -> generic -> loading -> parent
        any of these -> draining -> gone

A generic sandbox holds an environment and no function. Loading gives it one revision of one
function for good. A draining one takes no new call, is stopped once its last call ends, and
counts against every limit until it is gone. Any sandbox can die, and so go straight to `gone`.
A parent takes no call, and others are forked from it. One that holds no function skips loading.
"""

from enum import StrEnum


class State(StrEnum):
    STARTING = "starting"
    GENERIC = "generic"
    LOADING = "loading"
    READY = "ready"
    PAUSED = "paused"
    PARENT = "parent"
    DRAINING = "draining"
    GONE = "gone"


_ENDS = {State.DRAINING, State.GONE}

TRANSITIONS = {
    # Straight to ready: one that the backend found already loaded.
    State.STARTING: {State.GENERIC, State.READY, *_ENDS},
    State.GENERIC: {State.LOADING, State.PARENT, *_ENDS},
    State.LOADING: {State.READY, State.PARENT, *_ENDS},
    State.READY: {State.PAUSED, *_ENDS},
    State.PAUSED: {State.READY, *_ENDS},
    State.PARENT: _ENDS,
    State.DRAINING: {State.GONE},
    State.GONE: set(),
}


class IllegalTransition(RuntimeError):
    """A bug in the scheduler, never the fault of a backend or a caller."""


def check_transition(sandbox: str, old: State, new: State) -> None:
    if new not in TRANSITIONS[old]:
        raise IllegalTransition(f"sandbox {sandbox} cannot go from {old} to {new}")
