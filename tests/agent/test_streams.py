"""A function may replace or wrap its standard streams, as a script may."""

import re

import pytest

from tests.support.server import Server

WRAPPERS = {
    "rewrap": "sys.S = io.TextIOWrapper(sys.S.buffer, encoding='utf-8')",
    "raw": "sys.S = io.TextIOWrapper(io.BufferedWriter(sys.S.buffer.raw), 'utf-8')",
    "reconfigure": "sys.S.reconfigure(encoding='utf-8', write_through=False)",
    "detach": "sys.S = io.TextIOWrapper(sys.S.detach(), encoding='utf-8')",
    "fdopen": "sys.S = os.fdopen(sys.S.fileno(), sys.S.mode, encoding='utf-8')",
    "codecs": "sys.S = codecs.getwriter('utf-8')(sys.S.buffer)",
    "detached-codecs": "sys.S = codecs.getwriter('utf-8')(sys.S.detach())",
    "restore": "sys.S = io.StringIO(); sys.S = sys.__S__",
}
MODULE = """
import codecs, gc, io, os, sys
%s
gc.collect()
print("loading")

def handler(request):
    exec(request.text)
    print("é out")
    print("é err", file=sys.stderr)
"""


def for_both(line):
    return "\n".join(re.sub(r"(?<=[._])S(?![a-z])", name, line) for name in ("stdout", "stderr"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = {f"{name}.py": MODULE % for_both(line) for name, line in WRAPPERS.items()}
    with Server(tmp_path_factory.mktemp("streams"), files | {"plain.py": MODULE % ""}) as running:
        yield running


def printed(server, response):
    assert response.status == 204, response.body
    return sorted(server.logs_of(response).splitlines())


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_call_has_its_own_output_after_a_module_has_wrapped_the_streams(server, name):
    for _ in range(2):
        assert printed(server, server.call(name, b"")) == ["é err", "é out"]


def test_a_handler_may_wrap_them_in_every_call(server):
    for _ in range(3):
        response = server.call("plain", for_both(WRAPPERS["rewrap"]))
        assert printed(server, response) == ["é err", "é out"]


def test_a_breakpoint_on_a_server_says_where_there_is_a_prompt(server):
    where = "there is a prompt only under `hotplate run`, on a terminal"
    skipped = server.call("plain", b"breakpoint()")
    assert f"breakpoint() at <string>:1 is skipped: {where}" in printed(server, skipped)
    assert where in server.call("plain", b"import pdb; pdb.set_trace(); pass").json()["detail"]
