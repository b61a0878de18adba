"""Follows Fission's resources in one namespace of a cluster."""

import asyncio
import contextlib
from functools import partial

from hotplate.clients.kubernetes.api import (
    SECRETS,
    SERVICE_ACCOUNTS,
    Api,
    ApiError,
    Object,
    allowing,
)
from hotplate.clients.kubernetes.watch import Watch
from hotplate.documents.typed import Invalid
from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.resources.resource_cache import ResourceCache
from hotplate.fronts.fission.resources.schema import Key
from hotplate.model.errors import SetupError

_GROUP = "apis/fission.io/v1"
_UNSUPPORTED_KINDS = (
    *("CanaryConfig", "KubernetesWatchTrigger", "MessageQueueTrigger", "TimeTrigger"),
    "Workflow",
)
_BUILDER_FIELDS = ("spec.builder.", "spec.buildcmd")
"""In a cluster, Fission's own builder acts on these."""
_OPTIONAL_KINDS = [each.kind for each in schema.OPTIONAL_KINDS]


def path_of(kind: str) -> str:
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return {"Secret": SECRETS, "ConfigMap": "api/v1/configmaps"}.get(kind, f"{_GROUP}/{plural}")


class ClusterSource:
    def __init__(self, api: Api, cache: ResourceCache) -> None:
        self.api, self._cache = api, cache
        self._watches = {
            name: Watch(api, path_of(name), "", partial(self._changed, kind))
            for name, kind in schema.KINDS.items()
        }

    async def open(self) -> None:
        """Waits for the first listing of each kind. Raises `SetupError`."""
        try:
            await asyncio.gather(
                *(
                    watch.is_available() if kind in _OPTIONAL_KINDS else watch.ready()
                    for kind, watch in self._watches.items()
                )
            )
            await self.read_account()
        except ApiError as error:
            cause = "it lacks Fission's resource definitions" if error.status == 404 else error
            message = f"cannot follow the cluster: {cause}; or name a folder of specs"
            raise SetupError(message) from None
        await asyncio.gather(*map(self._note_unsupported, _UNSUPPORTED_KINDS))

    async def read_account(self) -> None:
        """Reads the account whose pull secrets OCI packages get, which we may not watch."""
        with allowing(403):
            item = await self.api.get(SERVICE_ACCOUNTS, schema.FETCHER_ACCOUNT)
            self._changed(schema.Account, {"metadata": {"name": schema.FETCHER_ACCOUNT}}, item)

    async def close(self) -> None:
        for watch in self._watches.values():
            await watch.close()

    def item(self, key: Key) -> Object | None:
        """A resource as the API server has it, with all its fields."""
        return self._watches[key.kind].items.get(key.name)

    async def _note_unsupported(self, kind: str) -> None:
        with contextlib.suppress(ApiError):  # the right to list them is optional
            async for page in self.api.pages(path_of(kind)):
                for each in page.get("items") or ():
                    key = Key(kind, self.api.namespace, each["metadata"]["name"])
                    self._cache.note_unread(key, [""])

    def _changed(self, kind: type[schema.Resource], old: Object | None, new: Object | None) -> None:
        namespace = self.api.namespace
        key = Key(kind.kind, namespace, (new or old or {})["metadata"]["name"])
        if new is None or "deletionTimestamp" in new["metadata"]:
            self._cache.put(key, None)
            self._cache.touch(key)  # one that was never in the cache may still await a finalizer
            return
        unread: list[str] = []
        try:
            resource = reading.read_resource(kind, new, namespace, unread)
        except (Invalid, RecursionError) as error:
            metadata = schema.Metadata(key.name, namespace, new["metadata"]["uid"])
            resource = kind(metadata, problem=str(error))
        self._cache.note_unread(key, [e for e in unread if not e.startswith(_BUILDER_FIELDS)])
        self._cache.put(key, resource)
