"""Hosts for network rules to be tested against, in a namespace that has no route out."""

import contextlib
import ctypes
import fcntl
import os
import subprocess
import sys

from tests.support.waiting import eventually

PUBLIC, OTHER_PUBLIC, PRIVATE, CARRIER = "203.0.113.10", "203.0.113.11", "10.77.0.2", "100.64.7.2"
PUBLIC6, PRIVATE6 = "2001:db8:7::10", "fd77::2"
OWN_PUBLIC, OWN_PRIVATE = "203.0.113.1", "10.77.0.1"
"""The near end of the link."""
DNS = "10.77.0.53"
PORTS = (80, 5432)
"""At each, a TCP server names the address and the port that it was reached at, and then echoes."""
UDP_PORT = 8125

_RECORDS = {
    "api.example.com": f"{PUBLIC},{PUBLIC6}",
    "other.example.com": OTHER_PUBLIC,
    "a.example.org": PUBLIC,
    "inside.example.org": PRIVATE,
    "home.example.org": "127.0.0.1",
    "db.internal": PRIVATE,
    "cache.corp.test": CARRIER,
}
_SERVERS = f"""
import contextlib, socket, threading
def echo(connection):
    with connection, contextlib.suppress(OSError):
        host, port = connection.getsockname()[:2]
        connection.sendall(f"{{host.removeprefix('::ffff:')}} {{port}}\\n".encode())
        while data := connection.recv(65536):
            connection.sendall(data)
def accept(server):
    while True:
        threading.Thread(target=echo, args=server.accept()[:1]).start()
for port in {PORTS}:
    server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    threading.Thread(target=accept, args=(server,)).start()
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("", {UDP_PORT}))
print(flush=True)
while True:
    datagrams.sendto(*datagrams.recvfrom(100))
"""
_NEW_NETWORK = 0x40000000


def ip(commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input=commands, text=True, check=True)


@contextlib.contextmanager
def in_a_new_network():
    """Moves this thread, and so the processes that it starts, to a network of only a loopback."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as earlier:
        assert libc.unshare(_NEW_NETWORK) == 0
        try:
            ip("link set lo up")
            yield
        finally:
            assert libc.setns(earlier.fileno(), _NEW_NETWORK) == 0


@contextlib.contextmanager
def remote_hosts(folder):
    """Links this thread's network to the hosts. It gives the path of their DNS server's log."""
    log, near = folder / "dns.log", f"hosts{os.getpid()}"
    with contextlib.ExitStack() as stack:
        # Tests that share the lab's network take turns, since they use the same addresses.
        fcntl.flock(stack.enter_context(open("/proc/thread-self/ns/net")), fcntl.LOCK_EX)
        hosts = _start(stack, ["unshare", "--net", sys.executable, "-c", _SERVERS])
        hosts.stdout.readline()
        there = ("nsenter", f"--net=/proc/{hosts.pid}/ns/net")
        ip(f"link add {near} type veth peer far netns {hosts.pid}")
        stack.callback(ip, f"link delete {near}")
        own = (OWN_PUBLIC, OWN_PRIVATE, "100.64.7.1", "2001:db8:7::1", "fd77::1")
        ip(_bringing_up(near, own))
        far = (PUBLIC, OTHER_PUBLIC, PRIVATE, DNS, CARRIER, PUBLIC6, PRIVATE6)
        ip(_bringing_up("far", far), there)
        options = [
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--local=/#/",
        ]
        options += [
            "--log-queries",
            f"--log-facility={log}",
            "--cname=www.example.com,a.example.org",
        ]
        options += [f"--host-record={name},{addresses}" for name, addresses in _RECORDS.items()]
        options += [f"--host-record=many.example.org,203.0.113.{n}" for n in range(10, 210)]
        _start(stack, [*there, "dnsmasq", *options])
        eventually(lambda: log.exists() and "started" in log.read_text())
        yield log


def _bringing_up(device, addresses):
    wanted = (f"{each}/64 nodad" if ":" in each else f"{each}/24" for each in addresses)
    return (
        "".join(f"address add {each} dev {device}\n" for each in wanted) + f"link set {device} up"
    )


def _start(stack, command):
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process
