"""The admin API's endpoint for backups."""

import asyncio
import contextlib
import json
import logging
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator

from aiohttp import web

from hotplate.aio.tasks import finish, within
from hotplate.model.errors import CallError, Reason
from hotplate.model.own_variables import without_own
from hotplate.model.units import KIB
from hotplate.settings import ServeSettings
from hotplate.store.state_folder import StateFolder
from hotplate.web.endpoints import Endpoints

log = logging.getLogger(__name__)

_HEADERS = {"Content-Type": "application/gzip", "Cache-Control": "no-store"}
_PIECE = 64 * KIB
_TIME_TO_CLEAR_UP = 10.0


class BackupApi:
    """A process of its own makes each backup, which keeps the server's locks and its loop free."""

    def __init__(self, state: StateFolder, settings: ServeSettings) -> None:
        self._state, self._settings = state, settings
        self._one_at_a_time = asyncio.Lock()

    @property
    def endpoints(self) -> Endpoints:
        return {"GET backup": self._back_up}

    async def _back_up(self, request: web.BaseRequest) -> object:
        if (built := request.query.get("built", "true")) not in ("true", "false"):
            raise CallError(Reason.BAD_REQUEST, "built must be true or false")
        if request.method == "HEAD":
            return web.Response(headers=_HEADERS)
        if self._one_at_a_time.locked():
            raise CallError(Reason.CONFLICT, "a backup is under way; try again when it has ended")
        response = web.StreamResponse(headers=_HEADERS)
        try:
            async with self._one_at_a_time, self._started(built == "true") as process:
                await self._relay(process, request, response)
        except (CallError, OSError) as error:
            log.error("a backup has failed: %s", str(error) or "it was not read in time")
            if not response.prepared:
                raise CallError(Reason.NOT_STORED, str(error)) from None
            if request.transport:  # or the part that was sent would look whole
                request.transport.abort()
        return response

    async def _relay(
        self, process: Process, request: web.BaseRequest, response: web.StreamResponse
    ) -> None:
        assert process.stdout
        while piece := await process.stdout.read(_PIECE):
            async with asyncio.timeout(self._settings.stall_timeout):
                await response.prepare(request)
                await response.write(piece)
        _, said = await process.communicate()
        if process.returncode:
            cause = said.decode(errors="replace").strip().rpartition("\n")[2]
            raise CallError(Reason.NOT_STORED, cause or "the process that made it was killed")

    @contextlib.asynccontextmanager
    async def _started(self, with_built: bool) -> AsyncIterator[Process]:
        # -P, since the current folder may be a project, whose modules must not be imported.
        command = sys.executable, "-P", "-m", __package__
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=without_own(os.environ)
        )
        try:
            assert process.stdin
            job = str(self._state.path), self._settings.database, with_built
            process.stdin.write(json.dumps(job).encode())
            process.stdin.close()
            yield process
        finally:
            if process.returncode is None:
                await finish(_stop(process))


async def _stop(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        if not await within(_TIME_TO_CLEAR_UP, process.communicate()):
            process.kill()
            await process.wait()
