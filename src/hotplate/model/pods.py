"""What a front may say of a function's Kubernetes objects. Other backends ignore it."""

from dataclasses import dataclass

Pairs = tuple[tuple[str, str], ...]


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
    autoscaler: str = "{}"
    """Like `pod`, these are laid over the objects that hotplate makes."""
    exclusive: bool = False
    """Its pods are never used by another server, or after a restart."""
