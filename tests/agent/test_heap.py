"""On the functions' Python, whose allocator differs between versions."""

import subprocess
import sys

import pytest

from hotplate.agent import heap
from hotplate.artifacts.bundle import base_python

GROWTH = """
import resource, runpy, sys
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
fill_gaps, before = runpy.run_path(sys.argv[1])["fill_gaps"], resident()
fill_gaps()
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_filling_the_gaps_takes_little_memory():
    grown = subprocess.check_output([base_python(), "-I", "-S", "-c", GROWTH, heap.__file__])
    assert int(grown) < 10 * 2**20
