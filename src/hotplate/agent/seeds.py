"""Gives each fork random numbers of its own."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, Callable

_LEAST_DRAWN_SEED = 2**96
"""numpy draws 128 bits for a generator that is given no seed, and keeps them as its `entropy`."""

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
    import random  # not at the top, where every zygote's forks would have to reseed it

    seed, unseeded = random.Random.seed, weakref.WeakSet[Any]()

    def note_seed(generator: Any, a: Any = None, *more: Any, **keywords: Any) -> None:
        if isinstance(generator, Hashable):
            (unseeded.add if a is None else unseeded.discard)(generator)
        seed(generator, a, *more, **keywords)

    random.Random.seed = note_seed  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        random.Random.seed = seed  # type: ignore[method-assign]
    _reseeders.extend(each.seed for each in unseeded)
    _reseeders.extend(each.__init__ for each in _unseeded_in_numpy())


def _unseeded_in_numpy() -> Iterator[Any]:
    if module := sys.modules.get("numpy.random"):
        global_one = module.mtrand._rand._bit_generator
        for each in gc.get_objects():
            if issubclass(type(each), module.BitGenerator) and each is not global_one:
                entropy = getattr(each._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy >= _LEAST_DRAWN_SEED:
                    yield each
