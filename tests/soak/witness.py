"""Hears from inside each function that it has begun a call, by a path that hotplate has no part in."""

import socketserver
import threading
from collections import defaultdict


class Witness(socketserver.UDPServer):
    def __init__(self, host):
        super().__init__((host, 0), None)
        self.address = "{}:{}".format(*self.server_address)
        self.runs = defaultdict(dict)
        """For each token, the call's id in each run. A message that is repeated is the same run."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, sender):
        token, run, call_id = request[0].decode().split()
        self.runs[token][run] = None if call_id == "-" else call_id
        self.socket.sendto(b"!", sender)
