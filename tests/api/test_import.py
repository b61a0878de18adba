"""What importing hotplate costs, and what it offers."""

import subprocess
import sys

import pytest

import hotplate


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import hotplate", {"aiohttp", "asyncio", "click"}),
        ("from hotplate import CallError, Request", {"aiohttp", "asyncio", "click"}),
        ("from hotplate import AsyncClient, Client, Reply", {"aiohttp", "click"}),
        ("import hotplate.pytest_plugin", {"aiohttp", "click", "hotplate.client"}),
        ("import hotplate.cli.main", {"aiohttp"}),
    ],
)
def test_importing_stays_light(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not absent & set(subprocess.check_output(command, text=True).split())


def test_every_public_name_is_listed_and_can_be_had():
    command = [sys.executable, "-c", "import hotplate; print(*dir(hotplate))"]
    assert set(hotplate.__all__) <= set(subprocess.check_output(command, text=True).split())
    assert [getattr(hotplate, name).__name__ for name in hotplate.__all__] == hotplate.__all__
    assert not hasattr(hotplate, "Absent")
