import os
from pathlib import Path

import pytest

from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import Source, list_files
from hotplate.backends.process.workspace import Workspace
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from hotplate.project.layout import Layout
from tests.support.files import write_files


def names(folder, private=(), limits=Limits()):  # noqa: B008
    return [file.name for file in list_files(Source(folder), private, limits)]


def test_what_is_private_or_ignored_is_left_out(tmp_path):
    left_out = [
        ".git/x",
        ".env",
        "a/.env.local",
        "v/pyvenv.cfg",
        "v/x",
        "x.log",
        "a/b/out/x",
        "key",
    ]
    ignores = {".gitignore": "\ufeff*.log\r\n\\\r\n", "a/.gitignore": "!keep.log\nout/"}
    write_files(tmp_path, dict.fromkeys([*left_out, "f.py", "a/keep.log", "out/x"], "") | ignores)
    (tmp_path / "link-to-key").symlink_to("key")
    assert names(tmp_path, [tmp_path / "key"]) == sorted([*ignores, "a/keep.log", "f.py", "out/x"])


def test_links_are_followed_but_loops_and_oddities_are_not(tmp_path):
    write_files(tmp_path, {"common/lib.py": "", "p/f.py": ""})
    for name, target in {"lib": "../common", "loop": ".", "dangling": "absent"}.items():
        (tmp_path / "p" / name).symlink_to(target)
    os.mkfifo(tmp_path / "p/pipe")
    assert names(tmp_path / "p") == ["f.py", "lib/lib.py"]


def test_a_source_past_the_limits_is_refused(tmp_path):
    write_files(tmp_path, {"a": "123", "b": "456"})
    for limits in (Limits(source_files=1), Limits(source_size=5)):
        with pytest.raises(SetupError, match="smaller `source`"):
            names(tmp_path, limits=limits)


def test_a_lone_file_in_the_home_folder_does_not_bring_the_folder_along(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "HOME", str(write_files(tmp_path, {"f.py": "", "p/f.py": "", ".ssh/id": ""}))
    )
    assert Layout.of(tmp_path / "f.py").default_source().only == "f.py"
    assert Layout.of(tmp_path / "p/f.py").default_source().only is None
    assert names(tmp_path) == ["f.py", "p/f.py"]


def test_a_snapshot_does_not_follow_edits_and_is_pruned_when_unused(tmp_path):
    snapshots = Snapshots(tmp_path / "snapshots")

    def take(text):
        return snapshots.take(
            list_files(Source(write_files(tmp_path / "p", {"f": text})), [], Limits())
        )

    old, new = take("old"), take("new")
    assert (Path(old.path, "f").read_text(), take("old")) == ("old", old)
    snapshots.prune([new])
    assert os.listdir(tmp_path / "snapshots") == [new.digest]


async def test_a_large_tree_is_placed_whole_with_or_without_a_spare(tmp_path):
    files = {f"d{number % 3}/f{number}": str(number) for number in range(40)}
    source = Source(write_files(tmp_path / "p", files))
    code = Snapshots(tmp_path / "snapshots").take(list_files(source, [], Limits()))
    workspace = Workspace(tmp_path / "work")
    workspace.open()
    await workspace.keep_spares([code])
    for slot in (tmp_path / "first", tmp_path / "second"):
        slot.mkdir()
        await workspace.place(code, slot)
        assert {name: (slot / name).read_text() for name in names(slot)} == files
    await workspace.close()
