"""Parses regular expressions in Go's syntax, which is not quite Python's."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

CharacterTest = Callable[[str], bool]

_MAX_REPEAT = 1000
_MAX_DEPTH = 100
_REPEAT = re.compile(r"(?:([*+?])|\{(0|[1-9][0-9]*)(,(0|[1-9][0-9]*)?)?\})(\??)")
_GROUP = re.compile(r"\((?:\?P?<(\w+)>|\?([imsU]*)(?:-([imsU]+))?([:)])|(?!\?))", re.ASCII)
_CHARACTER = re.compile(
    r"\\(?:x\{([0-9A-Fa-f]+)\}|x([0-9A-Fa-f]{2})|(0[0-7]{0,2}|[1-7][0-7]{1,2})|([afnrtv]))"
    r"|\\([^0-9A-Za-z\x80-\U0010ffff])|([^\\])"
)
_PERL_CLASS = re.compile(r"\\([dswDSW])")
_POSIX_CLASS = re.compile(r"\[:(\^?)(.*?):\]")
_UNICODE_CLASS = re.compile(r"\\([pP])(?:\{(\^?)([A-Za-z_ -]+)\}|([A-Za-z]))")
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_ANCHOR = re.compile(r"[$^]|\\[ABbz]")
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_PERL = {"d": "0-9", "s": "\t\n\f\r ", "w": "0-9A-Za-z_"}
_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": "\0-\x7f",
    "blank": "\t ",
    "cntrl": "\0-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": "\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}


class Anchor(Enum):
    TEXT_START = auto()
    TEXT_END = auto()
    LINE_START = auto()
    LINE_END = auto()
    WORD_EDGE = auto()
    NO_WORD_EDGE = auto()


@dataclass(frozen=True, slots=True)
class Character:
    test: CharacterTest


@dataclass(frozen=True, slots=True)
class Choice:
    """Alternatives, with the preferred first. Each is a sequence."""

    options: list[list[Node]]
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Repeat:
    item: Node
    least: int
    most: int | None
    is_greedy: bool


Node = Character | Anchor | Choice | Repeat

_ANCHORS = {
    "^": Anchor.TEXT_START,
    "$": Anchor.TEXT_END,
    r"\A": Anchor.TEXT_START,
    r"\z": Anchor.TEXT_END,
    r"\b": Anchor.WORD_EDGE,
    r"\B": Anchor.NO_WORD_EDGE,
}
_LINE_ANCHORS = _ANCHORS | {"^": Anchor.LINE_START, "$": Anchor.LINE_END}


def parse(pattern: str) -> Node:
    """Raises `ValueError`."""
    parser = _Parser(pattern)
    whole = parser.choice(set(), 0)
    if parser.take(")"):
        raise ValueError("unexpected )")
    return whole


def quote(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._at = pattern, 0

    def choice(self, flags: set[str], depth: int) -> Choice:
        """Reads up to a closing parenthesis. A `(?i)` within changes `flags` until there."""
        if depth > _MAX_DEPTH:
            raise ValueError("it nests too deeply")
        options: list[list[Node]] = [[]]
        while self._at < len(self._pattern) and self._pattern[self._at] != ")":
            if self.take("|"):
                options.append([])
            elif repeat := self._read(_REPEAT):
                if not options[-1] or self._read(_REPEAT):
                    raise ValueError(f"{repeat[0]} has nothing to repeat, or is repeated itself")
                options[-1][-1] = _repeat(options[-1][-1], repeat, flags)
            else:
                options[-1] += self._items(flags, depth)
        return Choice(options)

    def take(self, text: str) -> bool:
        if found := self._pattern.startswith(text, self._at):
            self._at += len(text)
        return found

    def _read(self, form: re.Pattern[str]) -> re.Match[str] | None:
        if found := form.match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _items(self, flags: set[str], depth: int) -> list[Node]:
        first, folds = self._pattern[self._at], "i" in flags
        if first == "(":
            return self._group(flags, depth)
        if self.take("["):
            return [Character(self._class(folds))]
        if self.take("."):
            return [Character(bool if "s" in flags else "\n".__ne__)]
        if first in "\\^$":
            if found := self._read(_ANCHOR):
                return [(_LINE_ANCHORS if "m" in flags else _ANCHORS)[found[0]]]
            if found := self._read(_QUOTED):
                return [_literal(each, folds) for each in found[1]]
            if test := self._named_class(folds):
                return [Character(test)]
        return [_literal(self._character(), folds)]

    def _group(self, flags: set[str], depth: int) -> list[Node]:
        if not (found := self._read(_GROUP)):
            raise ValueError(f"Go has no group like {self._pattern[self._at : self._at + 4]}")
        name, added, removed, end = found.groups("")
        within = flags if end == ")" else set(flags)
        within.update(added)
        within.difference_update(removed)
        if end == ")":
            return []
        group = replace(self.choice(within, depth + 1), name=name or None)
        if not self.take(")"):
            raise ValueError("missing )")
        return [group]

    def _class(self, folds: bool) -> CharacterTest:
        is_negated, tests, ranges = self.take("^"), list[CharacterTest](), ""
        while not ((tests or ranges) and self.take("]")):
            if self._at == len(self._pattern):
                raise ValueError("missing ]")
            if found := self._read(_POSIX_CLASS):
                if found[2] not in _POSIX:
                    raise ValueError(f"{found[0]} is not a class")
                tests.append(_within(_POSIX[found[2]], folds, is_negated=bool(found[1])))
            elif test := self._named_class(folds):
                tests.append(test)
            else:
                low = high = self._character()
                if not self._pattern.startswith("-]", self._at) and self.take("-"):
                    high = self._character()
                if high < low:
                    raise ValueError(f"{low}-{high} is not a range")
                ranges += f"{re.escape(low)}-{re.escape(high)}"
        tests += [_within(ranges, folds)] if ranges else []
        if len(tests) == 1 and not is_negated:
            return tests[0]
        return _any_of(tuple(dict.fromkeys(tests)), is_negated)

    def _named_class(self, folds: bool) -> CharacterTest | None:
        if found := self._read(_PERL_CLASS):
            return _within(_PERL[found[1].lower()], folds, is_negated=found[1].isupper())
        if found := self._read(_UNICODE_CLASS):
            is_negated = (found[1] == "P") != bool(found[2])
            return _test(_unicode_class(found[3] or found[4]), folds, is_negated)
        return None

    def _character(self) -> str:
        if not (found := self._read(_CHARACTER)):
            raise ValueError(f"Go has no escape like {self._pattern[self._at : self._at + 2]}")
        long, short, octal, control, escaped, plain = found.groups("")
        if plain or escaped or control:
            return plain or escaped or _CONTROLS[control]
        if (code := int(octal, 8) if octal else int(long or short, 16)) > 0x10FFFF:
            raise ValueError(f"{found[0]} is not a character")
        return chr(code)


def _repeat(item: Node, found: re.Match[str], flags: set[str]) -> Repeat:
    sign, low, comma, high, lazy = found.groups("")
    least = int(low or sign == "+")
    most = int(high or low or 1) if high or sign == "?" or (low and not comma) else None
    repeat = Repeat(item, least, most, bool(lazy) == ("U" in flags))
    if (most is not None and most < least) or (not sign and _copies(repeat) > _MAX_REPEAT):
        raise ValueError(f"{found[0]} is out of order, or makes over {_MAX_REPEAT} repeats")
    return repeat


def _copies(node: Node) -> int:
    if isinstance(node, Choice):
        return max((_copies(each) for option in node.options for each in option), default=1)
    if isinstance(node, Repeat) and node.most != 0:
        return (node.most or node.least or 1) * _copies(node.item)
    return 1


@functools.lru_cache(1024)
def _literal(character: str, folds: bool) -> Character:
    return Character(_within(re.escape(character), folds) if folds else character.__eq__)


@functools.lru_cache(1024)
def _within(ranges: str, folds: bool, *, is_negated: bool = False) -> CharacterTest:
    return _test(re.compile(f"[{ranges}]").match, folds, is_negated)


def _test(has: Callable[[str], object], folds: bool, is_negated: bool) -> CharacterTest:
    if folds:
        return lambda character: any(map(has, _cases(character))) != is_negated
    return lambda character: bool(has(character)) != is_negated


@functools.lru_cache(1024)
def _any_of(tests: tuple[CharacterTest, ...], is_negated: bool) -> CharacterTest:
    return lambda character: any(test(character) for test in tests) != is_negated


def _unicode_class(name: str) -> Callable[[str], object]:
    import regex  # here, since it is slow to import. `unicodedata` does not know scripts

    for kind in ("",) if name in ("Any", "ASCII", "Assigned") else ("gc=", "script="):
        try:
            has: Callable[[str], object] = regex.compile(rf"\p{{{kind}{name}}}").match
        except regex.error:
            continue
        return has
    raise ValueError(f"{name} is not a category or a script of Unicode")


def _cases(character: str) -> Iterable[str]:
    return _case_groups().get(character.casefold(), character)


@functools.cache
def _case_groups() -> dict[str, list[str]]:
    """The characters that differ only in case, by what they fold to."""
    groups: dict[str, list[str]] = {}
    for character in map(chr, range(0x1F000)):  # later ones have no case
        if (folded := character.casefold()) != character:
            groups.setdefault(folded, [folded] if len(folded) == 1 else []).append(character)
    return groups
