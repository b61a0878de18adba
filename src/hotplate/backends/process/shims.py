"""Finds the interpreter behind a version manager's shim.

A shim would not work in a sandbox, which has neither the home folder nor the server's variables.
"""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from hotplate.model.errors import SetupError

_TIMEOUT = 60.0


def real_node(program: str, variables: Mapping[str, str]) -> str:
    """Raises `SetupError` if the program may be a shim, and does not run."""
    real = Path(program).resolve()
    if _is_binary(real, "node") and (real.parent.parent / "include/node").is_dir():
        return str(real)
    return ask([program, "-p", "process.execPath"], variables)


def real_python(program: str, variables: Mapping[str, str]) -> str:
    """The program itself, unless it leads to another that runs without it."""
    real = Path(program).resolve()
    prefixes = (real.parent.parent, Path(program).parent.parent)
    is_installed = any(prefixes[0].glob("lib*/py*3*")) or (prefixes[1] / "pyvenv.cfg").exists()
    if is_installed and _is_binary(real, "py"):
        return program
    question = ["-I", "-S", "-c", "import sys; print(sys.executable)"]
    try:
        return ask([ask([program, *question], variables), *question], {})
    except SetupError:
        return program  # whose zygote either starts, or says why not


def ask(argv: list[str], variables: Mapping[str, str]) -> str:
    """The last line that a program prints. No link is resolved, since shims look at `argv[0]`."""
    try:
        done = subprocess.run(
            argv, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{argv[0]} does not run: {error}") from None
    lines = os.fsdecode(done.stdout).strip().splitlines()
    if done.returncode or not lines:
        said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
        raise SetupError(f"{argv[0]} does not run: {said or f'exit code {done.returncode}'}")
    return lines[-1]


def _is_binary(path: Path, name: str) -> bool:
    try:
        with path.open("rb") as program:
            return path.name.startswith(name) and program.read(2) != b"#!"
    except OSError:
        return False
