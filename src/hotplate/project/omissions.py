"""Finds the files that a function needs and its snapshot leaves out, by reading what names them."""

import ast
import os
import posixpath
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from hotplate.artifacts.source import Source, matches
from hotplate.artifacts.trees import folders_of
from hotplate.model.function import Function, Handler
from hotplate.model.language import NODE, PYTHON, SUFFIXES
from hotplate.project.builds import main_file, script

_MOST_FILES = 200
"""How many of a function's own modules are read, since each reload reads them."""
_LARGEST_FILE = 256 * 1024
_RELATIVE_IMPORT = re.compile(
    rb"^(?![\s/*]|try\b|if\b)"  # at the top level, since any other may be meant to fail
    rb""".{0,500}?\b(?:from|import|require)[ (]{0,9}["'](\.\.?/[^"'\n]{1,500})["']""",
    re.M,
)
_NODE_ENDINGS = ("", *NODE.suffixes, ".json", *(f"/index{each}" for each in NODE.suffixes))
_SCRIPT = "the interpreter"
_RUNNERS = ("npm", "pnpm", "yarn")
_NEVER_SOURCE = re.compile(r"(^|/)(node_modules|\.env[^/]*|__pycache__)(/|$)")


def omission(function: Function, source: Source, names: set[str]) -> str | None:
    """Describes the first such file, given the `names` in the snapshot."""
    for pattern in source.include:
        if not matches(source.folder, pattern):
            return f"`include` names {pattern}, which does not exist"
    for each in function.web.static:
        if not (source.folder / each.path).exists():
            return f"`static` names {each.path}, which does not exist; a `build` could make it"
    if source.only:
        return None
    own = (*function.environment.writable, *(each.path for each in function.environment.mounts))
    files = _Files(source.folder, names, tuple(map(posixpath.normpath, own)))
    for name, user in _needed(function, files):
        if user == _SCRIPT and not files.may_exist(name):
            return f"the command runs {name}, which does not exist; a `build` could make it"
        if files.is_left_out(name):
            top = next(each for each in (*folders_of([name]), name) if not files.has(each))
            slash = "/" if (source.folder / top).is_dir() else ""
            return (
                f"{user} needs {name}, which the snapshot leaves out, as it does whatever a "
                f".gitignore names; add `include: [{top}{slash}]`, or a `build` that makes it"
            )
    return None


@dataclass(eq=False)
class _Files:
    folder: Path
    names: set[str]
    provided: Sequence[str]
    """The paths that a sandbox has of its own: mounts and writable folders."""

    @cached_property
    def _folders(self) -> set[str]:
        return {".", *folders_of(self.names)}

    def has(self, name: str) -> bool:
        return name in self.names or name in self._folders

    def may_exist(self, name: str) -> bool:
        return self._lies_elsewhere(name) or os.path.exists(self.folder / name)

    def is_left_out(self, name: str) -> bool:
        is_in_source = not self._lies_elsewhere(name) and os.path.exists(self.folder / name)
        return is_in_source and not self.has(name)

    def _lies_elsewhere(self, name: str) -> bool:
        is_provided = any(map(PurePosixPath(name).is_relative_to, self.provided))
        return is_provided or name.startswith(("/", "..")) or bool(_NEVER_SOURCE.search(name))


def _needed(function: Function, files: _Files) -> Iterator[tuple[str, str]]:
    """Each path that the function may need, and what names it."""
    entry = function.entry
    yield from ((each.path, "`static`") for each in function.web.static)
    if isinstance(entry, Handler):
        waiting = [entry.file]
    else:
        named = dict(_paths_in(entry.argv, files.folder))
        yield from named.items()
        waiting = [name for name in named if name in files.names and name.endswith(SUFFIXES)]
    roots = {".", *(str(parent) for each in waiting for parent in PurePosixPath(each).parents)}
    seen = set(waiting)
    while waiting and len(seen) < _MOST_FILES:
        importer = waiting.pop()
        for choices in _imports(files.folder, importer, sorted(roots)):
            if found := next((each for each in choices if each in files.names), None):
                waiting += {found} - seen
                seen.add(found)
            else:
                yield from ((each, importer) for each in choices)


def _paths_in(argv: Sequence[str], folder: Path) -> Iterator[tuple[str, str]]:
    words = list(argv)
    if words[0] in ("sh", "bash") and len(words) > 2:
        words = _split(words[2])
    if words and words[0] in _RUNNERS:
        words = [word for each in words[1:3] for word in _split(script(folder, each))]
    for number, word in enumerate(words):
        name = posixpath.normpath(word.rpartition("=")[2])
        is_script = number == 1 and words[0] in (NODE.programs[0], *PYTHON.programs)
        if is_script and name == ".":
            yield posixpath.normpath(main_file(folder)), "the command"
        elif is_script and name.endswith(SUFFIXES) and not set(name) & set("$*~"):
            yield name, _SCRIPT
        # A bare word may be a program or a subcommand, and only by chance a folder's name.
        elif is_script or "/" in word or word.endswith(SUFFIXES):
            yield name, "the command"


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return []  # the shell reports it


def _imports(folder: Path, name: str, roots: Sequence[str]) -> Iterator[list[str]]:
    """For each import that a file makes, the files that would satisfy it."""
    path, parent = folder / name, posixpath.dirname(name)
    if not name.endswith(SUFFIXES) or not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        return
    if not name.endswith(PYTHON.suffixes):
        for target in map(os.fsdecode, _RELATIVE_IMPORT.findall(path.read_bytes())):
            base = posixpath.normpath(posixpath.join(parent, target))
            yield [f"{base}{ending}" for ending in _NODE_ENDINGS] + [f"{base[:-3]}.ts"]
        return
    for level, module in _python_imports(path.read_bytes()):
        tops = [posixpath.join(parent, *[".."] * (level - 1))] if level else roots
        bases = [posixpath.normpath(posixpath.join(top, *module.split("."))) for top in tops]
        yield [base + ending for base in bases for ending in (".py", "/__init__.py")]


@lru_cache(_MOST_FILES)
def _python_imports(text: bytes) -> list[tuple[int, str]]:
    """Those at the top level only, since one within `try` or `if` may be meant to fail."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    found = []
    for statement in statements:
        if isinstance(statement, ast.Import):
            found += [(0, each.name) for each in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module = statement.module or ""
            inner = (f"{module}.{each.name}".lstrip(".") for each in statement.names)
            found += [(statement.level, each) for each in filter(None, (module, *inner))]
    return found
