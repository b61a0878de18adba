"""The routes of the controller's REST interface that hotplate has."""

import asyncio
import contextlib
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web

from hotplate import __version__
from hotplate.fronts.openwhisk.http import has_login
from hotplate.fronts.openwhisk.invoker import Activation, Invoker
from hotplate.fronts.openwhisk.message import ActionName, Message, Namespace, User
from hotplate.fronts.openwhisk.responses import StatusCode
from hotplate.fronts.openwhisk.standalone import rest, web_actions
from hotplate.fronts.openwhisk.standalone.action_store import ActionStore, Entry, Update
from hotplate.fronts.openwhisk.standalone.history import History, owner_of, public
from hotplate.fronts.openwhisk.standalone.rest import NAMESPACE, NOT_FOUND, RestError, reply
from hotplate.model.admission import hold_reply
from hotplate.model.budget import Claim
from hotplate.model.errors import CallError
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.web.bodies import read_body
from hotplate.web.problems import STATUSES

LARGEST_UPDATE = 52 * MIB

_LONGEST_WAIT = 60_000
_MOST_RUNNING = 10_000
_LISTS = "a list of actions or activations"
_ALWAYS_EMPTY = ("packages", "triggers", "rules")
"""None of these can be made, but `wsk list` fails unless they can be listed."""
_NOT_A_WAIT = f"Timeout must be number of milliseconds up to {_LONGEST_WAIT}."
_HTTP_STATUSES = (200, 502, 502, 500)
_LISTED = ("namespace", "name", "version", "publish", "updated", "annotations", "limits")
_VERSIONS = {"api_version": "1.0.0", "build": "hotplate", "buildno": __version__}
_ID = "x-openwhisk-activation-id"


