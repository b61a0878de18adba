"""Reads the key stores that Java's Kafka clients take: JKS, PKCS#12 and PEM."""

import base64
import hashlib
import io
import re
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    load_der_private_key,
    pkcs12,
)

_JKS_MAGIC = b"\xfe\xed\xfe\xed\0\0\0\2"
_JKS_KEY_ENTRY = 1
_JKS_DIGEST_SALT = b"Mighty Aphrodite"
_SHA1_SIZE = 20
# Java also takes PEM whose line breaks have become spaces, as they do in a variable.
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z ]+)-----([A-Za-z0-9+/=\s]+)-----END \1-----")


@dataclass(slots=True)
class Contents:
    key: PrivateKeyTypes | None = None
    chain: list[x509.Certificate] = field(default_factory=list)
    """The certificates to present with the key, its own first."""
    trusted: list[x509.Certificate] = field(default_factory=list)


def read_key_store(data: bytes, password: str | None, key_password: str | None) -> Contents:
    """Of several keys it takes the first. Raises `ValueError`."""
    try:
        if data.startswith(_JKS_MAGIC):
            return _read_jks(data, password, key_password)
        if blocks := _PEM_BLOCK.findall(data):
            return _read_pem(blocks, key_password)
        if not data.startswith(b"\x30"):
            raise ValueError("it is not a JKS, PKCS#12 or PEM key store")
        key, own, others = pkcs12.load_key_and_certificates(data, _encoded(password))
    except (TypeError, UnsupportedAlgorithm) as error:  # the first is for a missing password
        raise ValueError(str(error)) from None
    certificates = [own, *others] if own else others
    return Contents(key, certificates, certificates)


def _encoded(password: str | None) -> bytes | None:
    return password.encode() if password else None


def _read_pem(blocks: list[tuple[bytes, bytes]], key_password: str | None) -> Contents:
    found = Contents()
    for label, body in blocks:
        if label == b"CERTIFICATE":
            found.chain.append(x509.load_der_x509_certificate(base64.b64decode(body)))
        elif label.endswith(b"PRIVATE KEY") and not found.key:
            password = _encoded(key_password) if label.startswith(b"ENCRYPTED") else None
            found.key = load_der_private_key(base64.b64decode(body), password)
    found.trusted = found.chain
    return found


def _read_jks(data: bytes, password: str | None, key_password: str | None) -> Contents:
    """With no `key_password` it reads only the certificates."""
    body, digest = data[:-_SHA1_SIZE], data[-_SHA1_SIZE:]
    if password and digest != _sha1(password, _JKS_DIGEST_SALT + body):
        raise ValueError("the password is wrong, or the file is damaged")
    stream = io.BytesIO(body[len(_JKS_MAGIC) :])

    def number(size: int) -> int:
        if len(digits := stream.read(size)) < size:
            raise ValueError("the file is cut short")
        return int.from_bytes(digits)

    def sized(size: int) -> bytes:
        return stream.read(number(size))

    def certificate() -> x509.Certificate:
        sized(2)  # its type
        return x509.load_der_x509_certificate(sized(4))

    found = Contents()
    for _ in range(number(4)):
        kind, _alias, _date = number(4), sized(2), number(8)
        if kind != _JKS_KEY_ENTRY:
            found.trusted.append(certificate())
            continue
        protected, chain = sized(4), [certificate() for _ in range(number(4))]
        found.trusted += chain[:1]
        if key_password and not found.key:
            found.key, found.chain = _unprotect(protected, key_password), chain
    return found


def _unprotect(protected: bytes, password: str) -> PrivateKeyTypes:
    """Undoes JKS's own cipher, whose key stream is a chain of SHA-1 digests."""
    algorithm_and_data, _ = _der_value(protected)
    data, _ = _der_value(_der_value(algorithm_and_data)[1])
    block, hidden, check = data[:_SHA1_SIZE], data[_SHA1_SIZE:-_SHA1_SIZE], data[-_SHA1_SIZE:]
    key_stream = b""
    while len(key_stream) < len(hidden):
        block = _sha1(password, block)
        key_stream += block
    key = bytes(a ^ b for a, b in zip(hidden, key_stream, strict=False))
    if _sha1(password, key) != check:
        raise ValueError("the key's password is wrong")
    return load_der_private_key(key, None)


def _der_value(data: bytes) -> tuple[bytes, bytes]:
    """The contents of the first DER value, and what follows it."""
    start, size = 2, int.from_bytes(data[1:2])
    if size & 0x80:
        start += size & 0x7F
        size = int.from_bytes(data[2:start])
    return data[start : start + size], data[start + size :]


def _sha1(password: str, data: bytes) -> bytes:
    return hashlib.sha1(password.encode("utf-16-be") + data).digest()
