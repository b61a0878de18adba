"""Reads a pyproject.toml with its lock, which is uv's, Poetry's or a pylock.toml, and a Pipfile."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hotplate.artifacts.dependency_manifest import DependencyManifest
from hotplate.artifacts.manifest_files import Table, read_table, reading, table_at
from hotplate.artifacts.requirements_files import follow_requirement
from hotplate.artifacts.uv_workspaces import PYPROJECT, UvWorkspace, name_in
from hotplate.model.errors import SetupError
from hotplate.model.installer import Installer
from hotplate.model.language import PYTHON

PYLOCK = "pylock.toml"

_EVERYWHERE = [
    {"python_version": python, "python_full_version": f"{python}.0"}
    | {"sys_platform": system.lower(), "platform_system": system, "platform_machine": machine}
    for python in (f"3.{minor}" for minor in range(9, 20))
    for system, machine in (("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64"))
]


def read_pyproject(manifest: DependencyManifest, *, development: bool) -> DependencyManifest | None:
    document = read_table(manifest.path)
    found = _with_its_lock(manifest, document, development)
    about = table_at(document, "tool", "poetry") | table_at(document, "project")
    name, version = name_in(about.get("name", "")).replace("-", "_"), str(about.get("version", ""))
    if name and re.fullmatch(r"[\w.+!]+", version):
        manifest.installer = replace(manifest.installer, project=(name, version))
    return found


def _with_its_lock(
    manifest: DependencyManifest, document: Table, development: bool
) -> DependencyManifest | None:
    folder = manifest.path.parent
    project, poetry = table_at(document, "project"), table_at(document, "tool", "poetry")
    workspace = UvWorkspace(folder, {folder: document})
    if manifest.path.name == PYPROJECT and not manifest.within:
        workspace = UvWorkspace.around(folder)
    is_uvs = (workspace.root / "uv.lock").is_file() and (project or not poetry)
    is_dynamic = "dependencies" in project.get("dynamic", ()) or (poetry and not project)
    groups, has_more = _default_groups(document), any(optional_parts(document).values())
    is_wanted = project.get("dependencies") or is_dynamic or (development and has_more)
    if not is_uvs and (folder / "poetry.lock").is_file() and (is_wanted or poetry):
        return _poetry(manifest, document, development)
    if not is_uvs and (folder / PYLOCK).is_file():
        return read_pylock(manifest, folder / PYLOCK)
    if poetry.get("package-mode") is False and not project.get("dependencies"):
        if poetry.get("dependencies", {}).keys() <= {"python"}:
            return None
        raise SetupError(f"only Poetry can read {manifest.path}; run `poetry lock` beside it")
    if is_dynamic:
        manifest.refer(".", folder)  # only its build backend knows
    # A root that is no project stands for all the members.
    listed = [manifest.path]
    if not project and not is_dynamic:
        listed = [each / PYPROJECT for each in sorted(workspace.needed_by(folder))]
    if not is_wanted and listed in ([], [manifest.path]):
        return None
    _follow_workspace(manifest, workspace)
    own = os.path.relpath(manifest.path, workspace.root)
    manifest.installer = Installer(
        root=os.path.relpath(workspace.root, folder),
        arguments=tuple(f"-r./{os.path.relpath(each, workspace.root)}" for each in listed),
        development_arguments=tuple(f"--group={own}:{name}" for name in groups),
    )
    if is_uvs and manifest.path.name == PYPROJECT:
        manifest.use_lock(workspace.root / "uv.lock")
        manifest.installer = replace(manifest.installer, name="uv")
    return manifest


def read_pylock(manifest: DependencyManifest, lock: Path) -> DependencyManifest | None:
    """Raises `SetupError` if the lock lacks what a pyproject.toml beside it asks for."""
    with reading(lock):
        packages = read_table(lock).get("packages", [])
        for package in packages:
            places = [package.get(key, {}) for key in ("directory", "archive", "sdist", "wheels")]
            for path in (*_values(places, "path"), *_values(places, "url")):
                manifest.refer(path, lock.parent)
        versions = [(each["name"], each.get("version")) for each in packages]
    if lock.name == PYLOCK:
        with reading(beside := lock.with_name(PYPROJECT)):
            for requirement in table_at(read_table(beside), "project").get("dependencies", ()):
                if not _is_locked(requirement, versions):
                    raise SetupError(
                        f"{lock} is out of date, since it lacks {requirement}: make it again, as "
                        f"with `uv pip compile {PYPROJECT} -o {PYLOCK}`"
                    )
    manifest.path = lock
    manifest.use_lock(lock)
    manifest.refer("uv.toml", lock.parent)
    return manifest if packages else None


def read_pipfile(manifest: DependencyManifest, *, development: bool) -> DependencyManifest | None:
    """A Pipfile with no lock is not honoured."""
    lock = manifest.path.with_name("Pipfile.lock")
    with reading(lock):
        locked = read_table(lock)
        wanted, others = (table_at(locked, key) for key in ("default", "develop"))
        for key in ("path", "file"):
            manifest.refer_to_all(_values([*wanted.values(), *others.values()], key), lock.parent)
    manifest.use_lock(lock)
    manifest.installer = Installer("pipenv", tool="pipenv", development_arguments=("--dev",))
    is_wanted = (
        wanted or table_at(read_table(manifest.path), "packages") or (development and others)
    )
    return manifest if locked and is_wanted else None


def _poetry(
    manifest: DependencyManifest, document: Table, development: bool
) -> DependencyManifest | None:
    poetry, lock = table_at(document, "tool", "poetry"), manifest.path.with_name("poetry.lock")
    manifest.use_lock(lock)
    with reading(lock):
        for source in _values(read_table(lock).get("package", ()), "source"):
            if source.get("type") in ("directory", "file"):
                manifest.refer(source["url"], lock.parent)
    declared = table_at(poetry, "group")
    parts = optional_parts(document)
    groups = {name for name in parts["groups"] if not table_at(declared, name).get("optional")}
    manifest.installer = Installer(
        "poetry",
        tool=f"poetry{poetry.get('requires-poetry', '>=2,<3')}",
        development_arguments=tuple(f"--only={name}" for name in sorted(groups)),
    )
    wanted = table_at(poetry, "dependencies").keys() - {"python"}
    is_wanted = wanted or table_at(document, "project").get("dependencies")
    return manifest if is_wanted or (development and any(parts.values())) else None


def optional_parts(document: Table) -> dict[str, list[str]]:
    """The names of a pyproject.toml's `extras` and of its `groups`."""
    poetry = table_at(document, "tool", "poetry")
    extras = [*table_at(document, "project", "optional-dependencies"), *table_at(poetry, "extras")]
    groups = [*table_at(document, "dependency-groups"), *table_at(poetry, "group")]
    return {"extras": extras, "groups": groups + ["dev"] * ("dev-dependencies" in poetry)}


