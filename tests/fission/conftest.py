import contextlib

import pytest

from tests.support.fission import Fission


@pytest.fixture
def fission(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **more: stack.enter_context(Fission(tmp_path, *arguments, **more))
