"""Folders and configurations that multiply or nest are refused, with the limit that they passed."""

import os
import subprocess
import zipfile

import pytest

from hotplate.artifacts import archives, zips
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import Source, list_files
from hotplate.artifacts.trees import DEEPEST, link_tree, remove_tree
from hotplate.model.errors import SetupError
from hotplate.model.function import Code
from hotplate.model.limits import Limits
from hotplate.project.load import LoadContext, load_project
from tests.operating.test_deploys import zipped
from tests.support.files import write_files

HANDLER = {"f.py": "def handler(request): pass"}
VARIABLES = ", ".join(f"V{number}: x" for number in range(2000))


@pytest.fixture
def folder(tmp_path):
    """pytest's own clearing up would recurse."""
    (tmp_path / "deep").mkdir()
    yield tmp_path / "deep"
    subprocess.run(["rm", "-rf", tmp_path / "deep"], check=True)


def nest(top, depth):
    top.mkdir()
    here = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("d", dir_fd=here)
        above, here = here, os.open("d", os.O_RDONLY, dir_fd=here)
        os.close(above)
    os.close(os.open("file", os.O_CREAT, dir_fd=here))
    os.close(here)
    return top


def load(folder, files):
    return load_project(write_files(folder, HANDLER | files), LoadContext(lambda _: Code("", "")))


def functions(settings):
    return "functions:\n" + "".join(f"  f{n}: {{handler: f.py, {settings}}}\n" for n in range(2000))


def test_a_folder_at_the_limit_of_depth_is_copied_packed_and_unpacked(folder):
    files = list_files(Source(nest(folder / "source", DEEPEST)), [], Limits())
    code = Snapshots(folder / "snapshots").take(files)
    archives.pack(folder / "code.tar", {"code": code.path})
    zips.pack(files, folder / "code.zip")
    zips.unpack(folder / "code.zip", folder / "unpacked", Limits())
    assert (folder / "unpacked" / files[0].name).exists()


def test_a_deeper_one_is_refused_in_a_folder_and_in_a_zip(folder):
    with pytest.raises(SetupError, match="source/d has folders nested more than 500 deep"):
        list_files(Source(nest(folder / "source", 1100)), [], Limits())
    (folder / "zip").write_bytes(zipped({"d/" * 1100 + "file": ""}))
    with pytest.raises(ValueError, match="nested more than 500 deep"):
        zips.unpack(folder / "zip", folder / "unpacked", Limits())
    (folder / "zip").write_bytes(zipped({f"{n}/{'d/' * 400}file": "" for n in range(300)}))
    with pytest.raises(ValueError, match="over 100,000 folders"):
        zips.unpack(folder / "zip", folder / "unpacked", Limits())


def test_a_zip_of_too_many_members_is_refused_before_they_are_listed(tmp_path, monkeypatch):
    one = zipped({"a": ""})
    start, end = one.index(b"PK\x01\x02"), one.index(b"PK\x05\x06")
    members = one[start:end] * 100_001
    closing = one[end : end + 12] + len(members).to_bytes(4, "little") + one[end + 16 :]
    (tmp_path / "zip").write_bytes(one[:start] + members + closing)
    monkeypatch.delattr(zipfile, "ZipInfo")
    with pytest.raises(ValueError, match="over 100,000 files"):
        zips.unpack(tmp_path / "zip", tmp_path / "unpacked", Limits())


def test_what_a_build_or_a_function_made_is_linked_and_removed_at_any_depth(folder):
    link_tree(str(nest(folder / "built", 1100)), str(folder / "linked"))
    assert (folder / "linked" / ("d/" * 1100) / "file").exists()
    outside = write_files(folder / "outside", {"kept": ""})
    (nest(folder / "scratch", 2500) / "d/link").symlink_to(outside)
    (folder / "scratch/d/d").chmod(0)
    for name in ("built", "linked", "scratch"):
        remove_tree(folder / name)
    assert (os.listdir(folder), os.listdir(outside)) == (["outside"], ["kept"])


@pytest.mark.parametrize("is_circular", [True, False])
def test_links_that_multiply_folders_are_refused(tmp_path, is_circular):
    count = 8 if is_circular else 30
    for number in range(count):
        (tmp_path / str(number)).mkdir()
        for other in range(0 if is_circular else number + 1, count):
            (tmp_path / f"{number}/to-{other}").symlink_to(f"../{other}")
    with pytest.raises(SetupError, match="the same folders more than 50,000 times"):
        list_files(Source(tmp_path), [], Limits())


def test_many_links_to_one_library_are_all_followed(tmp_path):
    write_files(tmp_path, {"library/a/b.py": "", "library/.gitignore": "c.py", "library/c.py": ""})
    for number in range(200):
        (tmp_path / f"link-{number}").symlink_to("library")
    assert len(list_files(Source(tmp_path), [], Limits())) == 2 * 201


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
REFUSED = {
    "anchor": (f"defaults: {{env: &e {{{VARIABLES}}}}}\n{functions('env: *e')}", "aliases repeat"),
    "merge": (f"defaults: {{env: &e {{{VARIABLES}}}}}\n{functions('env: {<<: *e}')}", "aliases"),
    "defaults": (f"defaults: {{env: {{{VARIABLES}}}}}\n{functions('')}", "over 2,000,000 keys"),
    "text": (f"defaults: {{env: {{A: {'x' * 2**20}}}}}\n{functions('')}", "256 MiB of text"),
    "laughs": (LAUGHS, "aliases repeat"),
    "list": ("- x\n" * (14 * 2**18), "over 100,000 items"),
    "lists": (f"- [{'x,' * 1000}]\n" * 7000, "over 500,000 keys and values"),
    "nesting": ("[" * 2**22, "the limit is 32 levels"),
    "command": (f"functions: {{f: {{command: {'x' * 2**22}}}}}", "131,072 characters"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_configuration_past_a_limit_is_refused(tmp_path, case):
    text, message = REFUSED[case]
    with pytest.raises(SetupError, match=f"hotplate.yaml:[0-9]+: .*{message}"):
        load(tmp_path, {"hotplate.yaml": text})


@pytest.mark.parametrize(("name", "text"), [("package.json", ""), ("pyproject.toml", "a = ")])
def test_a_manifest_that_nests_deeply_is_a_defect(tmp_path, name, text):
    files = {name: text + "[" * 100_000, "g.js": "exports.handler = 1"}
    assert f"{name} is not valid" in str(load(tmp_path, files).problems())
