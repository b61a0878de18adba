"""What is known of images: by digest for good, and by tag for a while."""

import contextlib
import hashlib
import logging
import time
from pathlib import Path

import msgspec

from hotplate.artifacts.trees import written_whole
from hotplate.clients.registry import Registries, RegistryDown
from hotplate.clients.single_flight import SingleFlight
from hotplate.model.image import Image, Platform, Reference

log = logging.getLogger(__name__)

TAG_LIFETIME = 300.0

Key = tuple[Reference, Platform]


class ImageCatalog:
    """Answers are also kept in `folder`, so that a restart does not need the registry."""

    def __init__(
        self, registries: Registries, folder: Path, lifetime: float = TAG_LIFETIME
    ) -> None:
        self.registries = registries
        self._folder = folder
        self._lifetime = lifetime
        self._answers: SingleFlight[Key, tuple[Image, float]] = SingleFlight()
        self._tags: SingleFlight[Reference, list[str]] = SingleFlight()
        self._last_tags: dict[Reference, list[str]] = {}

    async def describe(self, reference: Reference, platform: Platform) -> Image:
        """Raises `RegistryError`."""
        if reference.digest:
            reference = reference.pinned(reference.digest)
        key = reference, platform
        known = self._answers.done.get(key)
        if known and not reference.digest and time.monotonic() - known[1] >= self._lifetime:
            del self._answers.done[key]
        return (await self._answers.get(key, lambda: self._look_up(key)))[0]

    async def tags(self, repository: Reference) -> list[str]:
        """Kept until `forget_tags`, or longer if the registry is down. Raises `RegistryError`."""

        async def ask() -> list[str]:
            try:
                self._last_tags[repository] = await self.registries.tags(repository)
            except RegistryDown:
                if repository not in self._last_tags:
                    raise
            return self._last_tags[repository]

        return await self._tags.get(repository, ask)

    def forget_tags(self) -> None:
        self._tags.done.clear()
        self._answers.done = {
            key: each for key, each in self._answers.done.items() if key[0].digest
        }

    async def close(self) -> None:
        await self._answers.close()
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
            with contextlib.suppress(OSError), written_whole(self._file((each, platform))) as file:
                file.write(msgspec.json.encode(image))
        return image, asked

    def _read(self, key: Key) -> Image | None:
        try:
            return msgspec.json.decode(self._file(key).read_bytes(), type=Image)
        except (OSError, ValueError):
            return None

    def _file(self, key: Key) -> Path:
        return self._folder / f"{hashlib.sha256(f'{key[0]} {key[1]}'.encode()).hexdigest()}.json"
