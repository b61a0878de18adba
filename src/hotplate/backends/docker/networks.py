"""The bridges that sandboxes are on. All servers share them: a daemon has room for about thirty."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any

from hotplate.backends.docker.api import DockerApi, DockerError
from hotplate.model.backoff import Backoff

Network = dict[str, Any]

_LABEL = "hotplate.network"
_NO_ICC = {"com.docker.network.bridge.enable_icc": "false"}
# The daemon answers with the same status as for any other failure, which must not cost isolation.
_NO_BRIDGE_FILTER = "cannot restrict inter-container communication"
_BACKOFF = Backoff(1.0, 1.0, jitter=1.0)


def separates(network: Network) -> bool:
    """Whether the daemon has agreed to keep the network's containers from reaching each other."""
    return _NO_ICC.items() <= (network["Options"] or {}).items()


async def find_network(api: DockerApi, *, internal: bool) -> Network:
    """Finds or makes a network, which `separates` if the daemon can do that."""
    kind = "hotplate-offline" if internal else "hotplate"
    try:
        # Podman takes the option, and drops it.
        return await _find(api, kind, internal, {} if api.is_podman else _NO_ICC)
    except DockerError as error:
        if _NO_BRIDGE_FILTER not in error.message:
            raise
    # Under a label of its own, so that it is passed over once the daemon has br_netfilter.
    return await _find(api, f"{kind}-unfiltered", internal, {})


@contextlib.asynccontextmanager
async def leaving_no_network(api: DockerApi) -> AsyncIterator[None]:
    """Removes the networks that are made within, unless a server has begun to use them."""

    async def listed() -> set[str]:
        return {
            each["Id"] for each in await api.call("GET", "networks", filters={"label": [_LABEL]})
        }

    before = await listed()
    try:
        yield
    finally:
        for network in await listed() - before:
            with contextlib.suppress(DockerError):
                await api.call("DELETE", f"networks/{network}")


async def _find(api: DockerApi, kind: str, internal: bool, options: dict[str, str]) -> Network:
    label = f"{_LABEL}={kind}"
    filters = {"label": [label]}
    while not (found := await api.call("GET", "networks", filters=filters)):
        wanted = {
            # Two servers may both make one. Under one name, the daemon would then use neither.
            "Name": f"{kind}-{secrets.token_hex(3)}",
            "Driver": "bridge",
            "Internal": internal,
            "Options": options,
            "Labels": {_LABEL: kind},
        }
        made = await api.call("POST", "networks/create", wanted)
        if len(found := await api.call("GET", "networks", filters=filters)) == 1:
            break
        # Another server has made one too. Both may give way, and one is then first next time.
        with contextlib.suppress(DockerError):
            await api.call("DELETE", f"networks/{made['Id']}")
        await asyncio.sleep(_BACKOFF.delay(1))
    for network in sorted(found, key=lambda each: each["Id"]):
        if (separates(network) or not options) and network["Internal"] == internal:
            return dict(network)
    raise DockerError(409, f"a Docker network with the label {label} is not ours; remove it")
