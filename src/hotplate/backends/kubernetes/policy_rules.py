"""A function's `network` as the rules of a NetworkPolicy, and what others' policies add to them."""

import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hotplate.agent.policy_probe import CLOSED_PORT, OPEN_PORT
from hotplate.backends.kubernetes import names
from hotplate.clients.kubernetes.api import Object
from hotplate.model.network import ALL_PORTS, NOT_PUBLIC, Destination, NetworkAccess, allowed

PROBE = "probe"
"""The probe pod's value of the label `names.NETWORK`."""

_PUBLIC: tuple[Any, ...] = tuple(map(ipaddress.ip_network, ("0.0.0.0/0", "2000::/3")))
# Name servers that are pods have to be selected, since a policy sees no Service's address.
_DNS_NAMESPACES = {"kube-system": 53, "openshift-dns": 5353}


def problem_with(access: NetworkAccess) -> str | None:
    """Why no NetworkPolicy can say this, if so."""
    named = [each.host for each in allowed(access) or () if each.is_name]
    if not named:
        return None
    setting = getattr(access, "flag", None) or "`network`"
    return (
        f"{setting} allows {', '.join(named[:3])} by name, and on Kubernetes a NetworkPolicy knows "
        "only addresses; give address ranges, or `public:PORT`, instead"
    )


def egress(labels: Mapping[str, str], access: NetworkAccess, name_servers: Iterable[str]) -> Object:
    """The spec of a setting's policy. `labels` are those of the whole installation."""
    rules = [rule for each in allowed(access) or () for rule in _rules_for(each)]
    for namespace, port in _DNS_NAMESPACES.items():
        peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
        rules.append({"to": [peer], "ports": _ports(("UDP", "TCP"), port)})
    for each in name_servers:
        block = {"ipBlock": {"cidr": str(ipaddress.ip_network(each))}}
        rules.append({"to": [block], "ports": _ports(("UDP", "TCP"), 53)})
    probe = {"podSelector": _selector(labels, PROBE)}
    rules.append({"to": [probe], "ports": _ports(("UDP",), OPEN_PORT)})
    selector = _selector(labels, names.network_value(access))
    return {"podSelector": selector, "policyTypes": ["Egress"], "egress": rules}


def of_the_probe(labels: Mapping[str, str]) -> Object:
    """Opens both of the probe's ports, so that only a function's own policy can close one."""
    rule = {"ports": _ports(("UDP",), OPEN_PORT, CLOSED_PORT)}
    return {"podSelector": _selector(labels, PROBE), "policyTypes": ["Ingress"], "ingress": [rule]}


def widens(policy: Object, labels: Mapping[str, str]) -> bool:
    """Whether the policy lets such a pod reach more than DNS, and was not written to do so."""
    spec = policy["spec"]
    selector = spec.get("podSelector") or {}
    listed = (e["key"] for e in selector.get("matchExpressions", ()) if e["operator"] == "In")
    if names.NETWORK in (*selector.get("matchLabels", ()), *listed):
        return False
    ports = (port for rule in spec.get("egress") or () for port in rule.get("ports") or [{}])
    dns = (*_DNS_NAMESPACES.values(), "dns", "dns-tcp")
    is_more = any(each.get("port") not in dns or "endPort" in each for each in ports)
    return is_more and governs(policy, "Egress", labels)


def governs(policy: Object, direction: str, labels: Mapping[str, str]) -> bool:
    """Whether the policy has a say in that direction of such a pod's traffic."""
    selector = policy["spec"].get("podSelector") or {}
    for each in selector.get("matchExpressions", ()):
        key, values = each["key"], each.get("values")
        is_found = labels.get(key) in values if values else key in labels
        if is_found != (each["operator"] in ("In", "Exists")):
            return False
    is_selected = bool(selector.get("matchLabels", {}).items() <= labels.items())
    return is_selected and direction in policy["spec"]["policyTypes"]


def _rules_for(destination: Destination) -> Iterator[Object]:
    """A rule for each range, since some plug-ins apply one's exceptions to its whole rule."""
    first, last = destination.ports
    port: Object = {"protocol": "TCP"}
    if destination.ports != ALL_PORTS:
        port |= {"port": first} if first == last else {"port": first, "endPort": last}
    for whole in _PUBLIC if destination.is_public else (destination.range,):
        block: Object = {"cidr": str(whole)}
        if destination.is_public:
            parts = map(ipaddress.ip_network, NOT_PUBLIC)
            block["except"] = [
                str(e) for e in parts if e.version == whole.version and e.subnet_of(whole)
            ]
        yield {"to": [{"ipBlock": block}], "ports": [port]}


def _ports(protocols: Iterable[str], *numbers: int) -> list[Object]:
    return [{"protocol": each, "port": number} for each in protocols for number in numbers]


def _selector(labels: Mapping[str, str], network: str) -> Object:
    return {"matchLabels": {**labels, names.NETWORK: network}}
