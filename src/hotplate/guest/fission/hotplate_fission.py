"""Fission's Python convention: `main()` is a Flask view. The zygote imports this ahead.

As a program, it serves the function with gevent, as the image does for WSGI_FRAMEWORK=GEVENT.
"""

import importlib
import logging
import os
import site
import sys
import tempfile
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from flask import Flask, request

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


class FissionApp(Flask):
    function: Callable[..., Any]

    def __init__(self) -> None:
        super().__init__("server", root_path="/")
        self.add_url_rule("/healthz", "healthz", lambda: "")
        for rule in ("/", "/<path:path>"):
            self.add_url_rule(rule, "userfunc_call", self._call, methods=_METHODS)

    def set_up_logging(self) -> None:
        # The root logger has no handler, so a function's own `logging.basicConfig` takes effect.
        logging.getLogger().setLevel(logging.DEBUG)
        handler = logging.StreamHandler(sys.stdout)
        handler.setFormatter(logging.Formatter("%(asctime)s - %(levelname)s - %(message)s"))
        self.logger.addHandler(handler)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        environ["SCRIPT_NAME"] = ""
        return super().__call__(environ, start_response)

    def _call(self, **_: str) -> Any:
        return self.function()

    _call.provide_automatic_options = False  # type: ignore[attr-defined]


def load() -> FissionApp:
    """From the current folder, which holds the code as Fission would name it."""
    is_first_version = os.path.exists("user")
    path = os.path.abspath("user" if is_first_version else "deployarchive")
    entry = "" if is_first_version else os.environ["FISSION_ENTRYPOINT"]
    module_name, _, name = entry.rpartition(".")
    # In the image, the working folder is the server's own, and is writable.
    _app.root_path = tempfile.mkdtemp()
    os.chdir(_app.root_path)
    if os.environ.get("SENTRY_DSN"):
        importlib.import_module("sentry_sdk").init()  # which reads its variables, and finds Flask
    with _app.test_request_context("/specialize" if is_first_version else "/v2/specialize"):
        _app.function = getattr(_import(path, module_name or "main"), name or "main")
    return _app


def _import(path: str, name: str) -> ModuleType:
    if os.path.isdir(path):
        sys.path.append(path)
        return importlib.import_module(name)
    module = sys.modules["mod"] = ModuleType("mod")
    module.__file__ = path
    SourceFileLoader("mod", path).exec_module(module)
    return module


def _warm_up() -> None:
    """Flask does much of its work at the first request, which no fork should have to repeat."""
    spare = FissionApp()  # since an app that has served a request takes no more hooks
    spare.function = lambda: {"seen": [request.args, request.get_json(), [*request.headers]]}
    spare.test_client().post("/?a=b", json={})


def _serve_with_gevent(app: FissionApp) -> None:
    """A WebSocket to `/` calls `main(ws, clients)`."""
    clients: list[Any] = []

    def dispatch(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if "wsgi.websocket" not in environ or environ["PATH_INFO"] != "/":
            return app(environ, start_response)
        clients[:] = [*(each for each in clients if not each.closed), environ["wsgi.websocket"]]
        with app.request_context(environ):
            app.function(clients[-1], clients)
        return []

    handler = importlib.import_module("gevent_ws").WebSocketHandler
    server = importlib.import_module("gevent.pywsgi").WSGIServer
    address = "127.0.0.1", int(os.environ["PORT"])
    server(address, dispatch, log=None, handler_class=handler).serve_forever()


_app = FissionApp()
_app.set_up_logging()
if __name__ == "__main__":
    site.setquit()
    _serve_with_gevent(load())
else:
    _warm_up()
