"""The Python agent on its own, with no zygote or container, as a simple backend starts it."""

from __future__ import annotations

import gc
import socket

from .channel import SocketChannel
from .preload import preload
from .serve import serve


def main(descriptor: str) -> None:
    """Serves one function over the inherited socket `descriptor`, until that is closed."""
    preload(None, (), own_packages=True)
    gc.enable()
    serve(SocketChannel(socket.socket(fileno=int(descriptor))), None)
