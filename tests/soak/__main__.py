"""Soaks each backend under faults, and checks that no call and no resource has gone astray."""

import argparse
import os
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from hotplate.model.units import MIB
from tests.soak.run import Run
from tests.soak.sites import SITES
from tests.support import services

_SHOWN = 5
_LONGEST = 1800
"""A function's records then still fit in one listing."""


def main(arguments=None, soak=Run):
    offered = [name for name in SITES if name == "process" or name in services.NAMED]
    parser = argparse.ArgumentParser("make soak ARGS=", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of load on each backend (60)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="(random)")
    parser.add_argument("--backends", nargs="+", choices=SITES, default=offered)
    parser.add_argument("--verbose", action="store_true", help="list the faults and the errors")
    options = parser.parse_args(arguments)
    if not 0 < options.seconds <= _LONGEST:
        parser.error(f"--seconds must be above 0, and at most {_LONGEST}")
    if missing := [name for name in options.backends if name not in offered]:
        parser.error(f"HOTPLATE_TEST_SERVICES does not name {missing[0]}")
    keep_to_the_named_services()

    print(f"seed {options.seed}, {options.seconds:g}s on each backend\n")
    print(
        _row(
            "backend",
            "calls",
            "ok",
            "errors",
            "given up",
            "lost",
            "posted",
            "faults",
            "grew",
            "verdict",
        )
    )
    failed = False
    for backend in options.backends:
        folder = Path(tempfile.mkdtemp(prefix=f"soak-{backend}-"))
        run = soak(backend, folder, options.seed, options.seconds)
        try:
            run.carry_out()
        except Exception as error:
            run.violations["run"].append(f"it broke off: {error!r}")
        print(*_summary(run), *(_details(run) if options.verbose else ()), sep="\n", flush=True)
        if run.violations:
            failed = True
            again = f"--seed {run.seed} --seconds {run.seconds:g} --backends {backend}"
            print(f"  The logs are in {folder}. Again: make soak ARGS='{again}'")
        else:
            shutil.rmtree(folder)
    return int(failed)


def keep_to_the_named_services():
    for name in [name for name in os.environ if name.startswith("HOTPLATE_")]:
        del os.environ[name]
    os.environ.update(services.safe_variables())


def _row(backend, *figures):
    return f"{backend:<11}" + "".join(f"{each:>9}" for each in figures)


def _summary(run):
    ends, calls = Counter(each.outcome for each in run.attempts), len(run.attempts)
    ok, given_up = ends["ok"], ends["hung up"] + ends["deadline_exceeded"]
    lost = ends["lost"] + ends["cut short"]
    counts = (
        calls,
        ok,
        calls - ok - given_up - lost,
        given_up,
        lost,
        len(run.postings),
        len(run.faults),
    )
    verdict = "FAILED" if run.violations else "sound"
    yield _row(run.backend, *counts, f"{run.grown / MIB:.0f} MiB", verdict)
    for check, lines in run.violations.items():
        yield from (f"  {check}: {line}" for line in lines[:_SHOWN])
        if len(lines) > _SHOWN:
            yield f"  {check}: and {len(lines) - _SHOWN} more"


def _details(run):
    for fault in run.faults:
        at, lasted = fault.began - run.faults[0].began, fault.ended - fault.began
        yield f"  at {at:5.1f}s, for {lasted:.1f}s: {fault.kind} {fault.sandbox or ''}"
    errors = Counter(
        re.sub(r"\b[\w-]*\d[\w-]*", "N", f"{each.function} {each.outcome} {each.said}")
        for each in run.attempts
        if each.outcome not in ("ok", "hung up", "deadline_exceeded")
    )
    errors.update(
        f"background {each.status} {(each.job or {}).get('status')}" for each in run.postings
    )
    yield from (f"  {count:6} {error}" for error, count in sorted(errors.items()))


if __name__ == "__main__":
    sys.exit(main())
