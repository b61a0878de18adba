"""Keeps a container's requests within its limits, since each may come from another layer."""

import re
from decimal import Decimal

from hotplate.clients.kubernetes.api import Object
from hotplate.model.pods import AGENT_CONTAINER, FUNCTION_CONTAINER

_OWN = {"initContainers": AGENT_CONTAINER, "containers": FUNCTION_CONTAINER}
_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)([A-Za-z]*)", re.ASCII)
_SCALES = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def within_limits(pod: Object) -> Object:
    """The pod template, with each request of our containers lowered to its limit if above it."""
    spec = dict(pod["spec"])
    for kind, name in _OWN.items():
        spec[kind] = [_lowered(each) if each.get("name") == name else each for each in spec[kind]]
    return pod | {"spec": spec}


def _lowered(container: Object) -> Object:
    resources = container.get("resources") or {}
    requests, limits = resources.get("requests") or {}, resources.get("limits") or {}
    lower = {name: limit for name, limit in limits.items() if _exceeds(requests.get(name), limit)}
    if not lower:
        return container
    return container | {"resources": resources | {"requests": requests | lower}}


def _exceeds(request: object, limit: object) -> bool:
    wanted, most = _amount(request), _amount(limit)
    return wanted is not None and most is not None and wanted > most


def _amount(quantity: object) -> Decimal | None:
    """None for what is not a quantity, which is left for the API server to name."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    return Decimal(match[1]) * _SCALES[match[2]] if match and match[2] in _SCALES else None
