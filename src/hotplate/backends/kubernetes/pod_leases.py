"""Leases on pods and Deployments: each server that uses one annotates it with an expiry time."""

import secrets
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from hotplate.clients.kubernetes.api import Object

PREFIX = "used-until.hotplate.dev/"


class PodLeases:
    def __init__(self, term: float, server: str = "") -> None:
        self._server = server
        self._unnamed = PREFIX + secrets.token_hex(4)
        self._own = self._named = self._unnamed + (f".{server}" if server else "")
        self._term = term

    def sign_off(self) -> None:
        """From now on our leases name no server: they keep objects for the next one, no more."""
        self._own = self._unnamed

    def new(self) -> dict[str, str]:
        until = datetime.fromtimestamp(time.time() + self._term, UTC)
        return {self._own: until.isoformat(timespec="milliseconds")}

    def renewal(self, item: Object) -> Object:
        """A patch that renews our lease on the object, and removes those that have lapsed."""
        lapsed = _leases(item).keys() - _live(item)
        return _patch(item, dict.fromkeys([*lapsed, self._named]) | self.new())

    def withdrawal(self, item: Object) -> Object:
        return _patch(item, dict.fromkeys((self._named, self._unnamed)))

    def held_by_others(self, item: Object) -> bool:
        return bool(_live(item) - {self._named, self._unnamed})

    def other_servers(self, items: Iterable[Object]) -> set[str]:
        """The servers that have leases on the objects, except this one and its earlier runs."""
        keys = (key.removeprefix(PREFIX) for item in items for key in _live(item))
        return {key.partition(".")[2] for key in keys} - {"", self._server}

    def is_held(self, item: Object) -> bool:
        return bool(_live(item))


def _patch(item: Object, annotations: Object) -> Object:
    # With its uid, since another object may have its name by now.
    return {"metadata": {"uid": item["metadata"]["uid"], "annotations": annotations}}


def _leases(item: Object) -> dict[str, str]:
    annotations = item["metadata"].get("annotations") or {}
    return {key: value for key, value in annotations.items() if key.startswith(PREFIX)}


def _live(item: Object) -> set[str]:
    return {key for key, until in _leases(item).items() if _is_future(until)}


def _is_future(until: str) -> bool:
    try:
        return datetime.fromisoformat(until).timestamp() > time.time()
    except ValueError:
        return False
