"""A socket that leads to a real service, and that a test can unplug or stall."""

import contextlib
import socket
import threading


class Cable:
    def __init__(self, target):
        """`target` is a socket's path, or a host and a port."""
        self.port = 0
        self.sent = 0
        """Bytes, to the service."""
        self.flowing = threading.Event()
        self.flowing.set()
        self._target = target
        self._sockets = []

    def plug_in(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return self

    def unplug(self):
        self._sockets.reverse()  # the listener first
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        family = socket.AF_UNIX if isinstance(self._target, str) else socket.AF_INET
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket(family)
                self._sockets += near, far
                far.connect(self._target)
                for ends in ((near, far, 1), (far, near, 0)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, counts):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.flowing.wait()
                self.sent += counts * len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
