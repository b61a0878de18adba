"""The admin API's endpoints for stored secrets and API keys. None gives a stored value back."""

import sqlite3
import time
from dataclasses import dataclass

import msgspec
from aiohttp import web

from hotplate.aio.tasks import finish, within
from hotplate.fronts.native.deployed import DeployedFunctions
from hotplate.model.errors import CallError, Reason
from hotplate.model.own_variables import SECRET_KEYS
from hotplate.project.readers import NAME
from hotplate.project.secrets import secret_text, stored_name
from hotplate.store.secrets import StoredSecret
from hotplate.web.endpoints import Endpoints, json_body, small_body

_ROLLOUT_TIMEOUT = 60.0


class _NewKey(msgspec.Struct, forbid_unknown_fields=True):
    functions: tuple[str, ...] = ()


@dataclass(eq=False)
class SecretApi:
    deployed: DeployedFunctions

    def __post_init__(self) -> None:
        self.store, self.served = self.deployed.secrets, self.deployed.served
        self.single_replica = self.deployed.single_replica

    @property
    def endpoints(self) -> Endpoints:
        return {
            "GET secrets": self._secrets,
            "POST secrets/encrypt": self._encrypt,
            "PUT secrets/{name}": self._set_secret,
            "DELETE secrets/{name}": self._delete_secret,
            "GET keys": self._keys,
            "POST keys/{name}": self._create_key,
            "DELETE keys/{name}": self._delete_key,
        }

    async def _secrets(self, _: web.BaseRequest) -> object:
        await self.store.refresh()
        users = self._users_by_secret()
        return [self._describe(name, users.get(name, [])) for name in self.store.stored]

    async def _encrypt(self, request: web.BaseRequest) -> object:
        if not self.store.keyring:
            message = f"the server has no key to encrypt with; start it with {SECRET_KEYS}"
            raise CallError(Reason.CONFLICT, message)
        async with self.deployed.changing():
            await self.deployed.check_secret_key()
            await finish(self.store.encrypt_all())
        return await self._secrets(request)

    async def _set_secret(self, request: web.BaseRequest, name: str) -> object:
        self.single_replica.need("stored secrets")
        _check_name(name)
        try:
            value = secret_text(await small_body(request))
        except ValueError as error:
            raise CallError(Reason.BAD_REQUEST, f"the secret {error}") from None
        await finish(self._set(name, value))
        await within(_ROLLOUT_TIMEOUT, self.served.settled())
        users = self._users_by_secret().get(name, [])
        behind = [each for each in users if not self._is_serving_with(each, name, value)]
        return self._describe(name, users) | {"behind": behind}

    async def _set(self, name: str, value: str) -> None:
        async with self.deployed.changing():
            await self.deployed.check_secret_key()
            await self.store.set(name, value)
            await self.served.update(time.monotonic())

    async def _delete_secret(self, _: web.BaseRequest, name: str) -> object:
        async with self.deployed.changing():
            if name not in self.store.stored:
                raise CallError(Reason.NOT_FOUND, f"there is no secret named {name!r}")
            if users := self._users_by_secret().get(name):
                raise CallError(Reason.CONFLICT, f"{name} is in use by {', '.join(users)}")
            described = self._describe(name, [])
            await finish(self.store.delete(name))
        return described

    async def _keys(self, _: web.BaseRequest) -> object:
        await self.store.refresh()
        return list(self.store.keys.values())

    async def _create_key(self, request: web.BaseRequest, name: str) -> object:
        self.single_replica.need("stored keys")
        _check_name(name)
        functions = (await json_body(request, _NewKey)).functions
        if not all(map(NAME.fullmatch, functions)):
            raise CallError(Reason.BAD_REQUEST, "each of `functions` must be a function's name")
        try:
            key = await finish(self.store.create_key(name, functions))
        except sqlite3.IntegrityError:
            raise CallError(Reason.CONFLICT, f"there is a key named {name} already") from None
        await self.deployed.share_keys()
        return {"name": name, "functions": functions, "key": key}

    async def _delete_key(self, _: web.BaseRequest, name: str) -> object:
        await self.store.refresh()
        for key in self.store.keys.values():
            if key.name == name:
                await finish(self.store.delete_key(name))
                await self.deployed.share_keys()
                return key
        raise CallError(Reason.NOT_FOUND, f"there is no key named {name!r}")

    def _describe(self, name: str, users: list[str]) -> dict[str, object]:
        stored = self.store.stored.get(name) or StoredSecret(0, is_encrypted=False, key=None)
        how = {"encrypted": stored.is_encrypted, "key": stored.key}
        return {"name": name, "time": stored.time, "functions": users, **how}

    def _users_by_secret(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for function in self.served.as_read.values():
            for name in set(function.stored_secrets.values()):
                users.setdefault(name, []).append(function.name)
        return users

    def _is_serving_with(self, function: str, name: str, value: str) -> bool:
        serving = self.served.engine.function(function)
        return serving is not None and any(
            serving.secrets.get(variable) == value
            for variable, stored in serving.stored_secrets.items()
            if stored == name
        )


def _check_name(name: str) -> None:
    try:
        stored_name(name)
    except ValueError as error:
        raise CallError(Reason.BAD_REQUEST, str(error)) from None
