"""Kafka's settings, from flags and from the variables that Apache passes to its Java clients."""

import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hotplate.fronts.openwhisk.manifest import parse_size
from hotplate.fronts.openwhisk.variables import Variables, whole
from hotplate.model.errors import SetupError
from hotplate.model.units import GIB, MIB

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")

_TLS_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}
_USUAL_TOPIC = {
    "segment.bytes": str(512 * MIB),
    "retention.bytes": str(GIB),
    "retention.ms": str(48 * 3600 * 1000),
}
_USUAL_PRODUCER = {"request_timeout_ms": 10_000}
_USUAL_CONSUMER = {
    "fetch_max_wait_ms": 500,
    "max_poll_interval_ms": 30 * 60 * 1000,
    # Shorter than upstream's 30 and 10 s. They are how long the topic goes unread after a crash,
    # and after another member of the group has left.
    "session_timeout_ms": 10_000,
    "heartbeat_interval_ms": 1000,
}
_JAAS_OPTION = r"""([\w.$-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)"""
_JAAS = rf"[\w.]+\.(?:Plain|Scram)LoginModule\s+\w+((?:\s+{_JAAS_OPTION})*)\s*;"


@dataclass(frozen=True, slots=True)
class KeyStore:
    """A JKS, PKCS#12 or PEM file, or the text of a PEM one."""

    source: Path | str = field(repr=False)
    password: str | None = field(repr=False)
    key_password: str | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class KafkaTls:
    server_name: str | None
    checks_name: bool
    versions: tuple[ssl.TLSVersion, ...]
    trust_store: KeyStore | None
    own_stores: tuple[KeyStore, ...]
    """Together they hold the client's key and certificates."""


@dataclass(frozen=True, slots=True)
class KafkaSettings:
    hosts: str
    prefix: str
    tls: KafkaTls | None
    security: Mapping[str, str] = field(repr=False)
    """The options of each of aiokafka's connections. The next two are its clients' own."""
    producer: Mapping[str, object]
    consumer: Mapping[str, object]
    replication: int
    partitions: int
    topic: Mapping[str, str]
    """The config with which the invoker's topic is created."""
    largest_message: int

    @property
    def uses_tls(self) -> bool:
        return self.tls is not None


def read_kafka_settings(variables: Variables) -> KafkaSettings | None:
    """Reads only what has an effect, so that the rest is named as unread. Raises `SetupError`."""
    text, dialect = variables.text, variables.dialect
    if not text("kafka"):
        return None
    protocol = variables.parsed("kafka_security", _one_of(*PROTOCOLS), "PLAINTEXT")
    login = _sasl(variables) if protocol.startswith("SASL") else {}
    tls = _tls(variables) if protocol.endswith("SSL") else None
    if not login and any(text(f"kafka_{each}") for each in ("username", "password", "mechanism")):
        raise SetupError("a log-in for Kafka needs --kafka-security SASL_SSL or SASL_PLAINTEXT")
    if not tls and (text("kafka_certificate") or text("kafka_key")):
        raise SetupError("a certificate for Kafka needs --kafka-security SSL or SASL_SSL")
    largest = variables.parsed("result_limit", parse_size) + dialect.message_overhead
    consumer = {**_USUAL_CONSUMER, "auto_offset_reset": dialect.first_offset}
    return KafkaSettings(
        hosts=text("kafka"),
        prefix=text("topic_prefix"),
        tls=tls,
        security={"security_protocol": protocol, **login},
        producer=_USUAL_PRODUCER | _options(variables, "producer", _PRODUCER_OPTIONS),
        consumer=consumer | _options(variables, "consumer", _CONSUMER_OPTIONS),
        replication=variables.parsed("replication", whole, "1"),
        partitions=variables.whisk("kafka_topics_invoker_partitions", whole) or 1,
        topic=_USUAL_TOPIC | _topic(variables) | {"max.message.bytes": str(largest)},
        largest_message=largest,
    )


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for each in choices:
            if each.lower() == text.lower():
                return each
        raise ValueError(f"it can be {', '.join(choices)}, and not {text}")

    return parse


def _acks(text: str) -> int:
    return int(_one_of("0", "1", "-1", "all")(text).replace("all", "-1"))


