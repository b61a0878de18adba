"""Decides where a Python function's own modules are imported from, by reading its files.

The agent puts these folders on `sys.path`, and the server reads a function's imports with them.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator

PROJECT_FILES = ("pyproject.toml", "requirements.txt", "setup.py", "Pipfile", "manage.py")

_MAX_FILES = 64
_MAX_FILE_SIZE = 128 * 1024
_REFERENCE = (
    r"""(?:^[ \t]*(?:from|import)[ \t]+|["'])(\w+)\.(\w+)"""
    r"|^[ \t]*from[ \t]+(\w+)[ \t]+import[\s(]+(\w+)"
)
"""A package and something in it: `import a.b`, `from a import b`, or `"a.b"` as Django has it."""


def import_path(root: str, file: str) -> tuple[str, list[str], list[str]]:
    """The folder that names the file's module, and those to search before and after packages."""
    # The usual case. The rest would copy a dozen of the pages that a sandbox shares.
    if "/" not in file and not os.access(f"{root}/src", os.F_OK):
        return root, [root], []
    is_src_layout = file.startswith("src/") and not os.path.exists(f"{root}/src/__init__.py")
    top = usual = f"{root}/src" if is_src_layout else root
    folders = _folders_down_to(root, file)
    own = folders[-1]
    if len(folders) > folders.index(usual) + 2:
        top = package_root(root, file) or usual
    first = [root, usual, top]
    last: list[str] = []
    # In a package, a celery.py or a redis.py must not hide the library that it imports.
    is_package = own != top and (top != usual or _is_used_as_a_package(f"{root}/{file}"))
    (last if is_package else first).append(own)
    for folder in reversed(folders):
        has_src = os.path.isdir(f"{folder}/src")
        if (has_src or folder not in first) and is_project(folder):
            last += (folder, f"{folder}/src") if has_src else (folder,)
    return top, [*dict.fromkeys(first)], [each for each in dict.fromkeys(last) if each not in first]


def is_project(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in PROJECT_FILES)


def package_root(root: str, file: str) -> str | None:
    """The folder from which the code around `file` imports the package that holds it, if it does.

    For backend/app/main.py, `import app.models` says backend, and `import backend.app` the root.
    """
    folders = _folders_down_to(root, file)
    for path in itertools.islice(_modules_near(f"{root}/{file}"), _MAX_FILES):
        for match in re.finditer(_REFERENCE, _read(path), re.MULTILINE):
            package, name = filter(None, match.groups())
            for depth, folder in enumerate(folders[:-1]):
                if folders[depth + 1] == f"{folder}/{package}" and _has(folders[depth + 1], name):
                    # A package of that name at the root has always come first.
                    is_hidden = depth and _has(f"{root}/{package}", name)
                    if not is_hidden:
                        return folder
    return None


def _is_used_as_a_package(path: str) -> bool:
    """Whether a file's neighbours are imported through its package, not by their bare names."""
    folder = os.path.dirname(path)
    if not os.path.exists(package := f"{folder}/__init__.py"):
        return False
    name = re.escape(os.path.basename(folder))
    reference = rf"""^[ \t]*from\s+(\.|{name}\b)|(import\s+|["']){name}\.\w"""
    return bool(re.search(reference, f"{_read(path)}\n{_read(package)}", re.MULTILINE))


def _folders_down_to(root: str, file: str) -> list[str]:
    return list(itertools.accumulate([root, *file.split("/")[:-1]], "{}/{}".format))


def _modules_near(path: str) -> Iterator[str]:
    """The file, and then the Python files in and below its folder, the nearest first."""
    yield path
    waiting = [os.path.dirname(path)]
    for folder in waiting:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py"):
                yield f"{folder}/{name}"
            elif len(waiting) < _MAX_FILES and os.path.isdir(f"{folder}/{name}"):
                waiting.append(f"{folder}/{name}")


def _has(package: str, name: str) -> bool:
    is_module = os.path.exists(f"{package}/{name}.py") or os.path.isdir(f"{package}/{name}")
    binding = rf"^(?:(?:async )?def |class |from \..* import .*\b)?{name}\b"
    return is_module or bool(re.search(binding, _read(f"{package}/__init__.py"), re.MULTILINE))


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_FILE_SIZE)
    except OSError:
        return ""
