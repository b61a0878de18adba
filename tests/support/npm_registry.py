"""An npm registry on loopback, with the packages that `make sdk` has installed or packed."""

import contextlib
import functools
import hashlib
import io
import json
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from tests.support.packages import npm_package

INSTALLED = Path(sys.prefix, "tools/node_modules")
PACKED = Path(sys.prefix, "tools/tarballs")


@contextlib.contextmanager
def npm_registry(made, *, host="127.0.0.1", token=None):
    """Yields its URL. `made` has more packages: the code of each, by its name and version.

    A package is looked up in `made` at each request. With `token`, a request must bear it.
    """
    found = _on_disk()

    @functools.cache
    def archive(name, version):
        if (name, version) in made:
            return npm_package(name, made[name, version], version=version)
        return _archive(found[name, version][0])

    def described(name, version):
        dist = {"tarball": f"{url}/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"}
        if (name, version) in made:
            dist["shasum"] = hashlib.sha1(archive(name, version)).hexdigest()
        manifest = found.get((name, version), (None, {}))[1]
        return manifest | {"name": name, "version": version, "dist": dist}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, file = unquote(self.path[1:]).partition("/-/")
            versions = {v: described(n, v) for n, v in (*found, *made) if n == name}
            if token and self.headers["Authorization"] != f"Bearer {token}":
                status, body = 401, b"{}"
            elif not versions:
                status, body = 404, b"{}"
            elif file:
                status, body = 200, archive(name, file.removesuffix(".tgz").rpartition("-")[2])
            else:
                latest = max(versions, key=lambda each: [n.zfill(9) for n in each.split(".")])
                listing = {"name": name, "versions": versions, "dist-tags": {"latest": latest}}
                status, body = 200, json.dumps(listing).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server((host, 0), Handler) as server:
        url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


@functools.cache
def _on_disk():
    """The folder or tarball of each package, and its package.json, by its name and version."""
    found = []
    for within in ("*", "@*/*", "**/node_modules/*", "**/node_modules/@*/*"):
        files = INSTALLED.glob(f"{within}/package.json")
        found += [(file.parent, json.loads(file.read_text())) for file in files]
    for file in PACKED.glob("*.tgz"):
        with tarfile.open(file) as tar:
            top = (each for each in tar if each.name.partition("/")[2] == "package.json")
            found.append((file, json.load(tar.extractfile(next(top)))))
    return {(manifest["name"], manifest["version"]): (path, manifest) for path, manifest in found}


def _archive(path):
    if path.is_file():
        return path.read_bytes()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for each in path.iterdir():
            if each.name != "node_modules":
                tar.add(each, f"package/{each.name}")
    return buffer.getvalue()
