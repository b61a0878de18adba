"""`grpc-health-probe`. It has one second, in a busy container, so it speaks HTTP/2 itself."""

import socket
import sys

from hotplate.clients import krm
from hotplate.guest.porch import go_flags

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY = 0, 1, 3, 4, 7
_END_STREAM, _END_HEADERS, _ACK = 1, 4, 1
_TIMEOUT = 5.0
# The exit codes of the usual probe.
_MISUSE, _NO_CONNECTION, _NO_ANSWER, _NOT_SERVING = 1, 2, 3, 4


def main() -> int:
    try:
        others = ("addr", "service", "connect-timeout", "rpc-timeout", "user-agent")
        flags = dict(go_flags.split(sys.argv[1:], ("tls", "tls-no-verify", "v"), others)[0])
        host, _, port = str(flags["addr"]).rpartition(":")
        address = host.strip("[]").replace("localhost", "127.0.0.1") or "127.0.0.1", int(port)
    except (ValueError, KeyError) as error:
        return _end(_MISUSE, f"give -addr HOST:PORT ({error})")
    try:
        # As bytes, or Python would load its tables for international names.
        connection = socket.create_connection((address[0].encode(), address[1]), _TIMEOUT)  # type: ignore[arg-type]
        if flags.get("tls"):
            connection = _secured(connection)
    except OSError as error:
        return _end(_NO_CONNECTION, f"cannot connect to {flags['addr']}: {error}")
    try:
        answer = _check(connection, str(flags.get("service", "")), secure=bool(flags.get("tls")))
    except OSError as error:
        return _end(_NO_ANSWER, f"the health check failed: {error}")
    if answer != krm.SERVING:
        return _end(_NOT_SERVING, "status: NOT_SERVING")
    return _end(0, "status: SERVING")


def _check(connection: socket.socket, service: str, *, secure: bool) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "https" if secure else "http",
        ":path": f"/{krm.HEALTH}/Check",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    literal = b"".join(b"\0" + _text(name) + _text(value) for name, value in headers.items())
    message = krm.encode(service.encode())
    connection.sendall(
        _PREFACE
        + _frame(_SETTINGS, 0, 0, b"")
        + _frame(_HEADERS, _END_HEADERS, 1, literal)
        + _frame(_DATA, _END_STREAM, 1, len(message).to_bytes(5) + message)
    )
    stream = connection.makefile("rb")
    while len(head := stream.read(9)) == 9:
        kind, flags, payload = head[3], head[4], stream.read(int.from_bytes(head[:3]))
        if kind == _SETTINGS and not flags & _ACK:
            connection.sendall(_frame(_SETTINGS, _ACK, 0, b""))
        elif kind == _DATA and payload:
            return payload[5:]
        elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
            break
    raise ConnectionError("the server gave no status")


def _secured(connection: socket.socket) -> socket.socket:
    """Adds TLS. The probe sends no secret and learns only health, so any certificate will do."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    return context.wrap_socket(connection)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _text(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def _end(code: int, message: str) -> int:
    print(message, file=sys.stderr)
    return code
