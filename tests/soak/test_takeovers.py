"""The short form of the soak of takeovers."""

from tests.soak.takeovers import OK, soak


def test_no_client_fails_in_a_takeover(tmp_path):
    counts, _ = soak(tmp_path, takeovers=1, call_seconds=0)
    assert {name: set(each) for name, each in counts.items()} == {name: {OK} for name in counts}
