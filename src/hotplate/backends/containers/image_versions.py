"""Changes the tag of a default image to a version of its language that the project allows."""

import logging
import re
from functools import lru_cache

from hotplate.model.errors import SetupError
from hotplate.model.language import NODE, PYTHON
from hotplate.model.versions import VersionRange, allow, describe, nearest_allowed, suggest_python

log = logging.getLogger(__name__)

_TAGGED = {
    PYTHON.name: re.compile(r"((?:.*/)?python:)((3\.\d+)(?:\.\d+)?)(-[\w.-]+)?(@.*)?"),
    NODE.name: re.compile(r"((?:.*/)?node:)((\d+)(?:\.\d+){0,2})(-[\w.-]+)?(@.*)?"),
}


def image_for(image: str, ranges: list[VersionRange], *, is_default: bool) -> str:
    """An image that an environment names stays as it is. Raises `SetupError`."""
    if not ranges:
        return image
    if not (tag := _TAGGED[ranges[0].runtime].fullmatch(image)):
        _warn_once(f"{image} is not checked for {describe(ranges)}, since its tag has no version")
        return image
    repository, version, series, variant, _ = tag.groups("")
    # A tag that names a series stands for its latest release.
    if allow(ranges, version + ".99" * (2 - version.count("."))):
        return image
    if not is_default:
        _warn_once(f"{image} is used, though the project asks for {describe(ranges)}")
        return image
    if not (chosen := nearest_allowed(ranges, series)):
        if ranges[0].runtime == PYTHON.name:
            suggest_python(ranges)
        raise SetupError(
            f"no default image has {describe(ranges)}; give its environment an `image`"
        )
    return f"{repository}{chosen}{variant}"


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
