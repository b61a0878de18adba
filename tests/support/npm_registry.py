"""An npm registry on loopback, with the packages that `make sdk` has installed."""

import contextlib
import io
import json
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.packages import npm_package

INSTALLED = Path(sys.prefix, "tools/node_modules")


@contextlib.contextmanager
def npm_registry(made):
    """Yields its URL. `made` has more packages: the code of each, by its name and version."""
    folders = {}
    for file in (
        *INSTALLED.glob("*/package.json"),
        *INSTALLED.glob("**/node_modules/*/package.json"),
    ):
        manifest = json.loads(file.read_text())
        folders[manifest["name"], manifest["version"]] = file.parent

    def archive(name, version):
        if (name, version) in made:
            return npm_package(name, made[name, version], version=version)
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
            for each in folders[name, version].iterdir():
                if each.name != "node_modules":
                    tar.add(each, f"package/{each.name}")
        return buffer.getvalue()

    def described(name, version):
        folder = folders.get((name, version))
        manifest = json.loads((folder / "package.json").read_text()) if folder else {}
        tarball = f"{url}/{name}/{version}"
        return manifest | {"name": name, "version": version, "dist": {"tarball": tarball}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, version = self.path[1:].partition("/")
            versions = {v: described(n, v) for n, v in (*folders, *made) if n == name}
            listing = json.dumps({"name": name, "versions": versions}).encode()
            self.send_response(200 if versions else 404)
            self.end_headers()
            self.wfile.write(archive(name, version) if version else listing)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
