"""Puts a function's files in place, and imports its code from its snapshot."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from io import FileIO
from types import ModuleType
from typing import Any, Callable

from ..import_path import import_path
from .failures import Failure

_STANDARD_PATHS = len(sys.path)
_STANDARD_NAMES = getattr(sys, "stdlib_module_names", None) or {  # which Python 3.9 lacks
    *sys.builtin_module_names,
    *(
        name.partition(".")[0]
        for each in filter(os.path.isdir, sys.path)
        for name in os.listdir(each)
    ),
}


def load(root: str, file: str, attribute: str) -> Callable[..., Any]:
    path = f"{root}/{file}"
    top, first, last = import_path(root, file)
    # After the standard library, so that a function called email.py breaks no neighbour.
    sys.path[_STANDARD_PATHS:_STANDARD_PATHS] = first
    sys.path += last
    target: Any = _import(top, path[len(top) + 1 :].removesuffix(".py").split("/"), path)
    for name in attribute.removesuffix("()").split("."):
        if not hasattr(target, name):
            raise Failure(f"{file} has nothing called {attribute!r}")
        target = getattr(target, name)
    if attribute.endswith("()"):
        target = target()
    if not callable(target):
        raise Failure(f"{attribute!r} in {file} is a {type(target).__name__}, not a function")
    return target  # type: ignore[no-any-return]


def _import(root: str, parts: list[str], path: str) -> ModuleType:
    """Imports by path, under the name that an `import` from the root would use."""
    names = [part.replace(".", "_") for part in parts]
    if names[0] in sys.modules or names[0] in _STANDARD_NAMES:
        names[0] = f"_function_{names[0]}"
    for depth in range(1, len(parts)):
        folder = os.path.join(root, *parts[:depth])
        package = _run(".".join(names[:depth]), os.path.join(folder, "__init__.py"), folder)
        if parts[depth:] == ["__init__"]:
            return package
    return _run(".".join(names), path)


def _run(name: str, path: str, package_folder: str | None = None) -> ModuleType:
    """Does what importlib would, but touches, and so copies, sixty fewer shared pages."""
    if name in sys.modules:  # its package has imported it already
        return sys.modules[name]
    parent, _, child = name.rpartition(".")
    module = sys.modules[name] = ModuleType(name)
    spec = module.__spec__ = ModuleSpec(name, None)
    module.__package__ = name if package_folder else parent
    if package_folder:
        module.__path__ = spec.submodule_search_locations = [package_folder]
    if not package_folder or os.path.exists(path):
        module.__loader__ = spec.loader = SourceFileLoader(name, path)
        module.__file__ = spec.origin = path
        spec.has_location = True
        with FileIO(path) as source:
            code = compile(source.readall(), path, "exec", 0, True)
        exec(code, module.__dict__)
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def write_files(settings: dict[str, Any]) -> None:
    """Puts the function's files, and links to its code, where it expects to find them."""
    if folder := settings["link_code_in"]:
        _make_folder(folder)
        for name in os.listdir(settings["code"]):
            os.symlink(f"{settings['code']}/{name}", f"{folder}/{name}")
    for path, content in settings["files"].items():
        _make_folder(os.path.dirname(path))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o750), "wb") as file:
            file.write(content.encode("latin-1"))
    for source, target in settings.get("copies", {}).items():
        _copy_writable(source, target)


def _copy_writable(source: str, target: str) -> None:
    import shutil  # here, since few functions need it

    def copy(file: str, to: str) -> None:
        os.chmod(shutil.copyfile(file, to), os.stat(file).st_mode | 0o200)

    shutil.copytree(source, target, symlinks=True, copy_function=copy, dirs_exist_ok=True)


def _make_folder(folder: str) -> None:
    # A process's writable folders are links into its /tmp, which lead nowhere at first.
    os.makedirs(os.path.realpath(folder), exist_ok=True)
