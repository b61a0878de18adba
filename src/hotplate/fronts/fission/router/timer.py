"""Calls functions for a folder's TimeTriggers. In a cluster, Fission's own timer does that."""

import asyncio
import contextlib
import logging
import time
from http import HTTPMethod

from yarl import URL

from hotplate.aio.tasks import Tasks
from hotplate.fronts.fission.gateway import FissionGateway, RoutedRequest
from hotplate.fronts.fission.resources import versions
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.resources.spec_folder import TimeTrigger
from hotplate.fronts.fission.router import cron
from hotplate.fronts.fission.router.requests import HOST, new_request_id
from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import Invocation
from hotplate.model.schedule import Schedule

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 15.0
"""Sleeps are short, because the wall clock may be set or the machine suspended."""


class Timer:
    """Makes each trigger's calls one at a time. Times missed during a call make one more call."""

    def __init__(self, resources: ResourceCache, gateway: FissionGateway) -> None:
        self._resources, self._gateway = resources, gateway
        self._tasks = Tasks()
        self._running: dict[Key, asyncio.Task[None]] = {}

    def changed(self, changed: set[Key]) -> None:
        for key in (each for each in changed if each.kind == TimeTrigger.kind):
            if task := self._running.pop(key, None):
                task.cancel()
            if trigger := self._resources.get(TimeTrigger, key):
                self._add(trigger)

    async def close(self) -> None:
        await self._tasks.close()

    def _add(self, trigger: TimeTrigger) -> None:
        try:
            schedule = cron.parse(trigger.spec.cron)
            HTTPMethod(trigger.spec.method.upper())
            if not trigger.spec.functionref.name:
                raise ValueError("its functionref needs a name")
        except ValueError as error:
            log.warning("the time trigger %s is not served: %s", trigger.key.short, error)
            return
        name = f"time trigger {trigger.key.short}"
        self._running[trigger.key] = self._tasks.keep(lambda: self._run(trigger, schedule), name)

    async def _run(self, trigger: TimeTrigger, schedule: Schedule | cron.Interval) -> None:
        due = schedule.after(time.time())
        while due is not None:
            await asyncio.sleep(min(due - time.time(), _LONGEST_SLEEP))
            if time.time() < due:
                continue
            due = schedule.after(time.time())
            # A change to the trigger leaves its call running.
            await asyncio.wait([self._tasks.spawn(self._fire(trigger), "call a function")])
        await asyncio.Event().wait()

    async def _fire(self, trigger: TimeTrigger) -> None:
        try:
            if (status := await self._call(trigger)) >= 400:
                log.warning("the time trigger %s got the status %d", trigger.key.short, status)
        except CallError as error:
            if error.reason is not Reason.SHUTTING_DOWN:
                log.warning("the time trigger %s failed: %s", trigger.key.short, error.message)

    async def _call(self, trigger: TimeTrigger) -> int:
        spec, key = trigger.spec, versions.key_of(trigger.key.namespace, trigger.spec.functionref)
        if (target := self._gateway.choose(key)) is None:
            raise CallError(Reason.NOT_FOUND, f"there is no {key}")
        url = URL(f"http://router/{spec.subpath.removeprefix('/')}")
        space = "" if key.namespace == "default" else f"{key.namespace}/"
        headers = [
            *target.headers,
            HOST,
            (b"X-Fission-Timer-Name", trigger.key.name.encode()),
            (
                b"X-Fission-Full-Url",
                f"/fission-function/{space}{key.name}{url.raw_path_qs}".encode(),
            ),
            (b"X-Fission-Request-ID", new_request_id().encode()),
        ]
        routed = RoutedRequest(target, url.raw_path, headers)
        if not target.engine.function(target.name):
            await self._gateway.find_missing(target.name, routed)
        method, query = spec.method.upper(), url.raw_query_string
        call = Invocation(target.name, b"", method, routed.path, query, headers, target.timeout)
        reply = await target.engine.invoke(call)
        if reply.stream:
            with contextlib.closing(reply.stream):
                async for _ in reply.stream:
                    pass
        return reply.status
