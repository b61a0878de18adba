"""Merges the layers of a manifest, and makes merge patches."""

from functools import reduce

from hotplate.clients.kubernetes.api import Object

_JOINED_BY = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "sysctls"), "name"),
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}


def overlay(*layers: Object) -> Object:
    """Merges layers. Later ones win, null removes a key, and only lists of named items join."""
    return reduce(_over, layers, {})


def replacing(old: Object, new: Object) -> Object:
    """The merge patch that turns `old` into `new`."""
    patch = dict.fromkeys(old) | new
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            patch[key] = replacing(old[key], value)
    return patch


def _over(below: Object, above: Object) -> Object:
    result = dict(below)
    for key, value in above.items():
        under = below.get(key)
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = _over(under if isinstance(under, dict) else {}, value)
        elif key in _JOINED_BY and isinstance(value, list) and isinstance(under, list):
            result[key] = _join(under, value, _JOINED_BY[key])
        else:
            result[key] = value
    return result


def _join(below: list[Object], above: list[Object], key: str) -> list[Object]:
    joined = {each.get(key): each for each in below}
    for each in above:
        joined[each.get(key)] = _over(joined.get(each.get(key), {}), each)
    return list(joined.values())
