"""What needs a real broker: making the topic, security, compression, and sharing the group."""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import subprocess
from collections import Counter

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import CommitFailedError

from hotplate.fronts.openwhisk.dialects import APACHE
from hotplate.fronts.openwhisk.kafka import Kafka
from hotplate.fronts.openwhisk.kafka_settings import read_kafka_settings
from hotplate.fronts.openwhisk.kafka_tls import kafka_tls_context
from hotplate.fronts.openwhisk.variables import Variables
from hotplate.model.errors import SetupError
from tests.support.openwhisk import Controller, Couch, frees_a_slot, kafka_variables
from tests.support.services import needs
from tests.support.waiting import TIMEOUT, soon

pytestmark = needs("kafka")

HOSTS = os.environ.get("KAFKA_BOOTSTRAP_SERVERS")
CERTIFICATES = os.environ.get("LAB_KAFKA_CERTIFICATES")
USER, PASSWORD = map(os.environ.get, ("LAB_KAFKA_USER", "LAB_KAFKA_PASSWORD"))
ECHO = "def main(args): return args"


@contextlib.asynccontextmanager
async def client(protocol="PLAINTEXT", **given):
    """The invoker's own client, not yet open, on a topic of its own."""
    hosts = HOSTS if protocol == "PLAINTEXT" else os.environ[f"LAB_KAFKA_{protocol}"]
    variables = kafka_variables(common_securityProtocol=protocol, **given)
    settings = read_kafka_settings(Variables(APACHE, variables | {"KAFKA_HOSTS": hosts}, {}))
    tls = settings.tls and kafka_tls_context(settings.tls, None)
    kafka = Kafka(settings, f"invoker{secrets.token_hex(4)}", tls)
    try:
        async with asyncio.timeout(TIMEOUT):
            yield kafka
    finally:
        await kafka.close()


async def take(kafka):
    while not (messages := await kafka.commit(await kafka.read(10))):
        pass
    return [each.value for each in messages]


async def round_trip(kafka):
    await kafka.open()
    await kafka.send(kafka.topic, b"said" * 1000)
    kafka.join()
    assert await take(kafka) == [b"said" * 1000]


async def describe(topic):
    """How many partitions it has, and its config."""
    admin = AIOKafkaAdminClient(bootstrap_servers=HOSTS)
    await admin.start()
    try:
        [found] = await admin.describe_topics([topic])
        [reply] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    finally:
        await admin.close()
    return len(found["partitions"]), {name: value for name, value, *_ in reply.resources[0][-1]}


async def test_the_topic_is_created_with_upstream_s_settings_or_the_given_ones():
    usual = {
        "segment.bytes": "536870912",
        "retention.bytes": "1073741824",
        "retention.ms": "172800000",
        "max.message.bytes": "1054644",
    }
    async with client() as kafka:
        await kafka.open()
        await kafka.send(kafka.topic, bytes(1_054_000))  # more than a broker's own default
        partitions, config = await describe(kafka.topic)
        assert (partitions, usual.items() <= config.items()) == (1, True)
    given = {"topics_invoker_retentionMs": "300000", "topics_invoker_partitions": "2"}
    async with client(topics_prefix="own-", **given) as kafka:
        await kafka.open()
        partitions, config = await describe(kafka.topic)
        assert (kafka.topic[:4], partitions, config["retention.ms"]) == ("own-", 2, "300000")


async def test_a_topic_that_the_broker_will_not_create_is_reported(caplog):
    async with client(replicationFactor="3") as kafka:
        await kafka.open()
    assert "InvalidReplicationFactor" in caplog.text


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
async def test_a_topic_may_be_compressed_by_the_broker_or_by_the_sender(codec):
    for name in ("topics_invoker_compressionType", "producer_compressionType"):
        async with client(**{name: codec}) as kafka:
            await round_trip(kafka)


def jaas(mechanism, password=PASSWORD):
    module = "plain.Plain" if mechanism == "PLAIN" else "scram.Scram"
    line = f'org.apache.kafka.common.security.{module}LoginModule required username="{USER}"'
    return {
        "common_saslMechanism": mechanism,
        "common_saslJaasConfig": f'{line} password="{password}";',
        "common_sslTruststoreLocation": f"{CERTIFICATES}/ca.crt",
    }


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
async def test_sasl(protocol, mechanism):
    async with client(protocol, **jaas(mechanism)) as kafka:
        await round_trip(kafka)


