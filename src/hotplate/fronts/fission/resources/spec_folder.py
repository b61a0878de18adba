"""Reads a folder of specs, as `fission spec apply` does."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from pathspec import GitIgnoreSpec

from hotplate.documents.text import decode_text
from hotplate.documents.typed import Invalid
from hotplate.documents.yaml_loader import YamlOptions, read_yaml
from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.resources.schema import Key, Package, Resource
from hotplate.fronts.fission.resources.uploads import ArchiveResolver, UploadSpec
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits

_ARCHIVE = "archive://"


@dataclass(frozen=True, slots=True)
class TimeTriggerSpec:
    cron: str = ""
    functionref: schema.FunctionReference = field(default_factory=schema.FunctionReference)
    method: str = "POST"
    subpath: str = "/"


@dataclass(frozen=True)
class TimeTrigger(Resource):
    kind: ClassVar = "TimeTrigger"
    spec: TimeTriggerSpec = field(default_factory=TimeTriggerSpec)


_KINDS: dict[str, type[Resource]] = {**schema.KINDS, TimeTrigger.kind: TimeTrigger}
"""A folder has TimeTriggers too, which in a cluster are for Fission's own timer."""


@dataclass(slots=True)
class Specs:
    resources: dict[Key, Resource] = field(default_factory=dict)
    unread: list[tuple[Key, list[str]]] = field(default_factory=list)
    trees: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    """A change within `trees`, or straight in one of `folders`, may change the specs."""

    def lacks_files(self) -> bool:
        packages = [each.spec for each in self.resources.values() if isinstance(each, Package)]
        archives = (archive for each in packages for archive in (each.deployment, each.source))
        return any(each.upload and each.upload.problem for each in archives)


def find_specs(path: Path) -> Path:
    """The folder of specs that `path` means: its `specs` if it has one, or else itself."""
    if not path.is_dir():
        raise SetupError(f"{path} is not a folder of Fission specs")
    return Path(os.path.abspath(path / "specs" if (path / "specs").is_dir() else path))


def read_specs(folder: Path, namespace: str, private: Collection[Path], limits: Limits) -> Specs:
    """Reads every spec under `folder`. It blocks, and raises `SetupError`."""
    specs, uploads = Specs(trees={folder}), ArchiveResolver(folder.parent, private, limits)
    places: dict[Key, str] = {}
    try:
        for file in _files(folder):
            for node in read_yaml(file, YamlOptions()):
                try:
                    key = _add(specs, uploads, node.value, namespace)
                except Invalid as error:
                    raise node.error(str(error)) from None
                if key in places:
                    raise node.error(f"the {key} is at {places[key]} already")
                if key:
                    places[key] = f"{file}:{node.line}"
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
    except RecursionError:
        raise SetupError(f"the folders in {folder} are nested too deeply") from None
    if not specs.resources:
        raise SetupError(f"{folder} has no Fission specs")
    for key, resource in specs.resources.items():
        if isinstance(resource, Package):
            specs.resources[key] = _with_uploads(resource, uploads)
    specs.unread += [(Key(UploadSpec.kind, "default", name), ["unused"]) for name in uploads.unused]
    specs.trees |= uploads.trees
    specs.folders |= uploads.folders
    return specs


def _add(specs: Specs, uploads: ArchiveResolver, document: object, namespace: str) -> Key | None:
    """Adds one document to `specs`. Returns its key, if no other document may have that key."""
    if document is None:
        return None
    if not isinstance(document, dict):
        raise Invalid("a spec must be a mapping")
    top = {key.lower(): value for key, value in document.items()}
    kind, unread = str(top.get("kind") or "(no kind)"), list[str]()
    if kind in _KINDS:
        resource = reading.read_resource(_KINDS[kind], document, namespace, unread)
        key = resource.key
        specs.resources[key] = resource
    elif kind == UploadSpec.kind:
        upload = reading.read(UploadSpec, document, "", unread)
        key = Key(kind, "default", upload.name)
        uploads.add(upload)
    else:
        if kind != "DeploymentConfig":  # which only tells `apply` what it may prune
            metadata = top.get("metadata")
            name = metadata.get("name", "") if isinstance(metadata, dict) else ""
            specs.unread.append((Key(kind, "default", str(name)), [""]))
        return None
    specs.unread.append((key, unread))
    return key


def _with_uploads(package: Package, uploads: ArchiveResolver) -> Package:
    def resolved(archive: schema.Archive) -> schema.Archive:
        if not archive.url.startswith(_ARCHIVE):
            return archive
        return replace(archive, upload=uploads.resolve(archive.url.removeprefix(_ARCHIVE)))

    spec = schema.PackageSpec(resolved(package.spec.deployment), resolved(package.spec.source))
    return replace(package, spec=spec)


def _files(folder: Path) -> list[Path]:
    ignore = folder / ".specignore"
    try:
        lines = decode_text(ignore.read_bytes()).splitlines() if ignore.is_file() else []
        ignored = GitIgnoreSpec.from_lines([*lines, "..*", ".#*", "._*"])
    except ValueError as error:
        raise SetupError(f"{ignore} is not valid: {error}") from None

    def refuse(error: OSError) -> None:
        """Fails on a folder that cannot be listed, whose specs would seem to be deleted."""
        if not ignored.match_file(f"{os.path.relpath(error.filename, folder)}/"):
            raise error

    walk = os.walk(folder, onerror=refuse)
    found = (Path(parent, name) for parent, _, names in walk for name in names)
    return sorted(
        path
        for path in found
        if path.suffix.lower() in (".yaml", ".yml") and path.is_file()
        if not ignored.match_file(path.relative_to(folder))
    )
