"""The portable bundle, which puts the agent into any image, as an archive kept by content."""

import hashlib
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hotplate.artifacts.archives import pack
from hotplate.artifacts.trees import scratch_folder
from hotplate.model.errors import CallError, Reason
from hotplate.model.image import Platform
from hotplate.model.language import SUFFIXES

AGENT = Path(__file__).parents[1] / "agent"


def base_python() -> str:
    """The Python outside hotplate's virtual environment, whose packages functions do not see."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def matches_host(wanted: Platform) -> bool:
    """Whether this machine's programs would run on that platform, given their libraries."""
    return sys.platform == "linux" and Platform.of_machine(platform.machine()) == wanted


def make(target: Path, modules: Sequence[str] = ()) -> None:
    """Makes a bundle from this Python, for the agent or for `modules`. Raises `CallError`."""
    command = [base_python(), "-I", "-S", "-B", str(AGENT / "__main__.py"), "bundling", str(target)]
    if modules:
        command += [os.pathsep.join([str(AGENT.parents[1]), *filter(None, sys.path)]), *modules]
    made = subprocess.run(command, capture_output=True, check=False)
    if made.returncode:
        detail = made.stderr.decode(errors="replace")
        cause = detail.strip().rpartition("\n")[2]
        raise CallError(Reason.START_FAILED, f"cannot make the portable bundle: {cause}", detail)


class Bundles:
    """A folder that keeps the current bundle's archive. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def own(self) -> Path:
        with open(base_python(), "rb") as program:
            digest = hashlib.file_digest(program, "sha256").hexdigest()
        archive = self.path_for(f"{sys.version} {digest}")
        if not archive.exists():
            with scratch_folder(prefix="hotplate-") as scratch:
                make(scratch)
                pack(archive, {each.name: str(each) for each in scratch.iterdir()})
        return archive

    def path_for(self, interpreter: str) -> Path:
        """Where the bundle of this agent and that interpreter belongs. Any other is removed."""
        content = hashlib.sha256(interpreter.encode())
        for file in sorted(AGENT.rglob("*")):
            if file.name.endswith(SUFFIXES):
                content.update(file.read_bytes())
        archive = self._folder / f"{content.hexdigest()[:24]}.tar"
        for other in set(self._folder.glob("*.tar")) - {archive}:
            other.unlink(missing_ok=True)
        return archive
