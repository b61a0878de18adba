"""What pods have from their namespace: a service account, and the logins that pull their images."""

import base64
import contextlib
import json
import logging
from collections.abc import Iterable

from hotplate.clients.credentials import RegistryLogin, logins_in_pull_secret
from hotplate.clients.kubernetes.api import SECRETS, SERVICE_ACCOUNTS, Api, ApiError, Object
from hotplate.model.function import Function
from hotplate.model.image import Reference
from hotplate.model.pods import PodOptions

log = logging.getLogger(__name__)

_MAX_IMAGES = 10_000


class PodAccess:
    def __init__(self, api: Api, pod_template: Object) -> None:
        self._api, self._operators_spec = api, pod_template.get("spec") or {}
        self._accounts: dict[str, bool] = {}
        """Whether each account that a front has asked for existed when it was last looked for."""
        self._users: dict[str, dict[str, tuple[tuple[str, ...], str]]] = {}
        """The pull secrets and the account of each environment's pods, by their image's name."""

    async def note(self, functions: Iterable[Function]) -> None:
        """Learns what these functions' pods use, before their images are looked up.

        Raises `ApiError` if it cannot tell which account they are to run as.
        """
        asked = {name for name, exists in self._accounts.items() if exists} | {""}
        for function in functions:
            given = function.options, function.own_options
            options = [each for each in given if isinstance(each, PodOptions)]
            specs = [self._operators_spec, *(json.loads(o.pod).get("spec") or {} for o in options)]
            for each in options:
                if each.account not in asked:
                    asked.add(each.account)
                    await self._look_for(each.account)
            account = self._operators_spec.get("serviceAccountName") or self.account_of(*options)
            with contextlib.suppress(ValueError):
                name = Reference.parse(function.environment.image or "").name
                users = self._users[name] = self._users.pop(name, {})
                users.pop(function.environment.name, None)
                users[function.environment.name] = _secrets_of(*specs), account or "default"
                for table in (users, self._users):
                    if len(table) > _MAX_IMAGES:
                        del table[next(iter(table))]

    def account_of(self, *options: PodOptions) -> str | None:
        return next((each.account for each in options if self._accounts.get(each.account)), None)

    async def logins(self, reference: Reference) -> list[RegistryLogin]:
        """The logins that a kubelet would try for the image, read afresh since they rotate."""
        names: dict[str, None] = {}
        for own, account in set(self._users.get(reference.name, {}).values()):
            # Kubernetes gives a pod its account's secrets only if it has none of its own.
            names |= dict.fromkeys(own or _secrets_of(await self._read(SERVICE_ACCOUNTS, account)))
        found = []
        for name in names:
            data = (await self._read(SECRETS, name)).get("data") or {}
            try:
                files = {key: base64.b64decode(value) for key, value in data.items()}
                found += logins_in_pull_secret(files, reference)
            except ValueError:
                log.warning("the Secret %s does not hold valid logins to registries", name)
        return found

    async def _look_for(self, account: str) -> None:
        try:
            self._accounts[account] = bool(await self._api.get(SERVICE_ACCOUNTS, account))
        except ApiError as error:
            if account in self._accounts:
                return
            if error.is_transient:
                raise
            log.warning("pods do not run as the account %s: %s", account, error)
            self._accounts[account] = False

    async def _read(self, kind: str, name: str) -> Object:
        try:
            return await self._api.get(kind, name) or {}
        except ApiError as error:  # the image may be public, or the server may have its own login
            log.debug("%s", error)
            return {}


def _secrets_of(*specs: Object) -> tuple[str, ...]:
    listed = (each for spec in specs for each in spec.get("imagePullSecrets") or ())
    return tuple(each["name"] for each in listed if isinstance(each, dict) and each.get("name"))
