"""What it takes to build a source package: the dependencies that Fission's builder would add."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from hotplate.artifacts import packages
from hotplate.artifacts.snapshots import Snapshots
from hotplate.documents.text import decode_text
from hotplate.fronts.fission.packages.stock_images import beyond_the_image, overridden
from hotplate.model.function import Dependencies
from hotplate.model.language import LANGUAGES, PYTHON

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Build:
    language: str
    lacks_the_image: bool = False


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
        if pins := ", ".join(overridden(text)):
            log.warning("%s: not acted on, as the image's versions come first: %.500r", label, pins)
        if not (own := beyond_the_image(text)):
            return None
        manifest = manifest.with_name(f".hotplate-{manifest.name}")
        manifest.write_text("\n".join(own))
    found = packages.of_archive(folder, manifest, snapshots)
    return found and replace(found, label=label)
