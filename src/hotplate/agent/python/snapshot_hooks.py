"""Runs the hooks that a function has registered with AWS's package `snapshot-restore-py`."""

from __future__ import annotations

import sys

_PACKAGE = "snapshot_restore_py"


def before_snapshot() -> None:
    if package := sys.modules.get(_PACKAGE):
        for hook, arguments, keywords in reversed(package.get_before_snapshot()):
            hook(*arguments, **keywords)


def after_restore() -> None:
    if package := sys.modules.get(_PACKAGE):
        for hook, arguments, keywords in package.get_after_restore():
            hook(*arguments, **keywords)
