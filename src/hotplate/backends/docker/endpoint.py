"""Finds the daemon as the `docker` command does: by variable, by context, or at its socket."""

import hashlib
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from hotplate.clients.credentials import docker_folder, read_docker_config
from hotplate.clients.trust import trusting
from hotplate.model.errors import SetupError
from hotplate.model.image import is_host

_DEFAULT_ADDRESS = "unix:///var/run/docker.sock"


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: str
    certificates: Path | None = None

    def session(self) -> aiohttp.ClientSession:
        """A session with no limit on connections, since each container's output holds one."""
        scheme, _, rest = self.address.partition("://")
        if scheme == "unix":
            unix = aiohttp.UnixConnector(rest, limit=0)
            return aiohttp.ClientSession("http://docker", connector=unix)
        if scheme != "tcp" or not is_host(rest.rstrip("/")):
            message = f"cannot use Docker at {self.address}: give a unix:// or tcp:// address"
            raise SetupError(message)
        tls = _ssl_context(self.certificates) if self.certificates else True
        url = f"{'https' if self.certificates else 'http'}://{rest.rstrip('/')}"
        return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0, ssl=tls))


def _ssl_context(folder: Path) -> ssl.SSLContext:
    try:
        context = trusting(folder / "ca.pem")
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    except OSError as error:
        message = f"cannot use Docker's certificates in {folder}: {error.strerror}"
        raise SetupError(message) from None
    return context


def find_endpoint(variables: Mapping[str, str]) -> Endpoint:
    """The daemon that these variables point to. Raises `SetupError`."""
    folder = docker_folder(variables)
    if address := variables.get("DOCKER_HOST"):
        certificates = Path(variables.get("DOCKER_CERT_PATH") or folder)
        return Endpoint(address, certificates if variables.get("DOCKER_TLS_VERIFY") else None)
    context = variables.get("DOCKER_CONTEXT") or read_docker_config(variables).get("currentContext")
    if not context or context == "default":
        return Endpoint(_DEFAULT_ADDRESS)
    name = hashlib.sha256(str(context).encode()).hexdigest()
    try:
        described = json.loads((folder / "contexts/meta" / name / "meta.json").read_bytes())
        address = str(described["Endpoints"]["docker"]["Host"])
    except (OSError, ValueError, LookupError, TypeError):
        raise SetupError(f"cannot read the Docker context {context!r} in {folder}") from None
    certificates = folder / "contexts/tls" / name / "docker"
    return Endpoint(address, certificates if certificates.is_dir() else None)
