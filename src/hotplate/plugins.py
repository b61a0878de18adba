"""Finds backends and fronts, the built-in ones too, by their packages' entry points.

A plugin is imported only when it is chosen, so a broken one harms no other command.
"""

import functools
import logging
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hotplate.model.errors import SetupError

log = logging.getLogger(__name__)

BACKENDS, FRONTS = "hotplate.backends", "hotplate.fronts"


def names(group: str) -> list[str]:
    """The built-in plugins' names, and then the others'. Raises `SetupError`."""
    return list(dict.fromkeys(each.name for each in _installed(group)))


@functools.cache
def load(group: str, name: str) -> Any:
    """Imports a plugin. A built-in one wins over another of its name. Raises `SetupError`."""
    kind = group.removeprefix("hotplate.").removesuffix("s")
    found = [each for each in _installed(group) if each.name == name]
    if not found:
        raise SetupError(f"there is no {kind} named {name!r}; there is {', '.join(names(group))}")
    package, *rivals = map(_package, found)
    if rivals and package != "hotplate":
        packages = " and ".join(sorted([package, *rivals]))
        raise SetupError(f"{packages} each have a {kind} named {name!r}; keep only one installed")
    for rival in rivals:
        log.warning("the %s %r of %s is ignored, since hotplate has that name", kind, name, rival)
    try:
        return found[0].load()
    except Exception as error:
        raise SetupError(f"cannot load the {kind} {name!r} of {package}: {error!r}") from error


@functools.cache
def _installed(group: str) -> list[EntryPoint]:
    found = sorted(entry_points(group=group), key=lambda each: _package(each) != "hotplate")
    if not found or _package(found[0]) != "hotplate":
        raise SetupError("hotplate's entry points are missing; install it again")
    return found


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
