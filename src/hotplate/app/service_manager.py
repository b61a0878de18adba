"""systemd's socket activation (sd_listen_fds) and readiness notification (sd_notify)."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, MutableMapping, Sequence

from hotplate.model.errors import SetupError
from hotplate.web.ports import ADMIN_PORT, FUNCTION_PORT

log = logging.getLogger(__name__)

VARIABLES = ("LISTEN_FDS", "LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDNAMES", "NOTIFY_SOCKET")

_FIRST_DESCRIPTOR = 3
_SEND_TIMEOUT = 1.0
_POLL_INTERVAL = 0.05


class ServiceManager:
    """Without a `notify_socket`, as for a server inside another program, it tells nobody."""

    def __init__(
        self, sockets: dict[str, socket.socket] | None = None, notify_socket: str = ""
    ) -> None:
        self.sockets = sockets or {}
        """Those that were passed to this process, by the flag that each stands in for."""
        self._address = "\0" + notify_socket[1:] if notify_socket[:1] == "@" else notify_socket

    @classmethod
    def take_from(cls, variables: MutableMapping[str, str]) -> "ServiceManager":
        """Removes systemd's variables, so that no child gets them. Raises `SetupError`."""
        given = {name: variables.pop(name, "") for name in VARIABLES}
        is_for_us = given["LISTEN_PID"] == str(os.getpid())
        sockets = _passed(given["LISTEN_FDS"], given["LISTEN_FDNAMES"]) if is_for_us else {}
        return cls(sockets, given["NOTIFY_SOCKET"])

    async def until_ready(self, why_not: Callable[[], Sequence[str]]) -> None:
        """Meanwhile, the first reason is the status that `systemctl status` shows."""
        told = ""
        while reasons := why_not():
            if told != reasons[0]:
                told = reasons[0]
                self._notify(f"STATUS=not ready: {' '.join(told.split())[:200]}")
            await asyncio.sleep(_POLL_INTERVAL)

    def ready(self, *, took_over: bool) -> None:
        self._notify(*[f"MAINPID={os.getpid()}"] * took_over, "READY=1", "STATUS=serving")

    def replaced(self, pid: int) -> None:
        """By default systemd believes only the main process, so the old server names the new."""
        self._notify(f"MAINPID={pid}")
        self._address = ""

    def stopping(self) -> None:
        self._notify("STOPPING=1", "STATUS=draining")

    def _notify(self, *lines: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.settimeout(_SEND_TIMEOUT)
                manager.sendto("\n".join(lines).encode(errors="replace"), self._address)
        except OSError as error:
            log.warning("cannot send %s to NOTIFY_SOCKET: %s", lines[0], error)


def _passed(count: str, names: str) -> dict[str, socket.socket]:
    """A socket whose name has `admin` in it is the admin port. The others fill in, in order."""
    if count not in ("", "0", "1", "2"):
        raise SetupError(f"LISTEN_FDS is {count!r}, but only two sockets can be used")
    numbers = range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + int(count or 0))
    admin = [n for n, name in zip(numbers, names.split(":"), strict=False) if "admin" in name]
    if len(admin) > 1:
        admin = []  # the name is that of a unit which has both
    others = [n for n in numbers if n not in admin]
    by_flag = dict(zip((FUNCTION_PORT, ADMIN_PORT), others, strict=False))
    by_flag |= dict(zip((ADMIN_PORT,), admin, strict=False))
    return {flag: _listening(number) for flag, number in by_flag.items()}


def _listening(descriptor: int) -> socket.socket:
    problem = f"descriptor {descriptor} of LISTEN_FDS is not a listening TCP socket"
    try:
        passed = socket.socket(fileno=descriptor)
    except OSError:
        raise SetupError(problem) from None
    passed.set_inheritable(False)
    is_tcp = (
        passed.family in (socket.AF_INET, socket.AF_INET6) and passed.type == socket.SOCK_STREAM
    )
    if not (is_tcp and passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)):
        passed.close()
        raise SetupError(f"{problem}; give ListenStream= a port, and leave Accept= off")
    return passed
