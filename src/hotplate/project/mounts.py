"""The keys `volumes`, `mounts` and `writable`."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypedDict

from hotplate.model.errors import SetupError
from hotplate.model.function import Environment, Function
from hotplate.model.mounts import Mount, Volume
from hotplate.project.readers import Flag, Word, word, words
from hotplate.project.sections import Section, Settings

MOST_MOUNTS = 64

_RESERVED_FOLDERS = ("proc", "sys", "dev", "function", ".hotplate")
_LONGEST_PATH, _LONGEST_NAME = 1024, 255


def _normal(path: str, within: str) -> str:
    if ".." in (names := path.split("/")):
        raise ValueError(f"{path!r} has `..` in it, which could lead out of {within}")
    if (
        len(os.fsencode(path)) > _LONGEST_PATH
        or max(len(os.fsencode(n)) for n in names) > _LONGEST_NAME
    ):
        limits = f"{_LONGEST_PATH} bytes, and each name in it {_LONGEST_NAME}"
        raise ValueError(f"a path can have {limits}")
    return re.sub("^//", "/", posixpath.normpath(path))


def _folders(value: object) -> tuple[str, ...]:
    folders = dict.fromkeys(
        posixpath.normpath(each) if each[0] == "/" else _normal(each, "the code folder")
        for each in words(value)
    )
    for folder in folders:
        is_reserved = folder[0] == "/" and folder.split("/")[1] in ("", *_RESERVED_FOLDERS)
        if is_reserved or folder == "." or folder[0] == "~":
            raise ValueError(f"expected folders, like [logs, /var/cache], not {folder!r}")
    return tuple(folder for folder in folders if not f"{folder}/".startswith("/tmp/"))


def _mount_path(given: str) -> str:
    """Keeps a slash at the end, which marks a folder."""
    path = _normal(word(given), "the code folder")
    if path in (".", "/", "/tmp") or path[0] == "~":
        raise ValueError(f"cannot mount at {given!r}; name a path like media/ or /models/")
    if path[0] == "/" and (top := path.split("/")[1]) in (*_RESERVED_FOLDERS, "hotplate"):
        raise ValueError(f"/{top} is the sandbox's own; a relative path is in the code folder")
    return path + "/" * word(given).endswith("/")


def _mount_source(value: object) -> str:
    if isinstance(value, dict | list) or (source := word(value))[0] in "/.~":
        raise ValueError("name one of `volumes`, or a part of one, like data or data/media/")
    return _normal(source, "its volume") + "/" * source.endswith("/")


def _claim(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name := word(value)):
        raise ValueError(f"{name!r} is not the name of a PersistentVolumeClaim")
    return name


Writable = Annotated[tuple[str, ...], _folders]


class VolumeKeys(TypedDict, total=False):
    path: Word
    claim: Annotated[str, _claim]
    read_only: Flag


class MountKeys(TypedDict, total=False):
    mounts: dict[Annotated[str, _mount_path], Annotated[str, _mount_source]]


@dataclass(eq=False)
class Volumes:
    """A project's volumes. Making one raises `SetupError`."""

    declared: dict[str, Section]
    folder: Path
    project: str
    mountable: Sequence[Path] | None
    """The host folders, and the claims as `claim:NAME`, that a deploy may use."""

    def __post_init__(self) -> None:
        self._volumes: dict[str, Volume] = {}
        for name, section in self.declared.items():
            try:
                self._volumes[name] = self._volume(name, **section.settings)
            except ValueError as error:
                raise section.node.error(f"volume {name}: {error}") from None

    def host_paths(self) -> list[Path]:
        """The host folders, which are no part of any source."""
        return [Path(each.path) for each in self._volumes.values() if each.path]

    def mount(self, function: Function, settings: Settings, section: Section) -> Function:
        """Gives a function its `mounts` and `writable` folders. Raises `SetupError`."""
        environment = function.environment
        writable = tuple(dict.fromkeys((*environment.writable, *settings.get("writable", ()))))
        try:
            if len(settings["mounts"]) > MOST_MOUNTS:
                raise ValueError(f"it has more than {MOST_MOUNTS} mounts")
            mounts = tuple(self._mount(*each) for each in sorted(settings["mounts"].items()))
            environment = replace(environment, mounts=mounts, writable=writable)
            _check_paths(environment)
        except ValueError as error:
            raise section.node.error(f"function {function.name}: {error}") from None
        return replace(function, environment=environment)

    def _volume(self, name: str, **settings: Any) -> Volume:
        volume = Volume(name, **settings)
        if volume.path and volume.claim:
            raise ValueError("it takes a path or a claim, not both")
        allowed = f"claim:{volume.claim}"
        if volume.claim and self.mountable is not None and Path(allowed) not in self.mountable:
            advice = f"unless the server was started with --allow-mount {allowed}"
            raise ValueError(f"a deploy cannot mount the claim {volume.claim} {advice}")
        if volume.path:
            return self._on_host(volume, volume.path)
        return replace(volume, project=self.project) if volume.is_named else volume

    def _on_host(self, volume: Volume, given: str) -> Volume:
        if self.mountable is not None and not os.path.isabs(given):
            advice = f"write `{volume.name}: {{}}` for a folder that the server keeps"
            raise ValueError(f"the relative path {given} cannot be deployed; {advice}")
        expanded = os.path.expanduser(given)
        path = Path(os.path.realpath(self.folder / expanded))
        volume = replace(volume, path=str(path), is_in_project=not os.path.isabs(expanded))
        if self.mountable is not None:
            folders = (os.path.realpath(each) for each in self.mountable if each.is_absolute())
            if not (above := [each for each in folders if path.is_relative_to(each)]):
                advice = f"unless the server was started with --allow-mount {path}"
                raise ValueError(f"a deploy cannot mount {given} {advice}")
            volume = replace(volume, allowed_in=min(above, key=len))
        if self.folder.resolve().is_relative_to(path) and not volume.read_only:
            advice = "name a folder that holds only data, or set read_only"
            raise ValueError(
                f"{given} holds the project, which functions could then change; {advice}"
            )
        return volume

    def _mount(self, path: str, source: str) -> Mount:
        name, _, part = source.partition("/")
        if name not in self._volumes:
            known = f"there is {', '.join(self._volumes)}; " if self._volumes else ""
            advice = f"{known}to add it, write `volumes: {{{name}: {{}}}}`"
            raise ValueError(f"there is no volume named {name!r}; {advice}")
        is_folder = not part or path.endswith("/") or part.endswith("/")
        return Mount(path.rstrip("/"), self._volumes[name], part.rstrip("/"), is_folder)


