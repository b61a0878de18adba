"""The settings of `hotplate fission`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.settings import FrontSettings, ServeSettings


@dataclass(frozen=True, kw_only=True)
class FissionServeSettings(ServeSettings):
    specs: Path | None = None
    """The folder that holds the specs. With None, resources come from the cluster."""
    host: str = FrontSettings.host
    port: int | None = 8888
    """The router's. Any of the three ports is off if it is None."""
    internal_port: int | None = 8889
    executor_port: int | None = 8887
    watch_namespace: tuple[str, ...] = ()
    runtime: tuple[tuple[str, str], ...] = ()
    python: str | None = None
    function_memory: int = 512 * MIB
    function_services: bool = True
    token_lifetime: float = 120.0

    def __post_init__(self) -> None:
        if self.pod_services:
            raise ValueError("Fission's router calls pods directly, so leave --pod-services out")

    @property
    def project(self) -> Path:
        """The folder that archives are found in, so that commands run there find the server."""
        if self.specs is None:
            return Path("fission")
        return self.specs.parent if self.specs.name == "specs" else self.specs

    @property
    def namespaces(self) -> list[str | None]:
        """The namespaces to watch. None is that of the kubeconfig or of this pod."""
        listed = self.variables.get("FISSION_RESOURCE_NAMESPACES", "").replace(",", " ").split()
        return [*dict.fromkeys(self.watch_namespace or listed)] or [self.namespace]


@dataclass(frozen=True, slots=True)
class FissionSettings:
    """What decides how Fission's resources become functions."""

    function_memory: int
    runs_images: bool = False
    """Without images, environments run on hotplate's own agents or as local commands."""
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
    storage_key: bytes = field(default=b"", repr=False)
    """The key with which pods sign their downloads from Fission's storage service."""
    registry_authorities: str = field(default="", repr=False)
    """The certificates of `--registry-ca`, for pods that pull their packages."""
    insecure_registries: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
