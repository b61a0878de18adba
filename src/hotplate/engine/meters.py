"""Takes the readings that the scheduler goes by: CPU use, free descriptors and free memory."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hotplate import descriptors
from hotplate.aio.tasks import within
from hotplate.engine.abilities import Metered
from hotplate.engine.driver import Driver, now
from hotplate.engine.supervisor import Supervisor
from hotplate.scheduler.state import Sandbox

log = logging.getLogger(__name__)

_LEAST_PERIOD = 0.05

_Readings = dict[Sandbox, tuple[float, float]]
"""Each sandbox's CPU seconds, and when they were read."""


@dataclass(eq=False)
class Meters:
    _driver: Driver
    _supervisors: Mapping[Sandbox, Supervisor]
    _period: float
    cpu_targeted: set[str] = field(default_factory=set, init=False)
    """The functions that have a `target_cpu`."""
    _last: _Readings = field(default_factory=dict, init=False)

    async def watch_memory(self, is_short: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(self._period)
            self._driver.apply(self._driver.scheduler.memory_measured(now(), short=is_short()))

    async def watch_descriptors(self) -> None:
        shortage = asyncio.Event()
        with descriptors.on_shortage(shortage.set):
            while True:
                await asyncio.sleep(_LEAST_PERIOD)
                await within(self._period, shortage.wait())
                shortage.clear()
                await self.measure_descriptors()

    async def measure_descriptors(self) -> None:
        running = sum(each.instance is not None for each in self._supervisors.values())
        most = await asyncio.to_thread(descriptors.most_sandboxes, running)
        self._driver.apply(self._driver.scheduler.limit_sandboxes(most, now()))

    async def watch_cpu(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            readings: _Readings = {}
            await asyncio.gather(*(self._measure_cpu(name, readings) for name in self.cpu_targeted))
            self._last = readings

    async def _measure_cpu(self, name: str, readings: _Readings) -> None:
        scheduler = self._driver.scheduler
        function_state = scheduler.state.functions.get(name)
        live = list(function_state.groups[None].live) if function_state else []
        # Together, because a container's engine can take a second over each.
        rates = await asyncio.gather(*(self._rate(sandbox, readings) for sandbox in live))
        # Load is still shifting to a sandbox that has only one reading.
        if rates and None not in rates:
            self._driver.apply(scheduler.cpu_measured(name, sum(filter(None, rates)), now()))

    async def _rate(self, sandbox: Sandbox, readings: _Readings) -> float | None:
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
