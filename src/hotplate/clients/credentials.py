"""Logins to registries, as `docker login` stores them. No message here may hold one."""

import asyncio
import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hotplate.model.errors import SetupError
from hotplate.model.image import DOCKER_HUB, Reference

HUB_LOGIN = "https://index.docker.io/v1/"

_HUB_NAMES = ("index.docker.io", "registry-1.docker.io")
_HELPER_TIMEOUT = 30.0


@dataclass(frozen=True, slots=True)
class RegistryLogin:
    user: str = ""
    password: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)
    token: str = field(default="", repr=False)

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.password}".encode()).decode()


def docker_folder(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("DOCKER_CONFIG") or Path(variables.get("HOME", "/"), ".docker"))


def read_docker_config(variables: Mapping[str, str]) -> dict[str, Any]:
    """Docker's config.json, which is empty if there is none. Raises `SetupError`."""
    return _read_config(docker_folder(variables) / "config.json")


def _read_config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes().strip() or b"{}"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, TypeError):
        raise SetupError(f"{file} is not a JSON object") from None


class DockerLogins:
    """Finds logins. It reads the file each time, so that a new `docker login` needs no restart."""

    def __init__(self, variables: Mapping[str, str], first: Path | None = None) -> None:
        self._variables, self._first = variables, first

    async def find(self, registry: str) -> RegistryLogin | None:
        """The login for a registry, if there is one. Raises `SetupError`."""
        config = read_docker_config(self._variables)
        first = _read_config(self._first) if self._first else {}
        try:
            if found := _stored(_entry(first.get("auths"), registry) or {}):
                return found
            helper = _entry(config.get("credHelpers"), registry) or config.get("credsStore")
            found = await self._run_helper(str(helper), registry) if helper else None
            return found or _stored(_entry(config.get("auths"), registry) or {})
        except (ValueError, TypeError, AttributeError, KeyError):
            raise SetupError(f"Docker's login for {registry} is not valid; log in again") from None

    async def _run_helper(self, helper: str, registry: str) -> RegistryLogin | None:
        program, pipe = f"docker-credential-{helper}", asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                program, "get", stdin=pipe, stdout=pipe, stderr=pipe, env=self._variables
            )
        except OSError as error:
            raise SetupError(f"cannot run {program}: {error.strerror}") from None
        try:
            asked = HUB_LOGIN if registry == DOCKER_HUB else registry
            async with asyncio.timeout(_HELPER_TIMEOUT):
                output, _ = await process.communicate(asked.encode())
        except TimeoutError:
            raise SetupError(f"{program} did not answer") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            if b"not found" in output:
                return None
            raise SetupError(f"{program} exited with code {process.returncode}")
        answer = json.loads(output)
        if answer["Username"] == "<token>":
            return RegistryLogin(refresh_token=answer["Secret"])
        return RegistryLogin(answer["Username"], answer["Secret"]) if answer["Secret"] else None


def logins_in_pull_secret(files: Mapping[str, bytes], reference: Reference) -> list[RegistryLogin]:
    """An image's logins in a Kubernetes Secret, the most specific first. Raises `ValueError`."""
    try:
        if ".dockerconfigjson" in files:
            table = json.loads(files[".dockerconfigjson"]).get("auths") or {}
        else:
            table = json.loads(files.get(".dockercfg", b"{}"))
        keys = sorted((key for key in table if _covers(key, reference)), reverse=True)
        return [login for key in keys if (login := _stored(table[key]))]
    except (TypeError, AttributeError):
        raise ValueError("it does not have the shape of Docker's configuration") from None


def _covers(key: str, reference: Reference) -> bool:
    """Whether a key is for the image. A kubelet allows `*` in each label of a host, and a path."""
    host, slash, path = key.rpartition("://")[2].partition("/")
    path = path[3:] if f"{path}{slash}".startswith(("v1/", "v2/")) else path
    ours = reference.registry.lower().split(".")
    theirs = (DOCKER_HUB if host in _HUB_NAMES else host.lower()).split(".")
    if ours != theirs and (len(ours) != len(theirs) or not all(map(fnmatchcase, ours, theirs))):
        return False
    return reference.repository.startswith(path)


def _entry(table: Mapping[str, Any] | None, registry: str) -> Any:
    """A registry's entry in a table whose keys are hosts, or URLs as older clients wrote them."""
    for key, value in (table or {}).items():
        host = key.rpartition("://")[2].partition("/")[0].lower()
        if (DOCKER_HUB if host in _HUB_NAMES else host) == registry.lower():
            return value
    return None


def _stored(entry: Mapping[str, str]) -> RegistryLogin | None:
    user, password = entry.get("username", ""), entry.get("password", "")
    if entry.get("auth"):
        user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
    tokens = [entry.get(key, "") for key in ("identitytoken", "registrytoken")]
    return RegistryLogin(user, password, *tokens) if password or any(tokens) else None
