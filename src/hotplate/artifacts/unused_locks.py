"""Names the lock files, and the parts of a manifest, that are not honoured."""

import os
from collections.abc import Iterator
from pathlib import Path

from hotplate.artifacts.dependency_manifest import DependencyManifest
from hotplate.model.language import NODE, PYTHON

_EXPORT = "export it as a pylock.toml or a requirements.txt"
_CONDA = "make the conda environment yourself, and name it in an environment's `python`"
_OTHER_LOCK = "lock the packages with npm, pnpm or yarn"

_LOCKS: dict[str, dict[str, str]] = {
    PYTHON.name: {
        **dict.fromkeys(("uv.lock", "poetry.lock", "pylock.toml", "Pipfile.lock"), ""),
        "pdm.lock": _EXPORT,
        **dict.fromkeys(("environment.yml", "environment.yaml", "conda-lock.yml"), _CONDA),
        "pixi.lock": _CONDA,
        "requirements.lock": "name it in an environment's `requirements`",
    },
    NODE.name: {
        **dict.fromkeys(("package-lock.json", "pnpm-lock.yaml", "yarn.lock"), ""),
        **dict.fromkeys(("bun.lock", "bun.lockb", "deno.lock"), _OTHER_LOCK),
    },
}
"""Each language's lock files, with advice for those kinds that are never honoured."""


def unused_locks(
    runtime: str, folders: list[Path], manifest: DependencyManifest | None, project: Path
) -> Iterator[str]:
    """A warning for each such file in `folders`, nearest first, up to the manifest's own."""
    if manifest:
        yield from (f"{os.path.relpath(path, project)}{end}" for path, end in manifest.not_honoured)
        own = manifest.path.parent
        root = Path(os.path.normpath(own / manifest.installer.root))
        folders = [
            each for each in dict.fromkeys([*folders, own, root]) if each.is_relative_to(root)
        ]
    for folder in folders:
        for name, advice in _LOCKS[runtime].items():
            path = folder / name
            if not path.is_file() or (manifest and path in (manifest.lock, manifest.path)):
                continue
            label = os.path.relpath(path, project)
            if advice:
                yield f"{label} is not honoured, since hotplate cannot install from it; {advice}"
            elif manifest and (folder in (own, root) or manifest.workspace):
                winner = os.path.relpath(manifest.lock or manifest.path, project)
                yield f"{label} is not honoured, since {winner} comes first; remove one of them"
        is_unlocked = (folder / "Pipfile").is_file() and not (folder / "Pipfile.lock").is_file()
        if is_unlocked and runtime == PYTHON.name and not manifest:
            label = os.path.relpath(folder / "Pipfile", project)
            yield f"{label} is not honoured without its lock; run `pipenv lock`"
