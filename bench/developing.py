"""What working on a project feels like: reloads, and the first call to Node.js."""

import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import servers
from bench.first_call import CALLS_PER_ROUND, GAP, PLAIN, first_call, framework_from_nothing
from bench.results import Plan, Result, quicker, require

RELOADS = 100
CALLERS = 4

_NODE_GAP = 0.3
"""Long enough for the pool to replace a Node.js sandbox."""
_RELOAD_TIMEOUT = 30


def run(plan: Plan) -> Iterator[Result]:
    with servers.hotplate(plan.folder / "watch", {"f.py": _answering(0)}, {}, "--watch") as server:
        ours, theirs = [], []
        for _ in range(plan.rounds):
            theirs += [framework_from_nothing(plan.folder, PLAIN) for _ in range(2)]
            for _ in range(CALLS_PER_ROUND):
                time.sleep(GAP)
                ours.append(_save_and_wait(server, len(ours) + 1))
        yield quicker("From a save to the new reply, times quicker", ours, theirs, 1)
        yield _reloads_under_load(server)
    yield _node(plan)


def _answering(version: int) -> str:
    return f"def handler(request):\n    return 'version {version}'\n"


def _save_and_wait(server: servers.Hotplate, version: int) -> float:
    began = time.perf_counter()
    (server.state.with_name("project") / "f.py").write_text(_answering(version))
    while servers.request(server.port, "/fn/f")[2] != b"version %d" % version:
        require(time.perf_counter() - began < _RELOAD_TIMEOUT, "a save was never picked up")
        time.sleep(0.002)
    return time.perf_counter() - began


def _reloads_under_load(server: servers.Hotplate) -> Result:
    stop = threading.Event()

    def keep_calling() -> list[bool]:
        replies = iter(lambda: stop.is_set() or servers.request(server.port, "/fn/f")[2], True)
        return [reply.startswith(b"version ") for reply in replies]

    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(keep_calling) for _ in range(CALLERS)]
        try:
            for version in range(RELOADS):
                _save_and_wait(server, 1_000_000 + version)
        finally:
            stop.set()
    outcomes = [outcome for caller in callers for outcome in caller.result()]
    figures = f"{outcomes.count(False)} of {len(outcomes):,} calls failed"
    return Result(
        f"Calls that succeed across {RELOADS} reloads", statistics.mean(outcomes), 1, figures
    )


def _node(plan: Plan) -> Result:
    functions = {f"f{n}": {"handler": "f.js"} for n in range(plan.rounds * CALLS_PER_ROUND)}
    files = {"f.js": "exports.handler = () => 'sum 45';"}
    ours, theirs = [], []
    with servers.hotplate(plan.folder / "node", files, {"functions": functions}) as server:
        for name in functions:
            time.sleep(_NODE_GAP)
            began = time.perf_counter()
            # With no variables, as in a sandbox: NODE_EXTRA_CA_CERTS alone can triple its time.
            subprocess.run([shutil.which("node"), "-e", "0"], check=True, env={})
            theirs.append(time.perf_counter() - began)
            time.sleep(GAP)
            ours.append(first_call(server, name, "pool"))
    return quicker("First Node.js call, times quicker than node -e 0", ours, theirs, 3)
