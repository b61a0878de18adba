"""The signatures on requests between Fission's parts. Pods import this, so it stays small."""

import hashlib
import hmac

TIMESTAMP, SIGNATURE = "X-Fission-Auth-Timestamp", "X-Fission-Auth-Signature"


def service_key(master: bytes, service: str) -> bytes:
    """The key for one service: HKDF-SHA256 with no salt, whose 32 bytes are a single block."""
    extracted = hmac.digest(bytes(32), master, "sha256")
    return hmac.digest(extracted, f"fission-internal-v1:{service}\x01".encode(), "sha256")


def signature(key: bytes, method: str, target: str, digest: str, now: int) -> str:
    """`digest` is the body's SHA-256, in hexadecimal."""
    text = f"{method}\n{target}\n{digest}\n{now - now % 60}"
    return hmac.digest(key, text.encode(errors="surrogateescape"), "sha256").hex()


def signed_headers(key: bytes, method: str, target: str, now: int) -> dict[str, str]:
    """The headers that sign a request with no body."""
    digest = hashlib.sha256().hexdigest()
    return {TIMESTAMP: str(now), SIGNATURE: signature(key, method, target, digest, now)}
