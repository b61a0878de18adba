"""Decides which files of a folder are a function's source."""

import codecs
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from hotplate.model.units import format_size

_EDITORS_LITTER = ("*.swp", "*.swx", "*~", ".#*", ".DS_Store")
_ALWAYS_LEFT_OUT = GitIgnoreSpec.from_lines(
    [
        ".git",
        "..*",  # where Kubernetes keeps the files of a mounted ConfigMap, by the time of mounting
        ".hg",
        ".svn",
        ".env",
        ".env.*",
        ".envrc",
        "__pycache__/",
        "node_modules/",
        *_EDITORS_LITTER,
    ]
)


@dataclass(frozen=True, slots=True)
class Source:
    folder: Path
    only: str | None = None
    """One file, in place of the whole folder."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    name: str
    """Relative to the folder."""
    path: str
    size: int
    content: bytes | None = None
    """In place of the file's own."""


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 with its mark, as Windows saves it. Raises `UnicodeDecodeError`."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig")


def list_files(source: Source, private: Collection[Path], limits: Limits) -> list[SourceFile]:
    """Sorted by name. `private` paths are left out, by whatever link they are reached."""
    if source.only:
        path = source.folder / source.only
        return [SourceFile(source.only, str(path), path.stat().st_size)]
    hidden = {os.path.realpath(path) for path in private}
    rules = [("", _ALWAYS_LEFT_OUT)]
    if source.folder.resolve() == Path.home().resolve():
        rules.append(("", GitIgnoreSpec.from_lines(["/.*"])))
    files, total = [], 0
    for file in _walk(os.path.realpath(source.folder), "", rules, hidden):
        files.append(file)
        total += file.size
        if len(files) > limits.source_files or total > limits.source_size:
            raise SetupError(
                f"{source.folder} holds more than {limits.source_files:,} files or "
                f"{format_size(limits.source_size)}; give the function a smaller `source`, "
                "or name what it does not need in a .gitignore"
            )
    return sorted(files, key=lambda file: file.name)


Rules = list[tuple[str, GitIgnoreSpec]]


def _walk(folder: str, prefix: str, rules: Rules, skipped: set[str]) -> Iterator[SourceFile]:
    """Follows links. `folder` is a real path, and `skipped` includes its parents, against loops."""
    try:
        text = Path(folder, ".gitignore").read_text("utf-8-sig", "replace")
        rules = [*rules, (prefix, GitIgnoreSpec.from_lines(filter(_is_valid, text.splitlines())))]
    except (FileNotFoundError, IsADirectoryError):
        pass
    skipped = skipped | {folder}
    with os.scandir(folder) as listing:
        entries = list(listing)
    for entry in entries:
        name = prefix + entry.name
        path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        if path in skipped:
            continue
        if os.path.isdir(path):
            is_environment = os.path.exists(os.path.join(path, "pyvenv.cfg"))
            if not is_environment and not _is_ignored(name + "/", rules):
                yield from _walk(path, name + "/", rules, skipped)
        elif os.path.isfile(path) and not _is_ignored(name, rules):
            yield SourceFile(name, path, os.path.getsize(path))


def _is_valid(pattern: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except ValueError:
        return False  # git passes over these too
    return True


def _is_ignored(name: str, rules: Rules) -> bool:
    """As in git, the deepest rule that has something to say decides."""
    for prefix, spec in reversed(rules):
        verdict = spec.check_file(name.removeprefix(prefix)).include
        if verdict is not None:
            return verdict
    return False
