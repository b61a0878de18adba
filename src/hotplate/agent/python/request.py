"""The `request` that a handler is given. Nothing is parsed until it is asked for."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote


class InvalidJSON(json.JSONDecodeError):
    """Left uncaught, this is the caller's fault and not the function's."""


class MultiDict(Mapping[str, str]):
    """A key may have several values: `[key]` and `get` give the first, and `getall` gives all."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, list[str]] = {}
        for key, value in pairs:
            self._values.setdefault(self._fold(key), []).append(value)

    @staticmethod
    def _fold(key: str) -> str:
        return key

    def getall(self, key: str) -> list[str]:
        return list(self._values.get(self._fold(key), ()))

    def __getitem__(self, key: str) -> str:
        return self._values[self._fold(key)][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values})"


class Headers(MultiDict):
    @staticmethod
    def _fold(key: str) -> str:
        return key.lower()


class Request:
    def __init__(self, meta: bytes, body: bytes) -> None:
        self.body = body
        self._meta = meta
        self._fields: list[str] | None = None
        self._query: MultiDict | None = None
        self._headers: Headers | None = None

    def _lines(self) -> list[str]:
        if self._fields is None:
            self._fields = self._meta.decode("utf-8", "replace").split("\n")
        return self._fields

    @property
    def id(self) -> str:
        return self._lines()[0]

    @property
    def deadline(self) -> float:
        """When the reply stops being of use, on the clock of `time.time()`."""
        return int(self._lines()[1]) / 1000

    @property
    def method(self) -> str:
        return self._lines()[2]

    @property
    def path(self) -> str:
        return unquote(self.raw_path)

    @property
    def raw_path(self) -> str:
        return self._lines()[3]

    @property
    def query_string(self) -> str:
        return self._lines()[4]

    @property
    def query(self) -> MultiDict:
        if self._query is None:
            self._query = MultiDict(parse_qsl(self.query_string, keep_blank_values=True))
        return self._query

    @property
    def headers(self) -> Headers:
        if self._headers is None:
            self._headers = Headers(line.partition(":")[::2] for line in self._lines()[5:])
        return self._headers

    @property
    def raw_headers(self) -> list[tuple[bytes, bytes]]:
        return [line.partition(b":")[::2] for line in self._meta.split(b"\n")[5:]]

    @property
    def text(self) -> str:
        _, _, charset = self.headers.get("content-type", "").lower().partition("charset=")
        try:
            return self.body.decode(charset.split(";")[0].strip('" ') or "utf-8", "replace")
        except (LookupError, ValueError):
            return self.body.decode("utf-8", "replace")

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except json.JSONDecodeError as error:
            raise InvalidJSON(error.msg, error.doc, error.pos) from None
        except (ValueError, RecursionError) as error:
            raise InvalidJSON(str(error), "", 0) from None

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path}>"
