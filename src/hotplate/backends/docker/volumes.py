"""Volumes that many containers mount read-only: the bundle, and each set of packages.

They are filled through the API, so the daemon need not see this machine's files.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Hashable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import finish
from hotplate.artifacts.archives import pack
from hotplate.artifacts.bundle import AGENT, Bundles
from hotplate.artifacts.trees import atomic_write
from hotplate.backends.docker.api import DockerError
from hotplate.backends.docker.daemon import Daemon

Source = Callable[[], AbstractAsyncContextManager[Path]]
"""Gives the archive to fill a volume from."""

_Mount = dict[str, Any]

_FILLED_AT = "/.hotplate/volume"
_MAKE_BUNDLE = ["python3", "-I", "-S", "-B", "/agent/__main__.py", "bundling", "/tmp/bundle"]
_FILLED = "hotplate.filled"


class Volumes:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._api = daemon, daemon.api
        self._filled: SingleFlight[Hashable, str] = SingleFlight()
        self._unwanted: set[str] = set()

    async def mount(self, key: Hashable, target: str, image_id: str, source: Source) -> _Mount:
        """A volume's mount, filled if need be by way of any local image. Raises `CallError`."""
        name = await self._filled.get(key, lambda: self._fill(image_id, source))
        return self._mount(name, target, {}) | {"ReadOnly": True}

    @property
    def filled(self) -> Collection[Hashable]:
        return self._filled.done.keys()

    async def keep(self, wanted: Collection[Hashable]) -> None:
        for key in [key for key in self._filled.done if key not in wanted]:
            self._unwanted.add(self._filled.done.pop(key))
        await self.remove_unwanted()

    async def remove_unwanted(self) -> None:
        """Removes unwanted volumes. One that is still mounted is left for a later sweep."""
        while self._unwanted:
            await self._daemon.remove(self._unwanted.pop(), "volumes")

    async def verify(self, mounts: list[_Mount]) -> None:
        """Raises `DockerError` if a volume was pruned, in which case Docker made an empty one."""
        lost = set()
        for name in {each["Source"] for each in mounts}:
            if _FILLED not in (await self._api.call("GET", f"volumes/{name}"))["Labels"]:
                lost.add(name)
        if lost:
            filled = self._filled.done.items()
            self._filled.done = {key: name for key, name in filled if name not in lost}
            self._unwanted |= lost
            raise DockerError(404, f"the volume {min(lost)} was removed")

    async def make_bundle(self, bundles: Bundles, image_id: str) -> Path:
        """Makes the bundle from an image's Python, for where ours would not run, as on macOS."""
        archive = await asyncio.to_thread(bundles.path_for, image_id)
        if archive.exists():
            return archive
        host = {"NetworkMode": "none", "CapDrop": ["ALL"], "LogConfig": {"Type": "none"}}
        agent = await asyncio.to_thread(pack, archive.with_suffix(".agent"), {"agent": str(AGENT)})
        async with self._helper(image_id, Entrypoint=_MAKE_BUNDLE, HostConfig=host) as helper:
            with agent.open("rb") as file:
                agent.unlink()
                await self._api.upload(helper, "/", file)
            path = f"containers/{helper}"
            await self._api.call("POST", f"{path}/start")
            if (await self._api.call("POST", f"{path}/wait"))["StatusCode"]:
                raise DockerError(500, "cannot make the portable bundle from --python-image")
            async with self._api.stream("GET", f"{path}/archive", path="/tmp/bundle/.") as made:
                with atomic_write(archive) as file:
                    async for chunk in made.content.iter_any():
                        file.write(chunk)
        return archive

    async def close(self) -> None:
        await self._filled.close()

    @contextlib.asynccontextmanager
    async def _helper(self, image_id: str, **config: Any) -> AsyncIterator[str]:
        """A container to copy files through, which is not started."""
        name = self._daemon.new_name("helper")
        config = {"Image": image_id, "Entrypoint": ["none"], "Labels": self._daemon.labels} | config
        try:
            await finish(self._api.call("POST", "containers/create", config, name=name))
            yield name
        finally:
            self._daemon.remove(name)

    async def _fill(self, image_id: str, source: Source) -> str:
        async with source() as archive:
            name = self._daemon.new_name("volume")
            mount = self._mount(name, _FILLED_AT, {_FILLED: "yes"})
            host = {"Mounts": [mount], "NetworkMode": "none"}
            try:
                async with self._helper(image_id, HostConfig=host) as helper:
                    with archive.open("rb") as file:
                        await self._api.upload(helper, _FILLED_AT, file)
            except BaseException:
                self._daemon.in_use.discard(name)  # which makes it an orphan
                raise
        return name

    def _mount(self, name: str, target: str, labels: dict[str, str]) -> _Mount:
        options = {"Labels": self._daemon.labels | labels, "NoCopy": True}
        return {"Type": "volume", "Source": name, "Target": target, "VolumeOptions": options}
