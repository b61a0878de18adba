"""Makes a web app of a package.json's start script."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from hotplate.model.errors import SetupError
from hotplate.model.language import NODE
from hotplate.project.discovery.candidate import TOP, Candidate

_PRODUCTION_SCRIPTS = ("start:prod", "start:production")


def start_script(folder: Path, place: PurePosixPath = TOP) -> Iterator[Candidate]:
    manifest = folder / place / NODE.manifests[0]
    try:
        package = json.loads(manifest.read_bytes())
        starts = "start" in package["scripts"]
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{manifest} is not valid: {error}") from None
    except (FileNotFoundError, LookupError, TypeError):
        return
    if starts:
        script = _production_script(package)
        command = ("npm", *(("run", script) if script else ("start",)), "--silent")
        source = {"source": str(place)} if place.parts else {}
        label = f"the {script or 'start'} script of {place / manifest.name}"
        yield Candidate(label, source | {"command": command, "port": "auto"}, place)


def _production_script(package: dict[str, Any]) -> str | None:
    """The script to run in place of a `start` that needs a tool for development, like `nest`."""
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        scripts = package["scripts"]
        program = scripts["start"].split()[0]
        is_installed = program in NODE.programs or program in package.get("dependencies", ())
        if not is_installed and any(program in name for name in package["devDependencies"]):
            return next((name for name in _PRODUCTION_SCRIPTS if name in scripts), None)
    return None
