"""Finds a project's bake, notes it in functions, and says which manifests it is too old for."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from hotplate.artifacts.bake import ADVICE, Bake, Index, build_digest
from hotplate.artifacts.targets import Kind
from hotplate.model.errors import SetupError
from hotplate.model.function import Dependencies, Environment, Function
from hotplate.project.layout import Layout


def bake_of(path: Path | None) -> Bake | None:
    """Where the bake of the project at `path` is, or would be."""
    try:
        return _bake(Layout.of(path)) if path else None
    except SetupError:  # loading reports it, if the path is meant to be a project
        return None


def index_of(layout: Layout) -> Index | None:
    return bake.index() if (bake := _bake(layout)) else None


def with_bake(function: Function, index: Index) -> Function:
    """Notes what is baked for a function, so that another bake makes another revision."""
    builds, digest = [], function.code.digest if function.code else None
    for build in function.builds:
        digest = build_digest(function, build, digest)
        sets, baked = _noted(build.dependencies, index), index.fingerprint(Kind.BUILD, digest)
        builds.append(replace(build, dependencies=sets, baked=baked))
    environment = with_baked_sets(function.environment, index)
    return replace(function, environment=environment, builds=tuple(builds))


def with_baked_sets(environment: Environment, index: Index) -> Environment:
    return replace(environment, dependencies=_noted(environment.dependencies, index))


def _noted(sets: Iterable[Dependencies], index: Index) -> tuple[Dependencies, ...]:
    return tuple(replace(each, baked=index.fingerprint(Kind.SET, each.digest)) for each in sets)


def stale_manifests(index: Index, functions: Iterable[Function]) -> list[str]:
    needed = (each for function in functions for each in function.all_dependencies())
    return [
        f"the bake is not used for {each.label}, which is new or has changed since; {ADVICE}"
        for each in needed
        if each.digest not in index.manifests
    ]


def _bake(layout: Layout) -> Bake | None:
    """A lone file in a shared folder has none, since anybody might have put one there."""
    return None if layout.default_source().only else Bake(layout.folder)
