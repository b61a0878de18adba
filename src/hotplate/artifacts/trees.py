"""Making, linking and removing trees of files."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def make_folder(path: Path | str, mode: int) -> None:
    os.mkdir(path)
    os.chmod(path, mode)  # whatever the umask: the sandbox may be another user


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        # A function may have made a folder that even its owner cannot write to.
        for parent, folders, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in folders):
                with contextlib.suppress(OSError):
                    if not os.path.islink(folder):
                        os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def link_tree(source: str, target: str) -> None:
    make_folder(target, 0o755)
    link_contents(source, target)


def link_contents(source: str, target: str) -> None:
    with os.scandir(source) as entries:
        for entry in entries:
            copy = f"{target}/{entry.name}"
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), copy)
            elif entry.is_dir():
                link_tree(entry.path, copy)
            elif entry.is_file():
                link_file(entry.path, copy)


def link_file(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without links
        shutil.copy(source, target)


@contextlib.contextmanager
def written_whole(target: Path) -> Iterator[BinaryIO]:
    """The file gets its name only once it is complete."""
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(suffix=".partial", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(partial, target)
    finally:
        Path(partial).unlink(missing_ok=True)
