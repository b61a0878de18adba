"""What `hotplate fission` was told, as far as it shapes functions."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class FissionSettings:
    function_memory: int
    runs_images: bool = False
    """If not, environments run on hotplate's own agents or as local commands."""
    in_a_cluster: bool = False
    """Sandboxes are pods, in their functions' namespaces."""
    is_live: bool = False
    """Resources come from a cluster, whose builder builds packages and stamps functions."""
    has_outside_callers: bool = False
    """Fission's router may be calling pods without us."""
    function_services: bool = False
    runtimes: Mapping[str, str] = field(default_factory=dict)
    """From an environment's name or image to `python`, `node` or a command."""
    python: str | None = None
    """An interpreter that has Flask, in place of installing that."""
    revision_key: bytes = field(default=b"", repr=False)
