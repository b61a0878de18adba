"""Where a project comes from, which tells a server whether two deploys are of one project."""

import os
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

_GIT_TIMEOUT = 10.0
_REMOTE = re.compile(r"(?:[a-z+]+://)?(?:[^/]*@)?(?P<host>[^/:]+)(?::[0-9]*(?=/))?[:/](?P<path>.*)")
"""A URL, or scp's `user@host:path`."""


@dataclass(frozen=True, slots=True)
class Origin:
    repository: str = ""
    """The Git remote and the project's path in it, like `example.com/shop/site/backend`."""
    folder: str = ""
    """The machine and the project's path there, like `laptop:/home/me/site/backend`."""

    def __str__(self) -> str:
        return self.repository or self.folder

    def __bool__(self) -> bool:
        return bool(str(self))

    def matches(self, other: "Origin") -> bool:
        """The repository decides, since CI checks any repository out into any folder."""
        if self.repository and other.repository:
            return self.repository == other.repository
        return bool(self) and (str(self) == str(other) or self.folder == other.folder != "")


def origin_of(folder: Path) -> Origin:
    repository = ""
    if remotes := _git(folder, "remote").split():
        url = _git(folder, "remote", "get-url", "origin" if "origin" in remotes else remotes[0])
        within = _git(folder, "rev-parse", "--show-prefix")
        repository = f"{_address(url)}/{within}".rstrip("/")
    return Origin(repository, _on_this_machine(folder))


def _address(url: str) -> str:
    """A remote without its scheme, port and credentials, which differ from clone to clone."""
    if not url.startswith(("file:", ".")) and (remote := _REMOTE.fullmatch(url)):
        return f"{remote['host']}/{remote['path'].strip('/')}".lower().removesuffix(".git")
    return _on_this_machine(Path(url.removeprefix("file://").removesuffix("/.git")))


def _on_this_machine(path: Path) -> str:
    return f"{socket.gethostname()}:{os.fsencode(path.resolve()).decode(errors='replace')}"


def _git(folder: Path, *arguments: str) -> str:
    """A Git command's output, which is empty if there is no repository, or no Git."""
    command = "git", "-C", str(folder), *arguments
    try:
        done = subprocess.run(command, capture_output=True, timeout=_GIT_TIMEOUT, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
