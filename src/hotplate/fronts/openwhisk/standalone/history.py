"""Keeps the records of activations in the embedded store."""

import logging
import sqlite3
from collections.abc import AsyncIterator, Mapping

import msgspec

from hotplate.aio.batching import BatchWriter
from hotplate.fronts.openwhisk.backlog import RecordBacklog
from hotplate.fronts.openwhisk.message import decode_fields
from hotplate.fronts.openwhisk.records import ActivationRecord, action_of
from hotplate.fronts.openwhisk.standalone import rest
from hotplate.model.budget import Claim
from hotplate.store.openwhisk import ActivationRow, WhiskStore

log = logging.getLogger(__name__)

_STATUSES = ("success", "application error", "action developer error", "whisk internal error")
_SUMMARY = ("namespace", "name", "version", "publish", "annotations", "activationId")
_ID_LENGTH = 32
_NOT_A_TIME = "Parameter is not a valid value for epoch seconds: {}"
_NOT_A_NAME = "Parameter may be a 'simple' name or 'package-name/simple' name: {}"
_TIMES = ("start", "end", "duration", "cause")


class History:
    def __init__(self, store: WhiskStore, backlog: RecordBacklog) -> None:
        self._store, self._backlog = store, backlog
        self._pending: list[ActivationRow] = []
        self._writer = BatchWriter("write activations", self._write)

    def add(self, record: ActivationRecord) -> None:
        name = action_of(record).partition("/")[2]
        body = msgspec.json.encode(public(record))
        self._pending.append(ActivationRow(record["activationId"], name, record["start"], body))
        self._backlog.in_memory.charge(owner_of(name), len(body))
        self._writer.wake()

    async def flush(self) -> None:
        await self._writer.flush()

    async def one(self, activation_id: str, claim: Claim) -> ActivationRecord:
        """A record, with its fields left encoded. Raises `CallError` if the claim has no room."""
        if len(activation_id) != _ID_LENGTH:
            text = f"Activation id length is {len(activation_id)} but must be {_ID_LENGTH}."
            raise rest.RestError(400, text)
        await self.flush()
        claim.need(await self._store.activation_size(activation_id))
        if (body := await self._store.activation(activation_id)) is None:
            raise rest.RestError(404, rest.NOT_FOUND)
        return decode_fields(body)

    async def count(self, query: Mapping[str, str]) -> int:
        if rest.is_set(query, "docs"):
            raise rest.RestError(400, "The parameter 'docs' is not permitted with 'count'.")
        await self.flush()
        return await self._store.count_activations(*_filter_of(query))

    async def listed(self, query: Mapping[str, str], claim: Claim) -> AsyncIterator[bytes]:
        """Lists records, reading each when it is asked for. The claim gets room for the largest."""
        await self.flush()
        is_whole = rest.is_set(query, "docs")
        found = await self._store.activation_sizes(
            *_filter_of(query), rest.page(query, "activations")
        )
        claim.need(max((size for _, size in found), default=0))

        async def pieces() -> AsyncIterator[bytes]:
            for activation_id, _ in found:
                if body := await self._store.activation(activation_id):
                    yield body if is_whole else _summary(body)

        return pieces()

    async def _write(self) -> None:
        batch, self._pending = self._pending, []
        try:
            await self._store.add_activations(batch)
        except sqlite3.Error as error:
            log.error("%d activations were not stored: %s", len(batch), error)
        except Exception:
            log.exception("%d activations were not stored", len(batch))
        for each in batch:
            self._backlog.in_memory.release(owner_of(each.name), len(each.body))
        self._backlog.changed()


def owner_of(name: str) -> str:
    """What an action, named with its package, is called in a budget."""
    return f"{rest.NAMESPACE}/{name}"


def public(record: ActivationRecord) -> ActivationRecord:
    response = dict(record["response"])
    code = response.pop("statusCode")
    kept = {key: value for key, value in record.items() if key not in ("entityType", "updated")}
    return kept | {"response": {"status": _STATUSES[code], "success": code == 0, **response}}


def _filter_of(query: Mapping[str, str]) -> tuple[str | None, tuple[int, int]]:
    since, upto = (rest.number(query, each, 0, _NOT_A_TIME) for each in ("since", "upto"))
    name = query.get("name", "").lstrip("/").removeprefix("_/").removeprefix(f"{rest.NAMESPACE}/")
    if name and not rest.is_action_name(name.split("/")):
        raise rest.malformed("name", _NOT_A_NAME.format(name))
    return name or None, (since, upto or 2**53)


def _summary(body: bytes) -> bytes:
    record = decode_fields(body)
    kept = {key: record[key] for key in (*_SUMMARY, *_TIMES) if key in record}
    status = msgspec.json.decode(decode_fields(record["response"])["status"])
    return msgspec.json.encode(kept | {"statusCode": _STATUSES.index(status)})
