"""The release history of an installation: a ConfigMap with an entry for each server.

An entry lapses as a lease does, so those that have not are of the servers that are ready. How warm
a function is can be seen from its pods, even if the servers before kept no history.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial

import msgspec

from hotplate.backends.kubernetes import names, status
from hotplate.backends.kubernetes.cluster import Cluster
from hotplate.clients.kubernetes.api import ApiError, Object, allowing
from hotplate.model.function import Function
from hotplate.model.pods import legal
from hotplate.model.release_history import History, HistoryStore, Record, Served

log = logging.getLogger(__name__)

_CONFIG_MAPS = "api/v1/configmaps"
_SINGLE_SERVER = "hotplate.dev/single-server"
"""The annotation by which the chart says that each server is stopped before the next starts."""
_RENEWED_WITHIN = 20.0
"""While the API server is away, entries lapse though their servers are ready."""


class _Entry(msgspec.Struct):
    until: float
    functions: dict[str, Served]


class ClusterHistory:
    def __init__(self, cluster: Cluster, pods: Mapping[str, Object], local: HistoryStore) -> None:
        """`pods` is the watch's live copy. `local` is for an account without the rights."""
        self._cluster, self._api, self._pods, self._local = cluster, cluster.api, pods, local
        self._name, self._own = f"{cluster.settings.installation}-served", cluster.settings.server
        self._seen: Object = {"metadata": {}}
        self._written: _Entry | None = None
        self._is_forbidden = False
        self._unread_at = -math.inf
        self._warned = ""

    async def read(self, functions: Collection[str], /) -> History:
        counts = self._warm_pods()
        warm = {name: counts[legal(name, 63)] for name in functions}
        try:
            if not self._is_forbidden:
                self._seen = await self._api.get(_CONFIG_MAPS, self._name) or {"metadata": {}}
        except ApiError as error:
            self._failed(error)
            self._unread_at = time.monotonic()
        if self._is_forbidden:
            has_others = bool(self._cluster.leases.other_servers(self._pods.values()))
            return History((await self._local.read(functions)).records, warm, has_others)
        entries, now = self._entries(), time.time()
        ready = [each for key, each in entries.items() if each.until > now and key != self._own]
        last = sorted(entries.values(), key=lambda each: each.until)[-1:]
        is_single = _SINGLE_SERVER in (self._seen["metadata"].get("annotations") or {})
        records = [each.functions for each in ready or last]
        is_certain = time.monotonic() > self._unread_at + _RENEWED_WITHIN
        is_only = is_certain and not ready and bool(last or is_single)
        return History(records, warm, bool(ready) or not is_certain, is_only)

    async def write(self, record: Record) -> None:
        if self._is_forbidden:
            return await self._local.write(record)
        now, term = time.time(), self._cluster.settings.hold_for
        # Warmth is read from the pods, and only resolved revisions are the same for all servers.
        shared = partial(msgspec.structs.replace, warm=0, spec="")
        functions = {name: shared(each) for name, each in record.items()}
        last = self._written
        if not last or last.functions != functions or last.until < now + term * 2 / 3:
            # By what was seen a while ago, so only those that had lapsed well before.
            gone = [key for key, each in self._entries().items() if each.until < now - term]
            await self._store(_Entry(now + term, functions), gone)
        return None

    async def leave(self) -> None:
        if self._written:
            await self._store(_Entry(time.time(), self._written.functions), ())

    def running(self, function: Function) -> int:
        key = names.revision_key(function)
        return sum(names.label(pod, names.REVISION_KEY) == key for pod in self._others_pods())

    def _others_pods(self) -> list[Object]:
        return [
            pod
            for pod in self._pods.values()
            if status.is_running(pod) and not names.is_leaving(pod)
            if self._cluster.leases.held_by_others(pod)
            or (names.label(pod, names.GROUP) and status.is_ready(pod))
        ]

    def _warm_pods(self) -> Counter[str | None]:
        """By function, the pods of the revision that has most, since a rollout has two sets."""
        by_revision = Counter(
            (names.label(pod, names.FUNCTION), names.label(pod, names.REVISION_KEY))
            for pod in self._others_pods()
        )
        return Counter({name: count for (name, _), count in reversed(by_revision.most_common())})

    def _entries(self) -> dict[str, _Entry]:
        entries = {}
        for key, text in (self._seen.get("data") or {}).items():
            try:
                entries[key] = msgspec.json.decode(text, type=_Entry)
            except msgspec.DecodeError as error:
                self._warn(f"its entry {key} cannot be read: {error}")
        return entries

    async def _store(self, entry: _Entry, remove: Collection[str]) -> None:
        own = {self._own: msgspec.json.encode(entry).decode()}
        try:
            with allowing(404):
                changes = {"data": dict.fromkeys(remove) | own}
                self._seen = await self._api.patch(_CONFIG_MAPS, self._name, changes)
                self._written = entry
                return
            owners = self._cluster.installation.as_owner
            metadata = {"name": self._name, "labels": self._cluster.labels}
            with allowing(409):  # the next write patches it
                made = {"metadata": metadata | {"ownerReferences": owners}, "data": own}
                self._seen, self._written = await self._api.create(_CONFIG_MAPS, made), entry
        except ApiError as error:
            self._failed(error)

    def _failed(self, error: ApiError) -> None:
        self._is_forbidden = error.status == 403 and not self._written
        self._warn(error.message)

    def _warn(self, problem: str) -> None:
        if problem != self._warned:
            self._warned = problem
            log.warning("the ConfigMap %s tells restarts from releases: %s", self._name, problem)
