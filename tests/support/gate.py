"""Keeps calls running for as long as a test needs, which no sleep does on a busy machine."""

import socket


class Gate:
    """For sandboxes that share this machine's loopback. A function evaluates `wait`."""

    def __init__(self):
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        knock = f"__import__('socket').socket().connect_ex({self._socket.getsockname()})"
        self.wait = f"any(__import__('time').sleep(0.01) for _ in iter(lambda: {knock}, 0))"
        self.connect = f"__import__('socket').create_connection({self._socket.getsockname()})"
        """Raises unless it is open, like a client whose database is down."""

    def open(self):
        self._socket.listen()

    def close(self):
        self._socket.close()
