import contextlib
from functools import partial

import pytest

from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.record_store import SharedRecordStore
from hotplate.store.postgres.schema import migrate
from hotplate.store.records import RecordStore
from tests.support.services import needs


def migrated(url):
    address = Address.parse(url)
    with contextlib.closing(Connection(address)) as sql:
        migrate(sql)
    return address


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=needs("postgres"))])
def record_store(request, tmp_path):
    """Makes a store of either kind, from a retention and a buffer. All have the same contents."""
    if request.param == "sqlite":
        return partial(RecordStore, tmp_path / "db")
    return partial(SharedRecordStore, migrated(request.getfixturevalue("database")))
