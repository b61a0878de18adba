"""A socket that leads to a real service, and that a test can unplug or stall."""

import contextlib
import socket
import threading
import weakref


class Cable:
    def __init__(self, target):
        """`target` is a socket's path, or a host and a port."""
        # It never listens. It keeps the port from being given away while the cable is out.
        keeper = socket.socket()
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        weakref.finalize(self, keeper.close)
        self.port = keeper.getsockname()[1]
        self.sent = 0
        """Bytes, to the service."""
        self.flowing = threading.Event()
        self.flowing.set()
        self._target = target
        self._listening = None
        self._sockets = set()
        self._forgotten = set()

    def plug_in(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self._listening = listener, _in_background(self._accept, listener)
        return self

    def unplug(self):
        if self._listening:
            (listener, accepting), self._listening = self._listening, None
            with listener:
                listener.shutdown(socket.SHUT_RDWR)
                accepting.join()
        _cut(*self._sockets)

    def forget(self):
        """As a firewall may: open connections go silent for good, and new ones work."""
        self._forgotten = set(self._sockets)

    def _accept(self, listener):
        family = socket.AF_UNIX if isinstance(self._target, str) else socket.AF_INET
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.socket(family)
                self._sockets.update(ends)
                _in_background(self._relay, *ends)

    def _relay(self, near, far):
        with near, far, contextlib.suppress(OSError):
            far.connect(self._target)
            back = _in_background(self._pump, far, near, False)
            self._pump(near, far, True)
            back.join()
        self._sockets.difference_update((near, far))

    def _pump(self, source, target, to_service):
        try:
            while data := source.recv(65536):
                self.flowing.wait()
                self.sent += to_service * len(data)
                if source not in self._forgotten:
                    target.sendall(data)
            if to_service or source not in self._forgotten:
                target.shutdown(socket.SHUT_WR)
        except OSError:
            _cut(source, target)


def _cut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
