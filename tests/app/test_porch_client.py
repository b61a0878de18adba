"""`porch eval` tells a runner's own error from no runner by a trailer, whatever the words."""

import asyncio

import pytest

from hotplate.clients import krm
from hotplate.fronts.porch.client import evaluate
from hotplate.guest.porch.result import EvaluationError
from hotplate.guest.porch.service import EvaluatorService
from hotplate.model.errors import SetupError


async def test_a_runner_that_says_it_is_unavailable_is_quoted():
    async def refuse(*_):
        raise EvaluationError("UNAVAILABLE", "come back later")

    server = EvaluatorService(refuse, krm.USUAL_SIZE_LIMIT).server
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    arguments = address, krm.Request(b"", "image"), None, None
    await server.start()
    try:
        with pytest.raises(SetupError, match=r"^come back later$"):
            await asyncio.to_thread(evaluate, *arguments)
    finally:
        await server.stop(None)
    with pytest.raises(SetupError, match="no runner answers"):
        await asyncio.to_thread(evaluate, *arguments)
