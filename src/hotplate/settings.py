"""The settings that all servers share, with their defaults. Each front adds its own.

A field is named as its flag is, and holds the parsed value: bytes, seconds or a path. The flags
take their defaults from here, and docs/server/ describes them.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hotplate.model.language import NODE, PYTHON
from hotplate.model.limits import Limits
from hotplate.model.own_variables import SECRET_KEYS, without_own
from hotplate.store.trimming import Retention

_LIMITS, _RETENTION = Limits(), Retention()
_KEEP_ALIVE = 75.0
"""Above the 60 seconds for which the usual load balancer reuses a connection."""


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What it takes to run functions, with or without a server."""

    path: Path | None = None
    """The project's file or folder."""
    variables: Mapping[str, str] = field(
        default_factory=lambda: without_own(os.environ), repr=False
    )
    """The environment as it was when the settings were made, less what no function may get."""
    secret_keys: Sequence[str] = field(
        default_factory=lambda: os.environ.get(SECRET_KEYS, "").replace(",", " ").split(),
        repr=False,
    )
    """They encrypt stored secrets. The first writes, and any may read."""
    backend: str = "process"
    require_isolation: bool = False
    memory_budget: int | None = None
    """None leaves it to the backend's plugin."""
    auto_idle_timeout: bool = False
    base_url: str | None = None
    """What functions are told to call each other at. None leaves it to the front."""

    max_request_size: int = _LIMITS.request_size
    max_buffered_size: int = _LIMITS.buffered_size
    max_reply_size: int = _LIMITS.reply_size
    max_log_size: int = _LIMITS.log_size
    max_archive_size: int = _LIMITS.archive_size
    max_source_size: int = _LIMITS.source_size
    max_source_files: int = _LIMITS.source_files
    stall_timeout: float = _LIMITS.stall_timeout

    # For any backend that runs images
    python_image: str = PYTHON.default_image
    node_image: str = NODE.default_image
    image_refresh: float = 300.0
    registry_ca: tuple[Path, ...] = ()
    insecure_registry: tuple[str, ...] = ()

    # For Docker
    docker_runtime: str | None = None
    docker_reach: str = "auto"
    max_parallel_starts: int = 4

    # For Kubernetes
    agent_image: str | None = None
    namespace: str | None = None
    installation: str = "hotplate"
    pod_template: Path | None = None
    pod_services: bool = False
    hold_for: float = 90.0
    wait_for_node: float = field(default=3.0, kw_only=True)

    # These have no flags. A front sets them for an engine of its own.
    registry_logins: Path | None = None
    docker_host_config: Mapping[str, Any] = field(default_factory=dict)
    leaves_pods: bool = True
    needs_agent: bool = True

    @property
    def project(self) -> Path:
        """The path that names the default state folder, and by which commands find the server."""
        return self.path or Path()

    @property
    def limits(self) -> Limits:
        return Limits(
            request_size=self.max_request_size,
            buffered_size=self.max_buffered_size,
            reply_size=self.max_reply_size,
            log_size=self.max_log_size,
            archive_size=self.max_archive_size,
            source_size=self.max_source_size,
            source_files=self.max_source_files,
            stall_timeout=self.stall_timeout,
        )


@dataclass(frozen=True, kw_only=True)
class ServeSettings(RunSettings):
    """What every server has, whatever its front: an admin port, a state folder and records."""

    admin_host: str = "127.0.0.1"
    admin_port: int = 8081
    admin_name: tuple[str, ...] = ()
    admin_tls_cert: Path | None = None
    admin_tls_key: Path | None = None
    token: str = field(
        default_factory=lambda: os.environ.get("HOTPLATE_TOKEN", "").strip(), repr=False
    )
    """The admin token. If it is empty, one is made and kept in the state folder."""
    state_dir: Path | None = None
    database: str = field(default="", repr=False)
    """A PostgreSQL URL. Only `serve` has the flag."""
    database_lease: float = 10.0
    drain_timeout: float = 60.0
    keep_alive_timeout: float | None = None
    """None leaves it to `keep_alive`."""
    keep_records: int = _RETENTION.records
    keep_for: float = _RETENTION.age
    keep_size: int = _RETENTION.size
    log_format: str = "text"

    # Only `serve` has these flags.
    trusted_proxy: tuple[str, ...] = ()
    takeover: bool = False
    takeover_timeout: float = 300.0
    detach: bool = False

    @property
    def keep_alive(self) -> float:
        """How long a connection may be idle. A `stall_timeout` that was lowered limits that too."""
        if self.keep_alive_timeout:
            return self.keep_alive_timeout
        is_lowered = self.stall_timeout < _LIMITS.stall_timeout
        return self.stall_timeout if is_lowered else max(self.stall_timeout, _KEEP_ALIVE)

    @property
    def retention(self) -> Retention:
        return Retention(self.keep_records, self.keep_for, self.keep_size)


@dataclass(frozen=True, kw_only=True)
class FrontSettings(ServeSettings):
    """The settings of a front that listens on one port. A front from another package gets these."""

    host: str = "127.0.0.1"
    port: int = 8080
    tls_cert: Path | None = None
    tls_key: Path | None = None
