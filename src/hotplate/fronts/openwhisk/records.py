"""The activation record, and the acknowledgements that carry it."""

import math
import time
from operator import itemgetter
from typing import Any

import msgspec

from hotplate.clients.openwhisk import Run, log_entry
from hotplate.fronts.openwhisk.actions import Action
from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.message import Message
from hotplate.fronts.openwhisk.responses import Response, StatusCode
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.model.units import MIB

ActivationRecord = dict[str, Any]

_FREE_OF_CHARGE = "fnsystem/builder"


def record_of(
    message: Message, action: Action | None, run: Run | None, response: Response, dialect: Dialect
) -> ActivationRecord:
    """An activation's record, without its logs. `run` is None if it never reached a sandbox."""
    start = end = int(time.time() * 1000)
    if run:
        began = run.run_began - (run.init_took or 0) if run.run_began else run.init_began
        start, end = int(began * 1000), int((run.ended or time.time()) * 1000)
    reply = {"statusCode": response.status, "result": response.result, "size": response.size}
    if not dialect.sizes_in_characters:
        reply["size"] = len(response.result)
    elif response.size is None:
        del reply["size"]
    annotations = _annotations(message, action, run, response, dialect)
    if dialect.billing_annotations:
        annotations = _for_billing(annotations, message, action, end - start)
    record = {
        "activationId": message.activation_id,
        "namespace": message.user.namespace.name,
        "subject": message.user.subject,
        "name": message.action.name,
        "version": (action.version if action else message.action.version) or "0.0.1",
        "publish": False,
        "start": start,
        "end": end,
        "duration": end - start,
        "logs": [],
        "annotations": [{"key": key, "value": value} for key, value in annotations.items()],
        "response": reply,
    }
    return record | {"cause": message.cause} if message.cause else record


def action_of(record: ActivationRecord) -> str:
    """The name of a record's action, with its namespace and package."""
    return str(next((e["value"] for e in record["annotations"] if e["key"] == "path"), ""))


def logs_of(run: Run, response: Response, dialect: Dialect) -> list[str]:
    texts, limit, notices = dialect.texts, run.log_policy.limit, []
    if limit is None:
        return []
    if run.logs_are_cut:
        notices.append(texts.logs_cut.format(limit))
    has_failed = response.status >= StatusCode.DEVELOPER_ERROR
    if has_failed and (dialect.always_warns_on_failure or not run.logs_are_whole):
        error = f"{response.error.removesuffix('.')}."
        notices.append(texts.logs_after_failure.format(error=error))
    elif not run.logs_are_whole:
        notices.append(texts.logs_missing)
    return run.logs + [log_entry("stderr", each) for each in notices]


def _annotations(
    message: Message, action: Action | None, run: Run | None, response: Response, dialect: Dialect
) -> dict[str, Any]:
    annotations: dict[str, Any] = {"causedBy": "sequence"} if message.cause else {}
    annotations |= {"path": str(message.action), "kind": action.kind if action else "unknown"}
    if action:
        annotations |= {"limits": action.limits, "timeout": response.timed_out}
        began = (run.init_began or run.run_began) if run else time.time()
        annotations["waitTime"] = max(int((began - message.started) * 1000), 0)
    if message.action.binding and (action or dialect.billing_annotations):
        annotations["binding"] = message.action.binding
    if run and run.init_took is not None:
        annotations["initTime"] = int(run.init_took * 1000)
    return annotations


def _for_billing(
    annotations: dict[str, Any], message: Message, action: Action | None, duration: int
) -> dict[str, Any]:
    limits = {key: action.limits[key] if action else 0 for key in ("timeout", "memory", "logs")}
    is_free = annotations["path"].startswith(_FREE_OF_CHARGE)
    own = {each.key: each.value for each in message.user.namespace.annotations or ()}
    annotations = own | {"timeout": False} | annotations
    annotations |= {
        "kind": action.kind if action else "",
        "entry": action.main if action else "",
        "limits": limits,
        "gbs": 0 if is_free else limits["memory"] * math.ceil(duration / 100) / 10240,
    }
    if message.cause:
        annotations.pop("waitTime", None)
    return dict(sorted(annotations.items(), key=itemgetter(0)))


class Acks:
    """Encodes pings and acknowledgements. A controller tells the kinds apart by their keys."""

    def __init__(self, settings: InvokerSettings) -> None:
        dialect = self._dialect = settings.dialect
        self._identity: dict[str, Any] = {"instance": settings.number, "userMemory": "0 g"}
        if dialect.has_full_identity:
            self._identity |= {
                "instanceType": "invoker",
                "userMemory": f"{settings.user_memory // MIB} MB",
                "tags": [],
                "dedicatedNamespaces": [],
            }

    def ping(self, *, is_enabled: bool) -> bytes:
        return msgspec.json.encode({"name": self._identity, "isEnabled": is_enabled})

    def result(self, message: Message, record: ActivationRecord | None) -> bytes:
        """A result. With no record it has the id, which the controller looks up in the store."""
        return self._encode(message, response=record or message.activation_id)

    def completion(self, message: Message, status: int) -> bytes:
        return self._encode(message, activationId=message.activation_id, **self._freeing(status))

    def combined(self, message: Message, record: ActivationRecord | None, status: int) -> bytes:
        response = record or message.activation_id
        return self._encode(message, response=response, **self._freeing(status))

    def _freeing(self, status: int) -> dict[str, Any]:
        is_ours = status == StatusCode.SYSTEM_ERROR
        return {"isSystemError": is_ours, self._dialect.identity_key: self._identity}

    def _encode(self, message: Message, **fields: object) -> bytes:
        transid = message.transid[: self._dialect.transid_parts]
        return msgspec.json.encode({"transid": transid, **fields})
