"""The figures of docs/server/keep-alive.md: `python -m bench.keep_alive TRACE`.

They are counts on a virtual clock, so they are the same on every machine.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from hotplate.model.units import GIB
from hotplate.simulation.azure import read_azure
from hotplate.simulation.comparison import compare
from hotplate.simulation.replay import Conditions
from hotplate.simulation.trace import START_COSTS

CASES = {
    "None": Conditions(),
    "`--seed 1`": Conditions(seed=1),
    "`--seed 2`": Conditions(seed=2),
    "`--backend kubernetes`": Conditions(start_cost=START_COSTS["kubernetes"]),
    "`--concurrency 100`": Conditions(concurrency=100),
    "`--backend docker`": Conditions(start_cost=START_COSTS["docker"]),
    "`--max-instances 1000`": Conditions(max_instances=1000),
    "`--memory-budget 18Gi`": Conditions(memory_budget=18 * GIB),
}


def halves(trace):
    """By the last bit of each function's hash. The constants were chosen on the even half."""
    for name, bit in (("tuned on", 0), ("held out", 1)):
        own = [each for each in trace.functions if int(each.name[-1], 16) % 2 == bit]
        yield name, replace(trace, functions=own)


def row(flags, name, pairs):
    cells = [flags, name]
    for key in ("cold_starts", "idle_gb_hours", "sandbox_starts"):
        fixed, auto = (sum(getattr(pair[side], key) for pair in pairs) for side in (0, 1))
        cells.append(f"{auto:,.0f} / {fixed:,.0f} = {auto / fixed:.3f}")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    trace = read_azure(parser.parse_args().trace)
    print("| Flags | Functions | Cold starts | Idle GB-hours | Sandbox starts |")
    print("| --- " * 5 + "|")
    for flags, conditions in CASES.items():
        pairs = []
        for name, half in halves(trace):
            pairs.append(compare(half, ["10m", "auto"], conditions))
            print(row(flags, name, pairs[-1:]), flush=True)
        print(row(flags, "both", pairs), flush=True)


if __name__ == "__main__":
    main()
