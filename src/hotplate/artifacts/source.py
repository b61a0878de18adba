"""Decides which files of a folder are a function's source."""

import hashlib
import itertools
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from hotplate.artifacts.trees import DEEPEST
from hotplate.documents.text import decode_text
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from hotplate.model.units import format_size

BAKE_FOLDER = ".hotplate-bake"
"""Where `hotplate bake` writes, in a project's folder. It is never part of a source."""

_MAX_REPEATS = 50_000
"""How often links may lead to the same folders and ignored files, which can grow factorially."""
_EDITOR_FILES = ("*.swp", "*.swx", "*~", ".#*", ".DS_Store")
_SECRET_FILES = (".env", ".env.*", ".envrc")
_TOOL_FILES = (".git", ".hg", ".svn", "__pycache__/", "node_modules/", BAKE_FOLDER)
_MOUNTS = "..*"
"""Where Kubernetes keeps the files of a mounted ConfigMap, by the time of mounting."""
_ALWAYS_IGNORED = GitIgnoreSpec.from_lines([*_EDITOR_FILES, *_SECRET_FILES, *_TOOL_FILES, _MOUNTS])
_SECRETS = GitIgnoreSpec.from_lines(_SECRET_FILES)
_NEVER_INCLUDED = GitIgnoreSpec.from_lines(
    [*_EDITOR_FILES, *_SECRET_FILES, ".git", BAKE_FOLDER, _MOUNTS]
)


@dataclass(frozen=True, slots=True)
class Source:
    folder: Path
    only: str | None = None
    """The name of the one file to take, in place of the whole folder."""
    include: tuple[str, ...] = ()
    """Paths and glob patterns to take, whatever a .gitignore says."""
    without: tuple[str, ...] = ()
    """Paths to leave out, since mounts cover them."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    name: str
    """The file's path, relative to the source's folder. An empty folder's ends in a slash."""
    path: str
    size: int
    content: bytes | None = None
    """The bytes to use in place of what is at `path`."""
    link: str | None = None
    """For a symbolic link that is to stay one, where it points."""

    @classmethod
    def of(cls, path: Path) -> "SourceFile":
        """A file under its own name."""
        return cls(path.name, str(path), path.stat().st_size)

    @property
    def is_folder(self) -> bool:
        return self.name.endswith("/")


def list_tree(folder: Path, base: Path) -> list[SourceFile]:
    """Lists an unpacked archive as it is, with its links and empty folders, named from `base`."""
    files, waiting = [], [folder]
    while waiting:
        path = waiting.pop()
        name, status = str(path.relative_to(base)), path.lstat()
        if stat.S_ISLNK(status.st_mode):
            files.append(SourceFile(name, str(path), 0, link=os.readlink(path)))
        elif not stat.S_ISDIR(status.st_mode):
            files.append(SourceFile(name, str(path), status.st_size))
        elif inner := sorted(path.iterdir(), reverse=True):
            waiting += inner
        elif path != base:
            files.append(SourceFile(f"{name}/", str(path), 0))
    return files


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def list_files(source: Source, private: Collection[Path], limits: Limits) -> list[SourceFile]:
    """Lists a source's files by name, without `private` paths, whatever link leads to them."""
    if source.only:
        path = source.folder / source.only
        return [SourceFile(source.only, str(path), path.stat().st_size)]
    hidden = {os.path.realpath(path) for path in private}
    hidden |= {os.path.join(os.path.realpath(source.folder), name) for name in source.without}
    rules = [("", _ALWAYS_IGNORED)]
    if source.folder.resolve() == Path.home().resolve():
        rules.append(("", GitIgnoreSpec.from_lines(["/.*"])))
    files, total = {}, 0
    for file in itertools.chain(_walk(source.folder, rules, hidden), _included(source, hidden)):
        if file.name in files:
            continue
        files[file.name] = file
        total += file.size
        if len(files) > limits.source_files or total > limits.source_size:
            raise SetupError(
                f"{source.folder} holds more than {limits.source_files:,} files or "
                f"{format_size(limits.source_size)}; give the function a smaller `source`, "
                "or name what it does not need in a .gitignore"
            )
    return sorted(files.values(), key=lambda file: file.name)


