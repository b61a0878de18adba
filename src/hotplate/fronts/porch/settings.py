"""The settings of `hotplate porch`. Most are named as the flags of Porch's own runner are."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hotplate.clients import krm
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from hotplate.model.units import GIB, MIB
from hotplate.settings import ServeSettings

WRAPPER_FOLDER = "/home/nonroot/wrapper-server"

_DEFAULT_UNLESS_POSITIVE = (
    "pod_ttl",
    "scan_interval",
    "max_waitlist_length",
    "max_parallel_pods_per_function",
    "max_grpc_retries",
)


@dataclass(frozen=True, kw_only=True)
class PorchSettings(ServeSettings):
    host: str | None = None
    """None is loopback, and in a pod every address."""
    port: int = krm.RUNNER_PORT
    tls_cert: Path | None = None
    tls_key: Path | None = None
    backend: str = "kubernetes"
    drain_timeout: float = 25.0
    namespace: str | None = "porch-fn-system"
    """Its flag is --pod-namespace."""
    pod_services: bool = True

    disable_runtimes: str = ""
    log_level: int = 2
    default_image_prefix: str = "ghcr.io/kptdev/krm-functions-catalog/"
    functions: Path = Path("functions")
    pod_ttl: float = 1800.0
    scan_interval: float = 60.0
    warm_up_pod_cache: bool = True
    max_waitlist_length: int = 2
    max_parallel_pods_per_function: int = 1
    max_request_body_size: int = krm.USUAL_SIZE_LIMIT
    max_grpc_retries: int = 2
    enable_private_registries: bool = False
    registry_auth_secret_path: Path = Path("/var/tmp/config-secret/.dockerconfigjson")
    registry_auth_secret_name: str = "auth-secret"
    enable_private_registries_tls: bool = False
    tls_secret_path: Path = Path("/var/tmp/tls-secret")
    kubeconfig: str = ""
    config: str | None = None
    """Here and in `pod_cache_config`, None is the usual file if it exists, and "" is no file."""
    pod_cache_config: str | None = None
    function_pod_template: str | None = None
    wrapper_server_image: str | None = None

    wrapper_server_folder: str = WRAPPER_FOLDER
    builtins: bool = False
    function_configs: tuple[Path, ...] = ()
    max_calls_per_pod: int = 0
    function_memory: int = GIB
    allow_image: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("--tls-cert and --tls-key go together")
        for name in _DEFAULT_UNLESS_POSITIVE:
            if getattr(self, name) <= 0:
                object.__setattr__(self, name, getattr(PorchSettings, name))

    @property
    def project(self) -> Path:
        return Path("porch")

    @property
    def limits(self) -> Limits:
        reply = self.max_request_body_size + 2 * MIB  # for stderr: see the agent's commands
        buffered = max(self.max_buffered_size, reply)
        return replace(super().limits, reply_size=reply, buffered_size=buffered)

    @property
    def in_a_pod(self) -> bool:
        return bool(self.variables.get("KUBERNETES_SERVICE_HOST"))

    def with_access(self) -> Self:
        """Applies Porch's flags for the cluster and for registries. Raises `SetupError`."""
        settings = self
        if self.kubeconfig:
            settings = replace(self, variables={**self.variables, "KUBECONFIG": self.kubeconfig})
        if not self.enable_private_registries:
            return settings
        if self.enable_private_registries_tls:
            files = (self.tls_secret_path / name for name in ("ca.crt", "ca.pem"))
            if (authority := next(filter(Path.is_file, files), None)) is None:
                raise SetupError(f"{self.tls_secret_path} has neither ca.crt nor ca.pem")
            settings = replace(settings, registry_ca=(*self.registry_ca, authority))
        return replace(settings, registry_logins=self.registry_auth_secret_path)
