"""What it takes to build a source package: the dependencies that Fission's builder would add."""

import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate.artifacts.packages import Packages
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import Source, SourceFile
from hotplate.documents.text import decode_text
from hotplate.model.function import Dependencies
from hotplate.model.language import LANGUAGES, PYTHON

_IN_THE_IMAGE = ("flask>=3,<4", "httplib2", "python-dateutil", "redis", "requests")
"""What functions can import in Fission's Python environment without asking for it."""
_SHADOWED = re.compile(
    r"\s*(flask|werkzeug|jinja2|itsdangerous|markupsafe|click|blinker|httplib2|python.dateutil"
    r"|redis|requests|urllib3|idna|certifi|six)\s*($|[=<>~!;#])",
    re.IGNORECASE,
)
"""Requirements that have no effect in Fission, where the image's versions come first."""


@dataclass(frozen=True, slots=True)
class Build:
    language: str
    lacks_the_image: bool = False


def files_in(folder: Path, base: Path) -> list[SourceFile]:
    paths = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [SourceFile(str(p.relative_to(base)), str(p), p.stat().st_size) for p in paths]


def dependencies(
    folder: Path, package: str, build: Build, snapshots: Snapshots
) -> Dependencies | None:
    """What the source in `folder` depends on. Raises `SetupError`, `ValueError` and `OSError`."""
    manifest = folder / LANGUAGES[build.language].manifests[0]
    if not manifest.is_file():
        return None
    label = f"{package}/{manifest.name}"
    if build.language == PYTHON.name and build.lacks_the_image:
        text = decode_text(manifest.read_bytes())
        if not (own := [line for line in text.splitlines() if not _SHADOWED.match(line)]):
            return None
        manifest = manifest.with_name(f".hotplate-{manifest.name}")
        manifest.write_text("\n".join([*_IN_THE_IMAGE, *own]))

    def list_files(source: Source) -> list[SourceFile]:
        path = source.folder / (source.only or "")
        if not path.is_relative_to(folder):
            raise ValueError(f"{label} refers to {path.name}, which is outside the package")
        if source.only:
            return [SourceFile(source.only, str(path), path.stat().st_size)]
        return files_in(path, path)

    found = Packages(folder, list_files, snapshots.take).named(manifest)
    return found and replace(found, label=label)


def of_the_image(snapshots: Snapshots) -> Dependencies:
    """The packages of Fission's Python image, for a function that asks for no others."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, PYTHON.manifests[0]).write_text("\n".join(_IN_THE_IMAGE))
        found = dependencies(Path(folder), "python-env", Build(PYTHON.name), snapshots)
    assert found is not None
    return found
