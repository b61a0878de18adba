"""Chooses how a function's sandboxes get their network, from what works on this machine."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

from hotplate.aio.single_flight import SingleFlight
from hotplate.backends.egress import cannot_enforce
from hotplate.backends.process.machine import kernel_version
from hotplate.backends.process.tools import Tools
from hotplate.model.errors import CallError, Reason
from hotplate.model.facility import Facility
from hotplate.model.function import Environment, Function, Template, WebServer
from hotplate.model.network import Network, allowed

Trial = Callable[[Template, str | None], Awaitable[None]]
"""Starts and stops a sandbox, with a network tool if one is given. Raises `CallError`."""

_TRIAL = Template(Environment("probe"), Network.NONE)
_GUARD_SINCE = (5, 14)
"""From then on, a socket tells which network it is in."""


class NetworkChoice:
    def __init__(self, tools: Tools, trial: Trial) -> None:
        self.has_namespaces = False
        self._tools, self._trial = tools, trial
        self._found: SingleFlight[str, str] = SingleFlight()

    async def fit(self, function: Function) -> tuple[Function, str]:
        """The function as it can run here, and a warning if it listens on the host's network."""
        access, entry = function.network, function.entry
        if function.defect:
            return function, ""
        if allowed(access) is not None:
            if lack := await self._guard_lacks():
                message = f"{cannot_enforce(access, lack)}; see `hotplate doctor`"
                return function.with_defect(Reason.START_FAILED, message), ""
            return function, ""
        if not isinstance(entry, WebServer):
            return function, ""
        if access is Network.NONE:
            if self.has_namespaces:
                return function, ""
            message = "a port with `network: none` needs namespaces; see `hotplate doctor`"
            return function.with_defect(Reason.START_FAILED, message), ""
        if entry.port and await self.tool():
            return function, ""
        if not (lack := await self._guard_lacks()):
            return replace(function, hides_ports=True), ""
        warning = (
            f"{function.name} listens on the host's network, where it can be reached past hotplate "
            f"and any API key, as {lack}. Have it listen on 127.0.0.1, or see `hotplate doctor`"
        )
        if not entry.port:
            return function, warning
        scaling = function.scaling
        one = replace(scaling, max_instances=1, min_instances=min(scaling.min_instances, 1))
        limit = "With its fixed port it runs as one instance; `port: auto` has no such limit"
        return replace(function, scaling=one), f"{warning}. {limit}"

    async def tool(self) -> str | None:
        """pasta or slirp4netns, if one works. Each needs /dev/net/tun, among other things."""
        return await self._found.get("tool", self._try_tools) or None

    async def facilities(self) -> list[Facility]:
        lack, tool = await self._guard_lacks(), await self.tool()
        works = "`network: public` and `allow` hold, and web servers' ports are private"
        fails = (
            f"{lack}; functions with `network: public` or `allow` do not start, and web servers "
            "listen on the host's network"
        )
        remedy = "use Linux 5.14 or later with user namespaces, or --backend docker"
        by = tool or ("" if lack else "by the network guard")
        no_tool = "a server with a fixed port runs as one instance, on the host's network"
        get_tool = "with namespaces, install passt or slirp4netns and allow the use of /dev/net/tun"
        return [
            Facility("network guard", not lack, fails if lack else works, remedy),
            Facility("fixed ports", bool(by), by or no_tool, get_tool),
        ]

    async def close(self) -> None:
        await self._found.close()

    async def _guard_lacks(self) -> str:
        return await self._found.get("guard", self._try_guard)

    async def _try_guard(self) -> str:
        if not self.has_namespaces:
            return "namespaces cannot be used here"
        if kernel_version() < _GUARD_SINCE:
            return "this Linux is older than {}.{}".format(*_GUARD_SINCE)
        try:
            await self._trial(replace(_TRIAL, network=Network.OUTBOUND, hides_ports=True), None)
        except CallError as error:
            return error.detail.rpartition("\n")[2] or error.message
        return ""

    async def _try_tools(self) -> str:
        for tool in self._tools.network_tools() if self.has_namespaces else ():
            with contextlib.suppress(CallError):
                await self._trial(_TRIAL, tool)
                return tool
        return ""
