"""Gets a set or a build that a state folder lacks from the project's bake or from the database.

If neither has it, what an earlier bake left in the state folder will do, as for a rollback. Only
then is it made, by one server while the others wait.
"""

import contextlib
import fcntl
import logging
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.bake import ADVICE, Bake, last_unpacked
from hotplate.artifacts.pins import Pin
from hotplate.artifacts.targets import Artifact
from hotplate.artifacts.tree_archives import pack_tree, unpack_tree
from hotplate.artifacts.trees import FolderLock, link_tree, scratch_folder
from hotplate.model.errors import CallError, Reason

log = logging.getLogger(__name__)

Say = Callable[[str], object]


class SharedArtifacts(Protocol):
    """What all the servers of an installation keep together. Its methods raise `CallError`."""

    def lock(self, name: str, on_wait: Callable[[], object]) -> AbstractAsyncContextManager[None]:
        """Keeps the other servers out."""

    async def get(self, name: str, target: Path, *, by_prefix: bool) -> bool:
        """Writes the archive to `target`, or says that there is none."""

    async def put(self, name: str, source: Path) -> bool:
        """False if there is one of that name already, which then stays."""

    async def touch(self, names: Collection[str]) -> set[str]:
        """Notes that these archives are in use, and returns those that are there."""

    async def remove(self, name: str) -> None: ...

    async def pin(self, pins: Collection[Pin], *, replace: bool) -> None:
        """Keeps what these versions use, for as long as the versions are kept."""

    async def expire(self) -> None: ...

    async def is_released(self, function: str, revision: str) -> bool: ...

    async def add_releases(self, releases: Collection[tuple[str, str]]) -> None:
        """Each is a function and a revision."""


@dataclass(eq=False)
class Supplier:
    """Fills one folder of a state folder. Its methods raise `CallError` and `OSError`."""

    folder: Path
    bake: Bake | None = None
    shared: SharedArtifacts | None = None
    on_use: Callable[[Artifact, Path], object] = field(default=lambda *_: None, kw_only=True)
    """Hears of each artifact that is used, and where it is."""
    _checked: set[Artifact] = field(default_factory=set, init=False)

    def path_of(self, artifact: Artifact) -> Path:
        """Where the artifact is, or is to be. What is baked beats what was installed before."""
        if self.bake and (entry := self.bake.find(artifact)):
            return self.folder / f"{artifact.digest}-{entry.local_key}"
        self._check_bake(artifact)
        if artifact.target.is_partial:
            found = (each for each in self.folder.glob(f"{artifact.name}*") if not each.suffix)
            with contextlib.suppress(OSError, ValueError):
                return max(found, key=os.path.getmtime)
        return self.folder / artifact.name

    @contextlib.asynccontextmanager
    async def obtaining(self, artifact: Artifact, say: Say) -> AsyncIterator[bool]:
        """Yields whether the artifact has yet to be made, and then is this server's to make."""
        if await finish_in_thread(self._is_here, artifact, say):
            yield False
        elif not self.shared:
            yield not await self._reuse(artifact, say)
        elif await self._fetch(artifact, say):
            yield False
        else:
            waiting = f"waiting for another server to make {artifact}"
            async with self.shared.lock(_shared_name(artifact), lambda: say(waiting)):
                yield not (await self._fetch(artifact, say) or await self._reuse(artifact, say))

    async def publish(self, artifact: Artifact, tree: Path) -> bool:
        """Gives the other servers what has been made, before anything here uses it.

        If one of them has been quicker, as when this one stalled and lost its lock, it fetches
        theirs and returns False.
        """
        if await self.upload(_shared_name(artifact), tree):
            return True
        return not await self._fetch(artifact, log.info)

    async def upload(self, name: str, tree: Path) -> bool:
        if not self.shared:
            return True
        with self.staging() as scratch:
            await finish_in_thread(pack_tree, tree, archive := scratch / "archive")
            return await self.shared.put(name, archive)

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """A scratch folder from which a tree can be moved into place, and which is not pruned."""
        self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        with (
            scratch_folder(self.folder, suffix=".partial") as scratch,
            FolderLock(scratch, fcntl.LOCK_SH),
        ):
            yield scratch

    def adopt(self, artifact: Artifact, former: str) -> None:
        """Takes over what an earlier hotplate made under another name, and may still be using."""
        if former and (self.folder / former).is_dir() and not self.path_of(artifact).exists():
            with self.staging() as scratch:
                link_tree(str(self.folder / former), str(scratch / "tree"))
                self.place(scratch / "tree", artifact.name)

    def place(self, tree: Path, name: str) -> None:
        target = self.folder / name
        try:
            tree.rename(target)
        except OSError:
            if not target.exists():  # or else another process has made the same
                raise

    def _is_here(self, artifact: Artifact, say: Say) -> bool:
        """Whether the folder has the artifact, once it has been unpacked if it is baked."""
        if self.bake and (entry := self.bake.find(artifact)):
            with _blaming_the_platform(), self.staging() as scratch:
                if self.bake.unpack(entry, scratch / "tree"):
                    self.place(scratch / "tree", f"{artifact.digest}-{entry.local_key}")
                    say(f"took {artifact} from the bake")
        return self.path_of(artifact).exists()

    async def _reuse(self, artifact: Artifact, say: Say) -> bool:
        """Takes an earlier bake's tree as if it had been made here, so that all servers get it."""
        if self.bake is not None and self.bake.lists(artifact):
            return False  # the revision stands for that bake, and not for an earlier one
        try:
            if not (earlier := await finish_in_thread(last_unpacked, self.folder, artifact)):
                return False
            with self.staging() as scratch, FolderLock(earlier, fcntl.LOCK_SH | fcntl.LOCK_NB):
                await finish_in_thread(link_tree, str(earlier), str(tree := scratch / "tree"))
                if await self.publish(artifact, tree):
                    self.place(tree, artifact.name)
                    say(f"took {artifact} from an earlier bake")
        except OSError:  # as when it has just been pruned
            return False
        return True

    def _check_bake(self, artifact: Artifact) -> None:
        """Warns, once, if the project's bake was meant to have the artifact."""
        if self.bake and artifact not in self._checked and (cause := self.bake.mismatch(artifact)):
            self._checked.add(artifact)
            log.warning("the bake is not used for %s: %s; %s", artifact, cause, ADVICE)

    async def _fetch(self, artifact: Artifact, say: Say) -> bool:
        assert self.shared is not None
        name, by_prefix = _shared_name(artifact), artifact.target.is_partial
        with _blaming_the_platform(), self.staging() as scratch:
            if not await self.shared.get(name, archive := scratch / "archive", by_prefix=by_prefix):
                return False
            try:
                await finish_in_thread(unpack_tree, archive, scratch / "tree")
            except ValueError as error:
                log.error("the database's copy of %s is dropped, since %s", artifact, error)
                await self.shared.remove(name)
                return False
            self.place(scratch / "tree", artifact.name)
        say(f"took {artifact} from the database")
        return True


def _shared_name(artifact: Artifact) -> str:
    return f"{artifact.kind}/{artifact.name}"


@contextlib.contextmanager
def _blaming_the_platform() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"the state folder cannot be written: {error.strerror or error}"
        raise CallError(Reason.START_FAILED, message) from None
