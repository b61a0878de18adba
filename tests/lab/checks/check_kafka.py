"""Through each listener, a client produces, consumes in a group, and resumes after its commit."""

import os

import confluent_kafka
from support import unique


def _round_trip(address: str, **security: str) -> None:
    name = unique()
    common = {key.replace("_", "."): value for key, value in security.items()}
    common["bootstrap.servers"] = os.environ[address]
    producer = confluent_kafka.Producer(common)
    for value in (b"first", b"second"):
        producer.produce(name, value)
    assert producer.flush(30) == 0
    group = {"group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    for expected in (b"first", b"second"):
        consumer = confluent_kafka.Consumer(common | group)
        try:
            consumer.subscribe([name])
            message = consumer.poll(30)
            assert message.value() == expected
            consumer.commit(message, asynchronous=False)
        finally:
            consumer.close()


def _file(name: str) -> str:
    return f"{os.environ['LAB_KAFKA_CERTIFICATES']}/{name}"


def check_plain_text():
    _round_trip("KAFKA_BOOTSTRAP_SERVERS")


def check_client_certificates():
    _round_trip(
        "LAB_KAFKA_SSL",
        security_protocol="SSL",
        ssl_ca_location=_file("ca.crt"),
        ssl_certificate_location=_file("client.crt"),
        ssl_key_location=_file("client.key"),
    )


def check_sasl():
    for protocol in ("SASL_PLAINTEXT", "SASL_SSL"):
        for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
            _round_trip(
                f"LAB_KAFKA_{protocol}",
                security_protocol=protocol,
                ssl_ca_location=_file("ca.crt"),
                sasl_mechanism=mechanism,
                sasl_username=os.environ["LAB_KAFKA_USER"],
                sasl_password=os.environ["LAB_KAFKA_PASSWORD"],
            )
