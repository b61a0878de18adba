"""Decides how a function is built: by `build`, by its package.json, or as TypeScript."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from hotplate.artifacts.installers import packages_within
from hotplate.artifacts.node_workspaces import NodeWorkspace
from hotplate.artifacts.packages import Packages, runtimes_of, with_development
from hotplate.artifacts.source import Source, SourceFile
from hotplate.model.function import Build, Code, Dependencies, Function, Handler
from hotplate.model.language import NODE, PYTHON, TYPESCRIPT_SUFFIXES
from hotplate.project.sections import Settings

ESBUILD = "0.28.2"

_MANIFEST = NODE.manifests[0]
# TypeScript that was written for CommonJS uses these, and often lies beside no package.json.
_AS_A_MODULE = (
    "--format=esm",
    "--define:__dirname=import.meta.dirname",
    "--define:__filename=import.meta.filename",
    '--banner:js=globalThis.require ??= (await import("node:module"))'
    ".createRequire(import.meta.url);",
)
_AS_COMMONJS = (
    "--format=cjs",
    "--define:import.meta.dirname=__dirname",
    "--define:import.meta.filename=__filename",
    "--define:import.meta.url=__fileurl",
    '--banner:js="use strict"; const __fileurl = '
    'require("node:url").pathToFileURL(__filename).href;',
)
_EXTENDS_A_PACKAGE = re.compile(rb'"extends"\s*:\s*(\[\s*("[^"]*"\s*,\s*)*)?"[^."]')


@dataclass(eq=False)
class BuildPlanner:
    folder: Path
    packages: Packages
    snapshot: Callable[[Sequence[SourceFile]], Code]

    def command(self, function: Function, settings: Settings, source: Source) -> tuple[str, ...]:
        """The project's own build command for a function, which is empty if there is none."""
        entry = function.entry
        if "build" in settings:
            return tuple(settings["build"])
        if isinstance(entry, Handler):
            # TypeScript is compiled for it, and a Python project's package.json is its pages'.
            is_for_node = function.environment.runtime == NODE.name and not _is_typescript(entry)
        else:
            is_for_node = NODE.name in runtimes_of(entry.argv[0])
        if not is_for_node or not (folder := self._package_folder(function, source)):
            return ()
        # A workspace's own script comes first, since it builds the members in their order.
        workspace = NodeWorkspace.around(Path(os.path.abspath(folder)))
        is_whole = workspace and workspace.root.is_relative_to(os.path.abspath(source.folder))
        folders = [workspace.root, folder] if workspace and is_whole else [folder]
        if not (folder := next((each for each in folders if script(each, "build")), None)):
            return ()
        within = os.path.relpath(folder, source.folder)
        return "npm", "run", "build", "--silent", *(() if within == "." else ("--prefix", within))

    def builds(
        self, function: Function, argv: tuple[str, ...], source: Source
    ) -> tuple[Build, ...]:
        """Takes a function with its handler's file and its packages. Raises `SetupError`."""
        builds = [self._own(function, argv, source)] if argv else []
        if isinstance(entry := function.entry, Handler) and _is_typescript(entry):
            build = self._typescript(entry, self._package_folder(function, source))
            if _extends_a_package(source.folder, entry.file):
                # A container has one set for each language, so here npx brings the compiler.
                argv = "npx", "-y", f"esbuild@{ESBUILD}", *build.argv[1:]
                build = replace(self._own(function, argv, source), handler=build.handler)
            builds.append(build)
        return tuple(builds)

    def _own(self, function: Function, argv: tuple[str, ...], source: Source) -> Build:
        python = [each for each in function.environment.dependencies if each.runtime == PYTHON.name]
        folder = self._package_folder(function, source)
        node = None
        if folder:
            node = self.packages.beside(NODE.name, folder, source.folder, development=True)
        sets = (*map(with_development, python), *filter(None, [node]))
        if not node:
            return Build(argv, sets)
        manifest = os.path.relpath(self.folder / node.label, source.folder)
        ups = [".."] * len(PurePosixPath(node.manifest).parts)
        return Build(
            argv, sets, posixpath.normpath("/".join([manifest, *ups])), packages_within(node)
        )

    def _typescript(self, handler: Handler, package: Path | None) -> Build:
        suffix = PurePosixPath(handler.file).suffix
        is_commonjs = package is not None and _read(package).get("type") != "module"
        is_module = suffix == ".mts" or (suffix != ".cts" and not is_commonjs)
        output = f"{handler.file}.{'mjs' if is_module else 'cjs'}"
        argv = (
            *("esbuild", f"./{handler.file}", f"--outfile=./{output}", "--bundle", "--keep-names"),
            *("--packages=external", "--platform=node", "--target=node20", "--sourcemap=inline"),
            *("--sources-content=false", "--log-level=warning"),
            *(_AS_A_MODULE if is_module else _AS_COMMONJS),
        )
        return Build(argv, (self._esbuild,), handler=output)

    @cached_property
    def _esbuild(self) -> Dependencies:
        content = json.dumps({"dependencies": {"esbuild": ESBUILD}}).encode()
        inputs = self.snapshot([SourceFile(_MANIFEST, os.devnull, len(content), content)])
        return Dependencies(NODE.name, inputs.digest[:24], inputs, _MANIFEST, "esbuild")

    def _package_folder(self, function: Function, source: Source) -> Path | None:
        """The folder of the package.json that is nearest to the function, within its source."""
        file = function.entry.file if isinstance(function.entry, Handler) else _MANIFEST
        folders = (source.folder / parent for parent in PurePosixPath(file).parents)
        found = (folder for folder in folders if (folder / _MANIFEST).is_file())
        return None if source.only else next(found, None)


def script(folder: Path, name: str) -> str:
    """One of the scripts in a folder's package.json, or nothing."""
    scripts = _read(folder).get("scripts")
    found = scripts.get(name) if isinstance(scripts, dict) else None
    return found if isinstance(found, str) else ""


def main_file(folder: Path) -> str:
    """What `node .` runs."""
    return str(_read(folder).get("main") or "index.js")


def _read(folder: Path) -> dict[str, Any]:
    try:
        package = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}  # finding the packages reports it
    return package if isinstance(package, dict) else {}


def _extends_a_package(source: Path, file: str) -> bool:
    """Whether the compiler needs the development dependencies, for a base of a tsconfig.json."""
    folders = (source / parent for parent in PurePosixPath(file).parents)
    configs = (path for folder in folders for path in folder.glob("tsconfig*.json"))
    return any(_EXTENDS_A_PACKAGE.search(path.read_bytes()) for path in configs)


def _is_typescript(handler: Handler) -> bool:
    return handler.file.endswith(TYPESCRIPT_SUFFIXES)
