"""Gets an interpreter ready for any function of its environment."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import site
import sys
from collections.abc import Iterable

from . import output, stand_in
from .warmup import warm_up


def preload(packages: str | None, modules: Iterable[str], *, own_packages: bool) -> None:
    """Imports `modules` and warms up. `own_packages` adds the interpreter's site-packages."""
    if packages:
        site.addsitedir(packages)
    if own_packages:
        site.main()
    else:
        site.setquit()
    output.install()
    stand_in.install()
    faulthandler.enable(2)
    for name in modules:
        if name.startswith("/"):
            _import_file(name)
        else:
            importlib.import_module(name)
    warm_up()
    # The collector would otherwise write to every object, and so copy its page, in every fork.
    gc.freeze()


def _import_file(path: str) -> None:
    folder, name = os.path.split(path)
    sys.path.append(folder)
    importlib.import_module(name.removesuffix(".py"))
    sys.path.remove(folder)
