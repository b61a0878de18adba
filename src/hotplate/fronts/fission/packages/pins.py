"""Which state of its Package a poolmgr function in a cluster runs.

Fission's fetcher reads the Package whenever a pod loads. So pods that are running keep their code
until the Function changes, and later ones get whatever the Package then holds.
"""

import time
from dataclasses import dataclass

from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.schema import Key

_OVERTAKES_BY = 10.0
"""The two kinds are watched apart, so a Function's change may arrive before its Package's."""


@dataclass(frozen=True, slots=True)
class _Pin:
    stamp: object
    package: schema.Package
    open_until: float
    """Until when a change of the Package counts as part of the Function's last change."""


class PackagePins:
    def __init__(self) -> None:
        self._pins: dict[Key, _Pin] = {}

    def held(
        self, function: schema.Function, latest: schema.Package | None
    ) -> schema.Package | None:
        """The earlier package that the function's running sandboxes are to keep, if any."""
        pin = self._pins.get(function.key)
        if pin is None or pin.stamp != _stamp(function) or pin.package == latest:
            return None
        if not latest or not (_names(function, latest) or time.monotonic() < pin.open_until):
            return pin.package
        if latest.spec != pin.package.spec:  # however long it takes to fetch
            self.forget(function.key)
        return None

    def note(self, function: schema.Function, package: schema.Package) -> None:
        """Notes the package that the function has been made from."""
        if function.spec.executor != schema.POOLMGR:
            # A Deployment's new pods would fetch an earlier archive, which Fission deletes.
            self.forget(function.key)
            return
        last, stamp, open_until = self._pins.get(function.key), _stamp(function), 0.0
        if last and last.package.spec == package.spec:
            has_changed = last.stamp != stamp
            open_until = time.monotonic() + _OVERTAKES_BY if has_changed else last.open_until
        self._pins[function.key] = _Pin(stamp, package, open_until)

    def forget(self, function: Key) -> None:
        self._pins.pop(function, None)


def _stamp(function: schema.Function) -> object:
    return function.metadata.uid, function.metadata.generation, function.spec.package.packageref


def _names(function: schema.Function, package: schema.Package) -> bool:
    """Whether the Function has been stamped for this very state of the Package."""
    version = package.metadata.resource_version
    return bool(version) and function.spec.package.packageref.resourceversion == version
