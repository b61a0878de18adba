"""Which images may be run."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from hotplate.fronts.porch.names import ImageRef
from hotplate.model.image import Reference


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
        return any(
            fnmatchcase(name, each) for each in self._patterns for name in (image_ref.name, exact)
        )
