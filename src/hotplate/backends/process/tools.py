"""The programs on this machine that sandboxes are made with."""

import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from hotplate.artifacts.bundle import base_python
from hotplate.artifacts.installers import variables_for_builds
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment
from hotplate.model.language import NODE


class Tools:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._path = variables.get("PATH")
        self.build_variables = variables_for_builds(variables)

    def python(self, environment: Environment) -> str:
        return environment.interpreter or environment.found_python or base_python()

    @functools.cached_property
    def node(self) -> str | None:
        found = shutil.which(NODE.programs[0], path=self._path)
        if found is None:
            return None
        found = os.path.realpath(found)
        with open(found, "rb") as program:
            if program.read(2) != b"#!" and os.path.basename(found).startswith(NODE.programs[0]):
                return found
        # A version manager's shim, which would not work away from the home folder.
        asked = subprocess.run([found, "-p", "process.execPath"], capture_output=True, check=False)
        return os.fsdecode(asked.stdout).strip() or None

    def required_node(self) -> str:
        if self.node is None:
            message = "this needs Node.js, and `node` is not on the PATH"
            raise CallError(Reason.START_FAILED, message)
        return self.node

    def node_folders(self) -> list[str]:
        prefix = Path(self.node).parent.parent if self.node else None
        return [str(prefix / part) for part in ("bin", "lib", "include")] if prefix else []

    def network_tools(self) -> list[str]:
        found = (shutil.which(name, path=self._path) for name in ("pasta", "slirp4netns"))
        return list(filter(None, found))

    def platform_of(self, runtime: str, environment: Environment) -> str:
        """A hash that changes when packages that were built here may have stopped working."""
        program = self.required_node() if runtime == NODE.name else self.python(environment)
        status = os.stat(program)
        facts = (os.path.realpath(program), status.st_size, status.st_mtime, platform.libc_ver())
        described = ascii((facts, sys.platform, platform.machine()))
        return hashlib.sha256(described.encode()).hexdigest()[:8]
