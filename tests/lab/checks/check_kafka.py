"""Each client produces, consumes in a group, commits, and resumes after its commit."""

import asyncio
import os

import aiokafka
import confluent_kafka
from support import unique

SERVERS = os.environ.get("KAFKA_BOOTSTRAP_SERVERS")
# The mock makes a group that changes members wait almost a whole session timeout.
SESSION_MS, HEARTBEAT_MS = 3000, 500


def check_confluent_kafka():
    name = unique()
    producer = confluent_kafka.Producer({"bootstrap.servers": SERVERS})
    for value in (b"first", b"second"):
        producer.produce(name, value, partition=0)
    assert producer.flush(10) == 0
    for expected in (b"first", b"second"):
        consumer = confluent_kafka.Consumer(
            {
                "bootstrap.servers": SERVERS,
                "group.id": name,
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "session.timeout.ms": SESSION_MS,
                "heartbeat.interval.ms": HEARTBEAT_MS,
            }
        )
        try:
            consumer.subscribe([name])
            message = consumer.poll(30)
            assert message.value() == expected
            consumer.commit(message, asynchronous=False)
        finally:
            consumer.close()


def check_aiokafka():
    async def scenario(name: str) -> None:
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=SERVERS) as producer:
            for value in (b"first", b"second"):
                await producer.send_and_wait(name, value, partition=0)
        for expected in (b"first", b"second"):
            async with aiokafka.AIOKafkaConsumer(
                name,
                bootstrap_servers=SERVERS,
                group_id=name,
                auto_offset_reset="earliest",
                enable_auto_commit=False,
                session_timeout_ms=SESSION_MS,
                heartbeat_interval_ms=HEARTBEAT_MS,
            ) as consumer:
                assert (await consumer.getone()).value == expected
                await consumer.commit()

    async def in_time():
        async with asyncio.timeout(40):
            await scenario(unique())

    asyncio.run(in_time())
