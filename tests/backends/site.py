"""A site is what the shared suites need to know of a backend: how to make it, and look under it."""

import contextlib
import itertools
import os

import psutil

from hotplate.artifacts.snapshots import Snapshots
from hotplate.artifacts.source import Source, list_files
from hotplate.backends.process.backend import ProcessBackend
from hotplate.backends.process.cgroups import own_cgroups
from hotplate.model.function import Environment, Function, Handler, Scaling
from hotplate.model.limits import Limits
from tests.support.files import write_files
from tests.support.server import is_running

_OF_THE_FUNCTION = ("memory", "timeout", "env", "secrets", "defect", "environment")


class Site:
    stride = 4
    """Sweeps take fewer steps where each start is slow."""
    environment = Environment("python", pool_size=1)

    def __init__(self, folder):
        self.folder = folder
        self._revisions = itertools.count(1)

    def function(self, code, name="f", **settings):
        source = Source(write_files(self.folder / "source", {"f.py": code}))
        own = {key: settings.pop(key) for key in _OF_THE_FUNCTION if key in settings}
        return Function(
            name,
            str(next(self._revisions)),
            Handler("f.py"),
            code=Snapshots(self.folder / "snapshots").take(list_files(source, [], Limits())),
            scaling=Scaling(**settings),
            **{"environment": self.environment} | own,
        )


class ProcessSite(Site):
    stride = 1
    environment = Environment("python")

    def __init__(self, folder):
        super().__init__(folder)
        self._others = set(psutil.Process().children(recursive=True))

    def backend(self):
        return ProcessBackend(self.folder / "sandboxes")

    def kill(self, sandbox):
        self.process(sandbox).kill()

    def _processes(self):
        children = set(psutil.Process().children(recursive=True)) - self._others
        return list(filter(is_running, children))

    def leftovers(self):
        cgroups = [
            path
            for place in own_cgroups().values()
            for path in place.path.glob(f"hotplate-{os.getpid()}-*/**/")
        ]
        return [*self._processes(), *cgroups, *self.folder.glob("sandboxes/**/slots/*")]

    def runs(self, argument):
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                if argument in process.cmdline():
                    return True
        return False

    def process(self, sandbox):
        return psutil.Process(int(sandbox.location.removeprefix("pid ")))

    def is_paused(self, instance):
        return self.process(instance).status() == psutil.STATUS_STOPPED
