"""Names a function's revision."""

import hmac
from dataclasses import replace

from hotplate.model.function import Function


def revise(function: Function, key: bytes) -> Function:
    """Leaves out what the scheduler can change under a running sandbox, such as its minimum.

    The key keeps a revision from giving away a secret that could be guessed.
    """
    parts = (
        function.code and function.code.digest,
        repr(function.entry),
        replace(function.environment, pool_size=0, dependencies=()),
        [each.digest for each in function.environment.dependencies],
        (function.memory, function.cpu, function.network, function.timeout),
        function.scaling.concurrency,
        sorted(function.env.items()),
        sorted(function.secrets.items()),
        sorted(function.cluster_secrets.items()),
        sorted({**function.files, **function.secret_files}.items()),
        (function.options, function.own_options),
        str(function.defect),
    )
    return replace(function, revision=hmac.digest(key, ascii(parts).encode(), "sha256").hex()[:12])
