"""Reading a folder of specs."""

import codecs
import itertools
import os

import pytest

from hotplate.fronts.fission.resources import reading, schema
from hotplate.fronts.fission.resources.schema import Key
from hotplate.fronts.fission.resources.spec_folder import read_specs
from hotplate.model.errors import SetupError
from hotplate.model.limits import Limits
from tests.support.files import write_files

FUNCTION = """\
kind: Function
metadata: {name: f, creationTimestamp: 2020-05-20T14:12:17Z}
spec:
  Concurrency: 5
  configmaps: null
  idletimeout: 0
  versioning: {mode: auto}
  tool: {}
  InvokeStrategy: {StrategyType: execution, ExecutionStrategy: {ExecutorType: ""}}
"""
PACKAGE = "{kind: Package, metadata: {name: p}, spec: {source: {url: 'archive://a'}}}\n---\n"


LIMITS = Limits(source_files=1000)


def read(folder, files, namespace="default"):
    return read_specs(write_files(folder, files) / "specs", namespace, [folder / "state"], LIMITS)


def upload(folder, spec, files):
    specs = read(
        folder, {"specs/a.yml": f"{PACKAGE}{{kind: ArchiveUploadSpec, name: a, {spec}}}"} | files
    )
    return specs.resources[Key("Package", "default", "p")].spec.source.upload


@pytest.mark.parametrize(
    "saved",
    [
        FUNCTION.encode(),
        codecs.BOM_UTF8 + FUNCTION.replace("\n", "\r\n").encode(),
        FUNCTION.encode("utf-16"),
        f"---\n# caf\xe9\n---\n{FUNCTION}---\n".encode("cp1252"),
    ],
)
def test_keys_match_in_any_case_and_blanks_take_the_defaults(tmp_path, caplog, saved):
    specs = read(tmp_path, {"specs/deep/f.yaml": saved}, "team")
    [(key, function)] = specs.resources.items()
    assert key == Key("Function", "team", "f")
    assert (function.spec.concurrency, function.spec.idletimeout) == (5, 0)
    assert function.spec.executor == schema.POOLMGR
    assert specs.unread == [(key, ["spec.versioning"])]
    assert ("f.yaml:2: this is not UTF-8" in caplog.text) == (b"\xe9" in saved)


def test_other_kinds_and_unused_archives_are_noted_and_ignored_files_are_not_read(tmp_path):
    others = "{kind: CanaryConfig, metadata: {name: t}}\n---\n{kind: ArchiveUploadSpec, name: a}\n---\n{kind: DeploymentConfig}"
    files = {
        "specs/f.yaml": FUNCTION,
        "specs/o.yaml": others,
        "specs/bad.yaml": "{",
        "specs/.specignore": "bad.*",
    }
    noted = {(key.kind, *fields) for key, fields in read(tmp_path, files).unread if fields}
    assert noted == {
        ("Function", "spec.versioning"),
        ("CanaryConfig", ""),
        ("ArchiveUploadSpec", "unused"),
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            f"{FUNCTION}---\n{FUNCTION}",
            r"f.yaml:11: the Function default/f is at .*f.yaml:1 already",
        ),
        (FUNCTION.replace("5", "five"), r"f.yaml:1: spec.Concurrency must be a whole number"),
        (FUNCTION.replace("name: f", "name: a/b"), "metadata.name needs"),
        ("kind: Secret\nmetadata: {name: s}\ndata: {k: 'hunter 2!'}", r"data.k must be base64$"),
        ("a: [1,\nb: }", "f.yaml:2: this is not valid YAML"),
        ("- 1", "must be a mapping"),
        ("a: &a [*a, *a]", "too many values"),
        ("[" * 100_000, "nest"),
        ("", "has no Fission specs"),
    ],
    ids=lambda each: each[:20],
)
def test_a_mistake_is_placed(tmp_path, text, said):
    with pytest.raises(SetupError, match=said):
        read(tmp_path, {"specs/f.yaml": text})


def test_each_match_lies_at_the_archive_s_root_and_a_folder_keeps_its_tree(tmp_path):
    files = dict.fromkeys(
        ["app/a.py", "app/.hidden", "app/lib/b.py", "app/lib/c.log", "state/key"], ""
    )
    found = upload(tmp_path, "include: ['app/*', state], exclude: ['app/lib/*.log']", files)
    assert [file.name for file in found.files] == [".hidden", "a.py", "lib/b.py"]
    assert not found.is_one_file


def test_one_file_is_the_archive_and_none_is_a_fault_of_that_package_alone(tmp_path):
    assert upload(tmp_path, "include: ['*.py'], rootdir: app", {"app/a.py": ""}).is_one_file
    assert "matches *.js" in upload(tmp_path, "include: ['*.js']", {}).problem


def test_text_stays_as_it_was_typed_where_yaml_would_see_a_number(tmp_path):
    secret = "{kind: Secret, metadata: {name: s}, stringData: {a: 0755, b: 1.10, no: no, d: 12:30}}"
    [found] = read(tmp_path, {"specs/s.yaml": secret}).resources.values()
    assert found.contents() == {"a": b"0755", "b": b"1.10", "no": b"no", "d": b"12:30"}


def test_a_linked_folder_is_followed_unless_it_leads_back(tmp_path):
    write_files(tmp_path, {"app/a.py": "", "common/b.py": ""})
    (tmp_path / "app/lib").symlink_to("../common")
    (tmp_path / "common/back").symlink_to("../app")
    assert [file.name for file in upload(tmp_path, "include: [app]", {}).files] == [
        "app/a.py",
        "app/lib/b.py",
    ]


def test_folders_that_link_to_one_another_or_are_very_deep_are_refused(tmp_path):
    for one, other in itertools.permutations(range(12), 2):
        (tmp_path / f"app/{one}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"app/{one}/{other}").symlink_to(f"../{other}")
    assert "over 1,000 folders" in upload(tmp_path, "include: [app]", {}).problem
    deep = {"deep/" + "a/" * 300 + "f.py": ""}
    assert "nested over 256 deep" in upload(tmp_path, "include: [deep]", deep).problem


def test_a_folder_of_specs_that_cannot_be_listed_is_not_taken_for_empty(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    files = {"specs/f.yaml": FUNCTION, "specs/locked/p.yaml": PACKAGE}
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        with pytest.raises(SetupError, match=r"cannot read .*locked: Permission denied"):
            read(tmp_path, files)
        assert len(read(tmp_path, {"specs/.specignore": "locked/"}).resources) == 1


def test_a_feature_that_an_empty_mapping_turns_on_is_reported():
    unread = []
    reading.read(schema.FunctionSpec, {"state": {}, "invocation": {}}, "spec", unread)
    assert unread == ["spec.state"]
