"""Reads a package.json, and chooses among npm, pnpm and yarn by its lock and `packageManager`."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from hotplate.artifacts.dependency_manifest import DependencyManifest
from hotplate.artifacts.manifest_files import Table, read_table, table_at
from hotplate.artifacts.node_workspaces import (
    PACKAGE,
    PNPM_WORKSPACE,
    NodeWorkspace,
    dependencies_of,
)
from hotplate.documents.text import decode_text
from hotplate.model.errors import SetupError
from hotplate.model.installer import Installer
from hotplate.model.language import NODE

_LOCKS = {
    "npm": ("npm-shrinkwrap.json", "package-lock.json"),
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
}
_INSTALL_SCRIPTS = {"install", "postinstall"}
_YARN_SETTINGS = ".yarnrc.yml"
_SETTINGS = {
    "npm": NODE.install_files,
    "pnpm": (".npmrc", PNPM_WORKSPACE, ".pnpmfile.cjs", ".pnpmfile.mjs"),
    "yarn": (".npmrc", ".yarnrc", _YARN_SETTINGS, ".yarn/patches", ".yarn/plugins"),
}
_PNPM_FOR_LOCK = {"5.3": "6", "5.4": "7", "6.0": "8", "6.1": "8", "9.0": "10"}
_YARN_FOR_LOCK = {"4": "2", "5": "3.1", "6": "3", "8": "4.13", "9": "4.14"}
_LOCAL = ("file:", "link:", "portal:", ".", "/")
_VARIABLE = re.compile(r"^[^#;\n]*?\$\{(\w+)\}", re.MULTILINE)
_CLASSIC = re.compile(r"\D*[01]\b")
_RANGE = re.compile(r"[\w.^~<>=*| -]+")


def read_package_json(
    manifest: DependencyManifest, *, development: bool, source: Path | None
) -> DependencyManifest | None:
    """A workspace that lies whole within `source` is installed once, for all its members."""
    folder = manifest.path.parent
    package = {} if manifest.path.name == PNPM_WORKSPACE else read_table(manifest.path)
    wanted = dependencies_of(package, development=development)
    if manifest.within:
        # Fission's and OpenWhisk's builders run npm, whatever else the archive has.
        manifest.refer_to_all((*NODE.install_files, *_local(wanted, ("file:", ".", "/"))), folder)
        if package.get("workspaces"):
            manifest.refer(".", folder)
        return manifest if wanted or package.get("workspaces") else None
    workspace = NodeWorkspace.around(folder)
    if not wanted and not (workspace and workspace.root == folder):
        return None
    root, packages = (
        (workspace.root, workspace.packages) if workspace else (folder, {folder: package})
    )
    if workspace:
        _follow_workspace(manifest, workspace, source)
    for each, its_package in packages.items():
        manifest.refer_to_all(_local(dependencies_of(its_package)), each)
        for script in sorted(table_at(its_package, "scripts").keys() & _INSTALL_SCRIPTS):
            end = f": its `{script}` script is not run, so packages stay as they were published"
            manifest.not_honoured.append((each / PACKAGE, end))
    manifest.installer = replace(
        _choose_installer(manifest, root, packages[root]),
        root=os.path.relpath(root, manifest.path.parent),
        members=tuple(str(each.relative_to(root)) for each in packages if each != root),
    )
    for path in (root / ".npmrc", root / _YARN_SETTINGS):
        if path in manifest.beside:
            manifest.variables |= dict.fromkeys(_VARIABLE.findall(_text(path)), path)
    return manifest


def _follow_workspace(
    manifest: DependencyManifest, workspace: NodeWorkspace, source: Path | None
) -> None:
    manifest.workspace = workspace
    if source and workspace.root.is_relative_to(source):
        if (workspace.root / PACKAGE).is_file():
            manifest.path = workspace.root / PACKAGE
        else:  # which pnpm allows
            manifest.path = workspace.root / PNPM_WORKSPACE
        needed = workspace.not_linked()
    else:
        folder = manifest.path.parent
        users = workspace.packages if folder == workspace.root else (folder, workspace.root)
        needed = {member for each in users for member in workspace.needed_by(each)}
        end = ": its `build` script is not run; for that, make the workspace's root the `source`"
        for member in sorted(needed - {folder}):
            if "build" in table_at(workspace.packages[member], "scripts"):
                manifest.not_honoured.append((member / PACKAGE, end))
    manifest.beside += sorted(needed)
    for folder in workspace.packages:
        manifest.refer(PACKAGE, folder)


def _local(wanted: Table, prefixes: tuple[str, ...] = _LOCAL) -> list[str]:
    local = (
        each for each in wanted.values() if isinstance(each, str) and each.startswith(prefixes)
    )
    return [re.sub("^(link|portal):", "", each) for each in local]


def _choose_installer(manifest: DependencyManifest, root: Path, package: Table) -> Installer:
    locks = {
        tool: root / name
        for tool, names in _LOCKS.items()
        for name in reversed(names)
        if (root / name).is_file()
    }
    name, version = _declared_manager(package)
    # A lock that is there counts for more than a tool that has none.
    if name not in (locks or _LOCKS):
        unlocked = "pnpm" if (root / PNPM_WORKSPACE).is_file() else "npm"
        declared, name, version = name, next(iter(locks), unlocked), ""
        if declared:
            why = f"there is no lock of {declared}'s" if declared in _LOCKS else "hotplate lacks it"
            end = f" asks for {declared}, but is installed with {name}, since {why}"
            manifest.not_honoured.append((root / PACKAGE, end))
    if lock := locks.get(name):
        manifest.use_lock(lock)
    manifest.refer_to_all(_SETTINGS[name], root)
    if name == "npm":
        return Installer()
    version = version or table_at(package, "engines").get(name, "")
    if version and not _RANGE.fullmatch(version):
        raise SetupError(f"{root / PACKAGE} asks for {name} {version!r}, which is not a version")
    return (_pnpm if name == "pnpm" else _yarn)(manifest, root, package, version)


def _declared_manager(package: Table) -> tuple[str, str]:
    if declared := package.get("packageManager"):
        name, _, version = declared.partition("@")
        return name, version.partition("+")[0]
    declared = table_at(package, "devEngines").get("packageManager") or {}
    first = declared[0] if isinstance(declared, list) else declared
    return first.get("name", ""), first.get("version", "").partition("+")[0]


def _pnpm(manifest: DependencyManifest, root: Path, package: Table, version: str) -> Installer:
    for settings in (table_at(package, "pnpm"), read_table(root / PNPM_WORKSPACE)):
        manifest.refer_to_all(table_at(settings, "patchedDependencies").values(), root)
        manifest.refer_to_all(_local(table_at(settings, "overrides")), root)
    found = re.search(r"^lockfileVersion: ['\"]?([\d.]+)", _text(manifest.lock), re.MULTILINE)
    for_lock = _PNPM_FOR_LOCK.get(found[1], "latest") if found else "10"
    return Installer("pnpm", tool=f"pnpm@{_prefer(version, for_lock)}")


def _yarn(manifest: DependencyManifest, root: Path, package: Table, version: str) -> Installer:
    resolutions, settings = table_at(package, "resolutions"), read_table(root / _YARN_SETTINGS)
    manifest.refer_to_all(_local(resolutions), root)
    lock = _text(manifest.lock)
    found = re.search(r"^__metadata:\s+version: (\d+)", lock, re.MULTILINE)
    is_current = found or (not lock.strip() and settings)
    if is_current and _CLASSIC.match(version):
        version = ""  # which only starts the project's own copy
    for_lock = _YARN_FOR_LOCK.get(found[1] if found else "", "4") if is_current else "1"
    version = _prefer(version, for_lock)
    if _CLASSIC.match(version):
        own = re.findall(
            r"^\W?yarn-offline-mirror\W? +\"?([^\"\r\n]+)", _text(root / ".yarnrc"), re.M
        )
        manifest.refer_to_all(own, root)
        return Installer("yarn_classic", tool=f"yarn@{version}")
    patches = re.findall(r"@patch:[^#\s\"]+#(?:~/)?([^:\s\"]+\.patch)", unquote(lock))
    plugins = [
        each["path"] if isinstance(each, dict) else each for each in settings.get("plugins", ())
    ]
    manifest.refer_to_all((*patches, *plugins), root)
    if (own_copy := settings.get("yarnPath")) and (root / own_copy).is_file():
        manifest.refer(own_copy, root)
        return Installer("yarn", arguments=(own_copy,))
    if registry := settings.get("npmRegistryServer"):
        manifest.generated[root / ".hotplate-npmrc"] = _npm_settings(registry, settings)
    version = "2" if version.startswith("2.") else version  # few of which are on the registry
    return Installer("yarn", tool=f"@yarnpkg/cli-dist@{version}")


def _npm_settings(registry: str, yarn_settings: Table) -> bytes:
    """yarn's registry in npm's words, since npm is what fetches yarn."""
    if "${" in registry:
        return b""
    host = "//" + registry.partition("//")[2].rstrip("/")
    tables = table_at(yarn_settings, "npmRegistries").items()
    own: Table = next((table for url, table in tables if url.rstrip("/").endswith(host)), {})
    token = re.sub(
        r":?-[^}]*\}", "}", own.get("npmAuthToken") or yarn_settings.get("npmAuthToken", "")
    )
    return f"registry={registry}\n{f'{host}/:_authToken={token}' if token else ''}\n".encode()


def _prefer(declared: str, for_lock: str) -> str:
    """The version to fetch. A range with no upper bound would give one too new for the lock."""
    if not declared or declared == "*":
        return for_lock
    if not (found := re.match(r">=? *v?(\d+)", declared)) or "<" in declared:
        return declared
    is_new_enough = not for_lock[0].isdigit() or int(for_lock.partition(".")[0]) >= int(found[1])
    return for_lock if is_new_enough else found[1]


def _text(path: Path | None) -> str:
    return decode_text(path.read_bytes(), "replace") if path and path.is_file() else ""
