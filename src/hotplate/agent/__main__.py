"""Run by path, as `python -I -S __main__.py FD`, where FD is a socket to the server."""

import gc
import importlib
import os
import sys
import types

if __name__ == "__main__":
    # A collection would leave holes in pages, which each fork would then fill and so copy.
    gc.disable()
    package = types.ModuleType("_hotplate_agent")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    sys.modules[package.__name__] = package
    importlib.import_module("_hotplate_agent.fork_hooks").hold_back()
    importlib.import_module("_hotplate_agent.zygote").main(int(sys.argv[1]))
