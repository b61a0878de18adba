"""Activations through Kafka, health, records, and stopping."""

import asyncio
import os
import ssl
import urllib.request

import pytest
import trustme
from aiokafka import AIOKafkaConsumer, TopicPartition

from hotplate.web import tls
from tests.support.cable import Cable
from tests.support.docker import owner_of, things_of
from tests.support.openwhisk import (
    Controller,
    Couch,
    Invoker,
    W,
    frees_a_slot,
)
from tests.support.services import REGISTRY, needs
from tests.support.waiting import TIMEOUT, eventually, soon

pytestmark = [needs("docker"), needs("couchdb"), needs("kafka")]

ECHO = "def main(args): return print('said') or args"
SLEEPS = "import time\ndef main(args): return time.sleep(args['seconds']) or args"


@pytest.fixture(scope="module")
def invoker(tmp_path_factory):
    couch = Couch()
    couch.request("PUT", "subjects/banned", {"blocked": True, "name": "banned"})
    given = {
        f"{W}containerPool_userMemory": "256m",
        f"{W}invoker_username": "me",
        f"{W}invoker_password": "pw",
    }
    given[f"{W}parameterStorage_aes128"] = "A" * 22 + "=="
    with Invoker(tmp_path_factory.mktemp("kafka"), couch, kafka=True, env=given) as server:
        yield server


@pytest.fixture
async def controller(invoker):
    async with Controller(invoker) as controller:
        yield controller


def kinds(acks):
    names = {(True, False): "result", (False, True): "completion", (True, True): "combined"}
    return sorted(names["response" in each, frees_a_slot(each)] for each in acks)


async def stored(invoker, message):
    return await soon(lambda: invoker.couch.record(message))


async def test_each_case_gets_its_kinds_of_ack(invoker, controller):
    async def invoke(count, action, *arguments, **more):
        acks = await controller.invoke(message := invoker.message(action, *arguments, **more))
        await soon(lambda: len(acks) == count)
        return message, acks, next((each["response"] for each in acks if "response" in each), None)

    couch = invoker.couch
    logged, unlogged = couch.action("logged", ECHO), couch.action("unlogged", ECHO, logs=0)
    await controller.publish(b"not a message")
    message, acks, record = await invoke(2, logged, [1])
    assert (kinds(acks), record["logs"], record["response"]["result"]) == (
        ["completion", "result"],
        [],
        [1],
    )
    assert (await stored(invoker, message))["logs"][0].endswith("stdout: said")
    assert kinds((await invoke(1, logged, blocking=False))[1]) == ["completion"]
    assert kinds((await invoke(1, unlogged))[1]) == ["combined"]
    absent = {"action": {"path": "a", "name": "b"}}
    message, acks, response = await invoke(1, absent, blocking=False)
    assert (kinds(acks), response) == (["combined"], message["activationId"])
    assert (await stored(invoker, message))["response"]["statusCode"] == 1
    _, acks, record = await invoke(1, logged, {"a": "x"}, lockedArgs={"a": "aes-128"})
    assert (acks[0]["isSystemError"], record["response"]["statusCode"]) == (False, 2)
    blocked, acks, response = await invoke(1, logged, caller="banned")
    assert (kinds(acks), response, acks[0]["isSystemError"]) == (
        ["combined"],
        blocked["activationId"],
        False,
    )
    message, acks, response = await invoke(
        2, couch.action("large", "def main(a): return {'a': '\"' * 2**20}")
    )
    assert response == message["activationId"]
    assert (await stored(invoker, message))["response"]["statusCode"] == 1
    assert couch.record(blocked) is None


async def test_a_full_invoker_reads_no_further_and_old_revisions_still_run(invoker, controller):
    old = invoker.couch.action("busy", SLEEPS)
    messages = [
        invoker.message(old, {"seconds": 0.5 if n < 2 else 0}, blocking=False) for n in range(12)
    ]
    running = asyncio.gather(*map(controller.invoke, messages))
    await soon(lambda: invoker.in_use("busy"))
    invoker.couch.action("busy", f"{SLEEPS}\n")
    while not running.done():
        assert sum(each["running"] + each["waiting"] for each in invoker.api("functions")) <= 2
        await asyncio.wait([running], timeout=0.02)
    assert {acks[0]["isSystemError"] for acks in await running} == {False}
    reader = AIOKafkaConsumer(
        bootstrap_servers=os.environ["KAFKA_BOOTSTRAP_SERVERS"],
        group_id=f"invoker{invoker.number}",
        enable_auto_commit=False,
    )
    async with reader:
        part = TopicPartition(f"invoker{invoker.number}", 0)
        assert await reader.committed(part) == (await reader.end_offsets([part]))[part]


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    folder, given = tmp_path_factory.mktemp("sharing"), {f"{W}concurrencyLimit_max": "3"}
    with Invoker(folder, Couch(), kafka=True, env=given) as server:
        yield server


@pytest.mark.parametrize(
    "spec",
    [
        {"code": "", "kind": "blackbox", "exec": {"image": f"{REGISTRY}/tests/absent"}},
        {"code": "def main(:"},
        {"code": "import os\ndef main(a): os._exit(1)"},
    ],
    ids=["start", "init", "run"],
)
async def test_a_failure_with_several_activations_gives_each_one_ack_and_one_record(sharing, spec):
    invoker = sharing
    action = invoker.couch.action("failing", concurrency=3, **spec)
    messages = [invoker.message(action) for _ in range(6)]
    async with Controller(invoker, slots=3) as controller:
        await asyncio.gather(*map(controller.invoke, messages))
        for message in messages:
            assert (await stored(invoker, message))["response"]["statusCode"] == 2
        assert [sum(map(frees_a_slot, acks)) for acks in controller.acks.values()] == [1] * 6


