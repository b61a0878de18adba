"""Requests to the Kubernetes API, within one namespace. Objects are plain JSON values."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

import aiohttp

from hotplate.aio.retry import retry
from hotplate.clients.errors import ServiceError
from hotplate.clients.kubernetes.access import Access, find_access
from hotplate.clients.replies import read_error_message, read_reply
from hotplate.model.backoff import Backoff
from hotplate.model.errors import SetupError

Object = dict[str, Any]
T = TypeVar("T")

PODS = "api/v1/pods"
SERVICES = "api/v1/services"
SECRETS = "api/v1/secrets"
SERVICE_ACCOUNTS = "api/v1/serviceaccounts"
DEPLOYMENTS = "apis/apps/v1/deployments"
POLICIES = "apis/networking.k8s.io/v1/networkpolicies"
AUTOSCALERS = "apis/autoscaling/v2/horizontalpodautoscalers"

WATCH_SECONDS = 30
"""How long one watch lasts. It is brief, since only an overrun shows a silent connection."""

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=15)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=WATCH_SECONDS + 15, connect=15)
_MAX_EVENT_SIZE = 4 * 1024 * 1024
_PAGE = 32
"""Objects in one reply. Each may take 1.5 MiB, and a page must stay within `LARGEST_REPLY`."""
_CONFLICT_BACKOFF = Backoff(0.01, 0.5)
_CONFLICT_TIMEOUT = 15.0
_MAX_THROTTLED, _MAX_RETRY_AFTER = 10, 3


class ApiError(ServiceError):
    """A request to the Kubernetes API has failed."""


class Conflict(ApiError):
    """A write was refused because the object exists already, or has changed since it was read."""


allowing = ApiError.allowing


async def retry_on_conflict(write: Callable[[], Awaitable[T]]) -> T:
    """Repeats a read and write while others get there first, as client-go's does."""
    # Outside the time limit, since the first try may wait long for something else, such as a pod.
    with contextlib.suppress(Conflict):
        return await write()
    return await retry(write, Conflict, _CONFLICT_BACKOFF, timeout=_CONFLICT_TIMEOUT)


class Api:
    """The API server's client. It raises `ApiError`. A kind is a path such as `PODS`."""

    def __init__(self, access: Access, variables: Mapping[str, str], namespace: str | None) -> None:
        self.namespace = namespace or access.namespace
        self.own_namespace = access.namespace
        self.url = access.url.rstrip("/")
        self._access = access
        self._variables = variables
        self._renewing = asyncio.Lock()
        self._session = aiohttp.ClientSession(read_bufsize=_MAX_EVENT_SIZE)

    @classmethod
    async def connect(cls, variables: Mapping[str, str], namespace: str | None) -> "Api":
        """A client of the cluster that the variables point to. Raises `SetupError`."""
        return cls(await find_access(variables), variables, namespace)

    async def close(self) -> None:
        await self._session.close()

    async def get(self, kind: str, name: str) -> Object | None:
        with allowing(404):
            return await self.call("GET", self.path(kind, name))
        return None

    async def pages(self, kind: str, **query: str) -> AsyncIterator[Object]:
        """A listing, in parts that share one resourceVersion."""
        query["limit"] = str(_PAGE)
        while True:
            yield (page := await self.call("GET", self.path(kind), None, **query))
            if not (rest := (page.get("metadata") or {}).get("continue")):
                return
            query["continue"] = rest

    async def items(self, kind: str, **query: str) -> list[Object]:
        return [item async for page in self.pages(kind, **query) for item in page["items"]]

    async def create(self, kind: str, body: Object) -> Object:
        """Creates an object. A misspelt field is an error, where by default it would be dropped."""
        return await self.call("POST", self.path(kind), body, fieldValidation="Strict")

    async def patch(self, kind: str, name: str, changes: Object) -> Object:
        """Applies a merge patch. It raises `Conflict` if that has a stale resourceVersion."""
        return await self.call("PATCH", self.path(kind, name), changes)

    async def delete(
        self, kind: str, of: Object, *, if_unchanged: bool, grace: int | None = None
    ) -> None:
        """Deletes an object. One that is gone already is no failure."""
        metadata = of["metadata"]
        keys = ("uid", "resourceVersion") if if_unchanged else ("uid",)
        preconditions = {key: metadata[key] for key in keys}
        options = {"preconditions": preconditions, "gracePeriodSeconds": grace}
        with allowing(404):
            await self.call("DELETE", self.path(kind, metadata["name"]), options)

    async def call(
        self, method: str, path: str, body: Object | None = None, **query: str
    ) -> Object:
        async with self._request(method, path, body, query) as response:
            if not isinstance(reply := json.loads(await read_reply(response)), dict):
                raise ValueError("its reply is not an object")
            return reply

    @contextlib.asynccontextmanager
    async def watch(self, kind: str, **query: str) -> AsyncIterator[AsyncIterator[Object]]:
        query |= {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        async with self._request("GET", self.path(kind), None, query) as response:
            yield (json.loads(line) async for line in response.content)

    def path(self, kind: str, name: str | None = None) -> str:
        group, _, plural = kind.rpartition("/")
        return f"{group}/namespaces/{self.namespace}/{plural}" + (f"/{name}" if name else "")

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Object | None, query: dict[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        may_renew, throttled = True, 0
        try:
            while True:
                access = self._access
                headers = [("Content-Type", kind), ("User-Agent", "hotplate")]
                if access.authorization:
                    headers.append(("Authorization", access.authorization))
                async with self._session.request(
                    method,
                    f"{self.url}/{path}",
                    params=query,
                    data=body and json.dumps(body),
                    headers=[*headers, *access.impersonation],
                    timeout=_WATCH_TIMEOUT if "watch" in query else _REQUEST_TIMEOUT,
                    ssl=access.ssl_context,
                    server_hostname=access.server_name,
                    proxy=access.proxy,
                    allow_redirects=False,
                ) as response:
                    if response.status == 401 and may_renew:
                        may_renew = False
                        await self._renew(access)
                    elif response.status == 429 and throttled < _MAX_THROTTLED:
                        # It has done nothing: it is busy, or a new kind's cache is not ready.
                        throttled += 1
                        await asyncio.sleep(_retry_after(response))
                    elif response.status >= 300:
                        error_type = Conflict if response.status == 409 else ApiError
                        message = await read_error_message(response)
                        raise error_type(response.status, f"Kubernetes: {message}")
                    else:
                        yield response
                        return
        except (aiohttp.ClientError, TimeoutError, ValueError, SetupError) as error:
            raise ApiError.unreachable(f"Kubernetes at {self.url}", error) from None

    async def _renew(self, expired: Access) -> None:
        """Logs in again, since a pod's tokens and those of a login plug-in both expire."""
        async with self._renewing:
            if self._access is expired:
                self._access = await find_access(self._variables)


def _retry_after(response: aiohttp.ClientResponse) -> int:
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds), _MAX_RETRY_AFTER) if seconds.isdecimal() else 1
