"""TLS for a port of ours, and for our own connections."""

import ssl
from pathlib import Path
from typing import Any

from hotplate.model.errors import SetupError


def server_context(
    certificate: Path | None,
    key: Path | None,
    client_authority: Path | None = None,
    flags: str = "--tls",
) -> ssl.SSLContext | None:
    """A port's TLS. Callers need a certificate from any authority given. Raises `SetupError`."""
    if not (certificate or key or client_authority):
        return None
    if not (certificate and key):
        raise SetupError(f"TLS needs both {flags}-cert and {flags}-key")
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
    return context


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
