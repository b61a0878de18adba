"""Holds back the standard library's fork hooks until the zygote has forked.

They put locks back in order, which a zygote with one thread does not need. Running them would
write to, and so copy, half a megabyte of shared pages in every sandbox.
"""

from __future__ import annotations

import importlib
import os
from typing import Any

_MODULES = ("threading", "logging", "concurrent.futures.thread", "asyncio")

_held: list[dict[str, Any]] = []


def hold_back() -> None:
    """Imports `_MODULES` with their fork hooks held back. Nothing may import them earlier."""
    register = os.register_at_fork
    os.register_at_fork = lambda **hooks: _held.append(hooks)
    try:
        for module in _MODULES:
            importlib.import_module(module)
    finally:
        os.register_at_fork = register
    # Its first call sets up its keywords, which had better happen before the fork too.
    register(after_in_parent=int)


def release() -> None:
    """Registers the held hooks, so that later forks run them as usual."""
    while _held:
        os.register_at_fork(**_held.pop(0))
