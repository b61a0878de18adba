"""Gives each function a Python and a Node.js of this machine that its project allows."""

import asyncio
import hashlib
import logging
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace

from hotplate.artifacts.installers import own_uv
from hotplate.backends.process.tools import Tools
from hotplate.model.errors import Reason, SetupError
from hotplate.model.function import Environment, Function
from hotplate.model.language import NODE, PYTHON
from hotplate.model.versions import (
    OLDEST_PYTHON,
    VersionRange,
    allow,
    describe,
    ranges_for,
    suggest_python,
)

log = logging.getLogger(__name__)

_TIMEOUT = 60.0


async def with_interpreters(functions: Sequence[Function], tools: Tools) -> Sequence[Function]:
    if not any(each.environment.versions for each in functions):
        return functions
    return await asyncio.to_thread(list, map(Interpreters(tools).choose, functions))


class Interpreters:
    """Serves one pass over a project's functions, and remembers its answers. It blocks."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._answers: dict[tuple[str, ...], str] = {}

    def choose(self, function: Function) -> Function:
        """The function with its interpreter, or with a defect that says what to install."""
        environment = function.environment
        if function.defect or not environment.versions:
            return function
        try:
            self._check_node(ranges_for(NODE.name, environment.versions))
            python = self._python(ranges_for(PYTHON.name, environment.versions), environment)
        except SetupError as lack:
            function = function.with_defect(Reason.LOAD_FAILED, str(lack))
            return _revised(function, str(lack))
        environment = replace(environment, versions=(), found_python=python)
        function = replace(function, environment=environment)
        return _revised(function, python) if python else function

    def _python(self, ranges: list[VersionRange], environment: Environment) -> str | None:
        """None if the environment names one, or if the server's own will do."""
        if named := environment.interpreter:
            version = ranges and re.search(r"\d+\.\d+\.\d+", self._ask(named, "--version"))
            if version and not allow(ranges, version[0]):
                log.warning("%s is used, though the project asks for %s", named, describe(ranges))
            return None
        if allow(ranges, ".".join(map(str, sys.version_info[:3]))):
            return None
        wanted = suggest_python(ranges)
        request = ",".join([*(each.text for each in ranges), f">={OLDEST_PYTHON}"])
        options = ("--system", "--no-project", "--no-config", "--no-cache", "--no-python-downloads")
        if found := self._ask(own_uv(), "python", "find", *options, f"cpython{request}"):
            return os.path.realpath(found)
        raise SetupError(
            f"it needs {describe(ranges)}, and this machine has none: run "
            f"`uv python install {wanted}`, or put one on the server's PATH"
        )

    def _check_node(self, ranges: list[VersionRange]) -> None:
        if not ranges:
            return
        node = self._tools.node
        version = node and self._ask(node, "--version").removeprefix("v")
        if not version or not allow(ranges, version):
            had = f"{node} is {version}" if version else self._tools.why_no_node
            raise SetupError(
                f"it needs {describe(ranges)}, and {had}: install such a version, and put it "
                "first on the server's PATH"
            )

    def _ask(self, *argv: str) -> str:
        """What a program prints, which is nothing if it fails."""
        if argv not in self._answers:
            try:
                done = subprocess.run(
                    argv, env=self._tools.variables, cwd="/", capture_output=True, timeout=_TIMEOUT
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise SetupError(f"cannot ask {argv[0]} about versions: {error}") from None
            self._answers[argv] = "" if done.returncode else os.fsdecode(done.stdout).strip()
        return self._answers[argv]


def _revised(function: Function, cause: str) -> Function:
    revision = hashlib.sha256(os.fsencode(f"{function.revision} {cause}")).hexdigest()[:12]
    return replace(function, revision=revision)
