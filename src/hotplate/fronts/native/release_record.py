"""What this server tells later ones of its functions, for `release_gate.py`."""

import contextlib
import hashlib
import sys
from collections.abc import Collection

from hotplate import __version__
from hotplate.aio.pacing import in_steps
from hotplate.fronts.native.served import ServedFunctions
from hotplate.model.function import Auth, Function, Handler
from hotplate.model.release_history import History, Record, Served
from hotplate.settings import RunSettings


class Recorder:
    def __init__(self, settings: RunSettings, served: ServedFunctions) -> None:
        self._served, self._server = served, describe_server(settings)
        self._last: Record = {}

    def setup(self, spec: Function) -> str:
        """A hash of what decides whether a function loads, and is no part of its revision."""
        return _digest(self._server, spec.scaling)

    async def record(
        self, history: History, loading: Collection[str], tried: Collection[str]
    ) -> Record:
        """`tried` are the functions that the gate has loaded, has failed to, or is `loading`."""
        served, record = self._served, {}
        status, specs = served.engine.status, served.as_read
        earlier = History([self._last, *history.records])
        async for function in in_steps(served.engine.functions()):
            name, revision = function.name, function.revision
            if not ((wanted := served.registry.wanted(name)) and name in specs):
                continue
            warm, setup = len(status.instances(name)), self.setup(specs[name])
            is_suspect = name in loading and history.was_broken(name, revision, setup)
            works = bool(warm) or not (is_suspect or status.failure(name))
            is_proven = bool(warm) or (works and name in tried and name not in loading)
            record[name] = Served(
                revision,
                wanted.revision,
                specs[name].revision,
                works=works,
                needs_key=function.auth is not Auth.NONE,
                warm=warm,
                has_loaded=is_proven or earlier.has_loaded(name, revision, setup),
                setup=setup,
                file=self._discovered_file(specs[name]),
            )
        self._last = record
        return record

    def _discovered_file(self, spec: Function) -> str:
        is_discovered = self._served.discovered_in and spec.name not in self._served.deployed
        return spec.entry.file if is_discovered and isinstance(spec.entry, Handler) else ""


def describe_server(settings: RunSettings) -> str:
    """A hash of the settings that can keep a function from loading. Replicas have the same."""
    pod_template = b""
    with contextlib.suppress(OSError):  # which the backend reports
        pod_template = settings.pod_template.read_bytes() if settings.pod_template else b""
    return _digest(
        (__version__, sys.version_info[:3], settings.backend, settings.require_isolation),
        (settings.memory_budget, settings.python_image, settings.node_image),
        (settings.registry_ca, settings.insecure_registry),
        (settings.docker_runtime, settings.docker_reach, settings.agent_image, pod_template),
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
