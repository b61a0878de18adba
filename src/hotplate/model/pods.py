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
    """As `Function.options` it shapes a pool. As `Function.own_options`, one function's objects."""

    name: str | None = None
    """Begins the objects' names. It is made legal, and an ending is added."""
    labels: Pairs = ()
    annotations: Pairs = ()
    pod: str = "{}"
    """A pod template, as JSON. A pod that is taken from a pool gets only labels and annotations."""
    service: str = "{}"
    autoscaler: str = field(default="{}", repr=False)  # so that it is no part of a revision
    """Like `pod`, these are laid over the objects that hotplate makes."""
    serving_labels: Pairs = ()
    """On a web server's pod from when it has loaded until it is no longer wanted."""
    linger: float = 0.0
    """How long such a pod then stays, for callers that reach it without us."""
    port: int | None = None
    """The pod's own server listens here, in place of the agent. `pod` is then used as it is."""
    exclusive: bool = False
    """Its pods are never used by another server, or after a restart."""


def legal(text: str, longest: int = 36) -> str:
    """Fit to begin any name, a Service's included, and to be a label's value."""
    words = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return (words if words[:1].isalpha() else f"f{words}")[:longest].rstrip("-")