async def test_pings_stop_while_it_is_disabled(invoker, controller):
    def order(path, login="bWU6cHc="):
        return invoker.request(path, b"", headers={"Authorization": f"Basic {login}"}).status

    await soon(lambda: controller.pings)
    assert (controller.pings[0]["isEnabled"], controller.pings[0]["name"]["userMemory"]) == (
        True,
        "256 MB",
    )
    assert (order("/disable", "bm8="), order("/disable")) == (401, 200)
    await soon(lambda: not controller.pings[-1]["isEnabled"])
    assert order("/enable") == 200
    await soon(lambda: controller.pings[-1]["isEnabled"])
    assert sum(not each["isEnabled"] for each in controller.pings) == 1


async def test_the_other_dialect_sends_one_ack_and_drops_what_is_stale(start):
    flags, given = ("--confined", "false"), {"CONTAINERS_SUBNET": "192.0.2.0/24"}
    invoker = start(Couch(prefixed=False), *flags, dialect="digitalocean", kafka=True, env=given)
    action = invoker.couch.action("f", f"open('/app/writable', 'w')\n{ECHO}")
    invoker.couch.action("f", "def main(a): return {'newer': 1}")
    fresh, background = invoker.message(action), invoker.message(action, blocking=False)
    stale = invoker.message(action, transid=["old", 1])
    async with Controller(invoker) as controller:
        [[ack], [dropped], _] = await asyncio.gather(
            *map(controller.invoke, (fresh, stale, background))
        )
    assert (ack["response"]["response"]["result"], len(ack["response"]["logs"])) == ({}, 1)
    assert dropped["response"] == stale["activationId"]
    assert "no effect: CONTAINERS_SUBNET" in invoker.log
    await stored(invoker, background)
    assert (invoker.couch.record(fresh), invoker.couch.record(stale)) == (None, None)


async def test_with_no_engine_the_health_action_reports_a_system_error(start):
    invoker = start(Couch(), kafka=True, env={"DOCKER_HOST": "unix:///nonexistent/docker.sock"})
    health = invoker.couch.action("invokerHealthTestAction0", ECHO) | {"revision": None}
    async with Controller(invoker) as controller:
        [ack] = await controller.invoke(
            invoker.message(health, blocking=False, transid=["sid_invokerHealth", 5])
        )
    assert (ack["isSystemError"], ack["transid"]) == (True, ["sid_invokerHealth", 5])


async def test_a_signal_lets_a_running_action_be_acked_and_stored_and_leaves_nothing(start):
    invoker = start(Couch(), "--drain-timeout", "1h", kafka=True)
    message = invoker.message(invoker.couch.action("f", SLEEPS), {"seconds": 3}, blocking=False)
    async with Controller(invoker) as controller:
        acks = asyncio.create_task(controller.invoke(message))
        await soon(lambda: controller.pings and any(each["running"] for each in invoker.in_use()))
        invoker.process.terminate()
        assert not (await acks)[0]["isSystemError"]
        assert not controller.pings[-1]["isEnabled"]
    assert invoker.process.wait(TIMEOUT) == 0
    assert invoker.couch.record(message)["response"]["result"] == {"seconds": 3}
    assert not things_of(owner_of(invoker))


def test_records_wait_on_the_disk_while_couchdb_is_away_even_across_a_restart(tmp_path):
    couch = Couch()
    couch.request(
        "PUT",
        "activations/_design/strict",
        {
            "validate_doc_update": "function (d) { if (d.namespace == 'refused') throw {forbidden: 'no'} }"
        },
    )
    cable, action = (
        Cable((couch.address.hostname, couch.address.port)).plug_in(),
        couch.action("f", ECHO),
    )
    with Invoker(tmp_path, couch, env=couch.variables("apache", cable.port)) as invoker:
        invoker.run(action)
        cable.unplug()
        messages = [invoker.message(action) for _ in range(20)]
        for message in (invoker.message(action, caller="refused"), *messages):
            assert not invoker.send(message)["isSystemError"]
    with Invoker(tmp_path, couch, env=couch.variables("apache", cable.port)) as invoker:
        assert not any(map(couch.record, messages))
        cable.plug_in()
        eventually(lambda: all(map(couch.record, messages)))
        eventually(lambda: "CouchDB refused a record: refused/" in invoker.log)
    cable.unplug()


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1", "kafka.test").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "own.pem"
    )
    return tmp_path / "ca.pem", tmp_path / "own.pem"


def test_the_port_can_require_a_client_certificate(start, certificates):
    authority, own = certificates
    invoker = start(
        Couch(),
        "--tls-cert",
        own,
        "--tls-key",
        own,
        "--tls-client-ca",
        authority,
        backend="process",
    )
    context = ssl.create_default_context(cafile=authority)
    with pytest.raises(OSError, match=r"."):
        urllib.request.urlopen(f"{invoker.url}/ping", context=context)
    context.load_cert_chain(own)
    with urllib.request.urlopen(f"{invoker.url}/ping", context=context) as reply:
        assert reply.read() == b"pong"


async def test_a_broker_s_certificate_is_checked_against_the_given_name(certificates):
    authority, own = certificates
    async with await asyncio.start_server(
        lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=tls.server_context(own, own)
    ) as server:
        address = server.sockets[0].getsockname()
        (await asyncio.open_connection(*address, ssl=tls.client_context(authority, "kafka.test")))[
            1
        ].close()
        with pytest.raises(ssl.SSLCertVerificationError):
            await asyncio.open_connection(*address, ssl=tls.client_context(authority, "other.test"))
