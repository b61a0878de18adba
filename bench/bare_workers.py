"""The least that a server could do to have forked workers echo requests, each in turn.

It shows what switching between many processes costs by itself. The arguments are the port and the
number of workers. A body has to be small enough for one read.
"""

import asyncio
import itertools
import os
import select
import socket
import sys
from collections import deque

import httptools
import uvloop


def fork_worker(others):
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        return ours
    for each in (ours, *others):
        each.close()
    readable = select.poll()
    readable.register(theirs, select.POLLIN)
    while readable.poll() and (body := theirs.recv(65536)):
        theirs.sendall(body)
    os._exit(0)


class Worker(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.calls = transport, deque()

    def call(self, caller, body):
        self.calls.append((caller, body))
        if len(self.calls) == 1:
            self.transport.write(body)

    def data_received(self, body):
        caller, _ = self.calls.popleft()
        if not caller.is_closing():
            caller.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        if self.calls:
            self.transport.write(self.calls[0][1])


class Caller(asyncio.Protocol):
    def __init__(self, workers):
        self.workers, self.body = workers, b""
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport):
        self.transport = transport

    def on_body(self, piece):
        self.body += piece

    def on_message_complete(self):
        next(self.workers).call(self.transport, self.body or b"empty")
        self.body = b""


async def main(port, sockets):
    loop = asyncio.get_running_loop()
    workers = [(await loop.create_connection(Worker, sock=each))[1] for each in sockets]
    in_turn = itertools.cycle(workers)
    server = await loop.create_server(lambda: Caller(in_turn), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    sockets = []
    for _ in range(int(sys.argv[2])):
        sockets.append(fork_worker(sockets))
    uvloop.run(main(int(sys.argv[1]), sockets))
