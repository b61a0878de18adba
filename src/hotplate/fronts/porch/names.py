"""A function's image, as Porch names it, and which images may be run."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hotplate.fronts.porch import versions
from hotplate.model.image import Reference

CATALOGS = ("ghcr.io/kptdev/krm-functions-catalog", "gcr.io/kpt-fn")
"""The prefixes of the public catalog."""


@dataclass(frozen=True, slots=True)
class ImageRef:
    prefix: str
    base: str
    tag: str = ""
    digest: str = ""
    constraint: str = ""
    """A range of versions, in place of a tag."""

    @classmethod
    def parse(cls, image: str, default_prefix: str, tag: str = "") -> "ImageRef":
        """Reads an image's name. A `tag` replaces any tag or digest in it."""
        name, _, digest = image.partition("@")
        prefix, slash, last = name.rpartition("/")
        base, _, own_tag = last.partition(":")
        prefix = prefix if slash else default_prefix.rstrip("/")
        if tag and versions.is_constraint(tag):
            return cls(prefix, base, constraint=tag)
        if tag:
            return cls(prefix, base, tag)
        return cls(prefix, base, own_tag or ("" if digest else "latest"), digest)

    @property
    def name(self) -> str:
        return f"{self.prefix}/{self.base}" if self.prefix else self.base

    def is_among(self, tags: list[str]) -> bool:
        """Whether the tag is in a list of tags and constraints. A digest is in no list."""
        ranges = filter(versions.is_range, tags)
        if self.constraint:
            is_met = versions.highest(self.constraint, tags) is not None
            return is_met or any(versions.overlap(each, self.constraint) for each in ranges)
        is_listed = self.tag in tags or any(versions.admits(each, self.tag) for each in ranges)
        return is_listed and not self.digest

    def __str__(self) -> str:
        tagged = f"{self.name}:{self.tag}" if self.tag else self.name
        return f"{tagged}@{self.digest}" if self.digest else tagged


class AllowList:
    def __init__(self, patterns: Collection[str]) -> None:
        """With no patterns, every image is allowed."""
        self._patterns = [each.strip() for given in patterns for each in given.split(",")]

    def admits(self, image_ref: ImageRef) -> bool:
        """Whether a pattern matches the image's repository, or its name with tag or digest."""
        if not self._patterns:
            return True
        try:
            Reference.parse(str(image_ref))  # so that `allowed/../other` is no way round
        except ValueError:
            return False
        # A tag beside a digest is not what gets pulled.
        exact = f"{image_ref.name}@{image_ref.digest}" if image_ref.digest else str(image_ref)
        names = image_ref.name, exact
        return any(fnmatchcase(name, each) for each in self._patterns for name in names)
