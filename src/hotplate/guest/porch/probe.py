"""`grpc-health-probe`, which has one second in a container that may be busy.

This file is run as a script by `python -IS`, and speaks HTTP/2 itself. It imports only modules in
C: `socket` or any module of hotplate's would take longer to import than all the rest takes to run.
"""

import _socket
import sys

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY = 0, 1, 3, 4, 7
_END_STREAM, _END_HEADERS, _ACK = 1, 4, 1
_SERVING = b"\x08\x01"
_TIMEOUT = 5.0
_LONGEST_TEXT = 126
"""The longest text whose length is one byte, both in HPACK and in protobuf."""
_SWITCHES = ("tls", "tls-no-verify", "v")
_FLAGS = ("addr", "service", "connect-timeout", "rpc-timeout", "user-agent")
# The exit codes of the usual probe.
_MISUSE, _NO_CONNECTION, _NO_ANSWER, _NOT_SERVING = 1, 2, 3, 4


def main() -> int:
    try:
        flags = _flags(sys.argv[1:])
        host, _, port = flags["addr"].rpartition(":")
        address = host.strip("[]").replace("localhost", "127.0.0.1") or "127.0.0.1", int(port)
        secure = flags.get("tls", "").lower() in ("1", "t", "true")
        request = _request(flags.get("service", ""), secure=secure)
    except (ValueError, KeyError) as error:
        return _end(_MISUSE, f"give -addr HOST:PORT ({error})")
    try:
        connection = _secured(_connect(*address)) if secure else _connect(*address)
    except OSError as error:
        return _end(_NO_CONNECTION, f"cannot connect to {flags['addr']}: {error}")
    try:
        connection.sendall(request)
        answer = _answer(connection)
    except OSError as error:
        return _end(_NO_ANSWER, f"the health check failed: {error}")
    if answer != _SERVING:
        return _end(_NOT_SERVING, "status: NOT_SERVING")
    return _end(0, "status: SERVING")


def _flags(arguments: list[str]) -> dict[str, str]:
    """Reads flags in Go's syntax. Raises `ValueError`."""
    flags = {}
    while arguments:
        name, equals, value = arguments.pop(0).lstrip("-").partition("=")
        if name in _SWITCHES:
            flags[name] = value if equals else "true"
        elif name in _FLAGS and (equals or arguments):
            flags[name] = value if equals else arguments.pop(0)
        else:
            raise ValueError(f"-{name} is not a flag, or has no value")
    return flags


def _connect(host: str, port: int) -> _socket.socket:
    # As bytes, or Python would load its tables for international names.
    found = _socket.getaddrinfo(host.encode(), port, 0, _socket.SOCK_STREAM)
    for family, kind, _, _, address in found:
        try:
            connection = _socket.socket(family, kind)
            connection.settimeout(_TIMEOUT)
            connection.connect((str(address[0]).encode(), *address[1:]))
            break
        except OSError:
            if address == found[-1][4]:
                raise
    return connection


def _request(service: str, *, secure: bool) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "https" if secure else "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    literal = b"".join(b"\0" + _text(name) + _text(value) for name, value in headers.items())
    message = b"\n" + _text(service)
    return (
        _PREFACE
        + _frame(_SETTINGS, 0, 0, b"")
        + _frame(_HEADERS, _END_HEADERS, 1, literal)
        + _frame(_DATA, _END_STREAM, 1, len(message).to_bytes(5) + message)
    )


def _answer(connection: _socket.socket) -> bytes:
    while True:
        head = _read(connection, 9)
        kind, flags, payload = head[3], head[4], _read(connection, int.from_bytes(head[:3]))
        if kind == _SETTINGS and not flags & _ACK:
            connection.sendall(_frame(_SETTINGS, _ACK, 0, b""))
        elif kind == _DATA and payload:
            return payload[5:]
        elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
            raise ConnectionError("the server gave no status")


def _read(connection: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("the server gave no status")
        data += more
    return data


def _secured(connection: _socket.socket) -> _socket.socket:
    """Adds TLS. The probe sends no secret and learns only health, so any certificate will do."""
    import socket
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    plain = socket.fromfd(connection.fileno(), connection.family, connection.type)
    plain.settimeout(_TIMEOUT)
    return context.wrap_socket(plain)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _text(text: str) -> bytes:
    if len(data := text.encode()) > _LONGEST_TEXT:
        raise ValueError(f"{text} is too long")
    return bytes([len(data)]) + data


def _end(code: int, message: str) -> int:
    print(message, file=sys.stderr)
    return code


if __name__ == "__main__":
    raise SystemExit(main())
