"""The deployed functions of servers that share a database.

A change has two phases. Its server loads it, and then proposes it. Every other server that is
serving loads it beside the running revisions, and votes. Only if all agree is it committed, and
then each switches. A server that has missed a change catches up with the database afterwards.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from hotplate.aio.tasks import Tasks, finish, finish_in_thread
from hotplate.fronts.native.deployed import WAITING, DeployedFunctions, Say, say_nothing
from hotplate.fronts.native.upload_cache import UploadCache
from hotplate.fronts.native.version_pins import pin_versions
from hotplate.fronts.native.versions import serving
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function
from hotplate.model.own_variables import SECRET_KEYS
from hotplate.store.deploys import Change, Version
from hotplate.store.failures import DatabaseError, with_remedy
from hotplate.store.postgres import uploads
from hotplate.store.postgres.deploys import CHANGES, Refusal, SharedDeployStore
from hotplate.store.postgres.shared import SharedState

log = logging.getLogger(__name__)

_ASK_EVERY = 0.05
_SLOW_VOTE = 5.0
_LONGEST_SWITCH = 60.0
_WAITING = f"{WAITING}, or for the lease of a server that was making one to run out"


class _DroppedError(Exception):
    """The proposal that this server is loading will not be committed."""


@dataclass(eq=False)
class ReplicatedFunctions(DeployedFunctions):
    store: SharedDeployStore
    shared: SharedState
    shares_volumes: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        assert isinstance(self.uploads, UploadCache)
        self._cache, self._replicas = self.uploads, self.shared.replicas
        self._token = ""
        """That of the lock, while this server holds it."""
        self._applied = {"functions": -1, "keys": -1}
        self._caught_up_to = -1
        self._has_joined = False

    @property
    def is_current(self) -> bool:
        replicas = self._replicas
        return replicas.is_in_touch and self._caught_up_to >= replicas.generations["functions"]

    def with_unshared_volumes(self, functions: Iterable[Function]) -> list[str]:
        named = (f for f in functions if any(m.volume.is_named for m in f.environment.mounts))
        return [] if self.shares_volumes else [each.name for each in named]

    async def start(self) -> None:
        await self.restore()
        await self._prune(partials=True)

    async def join(self) -> None:
        if not self._has_joined:
            await self._replicas.begin_serving()
            async with self.served.lock:
                await self._catch_up()
            self._has_joined = True

    async def follow(self) -> None:
        tasks = Tasks()
        tasks.keep(self._keep_voting, "vote on changes")
        tasks.keep(partial(self._keep_applying, "functions"), "follow functions")
        tasks.keep(partial(self._keep_applying, "keys"), "follow keys")
        try:
            await tasks.join()
        finally:
            self._replicas.end_serving()
            await tasks.close()

    @contextlib.asynccontextmanager
    async def changing(self, say: Say = say_nothing) -> AsyncIterator[None]:
        # This lock first, since its holder may be waiting for a vote, which takes the other.
        lock = self._replicas.lock(CHANGES, partial(say, _WAITING))
        async with lock as self._token, super().changing(say):
            await self._catch_up()
            yield
        await self._until_applied("functions", say)

    async def check_secret_key(self) -> None:
        if keyring := self.secrets.keyring:
            sealed = await asyncio.to_thread(keyring.encrypt, "", "")
            await self._agree(Change(sealed=sealed), None, say_nothing)
        elif any(each.is_encrypted for each in self.secrets.stored.values()):
            message = f"secrets are kept encrypted, and this server has no {SECRET_KEYS}"
            raise CallError(Reason.CONFLICT, message)

    async def share_keys(self) -> None:
        await self._until_applied("keys", say_nothing)

    async def stage(self, received: IO[bytes]) -> str:
        await self.shared.files.transact(
            partial(self._cache.download_left_out, Path(received.name))
        )
        return await super().stage(received)

    async def fetch(self, versions: Iterable[Version]) -> None:
        for digest in {each.upload.digest for each in versions}:
            if not self._cache.has(digest):
                await self.shared.files.transact(partial(self._cache.download, digest))

    async def known_files(self, digests: Collection[str]) -> list[str]:
        return await self._replicas.transact(lambda sql: uploads.known(sql, digests))

    async def make(
        self, change: Change, functions: Sequence[Function], say: Say, staged: str | None = None
    ) -> Change:
        try:
            return await super().make(change, functions, say, staged)
        except BaseException:
            if staged and not self._replicas.failure:
                with contextlib.suppress(DatabaseError):
                    await finish(self.store.discard_upload(self._token, staged))
            raise

    # Proposing

    async def _agree(self, change: Change, staged: str | None, say: Say) -> None:
        if staged:
            await finish_in_thread(self._cache.commit, staged)
            await self.shared.files.transact(partial(self._cache.publish, staged))
        await self.store.propose(self._token, change)
        report_at = time.monotonic() + _SLOW_VOTE
        while names := await self._yet_to_vote():
            if time.monotonic() > report_at:
                report_at += 2 * _SLOW_VOTE
                say(f"waiting for {'; '.join(names)} to load it")
            await asyncio.sleep(_ASK_EVERY)

    async def _yet_to_vote(self) -> list[str]:
        """Names the servers that have not voted. Raises `CallError` if one has refused."""
        others, votes = await self._replicas.others(), await self.store.votes(self._token)
        if await self.store.decision(self._token) == "dropped":
            raise _lost_lock()
        for each in others:
            if refusal := votes.get(each.id):
                message = f"{refusal.message} (on the server {each.name})"
                raise CallError(refusal.reason, message, refusal.detail)
        return [each.name for each in others if each.id not in votes]

    async def _store(self, change: Change, staged: str | None) -> None:
        try:
            is_stored = await self.store.commit(self._token, change)
        except DatabaseError as error:
            doubt = "; if it had taken the change by then, every server will serve it"
            raise CallError(Reason.NOT_STORED, f"{error}{doubt * error.is_away}") from None
        if not is_stored:
            raise _lost_lock()

    async def _until_applied(self, topic: str, say: Say) -> None:
        try:
            late = "; ".join(await self._replicas.until_applied(topic, _LONGEST_SWITCH))
        except DatabaseError:  # the change is stored, so it has not failed
            late = "the other servers"
        if late:
            log.warning(warning := f"the change is stored, but {late} may not have it yet")
            say(f"warning: {warning}")

    # Following

    async def _keep_voting(self) -> None:
        while True:
            await self._replicas.next_renewal("votes")
            with contextlib.suppress(DatabaseError, _DroppedError):
                proposal = await self.store.open_proposal(self._replicas.id)
                if proposal and proposal[0] != self._token:
                    await (self._vote_on_key if proposal[1].sealed else self._vote)(*proposal)

    async def _vote_on_key(self, token: str, change: Change) -> None:
        opened = await asyncio.to_thread(self.secrets.keyring.decrypt, "", change.sealed)
        message = f"the secret is not stored, as {SECRET_KEYS} lacks the key that would encrypt it"
        refusal = None if opened else Refusal(Reason.CONFLICT, message, "")
        await self.store.vote(token, self._replicas.id, refusal)

    async def _vote(self, token: str, change: Change) -> None:
        async def agree() -> None:
            await self.store.vote(token, self._replicas.id, None)
            while (decision := await self.store.decision(token)) != "committed":
                if decision == "dropped":
                    raise _DroppedError
                await asyncio.sleep(_ASK_EVERY)

        async def is_committed(_: list[Function]) -> None:
            """The proposer has stored it."""

        async with self.served.lock:
            try:
                await self._catch_up()
                if await self.store.decision(token) == "open":
                    await self.fetch(change.versions)
                    functions = await finish_in_thread(self.reader.functions, change.versions)
                    await self._serve(change, functions, is_committed, agree)
            except CallError as error:
                refusal = Refusal(error.reason, error.message, error.detail)
                await self.store.vote(token, self._replicas.id, refusal)
            except OSError as error:
                refusal = Refusal(Reason.NOT_STORED, f"cannot keep it: {with_remedy(error)}", "")
                await self.store.vote(token, self._replicas.id, refusal)
            finally:
                await finish(self._prune())

    async def _keep_applying(self, topic: str) -> None:
        while True:
            if (generation := self._replicas.generations[topic]) != self._applied[topic]:
                with contextlib.suppress(DatabaseError):
                    await (self.secrets.refresh() if topic == "keys" else self._apply_functions())
                    self._applied[topic] = generation
                    self._replicas.set_applied(topic, generation)
            await self._replicas.next_renewal(topic)

    async def _catch_up(self) -> None:
        generation = self._replicas.generations["functions"]
        await super()._catch_up()
        self._caught_up_to = generation

    async def _apply_functions(self) -> None:
        async with self.served.lock:
            await self._catch_up()
            await self._prune()
        await self.served.settled()

    async def _prune(self, *, partials: bool = False) -> None:
        if not self._replicas.failure:
            with contextlib.suppress(DatabaseError):  # each server pins after each change
                versions = await self.store.versions()
                if all(map(self._is_read, serving(versions).values())):
                    await pin_versions(self.served, versions)
        if not self.alone.is_set():
            return
        in_use = {each.upload.digest for each in self._current.values()}
        try:
            await finish_in_thread(partial(self._cache.prune, in_use, in_use, partials=partials))
            await finish_in_thread(self._cache.keep_only, in_use)
        except OSError as error:
            log.warning("cannot remove %s: %s", error.filename, with_remedy(error))


def _lost_lock() -> CallError:
    message = "this server was out of touch with the database for too long; try again"
    return CallError(Reason.NOT_STORED, message)
