"""`network: public` and `allow` in Docker."""

import os
import socket
import sys

import pytest

from tests.backends.egress import FUNCTIONS, PROBE, EgressContract, ask
from tests.support import remote_hosts as hosts
from tests.support.docker import container_of, docker, inspect, needs_addresses, owner_of, things_of
from tests.support.marks import needs_program
from tests.support.server import Server
from tests.support.services import needs
from tests.support.waiting import eventually

pytestmark = [
    needs("docker"),
    needs_program("dnsmasq"),
    pytest.mark.skipif("LAB_DIR" not in os.environ, reason="it adds routes, so only to the lab"),
]

FILES = {
    "hotplate.yaml": f"""
        environments: {{default: {{pool_size: 0}}}}
        functions: {FUNCTIONS}
          web: {{command: [python3, -m, http.server, "8080"], port: 8080, network: public}}
    """,
    "probe.py": PROBE,
}
# No flag of `serve` names a DNS server, as users would set the engine's.
WITH_DNS = f"""
from hotplate.backends.docker import spec
from hotplate.cli.main import main
plain = spec.container
def container(*arguments, **more):
    config = plain(*arguments, **more)
    config["HostConfig"] |= {{"Dns": ["{hosts.DNS}"], "DnsSearch": ["corp.test"]}}
    return config
spec.container = container
main()
"""


@pytest.fixture(scope="module")
def dns_log(tmp_path_factory):
    with hosts.remote_hosts(tmp_path_factory.mktemp("hosts")) as log:
        yield log


@pytest.fixture(scope="module")
def server(dns_log, tmp_path_factory):
    folder, command = tmp_path_factory.mktemp("egress"), (sys.executable, "-c", WITH_DNS)
    with Server(folder, FILES, backend="docker", command=command) as running:
        yield running
        owner = owner_of(running)
    assert not things_of(owner)


def guard_of(sandbox):
    return inspect(sandbox)["HostConfig"]["NetworkMode"].removeprefix("container:")


class TestContainers(EgressContract):
    pass


def test_the_firewall_holds_for_a_process_that_the_guard_does_not_see(server):
    ask(server, "public", "1")
    [sandbox] = server.sandboxes("public")
    program = (
        f"import socket; socket.create_connection(('{hosts.PRIVATE}', 80), 1); print('reached')"
    )
    beside = ("exec", container_of(sandbox), "sh", "-c")
    assert "timed out" in docker(*beside, f'python3 -c "{program}" 2>&1', check=False)


@needs_addresses
def test_a_web_server_is_reached_only_through_hotplate(server):
    assert "probe.py" in server.call("web").text
    [sandbox] = server.sandboxes("web")
    template = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
    address = docker("inspect", template, guard_of(sandbox)).strip()
    with pytest.raises(TimeoutError):
        socket.create_connection((address, 8080), 1)


def test_a_sandbox_is_replaced_if_its_guard_ends(server):
    ask(server, "ranges", "1")
    [sandbox] = server.sandboxes("ranges")
    docker("kill", guard_of(sandbox))
    eventually(lambda: not server.sandboxes("ranges"))
    assert ask(server, "ranges", f"reach({hosts.PUBLIC!r})") == f"{hosts.PUBLIC} 80"
