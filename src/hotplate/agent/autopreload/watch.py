"""Notices when an import depends on, or acts on, the particular sandbox that it runs in.

Its hooks cannot be taken off again, so it is only for a process that is thrown away.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import partial
from types import FrameType
from typing import Any, Callable

from ..fork_safety import Unsafe, mappings
from ..isolation.namespaces import SLOTS
from ..isolation.view import is_within

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_EFFECTS = {
    event: effect
    for effect, events in {
        "uses the network": "socket.connect socket.sendto socket.getaddrinfo socket.gethostbyname",
        "starts a process": "subprocess.Popen os.system os.fork os.forkpty os.posix_spawn",
        "writes files": "os.mkdir os.symlink os.link os.rename",
    }.items()
    for event in events.split()
}
# `reseed` sees to the first two, and the third sees to itself.
_READY_FOR_FORKS = ("numpy.random.", "multiprocessing.process.", "tempfile.")


class ImportMonitor:
    def __init__(self, request: dict[str, Any]) -> None:
        """The request's `unknown` are variables that the function has, and a zygote does not."""
        import logging  # not at the top, where every zygote would pay for them
        import random

        self._own_names = set(request["own_names"])
        self._own_modules = set(request["own_modules"])
        self._variables: dict[str, str] = request["variables"]
        self._unknown: list[str] = request["unknown"]
        self._mounted: list[str] = request.get("mounted", [])
        self._searched = _native_libraries()
        self._random_state = random.getstate()
        self.effects: list[str] = []
        # It stands for those that the function's first lines may have made before the import.
        self._logger = logging.getLogger(__name__)
        self._hook(os, "getcwd", lambda: self._note("depends on the working folder"))
        self._hook(os, "getpid", lambda: self._note("depends on the process id"))
        for name in ("stat", "lstat", "access"):
            self._hook(os, name, self._access)
        for owner, name in ((os, "urandom"), (os, "getrandom"), (random, "_urandom")):
            self._hook(owner, name, self._draw)
        self._hook(random.Random, "seed", self._seed)
        self._hook(type(os.environ), "__getitem__", partial(self._use_variable, "reads"))
        for change in ("__setitem__", "__delitem__"):
            self._hook(type(os.environ), change, partial(self._use_variable, "changes"))
        self._hook(type(os.environ), "__iter__", self._read_variables)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def check(self) -> None:
        """Raises `Unsafe` for any effect since monitoring began."""
        if self.effects:
            raise Unsafe(self.effects[0])
        for name, value in self._variables.items():
            if os.environ.get(name) != value:
                raise Unsafe(f"changes the variable {name}")
        if sys.modules["random"].getstate() != self._random_state or _has_used_numpys_generator():
            raise Unsafe("seeds or draws random numbers")
        logger_class = sys.modules["logging"].getLoggerClass()
        if self._logger.disabled or logger_class is not type(self._logger):
            raise Unsafe("configures logging")
        reads_metadata = "importlib.metadata" in sys.modules or "pkg_resources" in sys.modules
        if reads_metadata and any(name.endswith("-info") for name in self._own_names):
            raise Unsafe("may read the function's own package metadata")
        if self._unknown:
            self._search_native_code()

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._own_modules and name not in getattr(sys, "stdlib_module_names", ()):
            self.effects.append(f"would find the function's own {name}")

    def _hook(self, owner: object, name: str, note: Callable[..., object]) -> None:
        original = getattr(owner, name)

        def noting(*arguments: Any, **keywords: Any) -> Any:
            note(*arguments, **keywords)
            return original(*arguments, **keywords)

        setattr(owner, name, noting)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EFFECTS:
            self.effects.append(_EFFECTS[event])
        elif event in ("open", "os.listdir", "os.scandir"):
            path = arguments[0]
            self._access("." if path is None else path)
            if path in ("/dev/urandom", "/dev/random"):
                self._draw()
            elif event == "open" and arguments[2] & _WRITING and path != os.devnull:
                self.effects.append("writes files")

    def _access(self, path: Any, *_: object, **__: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            path = os.path.normpath(os.fsdecode(path))
            first = path.partition("/")[0]
            if first in (".", "..") or first in self._own_names or path.startswith(SLOTS):
                self.effects.append("looks at the function's files")
            elif any(is_within(path, each) for each in self._mounted):
                self.effects.append("looks at a volume")

    def _draw(self, *_: object, **__: object) -> None:
        self._note("seeds or draws random numbers")

    def _note(self, effect: str) -> None:
        modules = (frame.f_globals.get("__name__", "") for frame in _callers())
        if not any(f"{module}.".startswith(_READY_FOR_FORKS) for module in modules):
            self.effects.append(effect)

    def _seed(self, _: object, a: object = None, *__: object, **___: object) -> None:
        if a is None:
            self._draw()

    def _use_variable(self, verb: str, _: object, name: str | bytes, *__: object) -> None:
        if os.fsdecode(name) in self._unknown:
            self.effects.append(f"{verb} the variable {os.fsdecode(name)}")

    def _read_variables(self, _: object) -> None:
        if self._unknown:
            self.effects.append("goes through every variable")

    def _search_native_code(self) -> None:
        """Searches native libraries for variables' names, since their `getenv` cannot be hooked."""
        import mmap

        for path in _native_libraries() - self._searched:
            self._searched.add(path)
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as code:
                for name in self._unknown:
                    if code.find(os.fsencode(name)) >= 0:
                        raise Unsafe(f"may read the variable {name}")


def _callers() -> Iterator[FrameType]:
    """The frames of the stack, as far as the module that is being imported."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back


def _native_libraries() -> set[str]:
    paths = {each[5] for each in mappings() if "x" in each[1] and len(each) > 5}
    return {path for path in paths if path.startswith("/") and os.path.isfile(path)}


def _has_used_numpys_generator() -> bool:
    if not (module := sys.modules.get("numpy.random")):
        return False
    used = module.mtrand._rand._bit_generator
    fresh = type(used)(used._seed_seq)
    return bool((fresh.state["state"]["key"] != used.state["state"]["key"]).any())
