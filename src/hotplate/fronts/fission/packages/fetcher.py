"""Turns a package's archive into a snapshot of code, once however many sandboxes need it."""

import asyncio
import hashlib
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from yarl import URL

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts import zips
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import SourceFile
from hotplate.artifacts.trees import remove_tree
from hotplate.fronts.fission.packages import sources
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.resources.schema import Archive
from hotplate.fronts.fission.signing import Signer
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.function import Code, Dependencies
from hotplate.model.limits import Limits
from hotplate.model.units import format_size

_CONCURRENCY = 4
_TIMEOUT = aiohttp.ClientTimeout(total=600, connect=10, sock_read=30)
_STORAGE_PATH = "/v1/archive"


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


@dataclass(frozen=True, slots=True)
class FetchedPackage:
    code: Code
    dependencies: Dependencies | None


class Fetcher:
    def __init__(self, scratch: Path, snapshots: Snapshots, signer: Signer, limits: Limits) -> None:
        """`scratch` is a folder for the fetcher alone, which it empties."""
        self.snapshots = snapshots
        self._scratch, self._signer, self._limits = scratch, signer, limits
        # Apart, so that slow servers hold up no package that needs none.
        self._downloads = asyncio.Semaphore(_CONCURRENCY)
        self._local_fetches = asyncio.Semaphore(_CONCURRENCY)
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True)
        remove_tree(scratch)
        scratch.mkdir(0o700, parents=True)

    async def close(self) -> None:
        await self._session.close()

    async def fetch(self, request: FetchRequest) -> FetchedPackage:
        """Makes a package's snapshot. Raises `CallError`, or `Unusable` if no retry would help."""
        archive = request.archive
        is_remote = not archive.literal and not archive.upload
        async with self._downloads if is_remote else self._local_fetches:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                if is_remote:
                    await self._download(archive, folder / "archive")
                return await finish_in_thread(self._make_snapshot, request, folder)
            except (aiohttp.ClientError, OSError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                message = f"cannot fetch the package {request.package}: {cause}"
                raise CallError(Reason.START_FAILED, message) from None
            except (ValueError, SetupError) as error:
                raise Unusable(f"the package {request.package} cannot be used: {error}") from None
            finally:
                await finish_in_thread(remove_tree, folder)

    async def _download(self, archive: Archive, target: Path) -> None:
        url, limit, digest = URL(archive.url), self._limits.archive_size, hashlib.sha256()
        if url.scheme not in ("http", "https"):
            raise ValueError("its url must begin with http:// or https://")
        if archive.checksum.sum and archive.checksum.type not in ("", "sha256"):
            raise ValueError("its checksum's type must be sha256")
        signed = {}
        if url.path.startswith(_STORAGE_PATH):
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
        if archive.checksum.sum and archive.checksum.sum.lower() != digest.hexdigest():
            raise ValueError(f"its checksum is {digest.hexdigest()}, not {archive.checksum.sum}")

    def _make_snapshot(self, request: FetchRequest, folder: Path) -> FetchedPackage:
        file, top = folder / "archive", folder / request.name
        if upload := request.archive.upload:
            if upload.problem:
                raise ValueError(upload.problem)
            if upload.is_one_file:
                shutil.copyfile(upload.files[0].path, file)
            else:
                zips.pack(upload.files, file)
        elif request.archive.literal:
            file.write_bytes(request.archive.literal)
        dependencies = None
        if zips.is_zip(file) and not request.keep_archive:
            zips.unpack(file, top, self._limits)
            files = sources.files_in(top, folder)
            if build := request.build:
                dependencies = sources.dependencies(top, request.package, build, self.snapshots)
        else:
            file.chmod(0o755)  # it may be a program
            files = [SourceFile(request.name, str(file), os.path.getsize(file))]
        return FetchedPackage(self.snapshots.take([*files, *request.beside]), dependencies)
