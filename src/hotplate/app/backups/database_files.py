"""Copies uploads, dependency sets, builds and release marks between PostgreSQL and a folder.

Everything here blocks, and runs in the caller's transaction.
"""

import itertools
import os
import re
import time
from pathlib import Path

import msgspec

from hotplate.app.backups.contents import BUILT, listed_uploads
from hotplate.app.backups.folder_copy import lost_upload
from hotplate.artifacts.bake import is_baked
from hotplate.artifacts.pins import Pins
from hotplate.artifacts.targets import Kind
from hotplate.artifacts.tree_archives import pack_tree, unpack_tree
from hotplate.artifacts.trees import link_file, remove_tree
from hotplate.functions.releases import Releases
from hotplate.model.errors import SetupError
from hotplate.store.postgres import files, uploads
from hotplate.store.postgres.connection import Connection

_KINDS = dict(zip(BUILT, (Kind.SET, Kind.BUILD), strict=True))


def download(sql: Connection, copy: Path, *, with_built: bool) -> list[str]:
    """Returns warnings. The copy has its `deploys.db` already."""
    warnings = _download_uploads(sql, copy)
    query = "SELECT function, revision FROM releases ORDER BY number"
    rows = sql.execute(query).fetchall()
    for age, (function, revision) in enumerate(reversed(rows)):
        (folder := copy / "releases" / _plain(function)).mkdir(0o700, parents=True, exist_ok=True)
        (mark := folder / _plain(revision)).touch(0o600)
        os.utime(mark, (time.time() - age,) * 2)  # by which the oldest are forgotten
    pins = sql.execute("SELECT function, upload, digests FROM pins").fetchall()
    (copy / "pins.json").write_bytes(msgspec.json.encode(pins))
    for folder_name in BUILT if with_built else ():
        warnings += _download_trees(sql, f"{_KINDS[folder_name]}/", copy / folder_name)
    return warnings


def upload(sql: Connection, copy: Path) -> None:
    listed = listed_uploads(copy)
    for archive in (each for each in copy.glob("uploads/*.zip") if each.stem in listed):
        large = {each.name: each for each in archive.with_suffix(".files").glob("*")}
        uploads.put(sql, archive.stem, archive, large)
    query = "INSERT INTO releases (function, revision) VALUES (?, ?) ON CONFLICT DO NOTHING"
    sql.executemany(query, Releases(copy / "releases").all())
    query = "INSERT INTO pins VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    sql.executemany(query, Pins(copy / "pins.json").read())
    for folder_name, kind in _KINDS.items():
        for tree in (each for each in copy.glob(f"{folder_name}/*") if not is_baked(each.name)):
            pack_tree(tree, archive := copy / "tree.partial")
            # What the backup has was released, and what a server installed since may differ.
            sql.execute("DELETE FROM files WHERE name = ?", [f"{kind}/{tree.name}"])
            files.put(sql, f"{kind}/{tree.name}", archive)


def _download_uploads(sql: Connection, copy: Path) -> list[str]:
    (folder := copy / "uploads").mkdir(0o700)
    lost, fetched = set(), dict[str, Path]()
    for digest in listed_uploads(copy):
        if not _get(sql, uploads.zip_name(digest), folder / f"{_plain(digest)}.zip"):
            lost.add(digest)
        for (each,) in sql.execute("SELECT digest FROM large_files WHERE upload = ?", [digest]):
            (file := folder / f"{digest}.files" / _plain(each)).parent.mkdir(exist_ok=True)
            if each in fetched:
                link_file(str(fetched[each]), str(file))
            elif _get(sql, uploads.large_name(each), file):
                fetched[each] = file
            else:
                lost.add(digest)
    return list(map(lost_upload, sorted(lost)))


def _download_trees(sql: Connection, prefix: str, folder: Path) -> list[str]:
    folder.mkdir(0o700)
    warnings = []
    for (name,) in sql.execute("SELECT name FROM files WHERE starts_with(name, ?)", [prefix]):
        _get(sql, name, archive := folder / "tree.partial")
        try:
            unpack_tree(archive, tree := folder / _plain(name.removeprefix(prefix)))
        except ValueError as error:
            remove_tree(tree)
            warnings.append(f"{name} is left out, and will be made again: {error}")
        archive.unlink()
    return warnings


def _get(sql: Connection, name: str, target: Path) -> bool:
    """Like `files.get`, but with no lock, which a snapshot neither needs nor allows."""
    if not sql.execute("SELECT 1 FROM files WHERE name = ?", [name]).fetchone():
        return False
    query = "SELECT data FROM file_parts WHERE name = ? AND number = ?"
    with target.open("wb") as file:
        for number in itertools.count():
            if not (row := sql.execute(query, [name, number]).fetchone()):
                break
            file.write(row[0])
    return True


def _plain(name: str) -> str:
    """A name from the database that is to become a file's."""
    if not re.fullmatch(r"[^./\0][^/\0]*", name):
        raise SetupError(f"the database is damaged: {name!r} cannot be the name of a file")
    return name