def _check_paths(environment: Environment) -> None:
    paths = [*(each.path for each in environment.mounts), *environment.writable]
    if environment.is_function and (relative := [each for each in paths if each[0] != "/"]):
        wanted = "expected folders of the image, like /var/cache"
        raise ValueError(f"an image has no code folder, so {wanted}, not {relative[0]!r}")
    for number, mount in enumerate(environment.mounts):
        for other in paths[:number] + paths[number + 1 :]:
            if PurePosixPath(other).is_relative_to(mount.path):
                raise ValueError(f"{mount} covers {other}, which is mounted or writable too")


def check_kinds(environment: Environment, source: Path) -> None:
    """Raises `SetupError` if the source has a folder where a file is to be, or the reverse."""
    for mount in (each for each in environment.mounts if each.path[0] != "/"):
        if not mount.is_folder and (source / mount.path).is_dir():
            raise SetupError(f"{mount} is a file's, but that is a folder; write `{mount.path}/`")
    for path in environment.writable:
        if path[0] != "/" and (source / path).is_file():
            raise SetupError(f"`writable` takes folders, and {path} is a file")


def describe_mounts(function: Function) -> dict[str, Any]:
    """A function's `mounts` and `writable`, as in hotplate.yaml."""
    environment = function.environment
    mounts = dict(each.spelled() for each in environment.mounts)
    return {"mounts": mounts, "writable": environment.writable}


def describe_volumes(functions: Sequence[Function]) -> dict[str, dict[str, Any]]:
    """The `volumes` that these functions mount, as in hotplate.yaml."""
    volumes = (mount.volume for each in functions for mount in each.environment.mounts)
    return {
        each.name: {
            key: value for key in VolumeKeys.__annotations__ if (value := getattr(each, key))
        }
        for each in volumes
    }
