import contextlib
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from orders import Order


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        order = Order(self.rfile.read(int(self.headers["Content-Length"])))
        pieces = order.slowly() if order.deed == "stream" else [b"".join(order.slowly())]
        self.send_response_only(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
