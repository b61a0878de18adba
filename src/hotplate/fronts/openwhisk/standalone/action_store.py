"""The actions that have been made, in the embedded store."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hotplate.fronts.openwhisk import actions
from hotplate.fronts.openwhisk.actions import Action, ActionLimits, Exec
from hotplate.fronts.openwhisk.couch import is_base64
from hotplate.fronts.openwhisk.message import KeyValue
from hotplate.fronts.openwhisk.settings import InvokerSettings
from hotplate.fronts.openwhisk.standalone.rest import NAMESPACE, NOT_FOUND, RestError, unsupported
from hotplate.model.units import MIB
from hotplate.store.openwhisk import WhiskStore

_LARGEST_CODE = 48 * MIB
_MALFORMED = "The request content was malformed:\n"
_DEPRECATED = (
    "The '{}' runtime is no longer supported. "
    "You may read and delete but not update or invoke this action."
)

Object = dict[str, Any]


class Update(Struct, rename="camel"):
    exec: Exec | None = None
    parameters: list[KeyValue] | None = None
    annotations: list[KeyValue] | None = None
    del_annotations: list[str] | None = None
    limits: ActionLimits | None = None
    version: Annotated[str, Meta(pattern=r"^[0-9]{1,9}(\.[0-9]{1,9}){0,2}\Z")] | None = None
    publish: bool | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    """The action's name, with its package."""
    public: Object
    """The action as the API gives it, without its code."""
    size: int
    """About the size of the action's whole document."""

    @property
    def revision(self) -> str:
        return f"{self.public['version']}-{self.public['updated']}"

    def annotation(self, key: str, default: object = None) -> Any:
        return next((e["value"] for e in self.public["annotations"] if e["key"] == key), default)

    @property
    def immutable(self) -> set[str]:
        """The parameters that a caller may not override. A null one is there to be filled in."""
        bound = self.public["parameters"] if self.annotation("final") is True else ()
        return {each["key"] for each in bound if each["value"] is not None}


class ActionStore:
    """The controller's actions, and the invoker's source of them. Methods raise `RestError`."""

    def __init__(
        self, documents: WhiskStore, settings: InvokerSettings, *, has_agents: bool
    ) -> None:
        self._documents, self._settings, self._has_agents = documents, settings, has_agents
        self._entries: dict[str, Entry] = {}
        self._writing = asyncio.Lock()

    async def open(self) -> None:
        for name in await self._documents.action_names():
            self._entries[name] = _entry(name, await self.document(name))

    def entry(self, name: str) -> Entry:
        if name not in self._entries:
            raise RestError(404, NOT_FOUND)
        return self._entries[name]

    def size_of(self, name: str) -> int:
        return self._entries[name].size if name in self._entries else 0

    def listed(self, package: str) -> list[Entry]:
        """The actions in a package, newest first."""
        return [e for e in reversed(self._entries.values()) if e.name.startswith(package)]

    async def document(self, name: str) -> Object:
        if (body := await self._documents.action(name)) is None:
            raise RestError(404, NOT_FOUND)
        return msgspec.json.decode(body, type=Object)

    async def action(self, action_id: str, revision: str | None) -> Action:
        name = action_id.partition("/")[2]
        try:
            document = await self.document(name)
        except RestError:
            raise actions.ActionNotFound from None
        revised = document | {"_rev": _entry(name, document).revision}
        typed = msgspec.convert(revised, actions.Document)
        return Action.of(action_id, typed, document["exec"].get("code", ""))

    async def put(self, name: str, update: Update, *, overwrite: bool) -> Object:
        async with self._writing:
            if name in self._entries and not overwrite:
                raise RestError(409, "resource already exists")
            old = await self.document(name) if name in self._entries else None
            new = self._updated(name, old, update)
            await self._documents.put_action(name, new["updated"], msgspec.json.encode(new))
            self._entries.pop(name, None)
            self._entries[name] = _entry(name, new)
        return new

    async def delete(self, name: str) -> Object:
        async with self._writing:
            document = await self.document(name)
            await self._documents.delete_action(name)
            del self._entries[name]
        return document

    def _updated(self, name: str, old: Object | None, update: Update) -> Object:
        if old is None and update.exec is None:
            raise RestError(400, "exec undefined")
        package, _, own_name = name.rpartition("/")
        new: Object = {
            "namespace": f"{NAMESPACE}/{package}".rstrip("/"),
            "name": own_name,
            "publish": False,
            "parameters": [],
            "annotations": [{"key": "provide-api-key", "value": False}],
            "limits": ActionLimits().filled(),
            **(old or {}),
            "version": _version(update.version, old["version"] if old else "0.0.0"),
            "updated": max(int(time.time() * 1000), old["updated"] + 1 if old else 0),
        }
        if update.exec:
            new["exec"] = self._exec(update.exec)
        if update.parameters is not None:
            new["parameters"] = [*{each.key: _plain(each) for each in update.parameters}.values()]
        if update.publish is not None:
            new["publish"] = update.publish
        new["limits"] |= msgspec.to_builtins(update.limits or {})
        fitting = {"maxActionMemory": self._settings.user_memory // MIB}
        if problem := actions.out_of_range(new["limits"], self._settings.ranges, fitting.get):
            raise RestError(400, f"requirement failed: {problem}")
        kept = (e for e in new["annotations"] if e["key"] not in (update.del_annotations or ()))
        given = map(_plain, [*(update.annotations or ()), KeyValue("exec", new["exec"]["kind"])])
        new["annotations"] = [*{each["key"]: each for each in (*kept, *given)}.values()]
        return new

    def _exec(self, given: Exec) -> Object:
        kinds = self._settings.manifest.kinds
        if given.kind == "sequence":
            raise unsupported("Sequences are")
        has_agent = self._has_agents and given.kind.startswith(("python:", "nodejs:"))
        if given.kind in kinds and kinds[given.kind].deprecated:
            raise RestError(400, _DEPRECATED.format(kinds[given.kind].kind))
        if given.kind in kinds:
            given.kind = kinds[given.kind].kind
        elif given.kind != actions.BLACKBOX and not has_agent:
            valid = "', '".join([*dict.fromkeys(e.kind for e in kinds.values()), actions.BLACKBOX])
            text = f"The specified runtime '{given.kind}' is not supported by this platform."
            raise RestError(400, f"{_MALFORMED}{text} Valid values are: '{valid}'.")
        needed = "image" if given.kind == actions.BLACKBOX else "code"
        code = given.code or ""
        if not isinstance(getattr(given, needed), str) or not isinstance(code, str):
            raise RestError(400, f"{_MALFORMED}'{needed}' must be a string")
        if len(code) > _LARGEST_CODE:
            raise RestError(413, f"exec larger than allowed: {len(code)} > {_LARGEST_CODE} bytes.")
        if given.kind == actions.BLACKBOX and not code.strip():
            given.code = None
        given.binary = is_base64(code)
        return dict(msgspec.to_builtins(given))


def _entry(name: str, document: Object) -> Entry:
    bare = dict(document["exec"])
    code = bare.pop("code", "")
    public = document | {"exec": bare}
    return Entry(name, public, len(msgspec.json.encode(public)) + len(code))


def _plain(pair: KeyValue) -> Object:
    return {"key": pair.key, "value": pair.value} | ({"init": True} if pair.init else {})


def _version(given: str | None, old: str) -> str:
    if given:
        return given + ".0" * (2 - given.count("."))
    stem, _, last = old.rpartition(".")
    return f"{stem}.{int(last) + 1}" if stem and last.isdecimal() else f"{old}.1"
