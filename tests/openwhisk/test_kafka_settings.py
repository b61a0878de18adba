"""Kafka's settings and key stores, with no broker."""

import asyncio
import ssl

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from hotplate.fronts.openwhisk.dialects import APACHE, DIGITALOCEAN
from hotplate.fronts.openwhisk.kafka_tls import kafka_tls_context
from hotplate.fronts.openwhisk.server_settings import OpenWhiskSettings
from hotplate.fronts.openwhisk.settings import read_settings
from hotplate.fronts.openwhisk.variables import Variables
from hotplate.model.errors import SetupError
from tests.support.openwhisk import kafka_variables

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"


def read(flags=(), dialect=APACHE, **given):
    variables = {"KAFKA_HOSTS": "kafka:9092"} | kafka_variables(**given)
    return read_settings(Variables(dialect, variables, dict(flags)), 0)


def test_what_has_no_effect_is_named():
    unused = {
        "common_sslKeystoreLocation": "/conf/absent.jks",  # with no TLS
        "consumer_enableAutoCommit": "true",
        "consumer_securityProtocol": "SSL",
        "topics_health_retentionMs": "1",
        "topics_invoker_maxMessageBytes": "1",
    }
    found = read(
        common_requestTimeoutMs="7",
        consumer_requestTimeoutMs="8",
        producer_acks="all",
        producer_compressionType="none",
        **unused,
    )
    assert found.ignored == tuple(sorted(kafka_variables(**unused)))
    assert found.kafka.producer == {"request_timeout_ms": 7, "acks": -1, "compression_type": None}
    consumer = found.kafka.consumer
    assert (consumer["request_timeout_ms"], consumer["fetch_max_wait_ms"]) == (8, 500)
    whole_config = Variables(APACHE, {"OPENWHISK_CONFIG": "whisk.kafka {}"}, {})
    assert read_settings(whole_config, 0).ignored == ("OPENWHISK_CONFIG",)


@pytest.mark.parametrize(
    ("options", "password"),
    [
        ('username="me" password="hunter2";', "hunter2"),
        ("password='hunter \"2\"' username = me ;", 'hunter "2"'),
        (r'serviceName="kafka" username="me" password="hunter\\2\"; a=b";', 'hunter\\2"; a=b'),
    ],
)
def test_a_jaas_line_gives_the_log_in(options, password):
    found = read(common_securityProtocol="sasl_ssl", common_saslJaasConfig=f"{PLAIN} {options}")
    security = found.kafka.security
    assert (security["sasl_plain_username"], security["sasl_plain_password"]) == ("me", password)
    assert "hunter" not in repr(found)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("common_securityProtocol", "TLS"),
        ("common_saslMechanism", "GSSAPI"),
        ("common_saslJaasConfig", ""),
        ("common_saslJaasConfig", f'{PLAIN} username="me" password="hunter2"'),
        ("common_saslJaasConfig", f'{PLAIN} username="me" password="hunter2" tokenauth=true;'),
        ("common_saslJaasConfig", 'a.Krb5LoginModule required username="me" password="hunter2";'),
        ("common_sslKeystoreType", "BCFKS"),
        ("common_sslEnabledProtocols", "TLSv1.1"),
        ("consumer_autoOffsetReset", "none"),
        ("producer_compressionType", "brotli"),
        ("topics_invoker_partitions", "many"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, value):
    login = f'{PLAIN} username="me" password="hunter2";'
    given = {"common_securityProtocol": "SASL_SSL", "common_saslJaasConfig": login, name: value}
    with pytest.raises(SetupError, match=name) as raised:
        read(**given)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("flag", ["kafka_password", "kafka_certificate"])
def test_a_credential_that_the_protocol_would_not_use_is_refused(flag):
    with pytest.raises(SetupError, match="needs --kafka-security"):
        read({flag: "given"})


def test_the_flag_for_an_authority_wins_over_a_trust_store(tmp_path):
    store = kafka_variables(common_sslTruststoreLocation="/conf/absent.jks")
    given = {"KAFKA_HOSTS": "kafka:9093", **kafka_variables(common_securityProtocol="SSL"), **store}
    settings = OpenWhiskSettings(ca=tmp_path / "ca.crt", variables=given)
    found = read_settings(settings.dialect_variables, 0)
    assert (found.kafka.tls.trust_store, found.kafka.tls.checks_name) == (None, True)
    assert found.ignored == tuple(store)


def test_digitalocean_s_dialect_takes_none_of_apache_s_variables():
    assert read(dialect=DIGITALOCEAN, producer_acks="0").kafka.producer.get("acks") is None


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


async def handshake(authority, flags=(), **given):
    """With a server that wants a client certificate, and whose own is for another name."""
    theirs = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("kafka.test").configure_cert(theirs)
    authority.configure_trust(theirs)
    theirs.verify_mode = ssl.CERT_REQUIRED
    ours = kafka_tls_context(read(flags, common_securityProtocol="SSL", **given).kafka.tls, None)

    def greet(_, writer):
        writer.write(writer.get_extra_info("ssl_object").version().encode())
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0, ssl=theirs) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=ours)
        try:
            return await reader.read()
        finally:
            writer.close()


async def test_with_a_trust_store_the_name_is_checked_only_if_asked_for(authority):
    own = authority.issue_cert("client")
    texts = {
        "common_sslTruststoreCertificates": authority.cert_pem,
        "common_sslKeystoreCertificateChain": own.cert_chain_pems[0],
        "common_sslKeystoreKey": own.private_key_pem,
    }
    given = {name: pem.bytes().decode().replace("\n", " ") for name, pem in texts.items()}
    assert await handshake(authority, **given) == b"TLSv1.3"
    given["common_sslEnabledProtocols"] = "TLSv1.1,TLSv1.2"
    assert await handshake(authority, {"kafka_name": "kafka.test"}, **given) == b"TLSv1.2"
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        await handshake(authority, common_sslEndpointIdentificationAlgorithm="HTTPS", **given)
    with pytest.raises(ssl.SSLCertVerificationError):
        await handshake(trustme.CA(), **given)
    assert read(common_securityProtocol="SSL").kafka.tls.checks_name


async def test_one_pkcs12_file_can_be_both_stores(authority, tmp_path):
    own, path = authority.issue_cert("client"), tmp_path / "store"
    path.write_bytes(
        pkcs12.serialize_key_and_certificates(
            b"own",
            serialization.load_pem_private_key(own.private_key_pem.bytes(), None),
            x509.load_pem_x509_certificate(own.cert_chain_pems[0].bytes()),
            [x509.load_pem_x509_certificate(authority.cert_pem.bytes())],
            serialization.BestAvailableEncryption(b"hunter2"),
        )
    )
    given = {}
    for kind in ("Truststore", "Keystore"):
        given |= {f"common_ssl{kind}Location": str(path), f"common_ssl{kind}Password": "hunter2"}
    assert await handshake(authority, **given)
    with pytest.raises(SetupError, match=f"{path}.*password"):
        await handshake(authority, **given | {"common_sslKeystorePassword": "wrong"})


@pytest.mark.parametrize(
    "data", [None, b"", b"\xce\xce\xce\xce", b"\xfe\xed\xfe\xed\0\0\0\2" + b"\xff" * 30, b"\x30\1"]
)
def test_a_store_that_cannot_be_read_is_named(tmp_path, data):
    path = tmp_path / "store"
    if data is not None:
        path.write_bytes(data)
    found = read(common_securityProtocol="SSL", common_sslTruststoreLocation=str(path))
    with pytest.raises(SetupError, match=str(path)):
        kafka_tls_context(found.kafka.tls, None)
