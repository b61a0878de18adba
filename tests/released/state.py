"""Has a release write a state folder, and unpacks it for a later one."""

import gzip
import io
import json
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import hotplate
from tests.released.goldens import FOLDER
from tests.released.servers import ACTION, NAMESPACE, Standalone
from tests.support.files import write_files
from tests.support.server import Server
from tests.support.waiting import eventually

KEEP_RECORDS = ("--keep-for", "36500d")
KEEP_RESULTS = ("--keep-results", "36500d")

_GREET = """
import os
def handler(request):
    print("greeting", request.text)
    return f"%s {os.environ['TOKEN']} {request.text}"
"""
_WORK = """
import os, time
def handler(request):
    if os.environ["PHASE"] == "recording":
        if request.text == "dead":
            return "not yet", 500
        if request.text == "waiting":
            time.sleep(600)
    return f"{request.text} in {os.environ['PHASE']}"
"""
_CONFIG = """
functions:
  greet: {auth: api_key, secrets: {TOKEN: {from_store: db}}}
"""
_OTHERS = {
    "work.py": _WORK,
    "habit.py": "def handler(request): return 'ok'",
    "hotplate.yaml": """
        functions:
          work: {secrets: {PHASE: {from_env: PHASE}}, max_instances: 1}
          habit: {idle_timeout: auto}
          yearly: {handler: habit.py, schedule: "@yearly"}
    """,
}


def record(release, folder):
    with Standalone(folder) as server:
        server.rest("PUT", f"{NAMESPACE}/actions/a", ACTION)
        activation = server.rest("POST", f"{NAMESPACE}/actions/a?blocking=true", {}).json()
    flags = ("--drain-timeout", "1ms")
    with Server(folder, {"unused": ""}, *flags, path=None, env={"PHASE": "recording"}) as server:
        said = _fill(server, folder) | {"activation": activation}
    archive = _packed(server.state)
    for path in (folder, sys.prefix, Path(hotplate.__file__).parent):
        assert str(path).encode() not in archive, f"the state folder mentions {path}"
    (FOLDER / release / "state.tar.gz").write_bytes(gzip.compress(archive, mtime=0))
    (FOLDER / release / "state.json").write_text(json.dumps(said, indent=1) + "\n")


def unpack(release, folder):
    """Returns what the release said of it."""
    (folder / "state").mkdir()
    archive = FOLDER / release / "state.tar.gz"
    subprocess.run(["tar", "-xzf", archive, "--no-same-owner"], cwd=folder / "state", check=True)
    # What is learned expires, whatever the flags. A time in the future counts as the present.
    for file in (folder / "state/learned").iterdir():
        header, *lessons = map(json.loads, file.read_text().splitlines())
        lessons = (each | {"time": time.time() + 3600} for each in lessons)
        file.write_text("".join(f"{json.dumps(each)}\n" for each in (header, *lessons)))
    return json.loads((FOLDER / release / "state.json").read_text())


def _fill(server, folder):
    def run(*arguments, **more):
        done = server.cli(*arguments, **more)
        assert done.returncode == 0, done.err
        return done.out.strip()

    def in_background(body, until):
        headers = {"Prefer": "respond-async", "Idempotency-Key": body}
        address = server.call("work", body, headers=headers).headers["Location"]
        eventually(lambda: server.request(address).json()["status"] == until)
        return address

    run("secret", "set", "db", stdin=b"stored-secret")
    for version in ("first", "second"):
        files = {"greet.py": _GREET % version, "hotplate.yaml": _CONFIG}
        run("deploy", write_files(folder / "greeter", files))
    run("deploy", write_files(folder / "others", _OTHERS))
    key = run("key", "create", "ci", "--function", "greet")
    call = server.call("greet", b"then", headers={"X-API-Key": key})
    server.call("habit")
    stages = {"done": "succeeded", "dead": "dead", "waiting": "running", "behind": "queued"}
    return {
        "token": server.token,
        "api_key": key,
        "background": {body: in_background(body, until) for body, until in stages.items()},
        "call": server.record(call.id),
        "revisions": {each["name"]: each["revision"] for each in server.api("functions")},
        "listings": {each: server.api(each) for each in ("deploys", "secrets", "keys")},
    }


def _packed(state):
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(state, ".", filter=anonymous)
    return buffer.getvalue()
