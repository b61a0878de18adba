"""What a front may say of a function's Kubernetes objects. Other backends ignore it."""

import re
from dataclasses import dataclass, field

Pairs = tuple[tuple[str, str], ...]

REVISION_LABEL = "hotplate.dev/revision"
FUNCTION_CONTAINER = "function"
AGENT_CONTAINER = "agent"
"""The init container that brings the agent."""


@dataclass(frozen=True, slots=True)
class PodOptions:
    """Shapes a pool's objects as `Function.options`, and one function's as `own_options`."""

    name: str | None = None
    """The prefix of the objects' names. It is made legal, and a suffix is added."""
    labels: Pairs = ()
    annotations: Pairs = ()
    pod: str = "{}"
    """A pod template, as JSON. A pod that is taken from a pool gets only labels and annotations."""
    service: str = "{}"
    autoscaler: str = field(default="{}", repr=False)  # so that it is no part of a revision
    """JSON that, like `pod` and `service`, is laid over the object that hotplate makes."""
    serving_labels: Pairs = ()
    """Labels that a web server's pod has from when it has loaded until it is retired."""
    linger: float = 0.0
    """The seconds for which a retired pod stays, for callers that reach it without us."""
    port: int | None = None
    """The port of the pod's own server, in place of the agent. `pod` is then used as it is."""
    exclusive: bool = False
    """Whether the pods are never used by another server, or after a restart."""
    fresh_names: bool = field(default=False, repr=False)
    """Whether a pod that is made again gets a new number, in place of the lowest that is free."""
    account: str = field(default="", repr=False)
    """The pods' service account, if the namespace has it and the operator's template names none."""
    relabel_later: bool = field(default=False, repr=False)
    """Whether a pod's agent decides which server gets it, so that no call waits for the API.

    All servers of a pool must agree on this, and each of its functions must have code.
    """


def legal(text: str, longest: int = 36) -> str:
    """Makes text fit to begin any name, a Service's included, and to be a label's value."""
    words = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return (words if words[:1].isalpha() else f"f{words}")[:longest].rstrip("-")
