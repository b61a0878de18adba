"""An environment's server, as section 9 of Fission's contract has one. It needs only Python."""

import importlib.machinery
import json
import os
import traceback
import types
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

loaded = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.lower().rstrip("/") in ("/specialize", "/v2/specialize"):
            self.reply(400 if loaded else self.load(), "")
        elif not loaded:
            self.reply(500, "generic")
        elif (result := loaded["function"](self)) is not None:
            self.reply(200, result)

    do_GET = do_POST = do_PUT = do_OPTIONS = answer

    def load(self):
        request = json.loads(self.body) if self.path.startswith("/v2") else {}
        path = request.get("filepath", "/userfunc/user")
        file, _, name = (request.get("functionName") or "main.main").rpartition(".")
        module = types.ModuleType("function")
        module.LOAD = request
        try:
            path = f"{path}/{file}.py" if os.path.isdir(path) else path
            importlib.machinery.SourceFileLoader("function", path).exec_module(module)
        except Exception:
            traceback.print_exc()
            return 500
        loaded["function"] = getattr(module, name)
        return 202

    def reply(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    port = int(os.environ.get("RUNTIME_PORT", "8888"))
    ThreadingHTTPServer(
        ("127.0.0.1" if "RUNTIME_PORT" in os.environ else "", port), Handler
    ).serve_forever()
