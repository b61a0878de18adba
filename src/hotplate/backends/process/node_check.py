"""Whether JavaScript functions would run here, which only starting a sandbox for one shows."""

import asyncio
from collections.abc import Awaitable, Callable

from hotplate.backends.process.shims import ask
from hotplate.backends.process.tools import Tools
from hotplate.engine.backend import Instance
from hotplate.model.errors import CallError, SetupError
from hotplate.model.facility import Facility
from hotplate.model.function import Environment, Network, Template
from hotplate.model.language import NODE

OLDEST_NODE = 20

_PROBE = Template(Environment("probe", runtime=NODE.name), Network.NONE)
_START_TIMEOUT = 60.0


async def check_node(
    tools: Tools, start: Callable[[str, Template], Awaitable[Instance]]
) -> Facility:
    """`start` is the backend's."""
    remedy = f"install Node.js {OLDEST_NODE} or later, with npm, and put it first on the PATH"
    try:
        node = tools.required_node()
        version = await asyncio.to_thread(ask, [node, "--version"], tools.variables)
        major = version.removeprefix("v").partition(".")[0]
        if not major.isdecimal() or int(major) < OLDEST_NODE:
            return Facility("Node.js", False, f"{node} is {version}, which is too old", remedy)
        async with asyncio.timeout(_START_TIMEOUT):
            await (await start("node-probe", _PROBE)).stop()
    except (CallError, SetupError, TimeoutError) as error:
        cause = str(error) or "its sandbox hangs"
        return Facility("Node.js", False, f"JavaScript functions cannot run: {cause}", remedy)
    return Facility("Node.js", True, f"{node}, {version}")
