"""Requests to the Docker Engine API."""

import base64
import contextlib
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import IO, Any

import aiohttp

from hotplate.backends.docker.endpoint import Endpoint
from hotplate.clients.errors import ServiceError
from hotplate.clients.replies import read_error_message, read_reply

OLDEST_VERSION = (1, 41)

_NEWEST_VERSION = (1, 47)
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60)
_STREAM_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_VERSION_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=5)


class DockerError(ServiceError):
    pass


class DockerApi:
    """The daemon's client. It raises `DockerError`, and sends query values as text or as JSON."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.address = endpoint.address
        self.is_podman = False
        """Known once the version has been negotiated."""
        self._session = endpoint.session()
        self._prefix = ""

    async def close(self) -> None:
        await self._session.close()

    async def negotiate_version(self) -> dict[str, Any]:
        """Chooses the API version, and returns the daemon's `/version` reply."""
        with self._errors():
            async with self._session.get("/version", timeout=_VERSION_TIMEOUT) as response:
                version: dict[str, Any] = json.loads(await read_reply(response))
            newest, oldest = (
                tuple(map(int, version.get(key, "0").split(".")))
                for key in ("ApiVersion", "MinAPIVersion")
            )
        if newest < OLDEST_VERSION or version.get("Os") != "linux":
            wanted = "Docker 20.10 or later, running Linux containers"
            raise DockerError(None, f"the engine at {self.address} is not {wanted}")
        self._prefix = "/v{}.{}".format(*max(oldest, min(newest, _NEWEST_VERSION)))
        parts = version.get("Components") or ()
        self.is_podman = any(each["Name"] == "Podman Engine" for each in parts)
        return version

    async def call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        async with self.stream(method, path, body, _REQUEST_TIMEOUT, **query) as response:
            return json.loads(await read_reply(response) or b"null")

    async def find(self, path: str) -> Any:
        """Gets the object at a path, or None if there is none."""
        with DockerError.allowing(404):
            return await self.call("GET", path)

    async def upload(self, container: str, folder: str, archive: IO[bytes]) -> None:
        async with self.stream("PUT", f"containers/{container}/archive", archive, path=folder):
            pass

    async def mode_of(self, container: str, folder: str) -> int:
        """The permission bits of a folder in a container."""
        path = f"containers/{container}/archive"
        async with self.stream("HEAD", path, None, _REQUEST_TIMEOUT, path=f"{folder}/.") as reply:
            described = base64.urlsafe_b64decode(reply.headers["X-Docker-Container-Path-Stat"])
            return int(json.loads(described)["mode"]) & 0o777

    async def update(self, container: str, limits: dict[str, int]) -> None:
        """Changes the limits of a running container, given as fields of its HostConfig."""
        if not self.is_podman:
            await self.call("POST", f"containers/{container}/update", limits)
            return
        # Podman 4 has this only in its own API, which takes the OCI's names.
        resources = {"memory": {"limit": limits["Memory"], "swap": limits["MemorySwap"]}}
        if "CpuQuota" in limits:
            resources["cpu"] = {"period": limits["CpuPeriod"], "quota": limits["CpuQuota"]}
        path = f"libpod/containers/{container}/update"
        async with self.stream("POST", path, resources, _REQUEST_TIMEOUT):
            pass  # its reply is not JSON

    async def kill(self, container: str, *, is_paused: bool) -> None:
        """Kills a container, unless it has ended."""
        if is_paused and self.is_podman:  # under cgroup v1 it would stay frozen, and not die
            with DockerError.allowing(404, 409, 500):
                await self.call("POST", f"containers/{container}/unpause")
        with DockerError.allowing(404, 409):
            await self.call("POST", f"containers/{container}/kill")

    async def lines(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **query: object
    ) -> AsyncIterator[dict[str, Any]]:
        async with self.stream(method, path, None, _STREAM_TIMEOUT, headers, **query) as response:
            async for line in response.content:
                if line.strip():
                    yield json.loads(line)

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        body: object = None,
        timeout: aiohttp.ClientTimeout = _STREAM_TIMEOUT,
        headers: Mapping[str, str] | None = None,
        /,
        **query: object,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        given = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in query.items()
        }
        content: dict[str, Any] = {"json" if isinstance(body, dict) else "data": body}
        url = f"{self._prefix}/{path}"
        with self._errors():
            async with self._session.request(
                method, url, params=given, headers=headers, timeout=timeout, **content
            ) as response:
                if response.status >= 400:
                    message = await read_error_message(response, plain=True)
                    raise DockerError(response.status, f"Docker: {message}")
                yield response

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise DockerError.unreachable(f"Docker at {self.address}", error) from None
