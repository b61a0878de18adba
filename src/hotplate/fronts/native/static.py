"""Answers requests for the files that `static` names, with no sandbox."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from aiohttp import web

from hotplate.aio.single_flight import SingleFlight
from hotplate.model.function import Code, Function
from hotplate.model.invocation import Invocation
from hotplate.model.web import StaticFolder
from hotplate.web import static_files
from hotplate.web.file_replies import send_file
from hotplate.web.request import Request
from hotplate.web.static_files import Listing, StaticFile

log = logging.getLogger(__name__)

_CACHING = "Cache-Control: no-cache\r\nVary: Accept-Encoding\r\n"

_Key = tuple[int, str, tuple[StaticFolder, ...]]


class StaticFiles:
    def __init__(self, serving: Callable[[], list[Function]], stall_timeout: float) -> None:
        self._serving, self._stall_timeout = serving, stall_timeout
        self._listings: SingleFlight[_Key, tuple[Code | None, Listing]] = SingleFlight()
        """Each listing holds on to its code, so that no other takes the id in its key."""

    def is_listed(self, function: Function) -> bool:
        return _key(function) in self._listings.done

    async def list_files(self, function: Function) -> None:
        """Lists a function's files, and forgets those of functions that no longer serve."""

        async def read() -> tuple[Code | None, Listing]:
            for old in self._listings.done.keys() - set(map(_key, self._serving())):
                del self._listings.done[old]
            if (code := function.code) is None:
                return code, []
            mounted = [each.path for each in function.environment.mounts]
            arguments = code.path, function.web.static, mounted
            listing = await asyncio.to_thread(static_files.list_folders, *arguments)
            found = {"/".join(prefix) for prefix, _ in listing}
            for path in (each.path for each in function.web.static if each.prefix not in found):
                log.warning(
                    "%s: `static` names %s, but its code has no files there", function.name, path
                )
            return code, listing

        await self._listings.get(_key(function), read)

    def answer(
        self, request: Request, invocation: Invocation, function: Function, lines: str
    ) -> Awaitable[web.StreamResponse] | None:
        """Sends the file, if the request is for one. The function has to be listed."""
        if request.method not in ("GET", "HEAD") or request.wants_websocket:
            return None
        _, listing = self._listings.done[_key(function)]
        accepted = request.headers.get("Accept-Encoding", "")
        file = static_files.find_file(listing, invocation.path, accepted)
        return _send(request, file, lines, self._stall_timeout) if file else None


def _key(function: Function) -> _Key:
    # The revision covers the mounts, but a build that is run again may leave other files under it.
    return id(function.code), function.revision, function.web.static


async def _send(
    request: Request, file: StaticFile, lines: str, stall_timeout: float
) -> web.StreamResponse:
    lines += "Hotplate-Static: true\r\n"
    if file.is_index and not request.path.endswith("/"):
        # The page's relative links need the slash. A relative address suits any proxy's prefix.
        name, query = request.path.rpartition("/")[2], request.query and f"?{request.query}"
        return request.respond(307, f"{lines}Location: ./{name}/{query}\r\n", b"")
    lines += f"{_CACHING}ETag: {file.etag}\r\n"
    if status := static_files.conditional_status(file.etag, request.headers):
        return request.respond(status, lines, b"")
    lines += f"Content-Type: {file.content_type}\r\n"
    if file.encoding:
        lines += f"Content-Encoding: {file.encoding}\r\n"
    wanted = static_files.wanted_range(file.etag, request.headers)
    return await send_file(request, file.path, wanted, lines, stall_timeout)
