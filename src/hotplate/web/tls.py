"""TLS for a port of ours, and for our own connections."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hotplate.aio.tasks import within
from hotplate.model.errors import SetupError

log = logging.getLogger(__name__)

_LOOK_EVERY = 2.0


class ServerContext(ssl.SSLContext):
    """A port's TLS, whose files can be read again. Open connections keep what they began with."""

    pair: tuple[bytes, bytes]
    """The key and the certificate that are in use, as PEM."""
    _files: tuple[Path, Path, Path | None]
    _latest: ssl.SSLContext
    _seen: list[bytes]

    def load(self, certificate: Path, key: Path, client_authority: Path | None) -> None:
        """Raises `SetupError`, and then stays as it was."""
        self._files = certificate, key, client_authority
        self._seen = seen = self._contents()
        # A new one, since OpenSSL keeps the certificate of a pair whose key it refuses.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            message = f"{certificate} and {key} are not a PEM certificate and its unencrypted key"
            raise SetupError(f"{message}: {error.strerror}") from None
        if client_authority:
            _trust(context, client_authority)
            context.verify_mode = ssl.CERT_REQUIRED
        self._latest, self.pair = context, (seen[1], seen[0])

    def reload(self, *, if_changed: bool) -> None:
        """Reads the files again, and logs the outcome. This blocks."""
        if if_changed and self._contents() == self._seen:
            return
        try:
            self.load(*self._files)
        except SetupError as error:
            log.error("the certificate in use is kept, since %s", error)
        else:
            log.info("read the certificate %s again", self._files[0])

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self._latest.wrap_bio(*args, **kwargs)

    def wrap_socket(self, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        return self._latest.wrap_socket(*args, **kwargs)

    def _contents(self) -> list[bytes]:
        return [_read(file) for file in self._files if file]


def server_context(
    certificate: Path | None,
    key: Path | None,
    client_authority: Path | None = None,
    flags: str = "--tls",
) -> ServerContext | None:
    """A port's TLS. Callers need a certificate from any authority given. Raises `SetupError`."""
    if not (certificate or key or client_authority):
        return None
    if not (certificate and key):
        raise SetupError(f"TLS needs both {flags}-cert and {flags}-key")
    context = ServerContext(ssl.PROTOCOL_TLS_SERVER)
    context.load(certificate, key, client_authority)
    return context


async def keep_current(contexts: Sequence[ServerContext], asked: asyncio.Event) -> None:
    """Reloads the contexts when `asked`, and when their files change, as a mounted Secret's do."""
    while True:
        is_asked = await within(_LOOK_EVERY, asked.wait())
        asked.clear()
        for context in contexts:
            await asyncio.to_thread(context.reload, if_changed=not is_asked)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.is_file() else b""  # a pipe can be read only once
    except OSError:
        return b""


class _Renaming(ssl.SSLContext):
    """Checks certificates against one name, whatever host was dialled."""

    name: str | None = None

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if self.name:
            kwargs["server_hostname"] = self.name
        return super().wrap_bio(*args, **kwargs)


def client_context(authority: Path | None, server_name: str | None = None) -> ssl.SSLContext:
    """A client's TLS, trusting `authority` and the system's own. Raises `SetupError`."""
    context = _Renaming(ssl.PROTOCOL_TLS_CLIENT)
    context.name = server_name
    context.load_default_certs()
    if authority:
        _trust(context, authority)
    return context


def client_context_for(trusted: str, server_name: str | None = None) -> ssl.SSLContext:
    """A client's TLS, trusting only these PEM certificates, which need not be roots."""
    context = _Renaming(ssl.PROTOCOL_TLS_CLIENT)
    context.name = server_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=trusted)
    return context


def _trust(context: ssl.SSLContext, authority: Path) -> None:
    try:
        context.load_verify_locations(authority)
    except OSError as error:
        raise SetupError(f"{authority} is not a PEM authority: {error.strerror}") from None
