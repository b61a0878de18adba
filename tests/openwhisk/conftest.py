import contextlib

import pytest

from tests.support.openwhisk import Invoker


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **more: stack.enter_context(Invoker(tmp_path, *arguments, **more))
