"""The folder in which a sandbox or a parent is given its function."""

import os
import shutil
from pathlib import Path

from hotplate.artifacts.trees import make_folder, remove_tree
from hotplate.backends.process.mounts import link_into_code
from hotplate.backends.process.workspace import SMALL_TREE, Workspace
from hotplate.backends.process.zygote import Zygote
from hotplate.backends.sandbox import CODE, SLOT
from hotplate.engine.backend import LoadSpec
from hotplate.model.function import Code, Function
from hotplate.model.language import NODE


class Slot:
    def __init__(self, path: Path, zygote: Zygote, name: str, workspace: Workspace) -> None:
        """`name` is that of its owner's scratch folder."""
        self.code: Code | None = None
        self._path = path
        self._spec = zygote.spec
        self._scratch = None if zygote.spec.namespaces else zygote.folders.scratch / name
        self._workspace = workspace
        self._is_made = False

    def make(self) -> None:
        self._is_made = True
        make_folder(self._path, 0o755)
        make_folder(self._path / CODE, 0o755)

    async def fill(self, function: Function) -> LoadSpec:
        """Links in the function's code, mounts and packages. Raises `OSError`."""
        spec, path = self._spec, self._path
        if function.code:
            self.code = function.code
            await self._workspace.place(function.code, path / CODE)
        copies = link_into_code(function.environment, spec.volumes, path, self._scratch)
        if packages := spec.packages.get(NODE.name):
            # Node.js looks for packages in each folder above a module.
            (path / str(NODE.packages_folder)).symlink_to(packages)
        if not spec.namespaces:
            return LoadSpec(f"{path}/{CODE}", copies=copies)
        return LoadSpec(f"{SLOT}/{CODE}", link_code_in=function.environment.code_at, copies=copies)

    def empty(self) -> bool:
        """Takes the code out again if that is quick, and says whether the slot is now as new."""
        if self._scratch or (self.code and self.code.entries > SMALL_TREE):
            return False
        try:
            if self._is_made and os.listdir(self._path) != [CODE]:
                return False
            for entry in list(os.scandir(f"{self._path}/{CODE}")) if self._is_made else ():
                (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        except OSError:
            return False
        self.code = None
        return True

    def rename(self, name: str) -> None:
        if self._is_made:
            self._path = self._path.rename(self._path.with_name(name))

    def remove(self) -> None:
        if self._is_made:
            remove_tree(self._path)
        if self._scratch:
            remove_tree(self._scratch)
