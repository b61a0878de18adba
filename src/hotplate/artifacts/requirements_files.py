"""Reads pip's requirements, in a file or in a script's inline metadata (PEP 723)."""

import re
import shlex
import tomllib
from dataclasses import replace
from pathlib import Path

from hotplate.artifacts.dependency_manifest import DependencyManifest
from hotplate.artifacts.manifest_files import Table, reading
from hotplate.documents.text import decode_text
from hotplate.model.language import PYTHON

_INLINE_BLOCK = re.compile(r"^# /// script\n((?:#(?: .*)?\n)+?)# ///$", re.MULTILINE)
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[ =]*(.+)")
_LOCAL_OPTION = re.compile(r"(?:-[ef]|--editable|--find-links)[ =]*(.+)")
_PIP_OPTION = re.compile(r"(-i|--index-url|--extra-index-url|--trusted-host)[ =]*(\S+)")
_VARIABLE = re.compile(r"\$\{(?!PROJECT_ROOT\})([A-Z0-9_]+)\}")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def read_requirements(manifest: DependencyManifest) -> DependencyManifest | None:
    return manifest if _follow_file(manifest, manifest.path) else None


def read_inline(script: Path) -> DependencyManifest | None:
    """Reads a script's inline metadata, or gives None if it asks for nothing."""
    block, metadata = inline_metadata(script)
    manifest = DependencyManifest(PYTHON.name, script, inline=f"{block}\n".encode())
    with reading(f"the script metadata in {script}"):
        for requirement in metadata.get("dependencies", ()):
            follow_requirement(manifest, requirement, script.parent)
    return manifest if metadata.get("dependencies") else None


def inline_metadata(script: Path) -> tuple[str, Table]:
    """The block as it is written, and what it says. Both are empty if the script has none."""
    lines = decode_text(script.read_bytes(), "replace").splitlines()
    if not (block := _INLINE_BLOCK.search("\n".join(map(str.rstrip, lines)))):
        return "", {}
    with reading(f"the script metadata in {script}"):
        return block[0], tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))


def follow_requirement(manifest: DependencyManifest, requirement: str, folder: Path) -> None:
    target = re.split(r"\s*;|\s+--", requirement.split(" @ ")[-1])[0].partition("[")[0].strip()
    if target.startswith((".", "/", "file:")) or "/" in target or target.endswith(_ARCHIVES):
        manifest.refer(target, folder)


def _follow_file(manifest: DependencyManifest, path: Path) -> bool:
    text = re.sub(r"\\\r?\n", " ", decode_text(path.read_bytes()))
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()]
    manifest.variables |= dict.fromkeys(_VARIABLE.findall("\n".join(lines)), path)
    for line in filter(None, lines):
        if included := _INCLUDE.fullmatch(line):
            known = {*manifest.beside, *manifest.outside}
            manifest.refer(shlex.split(included[1])[0], path.parent)
            for new in {*manifest.beside, *manifest.outside} - known:
                _follow_file(manifest, new)
        elif option := _LOCAL_OPTION.fullmatch(line):
            for folder in {path.parent, manifest.path.parent}:
                manifest.refer(shlex.split(option[1])[0].partition("[")[0], folder)
        elif _PIP_OPTION.match(line):
            # A URL is left out, since it may hold a password.
            found = (f"{n}={v}" if "host" in n else n for n, v in _PIP_OPTION.findall(line))
            options = (*manifest.installer.pip_options, *found)
            manifest.installer = replace(manifest.installer, pip_options=options)
        else:
            follow_requirement(manifest, line, manifest.path.parent)
    return any(lines)
