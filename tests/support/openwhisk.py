"""A real `hotplate openwhisk`, its CouchDB, and a controller written from the contract."""

import asyncio
import base64
import json
import os
import secrets
import textwrap
import time
import urllib.error
import urllib.request
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote, urlsplit

import aiohttp
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.support.images import server_image
from tests.support.server import Server
from tests.support.waiting import TIMEOUT

W = "CONFIG_whisk_"
_BLOCKED = "function (doc) { if (doc.blocked) emit(doc.name, 1) }"


def runtime_image():
    return server_image("openwhisk-runtime", Path(__file__).with_name("openwhisk_runtime.py"))


def manifest(image=None, cells=(), families=("test",)):
    name, _, tag = (image or "unused:1").rpartition(":")
    entry = {"image": {"name": name, "tag": tag}, "stemCells": list(cells)}
    return json.dumps({"runtimes": {each: [entry | {"kind": f"{each}:1"}] for each in families}})


def kafka_variables(**given):
    return {f"{W}kafka_{name}": value for name, value in given.items()}


def frees_a_slot(ack):
    return "instance" in ack or "invoker" in ack


def id_of(ack):
    response = ack.get("response", ack.get("activationId"))
    return response if isinstance(response, str) else response["activationId"]


class Couch:
    """Three databases. With a prefix they are its own; the other dialect's names are fixed."""

    def __init__(self, *, prefixed=True):
        self.address = urlsplit(os.environ["COUCHDB_URL"])
        self.prefix = f"t{secrets.token_hex(4)}_" if prefixed else ""
        self.namespace = f"ns{secrets.token_hex(3)}"
        for name in ("whisks", "activations", "subjects"):
            self.request("PUT", name)
        self.request(
            "PUT",
            "subjects/_design/namespaceThrottlings",
            {"views": {"blockedNamespaces": {"map": _BLOCKED}}},
        )

    def request(self, method, path, body=None):
        address = self.address
        login = base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        url = f"http://{address.hostname}:{address.port}/{self.prefix}{path}"
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(url, data, headers, method=method)
            ) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            with error:
                return json.load(error)

    def action(self, name, code, kind="test:1", annotations=(), more=(), exec=(), **limits):
        """Makes or updates it, and returns what a message says of it."""
        path = f"whisks/{quote(f'{self.namespace}/{name}', safe='')}"
        code = textwrap.dedent(code) if isinstance(code, str) else code
        document = {
            "entityType": "action",
            "namespace": self.namespace,
            "name": name,
            "version": "0.0.1",
            "annotations": list(annotations),
            "limits": {"timeout": 30_000, "memory": 128, "logs": 10, "concurrency": 1} | limits,
            "exec": {"kind": kind, "code": code, "binary": False} | dict(exec),
            **dict(more),
        }
        if old := self.request("GET", path).get("_rev"):
            document["_rev"] = old
        revision = self.request("PUT", path, document)["rev"]
        return {
            "action": {"path": self.namespace, "name": name, "version": "0.0.1"},
            "revision": revision,
        }

    def record(self, message):
        found = self.request(
            "GET", f"activations/{message['user']['namespace']['name']}%2F{message['activationId']}"
        )
        return None if "error" in found else found

    def variables(self, dialect, port=None):
        address = self.address
        host, port = ("127.0.0.1", port) if port else (address.hostname, address.port)
        if dialect == "digitalocean":
            return {
                "COUCH_URL": f"http://{host}:{port}",
                "COUCH_USERNAME": address.username,
                "COUCH_PASSWORD": address.password,
            }
        given = {
            "protocol": "http",
            "host": host,
            "port": str(port),
            "username": address.username,
            "password": address.password,
        }
        for entity, name in (
            ("Entity", "whisks"),
            ("Activation", "activations"),
            ("Auth", "subjects"),
        ):
            given[f"databases_Whisk{entity}"] = self.prefix + name
        return {f"{W}couchdb_{key}": value for key, value in given.items()}


