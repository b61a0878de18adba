"""Which project a deploy is of, and whose functions it may replace.

A deploy that gives neither a name nor an origin is anonymous, as all were before there were
projects. Any deploy may replace an anonymous one's functions.
"""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from msgspec.structs import replace

from hotplate.model.errors import CallError, Reason
from hotplate.model.language import SUFFIXES
from hotplate.project.origin import Origin
from hotplate.project.readers import NAME
from hotplate.store.deploys import DeployedProject, Version

LONGEST_NAME = 63


@dataclass(frozen=True, slots=True)
class DeployRequest:
    """What a deploy says besides its files. Raises `CallError` if that is not valid."""

    entry: str = ""
    name: str | None = None
    origin: Origin = field(default_factory=Origin)
    replace: bool = False

    def __post_init__(self) -> None:
        entry, name = self.entry, self.name
        if PurePath(entry).name != entry or entry == ".." or "\0" in entry:
            raise CallError(Reason.BAD_REQUEST, "entry must be a file at the top of the folder")
        if name is not None and not (NAME.fullmatch(name) and len(name) <= LONGEST_NAME):
            raise CallError(
                Reason.BAD_REQUEST,
                f"{name!r} cannot be a name: use up to {LONGEST_NAME} lower-case letters, digits, "
                "- and _, and begin with a letter or a digit",
            )


@dataclass(frozen=True, slots=True)
class Ownership:
    """Decides on one deploy. Its methods raise `CallError`."""

    request: DeployRequest
    serving: Mapping[str, Version]

    def project(self) -> DeployedProject:
        """The project that the request names, or else the one from its origin, or a new one."""
        name, origin = self.request.name, self.request.origin
        if not name and not origin:
            return DeployedProject()
        known = [each.project for each in self.serving.values()]
        name = name or _choose([each for each in known if origin.matches(_origin(each))])
        new = DeployedProject(name, name) if name else DeployedProject(_default_name(origin))
        project = next((each for each in known if each.name == new.name), new)
        if not origin:
            return project
        return replace(project, repository=origin.repository, folder=origin.folder)

    def inherited(self, functions: Collection[str]) -> DeployedProject:
        """An anonymous deploy continues the project whose functions it has, unless it was named."""
        owners = (self.serving[name].project for name in functions if name in self.serving)
        unnamed = (each for each in owners if each.name and not each.is_named)
        return next(unnamed, DeployedProject())

    def check(self, project: DeployedProject, function: str, *, is_app: bool) -> None:
        """Refuses to replace another project's function, or one that is another script's."""
        if self.request.replace or not (current := self.serving.get(function)):
            return
        owner, entries = current.project, {current.upload.entry, self.request.entry}
        if owner.name and owner.name != project.name:
            source = f", which was deployed from {_origin(owner)}" if _origin(owner) else ""
            raise CallError(
                Reason.CONFLICT,
                f"{function} belongs to the project {owner.name}{source}. If this is that project, "
                f"deploy with `--name {owner.name}`. Otherwise {ways_out(function, is_app)}",
            )
        are_scripts = len(entries) == 2 and all(PurePath(e).suffix in SUFFIXES for e in entries)
        if is_app and are_scripts and owner.name and self.request.origin and not self.request.name:
            message = f"{function} was deployed from {current.upload.entry}"
            raise CallError(Reason.CONFLICT, f"{message}; {ways_out(function, is_app)}")


def ways_out(function: str, is_app: bool) -> str:
    rename = "give this app another name with --name" if is_app else "rename this function"
    return f"{rename}, or deploy with --replace to replace {function}"


def _origin(project: DeployedProject) -> Origin:
    return Origin(project.repository, project.folder)


def _choose(projects: list[DeployedProject]) -> str | None:
    """Of the projects from one origin, the one that a deploy with no name means."""
    names = sorted({p.name for p in projects if not p.is_named} or {p.name for p in projects})
    if len(names) > 1:
        message = f"this project is deployed as {' and '.join(names)}; say which with --name"
        raise CallError(Reason.CONFLICT, message)
    return names[0] if names else None


def _default_name(origin: Origin) -> str:
    """The hash keeps two folders called `backend` apart, and apart from `--name backend`."""
    words = re.findall(r"[a-z0-9]+", PurePath(str(origin)).name.lower()) or ["project"]
    digest = hashlib.sha256(str(origin).encode(errors="replace")).hexdigest()
    return f"{'-'.join(words)[:40]}-{digest[:8]}"
