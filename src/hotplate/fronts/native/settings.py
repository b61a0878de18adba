"""The settings of `hotplate serve`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hotplate.background.backlog import BackgroundSettings
from hotplate.settings import FrontSettings

_BACKGROUND = BackgroundSettings()


def _api_keys() -> list[str]:
    return os.environ.get("HOTPLATE_API_KEYS", "").replace(",", " ").split()


@dataclass(frozen=True, kw_only=True)
class NativeSettings(FrontSettings):
    """With no `path`, the server has only the functions that are deployed to it."""

    watch: bool = False
    stateless: bool = False
    require_functions: bool = False
    allow_mount: tuple[Path, ...] = ()
    """The host folders, and each `claim:NAME`, that deployed projects may use as volumes."""
    api_keys: Sequence[str] = field(default_factory=_api_keys, repr=False)
    max_background_calls: int = _BACKGROUND.concurrency
    max_backlog: int = _BACKGROUND.backlog
    max_backlog_size: int = _BACKGROUND.backlog_size
    keep_results: float = _BACKGROUND.keep_results

    def __post_init__(self) -> None:
        if self.path is None and (self.watch or self.stateless):
            raise ValueError("--watch and --stateless need a PATH to serve")
        if str(self.path).startswith(("postgres:/", "postgresql:/")):
            raise ValueError("PATH is a database's URL; put --database before it")
        if self.stateless and self.database:
            raise ValueError("with --database the servers share their state; leave out --stateless")

    @property
    def mountable(self) -> list[Path]:
        return [p if str(p).startswith("claim:") else Path(p).resolve() for p in self.allow_mount]

    @property
    def background(self) -> BackgroundSettings:
        return BackgroundSettings(
            self.max_background_calls, self.max_backlog, self.max_backlog_size, self.keep_results
        )
