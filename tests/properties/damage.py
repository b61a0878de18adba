"""Input that is nearly right reaches further into a parser than noise does."""

import itertools

from hypothesis import strategies as st


@st.composite
def damaged(draw, originals):
    """With a few bytes changed, and perhaps cut short."""
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(1, 4)) if data else 0):
        data[draw(st.integers(0, len(data) - 1))] = draw(st.integers(0, 255))
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


def spelled_from(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


CUTS = st.lists(st.integers(0, 100), max_size=8)


def cut(data, cuts):
    edges = [0, *sorted(cuts), None]
    return [data[start:end] for start, end in itertools.pairwise(edges)]
