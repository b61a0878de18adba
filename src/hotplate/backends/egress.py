"""What a network guard is told, on any backend that has one."""

from typing import Any

from hotplate.model.network import LOCAL, NOT_PUBLIC, AllowList, NetworkAccess, allowed


def guard_policy(access: NetworkAccess) -> dict[str, Any] | None:
    """The settings of `agent/egress/policy.py`, unless the access is all or nothing."""
    if (destinations := allowed(access)) is None:
        return None
    if not isinstance(access, AllowList):
        advice = "change `network: public` to `network: {allow: [public, DESTINATION]}`"
    elif access.flag:
        advice = f"add DESTINATION to the server's {access.flag}"
    else:
        advice = "add DESTINATION to the function's `network: {allow: [...]}`"
    return {
        "allow": [(each.host, *each.ports) for each in destinations],
        "not_public": NOT_PUBLIC,
        "local": LOCAL,
        "advice": advice,
    }


def cannot_enforce(access: NetworkAccess, cause: str) -> str:
    if isinstance(access, AllowList):
        return f"{access.flag or '`network: {allow: [...]}`'} cannot be enforced: {cause}"
    return f"`network: {access}` cannot be enforced: {cause}"
