"""The routes of the controller's REST interface that hotplate has."""

import asyncio
import sqlite3
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web

from hotplate import __version__
from hotplate.fronts.openwhisk.http import has_login
from hotplate.fronts.openwhisk.invoker import Activation
from hotplate.fronts.openwhisk.responses import Status
from hotplate.fronts.openwhisk.standalone import rest, web_actions
from hotplate.fronts.openwhisk.standalone.history import History, public
from hotplate.fronts.openwhisk.standalone.library import Entry, Library, Update
from hotplate.fronts.openwhisk.standalone.rest import NAMESPACE, NOT_FOUND, Refusal, reply
from hotplate.model.errors import CallError
from hotplate.model.limits import Limits
from hotplate.model.units import MIB
from hotplate.web.bodies import Buffers
from hotplate.web.problems import STATUSES

_LONGEST_WAIT = 60_000
_HTTP_STATUSES = (200, 502, 502, 500)
_LISTED = ("namespace", "name", "version", "publish", "updated", "annotations", "limits")
_ID = "x-openwhisk-activation-id"


class Controller:
    def __init__(
        self, library: Library, history: History, key: str, limits: Limits, payload_limit: int
    ) -> None:
        self._library, self._history, self._key = library, history, key
        self._for_code = Buffers(replace(limits, request_size=52 * MIB))
        self._for_calls = Buffers(replace(limits, request_size=payload_limit))

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        raw = request.rel_url.raw_path
        try:
            match [unquote(each) for each in raw.split("/")[1:]]:
                case ["api", "v1"] | ["api", "v1", ""]:
                    return reply(
                        {"api_version": "1.0.0", "build": "hotplate", "buildno": __version__}
                    )
                case ["api", "v1", "web", namespace, package, name, *_]:
                    path = "".join(f"/{each}" for each in raw.split("/")[7:])
                    return await self._web(request, [namespace, package, name], path)
                case ["api", "v1", "namespaces", *parts]:
                    return await self._authenticated(request, parts)
            raise rest.unsupported("That route is")
        except Refusal as refusal:
            return refusal.response()
        except CallError as error:
            response = Refusal(STATUSES[error.reason], error.message).response()
            response.force_close()
            return response
        except sqlite3.Error as error:
            return Refusal(503, f"The store has failed: {error}").response()

    async def _authenticated(self, request: web.BaseRequest, parts: list[str]) -> web.Response:
        if not has_login(request, self._key):
            raise Refusal(401, rest.UNAUTHORIZED)
        if parts and parts[0] not in ("_", NAMESPACE, ""):
            raise Refusal(
                403, f"The supplied authentication is not authorized to access '{parts[0]}'."
            )
        match request.method, parts[1:]:
            case "GET", []:
                return reply([NAMESPACE])
            case "GET", ["actions"] | ["actions", ""]:
                return self._list(request, "")
            case "GET", ["actions", package, ""]:
                return self._list(request, f"{package}/")
            case _, ["actions", *name] if name:
                return await self._action(request, rest.action_name(name))
            case "GET", ["activations", *more]:
                return reply(await self._activations(request, list(filter(None, more))))
            case _, [collection, *_] if collection not in ("actions", "activations"):
                raise rest.unsupported(f"The collection '{collection}' is")
        raise Refusal(405, "HTTP method not allowed.")

    def _list(self, request: web.BaseRequest, package: str) -> web.Response:
        entries, (limit, skip) = self._library.listed(package), rest.page(request.query)
        if rest.is_set(request.query, "count"):
            return reply({"actions": len(entries)})
        shown = (each.public for each in entries[skip : skip + limit])
        return reply(
            [
                {k: each[k] for k in _LISTED} | {"exec": {"binary": each["exec"]["binary"]}}
                for each in shown
            ]
        )

    async def _action(self, request: web.BaseRequest, name: str) -> web.Response:
        library, query = self._library, request.query
        match request.method:
            case "GET" if rest.is_set(query, "code", usually=True):
                return reply(await library.whole(name))
            case "GET":
                return reply(library.entry(name).public)
            case "PUT":
                update = rest.decoded(await _body(request, self._for_code), Update)
                writing = library.put(name, update, overwrite=rest.is_set(query, "overwrite"))
                return reply(await asyncio.shield(writing))
            case "DELETE":
                return reply(await asyncio.shield(library.delete(name)))
            case "POST":
                return await self._invoke(request, library.entry(name))
        raise Refusal(405, "HTTP method not allowed.")

    async def _invoke(self, request: web.BaseRequest, entry: Entry) -> web.Response:
        query = request.query
        parameters = (
            rest.decoded(await _body(request, self._for_calls), dict[str, Any] | None) or {}
        )
        if entry.immutable & parameters.keys():
            raise Refusal(400, rest.RESERVED)
        is_bare = rest.is_set(query, "result")
        wait = rest.number(query, "timeout", _LONGEST_WAIT, _LONGEST_WAIT) / 1000
        activation = await self._run(
            entry, parameters, wait if rest.is_set(query, "blocking") else 0
        )
        headers = {_ID: activation.message.activation_id}
        if not activation.is_finished:
            return reply({"activationId": activation.message.activation_id}, 202, headers)
        record = public(activation.record)
        result = record["response"]["result"]
        is_bare |= bytes(result).lstrip().startswith(b"[")
        return reply(result if is_bare else record, _HTTP_STATUSES[activation.status], headers)

    async def _activations(self, request: web.BaseRequest, parts: list[str]) -> object:
        match parts:
            case []:
                return await self._history.listed(request.query)
            case [activation_id]:
                return await self._history.one(activation_id)
            case [activation_id, "logs"]:
                return {"logs": (await self._history.one(activation_id))["logs"]}
            case [activation_id, "result"]:
                return (await self._history.one(activation_id))["response"]
        raise Refusal(404, NOT_FOUND)

    async def _web(self, request: web.BaseRequest, names: list[str], path: str) -> web.Response:
        namespace, package, name = names
        stem, _, extension = name.rpartition(".")
        name, extension = (
            (stem, extension) if extension in web_actions.EXTENSIONS else (name, "http")
        )
        entry = self._library.entry(rest.action_name([package, name]))
        if namespace != NAMESPACE or entry.annotation("web-export") is not True:
            raise Refusal(404, NOT_FOUND)
        has_own_cors = entry.annotation("web-custom-options") is True
        cors = {} if has_own_cors else web_actions.cors_headers(request)
        if request.method == "OPTIONS" and not has_own_cors:
            return web.Response(headers=cors)
        try:
            response = await self._answer(request, entry, path, extension)
        except Refusal as refusal:
            response = refusal.response()
        for header, value in cors.items():
            response.headers.setdefault(header, value)
        return response

    async def _answer(
        self, request: web.BaseRequest, entry: Entry, path: str, extension: str
    ) -> web.Response:
        is_user = has_login(request, self._key)
        if not web_actions.admits(request, entry, is_user=is_user):
            raise Refusal(401, rest.UNAUTHORIZED)
        body = await _body(request, self._for_calls)
        parameters = web_actions.parameters_of(request, body, entry, path)
        parameters |= {"__ow_user": NAMESPACE} if is_user else {}
        activation = await self._run(entry, parameters, _LONGEST_WAIT / 1000)
        if not activation.is_finished:
            response = Refusal(202, "Response not yet ready.").response()
        elif activation.status > Status.APPLICATION_ERROR:
            response = Refusal(400, web_actions.FAILED).response()
        else:
            result = msgspec.json.decode(activation.record["response"]["result"])
            response = web_actions.response_to(
                result["error"] if activation.status else result, extension
            )
        response.headers[_ID] = activation.message.activation_id
        return response

    async def _run(self, entry: Entry, parameters: dict[str, Any], wait: float) -> Activation:
        activation, running = self._history.begin(entry, parameters)
        if wait:
            await asyncio.wait([running], timeout=wait)
        return activation


async def _body(request: web.BaseRequest, buffers: Buffers) -> bytes:
    body = await buffers.read(request)
    buffers.release(body)
    return body
