"""hotplate runs functions from warm pools of isolated sandboxes.

docs/functions/python-api.md describes the names here. Each is imported when it is first used.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from hotplate import moved

__version__ = "0.1.0"
__all__ = ["AsyncClient", "CallError", "Client", "Reply", "Request", "Server", "SetupError"]

_MODULES = {
    "AsyncClient": "hotplate.client.asynchronous",
    "CallError": "hotplate.model.errors",
    "Client": "hotplate.client.blocking",
    "Reply": "hotplate.client.messages",
    "Request": "hotplate.agent.python.request",
    "Server": "hotplate.app.embedded",
    "SetupError": "hotplate.model.errors",
}

# In a sandbox the agent is loaded under another name, and handlers are given that copy's class.
if "_hotplate_agent.python.request" in sys.modules:
    _MODULES["Request"] = "_hotplate_agent.python.request"

if TYPE_CHECKING:
    from hotplate.agent.python.request import Request
    from hotplate.app.embedded import Server
    from hotplate.client.asynchronous import AsyncClient
    from hotplate.client.blocking import Client
    from hotplate.client.messages import Reply
    from hotplate.model.errors import CallError, SetupError
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


moved.install()
