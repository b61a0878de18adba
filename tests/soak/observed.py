"""The `hotplate` command, with few descriptors. On SIGUSR1 it counts its objects into `$CENSUS`."""

import gc
import json
import os
import resource
import runpy
import signal
from collections import Counter
from pathlib import Path

DESCRIPTORS = 512
"""So few that a fault can use them up."""


def take_census(*_):
    gc.unfreeze()
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    counts = {f"{kind.__module__}.{kind.__qualname__}": count for kind, count in kinds.items()}
    census = Path(os.environ["CENSUS"])
    census.with_suffix(".part").write_text(json.dumps(counts))
    census.with_suffix(".part").rename(census)


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    signal.signal(signal.SIGUSR1, take_census)
    runpy.run_module("hotplate", run_name="__main__")


if __name__ == "__main__":
    main()
