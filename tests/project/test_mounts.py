from pathlib import Path

import pytest

from hotplate.artifacts.snapshots import digest
from hotplate.model.errors import SetupError
from hotplate.model.function import Code
from hotplate.model.limits import Limits
from hotplate.project.load import LoadContext, load_project
from hotplate.project.mounts import describe_mounts, describe_volumes
from hotplate.project.upload import files_to_send
from tests.support.files import write_files


@pytest.fixture
def load(tmp_path):
    def load(function="", volumes="data: {}", **context):
        config = f"volumes: {{{volumes}}}\nfunctions: {{f: {{{function}}}}}"
        files = {"f.py": "def handler(request): pass", "hotplate.yaml": config}
        folder = write_files(tmp_path / "project", files)
        context = LoadContext(lambda files: Code(digest(files), ""), **context)
        return load_project(folder, context).functions[0]

    return load


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("db.sqlite3: data/db.sqlite3", {"db.sqlite3": "data/db.sqlite3"}),
        ("./media//: data/./media", {"media/": "data/media/"}),
        ("media: data/media/", {"media/": "data/media/"}),
        ("//models: data", {"/models/": "data"}),
        ("'a b/é, $x/': 'data/c d/'", {"a b/é, $x/": "data/c d/"}),
    ],
)
def test_a_mount_is_a_folder_if_either_side_says_so(load, given, meant):
    assert describe_mounts(load(f"mounts: {{{given}}}"))["mounts"] == meant


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("mounts: {a/: data/../b/}", r"yaml:2: .*`\.\.`.* out of its volume"),
        ("mounts: {../a/: data}", r"`\.\.`.* out of the code folder"),
        ("mounts: {a/: /srv/a}", r"name one of `volumes`"),
        ("mounts: {a/: {path: b}}", r"name one of `volumes`"),
        ("mounts: {a/: dta}", r"no volume named 'dta'; there is data"),
        ("mounts: [data]", r"expected keys and values"),
        ("mounts: {./: data}", r"cannot mount at"),
        ("mounts: {/function/code/a/: data}", r"a relative path is in the code folder"),
        ("mounts: {a/: data, a/b/: data}", r"`a/: data` covers a/b"),
        ("mounts: {a/: data}, writable: [a]", r"covers a, which is mounted or writable too"),
        (f"mounts: {{a/: data/{'x' * 256}}}", r"each name in it 255"),
        (f"mounts: {{{', '.join(f'a{n}/: data' for n in range(65))}}}", r"more than 64 mounts"),
        ("image: a, mounts: {a/: data}", r"an image has no code folder"),
        ("writable: [.]", r"expected folders"),
        ("writable: [a/../..]", r"out of the code folder"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_a_mount_is_named(load, function, message):
    with pytest.raises(SetupError, match=message):
        load(function)


@pytest.mark.parametrize(
    ("volume", "message"),
    [
        ("{path: /a, claim: b}", r"yaml:1: volume data: it takes a path or a claim"),
        ("{claim: My/Claim}", r"not the name of a PersistentVolumeClaim"),
        ("{path: .}", r"holds the project"),
    ],
)
def test_a_mistake_in_a_volume_is_named(load, volume, message):
    with pytest.raises(SetupError, match=message):
        load(volumes=f"data: {volume}")


def test_a_revision_follows_its_mounts_and_not_the_files_in_a_volume(load, tmp_path):
    volumes = "data: {path: kept}"
    first = load("mounts: {a/: data}", volumes)
    write_files(tmp_path / "project", {"kept/upload.txt": "new"})
    assert load("mounts: {a/: data}", volumes).revision == first.revision
    assert load("mounts: {a/: data/b/}", volumes).revision != first.revision
    assert describe_volumes([first]) == {"data": {"path": str(tmp_path / "project/kept")}}


def test_a_deploy_mounts_only_what_the_server_allows(load, tmp_path):
    allowed = write_files(tmp_path / "allowed", {"in/a": ""})
    (allowed / "out").symlink_to(tmp_path / "elsewhere")
    mountable = [allowed, Path("claim:shared")]

    def deploy(volume):
        function = load("mounts: {a/: data}", f"data: {volume}", mountable=mountable, name="shop")
        return function.environment.mounts[0].volume

    assert deploy(f"{{path: {allowed}/in}}").allowed_in == str(allowed)
    assert deploy("{claim: shared}").claim == "shared"
    assert deploy("{}").project == "shop"
    for path in (f"{allowed}/out", f"{allowed}/../elsewhere", f"{allowed}-too", "/"):
        with pytest.raises(SetupError, match=r"a deploy cannot mount .* --allow-mount /"):
            deploy(f"{{path: {path}, read_only: true}}")
    with pytest.raises(SetupError, match="--allow-mount claim:state"):
        deploy("{claim: state}")
    for path in ("kept", "~/kept"):
        with pytest.raises(SetupError, match="cannot be deployed"):
            deploy(f"{{path: {path}}}")


def mounting(settings):
    config = f"volumes: {{data: {{}}}}\nfunctions: {{f: {{{settings}}}}}"
    return {"hotplate.yaml": config, "f.py": "handler = print", "db": "", "media/a.png": ""}


def test_what_a_mount_covers_is_neither_copied_nor_sent(project_of, tmp_path):
    project_of(mounting("mounts: {db: data/db, media/: data/media/}"))
    assert project_of.snapshotted == {"f.py"}
    assert [each.name for each in files_to_send(tmp_path, (), Limits())] == [
        "f.py",
        "hotplate.yaml",
    ]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [("mounts: {media: data/media}", "write `media/`"), ("writable: [db]", "db is a file")],
)
def test_a_folder_is_not_taken_for_a_file_nor_a_file_for_a_folder(project_of, settings, problem):
    assert problem in project_of(mounting(settings)).problems()["f"]
