"""The admin API's endpoints for deploying."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Annotated, Any

import msgspec
from aiohttp import web

from hotplate.aio.tasks import within
from hotplate.fronts.native.deployed import Say
from hotplate.fronts.native.deployer import Deployer
from hotplate.fronts.native.ownership import DeployRequest
from hotplate.fronts.native.settings import NativeSettings
from hotplate.fronts.native.versions import before_deploy
from hotplate.model.budget import Budget
from hotplate.model.errors import CallError, Reason
from hotplate.model.units import MIB
from hotplate.project.origin import Origin
from hotplate.store.deploys import Version
from hotplate.store.failures import DatabaseError, with_remedy
from hotplate.web.bodies import stream_body
from hotplate.web.endpoints import Endpoints, json_body
from hotplate.web.rows import Rows, in_pages

_HEARTBEAT_INTERVAL = 10.0
"""Seconds between empty events, without which a proxy would take a quiet build for dead."""
_UNREAD_OUTPUT = 4 * MIB
_EVENT_OVERHEAD = 300
_DROPPED = "some output is left out here, as it was read too slowly; `hotplate logs` has it"


class _Files(msgspec.Struct):
    files: list[Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]]


@dataclass(frozen=True)
class DeployApi:
    deployer: Deployer
    settings: NativeSettings

    @property
    def endpoints(self) -> Endpoints:
        return {
            "GET deploys": self._list,
            "POST deploys": self._deploy,
            "POST deploys/{name}/rollback": self._roll_back,
            "POST rollback": self._roll_back_deploy,
            "POST functions/{name}/restart": self._restart,
            "DELETE deploys/{name}": self._delete,
            "POST uploads/known": self._known_files,
        }

    async def _list(self, request: web.BaseRequest) -> object:
        versions = await self.deployer.versions(request.query.get("function"))
        return Rows(in_pages(map(_describe, versions)))

    async def _deploy(self, request: web.BaseRequest) -> object:
        self.deployer.deployed.single_replica.need("deploys")
        await self.deployer.versions()  # so that a failing store is a 503, before the upload
        query, uploads = request.query, self.deployer.deployed.uploads
        limits = replace(self.settings.limits, request_size=self.settings.max_archive_size)
        pieces = stream_body(request, limits)
        try:
            with uploads.receiving() as received:
                async for piece in pieces:
                    await asyncio.to_thread(received.write, piece)
                await asyncio.to_thread(received.flush)
                deploy = partial(self._deploy_received, received, query)
                return await _stream_progress(request, deploy)
        except OSError as error:
            message = f"cannot keep the upload in {uploads.folder}: {with_remedy(error)}"
            raise CallError(Reason.NOT_STORED, message) from None

    async def _deploy_received(
        self, received: IO[bytes], query: Mapping[str, str], say: Say
    ) -> list[Version]:
        origin = Origin(query.get("repository", ""), query.get("folder", ""))
        may_replace = query.get("replace") == "true"
        request = DeployRequest(query.get("entry", ""), query.get("name"), origin, may_replace)
        return await self.deployer.deploy(received, request, say)

    async def _known_files(self, request: web.BaseRequest) -> object:
        self.deployer.deployed.single_replica.need("deploys")
        digests = (await json_body(request, _Files)).files
        try:
            return _Files(await self.deployer.deployed.known_files(digests))
        except OSError as error:
            message = f"cannot read {error.filename}: {with_remedy(error)}"
            raise CallError(Reason.NOT_STORED, message) from None

    async def _roll_back(self, request: web.BaseRequest, name: str) -> object:
        self.deployer.deployed.single_replica.need("deploys")
        await self.deployer.versions(name)
        to = request.query.get("to")
        return await _stream_progress(request, partial(self.deployer.roll_back, name, to))

    async def _roll_back_deploy(self, request: web.BaseRequest) -> object:
        self.deployer.deployed.single_replica.need("deploys")
        name = request.query.get("name") or None
        before_deploy(await self.deployer.versions(), name)
        return await _stream_progress(request, partial(self.deployer.roll_back_deploy, name))

    async def _restart(self, _: web.BaseRequest, name: str) -> object:
        self.deployer.deployed.single_replica.need("restarts")
        await self.deployer.restart(name)
        return {"function": name}

    async def _delete(self, _: web.BaseRequest, name: str) -> object:
        self.deployer.deployed.single_replica.need("deploys")
        timeout = self.settings.drain_timeout
        await self.deployer.delete(name)
        drained = await within(timeout, self.deployer.served.engine.until_retired(name))
        return {"function": name, "drained": drained}


async def _stream_progress(
    request: web.BaseRequest, change: Callable[[Say], Coroutine[Any, Any, list[Version]]]
) -> web.StreamResponse:
    """Makes a change, and sends a line of JSON for each piece of its output and for its end."""
    events: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    unread, is_dropping = Budget(_UNREAD_OUTPUT, "unread output"), False

    def report(text: str) -> None:
        nonlocal is_dropping
        fits = unread.take("", len(text) + _EVENT_OVERHEAD, part=unread.used)
        if fits:
            events.put_nowait({"output": text})
        elif not is_dropping:
            unread.charge("", len(_DROPPED) + _EVENT_OVERHEAD)
            events.put_nowait({"output": _DROPPED})
        is_dropping = not fits

    async def apply() -> None:
        try:
            events.put_nowait({"deployed": list(map(_describe, await change(report)))})
        except CallError as error:
            events.put_nowait(_failure(error))
        except DatabaseError as error:
            events.put_nowait(_failure(CallError(Reason.NOT_STORED, str(error))))
        except sqlite3.Error as error:
            events.put_nowait(_failure(CallError(Reason.NOT_STORED, f"cannot store it: {error}")))
        except OSError as error:
            message = f"cannot store it in {error.filename or 'uploads/'}: {with_remedy(error)}"
            events.put_nowait(_failure(CallError(Reason.NOT_STORED, message)))

    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    async with asyncio.TaskGroup() as group:
        work = group.create_task(apply(), name="deploy")
        try:
            await response.prepare(request)
            while not (work.done() and events.empty()):
                event: dict[str, Any] = {}
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_INTERVAL):
                        event = await events.get()
                if "output" in event:
                    unread.release("", len(event["output"]) + _EVENT_OVERHEAD)
                await response.write(msgspec.json.encode(event) + b"\n")
        except ConnectionError:
            work.cancel()
    return response


def _failure(error: CallError) -> dict[str, Any]:
    fields = {"fault": error.fault, "reason": error.reason, "detail": error.message}
    return {"error": fields | {"output": error.detail}}


def _describe(version: Version) -> dict[str, Any]:
    return {
        "function": version.function,
        "version": version.number,
        "revision": version.revision,
        "time": version.time,
        "current": version.is_current,
        "project": version.project.name,
    }
