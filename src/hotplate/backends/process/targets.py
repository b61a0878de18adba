"""The target of what is installed or built for this machine's interpreters."""

import contextlib
import os
import re
import subprocess
from functools import lru_cache

from hotplate.artifacts.targets import Target
from hotplate.backends.process.tools import Tools
from hotplate.model.errors import CallError
from hotplate.model.function import Environment
from hotplate.model.language import NODE

_NAMES_ITS_VERSION = re.compile(r"[a-z]+\d\.\d+[a-z]*")
_ANSWERS_WITHIN = 60.0


def set_target(tools: Tools, runtime: str, environment: Environment) -> Target:
    """This blocks. Raises `CallError` and `OSError` if the interpreter is missing."""
    return Target.of_host(_interpreter(tools, runtime, environment))


def build_target(tools: Tools, environment: Environment) -> Target:
    """A build is for the interpreters that its packages are for. This blocks."""
    interpreters = []
    for runtime in sorted({each.runtime for each in environment.dependencies}):
        with contextlib.suppress(CallError, OSError):  # the build says what is missing
            interpreters.append(_interpreter(tools, runtime, environment))
    return Target.of_host(*interpreters)


def _interpreter(tools: Tools, runtime: str, environment: Environment) -> str:
    exact = tools.platform_of(runtime, environment)
    if runtime == NODE.name:
        return _node(tools.required_node(), exact)
    return _python(tools.python(environment), exact)


def _python(program: str, exact: str) -> str:
    """Its path counts, since a set's programs name it. `exact` stands for this very file."""
    real = os.path.realpath(program)
    return real if _NAMES_ITS_VERSION.fullmatch(os.path.basename(real)) else f"{real} ({exact})"


@lru_cache(maxsize=8)
def _node(program: str, exact: str) -> str:
    """Native modules are built for a major version."""
    try:
        argv = [program, "--version"]
        said = subprocess.run(argv, capture_output=True, cwd="/", env={}, timeout=_ANSWERS_WITHIN)
    except (OSError, subprocess.TimeoutExpired):
        return f"{program} ({exact})"
    major = re.match(rb"v(\d+)\.", said.stdout)
    return f"Node.js {int(major[1])}" if major else f"{program} ({exact})"
