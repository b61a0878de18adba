"""Finds what a mount shows in its volume. The server uses this, and so does a pod's init container.

Functions write to volumes, so no link in one is followed without a check.
"""

from __future__ import annotations

import contextlib
import os
import stat

_OPEN = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK


class MountError(Exception):
    """A mount cannot be made. The message follows the mount's name."""


def locate(
    root: str,
    part: str,
    *,
    is_folder: bool,
    read_only: bool,
    mode: int | None,
    owner: int | None = None,
) -> tuple[str, os.stat_result]:
    """The real path and the status of what a function is to reach. `root` is a real path.

    That is the part itself or, for a file that may be written, its folder. Missing folders are made
    with `mode` and `owner`, unless there is no `mode`.
    """
    is_writable_file = not is_folder and not read_only
    path = _resolve(root, os.path.dirname(part) if is_writable_file else part, "its volume")
    try:
        status = _walk(path, root, mode, owner)
    except FileNotFoundError as error:
        raise MountError(f"needs {error.filename}, which does not exist") from None
    except OSError as error:
        raise MountError(f"cannot use {error.filename}: {error.strerror}") from None
    file = _resolve(path, os.path.basename(part), "its folder") if is_writable_file else path
    if not is_folder and os.path.isdir(file):
        raise MountError("names a folder; end its path with /")
    if not (stat.S_ISDIR if is_folder or is_writable_file else stat.S_ISREG)(status.st_mode):
        raise MountError(
            f"needs {path} to be a {'file' if read_only and not is_folder else 'folder'}"
        )
    return path, status


def _resolve(folder: str, part: str, name: str) -> str:
    path = os.path.realpath(os.path.join(folder, part))
    if os.path.commonpath([folder, path]) != folder:
        raise MountError(f"leaves {name} by a symbolic link, which leads to {path}")
    return path


def _walk(path: str, root: str, mode: int | None, owner: int | None) -> os.stat_result:
    """Goes to `path` name by name, so that a link that is put in meanwhile is not followed."""
    here, reached = os.open("/", _OPEN), ""
    try:
        for name in filter(None, path.split("/")):
            is_in_volume = len(reached) >= len(root.rstrip("/"))
            reached += f"/{name}"
            if is_in_volume and mode is not None:
                with contextlib.suppress(FileExistsError):
                    make_folder(name, mode, owner, here)
            above, here = here, os.open(name, _OPEN, dir_fd=here)
            os.close(above)
        return os.fstat(here)
    except OSError as error:
        raise OSError(error.errno, error.strerror, reached) from None
    finally:
        os.close(here)


def make_folder(name: str, mode: int, owner: int | None, parent: int | None = None) -> None:
    os.mkdir(name, dir_fd=parent)
    made = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        # A file system such as FAT or a squashing NFS has its own idea of these.
        with contextlib.suppress(PermissionError):
            os.chmod(made, mode | os.fstat(made).st_mode & stat.S_ISGID)
            if owner is not None:
                os.chown(made, owner, owner)
    finally:
        os.close(made)
