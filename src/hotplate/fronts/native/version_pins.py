"""Notes what each deployed version uses, so that a rollback gets the packages that it had."""

import logging
from collections.abc import Collection

from hotplate.aio.tasks import finish_in_thread
from hotplate.artifacts.pins import Pin
from hotplate.fronts.native.served import ServedFunctions
from hotplate.model.errors import CallError
from hotplate.store.deploys import Version

log = logging.getLogger(__name__)


async def pin_versions(served: ServedFunctions, versions: Collection[Version]) -> None:
    """Call it whenever `served.deployed` has come to be the current ones of `versions`."""
    if not (steps := served.steps) or not steps.built.pins:
        return
    current: list[Pin] = []
    try:
        for version in (each for each in versions if each.is_current):
            function = served.deployed.get(version.function)
            if function and (digests := await steps.digests(served.with_secrets(function))):
                current.append((version.function, version.upload.digest, digests))
        kept = {(each.function, each.upload.digest) for each in versions}
        new = await finish_in_thread(steps.built.pins.update, current, kept)
        if new and steps.shared:
            await steps.shared.pin(new, replace=True)
    except (CallError, OSError) as error:
        log.warning("a rollback may have to install its packages again: %s", error)
