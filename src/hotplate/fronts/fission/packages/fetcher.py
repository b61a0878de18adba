"""Turns a package's archive into a snapshot of code, once however many sandboxes need it."""

import asyncio
import hashlib
import os
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from yarl import URL

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts import zips
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import SourceFile, list_tree
from hotplate.artifacts.trees import remove_tree
from hotplate.clients.credentials import RegistryLogin
from hotplate.clients.proxies import proxy_for
from hotplate.clients.registry import Registries, RegistryError, RegistrySettings
from hotplate.clients.trust import trusting
from hotplate.fronts.fission.packages import archives, oci, sources
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Archive, OciArchive
from hotplate.fronts.fission.signing import Signer
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import Code, Dependencies
from hotplate.model.image import Reference, is_digest
from hotplate.model.limits import Limits
from hotplate.model.units import format_size

_CONCURRENCY = 4
_TIMEOUT = aiohttp.ClientTimeout(total=600, connect=10, sock_read=30)


@dataclass(frozen=True, slots=True)
class FetchRequest:
    package: str
    archive: Archive
    stamp: str
    """Changes when the same address may hold something else."""
    name: str
    """What the file or the folder is to be called."""
    keep_archive: bool
    build: sources.Build | None
    beside: tuple[SourceFile, ...]
    logins: tuple[RegistryLogin, ...] = field(default=(), repr=False)
    """The logins in an OCI package's pull secrets."""

    def refusal(self, cause: Exception) -> Unusable:
        return Unusable(f"the package {self.package} cannot be used: {cause}")


@dataclass(frozen=True, slots=True)
class FetchedPackage:
    code: Code
    dependencies: Dependencies | None


def address_of(archive: Archive) -> URL:
    """Raises `ValueError` if the archive cannot be downloaded and checked."""
    if (url := URL(archive.url)).scheme not in ("http", "https"):
        raise ValueError("its url must begin with http:// or https://")
    if archive.checksum.sum and archive.checksum.type not in ("", "sha256"):
        raise ValueError("its checksum's type must be sha256")
    return url


def image_of(archive: OciArchive) -> Reference:
    """Raises `ValueError`."""
    image = Reference.parse(archive.image)
    if not archive.digest:
        return image
    if not is_digest(archive.digest) or image.digest not in (None, archive.digest):
        raise ValueError(f"{archive.digest!r} is not the digest of {archive.image}")
    return image.pinned(archive.digest)


class Fetcher:
    def __init__(
        self,
        scratch: Path,
        snapshots: Snapshots,
        signer: Signer,
        limits: Limits,
        registries: Registries | None = None,
    ) -> None:
        """`scratch` is a folder for the fetcher alone, which it empties."""
        self.snapshots = snapshots
        self._scratch, self._signer, self._limits = scratch, signer, limits
        self._registries = registries or Registries(RegistrySettings())
        # Apart, so that slow servers hold up no package that needs none.
        self._downloads = asyncio.Semaphore(_CONCURRENCY)
        self._local_fetches = asyncio.Semaphore(_CONCURRENCY)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trusting()),
            timeout=_TIMEOUT,
            trust_env=True,  # for ~/.netrc
            middlewares=[_choose_proxy],
        )
        remove_tree(scratch)
        scratch.mkdir(0o700, parents=True)

    async def close(self) -> None:
        await self._session.close()

    async def fetch(self, request: FetchRequest) -> FetchedPackage:
        """Makes a package's snapshot. Raises `CallError`, or `Unusable` if no retry would help."""
        archive = request.archive
        is_remote = archive.oci or not (archive.literal or archive.upload)
        async with self._downloads if is_remote else self._local_fetches:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                if archive.oci:
                    await self._pull(archive.oci, request, folder / request.name)
                elif is_remote:
                    await self._download(archive, folder / "archive")
                return await finish_in_thread(self._make_snapshot, request, folder)
            except (aiohttp.ClientError, OSError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                message = f"cannot fetch the package {request.package}: {cause}"
                raise CallError(Reason.START_FAILED, message) from None
            except RegistryError as error:
                message = f"cannot fetch the package {request.package}: {error}"
                raise CallError(Reason.START_FAILED, message) from None
            except (ValueError, SetupError) as error:
                raise request.refusal(error) from None
            finally:
                await finish_in_thread(remove_tree, folder)

    async def _pull(self, archive: OciArchive, request: FetchRequest, target: Path) -> None:
        image, logins = image_of(archive), request.logins
        await oci.pull(self._registries, image, logins, archive.sub_path, target, self._limits)

    async def _download(self, archive: Archive, target: Path) -> None:
        url, limit, digest = address_of(archive), self._limits.archive_size, hashlib.sha256()
        signed = {}
        if url.path.startswith(archives.STORAGE_PATH):
            signed = self._signer.headers("storagesvc", "GET", url.raw_path_qs, int(time.time()))
        # A signature is not to be carried to another address.
        async with self._session.get(url, headers=signed, allow_redirects=not signed) as response:
            if response.status != 200:
                raise OSError(0, f"{url.host} answered {response.status}")
            with target.open("wb") as file:
                async for piece in response.content.iter_any():
                    if max(file.tell() + len(piece), response.content_length or 0) > limit:
                        raise ValueError(f"its archive is over {format_size(limit)}")
                    digest.update(piece)
                    file.write(piece)
        archives.check_sum(digest.hexdigest(), archive.checksum.sum)

    def _make_snapshot(self, request: FetchRequest, folder: Path) -> FetchedPackage:
        file, top = folder / "archive", folder / request.name
        if request.archive.oci:
            return self._of_folder(top, request)
        if upload := request.archive.upload:
            if upload.problem:
                raise ValueError(upload.problem)
            if upload.is_one_file:
                shutil.copyfile(upload.files[0].path, file)
            else:
                zips.pack(upload.files, file)
        elif request.archive.literal:
            file.write_bytes(request.archive.literal)
        if archives.unpack_or_keep(file, top, self._limits, keep=request.keep_archive) == top:
            return self._of_folder(top, request)
        files = [SourceFile(request.name, str(file), os.path.getsize(file))]
        return FetchedPackage(self.snapshots.take([*files, *request.beside]), None)

    def _of_folder(self, top: Path, request: FetchRequest) -> FetchedPackage:
        files, dependencies = list_tree(top, top.parent), None
        if build := request.build:
            dependencies = sources.dependencies(top, request.package, build, self.snapshots)
        return FetchedPackage(self.snapshots.take([*files, *request.beside]), dependencies)


async def _choose_proxy(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Runs for each redirect too. aiohttp's own choice knows no ranges or wildcards."""
    proxy = proxy_for(str(request.url), os.environ)
    request.proxy = URL(proxy) if proxy else None
    return await send(request)
