"""A function's image, as Porch names it."""

from dataclasses import dataclass, replace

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
        image_ref = cls(prefix if slash else default_prefix.rstrip("/"), base)
        if tag:
            return (
                replace(image_ref, constraint=tag)
                if versions.is_constraint(tag)
                else replace(image_ref, tag=tag)
            )
        return replace(image_ref, tag=own_tag or ("" if digest else "latest"), digest=digest)

    @property
    def name(self) -> str:
        return f"{self.prefix}/{self.base}" if self.prefix else self.base

    def is_among(self, tags: list[str]) -> bool:
        """Whether the tag is in a list of tags and constraints. A digest is in no list."""
        ranges = filter(versions.is_range, tags)
        if self.constraint:
            return versions.highest(self.constraint, tags) is not None or any(
                versions.overlap(each, self.constraint) for each in ranges
            )
        return not self.digest and (
            self.tag in tags or any(versions.admits(each, self.tag) for each in ranges)
        )

    def __str__(self) -> str:
        return (
            self.name
            + (f":{self.tag}" if self.tag else "")
            + (f"@{self.digest}" if self.digest else "")
        )
