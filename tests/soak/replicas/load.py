"""What callers and operators do to the servers, and what they see."""

import time
from dataclasses import dataclass

from tests.soak.replicas.servers import LOST, Replica
from tests.support.files import write_files

_APP = "import os\ndef handler(request): return [{}, os.environ['WORD']]\n"
_APP_CONFIG = "functions: {app: {secrets: {WORD: {from_store: word}}}}"


@dataclass
class Request:
    replica: Replica
    function: str
    token: str
    seconds: float = 0.0
    sent: float = 0.0
    ended: float = 0.0
    status: int | None = None
    """None if the connection was lost."""
    said: str = ""
    id: str | None = None
    location: str | None = None
    outcome: dict | None = None
    """Of a background call, when it was first seen to have ended."""

    def __str__(self):
        where = f"{self.token} on server {self.replica.number} at {clock(self.sent)}"
        return f"{where}: {self.status} {self.said[:200]}"

    def make(self, headers=None):
        body = f"{self.token} echo {self.seconds:.3f}\n".encode()
        self.sent = time.time()
        try:
            reply = self.replica.server.call(self.function, body, headers=headers)
            self.status, self.said = reply.status, reply.text
            self.id, self.location = reply.id, reply.headers["Location"]
        except LOST as error:
            self.said = repr(error)
        self.ended = time.time()
        return self

    def post(self):
        return self.make({"Prefer": "respond-async"})

    def look(self, replica):
        """A background call's outcome, if it has one and the server can say."""
        try:
            reply = replica.server.request(self.location)
        except LOST:
            return None
        return reply.json() if reply.status == 200 else None


@dataclass
class Change:
    kind: str
    sent: float
    ended: float = 0.0
    refusal: str | None = None

    def __str__(self):
        return f"the {self.kind} at {clock(self.sent)}"


class Operator:
    """Changes the deployed function `app`, which answers with its edition and its secret."""

    def __init__(self, folder):
        self.changes = []
        self._folder = folder
        self._serving = [None, None]
        self._replaced = {}
        """By edition, the one to which a rollback returns."""
        self._wanted = self._serving

    @property
    def may_roll_back(self):
        return self._replaced.get(self._serving[0]) is not None

    @property
    def allowed(self):
        """A change whose command failed may have been made, but only as a whole."""
        return [self._wanted, self._serving] if self.changes[-1].refusal else [self._wanted]

    def change(self, kind, replica):
        number, (edition, word) = len(self.changes), self._serving
        self.changes.append(change := Change(kind, time.time()))
        if kind == "deploy":
            files = {"app.py": _APP.format(number), "hotplate.yaml": _APP_CONFIG}
            self._wanted, self._replaced[number] = [number, word], edition
            result = replica.server.cli("deploy", write_files(self._folder, files))
        elif kind == "rollback":
            self._wanted = [self._replaced[edition], word]
            self._replaced[self._wanted[0]] = None  # so the next rollback follows a deploy
            result = replica.server.cli("rollback", "app")
        else:
            self._wanted = [edition, f"word-{number}"]
            result = replica.server.cli("secret", "set", "word", stdin=self._wanted[1].encode())
        change.ended = time.time()
        change.refusal = (result.err.strip() or "it failed") if result.returncode else None
        return change

    def settle(self, serving):
        self._serving = serving


def clock(moment):
    return time.strftime("%H:%M:%S", time.gmtime(moment)) + f"{moment % 1:.2f}"[1:]
