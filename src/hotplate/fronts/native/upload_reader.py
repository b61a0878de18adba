"""Reads uploads into functions. Everything here blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from hotplate.fronts.native.uploads import UploadStore
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import Function
from hotplate.project.load import Project
from hotplate.project.upload import check_portable
from hotplate.store.deploys import DeployedProject, Upload, Version
from hotplate.store.failures import with_remedy

Deploy = tuple[Upload, DeployedProject]


@dataclass(frozen=True)
class UploadReader:
    """Its methods raise `CallError`."""

    uploads: UploadStore
    load: Callable[[Path, DeployedProject], Project]

    def stage(self, received: IO[bytes]) -> str:
        try:
            return self.uploads.stage(received)
        except ValueError as error:
            raise CallError(Reason.LOAD_FAILED, f"the upload cannot be unpacked: {error}") from None

    def project(self, upload: Upload, owner: DeployedProject) -> Project:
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

    def functions(self, versions: Iterable[Version]) -> list[Function]:
        """The functions as these versions have them."""
        found = []
        for deploy, members in by_deploy(versions).items():
            read = {each.name: each for each in self.project(*deploy).functions}
            if lost := [each.function for each in members if each.function not in read]:
                raise CallError(Reason.LOAD_FAILED, f"the upload no longer holds {lost[0]}")
            found += [as_deployed(read[each.function], each) for each in members]
        return found


def by_deploy(versions: Iterable[Version]) -> dict[Deploy, list[Version]]:
    grouped: dict[Deploy, list[Version]] = {}
    for version in versions:
        grouped.setdefault((version.upload, version.project), []).append(version)
    return grouped


def as_deployed(function: Function, version: Version) -> Function:
    return function if version.has_route else replace(function, route=None)
