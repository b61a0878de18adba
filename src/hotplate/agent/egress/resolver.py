"""A sandbox's DNS server. It forwards what the policy allows, and notes the addresses given."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections import deque
from typing import Callable

from . import dns
from .policy import Address, Policy
from .system_names import SystemNames

_TIMEOUT = 2.0
"""For each server. A C library waits five seconds for this one, so two others get their turn."""
_MOST_THREADS, _MOST_WAITING = 32, 1024
_LARGEST_QUERY = 1232
_MOST_OF_ONE_NAME = 32
_MOST_ANSWERS = 4096
_LARGEST = 65535


class Answers:
    """The names that DNS has given each address for. They outlast their time to live, since
    clients keep addresses for longer."""

    def __init__(self) -> None:
        self._names: dict[Address, tuple[str, ...]] = {}
        self._lock = threading.Lock()

    def note(self, address: Address, names: list[str]) -> None:
        with self._lock:
            known = dict.fromkeys((*names, *self._names.pop(address, ())))
            self._names[address] = tuple(known)[:64]
            if len(self._names) > _MOST_ANSWERS:
                del self._names[next(iter(self._names))]

    def names_of(self, address: Address) -> tuple[str, ...]:
        """Most recent first."""
        with self._lock:
            return self._names.get(address, ())


class Resolver:
    def __init__(
        self,
        policy: Policy,
        answers: Answers,
        system: Callable[[], SystemNames],
        new_socket: Callable[[int, int], socket.socket],
        log: Callable[[str], None],
    ) -> None:
        self._policy, self._answers, self._system = policy, answers, system
        self._new_socket, self._log = new_socket, log
        self._threads = 0
        self._waiting: deque[Callable[[], object]] = deque(maxlen=_MOST_WAITING)
        self._starting = threading.Lock()
        self._refused_name = ""
        self._refused_questions: set[dns.Question] = set()
        self._refusing = threading.Lock()

    def receive(self, server: socket.socket) -> None:
        """Takes one datagram, and answers it from another thread."""
        query, client = server.recvfrom(_LARGEST_QUERY)

        def serve() -> None:
            server.sendto(self._answer(query, socket.SOCK_DGRAM), client)

        with self._starting:
            if not self._start(serve):
                self._waiting.append(serve)

    def accept(self, server: socket.socket) -> None:
        connection, _ = server.accept()

        def serve() -> None:
            with connection:
                connection.settimeout(2 * _TIMEOUT)
                while query := _receive_whole(connection):
                    connection.sendall(dns.with_length(self._answer(query, socket.SOCK_STREAM)))

        with self._starting:
            if not self._start(serve):  # waiting, it would hold a descriptor
                connection.close()

    def _start(self, work: Callable[[], object]) -> bool:
        if has_room := self._threads < _MOST_THREADS:
            threading.Thread(target=self._run, args=(work,), daemon=True).start()
            self._threads += 1
        return has_room

    def _run(self, work: Callable[[], object]) -> None:
        while True:
            with contextlib.suppress(OSError, ValueError):
                work()
            with self._starting:
                if not self._waiting:
                    self._threads -= 1
                    return
                work = self._waiting.popleft()

    def close(self) -> None:
        with self._starting:
            self._waiting.clear()

    def _answer(self, query: bytes, kind: int) -> bytes:
        question, system = dns.question_of(query), self._system()
        spellings = system.spellings(question.name)
        if not self._policy.may_look_up(spellings):
            self._refuse(question, spellings[0])
            return dns.error_reply(query, dns.NO_SUCH_NAME)
        for server in system.servers:
            with contextlib.suppress(OSError, ValueError):
                reply = self._forward(query, server, kind)
                if dns.question_of(reply) == question and reply[3] & 0xF in (0, dns.NO_SUCH_NAME):
                    for address in dns.addresses_in(reply):
                        self._answers.note(address, spellings[::-1])
                    return reply
        return dns.error_reply(query, dns.SERVER_FAILURE)

    def _forward(self, query: bytes, server: str, kind: int) -> bytes:
        number = os.urandom(2)  # which the sandbox cannot know, so it cannot forge the reply
        family, _, _, _, address = socket.getaddrinfo(
            server.encode(), dns.PORT, type=kind, flags=socket.AI_NUMERICHOST
        )[0]
        with self._new_socket(family, kind) as upstream:
            upstream.settimeout(_TIMEOUT)
            upstream.connect(address)
            if kind == socket.SOCK_STREAM:
                upstream.sendall(dns.with_length(number + query[2:]))
                reply = _receive_whole(upstream)
            else:
                upstream.send(number + query[2:])
                reply = upstream.recv(_LARGEST)
        if reply[:2] != number:
            raise ValueError("the reply is to another query")
        return query[:2] + reply[2:]

    def _refuse(self, question: dns.Question, name: str) -> None:
        """One look-up asks for each kind of address in each search domain, and gets one line."""
        with self._refusing:
            asked = self._refused_questions
            if name != self._refused_name or question in asked or len(asked) > _MOST_OF_ONE_NAME:
                self._refused_name = name
                asked.clear()
                if not name.endswith(".arpa"):  # libraries ask for addresses' names unbidden
                    self._log(self._policy.refusal_of_look_up(name))
            asked.add(question)


def _receive_whole(connection: socket.socket) -> bytes:
    return _receive(connection, int.from_bytes(_receive(connection, 2), "big"))


def _receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size and (piece := connection.recv(size - len(data))):
        data += piece
    return data
