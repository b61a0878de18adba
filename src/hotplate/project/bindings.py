"""The names that Python statements bind, and the files that their imports lead to."""

import ast
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

_MAX_LEVELS = 6


def bindings(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    """Each name with a statement that binds it, the one that is likeliest to hold coming last."""
    for statement in flattened(statements):
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield statement.name, statement
            case ast.AnnAssign(target=ast.Name(id=name)):
                yield name, statement
            case ast.Assign(targets=targets):
                yield from ((each.id, statement) for each in targets if isinstance(each, ast.Name))
            case ast.ImportFrom(names=names) | ast.Import(names=names):
                yield from ((bound_name(each), statement) for each in names)


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def flattened(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of one scope, with those in its `if`, `with` and `try` blocks."""
    for statement in statements:
        match statement:
            case ast.If():
                yield from flattened(statement.body + statement.orelse)
            case ast.With():
                yield from flattened(statement.body)
            case ast.Try():
                fallbacks = [each for clause in statement.handlers for each in clause.body]
                yield from flattened(fallbacks + statement.body + statement.orelse)
            case _:
                yield statement


def imported_file(importer: Path, module: str, level: int = 0) -> Path | None:
    """The project's own file for a module that `importer` names, with `level` leading dots."""
    if level:
        folders = [Path(os.path.normpath(importer.joinpath(*[".."] * level)))]
    else:
        above = itertools.islice(importer.parents, _MAX_LEVELS)
        folders = [each for folder in above for each in (folder, folder / "src")]
    files = (module_file(folder, module) for folder in folders)
    return next((file for file in files if file and (level or file != importer)), None)


def module_file(folder: Path, module: str) -> Path | None:
    base = folder.joinpath(*module.split("."))
    files = [base / "__init__.py", *([Path(f"{base}.py")] if module else [])]
    return next(filter(os.path.isfile, files), None)


def project_module(folder: Path, module: str) -> Path | None:
    """The file of a module of the project in `folder`, which may have a `src` layout."""
    return module_file(folder, module) or module_file(folder / "src", module)
