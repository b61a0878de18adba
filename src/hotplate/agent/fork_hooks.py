"""Decides when the hooks of `os.register_at_fork` run around a zygote's forks.

The standard library's hooks put locks back in order, which a zygote with one thread does not need.
Running them would write to, and so copy, half a megabyte of shared pages in every sandbox. So such
a zygote skips them.

Other code's hooks for the child are put off until the fork is confined. What they open or start
then belongs to that sandbox. Any fork but a zygote's runs all hooks as usual.
"""

from __future__ import annotations

import _thread
import importlib
import os
import traceback
from functools import partial
from typing import Any, Callable

_MODULES = ("threading", "logging", "concurrent.futures.thread", "asyncio")

_fork, _register = os.fork, os.register_at_fork
_put_off: list[Callable[[], object]] = []
_after: Callable[[], object] | None = None
"""Set while a zygote forks."""
_is_alone = False
"""Whether a zygote with one thread is forking."""


def hold_back() -> None:
    """Imports `_MODULES`, and takes over their hooks. Nothing may import them earlier."""
    _register(after_in_parent=lambda: _after and _after())
    os.register_at_fork = _register_standard
    try:
        for module in _MODULES:
            importlib.import_module(module)
    finally:
        os.register_at_fork = _register_other


def fork(after: Callable[[], object] = int) -> int:
    """Like `os.fork`, but the child's hooks wait for `run_in_child`.

    `after` runs in the parent ahead of any other hook, which may want to start a thread.
    """
    global _after, _is_alone
    _after, _is_alone = after, not _thread._count()
    try:
        return _fork()
    finally:
        _after, _is_alone = None, False


def run_in_child() -> None:
    while _put_off:
        try:
            _put_off.pop(0)()
        except Exception:  # which Python too only reports
            traceback.print_exc()


def _register_standard(**hooks: Any) -> None:
    _register(**{when: partial(_run_or_skip, hook) for when, hook in hooks.items()})


def _run_or_skip(hook: Callable[[], object]) -> None:
    if not _is_alone:
        hook()


def _register_other(**hooks: Any) -> None:
    if callable(hook := hooks.get("after_in_child")):
        hooks["after_in_child"] = partial(_run_or_put_off, hook)
    _register(**hooks)


def _run_or_put_off(hook: Callable[[], object]) -> None:
    if _after:
        _put_off.append(hook)
    else:
        hook()
