"""A first call from the pool behind Fission's own router, with its executor and with hotplate.

It needs a cluster that runs both executors for one namespace, and a router for each. It makes
functions of a package that is there already, calls each once, and deletes them.
"""

import argparse
import json
import secrets
import statistics
import sys
import time

from bench import servers
from bench.results import BenchmarkError, quicker, require
from tests.support import fission as specs
from tests.support.kubernetes import kubectl

_OURS = "hotplate.dev/installation"
_LABEL = "hotplate.dev/benchmark"
_SETTLING = 2.0
"""A node is still busy just after a pod is ready, and a ready pod's server may not listen yet."""
_POOL_TIMEOUT = 300.0


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._run = options, secrets.token_hex(3)

    def times(self, package: str) -> dict[str, list[float]]:
        """The seconds that each first call took, by executor. They take turns at going first."""
        routers = {"fission": self._options.fission, "hotplate": self._options.hotplate}
        times: dict[str, list[float]] = {name: [] for name in routers}
        for number in range(self._options.rounds + 1):
            for executor in sorted(routers, reverse=number % 2 == 1):
                times[executor].append(self._first_call(executor, routers[executor], package))
        return {name: each[1:] for name, each in times.items()}  # the first opens connections

    def clear_up(self) -> None:
        self._kubectl("delete", "httptriggers,functions", f"--selector={_LABEL}={self._run}")

    def _first_call(self, executor: str, router: str, package: str) -> float:
        options, name = self._options, f"bench-{secrets.token_hex(4)}"
        function = specs.function(name, options.environment, package, options.entrypoint)
        for reference in (
            function["spec"]["environment"],
            function["spec"]["package"]["packageref"],
        ):
            reference["namespace"] = options.namespace
        function["spec"]["InvokeStrategy"]["StrategyType"] = "execution"
        for each in (function, specs.trigger(name, relativeurl=f"/{name}")):
            each["metadata"]["labels"] = {_LABEL: self._run}
            self._kubectl("create", "--filename=-", input=json.dumps(each))
        self._kubectl("wait", f"httptriggers/{name}", "--for=condition=RouteAdmitted")
        self._wait_for_full_pools()
        host, _, port = router.partition(":")
        seconds, head, body = servers.request(int(port or 80), f"/{name}", host=host)
        require(head.split()[1] == "200", f"{executor}: {head} {body!r}")
        time.sleep(_SETTLING)
        owners = [_OURS in each["labels"] for each in self._pods(f"functionName={name}")]
        require(owners == [executor == "hotplate"], f"{router} does not use {executor}'s executor")
        self._kubectl("delete", "httptriggers,functions", name)
        self._kubectl("delete", "pods", f"--selector=functionName={name}", "--now")
        return seconds

    def _wait_for_full_pools(self) -> None:
        selector = f"executorType=poolmgr,environmentName={self._options.environment}"
        give_up = time.monotonic() + _POOL_TIMEOUT
        while True:
            pools = self._get("deployments", selector)
            ready = [
                each["status"].get("readyReplicas") == each["spec"]["replicas"] for each in pools
            ]
            time.sleep(_SETTLING)
            if ready == [True, True]:
                return
            require(
                time.monotonic() < give_up, "the environment needs a full pool of each executor"
            )

    def _pods(self, selector: str) -> list[dict[str, dict[str, str]]]:
        return [each["metadata"] for each in self._get("pods", selector)]

    def _get(self, kind: str, selector: str) -> list[dict]:
        return json.loads(self._kubectl("get", kind, f"--selector={selector}", "-ojson"))["items"]

    def _kubectl(self, *arguments: str, **more: str) -> str:
        return kubectl("--namespace", self._options.namespace, *arguments, **more)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fission_router", description=__doc__)
    parser.add_argument("packages", nargs="+", help="the names of Packages, each measured apart")
    parser.add_argument("--fission", required=True, help="HOST[:PORT] of the router that uses it")
    parser.add_argument("--hotplate", required=True, help="HOST[:PORT] of the router that uses it")
    parser.add_argument("--environment", required=True)
    parser.add_argument("--entrypoint", default="")
    parser.add_argument("--namespace", default="default")
    parser.add_argument("--rounds", type=int, default=15, help="first calls for each executor")
    options = parser.parse_args()
    comparison = Comparison(options)
    try:
        for package in options.packages:
            times = comparison.times(package)
            print(quicker(f"First call of {package}", times["hotplate"], times["fission"], 2))
            for executor, each in times.items():
                spread = (min(each), statistics.median(each), max(each))
                print(f"  {executor}: least, median and most", *(f"{s * 1000:.1f}" for s in spread))
    except BenchmarkError as error:
        sys.exit(f"the run failed: {error}")
    finally:
        comparison.clear_up()


if __name__ == "__main__":
    main()
