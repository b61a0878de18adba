"""Names a dependency set or a build's output by what went into it, and by where it can run.

A target leaves out whatever does not break installed packages, such as a patch release of Python,
so that neither another machine nor an upgrade needs them installed again.
"""

import functools
import hashlib
import platform
import re
import sys
from dataclasses import dataclass
from enum import StrEnum

from hotplate.model.image import Platform

KEY_LENGTH = 10

_VERSIONED = re.compile(r"(?:.*/)?(?:python:3\.\d+|node:\d+)(?:[.-][\w.-]+)?")
"""An image whose tag fixes its language's binary interface, wherever the tag moves."""


class Kind(StrEnum):
    SET = "sets"
    BUILD = "builds"


@dataclass(frozen=True, slots=True)
class Target:
    """The interpreter or the image that something is built for."""

    key: str
    description: str
    is_partial: bool = False
    """The image's digest is not known, so whatever has a key that begins with this one will do."""

    @classmethod
    def of_host(cls, *interpreters: str) -> "Target":
        description = f"{' and '.join(interpreters) or 'a process'} on {_host()}"
        return cls(_hash(description), description)

    @classmethod
    def of_image(cls, name: str, pinned: str | None, machine: Platform | None = None) -> "Target":
        """`pinned` is what the name stands for. By default, the machine is like this one."""
        machine = machine or Platform.of_machine(platform.machine())
        key = _hash(description := f"{name} on {machine}")
        if _VERSIONED.fullmatch(name) or "@" in name:
            return cls(key, description)
        if not pinned:
            return cls(key, description, is_partial=True)
        digest = pinned.rpartition("@")[2]
        return cls(key + _hash(digest), f"{name} ({digest[:19]}) on {machine}")


@dataclass(frozen=True, slots=True)
class Artifact:
    kind: Kind
    digest: str
    target: Target
    label: str
    """The manifest or the function, as the user knows it."""
    baked_digest: str = ""
    """Takes the place of `digest` in a bake, if that depends on the installation."""

    @property
    def name(self) -> str:
        return f"{self.digest}-{self.target.key}"

    def __str__(self) -> str:
        return f"the {'packages' if self.kind is Kind.SET else 'build'} of {self.label}"


@functools.cache
def _host() -> str:
    library = " ".join(platform.libc_ver()).strip()
    return f"{sys.platform}/{platform.machine()}" + (f" with {library}" if library else "")


def _hash(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:KEY_LENGTH]
