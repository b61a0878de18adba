"""Makes the connections of any number of servers look like one channel.

While there is one server, the function's own thread reads from it, which costs no wake-up. With
more, another thread does, so that a call over the limit is refused even while a handler blocks.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import select
import socket
import threading
import time
from typing import Any, Callable

from .. import frames
from ..python.channel import exit_now
from .capture import Capture

_ENDINGS = (frames.REPLY, frames.END, frames.FAILED, frames.REFUSED)
_DONT_WAIT = int(socket.MSG_DONTWAIT)
_RESERVED_FOR = 0.02
_A_PAST_CALL = 2**32 - 1


def _do_nothing(*_: object) -> None:
    pass


class _Peer:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptor = connection.fileno()
        self.decoder = frames.Decoder()
        self.calls: dict[int, int] = {}
        """From this server's call numbers to the agent's."""
        self.writing = threading.RLock()

    def send(self, kind: int, call: int, meta: bytes = b"", body: bytes = b"") -> None:
        try:
            with self.writing:
                self.connection.sendall(frames.encode(kind, call, meta, body))
        except OSError:
            self.hang_up()

    def hang_up(self) -> None:
        """Shuts the connection down. The thread that reads from it then drops the peer."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class Multiplexer:
    def __init__(self, asked_to_stop: int, output: list[int], *, shared: bool) -> None:
        """Unless the sandbox is `shared`, it ends when its one server leaves."""
        self.shared = shared
        self.on_loaded: Callable[[], object] = _do_nothing
        self.on_failed: Callable[[bytes], object] = _do_nothing
        self.before_stop: Callable[[], object] | None = None
        """Blocks, after SIGTERM, for as long as a loaded function has callers besides servers."""
        self._asked_to_stop = asked_to_stop
        self._stopping = False
        self._lock = threading.RLock()
        self._peers: dict[int, _Peer] = {}
        self._inbox: list[frames.Frame] = []
        self._calls: dict[int, tuple[_Peer, int]] = {}
        self._numbers = itertools.count()
        self._function: dict[str, Any] | None = None
        self._loads_alone = False
        self._loaders: list[_Peer] = []
        self._load_ended: frames.Frame | None = None
        self._refused: dict[_Peer, None] = {}
        self._reserved: dict[_Peer, float] = {}
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._foreground, self._background = select.epoll(), select.epoll()
        self._foreground.register(self._woken, select.EPOLLIN)
        self._background.register(asked_to_stop, select.EPOLLIN)
        self._capture = Capture(output, self._log_raw) if output else None
        threading.Thread(target=self._read_in_background, daemon=True).start()

    # For the function's side: see `Channel`

    def fileno(self) -> int:
        return -1 if self._foreground.closed else self._foreground.fileno()

    def close(self) -> None:
        self._foreground.close()
        for peer in self._peers.values():
            peer.connection.close()

    def receive(self, *, wait: bool = True) -> list[frames.Frame]:
        ready = self._foreground.poll(-1 if wait else 0, 2)
        with self._lock:
            for descriptor, _ in ready:
                if descriptor == self._woken:
                    os.read(self._woken, 4096)
                else:
                    self._read(descriptor)
            received, self._inbox = self._inbox, []
        return received

    def send(self, kind: int, call: int, meta: bytes = b"", body: bytes = b"") -> None:
        if self._capture and (kind in _ENDINGS or kind == frames.LOADED):
            self._capture.flush()
        if kind not in _ENDINGS:
            # With no lock, because a finalizer may print while this thread is writing.
            if route := self._calls.get(call):
                route[0].send(kind, route[1], meta, body)
            elif kind == frames.LOG:
                self._log_to_anyone(call, meta, body)
            elif call == frames.NO_CALL:
                self._report_load(kind, meta, body)
        elif call == frames.NO_CALL:
            self._report_load(kind, meta, body)
        else:
            with self._lock:
                peer, number = self._calls.pop(call)
                del peer.calls[number]
                next_in_line = self._reserve() if self._refused else None
            peer.send(kind, number, meta, body)
            if next_in_line:
                next_in_line.send(frames.ROOM, frames.NO_CALL)

    # For the listener

    def raw_output(self) -> str:
        if self._capture is None:
            return ""
        self._capture.flush()
        return self._capture.tail.decode(errors="replace")

    def add(self, connection: socket.socket) -> None:
        peer = _Peer(connection)
        with self._lock:
            self._background.register(peer.descriptor, select.EPOLLRDHUP)
            self._peers[peer.descriptor] = peer
            self._choose_reader()

    def load_alone(self, body: bytes) -> None:
        """Loads the function as if a server had sent this LOAD frame."""
        with self._lock:
            self._function, self._loads_alone = json.loads(body), True
            self._inbox.append((frames.LOAD, frames.NO_CALL, b"", body))
        os.write(self._wake, b"!")

    def exit_if_unused(self) -> None:
        with self._lock:
            if self._function is None and not self._peers:
                exit_now()

    def _choose_reader(self) -> None:
        alone = len(self._peers) == 1
        for descriptor in self._peers:
            self._background.modify(descriptor, select.EPOLLRDHUP if alone else select.EPOLLIN)
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                if alone:
                    self._foreground.register(descriptor, select.EPOLLIN)
                else:
                    self._foreground.unregister(descriptor)

    def _read_in_background(self) -> None:
        while True:
            ready = self._background.poll()
            with self._lock:
                for descriptor, _ in ready:
                    if descriptor == self._asked_to_stop:
                        self._background.unregister(descriptor)
                        self._begin_to_stop()
                    else:
                        self._read(descriptor)
                self._wake_foreground()

    def _wake_foreground(self) -> None:
        if self._inbox:
            with contextlib.suppress(BlockingIOError):
                os.write(self._wake, b"!")

    def _begin_to_stop(self) -> None:
        def stop(after: Callable[[], object]) -> None:
            after()
            with self._lock:
                self._stopping = True
                self._stop_if_unused()
                self._wake_foreground()

        if self.before_stop and self._is_loaded():
            threading.Thread(target=stop, args=(self.before_stop,), daemon=True).start()
        else:
            stop(_do_nothing)

    def _read(self, descriptor: int) -> None:
        if (peer := self._peers.get(descriptor)) is None:
            return
        try:
            data = peer.connection.recv(65536, _DONT_WAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._drop(peer)
        for kind, number, meta, body in peer.decoder.feed(data):
            if kind in frames.CALLS:
                self._admit(peer, kind, number, meta, body)
            elif kind == frames.LOAD:
                self._load(peer, body)
            elif kind == frames.STOP and self.shared:
                peer.hang_up()  # other servers may still be using it
            elif number == frames.NO_CALL or number in peer.calls:
                self._inbox.append((kind, peer.calls.get(number, frames.NO_CALL), meta, body))

    def _admit(self, peer: _Peer, kind: int, number: int, meta: bytes, body: bytes) -> None:
        if self._function is None or not self._is_loaded():
            peer.send(frames.REFUSED, number)
            return
        if self._reserved:
            self._reserved.pop(peer, None)
            now = time.monotonic()
            self._reserved = {other: end for other, end in self._reserved.items() if end > now}
        if len(self._calls) + len(self._reserved) >= self._function["concurrency"]:
            self._refused[peer] = None
            peer.send(frames.REFUSED, number, frames.BUSY)
            return
        ours = peer.calls[number] = next(self._numbers) % (_A_PAST_CALL - 1) + 1
        self._calls[ours] = peer, number
        self._inbox.append((kind, ours, meta, body))

    def _reserve(self) -> _Peer:
        """Keeps a slot for a server that was refused, or the last one answered would always win."""
        peer = next(iter(self._refused))
        del self._refused[peer]
        self._reserved[peer] = time.monotonic() + _RESERVED_FOR
        return peer

    def _is_loaded(self) -> bool:
        return self._load_ended is not None and self._load_ended[0] == frames.LOADED

    def _load(self, peer: _Peer, body: bytes) -> None:
        """Answers a LOAD frame. Every server sends one, and only the first is carried out."""
        function = json.loads(body)
        if self._loads_alone and not self._is_loaded() and self._capture and self._capture.tail:
            peer.send(frames.LOG, frames.NO_CALL, b"stderr", self._capture.tail)  # it has missed it
        if self._function is None:
            self._function = function
            self._inbox.append((frames.LOAD, frames.NO_CALL, b"", body))
        if function["revision"] != self._function["revision"]:
            failure = ["load_failed", "the sandbox holds another revision", ""]
            peer.send(frames.FAILED, frames.NO_CALL, json.dumps(failure).encode())
        elif self._load_ended:
            peer.send(*self._load_ended)
        else:
            self._loaders.append(peer)

    def _report_load(self, kind: int, meta: bytes, body: bytes) -> None:
        with self._lock:
            if kind != frames.LOADING:
                self._load_ended = kind, frames.NO_CALL, meta, body
            if kind == frames.LOADED:
                self.on_loaded()
            elif kind == frames.FAILED:
                self.on_failed(meta)
            for peer in self._loaders:
                peer.send(kind, frames.NO_CALL, meta, body)

    def _log_raw(self, stream: bytes, data: bytes) -> None:
        calls = list(self._calls)
        self.send(frames.LOG, calls[0] if len(calls) == 1 else frames.NO_CALL, stream, data)

    def _log_to_anyone(self, call: int, stream: bytes, data: bytes) -> None:
        """Sends output of no running call to one server, marked so that no call is blamed."""
        peers = list(self._peers.values())
        number = _A_PAST_CALL if call or (len(peers) > 1 and self._load_ended) else frames.NO_CALL
        for peer in ([each for each in self._loaders if each in peers] or peers)[:1]:
            peer.send(frames.LOG, number, stream, data)

    def _drop(self, peer: _Peer) -> None:
        if not self.shared:
            exit_now()
        del self._peers[peer.descriptor]
        self._refused.pop(peer, None)
        for poller in (self._foreground, self._background):
            with contextlib.suppress(FileNotFoundError):
                poller.unregister(peer.descriptor)
        peer.hang_up()
        with peer.writing:
            peer.connection.close()
        self._choose_reader()
        self._inbox += [(frames.CANCEL, ours, b"", b"") for ours in peer.calls.values()]
        if peer.calls and self._function:
            # Its server would have enforced the timeout, and a stuck call holds a slot for ever.
            timer = threading.Timer(self._function["timeout"], lambda: peer.calls and exit_now())
            timer.daemon = True
            timer.start()
        self._stop_if_unused()

    def _stop_if_unused(self) -> None:
        """After SIGTERM, stops once every server has finished its calls and left."""
        if self._stopping and not self._peers:
            if self._calls or not self._is_loaded():
                exit_now()
            self._inbox.append((frames.STOP, frames.NO_CALL, b"", b""))
