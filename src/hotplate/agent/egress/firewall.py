"""The nftables rules of a container's network, set by netlink since there is no `nft` to run.

table inet hotplate { chain output { type filter hook output priority -300; policy drop
    meta mark MARK accept
    ip daddr 127.0.0.11 drop
    oif lo accept
    tcp sport AGENT_PORT tcp flags & ack == ack accept
    icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
    meta skuid 0 th dport 53 accept      # only beside Docker's own DNS server
} }
"""

from __future__ import annotations

import os
import socket
import struct

MARK = 0x686F74
"""On the guard's sockets. To set a mark takes a capability that no sandbox has."""
EMBEDDED_DNS = "127.0.0.11"
"""Docker's own server, on any network but the default. It forwards from the container, as root."""

_NETFILTER, _TABLES, _BEGIN, _END = 12, 10 << 8, 16, 17
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 0, 3, 6
_REQUEST, _ACKNOWLEDGE, _CREATE, _APPEND = 0x1, 0x4, 0x400, 0x800
_INET, _IPV4, _OUTPUT, _BEFORE_NAT = 1, 2, 3, -300
_DROP, _ACCEPT = 0, 1
_MARK, _INTERFACE, _USER, _FAMILY, _PROTOCOL = 3, 5, 10, 15, 16
_IP_HEADER, _TRANSPORT_HEADER = 1, 2
_LOOPBACK_INDEX, _ACK = 1, b"\x10"
_TABLE, _CHAIN = b"hotplate\0", b"output\0"


def install(agent_port: int, *, embedded_dns: bool) -> None:
    """Raises `OSError` if the kernel has no nftables, or we may not use them."""
    rules = [
        [_meta(_MARK, struct.pack("=I", MARK)), _verdict(_ACCEPT)],
        [
            _meta(_FAMILY, bytes([_IPV4])),
            _payload(_IP_HEADER, 16, socket.inet_aton(EMBEDDED_DNS)),
            _verdict(_DROP),
        ],
        [_meta(_INTERFACE, struct.pack("=I", _LOOPBACK_INDEX)), _verdict(_ACCEPT)],
        [
            _meta(_PROTOCOL, bytes([socket.IPPROTO_TCP])),
            _payload(_TRANSPORT_HEADER, 0, struct.pack("!H", agent_port)),
            _payload(_TRANSPORT_HEADER, 13, _ACK, mask=_ACK),
            _verdict(_ACCEPT),
        ],
        # IPv6 finds neighbours by ICMP, where IPv4 has ARP. Only the kernel can send these kinds.
        *(
            [
                _meta(_PROTOCOL, bytes([socket.IPPROTO_ICMPV6])),
                _payload(_TRANSPORT_HEADER, 0, bytes([kind])),
                _verdict(_ACCEPT),
            ]
            for kind in (135, 136)
        ),
    ]
    if embedded_dns:
        port = _payload(_TRANSPORT_HEADER, 2, struct.pack("!H", 53))
        rules.append([_meta(_USER, bytes(4)), port, _verdict(_ACCEPT)])
    hook = _number(1, _OUTPUT) + _number(2, _BEFORE_NAT)
    chain = (
        _attribute(3, _CHAIN) + _nested(4, hook) + _number(5, _DROP) + _attribute(7, b"filter\0")
    )
    changes = [(_NEW_TABLE, b""), (_NEW_CHAIN, chain)]
    changes += [(_NEW_RULE, _attribute(2, _CHAIN) + _nested(4, b"".join(each))) for each in rules]
    _commit([(kind, _attribute(1, _TABLE) + attributes) for kind, attributes in changes])


def _commit(changes: list[tuple[int, bytes]]) -> None:
    flags, edge = _REQUEST | _ACKNOWLEDGE | _CREATE | _APPEND, struct.pack("!BBH", 0, 0, 10)
    messages = [
        _message(_TABLES | kind, flags, bytes([_INET, 0, 0, 0]) + each) for kind, each in changes
    ]
    batch = [_message(_BEGIN, _REQUEST, edge), *messages, _message(_END, _REQUEST, edge)]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER) as kernel:
        kernel.settimeout(10)
        kernel.send(b"".join(batch))
        for _ in changes:
            if code := -struct.unpack_from("=i", kernel.recv(65536), 16)[0]:
                raise OSError(code, os.strerror(code))


def _meta(key: int, wanted: bytes) -> bytes:
    return _expression(b"meta", _number(1, 1) + _number(2, key)) + _equals(wanted)


def _payload(header: int, offset: int, wanted: bytes, mask: bytes = b"") -> bytes:
    size = len(wanted)
    steps = _expression(
        b"payload", _number(1, 1) + _number(2, header) + _number(3, offset) + _number(4, size)
    )
    if mask:
        registers = _number(1, 1) + _number(2, 1) + _number(3, size)
        steps += _expression(b"bitwise", registers + _value(4, mask) + _value(5, bytes(size)))
    return steps + _equals(wanted)


def _equals(wanted: bytes) -> bytes:
    return _expression(b"cmp", _number(1, 1) + _number(2, 0) + _value(3, wanted))


def _verdict(code: int) -> bytes:
    return _expression(b"immediate", _number(1, 0) + _nested(2, _nested(2, _number(1, code))))


def _expression(name: bytes, attributes: bytes) -> bytes:
    return _nested(1, _attribute(1, name + b"\0") + _nested(2, attributes))


def _value(kind: int, data: bytes) -> bytes:
    return _nested(kind, _attribute(1, data))


def _number(kind: int, value: int) -> bytes:
    return _attribute(kind, struct.pack("!i", value))


def _nested(kind: int, attributes: bytes) -> bytes:
    return _attribute(kind | 0x8000, attributes)


def _attribute(kind: int, data: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("=IHHII", 16 + len(body), kind, flags, 0, 0) + body
