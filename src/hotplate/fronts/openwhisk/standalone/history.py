"""Starts activations, and keeps their records in the embedded store."""

import asyncio
import logging
import secrets
import sqlite3
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from hotplate.engine.tasks import Tasks
from hotplate.fronts.openwhisk.invoker import Activation, Invoker
from hotplate.fronts.openwhisk.message import ActionName, Message, Namespace, User
from hotplate.fronts.openwhisk.records import Record
from hotplate.fronts.openwhisk.standalone import rest
from hotplate.fronts.openwhisk.standalone.library import Entry
from hotplate.store import documents

log = logging.getLogger(__name__)

_STATUSES = ("success", "application error", "action developer error", "whisk internal error")
_SUMMARY = ("namespace", "name", "version", "publish", "annotations", "activationId")
_TIMES = ("start", "end", "duration", "cause")
_MOST_RUNNING = 10_000


class History:
    invoker: Invoker

    def __init__(self, store: documents.Documents, key: str) -> None:
        self.activations = Tasks()
        self._store, self._key = store, key
        self._unwritten: list[documents.Activation] = []
        self._writer: asyncio.Task[None] | None = None

    def begin(
        self, entry: Entry, parameters: Mapping[str, Any]
    ) -> tuple[Activation, asyncio.Task[None]]:
        """`parameters` go over the action's own. Raises `Refusal`."""
        if len(self.activations) >= _MOST_RUNNING:
            raise rest.Refusal(429, "Too many concurrent requests in flight.")
        action = entry.public
        bound = {each["key"]: each["value"] for each in action["parameters"]}
        message = Message(
            transid=[secrets.token_hex(16), int(time.time() * 1000)],
            action=ActionName(action["namespace"], action["name"], action["version"]),
            user=User(Namespace(rest.NAMESPACE), rest.NAMESPACE, {"api_key": self._key}),
            activation_id=secrets.token_hex(16),
            revision=entry.revision,
            content=msgspec.Raw(msgspec.json.encode(bound | dict(parameters))),
            init_args=[each["key"] for each in action["parameters"] if each.get("init")],
        )
        activation = Activation(message, {"invokedVia": "standalone"})
        return activation, self.activations.spawn(self.invoker.activate(activation), "activation")

    def add(self, record: Record) -> None:
        path = next(each["value"] for each in record["annotations"] if each["key"] == "path")
        body = msgspec.json.encode(public(record))
        stored = documents.Activation(
            record["activationId"], path.partition("/")[2], record["start"], body
        )
        self._unwritten.append(stored)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write(), name="write activations")

    async def flush(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer])

    async def one(self, activation_id: str) -> Record:
        await self.flush()
        if (body := await self._store.activation(activation_id)) is None:
            raise rest.Refusal(404, rest.NOT_FOUND)
        return msgspec.json.decode(body, type=Record)

    async def listed(self, query: Mapping[str, str]) -> object:
        await self.flush()
        period = rest.number(query, "since", 0), rest.number(query, "upto", 0) or 2**53
        name = (
            query.get("name", "").lstrip("/").removeprefix("_/").removeprefix(f"{rest.NAMESPACE}/")
        )
        page = None if rest.is_set(query, "count") else rest.page(query)
        found = await self._store.activations(name or None, period, page)
        if isinstance(found, int):
            return {"activations": found}
        if rest.is_set(query, "docs"):
            return list(map(msgspec.Raw, found))
        return [_summary(msgspec.json.decode(each)) for each in found]

    async def _write(self) -> None:
        while self._unwritten:
            batch, self._unwritten = self._unwritten, []
            try:
                await self._store.add_activations(batch)
            except sqlite3.Error as error:
                log.error("%d activations were not stored: %s", len(batch), error)


def public(record: Record) -> Record:
    response = dict(record["response"])
    code = response.pop("statusCode")
    kept = {key: value for key, value in record.items() if key not in ("entityType", "updated")}
    return kept | {"response": {"status": _STATUSES[code], "success": code == 0, **response}}


def _summary(record: Record) -> Record:
    kept = {key: record[key] for key in (*_SUMMARY, *_TIMES) if key in record}
    return kept | {"statusCode": _STATUSES.index(record["response"]["status"])}
