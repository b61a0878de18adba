"""The programs on this machine that sandboxes are made with."""

import functools
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from hotplate.artifacts.bundle import base_python
from hotplate.artifacts.installers import variables_for_builds
from hotplate.backends.process.shims import real_node, real_python
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import Environment
from hotplate.model.language import NODE

# conda's Node.js has its own OpenSSL, and without namespaces dies if it may not read the settings.
_NODE_PARTS = ("bin", "lib", "include", "ssl/openssl.cnf", "ssl/cert.pem")


class Tools:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._path = variables.get("PATH")
        self.build_variables = variables_for_builds(variables)
        self.why_no_node = "`node` is not on the PATH"
        self._behind_shims: dict[str, str] = {}

    def python(self, environment: Environment) -> str:
        if not (named := environment.interpreter):
            return environment.found_python or base_python()
        # Only a shim's answer is kept: a virtual environment may be made at any time.
        if (real := self._behind_shims.get(named) or real_python(named, self.variables)) != named:
            self._behind_shims[named] = real
        return real

    @functools.cached_property
    def node(self) -> str | None:
        found = shutil.which(NODE.programs[0], path=self._path)
        try:
            return found and real_node(found, self.variables)
        except SetupError as error:
            self.why_no_node = str(error)
            return None

    def required_node(self) -> str:
        if self.node is None:
            raise CallError(Reason.START_FAILED, f"this needs Node.js, and {self.why_no_node}")
        return self.node

    def node_folders(self) -> list[str]:
        prefix = Path(self.node).parent.parent if self.node else None
        return [str(prefix / part) for part in _NODE_PARTS] if prefix else []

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
