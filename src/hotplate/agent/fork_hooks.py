"""Decides when the hooks of `os.register_at_fork` run around a zygote's forks.

The standard library's hooks put locks back in order, which a zygote with one thread does not need.
Running them would write to, and so copy, half a megabyte of shared pages in every sandbox. So they
are held back until `release`.

Other code's hooks for the child are put off until the fork is confined. What they open or start
then belongs to that sandbox.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

_MODULES = ("threading", "logging", "concurrent.futures.thread", "asyncio")

_fork, _register = os.fork, os.register_at_fork
_held: list[dict[str, Any]] = []
_put_off: list[Callable[[], object]] = []
_after: Callable[[], object] | None = None
"""Set while a zygote forks."""


def hold_back() -> None:
    """Imports `_MODULES` with their fork hooks held back. Nothing may import them earlier."""
    os.register_at_fork = lambda **hooks: _held.append(hooks)
    try:
        for module in _MODULES:
            importlib.import_module(module)
    finally:
        os.register_at_fork = _register_at_fork
    _register(after_in_parent=lambda: _after and _after())


def register_own(**hooks: Any) -> None:
    """Registers hooks of the agent's. In a zygote they are held back like the standard ones."""
    if _held:
        _held.append(hooks)
    else:
        _register(**hooks)


def release() -> None:
    """Registers the held hooks, so that later forks run them as usual."""
    while _held:
        _register(**_held.pop(0))


@contextlib.contextmanager
def kept_back() -> Iterator[None]:
    """Makes `release` go through its motions, and no more."""
    global _register
    held, register, _register = list(_held), _register, lambda **_: None
    try:
        yield
    finally:
        _held[:], _register = held, register


def fork(after: Callable[[], object] = int) -> int:
    """Like `os.fork`, but the child's hooks wait for `run_in_child`.

    `after` runs in the parent ahead of any other hook, which may want to start a thread.
    """
    global _after
    _after = after
    try:
        return _fork()
    finally:
        _after = None


def run_in_child() -> None:
    while _put_off:
        try:
            _put_off.pop(0)()
        except Exception:  # which Python too only reports
            traceback.print_exc()


def _register_at_fork(**hooks: Any) -> None:
    if callable(hook := hooks.get("after_in_child")):
        hooks["after_in_child"] = partial(_run_or_put_off, hook)
    _register(**hooks)


def _run_or_put_off(hook: Callable[[], object]) -> None:
    if _after:
        _put_off.append(hook)
    else:
        hook()
