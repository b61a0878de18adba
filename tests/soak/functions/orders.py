"""What every function does with a request: tells the witness, and then does as it is told."""

import os
import socket
import time

PIECES = 4
COPIES = 5


class Order:
    """A request is a line of `TOKEN DEED SECONDS`, and then anything. The right reply is all of it."""

    def __init__(self, body, call_id="-"):
        token, self.deed, seconds = body.partition(b"\n")[0].decode().split()
        self.body, self.seconds = body, float(seconds)
        _tell_the_witness(f"{token} {os.urandom(8).hex()} {call_id}".encode())
        if self.deed == "raise":
            raise RuntimeError("as ordered")
        if self.deed == "crash":
            os._exit(3)
        if self.deed == "hang":
            time.sleep(600)
        if self.deed == "flood":
            for _ in range(20_000):
                print("a flood of lines,", "which goes on past the limit of a call's log", token)
        if self.deed == "multiply":
            self.body *= COPIES
        if self.deed == "swell":
            self.ballast = b"x" * 128 * 2**20

    def pieces(self):
        size = len(self.body) // PIECES + 1
        return [self.body[start : start + size] for start in range(0, len(self.body), size)]

    def slowly(self):
        for piece in self.pieces():
            time.sleep(self.seconds / PIECES)
            yield piece


def _tell_the_witness(message):
    """Nothing else happens until it has heard."""
    host, port = os.environ["WITNESS"].split(":")
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.settimeout(0.5)
        line.connect((host, int(port)))
        while True:
            line.send(message)
            try:
                line.recv(1)
                return
            except TimeoutError:
                continue
