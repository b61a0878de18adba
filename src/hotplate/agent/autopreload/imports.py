"""Runs the imports that a function's file begins with, without the function."""

from __future__ import annotations

import gc
import os
import sys
import time

from .fork_safety import capture_state, check_unchanged

Import = tuple[str, list[str]]
"""A module, and the names that are taken from it."""


def set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)
    if "TZ" in variables:
        time.tzset()


def run_import(module: str, names: list[str]) -> None:
    imported = __import__(module, fromlist=names)
    for name in names:
        if name != "*":
            getattr(imported, name)


def import_ahead(imports: list[Import], variables: dict[str, str]) -> None:
    """Runs the imports in a zygote. They passed a probe, but may differ, so they are checked."""
    set_variables(variables)
    before = capture_state()
    for module, names in imports:
        run_import(module, names)
    check_unchanged(before)
    gc.freeze()


def reseed() -> None:
    """Reseeds random generators, so that forks do not share their numbers."""
    for name in ("random", "numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()
    if module := sys.modules.get("multiprocessing.process"):
        module.current_process().authkey = os.urandom(32)
