"""What is known of images: by digest for good, and by tag for a while."""

import asyncio
import contextlib
import hashlib
import logging
import os
import time
from pathlib import Path

import msgspec

from hotplate.aio.single_flight import SingleFlight
from hotplate.artifacts.trees import atomic_write
from hotplate.clients.registry import Registries, RegistryDown
from hotplate.model.image import Image, Platform, Reference
from hotplate.model.units import KIB, MIB

log = logging.getLogger(__name__)

TAG_LIFETIME = 300.0

_MAX_IN_MEMORY = 1000
_MAX_ON_DISK = 64 * MIB
_BLOCK = 4 * KIB

Key = tuple[Reference, Platform]


class ImageCatalog:
    """A cache of registries' answers. They are also kept in `folder`, to outlast a restart."""

    def __init__(
        self, registries: Registries, folder: Path, lifetime: float = TAG_LIFETIME
    ) -> None:
        self.registries = registries
        self._folder = folder
        self._lifetime = lifetime
        self._images: SingleFlight[Key, tuple[Image, float]] = SingleFlight(_MAX_IN_MEMORY)
        self._tags: SingleFlight[Reference, list[str]] = SingleFlight(_MAX_IN_MEMORY)
        self._last_tags: dict[Reference, list[str]] = {}
        self._until_trim = 0
        """Bytes that may be written before the folder is measured again."""

    async def describe(self, reference: Reference, platform: Platform) -> Image:
        """The image that a reference stands for. Raises `RegistryError`."""
        if reference.digest:
            reference = reference.pinned(reference.digest)
        key = reference, platform
        known = self._images.done.get(key)
        if known and not reference.digest and time.monotonic() - known[1] >= self._lifetime:
            del self._images.done[key]
        return (await self._images.get(key, lambda: self._look_up(key)))[0]

    async def tags(self, repository: Reference) -> list[str]:
        """Lists tags, cached until `forget_tags` or through an outage. Raises `RegistryError`."""

        async def ask() -> list[str]:
            try:
                tags = await self.registries.tags(repository)
            except RegistryDown:
                if repository not in self._last_tags:
                    raise
                tags = self._last_tags[repository]
            self._last_tags.pop(repository, None)
            self._last_tags[repository] = tags
            if len(self._last_tags) > _MAX_IN_MEMORY:
                del self._last_tags[next(iter(self._last_tags))]
            return tags

        return await self._tags.get(repository, ask)

    def forget_tags(self) -> None:
        self._tags.done.clear()
        self._images.done.clear()  # a digest's is read from the folder again

    async def close(self) -> None:
        await self._images.close()
        await self._tags.close()

    async def _look_up(self, key: Key) -> tuple[Image, float]:
        (reference, platform), asked, last = key, time.monotonic(), self._read(key)
        if last and reference.digest:
            return last, asked
        try:
            image = await self.registries.describe(reference, platform, last)
        except RegistryDown as error:
            if last is None:
                raise
            log.warning("%s; keeping to the last digest of %s", error, reference)
            return last, asked
        for each in {reference, reference.pinned(image.digest)}:
            with contextlib.suppress(OSError), atomic_write(self._file((each, platform))) as file:
                self._until_trim -= _BLOCK + file.write(msgspec.json.encode(image))
        if self._until_trim < 0:
            self._until_trim = _MAX_ON_DISK // 16
            await asyncio.to_thread(self._trim)
        return image, asked

    def _trim(self) -> None:
        """Removes the answers that were used longest ago."""
        room = _MAX_ON_DISK
        with contextlib.suppress(OSError):  # another process may be doing the same
            files = [(file.stat(), file) for file in self._folder.glob("*.json")]
            for status, file in sorted(files, key=lambda each: -each[0].st_mtime):
                if (room := room - max(status.st_size, _BLOCK)) < 0:
                    file.unlink()

    def _read(self, key: Key) -> Image | None:
        with contextlib.suppress(OSError):
            os.utime(self._file(key))
        try:
            return msgspec.json.decode(self._file(key).read_bytes(), type=Image)
        except (OSError, ValueError):
            return None

    def _file(self, key: Key) -> Path:
        return self._folder / f"{hashlib.sha256(f'{key[0]} {key[1]}'.encode()).hexdigest()}.json"
