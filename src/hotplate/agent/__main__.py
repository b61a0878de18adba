"""Run by path, as `python -I -S __main__.py MODULE ARGUMENT...`, to call that module's `main`."""

import gc
import importlib
import os
import sys
import types

if __name__ == "__main__":
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(
            "hotplate runs functions on Python 3.9 or later, and this is " + sys.version.split()[0]
        )
    # A collection would leave holes in pages, which each fork would then fill and so copy.
    gc.disable()
    # multiprocessing would run this file in each child that it spawns, and sandboxes cannot see it.
    folder = os.path.dirname(os.path.abspath(globals().pop("__file__")))
    package = types.ModuleType("_hotplate_agent")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    _, module, *arguments = sys.argv
    # Pod commands say `hosted`, so that a server and an --agent-image of two releases still agree.
    module = module.replace("hosted.", "container.")
    if module == "zygote":
        importlib.import_module("_hotplate_agent.fork_hooks").hold_back()
        importlib.import_module("_hotplate_agent.heap").fill_gaps()
    importlib.import_module(f"_hotplate_agent.{module}").main(*arguments)
