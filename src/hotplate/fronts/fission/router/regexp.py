"""Matches regular expressions at the start of a text as Go does, in time linear in its length.

Python's own engine backtracks, so one pattern could hold the server for ever, and RE2 has no wheels
for some platforms. Here a pattern becomes a graph of states, and every way through it is followed
at once (Thompson's construction, and Pike's machine). Even linear work can be long, so a match is
a generator that yields after each character that took work, and returns the result.
"""

from __future__ import annotations

import itertools
import string
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hotplate.aio.pacing import in_steps
from hotplate.fronts.fission.router.regexp_syntax import (
    Anchor,
    Character,
    CharacterTest,
    Choice,
    Node,
    Repeat,
    parse,
)

T = TypeVar("T")
Steps = Generator[None, None, T]

_MAX_STATES = 10_000
_STATES_IN_A_STEP = 1000
_MAX_CACHED = 20_000
"""The states and moves that a set remembers, besides ten for each of its patterns."""
_WORD = frozenset(string.ascii_letters + string.digits + "_")


@dataclass(slots=True, eq=False, repr=False)
class _State:
    next: tuple[_State, ...] = ()
    """With the preferred first. The final state has none."""
    test: CharacterTest | None = None
    """The character that leads on. Other states lead on at once."""
    anchor: Anchor | None = None
    mark: int | None = None
    """Which start or end of a group is here."""


_Thread = tuple[_State, tuple[int, ...]]
"""One way through a pattern: where it has got to, and the positions of the marks on the way."""


class Regexp:
    def __init__(self, pattern: str) -> None:
        """Raises `ValueError`."""
        self._size = 0
        self._names: dict[str, int] = {}
        self.final = _State()
        tree = parse(pattern)
        try:
            self.start = self._compile(tree, self.final)
        except RecursionError:
            raise ValueError("it nests too deeply") from None

    def groups(self, text: str) -> Steps[dict[str, str] | None]:
        """The named groups of the match that Go prefers, or None if there is no match."""
        threads: list[_Thread] = [(self.start, (0,) * (2 * len(self._names)))]
        best, before = None, ""
        for position, character in enumerate([*text, ""]):
            waiting, threads = _spread(threads, before, character, position), []
            for state, marks in waiting:
                if state.test is None:
                    best = marks
                    break  # the rest are less preferred
                if character and state.test(character):
                    threads.append((state.next[0], marks))
            if not threads:
                break
            before = character
            yield
        if best is None:
            return None
        return {name: text[best[mark] : best[mark + 1]] for name, mark in self._names.items()}

    def _compile(self, node: Node, then: _State) -> _State:
        """The state from which `node` is matched, and which leads to `then`."""
        self._size += 1
        if self._size > _MAX_STATES:
            raise ValueError("it is too large")
        if isinstance(node, Character):
            return _State((then,), node.test)
        if isinstance(node, Anchor):
            return _State((then,), anchor=node)
        return self._repeat(node, then) if isinstance(node, Repeat) else self._choice(node, then)

    def _choice(self, node: Choice, then: _State) -> _State:
        mark = self._names.setdefault(node.name, 2 * len(self._names)) if node.name else None
        end = then if mark is None else _State((then,), mark=mark + 1)
        starts = []
        for option in node.options:
            start = end
            for each in reversed(option):
                start = self._compile(each, start)
            starts.append(start)
        self._size += len(starts) - 1
        return starts[0] if mark is None and len(starts) == 1 else _State(tuple(starts), mark=mark)

    def _repeat(self, node: Repeat, then: _State) -> _State:
        def either(more: _State) -> tuple[_State, ...]:
            return (more, then) if node.is_greedy else (then, more)

        start, copies = then, node.least
        if node.most is None:
            start = self._compile(node.item, loop := _State())
            loop.next = either(start)
            if not copies:  # as Go does, or a repeat of nothing would end the loop too late
                start = _State(either(start)) if _may_be_empty(node.item) else loop
            copies -= 1
        else:
            for _ in range(node.most - node.least):
                start = _State(either(self._compile(node.item, start)))
        for _ in range(copies):
            start = self._compile(node.item, start)
        return start


