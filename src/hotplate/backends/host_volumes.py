"""Volumes that are folders of this machine, for the backends whose sandboxes run on it."""

import asyncio
import contextlib
import logging
import os
import stat
from pathlib import Path
from typing import NamedTuple

from hotplate.agent.volumes import MountError, locate, make_folder
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Environment
from hotplate.model.mounts import Mount, Volume

log = logging.getLogger(__name__)


class Located(NamedTuple):
    """What a mount exposes. A function could swap the path, so the identity is what counts."""

    path: str
    device: int
    inode: int


class HostVolumes:
    def __init__(self, folder: Path | None) -> None:
        """`folder`, in a state folder, holds the named volumes. Nothing in it is ever removed."""
        self._folder = folder
        self._opened: set[Volume] = set()
        self._warned: set[Mount] = set()

    async def locate(self, environment: Environment, user: int | None) -> list[Located]:
        """Checks each mount, and makes its folders for `user`. Raises `CallError`."""
        if not (mounts := environment.mounts):
            return []
        return await asyncio.to_thread(lambda: [self._locate(each, user) for each in mounts])

    async def are_current(self, environment: Environment, located: list[Located]) -> bool:
        """Whether the mounts are still what was found, and have not been removed or replaced."""

        def check(mount: Mount, was: Located) -> bool:
            with contextlib.suppress(MountError):
                return self._find(mount, None, may_make=False)[0] == was
            return False

        checks = map(check, environment.mounts, located)
        return not located or await asyncio.to_thread(all, checks)

    def _locate(self, mount: Mount, user: int | None) -> Located:
        owner = user if os.getuid() == 0 else None
        try:
            self._open(mount.volume, owner)
            located, status = self._find(mount, owner, may_make=not mount.volume.read_only)
        except MountError as error:
            raise CallError(Reason.START_FAILED, f"{mount} {error}") from None
        except OSError as error:
            message = f"{mount} cannot use {error.filename}: {error.strerror}"
            raise CallError(Reason.START_FAILED, message) from None
        if (
            user is not None
            and mount not in self._warned
            and (right := _lacks(user, mount, status))
        ):
            self._warned.add(mount)
            log.warning(
                "%s: functions run as user %d, who may not %s %s; change its owner or its mode",
                *(mount, user, right, located.path),
            )
        return located

    def _find(
        self, mount: Mount, owner: int | None, *, may_make: bool
    ) -> tuple[Located, os.stat_result]:
        volume = mount.volume
        path, status = locate(
            self._root(volume),
            mount.part,
            is_folder=mount.is_folder,
            read_only=volume.read_only,
            # A named volume is private already, and may be used as any user by the next image.
            mode=(0o777 if volume.is_named else 0o755) if may_make else None,
            owner=owner,
        )
        if self._folder and self._folder.resolve().is_relative_to(path):
            raise MountError("would show the server's state folder")
        if (
            self._folder
            and volume.path
            and Path(path).is_relative_to(self._folder.parent.resolve())
        ):
            raise MountError("lies in the server's state folder")
        return Located(path, status.st_dev, status.st_ino), status

    def _root(self, volume: Volume) -> str:
        if volume.path:
            return volume.path
        if not self._folder:
            raise MountError("needs a folder for named volumes, and the backend was given none")
        return os.path.realpath(self._folder / f"{volume.name}@{volume.project}".removesuffix("@"))

    def _open(self, volume: Volume, owner: int | None) -> None:
        root = self._root(volume)
        with contextlib.suppress(FileExistsError):
            if volume.is_named and self._folder:
                self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._folder.mkdir(0o700, exist_ok=True)
                make_folder(root, 0o777, owner)
            elif volume.is_in_project and not volume.read_only:
                os.makedirs(os.path.dirname(root), exist_ok=True)
                make_folder(root, 0o755, owner)
        if not os.path.isdir(root):
            lack = "is not a folder" if os.path.exists(root) else "does not exist"
            raise MountError(f"needs {root}, which {lack}")
        if os.path.realpath(root) != root:
            raise MountError(f"needs {root}, which has become a symbolic link")
        if volume.is_named and volume not in self._opened:
            self._opened.add(volume)
            log.info("the volume %s is kept in %s", volume.name, root)
            if owner:
                _take_from_root(root, owner)


def needs_a_cluster(environment: Environment) -> str | None:
    claimed = next((each.volume.name for each in environment.mounts if each.volume.claim), None)
    return claimed and f"the volume {claimed} is a claim, which needs --backend kubernetes"


def _take_from_root(folder: str, owner: int) -> None:
    """Gives functions what root has put in a volume, as by restoring it. It follows no link."""
    with contextlib.suppress(OSError, RecursionError):
        for _, _, files, here in os.fwalk(folder):
            for name in (".", *files):
                with contextlib.suppress(OSError):
                    status = os.stat(name, dir_fd=here, follow_symlinks=False)
                    # A file with another name may be one that lies outside the volume too.
                    if status.st_uid == 0 and (name == "." or status.st_nlink == 1):
                        os.chown(name, owner, owner, dir_fd=here, follow_symlinks=False)


def _lacks(user: int, mount: Mount, status: os.stat_result) -> str | None:
    """What the mode keeps a user from doing, whose group has the same number."""
    if user == os.getuid():
        return None
    rights = status.st_mode >> (6 if status.st_uid == user else 3 if status.st_gid == user else 0)
    if not rights & stat.S_IROTH:
        return "read"
    return None if mount.volume.read_only or rights & stat.S_IWOTH else "write to"
