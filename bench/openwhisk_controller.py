"""Sends activations through a running OpenWhisk controller, while containers are killed at random.

It reads the acknowledgements on the controller's topic, looks up every record, and watches what the
controller says of its invokers. It starts and builds nothing, and needs the `docker` command.
"""

import argparse
import asyncio
import base64
import json
import random
import secrets
import sys
from collections import Counter, defaultdict
from typing import Any

import aiohttp
from aiokafka import AIOKafkaConsumer, TopicPartition

from bench.results import BenchmarkError, require
from tests.support.docker import docker
from tests.support.openwhisk import frees_a_slot, id_of

_CODE = {
    "nodejs:default": "const main = (p) => new Promise((go) => setTimeout(go, 50, p))",
    "python:default": "import time\ndef main(p): return print('a line') or time.sleep(0.05) or p",
}
_CONTROLLER_GIVES_UP = 180.0
_LATE_WAIT = 5.0
_LOOKUPS = 16
_HEALTH_EVERY = 0.5


class Trial:
    def __init__(self, options: argparse.Namespace, session: aiohttp.ClientSession) -> None:
        self.options, self._session = options, session
        self.sent: dict[str, int] = {}
        """Each accepted activation's number, by its id."""
        self.refused = self.kills = 0
        self.completions: defaultdict[str, list[bool]] = defaultdict(list)
        """For each activation, whether each of its completions told of a system error."""
        self.states: Counter[str] = Counter()
        self._completed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def rest(self, method: str, path: str, value: object = None) -> tuple[int, Any]:
        url = f"{self.options.controller}/api/v1/namespaces/_/{path}"
        async with self._session.request(method, url, json=value) as response:
            return response.status, await response.json()

    async def call(self, actions: list[str], numbers: list[int]) -> None:
        """Makes one call at a time, blocking or not, until no numbers are left."""
        while numbers:
            number = numbers.pop()
            if number % self.options.kill_every == 0:
                await asyncio.to_thread(self._kill_one)
            path = f"actions/{random.choice(actions)}?blocking={('true', 'false')[number % 2]}"
            _, reply = await self.rest("POST", path, {"n": number})
            if not (own_id := reply.get("activationId")):
                self.refused += 1
                continue
            self.sent[own_id] = number
            waiting = asyncio.create_task(self._completed[own_id].wait())
            await asyncio.wait([waiting], timeout=_CONTROLLER_GIVES_UP)
            waiting.cancel()

    async def listen(self, consumer: AIOKafkaConsumer) -> None:
        async for each in consumer:
            if frees_a_slot(ack := json.loads(each.value)):
                self.completions[id_of(ack)].append(bool(ack.get("isSystemError")))
                self._completed[id_of(ack)].set()

    async def watch_health(self) -> None:
        while True:
            async with self._session.get(f"{self.options.controller}/invokers") as response:
                self.states.update((await response.json()).values())
            await asyncio.sleep(_HEALTH_EVERY)

    async def outcomes(self) -> Counter[str]:
        """Counts the records' outcomes. The store's key is the id, so none can be there twice."""
        found: Counter[str] = Counter()
        ids = list(self.sent)
        for start in range(0, len(ids), _LOOKUPS):
            batch = ids[start : start + _LOOKUPS]
            replies = await asyncio.gather(*(self.rest("GET", f"activations/{e}") for e in batch))
            for own_id, (status, record) in zip(batch, replies, strict=True):
                found[_outcome(record, self.sent[own_id]) if status == 200 else "no record"] += 1
        return found

    def _kill_one(self) -> None:
        if names := docker("ps", "--quiet", f"--filter={self.options.containers}").split():
            self.kills += bool(docker("kill", random.choice(names), check=False))


def _outcome(record: dict[str, Any], number: int) -> str:
    if (response := record["response"])["success"]:
        return "success" if response["result"] == {"n": number} else "wrong result"
    return f"{response['status']}: {response['result']['error']}"


async def run(options: argparse.Namespace) -> None:
    """Prints the counts. Raises `BenchmarkError` if any is not as it should be."""
    login = {"Authorization": f"Basic {base64.b64encode(options.auth.encode()).decode()}"}
    async with (
        aiohttp.ClientSession(headers=login) as session,
        AIOKafkaConsumer(bootstrap_servers=options.kafka) as consumer,
    ):
        consumer.assign([partition := TopicPartition(options.topic, 0)])
        await consumer.position(partition)
        trial, actions = Trial(options, session), []
        for kind, code in _CODE.items():
            actions.append(f"bench-{secrets.token_hex(4)}")
            document = {"exec": {"kind": kind, "code": code}}
            status, reply = await trial.rest("PUT", f"actions/{actions[-1]}", document)
            require(status == 200, f"no {kind} action could be made: {reply}")
        numbers = list(range(options.count, 0, -1))
        async with asyncio.TaskGroup() as group:
            watchers = [*map(group.create_task, (trial.listen(consumer), trial.watch_health()))]
            await asyncio.gather(*(trial.call(actions, numbers) for _ in range(options.callers)))
            await asyncio.sleep(_LATE_WAIT)  # for a second completion, and the last records
            for each in watchers:
                each.cancel()
        outcomes = await trial.outcomes()
        for name in actions:
            await trial.rest("DELETE", f"actions/{name}")
    ends = Counter(len(trial.completions[each]) for each in trial.sent)
    system_errors = sum(any(trial.completions[each]) for each in trial.sent)
    print(f"{len(trial.sent)} accepted, {trial.refused} refused, {trial.kills} containers killed")
    print(f"activations by their number of completions: {dict(ends)}")
    print(f"system errors: {system_errors}; the invokers' states, as sampled: {dict(trial.states)}")
    for outcome, count in outcomes.most_common():
        print(f"{count:>6} {outcome}")
    require(ends == {1: options.count}, "not every activation ended once")
    require(not outcomes.keys() & {"no record", "wrong result"}, "a record is amiss")
    failures = options.count - outcomes["success"]
    require(failures <= trial.kills, "more activations failed than containers were killed")
    require(trial.states.keys() == {"up"}, "an invoker was not always healthy")
    require(trial.kills or options.count < options.kill_every, "no container was killed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("controller", help="its address, such as http://127.0.0.1:10001")
    parser.add_argument("--auth", required=True, help="a namespace's key")
    parser.add_argument("--kafka", required=True, help="a broker, as HOST:PORT")
    parser.add_argument("--containers", required=True, help="a `docker ps` filter for what to kill")
    parser.add_argument("--topic", default="completed0")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--callers", type=int, default=3)
    parser.add_argument("--kill-every", type=int, default=100, help="in activations")
    try:
        asyncio.run(run(parser.parse_args()))
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
