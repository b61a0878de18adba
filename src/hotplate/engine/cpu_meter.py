"""Reads how much CPU the sandboxes of functions with a `target_cpu` use."""

import asyncio
import logging
from collections.abc import Mapping

from hotplate.engine.abilities import Metered
from hotplate.engine.driver import Driver, now
from hotplate.engine.supervisor import Supervisor
from hotplate.scheduler.state import Sandbox

log = logging.getLogger(__name__)


class CpuMeter:
    def __init__(self, driver: Driver, supervisors: Mapping[Sandbox, Supervisor]) -> None:
        self._driver = driver
        self._supervisors = supervisors
        self._last: dict[Sandbox, tuple[float, float]] = {}
        self.functions: set[str] = set()

    async def run(self, period: float) -> None:
        while True:
            await asyncio.sleep(period)
            readings: dict[Sandbox, tuple[float, float]] = {}
            await asyncio.gather(*(self._measure(name, readings) for name in self.functions))
            self._last = readings

    async def _measure(self, name: str, readings: dict[Sandbox, tuple[float, float]]) -> None:
        scheduler = self._driver.scheduler
        function_state = scheduler.state.functions.get(name)
        live = list(function_state.groups[None].live) if function_state else []
        # Together, because a container's engine can take a second over each.
        rates = await asyncio.gather(*(self._rate(sandbox, readings) for sandbox in live))
        # Load is still shifting to a sandbox that has only one reading.
        if rates and None not in rates:
            self._driver.apply(scheduler.cpu_measured(name, sum(filter(None, rates)), now()))

    async def _rate(
        self, sandbox: Sandbox, readings: dict[Sandbox, tuple[float, float]]
    ) -> float | None:
        supervisor = self._supervisors.get(sandbox)
        if not supervisor or not sandbox.ready_at or not isinstance(supervisor.instance, Metered):
            return None
        try:
            used, at = readings[sandbox] = await supervisor.instance.cpu_seconds(), now()
        except OSError as error:
            log.debug("no CPU reading for %s: %s", sandbox.id, error)
            return None
        last = self._last.get(sandbox)
        return max(used - last[0], 0) / (at - last[1]) if last else None
