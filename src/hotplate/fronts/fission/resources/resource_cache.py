"""The resources as they stand, whatever their source, and what in them is not acted on."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import TypeVar

from hotplate.fronts.fission.resources import schema, versions
from hotplate.fronts.fission.resources.schema import Key, Resource
from hotplate.model.errors import CallError, Reason

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Resource)

_MAX_NAMED = 3
_MAX_REMEMBERED = 1000
_MAX_PROVISIONAL = 10_000


class Unusable(CallError):
    """A resource from which no function can be made."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.LOAD_FAILED, message)


class Missing(Unusable):
    def __init__(self, key: Key) -> None:
        super().__init__(f"there is no {key}")
        self.key = key


class ResourceCache:
    def __init__(self) -> None:
        self.items: dict[Key, Resource] = {}
        """The resources, and a function for each version of a function."""
        self.deleted: deque[str] = deque(maxlen=_MAX_REMEMBERED)
        """The uids of the resources that were deleted last."""
        self.has_news = asyncio.Event()
        self._changed: set[Key] = set()
        self._provisional: dict[Key, asyncio.TimerHandle] = {}
        self._tagged: dict[Key, dict[Key, schema.Version | schema.Alias]] = {}
        """Each function's versions and aliases, by their keys as `NAME:TAG`."""
        self._unread: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._reported: set[str] = set()

    def put(self, key: Key, resource: Resource | None) -> None:
        if resource is None and key in self.items:
            self.deleted.append(self.items[key].metadata.uid)
        self._set(key, resource)

    def replace_all(self, resources: Mapping[Key, Resource]) -> None:
        derived = {key for each in self._tagged.values() for key in each}
        for key in (self.items.keys() - self._provisional.keys() - derived) | resources.keys():
            self.put(key, resources.get(key))

    def hear_of(self, resource: Resource, ttl: float) -> None:
        """Takes a resource from a router, whose view may be ahead of the source's or behind it.

        A resource that the source lacks is provisional, and expires `ttl` after its last mention.
        """
        key, theirs = resource.key, resource.metadata
        ours = self.items[key].metadata if key in self.items else None
        if ours and key not in self._provisional:
            if ours.uid == theirs.uid and ours.generation < theirs.generation:
                self.put(key, resource)
        elif theirs.uid not in self.deleted and (ours or len(self._provisional) < _MAX_PROVISIONAL):
            is_behind = ours and ours.uid == theirs.uid and ours.generation > theirs.generation
            self.put(key, self.items[key] if is_behind else resource)
            self._provisional[key] = asyncio.get_running_loop().call_later(ttl, self._expire, key)

    def _expire(self, key: Key) -> None:
        del self._provisional[key]
        self._set(key, None)

    def _set(self, key: Key, new: Resource | None) -> None:
        if timer := self._provisional.pop(key, None):
            timer.cancel()
        if (old := self.items.get(key)) == new:
            return
        if new:
            self.items[key] = new
        else:
            del self.items[key]
        self.touch(key)
        if isinstance(old, schema.Version | schema.Alias):
            self._tag(versions.tagged_key(old), None)
        if isinstance(new, schema.Version | schema.Alias):
            self._tag(versions.tagged_key(new), new)
        self._derive(key, self._tagged.get(key, ()))

    def _tag(self, key: Key, resource: schema.Version | schema.Alias | None) -> None:
        function = key.unversioned
        tagged = self._tagged.setdefault(function, {})
        if resource:
            tagged[key] = resource
        else:
            del tagged[key]
        if not tagged:
            del self._tagged[function]
        self._derive(function, [key, *(each for each in tagged if each.kind == schema.Alias.kind)])

    def _derive(self, function: Key, keys: Iterable[Key]) -> None:
        """Brings these versions and aliases of a function up to date."""
        live = self.get(schema.Function, function)
        for key in keys:
            version = self._tagged.get(function, {}).get(key)
            if key.kind == schema.Alias.kind:
                self.touch(key)
            elif live and isinstance(version, schema.Version):
                self._set(key, versions.as_function(live, version))
            else:
                self._set(key, None)

    def resolve(self, key: Key) -> dict[Key, int]:
        """The functions that a function's or an alias's key stands for, with their weights.

        Raises `Unusable`.
        """
        found = {key: 100}
        if key.kind == schema.Alias.kind:
            tagged = self._tagged.get(key.unversioned, {})
            if not isinstance(alias := tagged.get(key), schema.Alias):
                raise Missing(key)
            known = (each for each in tagged.values() if isinstance(each, schema.Version))
            try:
                shares = versions.shares(alias, known)
            except ValueError as error:
                raise Unusable(f"the {key} leads nowhere: {error}") from None
            name = alias.spec.function_name
            found = {
                Key(schema.Function.kind, key.namespace, f"{name}:{version}"): weight
                for version, weight in shares.items()
            }
        for each in found:
            if each not in self.items:
                raise Missing(each)
        return found

    def touch(self, key: Key) -> None:
        self._changed.add(key)
        self.has_news.set()

    def take_changes(self) -> set[Key]:
        self.has_news.clear()
        changed, self._changed = self._changed, set()
        return changed

    def get(self, kind: type[R], key: Key) -> R | None:
        found = self.items.get(key)
        return found if isinstance(found, kind) else None

    def note_unread(self, key: Key, fields: Iterable[str]) -> None:
        """Notes fields that are not acted on, to warn of once. An empty one stands for the kind."""
        for field in fields:
            if (what := f"{key.kind} {field}".strip()) not in self._reported:
                self._unread[what][key.short] = None

    def report_unread(self) -> None:
        for what, names in sorted(self._unread.items()):
            more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
            log.warning("not acted on: %s (%s%s)", what, ", ".join([*names][:_MAX_NAMED]), more)
        if len(self._reported) > _MAX_REMEMBERED:
            self._reported.clear()
        self._reported |= self._unread.keys()
        self._unread.clear()


class Lookup:
    """The cache as one resource sees it. It notes what was asked for, found or not."""

    def __init__(self, cache: ResourceCache, owner: Key) -> None:
        self.owner = owner
        self.asked: set[Key] = set()
        self.note_unread = cache.note_unread
        self._cache = cache

    def find(self, kind: type[R], name: str, namespace: str = "") -> R:
        """Finds a resource in the owner's namespace. Raises `Unusable`."""
        key = Key(kind.kind, namespace or self.owner.namespace, name)
        if key.namespace != self.owner.namespace:
            raise Unusable(f"the {key} is not in the function's namespace")
        self.asked.add(key)
        if (found := self._cache.get(kind, key)) is None:
            raise Missing(key)
        if found.problem:
            raise Unusable(f"the {key} is not valid: {found.problem}")
        return found