def _follow_workspace(manifest: DependencyManifest, workspace: UvWorkspace) -> None:
    folder = manifest.path.parent
    needed = workspace.needed_by(folder)
    manifest.beside += sorted(needed)
    manifest.refer_to_all(PYTHON.install_files, workspace.root)
    for member in workspace.projects.keys() - {folder}:
        manifest.refer(PYPROJECT, member)
    waiting = {each: workspace.projects[each] for each in {folder, workspace.root, *needed}}
    seen = set(waiting)
    while waiting:
        each, document = waiting.popitem()
        settings, known = table_at(document, "tool", "uv"), len(manifest.beside)
        sources = _values(table_at(settings, "sources").values(), "path")
        indexes = _values(settings.get("index", ()), "url")
        manifest.refer_to_all((*sources, *settings.get("find-links", ()), *indexes), each)
        for requirement in table_at(document, "project").get("dependencies", ()):
            follow_requirement(manifest, requirement, each)
        # A local project may have local dependencies of its own.
        for local in set(manifest.beside[known:]) - seen:
            seen.add(local)
            waiting[local] = read_table(local / PYPROJECT)


def _default_groups(document: Table) -> list[str]:
    groups = table_at(document, "dependency-groups")
    wanted = table_at(document, "tool", "uv").get("default-groups", ["dev"])
    return [name for name in groups if wanted == "all" or name in wanted]


def _is_locked(text: str, versions: list[tuple[str, str | None]]) -> bool:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    requirement = Requirement(text)
    marker = requirement.marker
    # A lock may be for one platform or Python, so it need not have what only some of them need.
    is_optional = marker is not None and not all(map(marker.evaluate, _EVERYWHERE))
    return is_optional or any(
        canonicalize_name(name) == canonicalize_name(requirement.name)
        and (not version or requirement.specifier.contains(version, prereleases=True))
        for name, version in versions
    )


def _values(tables: Any, key: str) -> Iterator[Any]:
    for table in tables:
        if isinstance(table, list):
            yield from _values(table, key)
        elif key in table:
            yield table[key]
