"""Forks into new PID, mount, IPC, UTS and user namespaces for each request, and does no more.

Run as `python -I -S bare_fork.py PORT`. It has no cgroup, no mounts, no filter and no records.
"""

import ctypes
import gc
import os
import socket
import sys

MOUNTS, UTS, IPC, USER, PID = 0x20000, 0x4000000, 0x8000000, 0x10000000, 0x20000000

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def serve(port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port))
    own_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)
    gc.freeze()
    while True:
        connection = listener.accept()[0]
        while connection.recv(65536):
            check(libc.unshare(PID))
            if (child := os.fork()) == 0:
                check(libc.unshare(MOUNTS | IPC | UTS | USER))
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
                os._exit(0)
            check(libc.setns(own_namespace, 0))
            os.waitpid(child, 0)
        connection.close()


if __name__ == "__main__":
    # A namespace of its own, to return to after each fork, whether or not it is root.
    user, group = os.getuid(), os.getgid()
    check(libc.unshare(USER | PID))
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"0 {user} 1"),
        ("gid_map", f"0 {group} 1"),
    ):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if os.fork():
        os.wait()
    else:
        libc.prctl(1, 9)  # to be killed when its parent ends
        serve(int(sys.argv[1]))
