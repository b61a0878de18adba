"""Says in the log, once for each function, where `load_once` would help or cannot be had."""

import logging

from hotplate.engine.backend import BaseBackend
from hotplate.model.function import Function
from hotplate.model.units import format_duration
from hotplate.scheduler.state import Sandbox

log = logging.getLogger(__name__)

SLOW_LOAD = 0.5
"""The seconds that a load has to take for `load_once` to be suggested."""


class ForkAdvice:
    def __init__(self, backend: BaseBackend, memory_budget: float) -> None:
        self._backend = backend
        self._memory_budget = memory_budget
        self._warned: set[str] = set()
        self._advised: set[str] = set()

    def defined(self, function: Function) -> None:
        if not function.is_loaded_once or function.name in self._warned:
            return
        if not self._backend.abilities.fork:
            cause = f"the {self._backend.name} backend cannot fork"
        elif 2 * function.memory > self._memory_budget:
            cause = "the memory budget has no room for a parent beside a sandbox"
        else:
            return
        self._warned.add(function.name)
        log.warning("%s: load_once has no effect, since %s", function.name, cause)

    def loaded(self, sandbox: Sandbox) -> None:
        function, seconds = sandbox.function, sandbox.ready_at - sandbox.loading_at
        if seconds < SLOW_LOAD or function is None or function.name in self._advised:
            return
        if function.load_once is None and function.can_load_once and self._backend.abilities.fork:
            self._advised.add(function.name)
            log.info(
                "%s took %s to load. With `load_once: true`, new sandboxes are forks of one that "
                "has loaded already",
                function.name,
                format_duration(round(seconds, 1)),
            )

    def forget(self, name: str) -> None:
        self._warned.discard(name)
        self._advised.discard(name)
