"""The file in which `idle_timeout: auto` keeps what it has learned."""

import time

import pytest

from hotplate.model.lesson import LONGEST_GAP, KeepAliveSnapshot, LevelSnapshot
from hotplate.store.keepalive import KeepAliveFile

LEVEL = LevelSnapshot(5.0, [300.0], 1.5, 0.0, 60.0, 0.25)
FORMAT_1 = (
    '{"format":1}\n{"function":"f","time":%f,"start_cost":0.5,"habits":[[null,[{"idle":5.0,'
    '"gaps":[300.0],"frequency":1.5,"overflows":0.0,"exposure":60.0,"sudden":0.25}]]]}\n'
)


def snapshot(name, age=0):
    return KeepAliveSnapshot(name, float(int(time.time()) - age), 0.5, [(None, [LEVEL])])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "process.jsonl"


def test_the_first_format_is_read(path):
    expected = snapshot("f")
    path.write_text(FORMAT_1 % expected.time)
    assert KeepAliveFile(path).read() == [expected]


def test_each_function_keeps_its_last_snapshot_until_that_is_too_old(path):
    kept, new = snapshot("kept", age=10), snapshot("changed")
    KeepAliveFile(path).write([snapshot("changed", age=20), kept, snapshot("old", age=LONGEST_GAP)])
    file = KeepAliveFile(path)
    file.read()
    file.write([new])
    assert KeepAliveFile(path).read() == [kept, new]


@pytest.mark.parametrize(
    "damage",
    [b'{"function":"g","ti', b"\0\xff", b"[]", (FORMAT_1 % -1).splitlines()[1].encode()],
)
def test_a_damaged_line_costs_only_itself(path, damage, caplog):
    KeepAliveFile(path).write([good := snapshot("f")])
    path.write_bytes(path.read_bytes() + damage)
    assert KeepAliveFile(path).read() == [good]
    assert "is damaged" in caplog.text


def test_a_newer_format_is_left_as_it_is(path):
    path.write_text(newer := '{"format":2}\nanything\n')
    file = KeepAliveFile(path)
    assert file.read() == []
    file.write([snapshot("f")])
    assert path.read_text() == newer


def test_a_file_that_could_not_be_read_is_not_written_over(path, monkeypatch):
    def unreadable(_):
        raise OSError(24, "Too many open files")

    KeepAliveFile(path).write([snapshot("old")])
    file = KeepAliveFile(path)
    with monkeypatch.context() as patch:
        patch.setattr(type(path), "read_bytes", unreadable)
        assert file.read() == []
        file.write([snapshot("f")])
    file.write([snapshot("g")])
    assert {each.function for each in KeepAliveFile(path).read()} == {"old", "f", "g"}


def test_a_failed_write_is_made_good_by_the_next(path, caplog):
    path.mkdir()
    file = KeepAliveFile(path)
    assert file.read() == []
    file.write([snapshot("f")])
    assert "cannot write" in caplog.text
    path.rmdir()
    file.write([snapshot("g")])
    assert [each.function for each in KeepAliveFile(path).read()] == ["f", "g"]
