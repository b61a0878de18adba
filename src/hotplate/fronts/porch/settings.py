"""What the runner can be told. docs/porch.md describes each flag."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class PorchSettings:
    """Named as their flags are."""

    default_image_prefix: str
    functions: Path
    pod_ttl: float
    scan_interval: float
    warm_up_pod_cache: bool
    max_waitlist_length: int
    max_parallel_pods_per_function: int
    max_calls_per_pod: int
    max_request_body_size: int
    max_grpc_retries: int
    function_memory: int
    log_level: int
    allow_image: tuple[str, ...]
    image_refresh: float
    wrapper_server_image: str | None
    function_pod_template: str | None
    enable_private_registries: bool
    registry_auth_secret_path: Path
    registry_auth_secret_name: str
