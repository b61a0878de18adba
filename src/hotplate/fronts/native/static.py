"""Answers requests for the files that `static` names, with no sandbox."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from hotplate.aio.single_flight import SingleFlight
from hotplate.model.function import Code, Function
from hotplate.model.invocation import Invocation
from hotplate.model.web import StaticFolder
from hotplate.web import static_files
from hotplate.web.proxying import wants_websocket
from hotplate.web.responses import header_pairs, respond
from hotplate.web.static_files import Listing, StaticFile

log = logging.getLogger(__name__)

_STEP = 64 * 1024
_CACHING = "Cache-Control: no-cache\r\nVary: Accept-Encoding\r\n"

_Key = tuple[int, str, tuple[StaticFolder, ...]]


class StaticFiles:
    def __init__(self, serving: Callable[[], list[Function]]) -> None:
        self._serving = serving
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
        self, request: web.BaseRequest, invocation: Invocation, function: Function, lines: str
    ) -> Awaitable[web.StreamResponse] | None:
        """Sends the file, if the request is for one. The function has to be listed."""
        if request.method not in ("GET", "HEAD") or wants_websocket(request):
            return None
        _, listing = self._listings.done[_key(function)]
        accepted = request.headers.get("Accept-Encoding", "")
        file = static_files.find_file(listing, invocation.path, accepted)
        return _send(request, file, lines) if file else None


def _key(function: Function) -> _Key:
    # The revision covers the mounts, but a build that is run again may leave other files under it.
    return id(function.code), function.revision, function.web.static


async def _send(request: web.BaseRequest, file: StaticFile, lines: str) -> web.StreamResponse:
    url, lines = request.rel_url, f"{lines}Hotplate-Static: true\r\n"
    if file.is_index and not url.raw_path.endswith("/"):
        # The page's relative links need the slash. A relative address suits any proxy's prefix.
        query = f"?{url.raw_query_string}" if url.raw_query_string else ""
        return respond(request, 307, f"{lines}Location: ./{url.raw_name}/{query}\r\n", b"")
    lines += f"{_CACHING}ETag: {file.etag}\r\n"
    if status := static_files.conditional_status(file.etag, request.headers):
        return respond(request, status, lines, b"")
    lines += f"Content-Type: {file.content_type}\r\n"
    if file.encoding:
        lines += f"Content-Encoding: {file.encoding}\r\n"
    wanted = static_files.wanted_range(file.etag, request.headers)
    response = _FileResponse(file.path, _STEP, headers=header_pairs(lines))
    # Sent here, so that the connection counts towards the function's share until the end.
    with contextlib.suppress(ConnectionError):
        await response.prepare(request.clone(headers={"Range": wanted} if wanted else {}))
    return response


class _FileResponse(web.FileResponse):
    """Without the validators that aiohttp makes of a file's time, and sent only once."""

    etag = last_modified = None  # type: ignore[override]

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        return None if self.prepared else await super().prepare(request)
