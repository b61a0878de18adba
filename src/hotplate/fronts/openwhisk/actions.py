"""Action documents, and a cache of them by revision."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from hotplate.aio.single_flight import SingleFlight
from hotplate.fronts.openwhisk.message import KeyValue
from hotplate.fronts.openwhisk.metrics import WhiskMetrics
from hotplate.fronts.openwhisk.settings import Range
from hotplate.model.units import MIB

BLACKBOX = "blackbox"

_MOST_CACHED, _MOST_CACHED_CODE = 128, 256 * MIB
_RANGE_TEXTS = {
    "timeout": "duration {} milliseconds {} allowed threshold of {} milliseconds",
    "memory": "memory size {} MB {} allowed threshold of {} MB",
    "concurrency": "concurrency {} {} allowed threshold of {}",
    "logs": "log size {} MB {} allowed threshold of {} MB",
}


class ActionNotFound(Exception):
    """The store has no such action document, or lacks its attachment."""


class StoreUnavailable(Exception):
    """The store of actions or records cannot be reached, or has failed."""


class InvalidAction(Exception):
    """The document is not an action that can be run."""


class AttachmentStub(Struct, rename="camel"):
    attachment_name: str
    attachment_type: str = ""


class Exec(Struct, omit_defaults=True):
    kind: str
    code: str | AttachmentStub | None = None
    binary: bool | None = None
    main: str | None = None
    image: str | None = None


class ActionLimits(Struct, omit_defaults=True):
    timeout: int | None = None
    memory: int | None = None
    logs: int | None = None
    concurrency: int | None = None
    instances: int | None = None

    def filled(self) -> dict[str, int]:
        given = {name: getattr(self, name) for name in self.__struct_fields__}
        usual = {"timeout": 60_000, "memory": 256, "logs": 10, "concurrency": 1}
        return usual | {name: value for name, value in given.items() if value is not None}


class Document(Struct, rename={"revision": "_rev", "entity_type": "entityType"}):
    exec: Exec
    name: str
    version: str = "0.0.1"
    revision: str = ""
    entity_type: str | None = None
    limits: ActionLimits | None = None
    annotations: list[KeyValue] | None = None


class Action(Struct, frozen=True):
    id: str
    revision: str
    name: str
    version: str
    kind: str
    image: str | None
    main: str
    code: str | None
    """None for a Docker action whose image has the code."""
    binary: bool
    limits: dict[str, int]
    gets_api_key: bool

    @classmethod
    def of(cls, action_id: str, document: Document, code: str) -> "Action":
        """Raises `InvalidAction`."""
        given, limits = document.exec, (document.limits or ActionLimits()).filled()
        is_action = document.entity_type in (None, "action") and given.kind != "sequence"
        if not is_action or (given.kind == BLACKBOX and not given.image):
            raise InvalidAction
        provides = {each.key: each.value for each in document.annotations or ()}
        return cls(
            action_id,
            document.revision,
            document.name,
            document.version,
            given.kind,
            given.image if given.kind == BLACKBOX else None,
            given.main or "main",
            code if given.kind != BLACKBOX or code.strip() else None,
            bool(given.binary),
            limits,
            provides.get("provide-api-key", True) not in (False, "", None),
        )


def out_of_range(
    limits: Mapping[str, int], ranges: Mapping[str, Range], narrowing: Callable[[str], Any]
) -> str | None:
    """The error for the first limit that is out of range. `narrowing` gives the user's bounds."""
    for name, (least, most) in ranges.items():
        own_least, own_most = (narrowing(f"{end}Action{name.title()}") for end in ("min", "max"))
        most = min(most, own_most) if isinstance(own_most, int) else most
        least = max(least, own_least) if isinstance(own_least, int) else least
        if not least <= (value := limits[name]) <= most:
            how, bound = ("exceeds", most) if value > most else ("below", least)
            return _RANGE_TEXTS[name].format(value, how, bound)
    return None


class ActionSource(Protocol):
    async def action(self, action_id: str, revision: str | None) -> Action:
        """Raises `ActionNotFound`, `StoreUnavailable` and `InvalidAction`."""


class Actions:
    def __init__(self, source: ActionSource, metrics: WhiskMetrics) -> None:
        self._source, self._metrics = source, metrics
        self._cached: OrderedDict[tuple[str, str | None], Action] = OrderedDict()
        self._size = 0
        self._fetches: SingleFlight[tuple[str, str | None], Action] = SingleFlight()

    async def get(self, action_id: str, revision: str | None) -> Action:
        """That revision, or the newest if none is given or it is gone. Raises as `source` does."""
        key = action_id, revision
        if action := self._cached.get(key):
            self._metrics.count("database_cacheHit_counter")
            self._cached.move_to_end(key)
            return action
        self._metrics.count("database_cacheMiss_counter")
        action = await self._fetches.get(key, lambda: self._source.action(*key))
        self._fetches.done.pop(key, None)
        # A stand-in is kept as what it is, since it may be from a replica that has yet to hear of
        # the revision. Activations that wait then share one copy of its code.
        key = action_id, action.revision
        if kept := self._cached.get(key):
            return kept
        if action.revision:
            self._cached[key] = action
            self._size += len(action.code or "")
            while len(self._cached) > _MOST_CACHED or self._size > _MOST_CACHED_CODE:
                self._size -= len(self._cached.popitem(last=False)[1].code or "")
        return action

    async def close(self) -> None:
        await self._fetches.close()
