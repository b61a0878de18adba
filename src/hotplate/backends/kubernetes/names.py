"""The names and labels of what we make."""

import hashlib

from hotplate.clients.kubernetes.api import Object
from hotplate.model.function import Function

INSTALLATION = "hotplate.dev/installation"
POOL = "hotplate.dev/pool"
"""On a generic pod: its Deployment's name."""
REVISION_KEY = "hotplate.dev/holds"
"""On any other: which revision of which function it is for."""
GROUP = "hotplate.dev/group"
"""On a dedicated function's pod: its Deployment's name."""
POD = "hotplate.dev/pod"
"""On one that we made ourselves: its name, for its Service to select."""
RETIRED = "hotplate.dev/retired"
"""On one that stays a while for callers who reach it without us: the port that they call."""
FUNCTION = "hotplate.dev/function"
NETWORK = "hotplate.dev/network"


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]


def revision_key(function: Function) -> str:
    return fingerprint(function.name, function.revision)


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def label(item: Object | None, key: str) -> str | None:
    value: str | None = (item["metadata"].get("labels") or {}).get(key) if item else None
    return value


def deployment_of(pod: Object) -> str | None:
    return label(pod, POOL) or label(pod, GROUP)


def is_same(item: Object, other: Object) -> bool:
    """Whether they are versions of one object, and not two that have had the same name."""
    return bool(item["metadata"]["uid"] == other["metadata"]["uid"])


def is_deleted(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_leaving(item: Object) -> bool:
    return is_deleted(item) or label(item, RETIRED) is not None
