"""Finds a project's bake, and says which manifests it is too old for."""

from collections.abc import Iterable
from pathlib import Path

from hotplate.artifacts.bake import ADVICE, Bake
from hotplate.model.errors import SetupError
from hotplate.model.function import Function
from hotplate.project.layout import Layout


def bake_of(path: Path | None) -> Bake | None:
    """Where the bake of the project at `path` is, or would be."""
    try:
        return _bake(Layout.of(path)) if path else None
    except SetupError:  # loading reports it, if the path is meant to be a project
        return None


def stale_manifests(layout: Layout, functions: Iterable[Function]) -> list[str]:
    if not (bake := _bake(layout)) or not (index := bake.index()):
        return []
    needed = (each for function in functions for each in function.all_dependencies())
    return [
        f"the bake is not used for {each.label}, which is new or has changed since; {ADVICE}"
        for each in needed
        if each.digest not in index.manifests
    ]


def _bake(layout: Layout) -> Bake | None:
    """A lone file in a shared folder has none, since anybody might have put one there."""
    return None if layout.default_source().only else Bake(layout.folder)
