"""Gives the cron its schedules, once no other server could be firing them too."""

import asyncio
import logging
from collections.abc import Sequence

from hotplate.background.cron import Cron
from hotplate.fronts.native.single_replica import SingleReplica
from hotplate.model.errors import CallError, SetupError
from hotplate.model.function import Function

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1.0


def why_no_schedules(functions: Sequence[Function], replica: SingleReplica) -> str | None:
    """Why this server cannot keep the functions' schedules now, if they have any."""
    if names := [function.name for function in functions if function.schedule]:
        try:
            replica.need("schedules")
        except CallError as error:
            return f"{names[0]} has a schedule, but {error.message}"
    return None


def check_schedules(functions: Sequence[Function], replica: SingleReplica) -> None:
    """Raises `SetupError` if a function has a schedule that this server will never keep."""
    if replica.is_stateless and (problem := why_no_schedules(functions, replica)):
        raise SetupError(problem)


class Schedules:
    def __init__(self, cron: Cron, replica: SingleReplica) -> None:
        self._cron, self._replica = cron, replica
        self._waiting: Sequence[Function] = ()

    def follow(self, functions: Sequence[Function]) -> None:
        # A cron that is in use came first, and it is the other server that waits.
        problem = None if self._cron.is_in_use else why_no_schedules(functions, self._replica)
        if problem and self._replica.is_stateless:
            log.error("%s", problem)
        elif problem:
            if not self._waiting:
                log.warning("%s; schedules begin once it has gone", problem)
            self._waiting = functions
        else:
            if self._waiting:
                log.info("schedules no longer wait for another server")
            self._waiting = ()
            self._cron.follow(functions)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            if self._waiting:
                self.follow(self._waiting)
