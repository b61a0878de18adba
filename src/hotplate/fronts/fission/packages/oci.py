"""Pulls and unpacks an OCI package. Like Fission's fetcher, it refuses links."""

import gzip
import io
import platform
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.trees import DEEPEST
from hotplate.artifacts.zips import check_unpacked_size
from hotplate.clients.credentials import RegistryLogin
from hotplate.clients.registry import Registries
from hotplate.model.image import Platform, Reference
from hotplate.model.limits import Limits
from hotplate.model.units import MIB

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_IMAGE_SIZE = 2048 * MIB
_MAX_HEADERS_SIZE = 64 * MIB
"""Bounds on all that is read, which includes what lies outside the package's `subPath`."""


class _Layer(io.BufferedReader):
    """Refuses a huge header, which tarfile would read into memory whole."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= MIB:
            raise tarfile.ReadError("a header is too large")
        return super().read(size)


async def pull(
    registries: Registries,
    image: Reference,
    logins: Sequence[RegistryLogin],
    sub_path: str,
    target: Path,
    limits: Limits,
) -> None:
    """Like `unpack`, and leaves the layers beside `target`. It also raises `RegistryError`."""
    here = Platform.of_machine(platform.machine())
    layers = await registries.pull(image, here, target.parent, limits.archive_size, logins)
    await finish_in_thread(unpack, layers, sub_path, target, limits)


def unpack(layers: Sequence[Path], sub_path: str, target: Path, limits: Limits) -> None:
    """Unpacks the image's `sub_path` into a new folder. Raises `ValueError`, `OSError`."""
    top, size, made = PurePosixPath(sub_path.strip("/")), 0, set[PurePosixPath]()
    target.mkdir()
    try:
        for archive, member, name in _visible(layers):
            if top not in name.parents:
                continue
            if member.issym() or member.islnk():
                raise ValueError(f"{member.name!r} is a link")
            name, size = name.relative_to(top), size + member.size
            made.update((name, *name.parents[:-1]))
            check_unpacked_size(len(made), size, limits)
            path = target / name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile() and (source := archive.extractfile(member)):
                with path.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                path.chmod(0o755 if member.mode & 0o111 else 0o644)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError) as error:
        raise ValueError(f"a layer is not a tar, plain or with gzip: {error}") from None
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise ValueError("it has a file and a folder of the same name") from None


def _visible(
    layers: Sequence[Path],
) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, PurePosixPath]]:
    """The entries that no later layer replaces or removes, from the top layer down."""
    taken, closed = set[PurePosixPath](), set[PurePosixPath]()
    size = headers = 0
    for layer in reversed(layers):
        taking, closing = set[PurePosixPath](), set[PurePosixPath]()
        with _open(layer) as content, tarfile.TarFile(fileobj=content) as archive:
            for member in archive:
                headers += member.offset_data - member.offset
                read = size + member.offset_data + member.size
                if headers > _MAX_HEADERS_SIZE or read > _MAX_IMAGE_SIZE:
                    raise ValueError("its image is too large")
                name = _name_of(member)
                if name.name == _OPAQUE:
                    closing.add(name.parent)
                elif name.name.startswith(_WHITEOUT):
                    taking.add(removed := name.parent / name.name.removeprefix(_WHITEOUT))
                    closing.add(removed)
                elif name not in taken and closed.isdisjoint(name.parents):
                    taking.add(name)
                    closing.update([] if member.isdir() else [name])
                    yield archive, member, name
            size += archive.offset
        taken |= taking
        closed |= closing


def _open(layer: Path) -> _Layer:
    with layer.open("rb") as content:
        is_compressed = content.read(2) == b"\x1f\x8b"
    return _Layer(gzip.GzipFile(layer) if is_compressed else io.FileIO(layer))


def _name_of(member: tarfile.TarInfo) -> PurePosixPath:
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"{member.name!r} would lie outside its folder")
    if len(name.parts) - 1 > DEEPEST or len(member.name) > 4096:
        raise ValueError(f"{member.name[:64]!r} is too long, or nested more than {DEEPEST} deep")
    return name
