"""Whether a database can be reached and used, for `hotplate doctor`. It changes nothing."""

import contextlib

from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility
from hotplate.model.units import format_size
from hotplate.store.postgres.address import Address
from hotplate.store.postgres.connection import Connection
from hotplate.store.postgres.schema import MIGRATIONS, schema_version

_ABOUT = """
    SELECT current_setting('server_version'), current_setting('server_encoding'),
        current_setting('transaction_read_only') = 'off',
        coalesce(
            has_schema_privilege(current_schema(), 'CREATE'),
            has_database_privilege(current_database(), 'CREATE')
        )
"""
_CONTENTS = """
    SELECT (SELECT count(*) FROM servers WHERE lease > now()), pg_database_size(current_database())
"""


def examine(url: str) -> list[Facility]:
    """This blocks."""
    try:
        with contextlib.closing(Connection(address := Address.parse(url))) as sql, sql:
            [(version, encoding, is_writable, may_create)] = sql.execute(_ABOUT, timeout=5)
            found = Facility("PostgreSQL", True, f"{_text(version).split()[0]} at {address}")
            writes = Facility(
                "writes",
                is_writable,
                "allowed" if is_writable else "it is read-only, as a standby is",
                "give the address of the primary",
            )
            return [found, writes, _schema(sql, _text(encoding), may_create=may_create)]
    except SetupError as error:
        remedy = "check HOTPLATE_DATABASE, and that the database runs and lets this user in"
        return [Facility("PostgreSQL", False, str(error), remedy)]


def _schema(sql: Connection, encoding: str, *, may_create: bool) -> Facility:
    try:
        version = schema_version(sql)
    except SetupError as error:
        return Facility("schema", False, str(error), "use the servers' hotplate, and their user")
    if not version and encoding not in ("UTF8", "SQL_ASCII"):
        return Facility("schema", False, f"the encoding is {encoding}", "make a database with UTF8")
    if version < len(MIGRATIONS):
        had = f"it has version {version}" if version else "there is none yet"
        outcome = "the next server to start" if may_create else "this user may not"
        detail = (
            f"{had}, and {outcome} {'makes' if may_create else 'make'} version {len(MIGRATIONS)}"
        )
        return Facility("schema", may_create, detail, "make this user the database's owner")
    [(servers, size)] = sql.execute(_CONTENTS)
    detail = f"version {version}, with {format_size(size)}; servers running: {servers}"
    return Facility("schema", True, detail)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
