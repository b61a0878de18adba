"""Keeps the table of routes in step with the triggers."""

import logging
from collections.abc import Callable

from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.router.routes import Route, RouteTable

log = logging.getLogger(__name__)


class Triggers:
    def __init__(self, resources: ResourceCache, on_path_gone: Callable[[str], object]) -> None:
        self._on_path_gone = on_path_gone
        self.table = RouteTable()
        self.routes: dict[Key, Route] = {}
        self.refused: dict[Key, str] = {}
        self._resources = resources

    def update(self, changed: set[Key]) -> None:
        keys = sorted(key for key in changed if key.kind == schema.Trigger.kind)
        paths = {self.routes[key].pattern for key in keys if key in self.routes}
        for key in keys:
            self.routes.pop(key, None)
            self.refused.pop(key, None)
            if trigger := self._resources.get(schema.Trigger, key):
                self._add(trigger)
        if keys:
            self.table = RouteTable(self.routes.values())
            for path in paths - {each.pattern for each in self.routes.values()}:
                self._on_path_gone(path)

    def problem(self, key: Key) -> str | None:
        """Why the trigger is not served, or None if it is."""
        if (route := self.routes.get(key)) is None:
            return self.refused.get(key)
        if missing := [each for each in route.functions if each not in self._resources.items]:
            return f"there is no {missing[0]}"
        return None if route.methods else "it names no method"

    def _add(self, trigger: schema.Trigger) -> None:
        try:
            self.routes[trigger.key] = Route.of(trigger)
        except ValueError as error:
            self.refused[trigger.key] = str(error)
        if problem := self.problem(trigger.key):
            log.warning("the trigger %s is not served: %s", trigger.key.short, problem)
