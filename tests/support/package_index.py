"""A Python package index on loopback."""

import base64
import contextlib
import hashlib
import re
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DOWNLOADED = Path(sys.prefix, "tools/wheels")
"""Poetry, Pipenv and what they need, which `make sdk` has downloaded."""


@contextlib.contextmanager
def package_index(wheels, *, host="127.0.0.1", login=None, certificate=None):
    """Yields its URL. `wheels` has the bytes or the path of each file, and may grow meanwhile."""

    def content(name):
        return wheels[name].read_bytes() if isinstance(wheels[name], Path) else wheels[name]

    def page(project):
        names = (n for n in wheels if re.sub("[_.]", "-", n.partition("-")[0].lower()) == project)
        link = '<a href="../files/{0}#sha256={1}">{0}</a>'
        return "".join(link.format(n, hashlib.sha256(content(n)).hexdigest()) for n in names)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.strip("/").rpartition("/")[2]
            body = content(name) if name in wheels else page(name).encode()
            wanted = login and f"Basic {base64.b64encode(login.encode()).decode()}"
            if wanted and self.headers["Authorization"] != wanted:
                body = b""
                self.send_response(401)
            else:
                self.send_response(200 if body else 404)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            with contextlib.suppress(ConnectionError):  # uv reads a wheel up to its metadata
                self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server((host, 0), Handler) as server:
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://{host}:{server.server_port}/simple"
        finally:
            server.shutdown()
