"""Tells the scheduler how many sandboxes there are descriptors for."""

import asyncio
from collections.abc import Mapping

from hotplate import descriptors
from hotplate.aio.tasks import within
from hotplate.engine.driver import Driver, now
from hotplate.engine.supervisor import Supervisor
from hotplate.scheduler.state import Sandbox

_LEAST_PERIOD = 0.05


class DescriptorMeter:
    def __init__(self, driver: Driver, supervisors: Mapping[Sandbox, Supervisor]) -> None:
        self._driver = driver
        self._supervisors = supervisors

    async def run(self, period: float) -> None:
        shortage = asyncio.Event()
        with descriptors.on_shortage(shortage.set):
            while True:
                await asyncio.sleep(_LEAST_PERIOD)
                await within(period, shortage.wait())
                shortage.clear()
                await self.measure()

    async def measure(self) -> None:
        running = sum(each.instance is not None for each in self._supervisors.values())
        most = await asyncio.to_thread(descriptors.most_sandboxes, running)
        self._driver.apply(self._driver.scheduler.limit_sandboxes(most, now()))
