"""A function's image, as Porch names it."""

from dataclasses import dataclass

from hotplate.fronts.porch import versions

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
