"""Fetches the secrets that functions take from Kubernetes. No message here may hold one."""

import asyncio
import base64
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from hotplate.clients.kubernetes.api import SECRETS, Api, ApiError
from hotplate.model.errors import Reason
from hotplate.model.function import Function


class ClusterSecrets:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[str, dict[str, str] | str] = {}
        """Each Secret's data, or why there is none."""

    async def resolve(self, functions: Sequence[Function]) -> list[Function]:
        wanted = {name for each in functions for name, _ in each.cluster_secrets.values()}
        fetched = await asyncio.gather(*map(self._fetch, wanted))
        self._known = dict(zip(wanted, fetched, strict=True))
        return [self._fill(each) if each.cluster_secrets else each for each in functions]

    async def _fetch(self, name: str) -> dict[str, str] | str:
        try:
            found = await self._api.get(SECRETS, name)
        except ApiError as error:
            if error.is_transient:
                return self._known.get(name, error.message)
            return f"{error.message} (the chart allows those in `secrets`)"
        missing = f"there is no Secret {name} in {self._api.namespace}"
        return dict(found.get("data") or {}) if found else missing

    def _fill(self, function: Function) -> Function:
        values = dict(function.secrets)
        for variable, (name, key) in function.cluster_secrets.items():
            try:
                values[variable] = self._value(name, key)
            except LookupError as error:
                message = f"the secret {variable} is missing: {error}"
                return function.with_defect(Reason.LOAD_FAILED, message)
        return replace(function, secrets=values)

    def _value(self, name: str, key: str) -> str:
        if isinstance(data := self._known[name], str):
            raise LookupError(data)
        if key not in data:
            raise LookupError(f"the Secret {name} has no key {key}")
        with contextlib.suppress(UnicodeDecodeError):
            if "\0" not in (value := base64.b64decode(data[key]).decode()):
                return value
        raise LookupError(f"{key} in {name} is not text, so a variable cannot hold it")
