"""Makes `from hotplate import Request` work in a sandbox that has no hotplate installed."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .request import Request


def install() -> None:
    """Adds the last of the finders, so that a real `hotplate` comes first."""
    sys.meta_path.append(_StandIn())


class _StandIn:
    """The finder and loader of a module that holds `Request` alone."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "hotplate" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(Request=Request, __all__=["Request"], __getattr__=_missing)


def _missing(name: str) -> Any:
    raise AttributeError(
        f"hotplate is not among this function's packages, so it has Request alone, and no {name}"
    )
