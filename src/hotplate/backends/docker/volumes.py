"""Volumes: the bundle and each set of packages, which containers share, and writable folders.

They are prepared through the API, so the daemon need not see this machine's files.
"""

import asyncio
import contextlib
import posixpath
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import finish
from hotplate.artifacts.archives import pack, world_writable_folder
from hotplate.artifacts.bundle import AGENT, Bundles
from hotplate.artifacts.trees import atomic_write
from hotplate.backends.docker.api import DockerError
from hotplate.backends.docker.daemon import CONTAINER, Daemon
from hotplate.backends.docker.spec import with_labels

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
        return self._mount(name, target) | {"ReadOnly": True}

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
        # On a volume, since gVisor keeps what is written anywhere else to itself.
        on_disk = [{"Type": "volume", "Target": "/tmp"}]
        host = {"CapDrop": ["ALL"], "LogConfig": {"Type": "none"}, "Mounts": on_disk}
        agent = await asyncio.to_thread(pack, archive.with_suffix(".agent"), {"agent": str(AGENT)})
        async with _helper(self._daemon, image_id, host, _MAKE_BUNDLE) as helper:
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

    async def _fill(self, image_id: str, source: Source) -> str:
        async with source() as archive:
            name = self._daemon.new_name("volume")
            # Podman would leave out the labels of a volume that it made for a mount.
            wanted = {"Name": name, "Labels": self._daemon.labels | {_FILLED: "yes"}}
            host = {"Mounts": [self._mount(name, _FILLED_AT)]}
            try:
                await finish(self._api.call("POST", "volumes/create", wanted))
                async with _helper(self._daemon, image_id, host) as helper:
                    with archive.open("rb") as file:
                        await self._api.upload(helper, _FILLED_AT, file)
            except BaseException:
                self._daemon.in_use.discard(name)  # which makes it an orphan
                raise
        return name

    def _mount(self, name: str, target: str) -> _Mount:
        options = {"Labels": self._daemon.labels, "NoCopy": True}
        return {"Type": "volume", "Source": name, "Target": target, "VolumeOptions": options}


async def make_writable(daemon: Daemon, container: str, folder: str) -> None:
    """Lets anyone write to a new container's volume, which is root's unless the image has it."""
    api = daemon.api
    await api.upload(container, folder, world_writable_folder())
    if await api.mode_of(container, folder) == 0o777:
        return
    # Docker 29.7 passes over an entry for the very folder that it unpacks in, and no Docker unpacks
    # in the folder above if that is read-only. So it takes a container that is not.
    described = await api.call("GET", f"containers/{container}/json")
    name = next(each["Name"] for each in described["Mounts"] if each["Destination"] == folder)
    mount = {"Type": "volume", "Source": name, "Target": _FILLED_AT}
    above, own = posixpath.split(_FILLED_AT)
    async with _helper(daemon, described["Image"], {"Mounts": [mount]}) as helper:
        await api.upload(helper, above, world_writable_folder(own))


@contextlib.asynccontextmanager
async def _helper(
    daemon: Daemon, image_id: str, host: dict[str, Any], command: Sequence[str] = ("none",)
) -> AsyncIterator[str]:
    """A container to copy files through, which is not started."""
    name = daemon.new_name("helper")
    config = {
        "Image": image_id,
        "Entrypoint": command,
        "HostConfig": host | {"NetworkMode": "none"},
    }
    config = with_labels(config, daemon.labels, {CONTAINER: name}, ())
    try:
        await finish(daemon.api.call("POST", "containers/create", config, name=name))
        yield name
    finally:
        daemon.remove(name)
