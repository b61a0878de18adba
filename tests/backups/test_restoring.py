"""What `restore` refuses, and what it keeps."""

import contextlib
import gzip
import io
import os
import sqlite3
import stat
import tarfile

import pytest

from hotplate.app.backups import folder_copy
from hotplate.app.backups.backing_up import back_up
from hotplate.app.backups.restoring import restore
from hotplate.model.errors import SetupError
from tests.backups.support import contents, members, packed
from tests.released import state as released
from tests.support.files import write_files


def backup_of(folder):
    pieces = []
    return back_up(pieces.append, folder, "", with_built=True), b"".join(pieces)


def put(backup, folder, replace=False):
    return restore(io.BytesIO(backup), folder, "", replace=replace)


@pytest.fixture
def folder(tmp_path):
    released.unpack("1328a77", tmp_path)
    return write_files(tmp_path / "state", {"volumes/data/file": "kept"})


def entry(name, kind=tarfile.REGTYPE, link=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, link
    return member, b""


def adding(*entries):
    return lambda backup: packed([*members(backup)[:-1], *entries, members(backup)[-1]])


def changing(name, change):
    return lambda backup: packed(
        (each, change(content) if each.name == name else content)
        for each, content in members(backup)
    )


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


OUT = entry("volumes/data/out", tarfile.SYMTYPE, "../../../../..")
SPOILED = {
    "empty": (lambda _: b"", "not a backup"),
    "text": (lambda _: b"some text", "not a backup"),
    "another tar": (lambda backup: packed(members(backup)[1:]), "not a backup"),
    "half": (lambda backup: backup[: len(backup) // 2], "cut short|not a backup"),
    "no checksum": (lambda backup: backup[:-1], "cut short"),
    "wrong checksum": (lambda backup: flipped(backup, len(backup) - 6), "damaged"),
    "no end": (lambda backup: packed(members(backup)[:-1]), "cut short"),
    "cut tar": (lambda backup: gzip.compress(gzip.decompress(backup)[:20_000]), "cut short"),
    "newer": (changing("hotplate-backup.json", lambda _: b'{"format": 2}'), "newer hotplate"),
    "newer folder": (changing("hotplate-format", lambda _: b"2"), "newer hotplate"),
    "newer database": (changing("deploys.db", lambda data: flipped(data, 61)), "newer hotplate"),
    "damaged database": (changing("secrets.db", lambda data: data[:5000]), "secrets.db"),
    "parent": (adding(entry("volumes/../../../../escaped")), "not safe"),
    "absolute": (adding(entry("/escaped")), "not safe"),
    "unknown": (adding(entry("server.json")), "not safe"),
    "through a link": (adding(OUT, entry("volumes/data/out/escaped")), "not safe"),
    "over a link": (adding(OUT, entry("volumes/data/out")), "not safe"),
    "linked volume": (adding(entry("volumes/root", tarfile.SYMTYPE, "/")), "not safe"),
    "linked upload": (adding(entry("uploads/a.zip", tarfile.LNKTYPE, "../../key")), "not safe"),
    "linked key": (adding(entry("volumes/data/key", tarfile.LNKTYPE, "key")), "not safe"),
    "device": (adding(entry("volumes/data/null", tarfile.CHRTYPE)), "not safe"),
}


@pytest.mark.parametrize(("spoil", "message"), SPOILED.values(), ids=SPOILED)
def test_a_bad_file_is_refused_and_changes_nothing(folder, tmp_path, spoil, message):
    spoiled, before = spoil(backup_of(folder)[1]), contents(tmp_path)
    for target in (tmp_path / "new", folder):
        with pytest.raises(SetupError, match=message):
            put(spoiled, target, replace=True)
    assert contents(tmp_path) == before


def test_state_that_is_there_is_refused_or_set_aside(folder):
    _, backup = backup_of(folder)
    write_files(folder, {"volumes/data/file": "newer", "deploys.db-wal": "its log"})
    before = contents(folder)
    with pytest.raises(SetupError, match="holds state already"):
        put(backup, folder)
    [note] = put(backup, folder, replace=True)
    [aside] = folder.glob("set-aside/*")
    assert str(aside) in note
    assert contents(folder) | contents(aside) | before == contents(folder) | contents(aside)
    assert (folder / "volumes/data/file").read_text() == "kept"
    assert not (folder / "deploys.db-wal").exists()


def test_a_folder_that_is_not_hotplate_s_is_left_alone(folder, tmp_path):
    other = write_files(tmp_path / "other", {"snapshots/holiday.jpg": "mine"})
    with pytest.raises(SetupError, match="is not a state folder"):
        put(backup_of(folder)[1], other, replace=True)
    with pytest.raises(SetupError, match="is not a state folder"):
        backup_of(other)


def test_a_volume_keeps_its_links_modes_and_names_and_shows_nothing_beyond_it(folder, tmp_path):
    volume = write_files(folder / "volumes/data", {"closed/" + "é" * 100: "", "\udcff": "raw"})
    (volume / "key").symlink_to(folder / "key")
    (volume / "up").symlink_to("../..")
    os.mkfifo(volume / "pipe")
    (volume / "file").chmod(0o4755)
    (volume / "closed").chmod(0o555)
    assert put(backup_of(folder)[1], tmp_path / "new") == []
    new = tmp_path / "new/volumes/data"
    assert sorted(os.listdir(new)) == ["closed", "file", "key", "up", "\udcff"]
    assert ((new / "key").readlink(), str((new / "up").readlink())) == (folder / "key", "../..")
    assert [stat.S_IMODE((new / each).stat().st_mode) for each in ("file", "closed")] == [
        0o755,
        0o555,
    ]
    assert os.listdir(new / "closed") == ["é" * 100]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_restores_for_the_folder_s_owner(folder, tmp_path):
    os.chown(folder / "volumes/data/file", 65534, 65534)
    (theirs := tmp_path / "theirs").mkdir()
    os.chown(theirs, 999, 999)
    for target in (theirs, tmp_path / "ours"):
        put(backup_of(folder)[1], target)
    assert {each.lstat().st_uid for each in theirs.rglob("*")} == {999}
    assert (tmp_path / "ours/volumes/data/file").stat().st_uid == 65534


def test_a_lost_upload_is_named_and_an_unlisted_one_is_kept(folder, tmp_path):
    with contextlib.closing(sqlite3.connect(folder / "deploys.db")) as sql:
        [(lost,)] = sql.execute("SELECT upload FROM versions LIMIT 1")
    (folder / f"uploads/{lost}.zip").rename(folder / "uploads/other.zip")
    (folder / "uploads/other.unlisted").touch()
    warnings, backup = backup_of(folder)
    assert [lost in each for each in warnings] == [True]
    assert put(backup, tmp_path / "new") == warnings
    assert len(list(tmp_path.glob("new/uploads/other.*"))) == 2


def test_a_deletion_between_the_versions_and_their_uploads_is_noticed(
    folder, tmp_path, monkeypatch
):
    def after_a_deletion(copy):
        monkeypatch.undo()
        with contextlib.closing(sqlite3.connect(folder / "deploys.db")) as sql, sql:
            query = "DELETE FROM versions WHERE function = 'greet' RETURNING upload"
            for (digest,) in sql.execute(query).fetchall():
                (folder / f"uploads/{digest}.zip").unlink()
        return folder_copy.listed_uploads(copy)

    monkeypatch.setattr(folder_copy, "listed_uploads", after_a_deletion)
    assert put(backup_of(folder)[1], tmp_path / "new") == []
    assert len(list(tmp_path.glob("new/uploads/*.zip"))) == 1
