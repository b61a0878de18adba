"""The settings of the Docker backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from hotplate.backends.containers.image_resolution import DefaultImages


class ConnectMode(StrEnum):
    """How the server gets to a container."""

    AUTO = "auto"
    ADDRESS = "address"
    LOOPBACK = "loopback"


@dataclass(frozen=True, slots=True)
class DockerSettings:
    owner: str
    """The value of the label on everything that this installation makes."""
    images: DefaultImages
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The server's environment, for finding the daemon and reaching package registries."""
    runtime: str | None = None
    reach: ConnectMode = ConnectMode.AUTO
    host_config: Mapping[str, object] = field(default_factory=dict)
    """Fields of the API's HostConfig, laid over those of each container."""
    parallel_starts: int = 4
    sweep_every: float = 15.0
    """Seconds between sweeps for orphans, which have our label and are not in use."""
    shares_owner: bool = False
    """Whether other processes use this `owner`, so that only dead ones' orphans are removed."""
    own_programs: bool = True
    """Whether the bundle and uv may come from this machine, if they would run on the daemon."""
    volumes: Path | None = None
    """The folder that holds the named volumes."""
    server: int = 0
    """Tells this server from the others that have its `owner` during a takeover."""
    is_another_running: Callable[[int], bool] = lambda _: False
    """Whether the server with that number is another, and still running."""