class Invoker(Server):
    subcommand = "openwhisk"
    topic_prefix = ""

    def __init__(
        self,
        folder,
        couch,
        *flags,
        dialect="apache",
        kafka=False,
        env=(),
        backend="docker",
        number=None,
        **more,
    ):
        """With no CouchDB, it stands alone."""
        self.couch, self.dialect, self.number = (
            couch,
            dialect,
            number or secrets.randbelow(10**6) + 1,
        )
        variables = {
            "RUNTIMES_MANIFEST": manifest(runtime_image() if backend != "process" else None)
        }
        variables |= couch.variables(dialect) if couch else {}
        flags += (
            "--dialect",
            dialect,
            "--id",
            str(self.number),
            *(() if couch else ["--standalone"]),
        )
        if dialect == "digitalocean":  # which would go on serving for 5 s after the signal
            flags += ("--drain-timeout", "100ms")
        if kafka:
            variables["KAFKA_HOSTS"] = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
            flags += ("--kafka-security", "PLAINTEXT")
        super().__init__(
            folder, {}, *flags, path=None, env=variables | dict(env), backend=backend, **more
        )

    def message(self, action, content=None, *, blocking=True, caller=None, limits=None, **more):
        namespace = {
            "name": caller or self.couch.namespace,
            "uuid": "u",
            "annotations": [{"key": "tier", "value": 1}],
        }
        return {
            "transid": [secrets.token_hex(8), int(time.time() * 1000)],
            "user": {
                "subject": "someone",
                "namespace": namespace,
                "authkey": {"api_key": "u:secret"},
                "limits": limits or {},
            },
            "activationId": secrets.token_hex(16),
            "rootControllerIndex": {"asString": f"c{self.number}", "instanceType": "controller"},
            "blocking": blocking,
            **({} if content is None else {"content": content}),
            **action,
            **more,
        }

    def send(self, message, **more):
        response = self.request("/invoke", json.dumps(message), **more)
        assert response.status == 200
        return response.json()

    def run(self, *arguments, **more):
        """The record of one blocking activation over HTTP."""
        return self.send(self.message(*arguments, **more))["response"]

    def in_use(self, name=""):
        return [each for each in self.api("sandboxes") if f"/{name}" in each["function"]]


class Installed:
    """What a controller needs to know of the chart's first invoker."""

    number, message = 0, Invoker.message

    def __init__(self, couch, topic_prefix=""):
        self.couch, self.topic_prefix = couch, topic_prefix


class Controller:
    """It uses HTTP while the invoker has a free slot, and Kafka when it is full."""

    def __init__(self, invoker, slots=0):
        self.invoker, self._free = invoker, slots
        self.acks, self.pings = defaultdict(list), []
        self._freed = defaultdict(asyncio.Event)

    async def __aenter__(self):
        hosts, number = os.environ["KAFKA_BOOTSTRAP_SERVERS"], self.invoker.number
        self._http = aiohttp.ClientSession()
        self._producer = AIOKafkaProducer(bootstrap_servers=hosts)
        self._consumer = AIOKafkaConsumer(bootstrap_servers=hosts, fetch_max_wait_ms=10)
        await asyncio.gather(self._producer.start(), self._consumer.start())
        topics = [self.invoker.topic_prefix + each for each in (f"completedc{number}", "health")]
        parts = [
            TopicPartition(each, n)
            for each in topics
            for n in await self._producer.partitions_for(each)
        ]
        self._consumer.assign(parts)
        for part in parts:
            await self._consumer.position(part)
        self._listening = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_):
        self._listening.cancel()
        await asyncio.gather(self._consumer.stop(), self._producer.stop(), self._http.close())

    async def invoke(self, message, timeout=TIMEOUT):
        """Returns its acks, once one of them has freed its slot. Raises `TimeoutError`."""
        own_id = message["activationId"]
        self._free -= 1
        try:
            async with asyncio.timeout(timeout):
                if self._free >= 0:
                    url = f"{self.invoker.url}/invoke"
                    async with self._http.post(url, json=message) as response:
                        self._receive(await response.json())
                else:
                    await self.publish(json.dumps(message).encode())
                await self._freed[own_id].wait()
        finally:
            self._free += 1
        return self.acks[own_id]

    async def publish(self, data):
        topic = f"{self.invoker.topic_prefix}invoker{self.invoker.number}"
        await self._producer.send_and_wait(topic, data, partition=0)

    def _receive(self, ack):
        self.acks[id_of(ack)].append(ack)
        if frees_a_slot(ack):
            self._freed[id_of(ack)].set()

    async def _listen(self):
        async for each in self._consumer:
            value = json.loads(each.value)
            if not each.topic.endswith("health"):
                self._receive(value)
            elif value["name"]["instance"] == self.invoker.number:
                self.pings.append(value)
