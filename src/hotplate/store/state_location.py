"""Finds a project's default state folder, and the state folder of a running server."""

import hashlib
import os
from pathlib import Path

from hotplate.model.errors import SetupError
from hotplate.store.state_folder import StateFolder


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "hotplate"


def default_state_folder(project: Path) -> Path:
    project = project.resolve()
    if project.name in ("hotplate.yaml", "hotplate.yml"):
        project = project.parent
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    return state_home() / f"{project.name[:40].lstrip('.')}-{digest}"


def find_running_server() -> StateFolder:
    """The state folder of the server for the current folder or a parent, or of the only server."""
    folders = map(StateFolder, sorted(state_home().glob("*")))
    running = {Path(server["project"]): folder for folder in folders if (server := folder.server())}
    for place in (Path.cwd(), *Path.cwd().parents):
        if place in running:
            return running[place]
    here = [folder for project, folder in running.items() if project.is_relative_to(Path.cwd())]
    for candidates in (here, list(running.values())):
        if len(candidates) == 1:
            return candidates[0]
    if not running:
        raise SetupError(
            "no running server was found; start one with `hotplate serve`, "
            "or point to it with --state-dir or --url"
        )
    choices = (f"\n  --state-dir {folder.path}  ({project})" for project, folder in running.items())
    raise SetupError("several servers are running; choose one with" + "".join(choices))
