"""Fetches secret values, on the server. No message here may hold one."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hotplate.documents.text import decode_text

LARGEST_SECRET = 64 * 1024


class MissingSecret(Exception):
    pass


@dataclass(frozen=True, slots=True)
class SecretSource:
    kind: str
    name: str
    key: str | None = None
    """Within a Kubernetes Secret, which is left for that backend to fetch."""

    def file(self, folder: Path) -> Path | None:
        return folder / os.path.expanduser(self.name) if self.kind == "from_file" else None

    def fetch(self, folder: Path, variables: Mapping[str, str]) -> str:
        if file := self.file(folder):
            return self._read(file)
        if self.name not in variables:
            raise MissingSecret(f"the server has no variable {self.name}")
        return variables[self.name]

    def _read(self, file: Path) -> str:
        try:
            with file.open("rb") as stream:
                data = stream.read(LARGEST_SECRET + 1)
        except OSError as error:
            raise MissingSecret(f"cannot read {self.name}: {error.strerror}") from None
        try:
            return secret_text(data)
        except ValueError as error:
            raise MissingSecret(f"{self.name} {error}") from None


def secret_text(data: bytes) -> str:
    """Raises `ValueError`, whose message follows the secret's name."""
    if len(data) > LARGEST_SECRET:
        raise ValueError(f"is over the limit of {LARGEST_SECRET} bytes")
    try:
        value = decode_text(data)
    except UnicodeDecodeError:
        value = "\0"
    if "\0" in value:
        raise ValueError("is not text, so a variable cannot hold it")
    if not value.strip():
        raise ValueError("is empty")  # as a file is while it is being written
    # An editor adds a line end that is no part of the secret.
    return value.removesuffix("\n").removesuffix("\r")


def stored_name(name: str) -> str:
    """Raises `ValueError`, which does not repeat the name: it may be a value given by mistake."""
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise ValueError("a name has up to 128 letters, digits, and the signs _ . -")
    return name
