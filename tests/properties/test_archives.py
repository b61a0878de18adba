"""Zips, which come from anyone, and the tar that takes code into a container."""

import contextlib
import io
import os
import socket
import stat
import tarfile
import tempfile
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplate.agent.container import rpc
from hotplate.artifacts import archives, zips
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import list_tree
from hotplate.artifacts.trees import link_tree, remove_tree
from hotplate.model.limits import Limits
from tests.properties.damage import damaged, spelled_from
from tests.support.files import write_files

LIMITS = Limits(source_size=100, source_files=3)
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
CONTENT = st.binary(max_size=20) | st.just(bytes(60))
# Past 100 bytes, a name needs a header of its own in a tar.
FOLDERS = st.lists(st.sampled_from(["a", "é b", "-", "l" * 101]), max_size=2)
TREES = st.dictionaries(FOLDERS.map(lambda path: "/".join([*path, "f"])), CONTENT, max_size=3)
ANY_NAMES = st.lists(st.tuples(spelled_from("a", "/", "..", ".", "\\"), CONTENT), max_size=4)


def zipped(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, content in members:
            member = zipfile.ZipInfo(name)
            if isinstance(content, str):  # where a link points
                member.external_attr = (stat.S_IFLNK | 0o777) << 16
            elif content.startswith(b"#!"):
                member.external_attr = (stat.S_IFREG | 0o755) << 16
            archive.writestr(member, content, method)
    return buffer.getvalue()


@contextlib.contextmanager
def scratch():
    folder = Path(tempfile.mkdtemp())
    try:
        yield folder
    finally:
        remove_tree(folder)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def unzip(data, limits):
    """Everything that was written, in its folder or near it. None if it was refused."""
    with scratch() as folder:
        (folder / "a/b").mkdir(parents=True)
        (folder / "zip").write_bytes(data)
        try:
            zips.unpack(folder / "zip", folder / "a/b/target", limits)
        except ValueError:
            unpacked = None
        else:
            unpacked = files_in(folder / "a/b/target")
        assert all(name.startswith("a/b/target/") for name in files_in(folder).keys() - {"zip"})
        return unpacked


@settings(max_examples=30)
@given(TREES, st.sampled_from(METHODS[:2]))
def test_a_zip_unpacks_to_what_was_put_in(tree, method):
    assert unzip(zipped(tree.items(), method), Limits()) == tree


@given(
    ANY_NAMES.map(zipped)
    | damaged(st.builds(zipped, TREES.map(dict.items), st.sampled_from(METHODS)))
)
def test_any_zip_is_refused_or_stays_within_its_folder_and_the_limits(data):
    unpacked = unzip(data, LIMITS) or {}
    assert len(unpacked) <= LIMITS.source_files
    assert sum(map(len, unpacked.values())) <= LIMITS.source_size


@pytest.mark.parametrize("method", METHODS[2:])
def test_a_zip_whose_expansion_cannot_be_bounded_is_refused(method):
    assert unzip(zipped([("f", b"")], method), LIMITS) is None


def test_a_zip_that_has_lost_its_start_is_refused():
    assert unzip(zipped([("f", b"")])[4:], LIMITS) is None


LINKS = st.tuples(
    st.sampled_from(["a", "b", "a/a", "a/b", "b/a/b"]),
    st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)
    | st.just(b""),
)


@given(st.lists(LINKS, max_size=3))
def test_no_chain_of_links_leads_out_of_the_folder(members):
    with scratch() as folder:
        (folder / "zip").write_bytes(zipped(members))
        with contextlib.suppress(ValueError):
            zips.unpack(folder / "zip", folder / "target", Limits())
        assert set(os.listdir(folder)) <= {"zip", "target"}
        for name, _ in members:
            real = Path(os.path.realpath(folder / "target" / name))
            assert real.is_relative_to(folder.resolve() / "target")