@dataclass(eq=False, repr=False)
class Controller:
    invoker: Invoker
    actions: ActionStore
    history: History
    key: str
    limits: Limits

    def __post_init__(self) -> None:
        self._update_limits = replace(self.limits, request_size=LARGEST_UPDATE)
        self._call_limits = replace(self.limits, request_size=self.invoker.settings.result_limit)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        raw = request.rel_url.raw_path
        try:
            match [unquote(each) for each in raw.split("/")[1:]]:
                case ["api", "v1"] | ["api", "v1", ""]:
                    return reply(_VERSIONS)
                case ["api", "v1", "web", namespace, package, name, *_]:
                    path = "".join(f"/{each}" for each in raw.split("/")[7:])
                    return await self._web(request, [namespace, package, name], path)
                case ["api", "v1", "namespaces", *parts]:
                    return await self._authenticated(request, parts)
            raise rest.unsupported("That route is")
        except RestError as refusal:
            return refusal.response()
        except CallError as error:
            response = RestError(STATUSES[error.reason], error.message).response()
            response.force_close()
            return response
        except sqlite3.Error as error:
            return RestError(503, f"The store has failed: {error}").response()

    async def _authenticated(
        self, request: web.BaseRequest, parts: list[str]
    ) -> web.StreamResponse:
        if not has_login(request, self.key):
            is_given = "Authorization" in request.headers
            raise RestError(401, rest.UNAUTHORIZED if is_given else rest.NO_LOGIN)
        if parts and parts[0] not in ("_", NAMESPACE, ""):
            wanted = "/".join(filter(None, [parts[0], *parts[2:]]))
            text = f"The supplied authentication is not authorized to access '{wanted}'."
            raise RestError(403, text)
        match request.method, parts[1:]:
            case "GET", []:
                return reply([NAMESPACE])
            case "GET", ["actions"] | ["actions", ""]:
                return await self._list(request, "")
            case "GET", ["actions", package, ""]:
                return await self._list(request, f"{package}/")
            case _, ["actions", *name] if name:
                full_name = rest.action_name(name)
                with Claim(self.invoker.bodies, owner_of(full_name)) as claim:
                    return await _send(request, await self._action(request, full_name, claim))
            case "GET", ["activations", *more]:
                with Claim(self.invoker.bodies, _LISTS) as claim:
                    return await self._activations(request, list(filter(None, more)), claim)
            case "GET", [collection] | [collection, ""] if collection in _ALWAYS_EMPTY:
                return reply({collection: 0} if rest.is_set(request.query, "count") else [])
            case _, [collection, *_] if collection not in ("actions", "activations"):
                raise rest.unsupported(f"The collection '{collection}' is")
        raise RestError(405, "HTTP method not allowed.")

    async def _list(self, request: web.BaseRequest, package: str) -> web.StreamResponse:
        entries, (limit, skip) = self.actions.listed(package), rest.page(request.query, "actions")
        if rest.is_set(request.query, "count"):
            return reply({"actions": len(entries)})
        with Claim(self.invoker.bodies, _LISTS) as claim:

            async def pieces() -> AsyncIterator[bytes]:
                for each in (entry.public for entry in entries[skip : skip + limit]):
                    binary = {"exec": {"binary": each["exec"]["binary"]}}
                    piece = msgspec.json.encode({k: each[k] for k in _LISTED} | binary)
                    claim.charge(len(piece) - claim.size)
                    yield piece

            claim.need(1)
            return await _send_list(request, pieces())

    async def _action(self, request: web.BaseRequest, name: str, claim: Claim) -> web.Response:
        actions, query = self.actions, request.query
        match request.method:
            case "GET" if rest.is_set(query, "code", usually=True):
                claim.need(actions.size_of(name))
                return reply(await actions.document(name))
            case "GET":
                response = reply(actions.entry(name).public)
                claim.need(response.content_length or 0)
                return response
            case "PUT":
                update = rest.decoded(await read_body(request, self._update_limits, claim), Update)
                claim.need(max(actions.size_of(name) - claim.size, 0))  # the reply has all of it
                writing = actions.put(name, update, overwrite=rest.is_set(query, "overwrite"))
                return reply(await asyncio.shield(writing))
            case "DELETE":
                claim.charge(actions.size_of(name))  # a busy action can still be deleted
                return reply(await asyncio.shield(actions.delete(name)))
            case "POST":
                return await self._invoke(request, actions.entry(name), claim)
        raise RestError(405, "HTTP method not allowed.")

    async def _invoke(self, request: web.BaseRequest, entry: Entry, claim: Claim) -> web.Response:
        query, body = request.query, await read_body(request, self._call_limits, claim)
        parameters, size = rest.decoded(body, dict[str, Any] | None) or {}, len(body)
        del body
        if entry.immutable & parameters.keys():
            raise RestError(400, rest.RESERVED)
        is_bare = rest.is_set(query, "result")
        wait = rest.number(query, "timeout", _LONGEST_WAIT, _NOT_A_WAIT)
        if not 0 < wait <= _LONGEST_WAIT:
            raise rest.malformed("timeout", _NOT_A_WAIT)
        is_blocking = rest.is_set(query, "blocking")
        activation = await self._run(entry, parameters, wait / 1000 if is_blocking else 0, claim)
        headers = {_ID: activation.message.activation_id}
        if activation.is_finished:
            record = public(activation.record)
            result = record["response"]["result"]
            is_bare |= bytes(result).lstrip().startswith(b"[")
            status = _HTTP_STATUSES[activation.status]
            response = reply(result if is_bare else record, status, headers)
            if hold_reply(claim, response.content_length or 0, size):
                return response
        return reply({"activationId": activation.message.activation_id}, 202, headers)

    async def _activations(
        self, request: web.BaseRequest, parts: list[str], claim: Claim
    ) -> web.StreamResponse:
        history = self.history
        match parts:
            case [] if rest.is_set(request.query, "count"):
                response = reply({"activations": await history.count(request.query)})
            case []:
                return await _send_list(request, await history.listed(request.query, claim))
            case [activation_id]:
                response = reply(await history.one(activation_id, claim))
            case [activation_id, "logs" | "result" as part]:
                record = await history.one(activation_id, claim)
                response = reply({"logs": record["logs"]} if part == "logs" else record["response"])
            case _:
                raise RestError(404, NOT_FOUND)
        return await _send(request, response)

    async def _web(self, request: web.BaseRequest, names: list[str], path: str) -> web.Response:
        namespace, package, name = names
        stem, _, extension = name.rpartition(".")
        if extension not in web_actions.EXTENSIONS:
            stem, extension = name, "http"
        entry = self.actions.entry(rest.action_name([package, stem]))
        if namespace != NAMESPACE or entry.annotation("web-export") is not True:
            raise RestError(404, NOT_FOUND)
        has_own_cors = entry.annotation("web-custom-options") is True
        cors = {} if has_own_cors else web_actions.cors_headers(request)
        if request.method == "OPTIONS" and not has_own_cors:
            return web.Response(headers=cors)
        with Claim(self.invoker.bodies, owner_of(entry.name)) as claim:
            try:
                response = await self._answer(request, entry, path, extension, claim)
            except RestError as refusal:
                response = refusal.response()
            for header, value in cors.items():
                response.headers.setdefault(header, value)
            return await _send(request, response)

    async def _answer(
        self, request: web.BaseRequest, entry: Entry, path: str, extension: str, claim: Claim
    ) -> web.Response:
        is_user = has_login(request, self.key)
        if not web_actions.admits(request, entry, is_user=is_user):
            raise RestError(401, rest.NOT_ADMITTED)
        body = await read_body(request, self._call_limits, claim)
        parameters, size = web_actions.parameters_of(request, body, entry, path), len(body)
        del body
        parameters |= {"__ow_user": NAMESPACE} if is_user else {}
        activation = await self._run(entry, parameters, _LONGEST_WAIT / 1000, claim)
        encoded = activation.record["response"]["result"] if activation.is_finished else None
        if encoded is None or not hold_reply(claim, len(encoded), size):
            response = RestError(202, "Response not yet ready.").response()
        elif activation.status > StatusCode.APPLICATION_ERROR:
            response = RestError(400, web_actions.FAILED).response()
        else:
            result = msgspec.json.decode(encoded)
            result = result["error"] if activation.status else result
            try:
                response = web_actions.response_to(result, extension)
            except RestError as refusal:
                response = refusal.response()
        response.headers[_ID] = activation.message.activation_id
        return response

    async def _run(
        self, entry: Entry, parameters: dict[str, Any], wait: float, claim: Claim
    ) -> Activation:
        """Starts an activation. It has its own copy and claim, so the caller's are emptied."""
        claim.release()
        if len(self.invoker.activations) >= _MOST_RUNNING:
            raise RestError(429, "Too many concurrent requests in flight.")
        action = entry.public
        bound = {each["key"]: each["value"] for each in action["parameters"]}
        message = Message(
            transid=[secrets.token_hex(16), int(time.time() * 1000)],
            action=ActionName(action["namespace"], action["name"], action["version"]),
            user=User(Namespace(NAMESPACE), NAMESPACE, {"api_key": self.key}),
            activation_id=secrets.token_hex(16),
            revision=entry.revision,
            content=msgspec.Raw(msgspec.json.encode(bound | parameters)),
            init_args=[each["key"] for each in action["parameters"] if each.get("init")],
        )
        activation = Activation(message, {"invokedVia": "standalone"})
        running = self.invoker.start(activation, len(message.content))
        parameters.clear()
        if wait:
            await asyncio.wait([running], timeout=wait)
        return activation


async def _send(request: web.BaseRequest, response: web.Response) -> web.Response:
    """Sends a response at once, so that its claim lasts until the caller has read it."""
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        await response.write_eof()
    return response


async def _send_list(request: web.BaseRequest, items: AsyncIterator[bytes]) -> web.StreamResponse:
    response, separator = web.StreamResponse(headers={"Content-Type": "application/json"}), b""
    try:
        await response.prepare(request)
        await response.write(b"[")
        async for item in items:
            await response.write(separator + item)
            separator = b","
        await response.write_eof(b"]")
    except (ConnectionError, sqlite3.Error):
        if request.transport:  # it is too late for a status, and the list must not look whole
            request.transport.abort()
    return response
