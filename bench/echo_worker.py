"""The least that a Python worker behind nginx could do: send each request's body back."""

import asyncio
import re
import sys

import uvloop

LENGTH = re.compile(rb"Content-Length: (\d+)")


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread = transport, b""

    def data_received(self, data):
        self.unread += data
        head, ended, body = self.unread.partition(b"\r\n\r\n")
        if ended and len(body) >= int(LENGTH.search(head)[1]):
            self.unread = b""
            self.transport.write(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )


async def main():
    server = await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
