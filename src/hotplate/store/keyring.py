"""Encrypts stored secrets with AES-256-GCM, under keys that scrypt derives. Its methods block."""

import base64
import contextlib
import hashlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hotplate.model.units import MIB

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

CIPHER = "scrypt-aes-256-gcm"
"""Names the whole format, with scrypt's cost: base64 of the salt, the nonce and the ciphertext."""

_SALT, _NONCE = 16, 12
_SHORTEST_SAFE_KEY = 16


class Keyring:
    """The first key encrypts, and any may decrypt. A secret's name is bound to its value."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = [each.encode(errors="surrogateescape") for each in keys]
        self._derived: dict[tuple[bytes, bytes], AESGCM] = {}
        self._salt = os.urandom(_SALT)

    def __bool__(self) -> bool:
        return bool(self._keys)

    @property
    def is_weak(self) -> bool:
        return bool(self._keys) and len(self._keys[0]) < _SHORTEST_SAFE_KEY

    def encrypt(self, name: str, value: str) -> str:
        nonce = os.urandom(_NONCE)
        data = self._cipher(self._keys[0], self._salt).encrypt(nonce, value.encode(), name.encode())
        return base64.b64encode(self._salt + nonce + data).decode()

    def decrypt(self, name: str, stored: str) -> tuple[str, int] | None:
        """The value and the number, from 1, of the key that opens it. None if no key does."""
        from cryptography.exceptions import InvalidTag

        for number, key in enumerate(self._keys, 1):
            with contextlib.suppress(InvalidTag, ValueError):
                data = base64.b64decode(stored, validate=True)
                salt, nonce = data[:_SALT], data[_SALT : _SALT + _NONCE]
                value = self._cipher(key, salt).decrypt(
                    nonce, data[_SALT + _NONCE :], name.encode()
                )
                # A store keeps to one salt, so that a start derives each key only once.
                self._salt = salt
                return value.decode(), number
        return None

    def _cipher(self, key: bytes, salt: bytes) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if (key, salt) not in self._derived:
            derived = hashlib.scrypt(key, salt=salt, n=2**15, r=8, p=3, maxmem=64 * MIB, dklen=32)
            self._derived[key, salt] = AESGCM(derived)
        return self._derived[key, salt]
