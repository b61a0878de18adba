"""Mixed load, and what each caller saw of it."""

import contextlib
import http.client
import itertools
import json
import random
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.soak.functions.orders import COPIES

MIX = {
    "sync": {"echo": 12, "stream": 4, "raise": 1, "flood": 0.5, "multiply": 1},
    "async": {"echo": 12, "stream": 4, "raise": 1, "flood": 0.5, "multiply": 1},
    "command": {"echo": 8, "raise": 1},
    "web": {"echo": 12, "stream": 4, "flood": 0.5, "multiply": 1},
    "fragile": {"echo": 60, "stream": 15, "crash": 2, "hang": 1, "swell": 1},
}
"""How often each function is ordered to do what."""
CALLERS_EACH = 3

_PAUSE = {"command": 0.3}
_USUAL_PAUSE = 0.05
_SLOW_READS = 10
"""Of the start of a reply that was multiplied, so that the rest waits for its reader."""
_LONGEST_ANSWER = 150.0
"""More than `start_timeout` and `timeout` together."""


@dataclass
class Attempt:
    token: str
    function: str
    deed: str = "echo"
    seconds: float = 0.0
    size: int = 100
    hangs_up_after: float | None = None
    deadline: float | None = None

    life: int = 0
    """Which of the servers it went to."""
    sent: float = 0.0
    ended: float = 0.0
    outcome: str = ""
    """`ok`, an error's reason, or: `hung up`, `cut short`, `lost`, `unanswered`, `wrong`."""
    said: str = ""
    id: str | None = None
    sandbox: str | None = None

    def __str__(self):
        where = f" in {self.sandbox}" if self.sandbox else ""
        return (
            f"{self.token} ({self.deed}, id {self.id}){where}: {self.outcome} {self.said}".strip()
        )

    def make(self, life):
        head = f"{self.token} {self.deed} {self.seconds:.3f}\n".encode()
        body = head + random.Random(self.token).randbytes(self.size)
        headers = {"Hotplate-Timeout": f"{self.deadline:.3f}s"} if self.deadline else {}
        connection = http.client.HTTPConnection(urlsplit(life.url).netloc, timeout=_LONGEST_ANSWER)
        self.life, self.sent = life.number, time.monotonic()
        try:
            with contextlib.closing(connection):
                connection.request("POST", f"/fn/{self.function}", body, headers)
                connection.sock.settimeout(self.hangs_up_after or _LONGEST_ANSWER)
                with connection.getresponse() as response:
                    self._read(response, body * (COPIES if self.deed == "multiply" else 1))
        except TimeoutError:
            self.outcome = "hung up" if self.hangs_up_after else "unanswered"
        except (OSError, http.client.HTTPException) as error:
            self.outcome, self.said = "cut short" if self.id else "lost", repr(error)
        self.ended = time.monotonic()
        return self

    def _read(self, response, body):
        self.id, self.sandbox = map(response.getheader, ("Hotplate-Id", "Hotplate-Sandbox"))
        reply = b""
        for _ in range(_SLOW_READS if self.deed == "multiply" else 0):
            time.sleep(0.05)
            reply += response.read1(10_000)
        reason, reply = response.getheader("Hotplate-Error"), reply + response.read()
        if reason and self.id:
            self.outcome, self.said = reason, json.loads(reply)["detail"]
        elif self.id and (response.status, reply) == (200, body):
            self.outcome = "ok"
        else:
            self.outcome, self.said = "wrong", f"{response.status} {reply[:80]}"


def attempts(seed, function, caller):
    """One caller's, each with the pause before it. They depend on nothing but the arguments."""
    dice, deeds = random.Random(f"{seed} {function} {caller}"), MIX[function]
    for number in itertools.count():
        [deed] = dice.choices(list(deeds), list(deeds.values()))
        attempt = Attempt(f"{function}-{caller}-{number}", function, deed)
        attempt.seconds = dice.uniform(0, dice.choices([0.005, 0.1, 0.6], [14, 5, 1])[0])
        [attempt.size] = dice.choices([100, 20_000, 600_000], [40, 9, 1])
        if deed == "multiply":
            attempt.size = 600_000
        timeout, luck = 0.001 + dice.uniform(0, 1.5 * attempt.seconds), dice.random()
        if luck < 0.1:
            attempt.hangs_up_after = timeout
        elif luck < 0.2:
            attempt.deadline = timeout
        # Now and then for long enough that sandboxes are paused or expire.
        pause = dice.expovariate(1 / _PAUSE.get(function, _USUAL_PAUSE))
        yield dice.uniform(1, 3) if dice.random() < 0.01 else pause, attempt
