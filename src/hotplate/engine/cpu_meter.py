"""Reads how much CPU the sandboxes of functions with a `target_cpu` use."""

import asyncio
import logging
from collections.abc import Mapping

from hotplate.engine.backend import Metered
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
            for name in list(self.functions):
                await self._measure(name, readings)
            self._last = readings

    async def _measure(self, name: str, readings: dict[Sandbox, tuple[float, float]]) -> None:
        scheduler = self._driver.scheduler
        family = scheduler.fleet.families.get(name)
        rates = []
        live = list(family.groups[None].live) if family else []
        for sandbox in live:
            supervisor = self._supervisors.get(sandbox)
            if not supervisor or not sandbox.ready_at or not supervisor.started:
                continue
            if not isinstance(supervisor.instance, Metered):
                return
            try:
                used, at = readings[sandbox] = await supervisor.instance.cpu_seconds(), now()
            except OSError as error:
                log.debug("no CPU reading for %s: %s", sandbox.id, error)
                continue
            if last := self._last.get(sandbox):
                rates.append(max(used - last[0], 0) / (at - last[1]))
        # Load is still shifting to a sandbox that has only one reading.
        if rates and len(rates) == len(live):
            self._driver.apply(scheduler.cpu_measured(name, sum(rates), now()))
