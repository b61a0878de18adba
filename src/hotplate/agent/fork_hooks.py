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

Hook = Callable[[], object]

_MODULES = ("threading", "logging", "concurrent.futures.thread", "asyncio")

_fork, _register = os.fork, os.register_at_fork
_skippable: dict[str, list[Hook]] = {"before": [], "after_in_parent": [], "after_in_child": []}
_put_off: list[Hook] = []
_after: Hook | None = None
"""Set while a zygote forks."""
_is_alone = False
"""Whether a zygote with one thread is forking."""


def hold_back() -> None:
    """Imports `_MODULES`, and takes over their hooks. Nothing may import them earlier."""
    os.register_at_fork = register_skippable
    try:
        for module in _MODULES:
            importlib.import_module(module)
    finally:
        os.register_at_fork = _register_other


def register_skippable(**hooks: Any) -> None:
    """Like `os.register_at_fork`, for hooks that a zygote with one thread does not need."""
    for when, hook in hooks.items():
        _skippable[when].insert(0 if when == "before" else len(_skippable[when]), hook)


def fork(after: Hook = int) -> int:
    """Like `os.fork`, but the child's hooks wait for `run_in_child`.

    `after` runs in the parent ahead of any other hook, which may want to start a thread.
    """
    global _after, _is_alone
    _after, _is_alone = after, not _thread._count()
    try:
        return _fork()
    finally:
        _after, _is_alone = None, False


def is_zygote_forking() -> bool:
    """For a hook, whether the fork is one that becomes a sandbox."""
    return _after is not None


def run_in_child() -> None:
    while _put_off:
        _run(_put_off.pop(0))


def _run_skippable(when: str) -> None:
    if _after and when == "after_in_parent":
        _after()
    if not _is_alone:
        for hook in _skippable[when]:
            _run(hook)


def _run(hook: Hook) -> None:
    try:
        hook()
    except Exception:  # which Python too only reports
        traceback.print_exc()


def _register_other(**hooks: Any) -> None:
    if callable(hook := hooks.get("after_in_child")):
        hooks["after_in_child"] = partial(_run_or_put_off, hook)
    _register(**hooks)


def _run_or_put_off(hook: Hook) -> None:
    if _after:
        _put_off.append(hook)
    else:
        hook()


_register(**{when: partial(_run_skippable, when) for when in _skippable})
