"""One server, from its start until it is killed or stopped."""

import contextlib
import io
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support.server import Server
from tests.support.waiting import TIMEOUT, eventually

_HERE = Path(__file__).parent
_LIMITS = ("--max-buffered-size", "8Mi", "--max-request-size", "1Mi")
"""Low enough that slow readers use up their function's share."""
_PARTICULAR = re.compile(r":\[\d+\]|\b[0-9a-f]+\b")
_COMPLAINT = re.compile(
    r"^(?:\S+ )?(?:error|ERROR)\b.*|^.*never (?:retrieved|awaited).*", re.MULTILINE
)


class Life:
    def __init__(self, number, folder, site, variables, program):
        self.number = number
        self.killed = self.flushed = math.inf
        """When it was killed, and when it had last been made to write its records."""
        self.offspring = []
        """The processes that it had when it ended."""
        self.complaints = []
        self._folder, self._census = folder, folder / "census.json"
        self._closing = contextlib.ExitStack()
        self.server = self._closing.enter_context(
            Server(
                folder,
                {each.name: each.read_bytes() for each in (_HERE / "functions").glob("*.*")},
                *("--drain-timeout", "2s", *_LIMITS, *site.flags),
                backend=site.name,
                command=(sys.executable, "-m", program),
                env=variables | site.variables | {"CENSUS": str(self._census)},
                cwd=_HERE.parents[1],
            )
        )
        self.url = self.server.url
        self.process = psutil.Process(self.server.process.pid)

    def kill(self):
        self.offspring = self.server.descendants()
        self.flushed = time.monotonic()
        self.server.api("calls?limit=1")
        self.killed = time.monotonic()
        self.process.kill()
        self._end(-signal.SIGKILL)

    def stop(self):
        if self.server.process.poll() is None:
            self.offspring = self.server.descendants()
        self._end(0)

    def census(self):
        self._census.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        eventually(self._census.exists)
        return Counter(json.loads(self._census.read_text()))

    def descriptors(self, cable_port):
        """By kind: its own, and those of the zygote."""
        kinds = Counter()
        for process in (self.process, *self.process.children()):
            with contextlib.suppress(psutil.Error):
                whose = "the server" if process == self.process else "a child of the server"
                to_service = {
                    each.fd
                    for each in process.net_connections()
                    if each.raddr and each.raddr.port == cable_port
                }
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    with contextlib.suppress(OSError):
                        kind = _PARTICULAR.sub("", os.readlink(link))
                        kinds[whose, "service" if int(link.name) in to_service else kind] += 1
        return kinds

    def _end(self, expected):
        if not (log := self._folder / "server.log").exists():
            return
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                self._closing.close()
        except AssertionError as error:
            self.complaints.append(str(error))
        except subprocess.TimeoutExpired:
            self.complaints.append(f"it did not stop within {TIMEOUT:.0f}s")
        if (code := self.server.process.wait()) != expected:
            self.complaints.append(f"it exited with {code}")
        self.complaints += _COMPLAINT.findall(self.server.log)
        log.rename(self._folder / f"server-{self.number}.log")
