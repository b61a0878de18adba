"""Cold starts of a function that imports pandas, with no `preload` setting."""

import importlib.metadata
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench import servers
from bench.first_call import first_call
from bench.results import Plan, Result, quicker, require
from tests.support.files import write_files
from tests.support.packages import repackaged

HANDLER = """
import pandas

def handler(request):
    return f"sum {pandas.Series(range(10)).sum()}"
"""
CASES = {
    # its environment's settings, the kind of start, the measure, the target
    "pool": ({}, "pool", "Second cold start with pandas", 20),
    "cold": ({"pool_size": 0}, "cold", "The same with pool_size 0", None),
}


def run(plan: Plan) -> Iterator[Result]:
    wheels = write_files(plan.folder / "packages", repackaged("pandas")) / "wheels"
    version = importlib.metadata.version("pandas")
    files = {
        "f.py": HANDLER,
        "requirements.txt": f"--no-index\n--find-links {wheels}\npandas=={version}\n",
    }
    for case, (environment, start, measure, target) in CASES.items():
        config = {"environments": {"python": environment}, "defaults": {"idle_timeout": "200ms"}}
        ours, theirs, learning = [], [], []
        # A server has only one second cold start, so each round has a server of its own.
        for number in range(plan.rounds):
            folder = plan.folder / f"{case}-{number}"
            with servers.hotplate(folder, files, config) as server:
                require(servers.request(server.port, "/fn/f")[2] == b"sum 45", "a wrong reply")
                learning.append(_until_learned(folder / "log"))
                packages = next(server.state.glob("dependency-sets/**/pandas")).parent
                theirs += [_fresh_import(packages) for _ in range(2)]
                while any(each["function"] == "f" for each in server.sandboxes()):
                    time.sleep(0.1)
                ours.append(first_call(server, "f", start))
        yield quicker(f"{measure}, times quicker", ours, theirs, target)
    slowest = max(learning)
    yield Result("Seconds from the first reply until it has learned", slowest, None, "at most")


def _until_learned(log: Path) -> float:
    began = time.perf_counter()
    while "preloaded pandas" not in log.read_text():
        require(time.perf_counter() - began < servers.START_TIMEOUT, log.read_text())
        time.sleep(0.02)
    return time.perf_counter() - began


def _fresh_import(packages: Path) -> float:
    """Of the same files with the same variables. The interpreter's start and exit are left out."""
    program = "import time; t = time.perf_counter(); import pandas; print(time.perf_counter() - t)"
    variables = {"PYTHONPATH": str(packages), "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output([sys.executable, "-S", "-c", program], env=variables))
