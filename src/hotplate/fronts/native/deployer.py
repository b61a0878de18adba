"""Decides what a deploy, a rollback, a restart or a deletion changes."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from msgspec import structs

from hotplate.aio.tasks import finish, finish_in_thread
from hotplate.engine.builds import NOT_CALLS
from hotplate.engine.observer import Observer
from hotplate.fronts.native.deployed import UNSHARED_VOLUMES, DeployedFunctions, Say, say_nothing
from hotplate.fronts.native.ownership import DeployRequest, Ownership, ways_out
from hotplate.fronts.native.upload_reader import by_deploy
from hotplate.fronts.native.versions import before_deploy, choose, numbering, serving
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Auth, Function
from hotplate.model.record import Output
from hotplate.project.load import Project
from hotplate.project.origin import origin_of
from hotplate.store.deploys import Change, DeployedProject, Upload, Version

log = logging.getLogger(__name__)


class BuildProgress(Observer):
    """Sends the output of builds and pulls to the one deploy that is under way."""

    say: Say | None = None

    def function_wrote(self, output: Output) -> None:
        if self.say and output.function.startswith(NOT_CALLS):
            self.say(output.text.removesuffix("\n"))


@dataclass(eq=False)
class Deployer:
    """Its methods raise `CallError`."""

    deployed: DeployedFunctions
    progress: BuildProgress
    served_folder: Path | None = None

    def __post_init__(self) -> None:
        self.served, self.store = self.deployed.served, self.deployed.store
        self._reader = self.deployed.reader

    async def versions(self, name: str | None = None) -> list[Version]:
        versions = await self.store.versions(name)
        if name and not versions:
            if name in self.served.own:
                message = f"{name} was not deployed: it comes from the folder that is being served"
                raise CallError(Reason.CONFLICT, message)
            raise CallError(Reason.NOT_FOUND, f"no function named {name!r} has been deployed")
        return versions

    async def deploy(self, received: IO[bytes], request: DeployRequest, say: Say) -> list[Version]:
        async with self.deployed.changing(say):
            upload = Upload(await self.deployed.stage(received), request.entry)
            known = await self.store.versions()
            ownership = Ownership(request, serving(known))
            project, owner = await finish_in_thread(self._read_new, upload, ownership)
            if owner.name and not (request.name or request.origin):
                say(f"warning: this deploy names no project, so it is taken to be {owner.name}")
            for warning in project.warnings:
                say(f"warning: {warning}")
            functions = self._with_free_routes(project, owner, say)
            versions = tuple(map(numbering(known, upload, owner), functions))
            return await self._make_current(Change(versions), functions, say, upload.digest)

    async def roll_back(self, name: str, to: str | None, say: Say) -> list[Version]:
        """To a number or a revision, or else to the version that the current one replaced."""
        async with self.deployed.changing(say):
            return await self._return_to([choose(await self.versions(name), to)], (), say)

    async def roll_back_deploy(self, name: str | None, say: Say) -> list[Version]:
        """Undoes the latest deploy, or the latest of the project or function of that name."""
        async with self.deployed.changing(say):
            targets, added = before_deploy(await self.store.versions(), name)
            versions = await self._return_to(targets, added, say)
        for each in added:
            say(f"{each} was new in that deploy, so it is withdrawn; its version is kept")
        return versions

    async def restart(self, name: str) -> None:
        """Replaces a function's sandboxes, once a new one has loaded."""
        async with self.deployed.changing():
            if name not in self.served.as_read:
                raise CallError(Reason.NOT_FOUND, f"there is no function named {name!r}")
            change = Change(restarts={name: self.served.restarts.get(name, 0) + 1})
            await self.deployed.make(change, [], say_nothing)
            log.info("%s is restarted", name)

    async def delete(self, name: str) -> None:
        """Calls that are waiting get the drain timeout to begin. Those that are running go on."""
        async with self.deployed.changing():
            await self.versions(name)
            await finish(self.deployed.delete(name))

    async def _return_to(
        self, targets: list[Version], leaving: Sequence[str], say: Say
    ) -> list[Version]:
        await self.deployed.fetch(targets)
        by_name, functions = {each.function: each for each in targets}, []
        for (upload, owner), members in by_deploy(targets).items():
            project = await finish_in_thread(self._reader.project, upload, owner)
            names = {each.function for each in members}
            routed = self._with_free_routes(project, owner, say_nothing, [*by_name, *leaving])
            functions += [each for each in routed if each.name in names]
        versions = tuple(
            structs.replace(by_name[each.name], is_current=True, has_route=each.route is not None)
            for each in functions
        )
        return await self._make_current(Change(versions, tuple(leaving)), functions, say)

    async def _make_current(
        self, change: Change, functions: Sequence[Function], say: Say, staged: str | None = None
    ) -> list[Version]:
        before = self.served.as_read
        for function in functions:
            if function.auth is Auth.NONE and before.get(function.name, function).auth != Auth.NONE:
                say(f"warning: {function.name} will no longer need an API key")
            for name in _other_volumes(before.get(function.name, function), function):
                say(
                    f"warning: {function.name} gets this project's own volume {name}. "
                    "The one that it had is kept, and none of its files are copied"
                )
        if names := self.deployed.with_unshared_volumes(functions):
            say(f"warning: {UNSHARED_VOLUMES}: {', '.join(names)}")
        say(f"loading {', '.join(function.name for function in functions)}")
        self.progress.say = say
        try:
            change = await self.deployed.make(change, functions, say, staged)
        finally:
            self.progress.say = None
        for each in change.versions:
            log.info("%s is deployed: version %d", each.function, each.number)
        for name in self.served.own.keys() & {function.name for function in functions}:
            say(f"{name} takes the place of the one in the served folder, until it is deleted")
        return list(change.versions)

    def _read_new(self, upload: Upload, ownership: Ownership) -> tuple[Project, DeployedProject]:
        """Reads a deploy, and refuses it if it would replace another project's function."""
        owner = ownership.project()
        project = self._reader.project(upload, owner)
        names = [function.name for function in project.functions]
        if not owner.name and (owner := ownership.inherited(names)).name:
            project = self._reader.project(upload, owner)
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
        self, project: Project, owner: DeployedProject, say: Say, leaving: Collection[str] = ()
    ) -> list[Function]:
        """A discovered app has not asked for `/`, so a named one does without if that is taken."""
        functions = {each.name: each for each in project.functions}
        app = functions.get(owner.app)
        replaced = {*functions, *leaving}
        others = (each for name, each in self.served.as_read.items() if name not in replaced)
        holder = next((each.name for each in others if each.route == "/"), None)
        if holder and app and _is_app(app, project, owner):
            taken = f"the route / belongs to {holder} already"
            if not owner.is_named:
                advice = "give this app a name with --name, and it is served at /fn/NAME"
                raise CallError(Reason.CONFLICT, f"{app.name}: {taken}; {advice}")
            say(f"warning: {taken}, so {app.name} is served only at /fn/{app.name}")
            functions[app.name] = replace(app, route=None)
        return list(functions.values())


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
