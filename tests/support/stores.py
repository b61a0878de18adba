"""Runs one test on both stores: SQLite in the state folder, and PostgreSQL."""

import contextlib

import pytest

from tests.support.services import needs

STORES = ["sqlite", pytest.param("postgres", marks=needs("postgres"))]
SHORT_LEASE = ("--database-lease", "2s")


@contextlib.contextmanager
def flags_for(store):
    """The flags of `serve` for an empty store."""
    if store == "sqlite":
        yield ()
        return
    # Only now, since the matrix and the emulated host run without psycopg.
    from tests.support.postgres import new_database

    with new_database() as url:
        yield "--database", url
