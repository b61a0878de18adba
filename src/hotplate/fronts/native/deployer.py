"""Deploying, rolling back and deleting. Each is on the disk before any caller sees it."""

import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

from msgspec import structs

from hotplate.aio.tasks import finish, finish_in_thread
from hotplate.engine.builds import NOT_CALLS
from hotplate.engine.observer import Observer
from hotplate.fronts.native.ownership import DeployRequest, Ownership, ways_out
from hotplate.fronts.native.served import ServedFunctions
from hotplate.fronts.native.single_replica import SingleReplica
from hotplate.fronts.native.uploads import UploadStore
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import Auth, Environment, Function, Handler
from hotplate.model.record import Output
from hotplate.project.load import Project
from hotplate.project.origin import origin_of
from hotplate.project.upload import check_portable
from hotplate.store.deploys import DeployedProject, DeployStore, Upload, Version
from hotplate.store.failures import with_remedy

log = logging.getLogger(__name__)

Say = Callable[[str], None]


class BuildProgress(Observer):
    """Sends the output of builds and pulls to the one deploy that is under way."""

    say: Say | None = None

    def function_wrote(self, output: Output) -> None:
        if self.say and output.function.startswith(NOT_CALLS):
            self.say(output.text.removesuffix("\n"))


@dataclass(eq=False)
class Deployer:
    """Changes the deployed functions. Its methods raise `CallError`."""

    served: ServedFunctions
    store: DeployStore
    uploads: UploadStore
    load: Callable[[Path, DeployedProject], Project]
    progress: BuildProgress
    single_replica: SingleReplica
    served_folder: Path | None = None
    incomplete_since: float | None = field(default=None, init=False)
    """When it was found that deployed functions may be missing, or cannot be read."""
    _dropped: set[str] = field(default_factory=set, init=False)
    """Uploads whose last versions have gone, until they are removed."""

    async def start(self) -> None:
        await self._prune(partials=True)
        await self._find_unlisted()
        await self.restore()

    async def restore(self) -> None:
        """Reads every deployed function again, with the secrets that it names."""
        serving = _serving(await self.store.versions())
        by_deploy: dict[tuple[Upload, DeployedProject], list[str]] = {}
        for name, version in serving.items():
            by_deploy.setdefault((version.upload, version.project), []).append(name)
        self.served.deployed = {
            each.name: each if serving[each.name].has_route else replace(each, route=None)
            for deploy, names in by_deploy.items()
            for each in await finish_in_thread(self._read_or_mark, *deploy, names)
        }

    async def versions(self, name: str | None = None) -> list[Version]:
        versions = await self.store.versions(name)
        if name and not versions:
            if name in self.served.own:
                message = f"{name} was not deployed: it comes from the folder that is being served"
                raise CallError(Reason.CONFLICT, message)
            raise CallError(Reason.NOT_FOUND, f"no function named {name!r} has been deployed")
        return versions

    async def deploy(self, received: IO[bytes], request: DeployRequest, say: Say) -> list[Version]:
        async with self._changing(say):
            upload = Upload(await finish_in_thread(self._stage, received), request.entry)
            known = await self.store.versions()
            ownership = Ownership(request, _serving(known))
            project, owner = await finish_in_thread(self._read_new, upload, ownership)
            if owner.name and not (request.name or request.origin):
                say(f"warning: this deploy names no project, so it is taken to be {owner.name}")
            for warning in project.warnings:
                say(f"warning: {warning}")
            functions = self._with_free_routes(project, owner, say)
            return await self._make_current(
                functions, _numbering(known, upload, owner), say, upload
            )

    async def roll_back(self, name: str, to: str | None, say: Say) -> list[Version]:
        """To a number or a revision, or else to the version that the current one replaced."""
        async with self._changing(say):
            target = _choose(await self.versions(name), to)

            def again(function: Function) -> Version:
                routed = function.route is not None
                revision = function.revision
                return structs.replace(target, revision=revision, is_current=True, has_route=routed)

            project = await finish_in_thread(self._read, target.upload, target.project)
            routed = self._with_free_routes(project, target.project, lambda _: None)
            functions = [each for each in routed if each.name == name]
            return await self._make_current(functions, again, say)

    async def delete(self, name: str, timeout: float) -> None:
        """Calls that are waiting get `timeout` to begin. Those that are running go on."""
        async with self.served.lock:
            await self.versions(name)
            await finish(self._delete(name, timeout))

    async def _delete(self, name: str, timeout: float) -> None:
        self._dropped |= await self.store.delete(name)
        log.info("%s is deleted", name)
        await self.served.withdraw(name, timeout)
        await self._prune()

    async def _make_current(
        self,
        functions: Sequence[Function],
        version_of: Callable[[Function], Version],
        say: Say,
        staged: Upload | None = None,
    ) -> list[Version]:
        versions: list[Version] = []

        async def commit(resolved: list[Function]) -> None:
            self.single_replica.need("deploys")  # another server may have come since it began
            versions.extend(map(version_of, resolved))
            if staged:
                await finish_in_thread(self.uploads.commit, staged.digest)
            self._dropped |= await self.store.make_current(versions)
            for each in versions:
                log.info("%s is deployed: version %d", each.function, each.number)

        before = self.served.as_read
        for function in functions:
            if function.auth is Auth.NONE and before.get(function.name, function).auth != Auth.NONE:
                say(f"warning: {function.name} will no longer need an API key")
            for name in _other_volumes(before.get(function.name, function), function):
                say(
                    f"warning: {function.name} gets this project's own volume {name}. "
                    "The one that it had is kept, and none of its files are copied"
                )
        say(f"loading {', '.join(function.name for function in functions)}")
        self.progress.say = say
        try:
            await self.served.deploy(functions, commit)
        finally:
            self.progress.say = None
        for name in self.served.own.keys() & {function.name for function in functions}:
            say(f"{name} takes the place of the one in the served folder, until it is deleted")
        return versions

    @contextlib.asynccontextmanager
    async def _changing(self, say: Say) -> AsyncIterator[None]:
        if self.served.lock.locked():
            say("waiting for another change to finish")
        async with self.served.lock:
            try:
                yield
            finally:
                await finish(self._prune())

    def _stage(self, received: IO[bytes]) -> str:
        try:
            return self.uploads.stage(received)
        except ValueError as error:
            raise CallError(Reason.LOAD_FAILED, f"the upload cannot be unpacked: {error}") from None

    def _read_new(self, upload: Upload, ownership: Ownership) -> tuple[Project, DeployedProject]:
        """Reads a deploy, and refuses it if it would replace another project's function."""
        owner = ownership.project()
        project = self._read(upload, owner)
        names = [function.name for function in project.functions]
        if not owner.name and (owner := ownership.inherited(names)).name:
            project = self._read(upload, owner)
        for function in project.functions:
            is_app = _is_app(function, project, owner)
            ownership.check(owner, function.name, is_app=is_app)
            if function.name in self.served.own and function.name not in ownership.serving:
                self._check_served_folder(ownership.request, function.name, is_app)
            if function.environment.mounts and not owner.name:
                message = f"{function.name} has mounts, so its project needs a name: give --name"
                raise CallError(Reason.BAD_REQUEST, message)
        return project, owner

    def _check_served_folder(self, request: DeployRequest, function: str, is_app: bool) -> None:
        if request.replace or not (request.origin or request.name) or not self.served_folder:
            return
        if not request.origin.matches(origin_of(self.served_folder)):
            message = f"{function} comes from the folder that is being served"
            raise CallError(Reason.CONFLICT, f"{message}; {ways_out(function, is_app)}")

    def _with_free_routes(
        self, project: Project, owner: DeployedProject, say: Say
    ) -> list[Function]:
        """A discovered app has not asked for `/`, so a named one does without if that is taken."""
        functions = {each.name: each for each in project.functions}
        app = functions.get(owner.app)
        others = (each for name, each in self.served.as_read.items() if name not in functions)
        holder = next((each.name for each in others if each.route == "/"), None)
        if holder and app and _is_app(app, project, owner):
            taken = f"the route / belongs to {holder} already"
            if not owner.is_named:
                advice = "give this app a name with --name, and it is served at /fn/NAME"
                raise CallError(Reason.CONFLICT, f"{app.name}: {taken}; {advice}")
            say(f"warning: {taken}, so {app.name} is served only at /fn/{app.name}")
            functions[app.name] = replace(app, route=None)
        return list(functions.values())

    def _read(self, upload: Upload, owner: DeployedProject) -> Project:
        try:
            folder = self.uploads.unpacked(upload.digest)
        except ValueError as error:
            raise CallError(Reason.LOAD_FAILED, f"the upload cannot be unpacked: {error}") from None
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError)
            cause = "it is missing; deploy it again" if is_gone else with_remedy(error)
            message = f"the upload uploads/{upload.digest}.zip cannot be unpacked: {cause}"
            raise CallError(Reason.NOT_STORED, message) from None
        try:
            project = self.load(folder / upload.entry, owner)
            check_portable(project)
        except SetupError as error:
            message = str(error).replace(f"{folder}/", "").replace(str(folder), "the upload")
            raise CallError(Reason.LOAD_FAILED, message) from None
        return project

    def _read_or_mark(
        self, upload: Upload, owner: DeployedProject, names: Collection[str]
    ) -> list[Function]:
        """One that cannot be read stays as it is. If it never was, its callers hear why."""
        try:
            read = {function.name: function for function in self._read(upload, owner).functions}
            defect = CallError(Reason.LOAD_FAILED, "its upload no longer holds it")
        except CallError as error:
            log.error(
                "cannot read %s from %s.zip: %s; SIGHUP tries again. If that file is lost or "
                "damaged, put a backup of it back, or deploy again",
                *(", ".join(names), self.uploads.folder / upload.digest, error.message),
            )
            self.incomplete_since = time.time()
            read, defect = dict(self.served.deployed), error
        return [
            read.get(name)
            or Function(name, "", Handler(name), Environment("python"), defect=defect)
            for name in names
        ]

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
        versions = await self.store.versions()
        kept = {each.upload.digest for each in versions}
        serving = {each.upload.digest for each in versions if each.is_current}
        dropped, self._dropped = self._dropped - kept, set()
        try:
            await finish_in_thread(self.uploads.remove, dropped)
            await finish_in_thread(partial(self.uploads.prune, kept, serving, partials=partials))
        except OSError as error:  # the change before this has been made, and has not failed
            log.warning("cannot remove %s: %s", error.filename, with_remedy(error))


