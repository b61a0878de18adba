"""Picks a tag by a constraint, in the dialect of Masterminds/semver."""

import itertools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

_NUMBER = r"(\d{1,18}|[xX*])"
_VERSION = (
    rf"v?{_NUMBER}(?:\.{_NUMBER})?(?:\.{_NUMBER})?(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?"
)
_TERM = re.compile(rf"\s*(!=|>=|=>|<=|=<|~>|[=<>~^]?)\s*{_VERSION}(?:\s*,|\s+|$)", re.ASCII)
_RANGE = re.compile(r"(\S+)\s+-\s+(\S+)")
_LONGEST = 500
_RELEASE = (1,)
"""Sorts after every pre-release."""

Version = tuple[int, int, int, tuple[Any, ...]]
Test = Callable[[Version], bool]


def is_constraint(text: str) -> bool:
    """Whether the text is a constraint. An exact version is not: it is a tag as it stands."""
    is_exact = re.fullmatch(r"v?\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?", text)
    return not is_exact and _parse(text) is not None


def is_range(entry: str) -> bool:
    """Whether an entry in a list of tags is a range. `v0.4` is not: images have such tags."""
    return _version_of(entry) is None and is_constraint(entry)


def overlap(one: str, other: str) -> bool:
    """Whether a version meets both constraints. If any does, so does one at a named bound."""
    candidates = {"0.0.0"}
    for named in re.finditer(_VERSION, f"{one[:_LONGEST]} {other[:_LONGEST]}", re.ASCII):
        major, minor, patch = (int(n) if n and n.isdigit() else 0 for n in named.groups()[:3])
        above = f"{major}.{minor}.{patch + 1}", f"{major}.{minor + 1}.0", f"{major + 1}.0.0"
        candidates |= {named[0], f"{major}.{minor}.{patch}", *above}
    return bool(_matches(one, (tag for _, tag in _matches(other, candidates))))


def admits(constraint: str, tag: str) -> bool:
    return highest(constraint, [tag]) is not None


def highest(constraint: str, tags: Iterable[str]) -> str | None:
    matches = _matches(constraint, tags)
    return max(matches)[1] if matches else None


def _matches(constraint: str, tags: Iterable[str]) -> list[tuple[Version, str]]:
    alternatives = _parse(constraint) or []
    return [
        (version, tag)
        for tag in tags
        if (version := _version_of(tag)) and "-git-" not in tag
        if any(all(test(version) for test in tests) for tests in alternatives)
    ]


def _version_of(tag: str) -> Version | None:
    match = re.fullmatch(_VERSION, tag, re.ASCII)
    if not match or any(part and not part.isdigit() for part in match.groups()[:3]):
        return None
    return _version([int(part) for part in match.groups()[:3] if part], match[4])


def _version(numbers: list[int], pre: str | None) -> Version:
    major, minor, patch = [*numbers, 0, 0, 0][:3]
    parts = ((0, int(each)) if each.isdigit() else (1, each) for each in (pre or "").split("."))
    return major, minor, patch, (0, *parts) if pre else _RELEASE


def _parse(constraint: str) -> list[list[Test]] | None:
    alternatives = []
    for text in _RANGE.sub(r">=\1, <=\2", constraint[:_LONGEST]).split("||"):
        terms, position, text = [], 0, text.strip()
        while position < len(text) and (term := _TERM.match(text, position)):
            terms.append(term)
            position = term.end()
        if not terms or position < len(text):
            return None
        tests = [_test(term[1], term.groups()[1:4], term[5]) for term in terms]
        if not any(term[5] for term in terms):
            tests.append(lambda version: version[3] == _RELEASE)
        alternatives.append(tests)
    return alternatives


def _test(sign: str, parts: tuple[str | None, ...], pre: str | None) -> Test:
    numbers = [int(each) for each in itertools.takewhile(str.isdigit, filter(None, parts))]
    # How many of the numbers a matching version shares.
    fixed = len(numbers)
    if sign in ("~", "~>"):
        fixed = min(fixed, 2)
    elif sign == "^":
        fixed = next((place for place, each in enumerate(numbers, 1) if each), fixed)
    low = _version(numbers, pre)
    if sign in ("~", "~>", "^"):
        return lambda version: version >= low and list(version[:fixed]) == numbers[:fixed]
    compare = _COMPARISONS[sign]
    if fixed == 3:
        return lambda version: compare(version, low)
    return lambda version: compare(list(version[:fixed]), numbers)


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("", "="), operator.eq),
    **dict.fromkeys((">=", "=>"), operator.ge),
    **dict.fromkeys(("<=", "=<"), operator.le),
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
