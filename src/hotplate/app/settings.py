"""Flags and variables, read once into typed values."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from hotplate.model.limits import Limits
from hotplate.store.database import Retention
from hotplate.store.state_location import default_state_folder

Options = Mapping[str, Any]


def limits_from(options: Options) -> Limits:
    """A command need not have a flag for each."""
    flags = {
        each.name: options.get(f"max_{each.name}", options.get(each.name))
        for each in fields(Limits)
    }
    return Limits(**{name: value for name, value in flags.items() if value is not None})


@dataclass(frozen=True, slots=True)
class ContainerSettings:
    """Named as their flags are."""

    python_image: str
    image_refresh: float
    registry_ca: tuple[Path, ...]
    insecure_registry: tuple[str, ...]
    docker_runtime: str | None
    docker_reach: str
    max_parallel_starts: int
    namespace: str | None
    installation: str
    pod_services: bool
    hold_for: float
    node_image: str = ""
    agent_image: str | None = None
    pod_template: Path | None = None
    registry_logins: Path | None = None
    docker_host_config: Mapping[str, Any] = field(default_factory=dict)
    leaves_pods: bool = True


@dataclass(frozen=True, slots=True)
class RunSettings:
    """What it takes to run a project's functions."""

    path: Path
    limits: Limits
    require_isolation: bool
    memory_budget: int | None
    backend: str
    containers: ContainerSettings
    variables: Mapping[str, str] = field(repr=False)
    auto_idle: bool = False

    @classmethod
    def from_options(cls, options: Options) -> "RunSettings":
        return cls(
            options["path"],
            limits_from(options),
            options["require_isolation"],
            options.get("memory_budget"),
            options["backend"],
            ContainerSettings(
                **{
                    each.name: options[each.name]
                    for each in fields(ContainerSettings)
                    if each.name in options
                }
            ),
            dict(options.get("variables", os.environ)),
            auto_idle=options.get("auto_idle_timeout", False),
        )


@dataclass(frozen=True, slots=True)
class ServeSettings:
    run: RunSettings
    address: tuple[str, int]
    admin_address: tuple[str, int]
    admin_names: tuple[str, ...]
    admin_tls: tuple[Path | None, Path | None]
    """A certificate and its key."""
    state_dir: Path
    drain_timeout: float
    retention: Retention
    json_logs: bool
    watch: bool
    token: str | None = field(repr=False)

    @classmethod
    def from_options(cls, options: Options) -> "ServeSettings":
        return cls(
            run=RunSettings.from_options(options),
            address=(options["host"], options["port"]),
            admin_address=(options["admin_host"], options["admin_port"]),
            admin_names=options["admin_name"],
            admin_tls=(options["admin_tls_cert"], options["admin_tls_key"]),
            state_dir=options["state_dir"] or default_state_folder(options["path"]),
            drain_timeout=options["drain_timeout"],
            retention=Retention(options["keep_records"], options["keep_for"], options["keep_size"]),
            json_logs=options["log_format"] == "json",
            watch=options.get("watch", False),
            token=os.environ.get("HOTPLATE_TOKEN", "").strip() or None,
        )
