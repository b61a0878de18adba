"""Names a function's revision."""

import hmac
from collections.abc import Mapping
from dataclasses import astuple, replace

from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function


def revise(function: Function, key: bytes) -> Function:
    """Sets a function's revision, which leaves out what can change under a running sandbox.

    The key keeps a revision from giving away a secret that could be guessed.
    """
    parts = (
        function.code and function.code.digest,
        repr(function.entry),
        replace(function.environment, pool_size=0, dependencies=()),
        [each.identity for each in function.environment.dependencies],
        (function.memory, function.cpu, function.network, function.timeout),
        function.scaling.concurrency,
        sorted(function.env.items()),
        sorted(function.secrets.items()),
        sorted(function.cluster_secrets.items()),
        sorted({**function.files, **function.secret_files}.items()),
        (function.options, function.own_options),
        str(function.defect),
        *(astuple(function.standalone) if function.standalone else ()),
        # Only if set, so that a function without them keeps the revision that it was stored with.
        *filter(None, (function.environment.mounts, function.environment.python_version)),
        *((each.argv, [used.identity for used in each.dependencies]) for each in function.builds),
        *(each.baked for each in function.builds if each.baked),
        *function.release,
        *(["load_once"] if function.load_once else ()),
        *([("restarts", function.restarts)] if function.restarts else ()),
    )
    return replace(function, revision=hmac.digest(key, ascii(parts).encode(), "sha256").hex()[:12])


def with_stored_secrets(
    function: Function,
    store: Mapping[str, str],
    key: bytes,
    unreadable: Mapping[str, str] | None = None,
) -> Function:
    """The function with its stored secrets, and with a revision for those and for its restarts.

    `unreadable` says, by name, why a secret that is stored has no value.
    """
    if not (function.stored_secrets or function.restarts) or function.defect:
        return function
    wanted = function.stored_secrets
    if missing := sorted(set(wanted.values()) - store.keys()):
        message = f"the secret {missing[0]} is missing: run `hotplate secret set {missing[0]}`"
        message = (unreadable or {}).get(missing[0], message)
        return revise(replace(function, defect=CallError(Reason.LOAD_FAILED, message)), key)
    found = {variable: store[name] for variable, name in wanted.items()}
    return revise(replace(function, secrets={**function.secrets, **found}), key)
