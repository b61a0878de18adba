"""Uploads among the shared files: each zip, and its large files. Everything here blocks."""

from collections.abc import Collection, Mapping
from pathlib import Path

from hotplate.store.postgres import files
from hotplate.store.postgres.connection import Connection
from hotplate.store.sqlite import Sql


def zip_name(digest: str) -> str:
    return f"uploads/{digest}.zip"


def large_name(digest: str) -> str:
    return f"large/{digest}"


def put(sql: Connection, digest: str, archive: Path, large: Mapping[str, Path]) -> None:
    """`large` has the upload's large files, by their digests."""
    files.put(sql, zip_name(digest), archive)
    for each, file in large.items():
        files.put(sql, large_name(each), file)
        sql.execute("INSERT INTO large_files VALUES (?, ?) ON CONFLICT DO NOTHING", [digest, each])


def known(sql: Sql, digests: Collection[str]) -> list[str]:
    """Those of these large files that some upload has."""
    query = "SELECT DISTINCT digest FROM large_files WHERE digest = ANY(?) ORDER BY 1"
    return [digest for (digest,) in sql.execute(query, [list(digests)])]


def remove(sql: Sql, digests: Collection[str]) -> None:
    if not digests:
        return
    query = "DELETE FROM large_files WHERE upload = ANY(?) RETURNING digest"
    large = {digest for (digest,) in sql.execute(query, [list(digests)])}
    names = [*map(zip_name, digests), *map(large_name, large.difference(known(sql, large)))]
    sql.execute("DELETE FROM files WHERE name = ANY(?)", [names])
