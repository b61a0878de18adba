"""Background calls, which have to outlast the server, and which may run again after a fault."""

import http.client
import itertools
import random
from dataclasses import dataclass

FUNCTION = "background"


@dataclass
class Posting:
    """It is made as an `Attempt` is, but its end is asked for later."""

    token: str
    body: bytes
    life: int = 0
    status: int | None = None
    """None if the connection was lost."""
    location: str | None = None
    job: dict | None = None

    def make(self, life):
        self.life = life.number
        try:
            answer = life.server.call(FUNCTION, self.body, headers={"Prefer": "respond-async"})
        except (OSError, http.client.HTTPException):
            return self
        self.status, self.location = answer.status, answer.headers["Location"]
        self.job = answer.json()
        return self


def postings(seed):
    dice = random.Random(f"{seed} {FUNCTION}")
    for number in itertools.count():
        token = f"{FUNCTION}-{number}"
        body = f"{token} {dice.choice(['echo', 'stream'])} {dice.uniform(0, 0.3):.3f}\n"
        yield dice.expovariate(5), Posting(token, body.encode())


def check(run):
    """Each that was accepted ends, and runs again only for a failed attempt or a killed server."""
    for posting in run.postings:
        if posting.status == 202 and posting.job.get("status") in ("queued", "running"):
            posting.job = run.life.server.request(posting.location).json()
        runs = len(run.witness.runs.get(posting.token, ()))
        if not is_sound(posting, runs, kills=run.life.number - posting.life):
            yield "background", f"it ran {runs} times: {posting}"


def is_sound(posting, runs, kills):
    job = posting.job
    if posting.status is None:
        return kills > 0
    if posting.status != 202:  # as while a killed server's holds make it look like a replica
        return runs == 0 and "reason" in job
    if job.get("status") == "succeeded":
        is_right = job["result"]["body"] == posting.body.decode()
        return is_right and 1 <= runs <= job["attempts"] + kills
    return job.get("status") == "dead" and runs <= job["attempts"] + kills
