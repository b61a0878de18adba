"""Chooses the files of a project that are sent to a server that cannot see its folder."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from hotplate.artifacts.source import BAKE_FOLDER, SourceFile, list_files
from hotplate.model.errors import SetupError
from hotplate.model.function import Code
from hotplate.model.limits import Limits
from hotplate.project.env_files import ON_A_SERVER
from hotplate.project.layout import Layout
from hotplate.project.load import LoadContext, Project, load_project

log = logging.getLogger(__name__)


def files_to_send(
    path: Path, private: Sequence[Path], limits: Limits, warn: Callable[[str], object] = log.warning
) -> list[SourceFile]:
    """A project's source and all else that loading reads, but no secret. Raises `SetupError`."""
    read: set[str] = set()

    def record(files: Sequence[SourceFile]) -> Code:
        read.update(file.path for file in files)
        return Code("", "")

    project = load_project(path, LoadContext(record, private=private, limits=limits))
    check_portable(project)
    for unread in project.unread_env_files:
        warn(f"{unread} is not sent, so its variables are not set; {ON_A_SERVER}")
    if (project.folder / BAKE_FOLDER).is_dir():
        warn(f"{BAKE_FOLDER} is not sent: a server installs a deployed project's packages itself")
    layout, folder = Layout.of(path), project.folder.resolve()
    try:
        copies = (project.folder / file.name for file in project.env_files)
        hidden = [*private, *project.secret_files, *copies]
        # What a mount covers is sent only if another function has read it.
        hidden += (
            project.folder / project.settings[function.name].get("source", "") / mount.path
            for function in project.functions
            for mount in function.environment.mounts
            if mount.path[0] != "/"
        )
        listed = list_files(layout.default_source(), hidden, limits)
        files = {file.name: file for file in listed}
        for each in map(Path, map(os.path.realpath, read)):
            if each.is_relative_to(folder):  # an ignored folder of wheels, say
                name = str(each.relative_to(folder))
                files.setdefault(name, SourceFile(name, str(each), each.stat().st_size))
        if config := layout.config:
            files[config.name] = SourceFile.of(config)
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
    return sorted(files.values(), key=lambda file: file.name)


def check_portable(project: Project) -> None:
    """Raises `SetupError` if the project depends on where its folder lies."""
    folder = os.path.abspath(project.folder)
    for path in map(os.path.abspath, project.used):
        if not Path(path).is_relative_to(folder):
            name = os.path.relpath(path, folder)
            raise SetupError(f"{name} lies outside the project's folder, so it cannot be deployed")
    for function in project.functions:
        python = function.environment.interpreter
        if python and Path(python).is_relative_to(folder):
            raise SetupError(
                f"the interpreter in {os.path.relpath(python, folder)} is not sent; list the "
                "packages in a requirements.txt, or give the full path of one on the server"
            )
    for file in project.env_files:
        if file.absolute().is_relative_to(folder):
            raise SetupError(f"the env_file {file.name} is not sent with the code; {ON_A_SERVER}")
    for file in project.secret_files:
        if file.absolute().is_relative_to(folder):
            raise SetupError(
                f"the secret in {file.name} is not sent with the code; store it with "
                "`hotplate secret set` and use from_store, or give its full path on the server"
            )
