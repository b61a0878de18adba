"""The ways to run a function. Each turns an image's name into a function of an engine."""

import contextlib
import hashlib
import math
import os
import re
import stat
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from hotplate import guest
from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import SourceFile
from hotplate.engine.core import Engine
from hotplate.fronts.porch import versions
from hotplate.fronts.porch.configs import Configs
from hotplate.fronts.porch.names import CATALOGS, ImageRef
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.functions.registry import FunctionRegistry
from hotplate.guest.porch.builtins.headers import VARIANTS_HEADER
from hotplate.guest.porch.builtins.tags import BUILTINS, Variant
from hotplate.guest.porch.result import EvaluationError
from hotplate.model.function import (
    UNLIMITED,
    Command,
    Environment,
    Function,
    Handler,
    Network,
    Scaling,
)
from hotplate.model.invocation import RawHeaders

NO_TIMEOUT = 7 * 24 * 3600.0
"""A function needs no timeout, since each call has its caller's deadline."""
UNBOUNDED_WAIT = Scaling(max_queue=UNLIMITED, start_timeout=60.0, queue_timeout=math.inf)
"""Calls may wait for ever, since the runner bounds them in bytes."""


@dataclass(frozen=True, slots=True)
class Target:
    engine: Engine
    function: str
    headers: RawHeaders = ()
    is_builtin: bool = False
    """A builtin may decline, and its crash says nothing of the real function."""


class Evaluator(Protocol):
    async def find(self, image: ImageRef, exec_path: str) -> Target | None:
        """None passes the call to the next evaluator. Raises `EvaluationError` and `CallError`."""


class BuiltinEvaluator:
    def __init__(
        self, registry: FunctionRegistry, snapshots: Snapshots, settings: PorchSettings
    ) -> None:
        self._engine = registry.engine
        self._prefixes = (*CATALOGS, settings.default_image_prefix.rstrip("/"))
        folder = guest.FOLDER / "porch/builtins"
        files = sorted([*folder.glob("*.py"), *folder.glob("*.star")])
        code = snapshots.take([SourceFile(f"krm/{each.name}", str(each), 0) for each in files])
        # The server's own Python, for its packages.
        environment = Environment(
            "builtins", interpreter=sys.executable, preload=("yaml", "difflib"), pool_size=1
        )
        scaling = replace(UNBOUNDED_WAIT, idle_timeout=settings.pod_ttl, min_instances=1)
        revision, memory = code.digest[:12], settings.function_memory
        common = Function("", revision, Handler(""), environment, code, memory, scaling=scaling)
        common = replace(common, network=Network.NONE, timeout=NO_TIMEOUT)
        functions = [
            replace(common, name=f"builtin/{name}", entry=Handler(f"krm/{builtin.module}.py"))
            for name, builtin in BUILTINS.items()
        ]
        registry.define({each.name: each for each in functions})

    async def find(self, image: ImageRef, exec_path: str) -> Target | None:
        if image.prefix not in self._prefixes or not (variants := variants_of(image)):
            return None
        headers = [(VARIANTS_HEADER.encode(), " ".join(sorted(variants)).encode())]
        return Target(self._engine, f"builtin/{image.base}", headers, is_builtin=True)


def variants_of(image: ImageRef) -> set[Variant]:
    """What a builtin's image may be. No registry is asked, so a floating tag has several."""
    if image.digest or not (builtin := BUILTINS.get(image.base)):
        return set()
    tag, ranges = builtin.newest_series if image.tag == "latest" else image.tag, builtin.variants
    if not image.constraint and not re.fullmatch(r"v?\d+\.\d+", tag):
        return {ranges[each] for each in ranges if versions.admits(each, tag)}
    found = {ranges[each] for each in ranges if versions.overlap(each, image.constraint or tag)}
    later = {each for each in found if each != builtin.superseded}
    return later if later and image.prefix == CATALOGS[0] else found


class ExecEvaluator:
    def __init__(
        self, registry: FunctionRegistry, configs: Configs, settings: PorchSettings
    ) -> None:
        self._registry, self._configs, self._settings = registry, configs, settings
        self._folder = Path(os.path.abspath(settings.functions))
        self._functions: dict[Path, Function] = {}
        self._asked_for: set[Path] = set()
        configs.on_change.append(self._define)
        self._define()

    async def find(self, image: ImageRef, exec_path: str) -> Target | None:
        if not (given := exec_path or self._configs.binary_for(image)):
            return None
        path = self._place(given)
        if exec_path and not path.is_relative_to(self._folder):
            raise EvaluationError("UNKNOWN", f"{exec_path} is outside {self._folder}")
        known, revision = self._functions.get(path), _revision_of(path)
        if revision != (known.revision if known else None):
            self._asked_for |= {path} if exec_path else set()
            self._define()
        function = self._functions.get(path)
        return Target(self._registry.engine, function.name) if function else None

    def _place(self, given: str) -> Path:
        return Path(os.path.normpath(self._folder / given))

    def _define(self) -> None:
        """Defines a function for each binary. A binary that is missing is left to a pod."""
        paths = {*map(self._place, self._configs.binaries()), *self._asked_for}
        removed = dict.fromkeys(each.name for each in self._functions.values())
        self._functions = {
            path: self._function(path, found) for path in paths if (found := _revision_of(path))
        }
        self._asked_for &= self._functions.keys()
        self._registry.define(removed | {each.name: each for each in self._functions.values()})

    def _function(self, path: Path, revision: str) -> Function:
        # In place, since a script may need what lies beside it.
        near = [each for each in (path, path.resolve()) if not each.is_relative_to(self._folder)]
        shown = tuple(dict.fromkeys(str(each) for each in (self._folder, *near) if each.exists()))
        name = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
        # An environment goes on showing a lone file as it was, even after it has been replaced.
        environment = Environment(f"exec-{revision}" if near else "exec", shown=shown)
        return Function(
            f"exec/{name}",
            revision,
            Command((str(path),), prestart=True, reports=True),
            environment,
            memory=self._settings.function_memory,
            timeout=NO_TIMEOUT,
            scaling=replace(UNBOUNDED_WAIT, idle_timeout=self._settings.pod_ttl),
        )


def _revision_of(path: Path) -> str | None:
    """A binary's revision. An edit changes it, since a process started ahead has the old code."""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            marks = (found.st_ino, found.st_mode, found.st_size, found.st_ctime_ns)
            return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]
    return None