def _serving(versions: list[Version]) -> Mapping[str, Version]:
    return {each.function: each for each in versions if each.is_current}


def _other_volumes(old: Function, new: Function) -> list[str]:
    """The named volumes that a function goes on mounting, but that are another project's now."""
    had, has = (
        {each.volume.name: each.volume.project for each in function.environment.mounts}
        for function in (old, new)
    )
    return [name for name, project in has.items() if had.get(name, project) != project]


def _is_app(function: Function, project: Project, owner: DeployedProject) -> bool:
    """Whether a function is a web app that has its name from the deploy."""
    return project.discovered and function.name == owner.app and function.route == "/"


def _numbering(
    known: list[Version], upload: Upload, owner: DeployedProject
) -> Callable[[Function], Version]:
    newest = {each.function: each.number for each in reversed(known)}
    serving = _serving(known)

    def version_of(function: Function) -> Version:
        current, has_route = serving.get(function.name), function.route is not None
        if current and current.upload == upload and current.project.name in ("", owner.name):
            # The same again is no new version, or a rollback would change nothing.
            version = structs.replace(current, revision=function.revision)
        else:
            number, previous = newest.get(function.name, 0) + 1, current.number if current else 0
            version = Version(
                function.name, number, time.time(), function.revision, upload, previous
            )
        return structs.replace(version, project=owner, has_route=has_route)

    return version_of


def _choose(versions: list[Version], to: str | None) -> Version:
    current = next(each for each in versions if each.is_current)
    for each in versions:
        if (to or str(current.previous)) in (str(each.number), each.revision):
            return each
    wanted = f"version {to!r}" if to else f"version from before {current.number}"
    message = f"{current.function} has no {wanted}; `hotplate versions` lists them"
    raise CallError(Reason.NOT_FOUND, message)
