"""Who may call a function that has `auth: api_key`."""

from collections.abc import Iterable

from aiohttp import web

from hotplate.model.errors import CallError, Reason
from hotplate.model.invocation import RawHeaders
from hotplate.store.secrets import SecretStore, key_digest


class ApiKeys:
    def __init__(self, store: SecretStore, given: Iterable[str]) -> None:
        """The keys that are `given` open every function."""
        self._store = store
        self._given = set(map(key_digest, given))

    def opens(self, function: str) -> bool:
        """Whether any key opens the function."""
        return any(self._grants(digest, function) for digest in (*self._given, *self._store.keys))

    def admit(self, request: web.BaseRequest, function: str) -> str:
        """Checks the request's API key, and returns its digest. Raises `CallError`."""
        if (key := request.headers.get("X-API-Key")) is None:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            key = token if scheme.lower() == "bearer" else ""
        if not self._grants(digest := key_digest(key.strip()), function):
            advice = "as a bearer token or in X-API-Key"
            message = f"that key does not open {function}" if key else f"send an API key, {advice}"
            raise CallError(Reason.UNAUTHORIZED, message)
        return digest

    def without_keys(self, headers: RawHeaders) -> RawHeaders:
        return [each for each in headers if not self._carries_a_key(*each)]

    def _carries_a_key(self, name: bytes, value: bytes) -> bool:
        if name.lower() not in (b"x-api-key", b"authorization"):
            return False
        digest = key_digest(value.strip().rpartition(b" ")[2].decode(errors="surrogateescape"))
        return digest in self._given or digest in self._store.keys

    def _grants(self, digest: str, function: str) -> bool:
        if key := self._store.keys.get(digest):
            return not key.functions or function in key.functions
        return digest in self._given