@dataclass(slots=True, eq=False, repr=False)
class _Place:
    """Where the patterns of a set can be after some text."""

    states: frozenset[_State]
    before: str
    moves: dict[str, tuple[_Place, tuple[int, ...]]] = field(default_factory=dict)
    """By the next character: the place after it, and the patterns that have matched before it."""


class RegexpSet:
    """Matches many patterns in one pass. It remembers its moves, so most cost one look-up."""

    def __init__(self, patterns: Sequence[Regexp]) -> None:
        self._numbers = {each.final: number for number, each in enumerate(patterns)}
        self._start = _Place(frozenset(each.start for each in patterns), "")
        self._places: dict[tuple[frozenset[_State], str], _Place] = {}
        self._cached = 0

    def matching(self, text: str) -> Steps[set[int]]:
        """The numbers of the patterns that match."""
        place, found = self._start, set[int]()
        for character in (*text, ""):
            if (move := place.moves.get(character)) is None:
                move = yield from self._move(place, character)
            place, matched = move
            if matched:
                found.update(matched)
            if not place.states:
                break
        return found

    def _move(self, place: _Place, character: str) -> Steps[tuple[_Place, tuple[int, ...]]]:
        if self._cached > _MAX_CACHED + 10 * len(self._numbers):
            for each in (self._start, *self._places.values()):
                each.moves.clear()
            self._places, self._cached = {}, 0
        states, matched = set(), []
        threads = ((each, ()) for each in place.states)
        while some := list(itertools.islice(threads, _STATES_IN_A_STEP)):
            for state, _ in _spread(some, place.before, character, 0):
                if state.test is None:
                    matched.append(self._numbers[state])
                elif character and state.test(character):
                    states.add(state.next[0])
            yield
        # Anchors tell only three kinds of character apart.
        before = "a" if character in _WORD else "\n" if character == "\n" else " "
        if (key := (frozenset(states), before)) not in self._places:
            self._places[key] = _Place(*key)
            self._cached += len(states) + 10
        self._cached += len(matched) + 2
        place.moves[character] = move = self._places[key], tuple(matched)
        return move


def at_once(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


async def gradually(steps: Steps[T]) -> T:
    """The result, worked out while others get their turns."""
    result: list[T] = []

    def work() -> Steps[None]:
        result.append((yield from steps))

    async for _ in in_steps(work()):
        pass
    return result[0]


def _may_be_empty(node: Node) -> bool:
    if isinstance(node, Choice):
        return any(all(map(_may_be_empty, option)) for option in node.options)
    if isinstance(node, Repeat):
        return not node.least or _may_be_empty(node.item)
    return isinstance(node, Anchor)


def _spread(threads: Iterable[_Thread], before: str, after: str, position: int) -> list[_Thread]:
    """Follows the threads, in order, until each needs a character or has matched."""
    waiting, seen, stack = [], set(), list(threads)[::-1]
    while stack:
        state, marks = thread = stack.pop()
        if state in seen:
            continue
        seen.add(state)
        if state.test or not state.next:
            waiting.append(thread)
        elif state.anchor is None or _holds(state.anchor, before, after):
            if state.mark is not None and marks:
                marks = (*marks[: state.mark], position, *marks[state.mark + 1 :])
            for each in reversed(state.next):
                stack.append((each, marks))
    return waiting


def _holds(anchor: Anchor, before: str, after: str) -> bool:
    """Whether the anchor is between these characters, which are empty at the text's ends."""
    if anchor in (Anchor.TEXT_END, Anchor.LINE_END):
        return not after or (anchor is Anchor.LINE_END and after == "\n")
    if anchor in (Anchor.TEXT_START, Anchor.LINE_START):
        return not before or (anchor is Anchor.LINE_START and before == "\n")
    return ((before in _WORD) != (after in _WORD)) == (anchor is Anchor.WORD_EDGE)
