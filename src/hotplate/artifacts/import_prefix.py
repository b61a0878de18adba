"""Reads which imports a Python function makes before any code of its own can have an effect.

Only those can be made ahead of it. Whatever might set a variable, change `sys.path` or patch a
module ends the prefix, as does whatever cannot be told from the text.
"""

import ast
import contextlib
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hotplate.agent.import_path import import_path

_SUFFIXES = (".py", ".pyc", ".so")
_MAX_FILES = 32
_MAX_IMPORTS = 128
_MAX_FILE_SIZE = 128 * 1024
_HARMLESS_CALLS = ("logging.getLogger", "time.time", "time.monotonic", "time.perf_counter")
_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")

Import = tuple[str, tuple[str, ...]]
"""A module, and the names that are taken from it."""


@dataclass(frozen=True, slots=True)
class ImportPrefix:
    imports: tuple[Import, ...]
    """The imports in their order. None is of the function's own modules."""
    own_names: frozenset[str]
    """The names in the function's folders on `sys.path`."""


def third_party(imports: Iterable[Import]) -> list[str]:
    packages = dict.fromkeys(module.partition(".")[0] for module, _ in imports)
    return [name for name in packages if name not in sys.stdlib_module_names]


def modules_among(names: Iterable[str]) -> set[str]:
    importable = (name for name in names if "." not in name or name.endswith(_SUFFIXES))
    return {name.partition(".")[0] for name in importable}


def read_import_prefix(root: Path, file: str) -> ImportPrefix:
    """Reads the prefix as `agent/python/loader.py` would run it. Blocks, and raises `OSError`."""
    entry = root / file
    named_from, first, last = import_path(str(root), file)
    top, late_names = Path(named_from), {name for folder in last for name in os.listdir(folder)}
    reader = _PrefixReader(root, list(map(Path, first)), modules_among(late_names))
    with contextlib.suppress(_PrefixEnd):
        for folder in reversed(entry.relative_to(top).parents[:-1]):
            if (package := top / folder / "__init__.py").exists():
                reader.read(package)
        reader.read(entry)
    return ImportPrefix(
        tuple(reader.imports), frozenset(late_names).union(*reader.folders.values())
    )


class _PrefixEnd(Exception):
    """The import prefix ends at the statement that is being read."""


class _PrefixReader:
    def __init__(self, root: Path, folders: list[Path], late_modules: set[str]) -> None:
        self.imports: dict[Import, None] = {}
        self.folders = {folder: os.listdir(folder) for folder in folders}
        self._modules = {folder: modules_among(names) for folder, names in self.folders.items()}
        self._late_modules = late_modules - sys.stdlib_module_names
        """The function's own modules that an installed package would come before."""
        self._root = root
        self._finished: dict[Path, bool] = {}

    def read(self, file: Path) -> None:
        if file in self._finished:
            if self._finished[file] or file.name == "__init__.py":
                return
            raise _PrefixEnd  # under another name, it would run a second time
        self._finished[file] = False
        if len(self._finished) > _MAX_FILES or file.is_symlink():
            raise _PrefixEnd
        for statement in _parse(file):
            self._follow(statement, file)
        self._finished[file] = True

    def _follow(self, statement: ast.stmt, file: Path) -> None:
        match statement:
            case ast.Import(names=aliases):
                for alias in aliases:
                    self._import(alias.name, ())
            case ast.ImportFrom(module=module, names=aliases, level=level):
                names = tuple(alias.name for alias in aliases)
                if not level:
                    self._import(module or "", names)
                elif level < len(file.relative_to(self._root).parts):
                    self._import_own(file.parents[level - 1], module or "", names)
                else:
                    raise _PrefixEnd
            # If one of these fails, so does its probe, and nothing after it is imported ahead.
            case ast.Try(body=body, orelse=[], finalbody=[]) if all(map(self._is_foreign, body)):
                for each in body:
                    self._follow(each, file)
            case _ if not _is_inert(statement):
                raise _PrefixEnd

    def _is_foreign(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Import(names=aliases):
                return not any(self._folder_of(alias.name) for alias in aliases)
            case ast.ImportFrom(module=str(module), level=0):
                return not self._folder_of(module)
        return False

    def _folder_of(self, module: str) -> Path | None:
        top = module.partition(".")[0]
        return next((folder for folder, own in self._modules.items() if top in own), None)

    def _import(self, module: str, names: tuple[str, ...]) -> None:
        folder = self._folder_of(module)
        if folder is None and module.partition(".")[0] in self._late_modules:
            raise _PrefixEnd
        if folder is None and len(self.imports) < _MAX_IMPORTS:
            self.imports[module, names] = None
        elif folder and module.partition(".")[0] not in sys.stdlib_module_names:
            self._import_own(folder, module, names)
        else:
            raise _PrefixEnd

    def _import_own(self, parent: Path, module: str, names: tuple[str, ...]) -> None:
        for part in filter(None, module.split(".")):
            parent /= part
            self.read(_file_of(parent))
        if not parent.is_dir():
            return
        package = parent / "__init__.py"
        for name in names:
            submodule = _file_of(parent / name)
            if name == "*":
                raise _PrefixEnd
            if submodule.exists() and submodule not in self._finished:
                if package.exists() and name.encode() in package.read_bytes():
                    raise _PrefixEnd  # the package may have something else by that name
                self.read(submodule)


def _file_of(module: Path) -> Path:
    package = module / "__init__.py"
    return package if package.exists() else module.with_name(f"{module.name}.py")


def _parse(file: Path) -> list[ast.stmt]:
    try:
        if file.stat().st_size > _MAX_FILE_SIZE:
            raise _PrefixEnd
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        raise _PrefixEnd from None


def _is_inert(statement: ast.stmt) -> bool:
    """Whether all that a statement does is to bind names in its own module."""
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign() | ast.AnnAssign():
            return _only_reads(statement)
        case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
            return all(map(_only_reads, filter(None, (statement.args, statement.returns))))
        case ast.ClassDef(bases=[], keywords=[], decorator_list=[], body=body):
            return all(map(_is_inert, body))
        case ast.If(test=test, orelse=[]):
            return _source_text(test) in _NEVER_TRUE
    return False


def _only_reads(tree: ast.AST) -> bool:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=called) if _source_text(called) not in _HARMLESS_CALLS:
                return False
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                return False
    return True


def _source_text(expression: ast.expr) -> str:
    try:
        return ast.unparse(expression)
    except RecursionError:
        return ""
