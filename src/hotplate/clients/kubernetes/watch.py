"""A live copy of some objects: it lists, watches, lists again after a 410, and reconnects."""

import asyncio
import logging
import time
from collections.abc import Callable

from hotplate.aio.supervision import keep_running
from hotplate.clients.kubernetes.api import Api, ApiError, Object, allowing
from hotplate.model.backoff import Backoff

log = logging.getLogger(__name__)

_BACKOFF = Backoff(0.25, 5.0)
_GONE = 410

OnChange = Callable[[Object | None, Object | None], None]
"""Is given an object as it was and as it is. One replaced under its name goes and then comes."""


class Watch:
    def __init__(self, api: Api, kind: str, selector: str, on_change: OnChange) -> None:
        self.items: dict[str, Object] = {}
        self.problem: ApiError | None = None
        """Why `items` may be out of date just now."""
        self._api, self._kind, self._selector = api, kind, selector
        self._plural = kind.rpartition("/")[2]
        self._on_change = on_change
        self._version: str | None = None
        self._tried = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def ready(self) -> None:
        """Starts the watch and waits for a listing. Raises `ApiError` while it is retrying."""
        if self._task is None:
            name = f"watch {self._plural}"
            self._task = asyncio.create_task(keep_running(self._run, name), name=name)
        await self._tried.wait()
        if self.problem:
            raise self.problem.copy()

    async def is_available(self) -> bool:
        """Like `ready`, but it stops trying for a kind that is unknown or forbidden."""
        with allowing(403, 404):
            await self.ready()
            return True
        await self.close()
        self._task = None
        self._tried.clear()
        return False

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            if not self._tried.is_set():
                self._failed(ApiError(None, f"the watch on {self._plural} was closed"))

    async def _run(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                await self._follow(self._version or await self._list())
            except ApiError as error:
                if error.status == _GONE:
                    self._version = None
                else:
                    self._failed(error)
            except Exception as error:
                self._version = None  # a change may have been missed
                cause = f"{type(error).__name__}: {error}"
                self._failed(ApiError(None, f"cannot read Kubernetes' {self._plural}: {cause}"))
                raise
            # Even a watch that ends cleanly may do so at once, each time.
            failures = 0 if time.monotonic() - began > _BACKOFF.longest else failures + 1
            await asyncio.sleep(_BACKOFF.delay(failures) if failures else 0)

    def _failed(self, error: ApiError) -> None:
        if self._tried.is_set() and not self.problem:
            log.warning("the watch on %s has stopped: %s", self._plural, error)
        self.problem = error
        self._tried.set()

    async def _list(self) -> str:
        """Lists the objects. Only a whole listing counts, as what it lacks is taken as deleted."""
        current, version = dict[str, Object](), ""
        async for page in self._api.pages(self._kind, labelSelector=self._selector):
            if not isinstance(page.get("items"), list):
                raise TypeError("the listing has no items")
            current |= {_checked(each)["metadata"]["name"]: each for each in page["items"]}
            version = str(page["metadata"]["resourceVersion"])
        for name in self.items.keys() | current.keys():
            self._update(name, current.get(name))
        self._version = version
        return version

    async def _follow(self, version: str) -> None:
        query = {"labelSelector": self._selector, "resourceVersion": version}
        async with self._api.watch(self._kind, **query) as events:
            self.problem = None
            self._tried.set()
            async for event in events:
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiError(item.get("code"), f"Kubernetes: {item.get('message')}")
                self._version = item["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    self._update(item["metadata"]["name"], _checked(item))
                if kind == "DELETED":  # after its last state, which may say why
                    self._update(item["metadata"]["name"], None)
                await asyncio.sleep(0)  # reading does not yield while events are buffered

    def _update(self, name: str, new: Object | None) -> None:
        old = self.items.get(name)
        if old and new and old["metadata"]["uid"] != new["metadata"]["uid"]:
            self._update(name, None)
            old = None
        if new:
            self.items[name] = new
        else:
            self.items.pop(name, None)
        if old != new:
            try:
                self._on_change(old, new)
            except Exception:
                log.exception("a change to %s could not be acted on", name)


def _checked(item: Object) -> Object:
    if not {"name", "uid"} <= item["metadata"].keys():
        raise TypeError("an object has no name or no uid")
    item["metadata"].pop("managedFields", None)  # half of its size
    return item
