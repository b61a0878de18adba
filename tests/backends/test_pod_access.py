"""Which account a function's pods run as."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from hotplate.backends.kubernetes.pod_access import PodAccess
from hotplate.clients.kubernetes.api import ApiError
from hotplate.model.function import Command, Environment, Function
from hotplate.model.pods import PodOptions


def test_an_account_is_never_guessed_at_and_is_found_once_it_has_been_made():
    down, options = ApiError(503, "down"), PodOptions(account="own")
    get = AsyncMock(side_effect=[down, None, down, {"metadata": {}}])
    access = PodAccess(SimpleNamespace(get=get), {})
    function = Function("f", "", Command(("f",)), Environment("env"), options=options)

    def account():
        asyncio.run(access.note([function, function]))
        return access.account_of(options)

    with pytest.raises(ApiError):
        account()
    assert [account() for _ in range(4)] == [None, None, "own", "own"]
