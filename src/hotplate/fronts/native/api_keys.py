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
        """Whether any key does."""
        return any(self._fits(digest, function) for digest in (*self._given, *self._store.keys))

    def admit(self, request: web.BaseRequest, function: str) -> tuple[str, RawHeaders]:
        """Returns the key's digest, and the headers without the key. Raises `CallError`."""
        header, key = b"x-api-key", request.headers.get("X-API-Key")
        if key is None:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            header, key = b"authorization", token if scheme.lower() == "bearer" else ""
        if not self._fits(digest := key_digest(key.strip()), function):
            advice = "as a bearer token or in X-API-Key"
            message = f"that key does not open {function}" if key else f"send an API key, {advice}"
            raise CallError(Reason.UNAUTHORIZED, message)
        return digest, [each for each in request.raw_headers if each[0].lower() != header]

    def _fits(self, digest: str, function: str) -> bool:
        if key := self._store.keys.get(digest):
            return not key.functions or function in key.functions
        return digest in self._given
