"""How a server and an agent prove to each other, over TCP, that they share a sandbox's secret.

The agent sends a nonce, the server its own nonce and a proof, and the agent its proof. The server
checks too, because an address may have passed to somebody else, who must not be sent secrets.
"""

from __future__ import annotations

import hmac

NONCE_SIZE = 16
PROOF_SIZE = 32


def proof(secret: str, role: str, agent_nonce: bytes, server_nonce: bytes) -> bytes:
    return hmac.digest(secret.encode(), role.encode() + agent_nonce + server_nonce, "sha256")


def derive(key: str, name: str) -> str:
    """The secret of one sandbox, for whoever has the installation's key."""
    return hmac.digest(key.encode(), f"sandbox {name}".encode(), "sha256").hex()
