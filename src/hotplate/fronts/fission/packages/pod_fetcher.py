"""Fetches a package in a pod's init container. It reads a `PodFetch`, as JSON, on standard input.

Every new pod waits for this under the function's CPU limit, so only a pull imports aiohttp.
"""

import base64
import hashlib
import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hotplate.artifacts.trees import remove_tree
from hotplate.clients.proxies import proxy_for
from hotplate.clients.trust import trusting
from hotplate.fronts.fission.packages import archives
from hotplate.fronts.fission.signatures import signed_headers
from hotplate.model.limits import Limits
from hotplate.model.units import MIB, format_size

_SILENCE_TIMEOUT = 30.0
_DOWNLOAD_TIMEOUT = 600.0
_RETRY_DELAYS = (0.5, 1.0, 2.0)
"""The kubelet would try again too, but only after ten seconds."""


@dataclass(frozen=True, slots=True, repr=False)
class PodFetch:
    package: str
    target: str
    """The path of the file or the folder to make."""
    keep_archive: bool
    limits: dict[str, Any]
    literal: str = ""
    """The archive, in base64, or else it is at `url` or in `image`."""
    url: str = ""
    stamp: str = ""
    """Changes when the same address may hold something else."""
    sha256: str = ""
    key: str = ""
    """The key to sign the download with, in hexadecimal."""
    login: str = ""
    """The `USER:PASSWORD` of the address, which urllib would not take there."""
    image: str = ""
    sub_path: str = ""
    registry_logins: list[dict[str, str]] = field(default_factory=list)
    """The fields of each `RegistryLogin` to try."""
    authorities: str = ""
    """Certificates that a registry's may be signed by, in PEM."""
    insecure_registries: list[str] = field(default_factory=list)


def fetch(request: PodFetch) -> None:
    """Raises `OSError`, `ValueError` and `HTTPException`."""
    target = Path(request.target)
    # The kubelet may run an init container again, when the function has put its own files there.
    if target.exists():
        return
    scratch = target.with_name(".partial")
    remove_tree(scratch)
    scratch.mkdir()
    _fetch_into(scratch, request).rename(target)
    remove_tree(scratch)


def _fetch_into(scratch: Path, request: PodFetch) -> Path:
    """Returns the package's file or folder."""
    archive, folder, limits = scratch / "archive", scratch / "folder", Limits(**request.limits)
    if request.image:
        _pull(request, folder, limits)
        return folder
    if request.literal:
        archive.write_bytes(base64.b64decode(request.literal))
    else:
        _download_with_retries(request, archive, limits.archive_size)
    return archives.unpack_or_keep(archive, folder, limits, keep=request.keep_archive)


def _pull(request: PodFetch, folder: Path, limits: Limits) -> None:
    import asyncio

    from hotplate.aio.retry import retry
    from hotplate.clients.credentials import RegistryLogin
    from hotplate.clients.registry import Registries, RegistryDown, RegistryError, RegistrySettings
    from hotplate.fronts.fission.packages import oci
    from hotplate.model.backoff import Backoff
    from hotplate.model.image import Reference

    (pem := folder.with_name("authorities.pem")).write_text(request.authorities)
    authorities = [pem] if request.authorities else []
    registries = Registries(RegistrySettings(os.environ, authorities, request.insecure_registries))
    image = Reference.parse(request.image)
    logins = [RegistryLogin(**each) for each in request.registry_logins]
    pull = partial(oci.pull, registries, image, logins, request.sub_path, folder, limits)
    backoff = Backoff(_RETRY_DELAYS[0], _RETRY_DELAYS[-1])
    try:
        asyncio.run(retry(pull, RegistryDown, backoff, timeout=sum(_RETRY_DELAYS)))
    except RegistryError as error:
        raise OSError(str(error)) from None


def _download_with_retries(request: PodFetch, file: Path, limit: int) -> None:
    for delay in _RETRY_DELAYS:
        try:
            return _download(request, file, limit)
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code < 500:
                raise
        time.sleep(delay)
    return _download(request, file, limit)


class _Proxies(urllib.request.ProxyHandler):
    """urllib's own choice of a proxy knows no ranges or wildcards."""

    def proxy_open(self, req: urllib.request.Request, proxy: str, type: str) -> Any:
        chosen = proxy_for(req.full_url, os.environ)
        return super().proxy_open(req, chosen, type) if chosen else None


class _Https(urllib.request.HTTPSHandler):
    """Reads the system's authorities only if they are needed, since that is slow."""

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(http.client.HTTPSConnection, req, context=trusting())


def _download(request: PodFetch, file: Path, limit: int) -> None:
    asking, digest = urllib.request.Request(request.url), hashlib.sha256()
    if request.key:
        key, now = bytes.fromhex(request.key), int(time.time())
        for name, value in signed_headers(key, "GET", asking.selector, now).items():
            asking.add_unredirected_header(name, value)
    if request.login:
        basic = base64.b64encode(request.login.encode()).decode()
        asking.add_unredirected_header("Authorization", f"Basic {basic}")
    deadline = time.monotonic() + _DOWNLOAD_TIMEOUT
    opener = urllib.request.build_opener(_Proxies(), _Https())
    with opener.open(asking, timeout=_SILENCE_TIMEOUT) as reply, file.open("wb") as copy:
        while piece := reply.read1(MIB):
            if copy.tell() + len(piece) + (reply.length or 0) > limit:
                raise ValueError(f"its archive is over {format_size(limit)}")
            if time.monotonic() > deadline:
                raise ValueError(f"{urlsplit(request.url).hostname} sends it too slowly")
            digest.update(piece)
            copy.write(piece)
        if reply.length:
            raise ConnectionError("its download was cut off")
    archives.check_sum(digest.hexdigest(), request.sha256)


def main() -> None:
    request = PodFetch(**json.load(sys.stdin))
    try:
        fetch(request)
    except (OSError, ValueError, http.client.HTTPException) as error:
        sys.exit(f"cannot fetch the package {request.package}: {error}")


if __name__ == "__main__":
    main()