def _included(source: Source, hidden: set[str]) -> Iterator[SourceFile]:
    for pattern in source.include:
        for path in matches(source.folder, pattern):
            name, real = str(path.relative_to(source.folder)), os.path.realpath(path)
            if _SECRETS.match_file(name) or any(map(Path(real).is_relative_to, hidden)):
                continue
            if BAKE_FOLDER in Path(name).parts:
                continue
            if path.is_file():
                yield SourceFile(name, real, path.stat().st_size)
            elif path.is_dir():
                for file in _walk(path, [("", _NEVER_INCLUDED)], hidden, uses_gitignore=False):
                    yield replace(file, name=f"{name}/{file.name}")


def matches(folder: Path, pattern: str) -> list[Path]:
    """What an `include` names. A real name counts first, since `[slug]` is a usual one."""
    return [folder / pattern] if (folder / pattern).exists() else sorted(folder.glob(pattern))


Rules = list[tuple[str, GitIgnoreSpec]]


class _DirEntry(NamedTuple):
    name: str
    path: str
    """The entry's path, with links resolved."""
    size: int | None
    """The file's size, or None for a folder."""


_Listing = tuple[list[_DirEntry], GitIgnoreSpec | None]
"""A folder's entries, and the rules of its .gitignore."""


def _walk(
    top: Path, rules: Rules, hidden: set[str], *, uses_gitignore: bool = True
) -> Iterator[SourceFile]:
    """Yields the files under `top`. It follows links, but none back to an enclosing folder."""
    listings: dict[str, _Listing] = {}
    parents: list[str] = []
    waiting, repeats = [(os.path.realpath(top), "", rules)], 0
    while waiting:
        folder, prefix, rules = waiting.pop()
        parents[prefix.count("/") :] = [folder]
        if len(parents) - 1 > DEEPEST:
            raise SetupError(
                f"{top / prefix.partition('/')[0]} has folders nested more than {DEEPEST} deep; "
                "remove it, or name it in a .gitignore"
            )
        if not (is_repeat := folder in listings):
            listings[folder] = _list(folder, hidden)
        entries, ignored = listings[folder]
        rules = [*rules, (prefix, ignored)] if ignored is not None and uses_gitignore else rules
        for entry in entries:
            name = prefix + entry.name
            if entry.size is not None and not _is_ignored(name, rules):
                yield SourceFile(name, entry.path, entry.size)
                continue
            if (repeats := repeats + is_repeat) > _MAX_REPEATS:
                raise SetupError(
                    f"links in {top} lead to the same folders more than {_MAX_REPEATS:,} times, "
                    f"as at {name}; remove some of the links, or name them in a .gitignore"
                )
            is_new_folder = entry.size is None and entry.path not in parents
            if is_new_folder and not _is_ignored(f"{name}/", rules):
                waiting.append((entry.path, f"{name}/", rules))


def _list(folder: str, hidden: set[str]) -> _Listing:
    entries, ignored = [], None
    with os.scandir(folder) as found:
        for entry in found:
            path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            if entry.name == ".gitignore" and os.path.isfile(path):
                lines = decode_text(Path(path).read_bytes(), "replace").splitlines()
                ignored = GitIgnoreSpec.from_lines(filter(_is_valid, lines))
            try:
                status = os.stat(path)
            except OSError:
                continue  # a link that leads nowhere, or a file that has just gone
            if path in hidden:
                continue
            if stat.S_ISREG(status.st_mode):
                entries.append(_DirEntry(entry.name, path, status.st_size))
            elif stat.S_ISDIR(status.st_mode) and not os.path.exists(f"{path}/pyvenv.cfg"):
                entries.append(_DirEntry(entry.name, path, None))
    return entries, ignored


def _is_valid(pattern: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except ValueError:
        return False  # git passes over these too
    return True


def _is_ignored(name: str, rules: Rules) -> bool:
    """As in git, the deepest rule that has something to say decides."""
    for prefix, spec in reversed(rules):
        is_ignored = spec.check_file(name.removeprefix(prefix)).include
        if is_ignored is not None:
            return is_ignored
    return False
