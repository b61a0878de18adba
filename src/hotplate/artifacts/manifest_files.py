"""Parses the TOML, JSON and YAML of manifests and locks. Each raises `SetupError` and `OSError`."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from hotplate.documents.text import decode_text
from hotplate.documents.yaml_loader import YamlOptions, read_yaml
from hotplate.model.errors import SetupError

Table = dict[str, Any]


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Blames `what` for a syntax error, or for a value of the wrong shape."""
    try:
        yield
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise SetupError(f"{what} is not valid: {error}") from None


def read_table(path: Path) -> Table:
    """The top of a file, which is empty if there is no such file."""
    if not path.is_file():
        return {}
    with reading(path):
        if path.suffix in (".yaml", ".yml"):
            documents = read_yaml(path, YamlOptions(scalar=lambda event: event.value))
            table = (documents[0].value if documents else None) or {}
        elif path.suffix == ".json" or path.name == "Pipfile.lock":
            table = json.loads(path.read_bytes())
        else:
            table = tomllib.loads(decode_text(path.read_bytes()))
        if not isinstance(table, dict):
            raise ValueError("expected a mapping at the top")
        return table


def table_at(table: Table, *keys: str) -> Table:
    for key in keys:
        table = table.get(key) or {}
    return table


def read_above(path: Path) -> Table:
    """Reads what may be a workspace's root. A broken file counts only beside a lock."""
    try:
        return read_table(path)
    except (SetupError, OSError):
        if any(path.parent.glob("*lock*")):
            raise
        return {}


def folders_up_to(top: Path, folder: Path) -> list[Path]:
    """`folder` and those above it, nearest first, as far as they lie in `top`."""
    return [each for each in (folder, *folder.parents) if each.is_relative_to(top)]


def folders_matching(
    root: Path, wanted: list[str], unwanted: list[str], manifest: str
) -> set[Path]:
    """The folders with a `manifest` that a workspace's globs name, apart from installed ones."""

    def files(patterns: list[str]) -> list[str]:
        return [os.path.normpath(f"./{each}/{manifest}") for p in patterns for each in _expand(p)]

    excluded = GitIgnoreSpec.from_lines(
        ["node_modules/", *(f"/{each}" for each in files(unwanted))]
    )
    return {
        Path(os.path.normpath(path.parent))
        for pattern in files(wanted)
        for path in root.glob(pattern)
        if not excluded.match_file(path.relative_to(root))
    }


def _expand(pattern: str) -> list[str]:
    """Spells out a glob such as `{apps,libs}/*`."""
    if not (found := re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", pattern)):
        return [pattern]
    return [found[1] + each + found[3] for each in found[2].split(",")]
