"""Warns of web servers that can be reached at their containers' addresses, past hotplate."""

import logging
from collections.abc import Collection
from typing import Any

from hotplate.backends.docker.daemon import DaemonInfo
from hotplate.backends.docker.facts import is_desktop, is_rootless
from hotplate.model.function import Function, WebServer
from hotplate.model.network import allowed

log = logging.getLogger(__name__)

_WARNING = (
    "%s: its server listens at its container's address, where %s can call it past hotplate and "
    "its API keys. Have it listen on 127.0.0.1%s"
)
_OR_A_GUARD = ", or give it `network: public` or `network: {allow: [...]}`"


class Exposure:
    def __init__(self) -> None:
        self._warned: set[str] = set()

    def warn(self, function: Function, info: DaemonInfo | None, *, can_guard: bool) -> None:
        """Warns once for each name. With no `info`, the engine is taken to be the usual kind."""
        if function.name in self._warned or not _is_exposed(function):
            return
        raw: dict[str, Any] = info.raw if info else {}
        # Their bridges are in a namespace or a virtual machine of the engine's own.
        callers = [] if is_rootless(raw) or is_desktop(raw) else ["programs on the engine's host"]
        callers += ["other containers"] if info and not info.separates else []
        if callers:
            self._warned.add(function.name)
            advice = _OR_A_GUARD if can_guard else ""
            log.warning(_WARNING, function.name, " and ".join(callers), advice)

    def keep(self, functions: Collection[Function]) -> None:
        """Forgets the rest, so that one that is exposed again is named again."""
        self._warned &= {each.name for each in functions if _is_exposed(each)}


def _is_exposed(function: Function) -> bool:
    """A front's runtime is left out: no user chose its port, and every action would be named."""
    is_own = isinstance(function.entry, WebServer) and not function.environment.server
    return is_own and not function.defect and allowed(function.network) is None
