"""The archives in which sets and builds travel, and the targets that name them."""

import io
import os
import tarfile

import pytest

from hotplate.artifacts.supplier import Supplier
from hotplate.artifacts.targets import Artifact, Kind, Target
from hotplate.artifacts.tree_archives import pack_tree, unpack_tree
from hotplate.model.image import Platform
from tests.support.files import write_files


def test_modes_links_and_times_are_kept_and_no_link_is_followed(tmp_path):
    outside = write_files(tmp_path / "outside", {"private": "secret"})
    odd = os.fsdecode(b"deep/" * 40 + b"\xff")
    tree = write_files(tmp_path / "tree", {"bin/tool": "run", "data": "own", odd: "odd"})
    (tree / "bin/tool").chmod(0o4777)
    (tree / "data").chmod(0o600)
    os.utime(tree / "data", (1000, 1000))
    (tree / "empty").mkdir()
    (tree / "out").symlink_to(outside)
    os.link(tree / "data", tree / "twin")
    os.mkfifo(tree / "pipe")
    pack_tree(tree, tmp_path / "archive")
    unpack_tree(tmp_path / "archive", copy := tmp_path / "copy")
    assert sorted(os.listdir(copy)) == ["bin", "data", "deep", "empty", "out", "twin"]
    assert [(copy / name).stat().st_mode & 0o7777 for name in ("bin/tool", "data")] == [
        0o755,
        0o644,
    ]
    assert ((copy / "data").stat().st_mtime, (copy / "out").readlink()) == (1000, outside)
    assert [(copy / name).read_text() for name in ("twin", odd)] == ["own", "odd"]
    with pytest.raises(NotADirectoryError):
        pack_tree(tree / "out", tmp_path / "archive")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((each, tarfile.REGTYPE) for each in ("../new", "/new", "link/new", "link", "..")),
        ("link", tarfile.DIRTYPE),
        ("hard", tarfile.LNKTYPE),
        ("device", tarfile.CHRTYPE),
    ],
)
def test_nothing_is_written_outside_the_folder(tmp_path, name, kind):
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "archive", "w:gz") as archive:
        for each in ("link", tarfile.SYMTYPE), (name, kind):
            member = tarfile.TarInfo(each[0])
            member.type, member.linkname = each[1], str(outside)
            archive.addfile(member, io.BytesIO())
    with pytest.raises(ValueError, match=r"outside its folder|same name|not a file"):
        unpack_tree(tmp_path / "archive", tmp_path / "copy")
    assert sorted(os.listdir(tmp_path)) + os.listdir(outside) == ["archive", "copy", "outside"]


def test_an_archive_that_is_cut_short_is_refused(tmp_path):
    pack_tree(write_files(tmp_path / "tree", {"a": "text"}), archive := tmp_path / "archive")
    archive.write_bytes(archive.read_bytes()[:-4])
    with pytest.raises(ValueError, match="not a whole archive"):
        unpack_tree(archive, tmp_path / "copy")


@pytest.mark.parametrize(
    ("image", "follows_digest"),
    [
        *((each, False) for each in ("python:3.13-slim", "mirror/python:3.12.1", "node:22-alpine")),
        *((each, True) for each in ("python:3-slim", "python", "node:lts", "mine/ipython:3.13")),
    ],
)
def test_a_moved_tag_is_a_new_target_unless_it_names_a_version(image, follows_digest):
    old, new = (Target.of_image(image, f"{image}@sha256:{each}").key for each in "01")
    assert (old != new) == follows_digest
    assert Target.of_image(image, f"{image}@sha256:0", Platform("s390x")).key != old


def test_a_tag_that_cannot_be_looked_up_takes_the_last_set_of_its_name(tmp_path):
    def path(image, pinned):
        return Supplier(tmp_path).path_of(
            Artifact(Kind.SET, "d", Target.of_image(image, pinned), "")
        )

    for time, digest in (2, "new"), (1, "old"):
        path("mine:1", digest).mkdir()
        os.utime(path("mine:1", digest), (time, time))
    assert path("mine:1", None) == path("mine:1", "new")
    assert not path("mine:2", None).exists()
