"""The servers of one installation, their project, and the witness of their functions."""

import contextlib
import http.client
import io
import math
import signal
import subprocess
import time
from pathlib import Path

from tests.soak.witness import Witness
from tests.support.server import Server

LEASE = 2.0
LOST = (OSError, http.client.HTTPException)

_HANDLERS = """
import asyncio
from orders import Order

async def work(request):
    await asyncio.sleep(Order(request.body, request.id).seconds)
    return request.id

async def tick(request):
    moment, job = (request.headers[f"Hotplate-{name}"] for name in ("Scheduled", "Background-Id"))
    Order(f"{moment}/{job} echo 0".encode(), request.id)
    return request.id
"""
_CONFIG = """
defaults: {secrets: {WITNESS: {from_env: WITNESS}}, max_instances: 1, concurrency: 32}
functions:
  direct: {handler: "handlers.py:work"}
  work: {handler: "handlers.py:work"}
  tick: {handler: "handlers.py:tick", schedule: "* * * * * *"}
"""
_FILES = {
    "handlers.py": _HANDLERS,
    "hotplate.yaml": _CONFIG,
    "orders.py": (Path(__file__).parents[1] / "functions" / "orders.py").read_text(),
}


class TimingWitness(Witness):
    def __init__(self, host):
        super().__init__(host)
        self.began = {}
        """By call id."""

    def finish_request(self, request, sender):
        self.began.setdefault(request[0].decode().split()[-1], time.time())
        super().finish_request(request, sender)


class Replica:
    """One server, from its start until it is killed or stopped."""

    def __init__(self, number, folder, database, witness):
        self.number, self.folder = number, folder
        self.killed = math.inf
        self.complaints = []
        flags = ("--database", database, "--database-lease", f"{LEASE}s", "--drain-timeout", "2s")
        self._closing = contextlib.ExitStack()
        self.server = self._closing.enter_context(
            Server(folder, _FILES, *flags, env={"WITNESS": witness.address})
        )
        self.suffix = self.server.call("direct", b"first echo 0").id[-4:]
        """The ids of its calls end in this."""

    def kill(self):
        self.killed = time.time()
        self.server.process.kill()
        self.end(-signal.SIGKILL)

    def end(self, expected=0):
        self.server.process.send_signal(signal.SIGCONT)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                self._closing.close()
        except (AssertionError, subprocess.TimeoutExpired) as error:
            self.complaints.append(str(error))
        if (code := self.server.process.wait()) != expected:
            self.complaints.append(f"it exited with {code}")
        (self.folder / "server.log").rename(self.folder.parent / f"server-{self.number}.log")
