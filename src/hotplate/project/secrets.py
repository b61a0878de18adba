"""Fetches secret values, on the server. No message here may hold one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.source import decode_text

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
        if len(data) > LARGEST_SECRET:
            raise MissingSecret(f"{self.name} is over the limit of {LARGEST_SECRET} bytes")
        try:
            value = decode_text(data)
        except UnicodeDecodeError:
            value = "\0"
        if "\0" in value:
            raise MissingSecret(f"{self.name} is not text, so a variable cannot hold it")
        if not value.strip():
            raise MissingSecret(f"{self.name} is empty")  # as it is while it is being written
        # An editor adds a line end that is no part of the secret.
        return value.removesuffix("\n").removesuffix("\r")
