"""Run by path, as `python -I -S __main__.py FD`, where FD is a socket to the server."""

import gc
import importlib
import os
import sys
import types

if __name__ == "__main__":
    # A collection would leave holes in pages, which each fork would then fill and so copy.
    gc.disable()
    # multiprocessing would run this file in each child that it spawns, and sandboxes cannot see it.
    folder = os.path.dirname(os.path.abspath(globals().pop("__file__")))
    package = types.ModuleType("_hotplate_agent")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    importlib.import_module("_hotplate_agent.fork_hooks").hold_back()
    importlib.import_module("_hotplate_agent.zygote").main(int(sys.argv[1]))
