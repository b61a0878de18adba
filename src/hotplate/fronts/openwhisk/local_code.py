"""Gives our agents what an image would have: the convention, an unpacked archive and packages."""

import enum
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate import guest
from hotplate.artifacts import packages
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import SourceFile, list_tree
from hotplate.artifacts.trees import scratch_folder
from hotplate.fronts.openwhisk import archives, image_packages
from hotplate.fronts.openwhisk.actions import Action
from hotplate.model.errors import SetupError
from hotplate.model.function import Code, Dependencies
from hotplate.model.language import LANGUAGES, NODE, PYTHON
from hotplate.model.limits import Limits
from hotplate.model.units import MIB

log = logging.getLogger(__name__)

_ARCHIVE = "action"
"""The folder, beside the conventions, in which they look for an unpacked archive."""
_BUNDLED = {PYTHON.name: "virtualenv", NODE.name: "node_modules"}
"""The folder in which an archive brings its packages. Its manifest is then not installed."""
_LONGEST_SCANNED = 16 * MIB


class PackageSets(enum.Flag):
    NONE = 0
    OWN = 1
    IMAGE = 2
    BOTH = OWN | IMAGE


@dataclass(frozen=True, slots=True)
class ActionCode:
    code: Code
    dependencies: tuple[Dependencies, ...] = ()
    """The action's own packages, and after them the image's."""


class LocalCode:
    """Its methods block."""

    def __init__(self, snapshots: Snapshots, limits: Limits) -> None:
        self.snapshots, self._limits = snapshots, limits
        paths = sorted((guest.FOLDER / "openwhisk").glob("whisk_action.*"))
        self._files = [SourceFile.of(each) for each in paths]
        self.conventions = snapshots.take(self._files)

    def prepare(self, action: Action, runtime: str, sets: PackageSets) -> ActionCode:
        """Raises `ValueError` if the archive or its manifest is not valid, and `OSError`."""
        with scratch_folder() as scratch:
            folder, code = scratch.resolve() / _ARCHIVE, self.conventions
            if action.binary and action.code:
                archives.unpack(action.code, folder, self._limits)
                files = list_tree(folder, folder.parent)
                code = self.snapshots.take([*self._files, *files])
                texts, own = _sources(files, runtime), _own_modules(folder)
            else:
                folder.mkdir()
                texts, own = iter([action.code or ""]), set()
            found = []
            if PackageSets.OWN in sets:
                found.append(self._own_packages(folder, runtime, action.id))
            if PackageSets.IMAGE in sets:
                found.append(image_packages.needed_by(runtime, texts, own, self.snapshots))
        return ActionCode(code, tuple(filter(None, found)))

    def _own_packages(self, folder: Path, runtime: str, action_id: str) -> Dependencies | None:
        manifest = folder / LANGUAGES[runtime].manifests[0]
        if not manifest.is_file() or (folder / _BUNDLED[runtime]).is_dir():
            return None
        if runtime == NODE.name and not os.path.lexists(settings := folder / ".npmrc"):
            settings.write_text(image_packages.NPM_SETTINGS)
        try:
            found = packages.of_archive(folder, manifest, self.snapshots)
        except SetupError as error:
            why = str(error).replace(f"{folder}/", "")
            if runtime != NODE.name:
                raise ValueError(why) from None
            log.warning("%s gets none of its own packages: %s", action_id, why)
            return None
        return found and replace(found, label=f"{action_id}/{manifest.name}")


def _sources(files: Sequence[SourceFile], runtime: str) -> Iterator[str]:
    for file in files:
        is_source = file.name.endswith((*LANGUAGES[runtime].suffixes, "/exec")) and not file.link
        if is_source and _BUNDLED[runtime] not in file.name.split("/"):
            with open(file.path, encoding="latin-1") as content:
                yield content.read(_LONGEST_SCANNED)


def _own_modules(folder: Path) -> set[str]:
    patterns = ("*.py", "*/__init__.py", "virtualenv/lib/*/site-packages/*", "node_modules/*")
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {path.parent.name if path.stem == "__init__" else path.stem for path in paths}
