"""Imports a function's code from its snapshot."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any, Callable

from .failures import Failure

_STANDARD_PATHS = len(sys.path)
_STANDARD_NAMES = getattr(sys, "stdlib_module_names", ())


def load(root: str, file: str, attribute: str) -> Callable[..., Any]:
    path = os.path.join(root, file)
    # After the standard library, so that a function called email.py breaks no neighbour.
    sys.path[_STANDARD_PATHS:_STANDARD_PATHS] = dict.fromkeys((root, os.path.dirname(path)))
    target: Any = _import(root, os.path.splitext(file)[0].split("/"), path)
    for name in attribute.split("."):
        if not hasattr(target, name):
            raise Failure(f"{file} has nothing called {attribute!r}")
        target = getattr(target, name)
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
    if name in sys.modules:  # its package has imported it already
        return sys.modules[name]
    spec: ModuleSpec | None
    if package_folder and not os.path.exists(path):
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [package_folder]
    else:
        spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, path))
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    if isinstance(spec.loader, SourceFileLoader):
        spec.loader.exec_module(module)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module
