import contextlib
import os

import pytest
import uvloop
from hypothesis import HealthCheck, settings

from tests.support import services
from tests.support.gate import Gate
from tests.support.server import Server
from tests.support.stores import STORES, flags_for

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the cases marked thorough")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("thorough"):
        is_marked = any(each in item.callspec.id for each in mark.args)
        if is_marked and not item.config.getoption("thorough"):
            pytest.skip("another case covers it; --thorough runs this one too")


def pytest_configure():
    if unknown := services.NAMED - set(services.KNOWN):
        raise pytest.UsageError(f"HOTPLATE_TEST_SERVICES names {unknown.pop()}, which no test uses")


def pytest_collection_modifyitems(items):
    """Containers first, so that quick tests fill the end of a parallel run."""
    slow = ("openwhisk", "soak", "fission", "porch", "backends", "server", "agent", "operating")
    place = {name: number for number, name in enumerate(slow)}
    items.sort(key=lambda item: place.get(item.path.parent.name, len(slow)))


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True, scope="session")
def own_state_home(tmp_path_factory):
    """No test reads or writes the user's own state, or is steered by their variables."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HOTPLATE_")]:
            patch.delenv(name)
        for name, value in services.safe_variables().items():
            patch.setenv(name, value)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        yield


@pytest.fixture
def serve(tmp_path):
    """Starts real servers, on the given files."""
    with contextlib.ExitStack() as stack:
        yield lambda files, *flags, **more: stack.enter_context(
            Server(tmp_path, files, *flags, **more)
        )


@pytest.fixture
def gate():
    with contextlib.closing(Gate()) as shut:
        yield shut


@pytest.fixture
def database():
    """The URL of an empty PostgreSQL database, for a test that is marked `needs("postgres")`."""
    with flags_for("postgres") as (_, url):
        yield url


@pytest.fixture(params=STORES)
def store_flags(request):
    """The flags for each kind of store. Name it before `serve`, so that it outlasts the servers."""
    with flags_for(request.param) as flags:
        yield flags
