"""`--egress`, for actions as processes and in their own images."""

import contextlib
import os

import pytest

from tests.openwhisk.test_standalone import Standalone
from tests.support import remote_hosts as hosts
from tests.support.marks import needs_program
from tests.support.openwhisk import Invoker, W
from tests.support.server import hotplate
from tests.support.services import needs

REACH = """
    import socket
    def main(args):
        try:
            with socket.create_connection((args["host"], args["port"]), 20) as connection:
                return {"got": connection.recv(100).decode().split()[0]}
        except OSError as error:
            return {"got": type(error).__name__}
"""
EGRESS = ("--egress", "public", "--egress", f"{hosts.PRIVATE}:5432,")
IN_THE_LAB = pytest.mark.skipif("LAB_DIR" not in os.environ, reason="it adds routes")
AS_ROOT = pytest.mark.skipif(os.getuid() != 0, reason="only root can make the tests' network")


class InImages(Standalone):
    def __init__(self, folder, *flags):
        dns = {f"{W}containerFactory_containerArgs_dnsServers_0": hosts.DNS}
        Invoker.__init__(self, folder, None, *flags, env=dns)


@contextlib.contextmanager
def standing_alone(backend, folder):
    with contextlib.ExitStack() as stack:
        if backend == "process":
            stack.enter_context(hosts.in_a_new_network())
        stack.enter_context(hosts.remote_hosts(folder))
        yield stack.enter_context(
            (InImages if backend == "docker" else Standalone)(folder, *EGRESS)
        )


@needs_program("dnsmasq")
@pytest.mark.parametrize(
    ("backend", "kind", "public"),
    [
        pytest.param("process", "python:default", hosts.PUBLIC, marks=AS_ROOT),
        pytest.param("docker", "test:1", "a.example.org", marks=[needs("docker"), IN_THE_LAB]),
    ],
)
def test_actions_reach_only_what_the_flag_lists(tmp_path, backend, kind, public):
    with standing_alone(backend, tmp_path) as whisk:
        whisk.put("reach", REACH, kind)

        def reach(host, port):
            return whisk.invoke("reach", {"host": host, "port": port})

        assert reach(public, 80)["response"]["result"] == {"got": hosts.PUBLIC}
        assert reach(hosts.PRIVATE, 5432)["response"]["result"] == {"got": hosts.PRIVATE}
        refused = reach(hosts.PRIVATE, 80)
        assert refused["response"]["result"] == {"got": "PermissionError"}
        [line] = whisk.rest("GET", f"activations/{refused['activationId']}/logs").json()["logs"]
        assert line.endswith(f'add "{hosts.PRIVATE}:80" to the server\'s --egress')


def test_a_destination_that_is_wrong_is_named():
    refused = hotplate("openwhisk", "--standalone", "--egress", "public,https://api.example.com")
    assert refused.returncode == 2
    assert "is a URL" in refused.err
