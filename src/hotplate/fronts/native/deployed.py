"""Keeps the deployed functions the same in the store, in the uploads and in the engine.

Each change is stored before any caller sees it.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

from msgspec import structs

from hotplate.aio.tasks import finish, finish_in_thread, within
from hotplate.fronts.native.served import Agree, Commit, ServedFunctions
from hotplate.fronts.native.single_replica import SingleReplica
from hotplate.fronts.native.upload_reader import Deploy, UploadReader, as_deployed, by_deploy
from hotplate.fronts.native.version_pins import pin_versions
from hotplate.fronts.native.versions import serving
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment, Function, Handler
from hotplate.store.deploys import Change, DeployStore, Version
from hotplate.store.failures import with_remedy
from hotplate.store.secrets import SecretStore

log = logging.getLogger(__name__)

Say = Callable[[str], None]

WAITING = "waiting for another change to finish"
UNSHARED_VOLUMES = "these mount named volumes, which servers do not share through the database"

_POLL_INTERVAL = 0.25


def say_nothing(_: str) -> None:
    pass


@dataclass(eq=False)
class DeployedFunctions:
    """For a server with no database. Its methods raise `CallError` and `StoreError`."""

    served: ServedFunctions
    store: DeployStore
    secrets: SecretStore
    reader: UploadReader
    single_replica: SingleReplica
    drain_timeout: float
    alone: asyncio.Event
    """Until it is set, a server that this one takes over from may be using the same folder."""

    def __post_init__(self) -> None:
        self.uploads = self.reader.uploads
        self.incomplete_since: float | None = None
        """When it was found that deployed functions may be missing, or cannot be read."""
        self._began_alone = self.alone.is_set()
        self._current: dict[str, Version] = {}
        """The versions that `served.deployed` was read from."""
        self._dropped: set[str] = set()
        """Uploads whose last versions have gone, until they are removed."""

    async def start(self) -> None:
        await self._prune(partials=True)
        await self._find_unlisted()
        await self.restore()

    async def restore(self) -> None:
        """Reads every deployed function again, with the secrets that it names."""
        self.served.restarts = await self.store.restarts()
        current = serving(versions := await self.store.versions())
        self.served.deployed = await self._read(current.values())
        self._current = dict(current)
        await pin_versions(self.served, versions)

    @property
    def is_current(self) -> bool:
        """Whether this server is sure that it has missed no change."""
        return True

    def with_unshared_volumes(self, functions: Iterable[Function]) -> list[str]:
        """Names the functions whose volumes differ from server to server."""
        return []

    async def join(self) -> None:
        """From now on, other servers' changes need this one's consent."""

    async def follow(self) -> None:
        """Applies other servers' changes, for as long as this one serves."""
        if self._began_alone:
            return
        seen = None
        while not self.alone.is_set():
            await self.secrets.refresh()
            stored = self.secrets.stored, await self.store.versions(), await self.store.restarts()
            if stored != seen:
                async with self.served.lock:
                    await self._catch_up()
            seen = stored
            await within(_POLL_INTERVAL, self.alone.wait())
        async with self.changing():
            await self._catch_up()

    @contextlib.asynccontextmanager
    async def changing(self, say: Say = say_nothing) -> AsyncIterator[None]:
        """Keeps other changes out, of functions and of secrets."""
        if self.served.lock.locked():
            say(WAITING)
        async with self.served.lock:
            try:
                yield
            finally:
                await finish(self._prune())

    async def check_secret_key(self) -> None:
        """Raises `CallError` if another server could not open a secret that this one stores."""

    async def share_keys(self) -> None:
        """Returns once every server goes by the API keys that are stored now."""

    async def stage(self, received: IO[bytes]) -> str:
        """Returns the digest of an upload, which is kept if `make` is given it."""
        return await finish_in_thread(self.reader.stage, received)

    async def fetch(self, versions: Iterable[Version]) -> None:
        """Sees that the versions' uploads are on this server's disk."""

    async def known_files(self, digests: Collection[str]) -> list[str]:
        """Those of these large files that a deploy need not send."""
        return await asyncio.to_thread(sorted, filter(self.uploads.large_files.find, set(digests)))

    async def make(
        self, change: Change, functions: Sequence[Function], say: Say, staged: str | None = None
    ) -> Change:
        """Loads a change's functions, and then stores and serves it. Returns it as it is stored."""

        async def commit(resolved: list[Function]) -> None:
            nonlocal change
            self.single_replica.need("deploys")  # another server may have come since it began
            revisions = {each.name: each.revision for each in resolved}
            versions = (structs.replace(v, revision=revisions[v.function]) for v in change.versions)
            change = structs.replace(change, versions=tuple(versions))
            await self._store(change, staged)

        await self._serve(change, functions, commit, partial(self._agree, change, staged, say))
        return change

    async def delete(self, name: str) -> None:
        await self._store(Change(deleted=(name,)), None)
        log.info("%s is deleted", name)
        await self._withdraw([name])

    async def _agree(self, change: Change, staged: str | None, say: Say) -> None:
        """Returns once the other servers have loaded the change too."""

    async def _store(self, change: Change, staged: str | None) -> None:
        if staged:
            await finish_in_thread(self.uploads.commit, staged)
        self._dropped |= await self.store.apply(change)

    async def _serve(
        self, change: Change, functions: Sequence[Function], commit: Commit, agree: Agree
    ) -> None:
        leaving: list[str] = []

        async def committing(resolved: list[Function]) -> None:
            await commit(resolved)
            self._current |= {each.function: each for each in change.versions}
            leaving.extend(change.withdrawn)

        try:
            if change.restarts:
                await self.served.restart(change.restarts, committing, agree)
            else:
                await self.served.deploy(functions, committing, agree, change.withdrawn)
        finally:
            await finish(self._withdraw(leaving))

    async def _withdraw(self, names: Iterable[str]) -> None:
        for name in names:
            self._current.pop(name, None)
            await self.served.withdraw(name, self.drain_timeout)

    async def _catch_up(self) -> None:
        """Begins to serve what the store holds now. The caller holds the lock."""
        await self.secrets.refresh()
        self.served.restarts = await self.store.restarts()
        current = serving(await self.store.versions())
        read = await self._read([each for each in current.values() if not self._is_read(each)])
        await self._withdraw(self._current.keys() - current.keys())
        self.served.deployed, self._current = {**self.served.deployed, **read}, dict(current)
        await self.served.update(time.monotonic())

    def _is_read(self, version: Version) -> bool:
        read = self._current.get(version.function)
        return read is not None and structs.replace(read, revision=version.revision) == version

    async def _read(self, versions: Collection[Version]) -> dict[str, Function]:
        await self.fetch(versions)
        return {
            each.name: each
            for deploy, members in by_deploy(versions).items()
            for each in await finish_in_thread(self._read_or_mark, deploy, members)
        }

    def _read_or_mark(self, deploy: Deploy, versions: list[Version]) -> list[Function]:
        """One that cannot be read stays as it is. If it never was, its callers hear why."""
        names = [each.function for each in versions]
        try:
            read = {function.name: function for function in self.reader.project(*deploy).functions}
            defect = CallError(Reason.LOAD_FAILED, "its upload no longer holds it")
        except CallError as error:
            log.error(
                "cannot read %s from %s.zip: %s; SIGHUP tries again. If that file is lost or "
                "damaged, put a backup of it back, or deploy again",
                *(", ".join(names), self.uploads.folder / deploy[0].digest, error.message),
            )
            self.incomplete_since = time.time()
            read, defect = dict(self.served.deployed), error
        for name in names - read.keys():
            read[name] = Function(name, "", Handler(name), Environment("python"), defect=defect)
        return [as_deployed(read[each.function], each) for each in versions]

    async def _find_unlisted(self) -> None:
        listed: dict[str, float] = {}
        for each in await self.store.versions():
            listed[each.upload.digest] = min(each.time, listed.get(each.upload.digest, math.inf))
        unlisted = await finish_in_thread(self.uploads.mark_unlisted, listed)
        self.incomplete_since = max(unlisted.values(), default=None)
        if count := len(unlisted.keys() - listed.keys()):
            log.warning(
                "%s does not list %d of the uploads in %s, so they are kept but not served. If it "
                "was lost or replaced, stop the server and put a backup of it back. Otherwise "
                "delete each .unlisted file there, with the zip and the folders of that name",
                *(self.store.path, count, self.uploads.folder),
            )

    async def _prune(self, *, partials: bool = False) -> None:
        await pin_versions(self.served, versions := await self.store.versions())
        if not self.alone.is_set():
            return
        kept = {each.upload.digest for each in versions}
        in_use = {each.upload.digest for each in versions if each.is_current}
        dropped, self._dropped = self._dropped - kept, set()
        try:
            await finish_in_thread(self.uploads.remove, dropped)
            await finish_in_thread(partial(self.uploads.prune, kept, in_use, partials=partials))
        except OSError as error:  # the change before this has been made, and has not failed
            log.warning("cannot remove %s: %s", error.filename, with_remedy(error))
