"""The bodies of /init and /run."""

from collections.abc import Mapping

import msgspec
from msgspec import Raw

from hotplate.fronts.openwhisk.actions import Action
from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.message import Message, Parameters


class Payloads:
    def __init__(
        self, message: Message, action: Action, parameters: Parameters, dialect: Dialect
    ) -> None:
        self._action, self._parameters, self._dialect = action, parameters, dialect
        # All are strings: a number would kill the Python runtime.
        self._context = {
            "namespace": message.user.namespace.name,
            "action_name": f"/{message.action}",
            "action_version": action.version,
            "activation_id": message.activation_id,
            "transaction_id": message.transid[0],
        }
        if action.gets_api_key and (key := (message.user.authkey or {}).get("api_key")):
            self._context["api_key"] = str(key)

    def init(self, deadline: float) -> bytes:
        action = self._action
        context = {f"__OW_{name.upper()}": text for name, text in self._until(deadline).items()}
        own = {name: self._as_variable(value) for name, value in self._parameters.for_init.items()}
        env = context | own if self._dialect.parameters_override_context else own | context
        value = {"name": action.name, "main": action.main, "code": action.code, "env": env}
        return msgspec.json.encode({"value": value | {"binary": action.binary}})

    def run(self, deadline: float, trace: Mapping[str, str]) -> bytes:
        context = {**self._until(deadline), **trace}
        return msgspec.json.encode({"value": self._parameters.for_run, **context})

    def _until(self, deadline: float) -> dict[str, str]:
        return self._context | {"deadline": str(int(deadline * 1000))}

    def _as_variable(self, value: Raw) -> str | Raw:
        text = msgspec.json.format(bytes(value), indent=-1)
        if text.startswith(b'"'):
            return value
        return self._dialect.null_variable if text == b"null" else text.decode(errors="replace")
