"""Frames, what is in them, and Docker's attach stream."""

import contextlib
import json

from hypothesis import example, given
from hypothesis import strategies as st

from hotplate.agent import frames
from hotplate.backends.docker.output import Demultiplexer
from hotplate.model.errors import CallError, Fault, Reason
from hotplate.runtimes.agent.messages import parse_failure, parse_head
from tests.properties.damage import CUTS, cut, damaged

SMALL = st.binary(max_size=12)
FRAMES = st.lists(st.builds(frames.encode, st.integers(0, 30), st.integers(0, 3), SMALL, SMALL))
ATTACHED = st.lists(SMALL.map(lambda data: bytes([1, 0, 0, 0, 0, 0, 0, len(data)]) + data))
HEADERS = st.lists(st.tuples(st.text("aB-: \n", max_size=3), st.text(max_size=3)), max_size=2)


def encoded(values):
    whole = values.map(lambda value: json.dumps(value).encode())
    return whole | damaged(whole)


def decode(pieces):
    decoder = frames.Decoder(largest_body=20)
    try:
        return [frame for piece in pieces for frame in decoder.feed(piece)]
    except frames.FrameError:
        return None


@given(damaged(FRAMES.map(b"".join)), CUTS)
def test_damaged_frames_are_refused_or_read_alike_however_they_are_cut(data, cuts):
    found = decode([data])
    assert decode(cut(data, cuts)) == found
    assert data.startswith(b"".join(frames.encode(*frame) for frame in found or ()))
    assert all(len(body) <= 20 for *_, body in found or ())


@given(encoded(st.tuples(st.integers(90, 610), HEADERS)))
@example(b'[200, [["a", "b\\r\\nSet-Cookie: c"]]]')
@example(b'[200, [["a\\n", "b"]]]')
def test_no_head_from_an_agent_can_add_a_line_to_a_reply(meta):
    with contextlib.suppress(CallError):
        status, headers = parse_head(meta)
        assert 200 <= status <= 599
        assert not any(set(name + value) & set("\r\n\0") or ":" in name for name, value in headers)


@given(encoded(st.tuples(st.sampled_from(Reason), st.text(max_size=3), st.text(max_size=3))))
def test_no_failure_from_an_agent_blames_the_platform(meta):
    with contextlib.suppress(frames.FrameError):
        assert parse_failure(meta).reason.fault is not Fault.PLATFORM


def demultiplex(pieces):
    seen = []
    feed = Demultiplexer(lambda name, data: seen.extend((name, byte) for byte in data)).feed
    for piece in pieces:
        feed(piece)
    return seen


@given(damaged(ATTACHED.map(b"".join)), CUTS)
def test_a_damaged_attach_stream_reads_alike_however_it_is_cut(data, cuts):
    assert demultiplex(cut(data, cuts)) == demultiplex([data])
