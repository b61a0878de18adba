"""The runtimes manifest: which image each kind runs in, and its stem cells."""

import json
import re
from dataclasses import dataclass

import msgspec

from hotplate.documents.typed import Converter
from hotplate.model.image import DOCKER_HUB, Reference
from hotplate.model.units import MIB, parse_duration

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*(?:([kmg])(?:i?b?)|b?)", re.IGNORECASE)


def _kind(kind: str, *, default: bool) -> dict[str, object]:
    image = {"prefix": "openwhisk", "name": f"action-{kind.replace(':', '-v')}", "tag": "nightly"}
    cells = [{"initialCount": 1, "memory": "256 MB"}] if default else []
    return {"kind": kind, "default": default, "image": image, "stemCells": cells}


_USUAL_RUNTIMES = {
    "nodejs": [_kind("nodejs:20", default=True), _kind("nodejs:18", default=False)],
    "python": [_kind("python:3.11", default=True), _kind("python:3.10", default=False)],
}
USUAL = json.dumps({"runtimes": _USUAL_RUNTIMES})


def parse_size(text: str) -> int:
    """Parses a size in bytes. OpenWhisk counts in 1024s, however the unit is spelled."""
    if not (match := _SIZE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a size; write it like 256 MB")
    power = " kmg".index((match[2] or " ").lower())
    return int(float(match[1]) * 1024**power)


def parse_megabytes(text: str) -> int:
    if 0 < (size := parse_size(text)) < MIB:  # most likely its unit was left out
        raise ValueError(f"{text!r} is only {size} bytes; write it like 256 MB")
    return int(size // MIB)


class Image(msgspec.Struct, frozen=True):
    name: str
    prefix: str | None = None
    registry: str | None = None
    tag: str | None = None

    def __str__(self) -> str:
        path = "/".join(each.strip("/") for each in (self.registry, self.prefix, self.name) if each)
        return f"{path}:{self.tag}" if self.tag else path


class Reactive(msgspec.Struct, frozen=True, rename="camel"):
    min_count: int
    max_count: int
    ttl: str
    threshold: int
    increment: int

    def __post_init__(self) -> None:
        parse_duration(self.ttl)
        if not 0 <= self.min_count <= self.max_count or min(self.threshold, self.increment) < 1:
            raise ValueError("it needs minCount up to maxCount, and a threshold and an increment")


class StemCell(msgspec.Struct, frozen=True, rename="camel"):
    memory: str
    initial_count: int = 0
    count: int = 0
    reactive: Reactive | None = None

    def __post_init__(self) -> None:
        if not parse_megabytes(self.memory) or min(self.initial_count, self.count) < 0:
            raise ValueError("it needs some memory, and a count from zero")


class Kind(msgspec.Struct, frozen=True, rename="camel"):
    kind: str
    image: Image
    default: bool | None = None
    deprecated: bool | None = None
    sentinelled_logs: bool | None = None
    stem_cells: tuple[StemCell, ...] | None = None

    def __post_init__(self) -> None:
        Reference.parse(str(self.image))

    @property
    def family(self) -> str:
        return self.kind.partition(":")[0]


class _Document(msgspec.Struct):
    runtimes: dict[str, list[Kind]] = {}
    blackboxes: list[Image] = []


@dataclass(frozen=True, slots=True)
class Manifest:
    kinds: dict[str, Kind]
    """Each kind by its name, and the default of each family as `FAMILY:default`."""
    blackboxes: frozenset[str]
    """Images that are known to write the markers."""
    runtimes_registry: str = ""
    users_registry: str = ""
    """The registries of runtimes' and of users' images, for images that name none."""

    @classmethod
    def parse(cls, text: str) -> "Manifest":
        """Reads a manifest from its JSON. Raises `ValueError`."""
        given = msgspec.json.decode(text.removeprefix("\ufeff"))
        document = Converter().convert(given, _Document)
        kinds: dict[str, Kind] = {}
        for family, entries in document.runtimes.items():
            kinds |= {each.kind: each for each in entries}
            defaults = [each for each in entries if each.default or len(entries) == 1]
            if len(defaults) > 1:
                raise ValueError(f"{family} has more than one default")
            kinds |= {f"{family}:default": each for each in defaults}
        short_names = [Image(each.name, each.prefix) for each in document.blackboxes]
        return cls(kinds, frozenset(map(str, document.blackboxes + short_names)))

    def has_blackbox(self, image: str) -> bool:
        return image.removesuffix(":latest") in self.blackboxes

    def located(self, image: str, *, is_blackbox: bool) -> str:
        """The name of `image` with its registry. Raises `ValueError`."""
        is_own = not is_blackbox or self.has_blackbox(image)
        registry = (self.runtimes_registry if is_own else self.users_registry).rstrip("/")
        names_one = Reference.parse(image).registry != DOCKER_HUB or f"{DOCKER_HUB}/" in image
        return image if names_one or not registry else f"{registry}/{image}"
