"""The `hotplate_server` fixture. pytest imports this in every run, so it imports little."""

from collections.abc import Iterator
from typing import Any

import pytest

import hotplate


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "the folder or file that the hotplate_server fixture serves, from pytest's rootdir"
    parser.addini("hotplate_project", text, default=".")


@pytest.fixture(scope="session")
def hotplate_settings() -> dict[str, Any]:
    """Keywords for `hotplate.Server`. Override this in the top conftest.py to give some."""
    return {}


@pytest.fixture(scope="session")
def hotplate_server(
    pytestconfig: pytest.Config, hotplate_settings: dict[str, Any]
) -> "Iterator[hotplate.Server]":
    """A running `hotplate.Server` for the project, which the session's tests share."""
    project = pytestconfig.rootpath / pytestconfig.getini("hotplate_project")
    with hotplate.Server(project, **hotplate_settings) as server:
        yield server
