import itertools

from hypothesis import given
from hypothesis import strategies as st

from hotplate.engine.log_lines import LogLines
from hotplate.engine.redaction import Redactor
from hotplate.model.errors import CallError, Reason


def collect(pieces, secrets=(), limit=2**30):
    emitted = []
    lines = LogLines(lambda stream, text: emitted.append((stream, text)), Redactor(secrets), limit)
    for piece in pieces:
        lines.write("stdout", piece)
    lines.flush()
    return emitted


@given(st.lists(st.integers(0, 40)))
def test_a_secret_is_masked_however_its_bytes_are_split(cuts):
    data = "é token=hünter2\nagain hünter2".encode()
    edges = [0, *sorted(cuts), len(data)]
    pieces = [data[start:end] for start, end in itertools.pairwise(edges)]
    text = "".join(text for _, text in collect(pieces, ["hünter2"]))
    assert text == "é token=[secret]\nagain [secret]"


def test_a_secret_is_masked_where_a_long_line_is_broken():
    emitted = collect([b"x" * 70_000 + b"hun", b"ter2"], ["hunter2"])
    assert len(emitted) == 2
    assert "".join(text for _, text in emitted).endswith("x[secret]")


def test_a_secret_of_several_lines_is_masked_printed_or_quoted():
    key = "first line\nsecond line"
    emitted = collect([b"first line\n", b"second line\n", repr(key).encode()], [key])
    assert "line" not in "".join(text for _, text in emitted)


def test_output_past_the_limit_is_dropped_with_one_note():
    emitted = collect([b"123456\n"] * 5, limit=10)
    assert [stream for stream, _ in emitted] == ["stdout", "stdout", "hotplate"]
    assert emitted[0][1] + emitted[1][1] == "123456\n123"


def test_an_error_is_masked_before_it_is_shortened():
    error = CallError(Reason.HANDLER_ERROR, "x" * 1995 + "hunter2" * 9, "hunter2")
    masked = Redactor(["hunter2"]).error(error)
    assert "hun" not in masked.message + masked.detail
    assert len(masked.message) < 2010
