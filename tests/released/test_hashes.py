"""What a running pod or a stored version is known by. Each value is that of release 1328a77.

Revisions, and so the names of pods, hash the `repr` of the model's classes. Renaming one of those
classes or their fields would replace every pod at an upgrade.
"""

from dataclasses import replace

import pytest

from hotplate.backends.containers.layout import agent_command
from hotplate.model.function import (
    App,
    Code,
    Command,
    Environment,
    Function,
    Handler,
    LoadRequest,
    WebServer,
)
from hotplate.model.pods import PodOptions
from hotplate.model.revision import revise

_PLAIN = Function("f", "", Handler("f.py"), Environment("python"), Code("digest", "/code"))
_SERVER = WebServer(("serve",), 8888, load=LoadRequest("/load", "application/json", "{}"))


@pytest.mark.parametrize(
    ("changes", "revision"),
    [
        ({}, "17473ecf18c3"),
        ({"entry": App("app.py", "app")}, "ac85149d43d4"),
        ({"entry": Command(("cat",))}, "1939a956bc2b"),
        (
            {"entry": _SERVER, "environment": Environment("e", image="i", server=_SERVER)},
            "a0932b8b6145",
        ),
        ({"environment": Environment("node", "node")}, "2a59abed4188"),
        (
            {"options": PodOptions(name="a"), "own_options": PodOptions(exclusive=True)},
            "3186cfee376c",
        ),
        ({"env": {"A": "é"}, "secrets": {"B": "b"}, "files": {"/c": b"c"}}, "1ce8f0bed57b"),
    ],
)
def test_a_revision_is_the_same_as_in_the_release(changes, revision):
    assert revise(replace(_PLAIN, **changes), b"key").revision == revision


def test_a_container_starts_its_agent_by_the_name_that_released_images_know():
    assert agent_command()[-2:] == ["/.hotplate/bundle/agent/__main__.py", "hosted.init"]
