"""Soaks three servers on one PostgreSQL with kills, a stall and a restart of the database."""

import argparse
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.soak.__main__ import keep_to_the_named_services
from tests.soak.replicas import checks
from tests.soak.replicas.load import clock
from tests.soak.replicas.run import Run

_SHOWN = 5


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.soak.replicas", description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="(20)")
    parser.add_argument("--gap", type=float, default=3, help="mean seconds between faults (3)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="(random)")
    parser.add_argument("--verbose", action="store_true", help="list the faults and the refusals")
    options = parser.parse_args(arguments)
    if not (0 <= options.kills <= 200 and 0 <= options.gap <= 60):
        parser.error("--kills must be from 0 to 200, and --gap from 0 to 60")
    if "LAB_POSTGRES_BIN" not in os.environ:
        parser.error("set LAB_POSTGRES_BIN to the folder of initdb and postgres, as the lab does")
    keep_to_the_named_services()

    print(f"seed {options.seed}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-replicas-"))
    run = Run(folder, options.seed, options.kills, options.gap)
    try:
        print(*_counts(run.carry_out()), sep="\n")
    except Exception as error:
        run.violations["run"].append(f"it broke off: {error!r}")
    if options.verbose or run.violations:
        print(*_details(run), sep="\n")
    if not run.violations:
        print("sound")
        shutil.rmtree(folder)
        return 0
    for check, lines in run.violations.items():
        print(*(f"{check}: {line}" for line in lines[:_SHOWN]), sep="\n")
        if len(lines) > _SHOWN:
            print(f"{check}: and {len(lines) - _SHOWN} more")
    print(f"FAILED. The logs are in {folder}")
    return 1


def _counts(run):
    def listed(names):
        return ", ".join(f"{count:,} {name}" for name, count in Counter(names).most_common())

    def ends(requests):
        return listed(f"got {each.status}" if each.status else "cut by a kill" for each in requests)

    accepted, changes = checks.accepted(run), run.operator.changes
    again = sum(len(run.witness.runs[each.token]) > 1 for each in accepted)
    outcomes = listed((each.outcome or {}).get("status", "unfinished") for each in accepted)
    times = [jobs for moment, jobs in checks.scheduled(run).items() if moment < run.ended]
    yield f"faults in {run.ended - run.began:.0f}s: {listed(each.kind for each in run.faults)}"
    yield f"background calls: {ends(run.postings)}"
    yield f"  of those accepted: {outcomes}; {again:,} ran again"
    yield f"scheduled times: {len(times):,}, which made {sum(map(len, times)):,} calls"
    yield f"direct calls: {ends(run.calls)}"
    refused = sum(bool(each.refusal) for each in changes)
    yield f"changes: {listed(each.kind for each in changes)}; {refused} of them failed"


def _details(run):
    for fault in run.faults:
        whose = f" of server {fault.replica.number}" if fault.replica else ""
        yield f"  {clock(fault.began)} to {clock(fault.ended)}: {fault.kind}{whose}"
    yield from (f"  {each}: {each.refusal}" for each in run.operator.changes if each.refusal)


if __name__ == "__main__":
    sys.exit(main())
