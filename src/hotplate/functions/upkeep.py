"""Keeps the database's sets, builds and releases in step with a state folder's."""

import asyncio
import fcntl
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.bake import is_baked
from hotplate.artifacts.pins import Pins
from hotplate.artifacts.supplier import SharedArtifacts, Supplier
from hotplate.artifacts.targets import Kind
from hotplate.artifacts.trees import FolderLock
from hotplate.functions.releases import Releases
from hotplate.model.errors import CallError

log = logging.getLogger(__name__)

_EVERY = 600.0
_RETRY_AFTER = 30.0


@dataclass(eq=False)
class Upkeep:
    shared: SharedArtifacts
    folders: Mapping[Kind, Path]
    pins: Pins
    releases: Releases

    async def run(self) -> None:
        """Nothing expires in the first round, since the server may not have fetched it all yet."""
        is_first = True
        while True:
            try:
                await self.share()
                if not is_first:
                    await self.shared.expire()
            except (CallError, OSError) as error:
                log.warning("cannot keep packages and builds in the database: %s", error)
                await asyncio.sleep(_RETRY_AFTER)
            else:
                is_first = False
                await asyncio.sleep(_EVERY)

    async def share(self) -> None:
        """Marks what the folder has as in use, and uploads what the database lacks.

        Raises `CallError` and `OSError`.
        """
        await self.shared.add_releases(await finish_in_thread(self.releases.all))
        trees = await finish_in_thread(self._trees)
        for name in trees.keys() - await self.shared.touch(trees):
            await self._upload(name, trees[name])
        await self.shared.pin(await finish_in_thread(self.pins.read), replace=False)

    def _trees(self) -> dict[str, Path]:
        return {
            f"{kind}/{path.name}": path
            for kind, folder in self.folders.items()
            for path in folder.glob("*")
            if not path.suffix and not is_baked(path.name)
        }

    async def _upload(self, name: str, tree: Path) -> None:
        try:
            with FolderLock(tree, fcntl.LOCK_SH | fcntl.LOCK_NB):
                await Supplier(tree.parent, shared=self.shared).upload(name, tree)
        except OSError as error:
            if tree.exists():  # or else it has just been pruned
                log.warning("cannot put %s in the database: %s", tree, error)
