"""Fetches secret values, on the server. No message here may hold one."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate.documents.text import decode_text
from hotplate.model.errors import SetupError
from hotplate.model.function import Environment, Function
from hotplate.model.own_variables import OWN_VARIABLES

LARGEST_SECRET = 64 * 1024


class MissingSecret(SetupError):
    pass


@dataclass(frozen=True, slots=True)
class SecretSource:
    kind: str
    name: str
    key: str | None = None
    """The key in a Kubernetes Secret, which the Kubernetes backend fetches."""

    def file(self, folder: Path) -> Path | None:
        return folder / os.path.expanduser(self.name) if self.kind == "from_file" else None

    def fetch(self, folder: Path, variables: Mapping[str, str]) -> str:
        if not (file := self.file(folder)):
            if self.name in OWN_VARIABLES:
                raise MissingSecret(f"{self.name} is the server's own, and no function gets it")
            if self.name not in variables:
                raise MissingSecret(f"the server has no variable {self.name}")
            return variables[self.name]
        try:
            with file.open("rb") as stream:
                return secret_text(stream.read(LARGEST_SECRET + 1))
        except OSError as error:
            raise MissingSecret(f"cannot read {self.name}: {error.strerror}") from None
        except ValueError as error:
            raise MissingSecret(f"{self.name} {error}") from None


def with_secrets(
    function: Function, sources: dict[str, SecretSource], folder: Path, variables: Mapping[str, str]
) -> Function:
    """Fetches the secrets in files and variables, and notes where the others are kept."""
    values, in_cluster, stored = {}, {}, {}
    for name, source in sources.items():
        try:
            if source.key:
                in_cluster[name] = source.name, source.key
            elif source.kind == "from_store":
                stored[name] = source.name
            else:
                values[name] = source.fetch(folder, variables)
        except MissingSecret as error:
            raise MissingSecret(f"the secret {name} is missing: {error}") from None
    return replace(function, secrets=values, cluster_secrets=in_cluster, stored_secrets=stored)


def exposure_warnings(
    files: Iterable[Path], environments: Mapping[str, Environment], folder: Path
) -> list[str]:
    """Warns of secret files that sandboxes could come to see. None sees the project's `folder`."""
    interpreters = [Path(each.interpreter) for each in environments.values() if each.interpreter]
    visible = [Path("/etc"), Path("/usr"), *(each.parent.parent for each in interpreters)]
    warnings = []
    for file in {each.resolve() for each in files if each.is_file()}:
        is_readable = os.getuid() != 0 or file.stat().st_mode & stat.S_IROTH
        is_visible = any(map(file.is_relative_to, visible))
        if is_readable and is_visible and not file.is_relative_to(folder.resolve()):
            warnings.append(
                f"{file} is in a folder that sandboxes see, so any function could read it "
                "once it is replaced; keep it elsewhere, such as under /run or /var"
            )
    return warnings


def secret_text(data: bytes) -> str:
    """Decodes a secret. Raises `ValueError`, whose message is to follow the secret's name."""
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
    """Checks a stored secret's name. The `ValueError` omits it, since it may be the value."""
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise ValueError("a name has up to 128 letters, digits, and the signs _ . -")
    return name
