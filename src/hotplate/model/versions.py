"""The versions of Python and Node.js that a project allows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hotplate.model.errors import SetupError
from hotplate.model.language import LANGUAGES, PYTHON

OLDEST_PYTHON = "3.9"
"""The oldest Python that the agent runs on."""

_USUAL_PYTHON = "3.13"
_OLDEST_NODE = 18


@dataclass(frozen=True, slots=True)
class VersionRange:
    runtime: str
    text: str
    """A specifier such as `>=3.12` for Python, and one of npm's ranges for Node.js."""
    origin: str
    """Where the project says so."""

    def allows(self, version: str) -> bool:
        # Imported here, so that a project that names no version does not wait for them.
        if self.runtime == PYTHON.name:
            from packaging.specifiers import SpecifierSet

            return SpecifierSet(self.text).contains(version, prereleases=True)
        import nodesemver

        return bool(nodesemver.satisfies(version, self.text, include_prerelease=True))


def ranges_for(runtime: str, ranges: Iterable[VersionRange]) -> list[VersionRange]:
    return [each for each in ranges if each.runtime == runtime]


def allow(ranges: Iterable[VersionRange], version: str) -> bool:
    return all(each.allows(version) for each in ranges)


def describe(ranges: list[VersionRange]) -> str:
    """Such as `Python >=3.12 (requires-python in pyproject.toml)`, for one language's ranges."""
    parts = " and ".join(f"{each.text} ({each.origin})" for each in ranges)
    return f"{LANGUAGES[ranges[0].runtime].title} {parts}"


def nearest_allowed(ranges: list[VersionRange], usual: str) -> str | None:
    """The release series, such as Python's `3.13` or Node.js's `22`, that is nearest to `usual`.

    If only particular releases are allowed, it is one that a range names.
    """
    if ranges[0].runtime == PYTHON.name:
        numbers, series, latest = range(int(OLDEST_PYTHON[2:]), 100), "3.{}", ".99"
    else:
        numbers, series, latest = range(_OLDEST_NODE, 100), "{}", ".99.99"
    own = int(usual.rpartition(".")[2])
    # Node.js's even series are the ones that are maintained.
    ordered = sorted(numbers, key=lambda n: (series == "{}" and n % 2, abs(n - own), -n))
    for name in map(series.format, ordered):
        if allow(ranges, name + latest):
            return name
    named = (found for each in ranges for found in re.findall(r"\d+\.\d+\.\d+", each.text))
    known = tuple(f"{series.format(number)}." for number in numbers)
    return next((each for each in named if each.startswith(known) and allow(ranges, each)), None)


def suggest_python(ranges: list[VersionRange]) -> str:
    """A version to install. Raises `SetupError` if hotplate could run on none that is allowed."""
    if found := nearest_allowed(ranges, _USUAL_PYTHON):
        return found
    if len(ranges) > 1 and all(nearest_allowed([each], _USUAL_PYTHON) for each in ranges):
        raise SetupError(f"it needs {describe(ranges)}, which disagree; change one of them")
    raise SetupError(
        f"it needs {describe(ranges)}, which no version from {OLDEST_PYTHON} on satisfies; "
        f"hotplate runs functions on Python {OLDEST_PYTHON} or later"
    )
