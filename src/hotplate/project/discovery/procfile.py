"""Reads a Procfile, of which hotplate runs the `web` line and its `release` step."""

import contextlib
import os
import re
import shlex
from pathlib import Path

from hotplate.documents.text import Warn, read_text
from hotplate.model.units import KIB
from hotplate.project.discovery.candidate import Candidate
from hotplate.project.sections import Settings

NAME = "Procfile"

_LARGEST_FILE = 64 * KIB
_PROCESS = re.compile(r"([\w-]+)\s*:\s*([^\0]+)")
_NEEDS_A_SHELL = re.compile(r"[$`|&;<>()*?~#\[{\\]|^(\w+=|exec\s|cd\s)")

Processes = dict[str, tuple[str, ...]]


def read_processes(folder: Path, warn: Warn) -> Processes:
    """The command of each process type. A line that is not understood is skipped, as on Heroku."""
    if not os.path.isfile(file := folder / NAME):
        return {}
    processes = {}
    for number, line in enumerate(read_text(file, warn, _LARGEST_FILE).splitlines(), 1):
        if process := _PROCESS.fullmatch(line := line.strip()):
            processes[process[1]] = _argv(process[2])
        elif line and not line.startswith("#"):
            warn(f"{file}:{number}: this line is skipped; expected one like `web: COMMAND`")
    return processes


def web_process(processes: Processes) -> Candidate | None:
    if "web" not in processes:
        return None
    settings: Settings = {"command": processes["web"], "port": "auto"}
    if "release" in processes:
        settings["release"] = processes["release"]
    return Candidate(f"the {NAME}'s web process", settings)


def _argv(line: str) -> tuple[str, ...]:
    """Without a shell where none is needed, so that the program's name shows what it needs."""
    with contextlib.suppress(ValueError):  # a quote that is not closed, which the shell reports
        if not _NEEDS_A_SHELL.search(line):
            return tuple(shlex.split(line))
    return "sh", "-c", line
