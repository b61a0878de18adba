"""Gives each fork random numbers of its own."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, Callable

_NUMPY_SEED_SIZE = 16
"""numpy draws this many bytes for what is given no seed, and keeps them as its `entropy`."""

_reseeders: list[Callable[[], object]] = []


def reseed() -> None:
    """Reseeds the libraries' global generators, and those that `noting_generators` found."""
    for name in ("random", "numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()
    if module := sys.modules.get("multiprocessing.process"):
        module.current_process().authkey = os.urandom(32)
    for each in _reseeders:
        each()


@contextlib.contextmanager
def noting_generators() -> Iterator[None]:
    """Finds the generators that code makes with no seed. Each load would give them another."""
    random: Any = __import__("random")  # only here, or every zygote's forks would have to reseed it
    seed, set_state, urandom = random.Random.seed, random.Random.setstate, random._urandom
    unseeded, drawn = weakref.WeakSet[Any](), set()

    def note_seed(generator: Any, a: Any = None, *more: Any, **keywords: Any) -> None:
        if isinstance(generator, Hashable):
            (unseeded.add if a is None else unseeded.discard)(generator)
        seed(generator, a, *more, **keywords)

    def note_state(generator: Any, state: Any) -> None:
        if isinstance(generator, Hashable):
            unseeded.discard(generator)
        set_state(generator, state)

    def note_draw(size: int) -> Any:
        data = urandom(size)
        if size == _NUMPY_SEED_SIZE:
            drawn.add(int.from_bytes(data, "big"))
        return data

    random.Random.seed, random.Random.setstate, random._urandom = note_seed, note_state, note_draw
    try:
        yield
    finally:
        random.Random.seed, random.Random.setstate, random._urandom = seed, set_state, urandom
    _reseeders.extend(each.seed for each in unseeded)
    if numpy := sys.modules.get("numpy.random"):
        _reseeders.extend(_numpy_reseeders(numpy, drawn))


def _numpy_reseeders(numpy: Any, drawn: set[int]) -> Iterator[Callable[[], object]]:
    def was_drawn(seeds: Any) -> bool:
        return isinstance(entropy := getattr(seeds, "entropy", None), int) and entropy in drawn

    gc.unfreeze()  # or `get_objects` would leave most of them out
    global_one = numpy.mtrand._rand._bit_generator
    for each in gc.get_objects():
        kind = type(each)  # not `isinstance`, which would evaluate a lazy object
        if issubclass(kind, numpy.SeedSequence) and was_drawn(each):
            yield partial(each.__init__, spawn_key=each.spawn_key, pool_size=each.pool_size)
        elif issubclass(kind, numpy.BitGenerator):
            if each is not global_one and was_drawn(each._seed_seq):
                yield each.__init__
        elif issubclass(kind, numpy.RandomState) and was_drawn(each._bit_generator._seed_seq):
            yield partial(_drop_spare_normal, each)
    gc.freeze()


def _drop_spare_normal(generator: Any) -> None:
    """A `RandomState` draws normal numbers in pairs, and keeps the second."""
    generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
