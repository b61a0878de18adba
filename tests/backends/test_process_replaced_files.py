"""Files such as /etc/resolv.conf, replaced by a rename in a mount namespace of the server's own."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.backends.test_process_isolation import NO_NAMESPACES, USER, ask
from tests.backends.test_process_isolation import as_a_user as as_a_user
from tests.support.server import HOTPLATE, Server
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.getuid() != 0, reason="this needs root on Linux"
)

# As systemd-resolved lays it out, and by way of a second link.
OWN_FILES = """
    mount -t tmpfs -o mode=755 none /run
    cp -a /etc /run/etc
    mount --bind /run/etc /etc
    mkdir /run/resolver
    ln -s resolver /run/linked
    echo first > /run/resolver/stub.conf
    echo other > /run/neighbour
    rm -f /etc/hosts
    echo first > /etc/hosts
    ln -sf ../run/linked/stub.conf /etc/resolv.conf
    exec "$@"
"""
FILES = {
    "hotplate.yaml": """
        functions:
          a: {handler: f.py}
          later: {handler: f.py}
          once: {handler: f.py, load_once: true, max_calls: 1}
    """,
    "f.py": """
        def handler(request):
            try:
                return [open(request.text).read().strip()]
            except OSError as error:
                return [str(error)]
    """,
}


@pytest.fixture(scope="module", params=["namespaces", "no namespaces", "no namespaces, as root"])
def server(request):
    command, variables = (HOTPLATE if request.param == "namespaces" else NO_NAMESPACES), {}
    if "root" not in request.param:
        python, variables = request.getfixturevalue("as_a_user")
        user = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
        command = (*user, python, *command[1:])
    command = ("unshare", "--mount", "--propagation=private", "sh", "-ec", OWN_FILES, "-", *command)
    with tempfile.TemporaryDirectory() as folder:
        if "root" not in request.param:
            os.chown(folder, USER, USER)
        variables = variables | {"HOME": folder}
        with Server(Path(folder), FILES, command=command, env=variables, cwd=folder) as running:
            running.set_up = request.param
            yield running


def inside(server, path):
    return Path(f"/proc/{server.process.pid}/root{path}")


def replace(server, path, text):
    (new := inside(server, f"{path}.new")).write_text(text)
    new.replace(inside(server, path))


def until_seen(server, path, text):
    """By functions that have a sandbox loaded already, which may have to be replaced first."""
    eventually(lambda: [ask(server, path, name) for name in ("a", "once")] == [text] * 2)


def test_sandboxes_see_a_new_resolver(server):
    assert [ask(server, "/etc/resolv.conf", name) for name in ("a", "once")] == ["first"] * 2
    warm = server.call("a", "/etc/hosts").sandbox
    replace(server, "/run/resolver/stub.conf", "second")
    assert ask(server, "/etc/resolv.conf", "later") == "second"
    until_seen(server, "/etc/resolv.conf", "second")
    if server.set_up == "no namespaces":
        assert server.call("a", "/etc/hosts").sandbox == warm


def test_sandboxes_see_new_hosts_and_stay_warm_where_they_can(server):
    warm = server.call("a", "/etc/hosts").sandbox
    replace(server, "/etc/hosts", "second")
    until_seen(server, "/etc/hosts", "second")
    if "root" not in server.set_up:
        assert server.call("a", "/etc/hosts").sandbox == warm


def test_sandboxes_follow_a_link_that_leads_somewhere_new(server):
    ask(server, "/etc/resolv.conf")
    replace(server, "/run/other.conf", "third")
    (link := inside(server, "/etc/new")).symlink_to("/run/other.conf")
    link.replace(inside(server, "/etc/resolv.conf"))
    until_seen(server, "/etc/resolv.conf", "third")
    assert ask(server, "/run/neighbour").startswith("[Errno")
