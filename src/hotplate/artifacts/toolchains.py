"""The compilers on this machine, which a build in a process sandbox is shown."""

import os
import shutil
import subprocess
from collections.abc import Mapping

_ASK_FOR_ROOT = (("go", "env", "GOROOT"), ("rustc", "--print", "sysroot"))


def find_toolchains(variables: Mapping[str, str]) -> list[str]:
    """The root folders of Go and Rust. What is on the PATH may be a version manager's shim."""
    roots = []
    for name, *arguments in _ASK_FOR_ROOT:
        if program := shutil.which(name, path=variables.get("PATH")):
            argv = [program, *arguments]
            asked = subprocess.run(argv, capture_output=True, check=False, cwd="/", env=variables)
            roots.append(os.fsdecode(asked.stdout).strip())
    return list(filter(os.path.isdir, roots))
