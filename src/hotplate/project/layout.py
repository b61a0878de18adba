"""Finds a project's folder, its configuration and the functions that need none."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from hotplate.artifacts.source import Source
from hotplate.model.errors import SetupError
from hotplate.model.function import Handler
from hotplate.project.document import Node
from hotplate.project.outline import Outlines
from hotplate.project.readers import NAME
from hotplate.project.schema import Section

CONFIG_NAMES = ("hotplate.yaml", "hotplate.yml")


@dataclass(frozen=True, slots=True)
class Layout:
    folder: Path
    config: Path | None
    file: Path | None
    """Set when one file was asked for."""

    @classmethod
    def of(cls, path: Path) -> "Layout":
        if not path.exists():
            raise SetupError(f"{path} does not exist")
        if path.suffix in (".yaml", ".yml") and path.is_file():
            return cls(path.parent, path, None)
        if not path.is_dir() and path.suffix != ".py":
            raise SetupError(f"{path} is not a folder, a Python file or a hotplate.yaml")
        folder = path if path.is_dir() else path.parent
        configs = (folder / name for name in CONFIG_NAMES)
        config = next((each for each in configs if each.is_file()), None)
        return cls(folder, config, None if path.is_dir() else path)

    def default_source(self) -> Source:
        """The project's folder, unless a lone file merely happens to lie in a shared one."""
        folder = self.folder.resolve()
        shared = Path.home().resolve().is_relative_to(folder) or folder in (
            Path(tempfile.gettempdir()).resolve(),
            Path("/tmp").resolve(),
        )
        return Source(self.folder, self.file.name if self.file and shared else None)

    def discover(self, outlines: Outlines, warnings: list[str]) -> dict[str, Section]:
        """Each top-level file that has a handler is a function."""
        found: dict[str, Section] = {}
        for file in [self.file] if self.file else sorted(self.folder.glob("*.py")):
            if not self.file and (file.name.startswith((".", "_")) or not file.is_file()):
                continue
            outline, name = outlines[file], file.stem.lower()
            if not outline.defines("handler") and not (self.file and outline.syntax_error):
                continue
            if not NAME.fullmatch(name) or name in found:
                warnings.append(f"{file} is not served: {name!r} is taken, or cannot be a name")
            else:
                found[name] = Section({"handler": Handler(file.name)}, Node(file, 1, ""))
        return found
