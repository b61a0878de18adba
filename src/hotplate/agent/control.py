"""A zygote's connection to the server, on which they exchange lines of JSON."""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any

_decode = json.JSONDecoder().raw_decode
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(64 * 4)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))

ACKNOWLEDGES = sys.platform == "darwin"
"""macOS can lose a descriptor that its sender closes while it is on its way."""


class Control:
    def __init__(self, descriptor: int) -> None:
        # It comes with its number in the server, which may be too high for `select`.
        self.connection = socket.socket(fileno=os.dup(descriptor))
        os.close(descriptor)
        self.connection.setblocking(True)
        self.connection.set_inheritable(False)
        self.descriptors: list[int] = []
        self._unread = b""

    def send(self, **message: Any) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        """Waits for some bytes, and returns the messages that they complete."""
        data, extras, _, _ = self.connection.recvmsg(4096, _DESCRIPTOR_SPACE, _CLOSE_ON_EXEC)
        if not data:
            raise ConnectionResetError
        for _, _, packed in extras:
            self.descriptors += (descriptors := memoryview(packed).cast("i"))
            if ACKNOWLEDGES:
                self.send(event="received", count=len(descriptors))
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [_decode(line.decode())[0] for line in lines]

    def receive_one(self) -> dict[str, Any]:
        while not (messages := self.receive()):
            pass
        return messages[0]

    def ask_for_id_maps(self) -> None:
        self.send(event="map_ids")
        self.receive_one()
