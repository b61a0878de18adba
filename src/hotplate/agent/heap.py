"""Fills the gaps in a zygote's heap, so that the agent's objects lie side by side.

A fork copies each page that holds an object which it uses, since Python counts references in the
object. Python's allocator and the C library's both reuse gaps first, and would scatter the agent's
objects among those of the standard library.
"""

from __future__ import annotations

import ctypes
import importlib
import sys

_LIBRARIES = ("faulthandler", "json", "resource", "site", "urllib.parse")
"""What the agent imports, and asyncio does not. These come first, since they leave new gaps."""
_ALIGNMENT = 16
_SIZES = (*range(2048, 512, -64), *range(512, 0, -_ALIGNMENT))
_MOST_GAPS = 16384
_PAGE = 4096
_LARGEST_POOLED, _POOL_HEADER = 512, 48


def fill_gaps() -> None:
    for name in _LIBRARIES:
        importlib.import_module(name)
    allocate = ctypes.PyDLL(None).PyObject_Malloc
    allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
    for size in _SIZES:
        # A long run of neighbours shows that the gaps of this size are used up.
        run, last, enough = 0, 0, _long_run(size)
        for _ in range(_MOST_GAPS):
            address = allocate(size)
            run = run + size if 0 < address - last <= size + _ALIGNMENT else 0
            last = address
            if run >= enough:
                break


def _long_run(size: int) -> int:
    if sys.version_info < (3, 10) and size <= _LARGEST_POOLED:
        # A pool is then one page, and its header ends every run.
        return _PAGE - _POOL_HEADER - 2 * size
    return max(_PAGE, 8 * size)
