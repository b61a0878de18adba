import itertools
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplate import agent
from hotplate.agent import frames

a_frame = st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(), st.binary())


@given(st.lists(a_frame), st.lists(st.integers(0, 200)))
def test_frames_survive_being_split_anywhere(sent, cuts):
    data = b"".join(frames.encode(*frame) for frame in sent)
    edges = [0, *sorted(cuts), len(data) + 200]
    decoder = frames.Decoder()
    pieces = (data[start:end] for start, end in itertools.pairwise(edges))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == sent


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(frames.FrameError):
        frames.Decoder(largest_body=10).feed(frames.HEADER.pack(frames.REPLY, 1, 0, 11))


def test_the_agent_imports_only_the_standard_library():
    imported = {
        line.split()[1].split(".")[0]
        for file in Path(agent.__file__).parent.rglob("*.py")
        for line in map(str.strip, file.read_text().splitlines())
        if line.startswith("import ") or (line.startswith("from ") and " import " in line)
    }
    assert "asyncio" in imported
    assert imported - {""} <= sys.stdlib_module_names
