"""Container images: how they are named, and what they say of themselves."""

import re
from dataclasses import dataclass, replace

DOCKER_HUB = "docker.io"

_PART = r"[a-z0-9]+(?:(?:\.|_{1,2}|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"{_PART}(?:/{_PART})*")
_HOST = re.compile(r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_LONGEST = 600


@dataclass(frozen=True, slots=True)
class Reference:
    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Reads an image's name by Docker's rules. Raises `ValueError`."""
        name, at, digest = text[:_LONGEST].partition("@")
        registry, slash, path = name.partition("/")
        if not slash or not (set(registry) & set(".:") or registry == "localhost"):
            registry, path = DOCKER_HUB, name
        repository, colon, tag = path.partition(":")
        registry = DOCKER_HUB if registry == "index.docker.io" else registry
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        reference = cls(registry, repository, tag or (None if at else "latest"), digest or None)
        if not (
            max(len(text), len(str(reference))) < _LONGEST
            and is_host(registry)
            and _REPOSITORY.fullmatch(repository)
            and (not colon or _TAG.fullmatch(tag))
            and (not at or is_digest(digest))
        ):
            like = "registry.example/convert:1, with its name in lower case"
            raise ValueError(f"{text[:_LONGEST]!r} is not an image; write it like {like}")
        return reference

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    def pinned(self, digest: str) -> "Reference":
        return replace(self, tag=None, digest=digest)

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.name}{tag or ''}{digest or ''}"


def is_host(text: str) -> bool:
    """Whether the text is a host, with a port or without."""
    match = _HOST.fullmatch(text)
    return bool(match and int(match[1] or 0) < 2**16)


def is_digest(text: str) -> bool:
    return bool(_DIGEST.fullmatch(text))


@dataclass(frozen=True, slots=True)
class Platform:
    architecture: str
    """The architecture as images spell it: amd64, arm64."""
    os: str = "linux"

    @classmethod
    def of_machine(cls, machine: str) -> "Platform":
        """The platform of a machine whose `uname -m` is given."""
        spellings = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
        return cls(spellings.get(machine, machine))

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


@dataclass(frozen=True, slots=True)
class Image:
    digest: str
    """The digest that the tag stands for, which may be of an index of several platforms."""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    user: str = ""