_Options = Mapping[str, Callable[[str], object]]
_SHARED_OPTIONS: _Options = dict.fromkeys(
    ("requestTimeoutMs", "metadataMaxAgeMs", "connectionsMaxIdleMs", "retryBackoffMs"), whole
)
_PRODUCER_OPTIONS: _Options = {
    **_SHARED_OPTIONS,
    "acks": _acks,
    "lingerMs": whole,
    "compressionType": _one_of("none", "gzip", "snappy", "lz4", "zstd"),
}
_CONSUMER_OPTIONS: _Options = {
    **_SHARED_OPTIONS,
    **dict.fromkeys(("sessionTimeoutMs", "heartbeatIntervalMs", "maxPollIntervalMs"), whole),
    **dict.fromkeys(("fetchMaxWaitMs", "fetchMinBytes"), whole),
    "autoOffsetReset": _one_of("earliest", "latest"),
}


def _options(variables: Variables, client: str, known: _Options) -> dict[str, object]:
    found = {}
    for section in ("common", client):
        for name, parse in known.items():
            if (value := variables.whisk(f"kafka_{section}_{name}", parse)) is not None:
                found[_words(name, "_")] = None if value == "none" else value
    return found


def _topic(variables: Variables) -> dict[str, str]:
    stem = "kafka_topics_invoker_"
    names = set(variables.whisk_names(stem)) - {"partitions", "maxMessageBytes"}
    found = {_words(name, "."): variables.whisk(stem + name, str) for name in names}
    return {name: value for name, value in found.items() if value}


def _words(camel_case: str, separator: str) -> str:
    return re.sub("(?=[A-Z])", separator, camel_case).lower()


def _sasl(variables: Variables) -> dict[str, str]:
    text = variables.text
    mechanism = text("kafka_mechanism") or variables.whisk(
        "kafka_common_saslMechanism", _one_of(*MECHANISMS)
    )
    username, password = text("kafka_username"), text("kafka_password")
    if not (username or password):
        username, password = variables.whisk("kafka_common_saslJaasConfig", _jaas) or ("", "")
    if not (username and password):
        raise SetupError(
            "SASL needs --kafka-username and --kafka-password, "
            "or CONFIG_whisk_kafka_common_saslJaasConfig"
        )
    return {
        "sasl_mechanism": mechanism or "PLAIN",
        "sasl_plain_username": username,
        "sasl_plain_password": password,
    }


def _jaas(text: str) -> tuple[str, str]:
    """The user and password of a JAAS line. No error quotes the line, since it is secret."""
    if not (line := re.fullmatch(_JAAS, text)):
        raise ValueError("it must be one PlainLoginModule or ScramLoginModule, ending in ;")
    options = {
        name: re.sub(r"\\(.)", r"\1", value[1:-1]) if value[0] in "\"'" else value
        for name, value in re.findall(_JAAS_OPTION, line[1])
    }
    if options.keys() - {"serviceName"} != {"username", "password"}:  # that one is for Kerberos
        raise ValueError("it must have a username and a password, and no other options")
    return options["username"], options["password"]


def _tls(variables: Variables) -> KafkaTls:
    def common(name: str) -> str | None:
        return variables.whisk(f"kafka_common_ssl{name}", str)

    def stores(kind: str, *inline: str) -> tuple[KeyStore, ...]:
        # A store's first bytes tell its type, so the variable is only checked.
        variables.whisk(f"kafka_common_ssl{kind}Type", _one_of("JKS", "PKCS12", "PEM"))
        password = common(f"{kind}Password")
        key_password = (common("KeyPassword") or password) if kind == "Keystore" else None
        if location := common(f"{kind}Location"):
            return (KeyStore(Path(location), password, key_password),)
        texts = filter(None, (common(kind + name) for name in inline))
        return tuple(KeyStore(each, password, key_password) for each in texts)

    server_name = variables.text("kafka_name") or None
    trusted = () if variables.text("kafka_authority") else stores("Truststore", "Certificates")
    files = filter(None, map(variables.text, ("kafka_certificate", "kafka_key")))
    own = tuple(KeyStore(Path(each), None, None) for each in files)
    algorithm = variables.whisk("kafka_common_sslEndpointIdentificationAlgorithm", _one_of("https"))
    return KafkaTls(
        server_name=server_name,
        # Apache's invoker checks no name unless told to, and its own certificates have none.
        checks_name=bool(algorithm or server_name or not trusted),
        versions=variables.whisk("kafka_common_sslEnabledProtocols", _versions) or (),
        trust_store=trusted[0] if trusted else None,
        own_stores=own or stores("Keystore", "CertificateChain", "Key"),
    )


def _versions(text: str) -> tuple[ssl.TLSVersion, ...]:
    names = text.replace(",", " ").split()
    if not (versions := tuple(_TLS_VERSIONS[name] for name in names if name in _TLS_VERSIONS)):
        raise ValueError(f"it must include {' or '.join(_TLS_VERSIONS)}")
    return versions
