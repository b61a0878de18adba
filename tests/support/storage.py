"""A web server with one archive, which under /v1/archive asks for Fission's signature."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.fission import signed


class Storage(ThreadingHTTPServer):
    def __init__(self, host, archive, master=None):
        super().__init__((host, 0), _Handler)
        self.archive, self.master, self.url = archive, master, f"http://{host}:{self.server_port}"
        self.status, self.downloads, self.missing_bytes, self.signed_paths = 200, 0, 0, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        storage, now = self.server, int(self.headers.get("X-Fission-Auth-Timestamp", 0))
        status = 302 if self.path.endswith("moved") else storage.status
        storage.signed_paths += [self.path] if now else []
        if storage.master and self.path.startswith("/v1/archive"):
            wanted = signed(storage.master, "storagesvc", "GET", self.path, now=now)
            status = status if all(self.headers[k] == v for k, v in wanted.items()) else 401
        storage.login = self.headers["Authorization"]
        storage.downloads += status == 200
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(storage.archive) + storage.missing_bytes))
        self.end_headers()
        self.wfile.write(storage.archive)

    def log_message(self, *_):
        pass
