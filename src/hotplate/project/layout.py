"""Finds a project's folder and its configuration."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.source import Source
from hotplate.model.errors import SetupError
from hotplate.model.language import SUFFIXES

CONFIG_NAMES = ("hotplate.yaml", "hotplate.yml")


@dataclass(frozen=True, slots=True)
class Layout:
    folder: Path
    config: Path | None
    file: Path | None
    """The one script to serve, if a script was named in place of a folder."""

    @classmethod
    def of(cls, path: Path) -> "Layout":
        if not path.exists():
            raise SetupError(f"{path} does not exist")
        if path.suffix in (".yaml", ".yml") and path.is_file():
            return cls(path.parent, path, None)
        if not path.is_dir() and path.suffix not in SUFFIXES:
            raise SetupError(
                f"{path} is not a folder, a Python or JavaScript file, or a hotplate.yaml"
            )
        folder = path if path.is_dir() else path.parent
        configs = (folder / name for name in CONFIG_NAMES)
        config = next((each for each in configs if each.is_file()), None)
        return cls(folder, config, None if path.is_dir() else path)

    def default_source(self) -> Source:
        """The project's folder, unless a lone file merely happens to lie in a shared one."""
        folder = self.folder.resolve()
        temporary = Path(tempfile.gettempdir()).resolve(), Path("/tmp").resolve()
        shared = Path.home().resolve().is_relative_to(folder) or folder in temporary
        return Source(self.folder, self.file.name if self.file and shared else None)
