"""Interpreters behind version managers' shims, and what `doctor` says of one that will not do."""

import json
import os
import shutil

import pytest

from hotplate.artifacts.bundle import base_python
from hotplate.backends.process.backend import ProcessBackend
from tests.support.marks import needs_node

pytestmark = needs_node

# Like Volta's and mise's, it is one program, which needs the home folder and its own name.
SHIM = """#!/bin/sh
tool=$HOME/tools/${0##*/}
test -x "$tool" || { echo "${0##*/} is not a tool" >&2; exit 126; }
exec "$(readlink "$tool")" "$@"
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_functions_run_on_what_the_shims_lead_to(serve, tmp_path):
    shim = script(tmp_path / "home/shims/manager", SHIM)
    (tmp_path / "home/tools").mkdir()
    real = {"node": os.path.realpath(shutil.which("node")), "python3": base_python()}
    for name, program in real.items():
        shim.with_name(name).symlink_to(shim)
        (tmp_path / "home/tools" / name).symlink_to(program)
    files = {
        "hotplate.yaml": json.dumps({"environments": {"python": {"python": "python3"}}}),
        "py.py": "import sys\ndef handler(request): return sys.executable",
        "js.cjs": "exports.handler = () => process.execPath",
    }
    variables = {"HOME": str(tmp_path / "home"), "PATH": f"{shim.parent}:{os.environ['PATH']}"}
    server = serve(files, env=variables)
    assert {"node": server.call("js").text, "python3": server.call("py").text} == real


def answering(version, otherwise):
    return (
        f'#!/bin/sh\ncase $1 in -p) echo "$0";; --version) echo {version};; *) {otherwise};; esac'
    )


@pytest.mark.parametrize(
    ("program", "said"),
    [
        (None, "`node` is not on the PATH"),
        ("#!/bin/sh\necho no default version >&2; exit 1", "node does not run: no default version"),
        ("\x7fELF for another processor", "node does not run: [Errno 8]"),
        (answering("v18.19.0", "true"), "node is v18.19.0, which is too old"),
        (answering("v22.1.0", "echo libuv is missing >&2; exit 127"), "libuv is missing"),
    ],
    ids=["missing", "failing shim", "foreign", "old", "fails in a sandbox"],
)
async def test_doctor_says_why_node_will_not_do(tmp_path, program, said):
    if program:
        script(tmp_path / "node/bin/node", program)
    found = await node_facility(tmp_path, str(tmp_path / "node/bin"))
    assert not found.active
    assert said in found.detail


async def test_doctor_names_a_node_that_runs(tmp_path):
    found = await node_facility(tmp_path, os.path.dirname(shutil.which("node")))
    assert found.active
    assert found.detail.startswith(f"{os.path.realpath(shutil.which('node'))}, v")


async def node_facility(folder, path):
    backend = ProcessBackend(folder / "sandboxes", variables={"PATH": path})
    try:
        await backend.open()
        return next(each for each in await backend.optional_tools() if each.name == "Node.js")
    finally:
        await backend.close()
