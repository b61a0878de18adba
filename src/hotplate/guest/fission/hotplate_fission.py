"""Fission's Python convention: `main()` is a Flask view. The zygote imports this ahead."""

import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from flask import Flask, request

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class FissionApp(Flask):
    function: Callable[[], Any]

    def __init__(self) -> None:
        super().__init__("fission", static_folder=None, root_path="/")
        for rule in ("/", "/<path:path>"):
            self.add_url_rule(rule, "userfunc_call", self._call, methods=_METHODS)
        # Before Flask's logger is first used, or it would add a handler of its own.
        logger, handler = logging.getLogger(self.name), logging.StreamHandler(sys.stdout)
        handler.setFormatter(logging.Formatter("%(levelname)s - %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        environ["SCRIPT_NAME"] = ""
        return self.wsgi_app(environ, start_response)

    def _call(self, **_: str) -> Any:
        return self.function()

    _call.provide_automatic_options = False  # type: ignore[attr-defined]


def load() -> FissionApp:
    """From the current folder, which holds the code as Fission would name it."""
    is_first_version = os.path.exists("user")
    path = os.path.abspath("user" if is_first_version else "deployarchive")
    entry = "" if is_first_version else os.environ["FISSION_ENTRYPOINT"]
    module_name, _, name = entry.rpartition(".")
    if os.path.isdir(path):
        sys.path.append(path)
        module = importlib.import_module(module_name or "main")
    else:
        module = sys.modules["mod"] = ModuleType("mod")
        module.__file__ = path
        SourceFileLoader("mod", path).exec_module(module)
    _app.function = getattr(module, name or "main")
    return _app


def _warm_up() -> None:
    """Flask does much of its work at the first request, which no fork should have to repeat."""
    _app.function = lambda: {"seen": [request.args, request.get_json(), [*request.headers]]}
    _app.test_client().post("/?a=b", json={})
    _app._got_first_request = False  # so that a function may still add a hook as it loads


_app = FissionApp()
_warm_up()
