"""NetworkPolicies as rules. Nothing here connects to anything."""

from ipaddress import ip_address, ip_network

import pytest

from hotplate.backends.kubernetes import names, policy_rules
from hotplate.model.network import AllowList, Destination, Network

OURS = {names.INSTALLATION: "own"}
POD = OURS | {names.NETWORK: "public", "team": "a"}


def allow(*entries):
    return AllowList(tuple(map(Destination.parse, entries)))


def permits(access, address, port, protocol="TCP"):
    """As the API's reference describes a policy's address blocks."""

    def covers(block):
        within = [
            ip_address(address) in ip_network(each)
            for each in (block["cidr"], *block.get("except", ()))
        ]
        return within[0] and not any(within[1:])

    def has_port(each):
        first, last = each.get("port", 1), each.get("endPort", each.get("port", 65535))
        return each["protocol"] == protocol and first <= port <= last

    return any(
        any(covers(peer["ipBlock"]) for peer in rule["to"] if "ipBlock" in peer)
        and any(map(has_port, rule["ports"]))
        for rule in policy_rules.egress(OURS, access, ["169.254.20.10"])["egress"]
    )


def test_public_leaves_out_every_range_that_is_not_in_both_families():
    closed = "127.0.0.1 10.1.1.1 172.31.0.1 192.168.0.1 100.64.0.1 169.254.169.254 168.63.129.16 0.0.0.0 224.0.0.1"
    closed += (
        " ::1 fe80::1 fd00:ec2::254 fc00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1"
    )
    assert [each for each in closed.split() if permits(Network.PUBLIC, each, 80)] == []
    assert all(
        permits(Network.PUBLIC, each, 80) for each in ("203.0.113.1", "172.32.0.1", "2001:db8::1")
    )
    assert not permits(Network.PUBLIC, "203.0.113.1", 53, "UDP")


def test_a_list_permits_its_ranges_and_ports_and_the_name_server_only_for_dns():
    access = allow("10.0.0.0/8:5432", "public:443", "[fd00::1]:80-90", "192.168.1.1")
    expected = {
        **dict.fromkeys(
            [("10.1.1.1", 5432), ("203.0.113.1", 443), ("fd00::1", 90), ("192.168.1.1", 1)], True
        ),
        **dict.fromkeys(
            [("10.1.1.1", 443), ("203.0.113.1", 5432), ("fd00::1", 91), ("192.168.1.2", 1)], False
        ),
        ("169.254.20.10", 53, "UDP"): True,
        ("169.254.20.10", 80): False,
    }
    assert {each: permits(access, *each) for each in expected} == expected


def test_lists_that_say_the_same_share_a_policy_and_names_are_refused():
    lists = allow("10.0.0.1", "public:1"), allow("public:1", "10.0.0.1/32"), allow("10.0.0.1:1")
    assert len(set(map(names.network_value, lists))) == 2
    assert policy_rules.problem_with(lists[0]) is None
    assert "a.test, *.b.test by name" in policy_rules.problem_with(
        allow("a.test:1", "10.0.0.1", "*.b.test")
    )


def where(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "rules", "widens"),
    [
        ({}, [{}], True),
        ({"matchLabels": {"team": "a"}}, [{"ports": [{"port": 53}, {"port": 80}]}], True),
        (where(names.NETWORK, "NotIn", "none"), [{"ports": [{"port": 53, "endPort": 99}]}], True),
        (where("team", "Exists"), [{"ports": [{"protocol": "TCP"}]}], True),
        ({}, None, False),
        ({}, [{"ports": [{"port": 53, "protocol": "UDP"}]}], False),
        ({"matchLabels": {"team": "b"}}, [{}], False),
        (where(names.INSTALLATION, "DoesNotExist"), [{}], False),
        (where(names.NETWORK, "In", "public"), [{}], False),
        ({"matchLabels": {names.NETWORK: "public"}}, [{}], False),
    ],
)
def test_another_policy_widens_if_it_allows_more_than_dns_by_the_way(selector, rules, widens):
    spec = {"podSelector": selector, "policyTypes": ["Egress"], "egress": rules}
    assert policy_rules.widens({"spec": spec}, POD) is widens
    assert not policy_rules.widens({"spec": spec | {"policyTypes": ["Ingress"]}}, POD)
