"""The figures of docs/keep-alive.md: `python -m bench.keep_alive TRACE`.

They are counts on a virtual clock, so they are the same on every machine.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from hotplate.simulation.azure import read_azure
from hotplate.simulation.comparison import compare
from hotplate.simulation.replay import Conditions
from hotplate.simulation.trace import START_COSTS

CASES = (("process", 0), ("process", 1), ("process", 2), ("docker", 0), ("kubernetes", 0))


def halves(trace):
    """By the last bit of each function's hash. The constants were chosen on the even half."""
    for name, bit in (("tuned on", 0), ("held out", 1)):
        own = [each for each in trace.functions if int(each.name[-1], 16) % 2 == bit]
        yield name, replace(trace, functions=own)


def row(backend, seed, name, pairs):
    cells = [backend, str(seed), name]
    for key in ("cold_starts", "idle_gb_hours", "sandbox_starts"):
        fixed, auto = (sum(getattr(pair[side], key) for pair in pairs) for side in (0, 1))
        cells.append(f"{auto:,.0f} / {fixed:,.0f} = {auto / fixed:.3f}")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    trace = read_azure(parser.parse_args().trace)
    print("| Backend | Seed | Functions | Cold starts | Idle GB-hours | Sandbox starts |")
    print("| --- " * 6 + "|")
    for backend, seed in CASES:
        conditions, pairs = Conditions(seed, START_COSTS[backend]), []
        for name, half in halves(trace):
            pairs.append(compare(half, ["10m", "auto"], conditions))
            print(row(backend, seed, name, pairs[-1:]), flush=True)
        print(row(backend, seed, "all", pairs), flush=True)


if __name__ == "__main__":
    main()
