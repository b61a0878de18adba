"""Runs the benchmarks and prints each ratio beside its target."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from bench import (
    background,
    bounds,
    dashboard,
    database,
    developing,
    docker,
    first_call,
    fission,
    forks,
    growth,
    kubernetes,
    neighbours,
    network,
    openwhisk,
    porch,
    preloading,
    scale,
    throughput,
)
from bench.results import BenchmarkError, Plan
from tests.support import services

SUITES = {
    "first-call": first_call.run,
    "preloading": preloading.run,
    "forks": forks.run,
    "network": network.run,
    "throughput": throughput.run,
    "scale": scale.run,
    "growth": growth.run,
    "bounds": bounds.run,
    "neighbours": neighbours.run,
    "dashboard": dashboard.run,
    "developing": developing.run,
    "background": background.run,
    "database": database.run,
    "docker": docker.run,
    "network-docker": network.run_docker,
    "kubernetes": kubernetes.run,
    "porch": porch.run,
    "porch-pods": porch.run_pods,
    "fission": fission.run,
    "fission-pods": fission.run_pods,
    "openwhisk": openwhisk.run,
}
NEEDS = {
    "database": {"postgres"},
    "docker": {"docker"},
    "network-docker": {"docker"},
    "kubernetes": {"docker", "kubernetes"},
    "porch-pods": {"docker", "kubernetes"},
    "fission-pods": {"docker", "kubernetes"},
    "openwhisk": {"docker", "couchdb", "kafka"},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; by default all")
    parser.add_argument("--rounds", type=int, default=5, help="how often each case takes its turn")
    parser.add_argument("--seconds", type=int, default=4, help="of load, per case and round")
    parser.add_argument("--porch-runner", type=Path, help="Porch's own func/server, as a binary")
    parser.add_argument("--porch-wrapper-image", help="the image of that Porch's wrapper server")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite called {unknown.pop()}")
    unnamed = {suite for suite, needed in NEEDS.items() if not needed <= services.NAMED}
    for suite in unnamed & set(options.suites):
        parser.error(
            f"{suite} needs HOTPLATE_TEST_SERVICES to name {' and '.join(sorted(NEEDS[suite]))}"
        )
    os.environ["PATH"] += ":/usr/sbin"
    if missing := [tool for tool in ("wrk", "nginx", "node", "curl") if not shutil.which(tool)]:
        packages = "wrk nginx-light nodejs curl"
        sys.exit(f"the benchmark needs {' and '.join(missing)}: apt-get install {packages}")
    print(f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores\n")
    given = {key: value for key, value in vars(options).items() if key != "suites"}
    for name in options.suites or [name for name in SUITES if name not in unnamed]:
        with tempfile.TemporaryDirectory(prefix="hotplate-bench-") as folder:
            try:
                for result in SUITES[name](Plan(Path(folder), **given)):
                    print(result, flush=True)
            except BenchmarkError as error:
                sys.exit(f"{name} failed: {error}")


main()
