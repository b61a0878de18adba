"""The network guard's rules, and its reading of DNS. Nothing here connects to anything."""

import contextlib
import json
import struct
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplate.agent.egress import dns
from hotplate.agent.egress.policy import Policy, Target
from hotplate.backends.egress import guard_policy
from hotplate.model.network import AllowList, Destination

LOCAL = [
    *("127.0.0.1", "127.255.0.9", "0.0.0.0", "::1", "::", "224.0.0.251", "255.255.255.255"),
    *("169.254.169.254", "169.254.170.2", "fe80::1", "ff02::1", "64:ff9b::a9fe:a9fe"),
    *("100.100.100.200", "168.63.129.16", "fd00:ec2::254"),
]
PRIVATE = [
    *("10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1", "100.64.0.1", "100.127.255.255"),
    *("198.18.0.1", "fc00::1", "fd12::1", "fec0::1", "64:ff9b::a00:1", "64:ff9b:1::1"),
    *("2002:a00:1::1", "2001:0:a00:1::1"),
]
PUBLIC = [
    *("9.255.255.255", "11.0.0.0", "172.32.0.0", "100.63.255.255", "100.128.0.0", "169.255.0.1"),
    *("2001:db8::1", "2600::1", "64:ff9b::cb00:710a"),
]


def allows(entries, address, port=443, **names):
    settings = guard_policy(AllowList(tuple(map(Destination.parse, entries))))
    return Policy(json.loads(json.dumps(settings))).allows(
        Target(ip_address(address), port, **names)
    )


@pytest.mark.parametrize("address", LOCAL + PRIVATE + PUBLIC)
def test_public_is_only_the_internet(address):
    assert allows(["public"], address) == (address in PUBLIC)


@pytest.mark.parametrize("address", LOCAL + PRIVATE + PUBLIC)
def test_how_far_an_answer_from_dns_is_believed(address):
    def by(pattern, name):
        return allows([pattern], address, answered=[name])

    assert by("db.example.com", "db.example.com") == (address not in LOCAL)
    assert by("*.svc", "db.team.svc") == (address not in LOCAL)
    assert by("*.example.com", "db.example.com") == (address in PUBLIC)


@pytest.mark.parametrize("address", LOCAL + PRIVATE + PUBLIC)
def test_only_a_whole_name_makes_the_hosts_file_more_credible_than_dns(address):
    names = ["web.example.org", "metadata.google.internal"]
    assert allows(["web.example.org"], address, listed=names)
    assert allows(["*.example.org"], address, listed=names) == (address in PUBLIC)
    assert allows(["*.internal"], address, listed=names) == (address not in LOCAL)


@pytest.mark.parametrize("name", ["example.com", "badexample.com", "a.example.com.evil.test"])
def test_a_wildcard_is_only_for_names_below_it(name):
    assert not allows(["*.example.com"], PUBLIC[0], answered=[name])


def test_a_link_local_address_is_allowed_only_by_its_number():
    assert allows(["169.254.170.2:80"], "169.254.170.2", 80)
    assert not allows(["169.254.170.2:80"], "169.254.170.2", 81)
    assert not allows(["public", "169.254.170.2:80"], "169.254.169.254", 80)


def test_a_range_of_ports_includes_both_ends():
    reached = [p for p in range(7998, 8004) if allows(["public:8000-8002"], PUBLIC[0], p)]
    assert reached == [8000, 8001, 8002]


def reply(addresses):
    name = b"\x02db\x07Example\x00"
    alias = b"\xc0\x0c" + struct.pack("!HHIH", 5, 1, 60, len(name)) + name
    records = [
        name + struct.pack("!HHIH", {4: 1, 6: 28}[it.version], 1, 60, len(it.packed)) + it.packed
        for it in addresses
    ]
    head = struct.pack("!6H", 7, 0x8180, 1, 1 + len(records), 0, 0)
    return head + name + b"\x00\x01\x00\x01" + alias + b"".join(records)


@given(st.lists(st.ip_addresses(), max_size=5), st.integers(0, 200))
def test_a_reply_that_is_cut_short_gives_only_its_whole_addresses(addresses, cut):
    whole = reply(addresses)
    question = dns.question_of(whole)
    assert (question.name, dns.addresses_in(whole)) == ("db.example", addresses)
    found = dns.addresses_in(whole[: question.end + cut])
    assert found == addresses[: len(found)]


@given(st.integers(0, 100), st.integers(0, 8), st.binary(max_size=8))
def test_a_damaged_message_is_read_or_refused(at, size, junk):
    whole = reply([ip_address(PUBLIC[0]), ip_address("2600::1")])
    damaged = whole[:at] + junk + whole[at + size :]
    with contextlib.suppress(ValueError):
        assert all(each.packed in damaged for each in dns.addresses_in(damaged))
        refusal = dns.error_reply(damaged, dns.NO_SUCH_NAME)
        assert dns.question_of(refusal) == dns.question_of(damaged)
