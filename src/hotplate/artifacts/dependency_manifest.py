"""What reading a manifest gives: its installer, and the files that installing depends on."""

import codecs
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hotplate.artifacts.node_workspaces import NodeWorkspace
from hotplate.model.installer import Installer


@dataclass(slots=True)
class DependencyManifest:
    runtime: str
    path: Path
    inline: bytes | None = None
    """A script's inline metadata, which then stands in for the file."""
    beside: list[Path] = field(default_factory=list)
    """The files and folders that the manifest refers to by relative path."""
    outside: list[Path] = field(default_factory=list)
    within: Path | None = None
    """The folder that an untrusted manifest must keep to."""
    installer: Installer = field(default_factory=Installer)
    lock: Path | None = None
    """The lock file that is honoured."""
    generated: dict[Path, bytes] = field(default_factory=dict)
    """Files for the installer that the project does not have, or has in another form."""
    workspace: NodeWorkspace | None = None
    variables: dict[str, Path] = field(default_factory=dict)
    """The variables that its settings read, each with the file that does."""
    not_honoured: list[tuple[Path, str]] = field(default_factory=list)
    """The end of a warning about each of these files."""

    def refer(self, target: str, folder: Path) -> None:
        if target.startswith("file://"):
            target = unquote(urlsplit(target).path)
        elif "://" in target:
            return
        target = target.removeprefix("file:")
        path = Path(os.path.normpath(folder / target))
        if self.within and not path.is_relative_to(self.within):
            raise ValueError(f"it refers to {path.name}, which is outside the package")
        if path.exists():
            (self.outside if os.path.isabs(target) else self.beside).append(path)

    def refer_to_all(self, targets: Iterable[str], folder: Path) -> None:
        for target in targets:
            self.refer(target, folder)

    def use_lock(self, lock: Path) -> None:
        self.lock = lock
        self.beside.append(lock)
        # Poetry and yarn cannot read past a byte order mark.
        if lock.is_file() and (data := lock.read_bytes()).startswith(codecs.BOM_UTF8):
            self.generated[lock] = data.removeprefix(codecs.BOM_UTF8)
