"""What the Docker backend can be told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from hotplate.backends.containers.image_resolution import DefaultImages


class ConnectMode(StrEnum):
    """How the server gets to a container."""

    AUTO = "auto"
    ADDRESS = "address"
    LOOPBACK = "loopback"


@dataclass(frozen=True, slots=True)
class DockerSettings:
    owner: str
    """Labels whatever this installation makes."""
    images: DefaultImages
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The server's, for finding the engine and reaching package registries."""
    runtime: str | None = None
    reach: ConnectMode = ConnectMode.AUTO
    host_config: Mapping[str, object] = field(default_factory=dict)
    """Laid over each container's, in the API's own terms."""
    parallel_starts: int = 4
    sweep_every: float = 15.0
    """Seconds between looks for what has our label and is not in use."""
    shares_owner: bool = False
    """Other processes here use the same `owner`, so only what dead ones left is removed."""
    own_programs: bool = True
    """Whether the bundle and uv may come from this machine, if they would run on the engine."""