@pytest.mark.parametrize(
    ("protocol", "given", "why"),
    [
        ("SASL_SSL", jaas("SCRAM-SHA-512", "wrong"), "Authentication failed"),
        ("SSL", {}, "CERTIFICATE_VERIFY_FAILED"),
        ("SSL", {"common_sslTruststoreLocation": f"{CERTIFICATES}/ca.crt"}, "Connection"),
    ],
    ids=["password", "authority", "certificate"],
)
async def test_the_log_says_why_the_broker_refuses(protocol, given, why, caplog):
    async with client(protocol, **given) as kafka:
        opening = asyncio.create_task(kafka.open())
        await soon(lambda: any(why in each for each in caplog.messages if "still trying" in each))
        assert opening.cancel()
        await asyncio.wait([opening])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Made by Java's own keytool. The JKS key has a password of its own."""
    folder = tmp_path_factory.mktemp("stores")
    trust = f"keytool -importcert -noprompt -file {CERTIFICATES}/ca.crt -storepass trusting"
    for command in (
        f"openssl pkcs12 -export -in {CERTIFICATES}/client.crt -inkey {CERTIFICATES}/client.key"
        " -name own -out key.PKCS12 -passout pass:storing",
        "keytool -importkeystore -srckeystore key.PKCS12 -srcstorepass storing -srcalias own"
        " -destkeystore key.JKS -deststoretype JKS -deststorepass storing -destkeypass unlocking",
        f"{trust} -keystore trust.JKS -storetype JKS",
        f"{trust} -keystore trust.PKCS12 -storetype PKCS12",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return lambda kind: {
        "common_sslTruststoreLocation": str(folder / f"trust.{kind}"),
        "common_sslTruststorePassword": "trusting",
        "common_sslKeystoreLocation": str(folder / f"key.{kind}"),
        "common_sslKeystorePassword": "storing",
        "common_sslKeyPassword": "unlocking" if kind == "JKS" else "",
    }


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
async def test_a_client_certificate_from_java_s_stores(stores, kind):
    async with client("SSL", **stores(kind)) as kafka:
        await round_trip(kafka)


@pytest.mark.parametrize("name", ["Truststore", "Keystore", "Key"])
async def test_a_wrong_password_for_a_jks_store_is_refused(stores, name):
    with pytest.raises(SetupError, match="password is wrong"):
        async with client("SSL", **stores("JKS") | {f"common_ssl{name}Password": "wrong"}):
            pass


@needs("couchdb")
@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("SSL", f"--kafka-cert {CERTIFICATES}/client.crt --kafka-key {CERTIFICATES}/client.key"),
        (
            "SASL_SSL",
            f"--kafka-sasl-mechanism SCRAM-SHA-256 --kafka-username {USER} "
            f"--kafka-password {PASSWORD} --kafka-server-name lab",
        ),
    ],
    ids=["certificate", "sasl"],
)
async def test_an_invoker_takes_its_credentials_from_flags(start, protocol, flags):
    flags = f"--kafka-security {protocol} --ca {CERTIFICATES}/ca.crt {flags}".split()
    given = {"KAFKA_HOSTS": os.environ[f"LAB_KAFKA_{protocol}"]}
    invoker = start(Couch(), *flags, env=given, backend="process")
    message = invoker.message(invoker.couch.action("f", ECHO, "python:3", logs=0), {"a": 1})
    async with Controller(invoker) as controller:
        [ack] = await controller.invoke(message)
    assert ack["response"]["response"]["result"] == {"a": 1}


async def test_starting_from_the_latest_skips_only_what_came_before_opening():
    async with client(consumer_autoOffsetReset="latest") as kafka:
        async with AIOKafkaProducer(bootstrap_servers=HOSTS) as producer:
            await producer.send_and_wait(kafka.topic, b"before")
        for message in (b"before joining", b"before joining again"):
            await kafka.open()
            await kafka.send(kafka.topic, message)
            kafka.join()
            assert await take(kafka) == [message]


