"""Reads the files that `env_file` names, as secrets. No message here may hold any of their text."""

import functools
import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from hotplate.documents.text import Warn, read_text
from hotplate.model.errors import SetupError
from hotplate.model.function import Function
from hotplate.model.units import KIB, format_size
from hotplate.project.secrets import LARGEST_SECRET
from hotplate.project.sections import Settings

ON_A_SERVER = (
    "put a copy on the server and give its full path as `env_file`, "
    "or store each value with `hotplate secret set` and use from_store"
)

_LARGEST_FILE = 256 * KIB
_MOST_REPEATS = 1000
"""Of `${` in a file and of blanks in a row, over which python-dotenv takes quadratic time."""
_OTHER_NAMES = (".env.local", ".env.development", ".env.production")
_SENSITIVE_NAME = re.compile(
    "secret|pass|pwd|token|key|credential|private|salt|auth|(^|_)(pw|pin|otp)(_|$)", re.I
)
_NEVER_SECRET = re.compile(r".{0,3}|true|false|none|null", re.I)
_COMMON_VALUE = re.compile(
    r".{0,5}|[a-z]{,12}|[A-Z]{,12}|[A-Z][a-z]{,11}|/[\w/]{,11}|(\d+\.){3}\d+"
)


class EnvFiles:
    """A project's env files: those that its settings name, and those that lie there unread."""

    def __init__(self, folder: Path, settings: Iterable[Settings], warn: Warn) -> None:
        self._folder, self._warn = folder, warn
        self.named = list(dict.fromkeys(file for each in settings for file in self._of(each)))
        self.copies = [folder / file.name for file in self.named]
        """A deployed project names the server's copy of a file, and may still hold its own."""
        self._expected: dict[tuple[Path, str], None] = {}
        self._values = functools.cache(self._read_all)

    def apply(self, function: Function, settings: Settings) -> Function:
        """Adds the files' variables, unless `env` or `secrets` sets them. Raises `SetupError`."""
        if not (files := self._of(settings)):
            return function
        values = dict(self._values(files, tuple(function.env.items())))
        for name in (*function.secrets, *function.cluster_secrets, *function.stored_secrets):
            values.pop(name, None)
        unmasked = frozenset(name for name, value in values.items() if _is_common(name, value))
        return replace(function, secrets={**values, **function.secrets}, unmasked=unmasked)

    def expect_in(self, folders: Iterable[Path], settings: Settings) -> None:
        """Notes where a function with these settings might have a file that it should read."""
        if (chosen := settings.get("env_file")) != ():
            names = ".env", *(() if chosen else _OTHER_NAMES)
            self._expected |= {(folder, name): None for folder in folders for name in names}

    def unread(self, read: Iterable[Path]) -> list[Path]:
        """Warns of the expected files that exist and are not among `read`, and returns them."""
        real = set(map(os.path.realpath, read))
        found = filter(os.path.isfile, (folder / name for folder, name in self._expected))
        unread = [file for file in found if os.path.realpath(file) not in real]
        for file in unread:
            self._warn(
                f"{file} is not read, and functions cannot see it. To give them its variables, "
                f"put `defaults: {{env_file: {os.path.relpath(file, self._folder)}}}` in "
                "hotplate.yaml; `env_file: []` says that none is wanted"
            )
        return unread

    def _of(self, settings: Settings) -> tuple[Path, ...]:
        names = settings.get("env_file", ())
        return tuple(self._folder / os.path.expanduser(name) for name in names)

    def _read_all(self, files: Iterable[Path], env: Iterable[tuple[str, str]]) -> dict[str, str]:
        values: dict[str, str] = {}
        for file in files:
            _read(file, values, dict(env), self._warn)
        return values


def _read(file: Path, values: dict[str, str], env: Mapping[str, str], warn: Warn) -> None:
    """Not with `dotenv_values`, which skips bad lines, and reads the server's own variables."""
    if file.exists() and not file.is_file():
        raise SetupError(f"the env_file {file} is not a file")
    known = {**values, **env}
    size = sum(map(len, values.values()))
    content = read_text(file, warn, _LARGEST_FILE)
    longest_blank = max(map(len, re.findall(r"[^\S\n]+", content)), default=0)
    if max(longest_blank, content.count("${")) > _MOST_REPEATS:
        raise SetupError(f"{file} is over the limit of {_MOST_REPEATS} `${{`, or blanks in a row")
    for binding in parse_stream(io.StringIO(content, newline=None)):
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
