"""Makes the TLS context of the connections to Kafka."""

import secrets
import ssl
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)

from hotplate.fronts.openwhisk.kafka_settings import KafkaTls, KeyStore
from hotplate.fronts.openwhisk.key_stores import Contents, read_key_store
from hotplate.model.errors import SetupError
from hotplate.web import tls


def kafka_tls_context(settings: KafkaTls, authority: Path | None) -> ssl.SSLContext:
    """A trust store replaces the system's authorities and `authority`. Raises `SetupError`."""
    if store := settings.trust_store:
        if not (trusted := _read(store).trusted):
            raise SetupError("Kafka's trust store has no certificate")
        context = tls.client_context_for(_pem(trusted), settings.server_name)
    else:
        context = tls.client_context(authority, settings.server_name)
    context.check_hostname = settings.checks_name
    if versions := settings.versions:
        context.minimum_version, context.maximum_version = min(versions), max(versions)
    if settings.own_stores:
        _present(context, list(map(_read, settings.own_stores)))
    return context


def _read(store: KeyStore) -> Contents:
    source = store.source
    name = source if isinstance(source, Path) else "the PEM text in a variable"
    try:
        data = source.read_bytes() if isinstance(source, Path) else source.encode()
        return read_key_store(data, store.password, store.key_password)
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read {name} for Kafka: {error}") from None


def _present(context: ssl.SSLContext, parts: list[Contents]) -> None:
    key = next((each.key for each in parts if each.key), None)
    chain = next((each.chain for each in parts if each.chain), None)
    if not (key and chain):
        raise SetupError("a client certificate for Kafka needs both the certificate and its key")
    # OpenSSL takes a key only from a file, so it is written under a password that is not kept.
    password = secrets.token_hex().encode()
    locked = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(locked + _pem(chain).encode())
        try:
            context.load_cert_chain(file.name, password=password)
        except ssl.SSLError as error:
            raise SetupError(f"cannot use the client certificate for Kafka: {error}") from None


def _pem(certificates: list[x509.Certificate]) -> str:
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)
