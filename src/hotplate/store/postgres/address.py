"""Where the database is."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from hotplate.model.errors import SetupError

_EXAMPLE = "postgresql://user:password@host:5432/database"
_DEFAULTS = {
    "fallback_application_name": "hotplate",
    "connect_timeout": "5",
    "client_encoding": "UTF8",
    # These notice a silent peer while a connection only waits for notifications.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
_DRIVER = re.compile(r"^postgres(?:ql)?\+\w+://")
"""As in SQLAlchemy's URLs, which people have at hand."""


@dataclass(frozen=True, slots=True)
class Address:
    """libpq's parameters. Its `str` has no password, and is for messages."""

    parameters: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Takes a URL, or libpq's `key=value` form. Raises `SetupError`."""
        text = _DRIVER.sub("postgresql://", text.lstrip("\ufeff").strip())
        if text.startswith(("'", '"')) and text[-1] == text[0]:  # as Docker's --env-file leaves it
            return cls.parse(text[1:-1])
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(text).items()}
        except (psycopg.Error, UnicodeError):
            given = {}  # libpq's message quotes the text, password and all
        if not given or _is_misread(given, text):
            raise SetupError(
                f"the database is not given as a PostgreSQL URL; write it like {_EXAMPLE}, "
                "and percent-encode any @, /, ? or % in the password"
            )
        return cls(_DEFAULTS | given)

    @property
    def names_schema(self) -> bool:
        return "search_path" in unquote(self.parameters.get("options", ""))

    def __str__(self) -> str:
        host, port, name = (self.parameters.get(each, "") for each in ("host", "port", "dbname"))
        return f"{host or 'localhost'}{port and f':{port}'}/{name}"


def _is_misread(given: dict[str, str], text: str) -> bool:
    """Whether a slip has moved some of the password into a part that messages show."""
    host, port, name = (given.get(each, "") for each in ("host", "port", "dbname"))
    has_raw_at = "@" in name and "%40" not in text.rpartition("/")[2]
    return "@" in host[1:] or bool(port.strip("0123456789,")) or has_raw_at or "=" in name
