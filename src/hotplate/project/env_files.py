"""Reads the files that `env_file` names, as secrets. No message here may hold any of their text."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from hotplate.documents.text import Warn, read_text
from hotplate.model.errors import SetupError
from hotplate.model.function import Function
from hotplate.model.units import MIB, format_size
from hotplate.project.secrets import LARGEST_SECRET
from hotplate.project.sections import Settings

ON_A_SERVER = (
    "put a copy on the server and give its full path as `env_file`, "
    "or store each value with `hotplate secret set` and use from_store"
)

_LARGEST_FILE = 1 * MIB
_OTHER_NAMES = (".env.local", ".env.development", ".env.production")
_SENSITIVE_NAME = re.compile("secret|pass|pwd|token|key|credential|private|salt|auth", re.I)
_NEVER_SECRET = re.compile(r".{0,3}|true|false|none|null", re.I)
_COMMON_VALUE = re.compile(
    r".{0,5}|[a-z]{,12}|[A-Z]{,12}|[A-Z][a-z]{,11}|/[\w/]{,11}|(\d+\.){3}\d+"
)


def env_files_of(settings: Settings, folder: Path) -> list[Path]:
    return [folder / os.path.expanduser(name) for name in settings.get("env_file", ())]


def with_env_files(function: Function, files: list[Path], warn: Warn) -> Function:
    """Adds the files' variables, unless `env` or `secrets` sets them. Raises `SetupError`."""
    values: dict[str, str] = {}
    for file in files:
        _read(file, values, function.env, warn)
    for name in (*function.secrets, *function.cluster_secrets, *function.stored_secrets):
        values.pop(name, None)
    unmasked = frozenset(name for name, value in values.items() if _is_common(name, value))
    return replace(function, secrets={**values, **function.secrets}, unmasked=unmasked)


def env_files_in(folders: Iterable[Path], settings: Settings) -> Iterator[Path]:
    """The files in `folders` that a function with these settings might be expected to read."""
    if (chosen := settings.get("env_file")) == ():
        return
    for folder in folders:
        paths = (folder / name for name in (".env", *(() if chosen else _OTHER_NAMES)))
        yield from filter(os.path.isfile, paths)


def unread_warning(file: Path, folder: Path) -> str:
    return (
        f"{file} is not read, and functions cannot see it. To give them its variables, put "
        f"`defaults: {{env_file: {os.path.relpath(file, folder)}}}` in hotplate.yaml; "
        "`env_file: []` says that none is wanted"
    )


def _read(file: Path, values: dict[str, str], env: Mapping[str, str], warn: Warn) -> None:
    """Not with `dotenv_values`, which skips bad lines, and reads the server's own variables."""
    if file.exists() and not file.is_file():
        raise SetupError(f"the env_file {file} is not a file")
    known = {**values, **env}
    size = sum(map(len, values.values()))
    for binding in parse_stream(io.StringIO(read_text(file, warn, _LARGEST_FILE), newline=None)):
        text, line = binding.original
        line += text[: -len(text.lstrip())].count("\n")
        if binding.error or "\0" in text or "=" in (binding.key or ""):
            raise SetupError(f"{file}:{line}: expected NAME=value, with any quotes closed")
        if binding.key is None or binding.value is None or binding.key in env:
            continue
        value = ""
        for part in parse_variables(binding.value):
            if isinstance(part, Variable) and part.default is None and part.name not in known:
                warn(
                    f"{file}:{line}: a ${{...}} is left empty: no earlier line, nor `env`, sets it"
                )
            if len(value := value + part.resolve(known)) > LARGEST_SECRET:
                limit = format_size(LARGEST_SECRET)
                raise SetupError(f"{file}:{line}: this value is over the limit of {limit}")
        if (size := size + len(value)) > _LARGEST_FILE:
            limit = format_size(_LARGEST_FILE)
            raise SetupError(f"{file}:{line}: the values so far are over the limit of {limit}")
        values[binding.key] = known[binding.key] = value


def _is_common(name: str, value: str) -> bool:
    """Whether masking a value would hide ordinary text in logs, and protect nothing."""
    pattern = _NEVER_SECRET if _SENSITIVE_NAME.search(name) else _COMMON_VALUE
    return bool(pattern.fullmatch(value))