@pytest.mark.parametrize(
    "members",
    [
        [("a", "/etc")],
        [("a/b", "../../c")],
        [("a", "."), ("b", "a/..")],
        [("a", "b"), ("b/", b""), ("a/file", b"")],
        [("a", "")],
        [("a", "b" * 5000)],
    ],
)
def test_an_unsafe_link_is_refused(members):
    assert unzip(zipped(members), Limits()) is None


def test_links_that_lead_outside_can_be_left_out(tmp_path):
    (tmp_path / "zip").write_bytes(zipped([("bin/python", "/usr/bin/python"), ("b", "bin")]))
    zips.unpack(tmp_path / "zip", top := tmp_path / "unpacked", Limits(), skip_outside_links=True)
    assert [each.name for each in list_tree(top, top)] == ["b", "bin/"]


def test_programs_links_and_empty_folders_reach_processes_and_containers(tmp_path):
    members = [("bin/tool", "../tool"), ("tool", b"#!"), ("a/b/", b""), ("c", "a"), ("d", "none")]
    (tmp_path / "zip").write_bytes(zipped(members))
    with pytest.raises(ValueError, match="is a symbolic link"):
        zips.unpack(tmp_path / "zip", tmp_path / "refused", Limits(), links=False)
    zips.unpack(tmp_path / "zip", top := tmp_path / "unpacked", Limits())
    assert zips.is_unpacked(tmp_path / "zip", top)
    snapshots, files = Snapshots(tmp_path / "snapshots"), list_tree(top, top)
    code = snapshots.take(files)
    assert snapshots.take(files) == code
    assert all(snapshots.take(files[:n] + files[n + 1 :]) != code for n in range(len(files)))

    link_tree(code.path, str(tmp_path / "process"))
    tar = archives.pack(tmp_path / "tar", {"code": code.path}, follow_links=False)
    untar(tar.read_bytes(), tmp_path / "container")
    zips.pack(files, tmp_path / "again.zip")
    zips.unpack(tmp_path / "again.zip", tmp_path / "again", Limits())
    for copy in (tmp_path / name for name in ("process", "container/code", "again")):
        found = {each.name: each.link for each in list_tree(copy, copy)}
        assert found == {"a/b/": None, "bin/tool": "../tool", "c": "a", "d": "none", "tool": None}
        assert os.access(copy / "bin/tool", os.X_OK)


def untar(data, folder):
    """Through the agent, which must read it to the end whatever is in it."""
    folder.mkdir()
    server, agent = socket.socketpair()
    with server, agent, ThreadPoolExecutor(1) as thread:
        thread.submit(server.sendall, len(data).to_bytes(8) + data + b"next")
        try:
            rpc.unpack(agent, str(folder))
        finally:
            assert rpc.read_exactly(agent, 4) == b"next"


def tarred(tree, folder):
    write_files(folder / "source", tree).mkdir(exist_ok=True)
    entries = {each.name: str(each) for each in (folder / "source").iterdir()}
    return archives.pack(folder / "tar", entries).read_bytes()


@settings(max_examples=30)
@given(TREES)
def test_the_agent_unpacks_what_the_server_packed_and_read_only(tree):
    with scratch() as folder:
        untar(tarred(tree, folder), folder / "target")
        assert files_in(folder / "target") == tree
        assert not any(each.stat().st_mode & 0o222 for each in (folder / "target").rglob("*"))


@settings(max_examples=20)
@given(st.integers(0, 511), st.integers(0, 600))
def test_a_tar_with_a_damaged_first_header_or_cut_in_a_file_is_refused(position, kept):
    with scratch() as folder:
        data = bytearray(tarred({"f": bytes(601)}, folder))
        with pytest.raises(tarfile.TarError):
            untar(bytes(data[: 512 + kept]), folder / "short")
        data[position] ^= 0x41
        with pytest.raises(tarfile.TarError):
            untar(bytes(data), folder / "damaged")
