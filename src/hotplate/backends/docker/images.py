"""Which image a name stands for, and getting it onto the daemon."""

import base64
import contextlib
import json
import logging
import time
from collections.abc import Container
from dataclasses import asdict, dataclass
from typing import Any

from hotplate.aio.single_flight import SingleFlight
from hotplate.artifacts.images import ImageCatalog
from hotplate.backends.docker.api import DockerError
from hotplate.backends.docker.daemon import Daemon, DaemonInfo
from hotplate.backends.docker.facts import has_containerd_store, is_podman
from hotplate.clients.registry import RegistryError, image_from
from hotplate.engine.backend import BackendListener, BuildLog
from hotplate.model.errors import SetupError
from hotplate.model.image import Image, Reference, is_digest
from hotplate.model.units import format_size

log = logging.getLogger(__name__)

_PROGRESS_EVERY = 1.0


@dataclass(frozen=True, slots=True)
class LocalImage(Image):
    """An image on the daemon. Its `digest` is its id there."""

    volumes: tuple[str, ...] = ()


class Images:
    def __init__(self, daemon: Daemon, catalog: ImageCatalog) -> None:
        self._daemon, self._api = daemon, daemon.api
        self._catalog = catalog
        self.listener: BackendListener | None = None
        self._present: SingleFlight[str, LocalImage] = SingleFlight()
        self._registry_errors: dict[str, str] = {}
        """The registry's own error, for each image that it would not describe."""

    async def look_up(self, name: str) -> str | None:
        """The digest for a name: the id of an image built locally, or else the registry's."""
        reference = Reference.parse(name)
        if reference.digest:
            return str(reference.pinned(reference.digest))
        try:
            info = await self._daemon.info()
            local = await self._api.find(f"images/{reference}/json")
            if not local and is_podman(info.raw):  # `podman build --tag f` makes localhost/f
                local = await self._api.find(f"images/{name}/json")
        except DockerError:
            return None
        digests = map(Reference.parse, (local or {}).get("RepoDigests") or ())
        pushed = [each for each in digests if each.name == reference.name]
        if local and not await self._is_in_registry(pushed, info):
            return str(local["Id"])
        try:
            image = await self._catalog.describe(reference, info.platform)
            return str(reference.pinned(image.digest))
        except RegistryError as error:
            # The daemon may have a mirror, a proxy or a certificate that we do not.
            log.info("%s; leaving %s to Docker", error, name)
            self._registry_errors[name] = str(error)
            return str(pushed[0]) if pushed else None

    async def get(self, name: str, pinned: str | None) -> LocalImage:
        """The image, pulled if need be. Raises `CallError`."""
        return await self._present.get(pinned or name, lambda: self._fetch(name, pinned or name))

    def known(self, name: str, pinned: str | None) -> Image | None:
        return self._present.done.get(pinned or name)

    def keep(self, names: Container[str], exact: Container[str]) -> None:
        """Forgets what is known of other names and digests. The images stay on the daemon."""
        self._registry_errors = {
            name: message for name, message in self._registry_errors.items() if name in names
        }
        self._present.done = {key: each for key, each in self._present.done.items() if key in exact}

    def forget(self) -> None:
        self._present.done.clear()

    async def close(self) -> None:
        await self._present.close()

    async def _is_in_registry(self, listed: list[Reference], info: DaemonInfo) -> bool:
        """Whether an image with these `RepoDigests` was pulled or pushed, and not only built."""
        if not (is_podman(info.raw) or has_containerd_store(info.raw)):
            return bool(listed)
        # These list a digest under each of an image's names, so only the registry can tell.
        for each in listed:
            with contextlib.suppress(RegistryError):
                return bool(await self._catalog.describe(each, info.platform))
        return False

    async def _fetch(self, name: str, exact: str) -> LocalImage:
        path = f"images/{exact if is_digest(exact) else Reference.parse(exact)}/json"
        if (found := await self._api.find(path)) is None:
            if is_digest(exact):
                return await self._fetch(name, name)  # it was built again, and the old one pruned
            await self._pull(name, Reference.parse(exact))
            found = await self._api.call("GET", path)
        config = found["Config"] or {}
        image = image_from(found["Id"], config)
        return LocalImage(**asdict(image), volumes=tuple(config.get("Volumes") or ()))

    async def _pull(self, name: str, reference: Reference) -> None:
        assert self.listener is not None
        build_log, failure = self.listener.pulling(name), "it was interrupted"
        try:
            failure = await self._download(reference, build_log)
        except DockerError as error:
            cause = self._registry_errors.get(name)
            failure = f"{error.message} ({cause})" if cause else error.message
        finally:
            error_for_calls = build_log.finish(failure or None)
        if error_for_calls:
            raise error_for_calls

    async def _download(self, reference: Reference, build_log: BuildLog) -> str:
        """Pulls the image. Returns the cause of a failure, or an empty string."""
        last_status = "Download complete" if self._api.is_podman else "Pull complete"
        progress = _PullProgress(build_log, last_status)
        headers = await self._login(reference, build_log)
        which = {"fromImage": reference.name, "tag": reference.digest or reference.tag}
        async for report in self._api.lines("POST", "images/create", headers, **which):
            if "error" in report:
                return str(report["error"])
            progress.note(report)
        return ""

    async def _login(self, reference: Reference, build_log: BuildLog) -> dict[str, str]:
        try:
            login = await self._catalog.registries.logins.find(reference.registry)
        except SetupError as error:
            build_log.write("hotplate", f"{error}; trying without a login\n".encode())
            return {}
        if login is None:
            return {}
        given = {"username": login.user, "password": login.password}
        given |= {"identitytoken": login.refresh_token, "serveraddress": reference.registry}
        given["registrytoken"] = login.token
        return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(given).encode()).decode()}


class _PullProgress:
    """Sums up the daemon's reports on each layer, in a line a second."""

    def __init__(self, build_log: BuildLog, last_status: str) -> None:
        self._build_log, self._last_status = build_log, last_status
        self._layers: dict[str, bool] = {}
        self._sizes: dict[str, tuple[int, int]] = {}
        self._reported_at = time.monotonic()

    def note(self, report: dict[str, Any]) -> None:
        layer, status, detail = report.get("id"), report.get("status"), report.get("progressDetail")
        if not layer or detail is None:
            return
        self._layers[layer] = status in (self._last_status, "Already exists")
        if status == "Downloading":
            self._sizes[layer] = detail.get("current", 0), detail.get("total", 0)
        elif layer in self._sizes:
            self._sizes[layer] = (max(self._sizes[layer]),) * 2
        finished = status == self._last_status and all(self._layers.values())
        if finished or time.monotonic() - self._reported_at >= _PROGRESS_EVERY:
            self._reported_at = time.monotonic()
            got = format_size(sum(got for got, _ in self._sizes.values()))
            total = format_size(sum(total for _, total in self._sizes.values()))
            layers = f"{sum(self._layers.values())} of {len(self._layers)} layers"
            self._build_log.write("hotplate", f"{got} of {total}, {layers}\n".encode())