@pytest.mark.parametrize("was_stored", [True, False])
async def test_after_a_failed_commit_messages_are_run_only_if_it_was_stored(was_stored):
    async with client() as kafka:
        await kafka.open()
        await kafka.send(kafka.topic, b"once")
        kafka.join()
        commit = kafka._consumer.commit

        async def failing(offsets):
            if was_stored:
                await commit(offsets)
            raise CommitFailedError

        kafka._consumer.commit = failing
        while not (messages := await kafka.read(1)):
            pass
        assert (len(await kafka.commit(messages)), kafka.has_topic) == (was_stored, False)


@contextlib.asynccontextmanager
async def old_invoker(number, name, taken):
    """A member of the group that commits each message and then adds its id to `taken`."""
    consumer = AIOKafkaConsumer(
        f"invoker{number}",
        bootstrap_servers=HOSTS,
        client_id=name,
        group_id=f"invoker{number}",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        heartbeat_interval_ms=200,
        partition_assignment_strategy=[RangePartitionAssignor],
    )

    async def consume():
        async for each in consumer:
            with contextlib.suppress(CommitFailedError):
                await consumer.commit()
                taken.append(json.loads(each.value)["activationId"])

    async with consumer:
        consuming = asyncio.create_task(consume())
        try:
            yield consumer
        finally:
            # Between messages, since one that is cut off after its commit would be lost.
            consumer.pause(*consumer.assignment())
            await asyncio.wait([consuming], timeout=0.5)
            consuming.cancel()


class Traffic:
    """Activations at a light rate, each of which the old invoker or ours has to take once."""

    def __init__(self, invoker, controller):
        self.sent, self.by_old = [], []
        self._invoker, self._controller = invoker, controller
        self._action = invoker.couch.action("f", ECHO, "python:3")

    @property
    def by_ours(self):
        acks = self._controller.acks
        return [own_id for own_id in acks for ack in acks[own_id] if frees_a_slot(ack)]

    async def until(self, condition):
        async with asyncio.timeout(TIMEOUT):
            while not condition():
                message = self._invoker.message(self._action, blocking=False)
                self.sent.append(message["activationId"])
                await self._controller.publish(json.dumps(message).encode())
                await asyncio.sleep(0.03)

    async def until_more(self, taker):
        before = len(getattr(self, taker))
        await self.until(lambda: len(getattr(self, taker)) > before + 10)

    async def check(self):
        await soon(lambda: {*self.sent} <= {*self.by_old, *self.by_ours})
        assert Counter(self.by_old + self.by_ours) == Counter(self.sent)


@needs("couchdb")
async def test_it_takes_over_from_apache_s_consumer_and_hands_back(start):
    number, taken, couch = secrets.randbelow(10**6) + 1, [], Couch()
    async with old_invoker(number, f"consumer-invoker{number}", taken) as old:
        given = kafka_variables(consumer_sessionTimeoutMs="3000")
        invoker = await asyncio.to_thread(
            start, couch, kafka=True, number=number, env=given, backend="process"
        )
        async with Controller(invoker) as controller:
            traffic = Traffic(invoker, controller)
            traffic.by_old = taken
            await traffic.until_more("by_ours")
            assert not old.assignment()
            await traffic.until(lambda: controller.pings)
            # It wakes to find that the group has moved on, and then gets the topic again.
            await traffic.check()
            invoker.process.send_signal(signal.SIGSTOP)
            try:
                await traffic.until_more("by_old")
            finally:
                invoker.process.send_signal(signal.SIGCONT)
            await traffic.until_more("by_ours")
            pings = len(controller.pings)
            invoker.process.terminate()
            await traffic.until_more("by_old")
            await traffic.until(lambda: invoker.process.poll() == 0)
            await traffic.check()
            assert all(each["isEnabled"] for each in controller.pings[pings:])


@needs("couchdb")
async def test_it_is_silent_while_another_member_has_the_topic(start):
    invoker = start(Couch(), kafka=True, backend="process")
    async with Controller(invoker) as controller:
        traffic = Traffic(invoker, controller)
        await traffic.until(lambda: controller.pings)
        async with old_invoker(invoker.number, "A-comes-first", traffic.by_old):
            await traffic.until(lambda: "stands by" in invoker.log)
            await traffic.until_more("by_old")
            pings, sent = len(controller.pings), len(traffic.sent)
            await traffic.until(lambda: len(traffic.sent) > sent + 80)  # two pings' time
            assert len(controller.pings) == pings
        await traffic.until(lambda: len(controller.pings) > pings)
        await traffic.check()
        assert all(each["isEnabled"] for each in controller.pings)
