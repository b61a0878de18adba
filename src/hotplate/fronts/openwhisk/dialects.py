"""Every way in which Apache's invoker and DigitalOcean's differ, as data."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotplate.model.units import KIB, MIB


@dataclass(frozen=True, slots=True)
class Texts:
    """A dialect's error texts. `{body_or_stop}` is a colon and the reply, or else a full stop."""

    not_found: str
    not_fetched: str
    incompatible: str
    unknown_kind: str
    not_provisioned: str
    init_timeout: str
    run_timeout: str
    out_of_memory: str
    exited_in_init: str
    exited_in_run: str
    init_refused: str
    run_refused: str
    invalid_result: str
    too_large: str
    logs_missing: str
    logs_after_failure: str
    """The notice in a failed activation's logs. `{error}` is that activation's error."""
    not_pulled: str = "Failed to pull container image '{image}'."
    no_executable: str = "executable file not found in image {image}"
    logs_cut: str = (
        "Logs were truncated because the total bytes size exceeds the limit of {} bytes."
    )
    not_decrypted: str = "An encrypted parameter could not be decrypted."


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    texts: Texts
    variables: Mapping[str, str]
    """The variable that holds each setting, by our name for the setting."""
    defaults: Mapping[str, str]
    prefix: str
    """The prefix of the variables that are surely meant for the invoker."""
    is_hocon: bool
    """Whether a bare duration is in milliseconds, and `$NAME` stands for that variable."""

    # Acknowledgements and Kafka
    identity_key: str
    has_full_identity: bool
    splits_acks: bool
    """Whether a result is sent at once, and a completion once the logs are ready to be stored."""
    transid_parts: int
    pings: bool
    ping_reply: str
    first_offset: str
    message_overhead: int
    """The bytes that the largest message may have beyond the largest payload."""
    oldest_blocking_message: float | None
    serves_after_signal: float

    # CouchDB
    fetch_timeout: float
    stores_blocking_calls: bool
    stored_extras: bool
    """Whether a stored record also has `entityType` and `updated`."""

    # Running
    takes_arrays: bool
    null_is_a_result: bool
    keeps_only_the_error: bool
    """Whether a result with an `error` field loses its other fields."""
    errors_are_strings: bool
    sizes_in_characters: bool
    billing_annotations: bool
    """Whether a record's annotations are sorted, with `entry`, `gbs` and its namespace's own.

    In a sequence they then have no `waitTime`.
    """
    null_variable: str
    parameters_override_context: bool
    shortest_init_timeout: float
    checks_limits: bool
    shares_across_bindings: bool
    passes_unknown_keys: bool
    is_confined: bool
    """Whether actions run in /tmp, with a read-only root and no capabilities."""

    # Logs
    log_unit: int
    log_overhead: int
    no_logs_at_zero: bool
    marker_silence: float
    longest_marker_wait: float
    survives_truncation: bool
    always_warns_on_failure: bool


_W = "CONFIG_whisk_"
_SHARED_VARIABLES = {
    "manifest": "RUNTIMES_MANIFEST",
    "kafka": "KAFKA_HOSTS",
    "keys": "ENCRYPTION_KEYS",
    "username": f"{_W}invoker_username",
    "password": f"{_W}invoker_password",
}
_SHARED_DEFAULTS = {
    "user_memory": "1024 MB",
    "result_limit": "1 MB",
    "result_prefix": "1 MB",
    "actions_database": "whisks",
    "activations_database": "activations",
    "subjects_database": "subjects",
}
_INVALID = "The action did not produce a valid JSON or JSON Array response{body_or_stop}"
_TOO_LARGE = (
    "The {noun} produced a response that exceeded the allowed length: {{size}} > {{limit}} bytes. "
    "The truncated response was: {{prefix}}"
)


def _texts(noun: str, **own: str) -> Texts:
    too_slow = f"The {noun} exceeded its time limits of {{}} milliseconds"
    shared = {
        "not_found": f"{noun.title()} could not be found or may have been deleted.",
        "not_fetched": f"{noun.title()} could not be fetched.",
        "not_provisioned": f"Failed to provision resources to run the {noun}.",
        "init_timeout": f"{too_slow} during initialization.",
        "run_timeout": f"{too_slow}.",
        "out_of_memory": f"The {noun} exhausted its memory and was aborted.",
        "exited_in_run": f"The {noun} did not produce a valid response and exited unexpectedly.",
        "too_large": _TOO_LARGE.format(noun=noun),
    }
    return Texts(**shared, **own)


APACHE = Dialect(
    texts=_texts(
        "action",
        incompatible="Action version is not compatible and cannot be invoked.",
        unknown_kind="Action version is not compatible and cannot be invoked.",
        exited_in_init="The action did not initialize and exited unexpectedly.",
        init_refused="The action failed during initialization{body_or_stop}",
        run_refused=_INVALID,
        invalid_result=_INVALID,
        logs_missing="There was an issue while collecting your logs. Data might be missing.",
        logs_after_failure=(
            "The action did not initialize or run as expected. Log data might be missing."
        ),
    ),
    variables=_SHARED_VARIABLES
    | {
        "port": "PORT",
        "log_level": "CONFIG_logback_log_level",
        "couch_protocol": f"{_W}couchdb_protocol",
        "couch_host": f"{_W}couchdb_host",
        "couch_port": f"{_W}couchdb_port",
        "couch_username": f"{_W}couchdb_username",
        "couch_password": f"{_W}couchdb_password",
        "actions_database": f"{_W}couchdb_databases_WhiskEntity",
        "activations_database": f"{_W}couchdb_databases_WhiskActivation",
        "subjects_database": f"{_W}couchdb_databases_WhiskAuth",
        "topic_prefix": f"{_W}kafka_topics_prefix",
        "kafka_security": f"{_W}kafka_common_securityProtocol",
        "replication": f"{_W}kafka_replicationFactor",
        "user_memory": f"{_W}containerPool_userMemory",
        "least_memory": f"{_W}memory_min",
        "most_memory": f"{_W}memory_max",
        "least_timeout": f"{_W}timeLimit_min",
        "most_timeout": f"{_W}timeLimit_max",
        "least_logs": f"{_W}logLimit_min",
        "most_logs": f"{_W}logLimit_max",
        "least_concurrency": f"{_W}concurrencyLimit_min",
        "most_concurrency": f"{_W}concurrencyLimit_max",
        "aes-128": f"{_W}parameterStorage_aes128",
        "aes-256": f"{_W}parameterStorage_aes256",
        "api_protocol": "WHISK_API_HOST_PROTO",
        "api_name": "WHISK_API_HOST_NAME",
        "api_port": "WHISK_API_HOST_PORT",
        "runtimes_registry": f"{_W}containerFactory_runtimesRegistry_url",
        "users_registry": f"{_W}containerFactory_userImagesRegistry_url",
        "network": f"{_W}containerFactory_containerArgs_network",
        "dns": f"{_W}containerFactory_containerArgs_dnsServers",
        "extra_variables": f"{_W}containerFactory_containerArgs_extraEnvVars",
        "pause_grace": f"{_W}containerProxy_timeouts_pauseGrace",
        "idle_timeout": f"{_W}containerProxy_timeouts_idleContainer",
        "stem_cell_period": f"{_W}containerPool_prewarmExpirationCheckInterval",
        "result_limit": f"{_W}activation_payload_max",
        "result_prefix": f"{_W}activation_payload_truncation",
    },
    defaults=_SHARED_DEFAULTS | {"port": "8080", "pause_grace": "10s", "idle_timeout": "10m"},
    prefix=_W,
    is_hocon=True,
    identity_key="instance",
    has_full_identity=True,
    splits_acks=True,
    transid_parts=4,
    pings=True,
    ping_reply="pong",
    first_offset="earliest",
    message_overhead=6068,
    oldest_blocking_message=None,
    serves_after_signal=0.0,
    fetch_timeout=3.0,
    stores_blocking_calls=True,
    stored_extras=True,
    takes_arrays=True,
    null_is_a_result=False,
    keeps_only_the_error=True,
    errors_are_strings=False,
    sizes_in_characters=True,
    billing_annotations=False,
    null_variable="",
    parameters_override_context=False,
    shortest_init_timeout=0.0,
    checks_limits=True,
    shares_across_bindings=True,
    passes_unknown_keys=True,
    is_confined=False,
    log_unit=MIB,
    log_overhead=71,  # of a line in Docker's json-file log
    no_logs_at_zero=True,
    marker_silence=2.0,
    longest_marker_wait=10.0,
    survives_truncation=False,
    always_warns_on_failure=True,
)

DIGITALOCEAN = Dialect(
    texts=_texts(
        "function",
        incompatible="Function could not be fetched.",
        unknown_kind="Failed to provision resources to run the function.",
        exited_in_init="The function did not produce a valid response and exited unexpectedly.",
        init_refused="The function did not initialize and exited unexpectedly.",
        run_refused="The function did not produce a valid response and exited unexpectedly.",
        invalid_result="The function did not produce a valid JSON response: {body}",
        logs_missing="There was an issue while collecting your logs. Logs might be missing.",
        logs_after_failure="{error} Logs might be missing.",
    ),
    variables=_SHARED_VARIABLES
    | {
        "id": "ID",
        "log_level": "LOG_LEVEL",
        "couch_url": "COUCH_URL",
        "couch_username": "COUCH_USERNAME",
        "couch_password": "COUCH_PASSWORD",
        "user_memory": "USER_MEMORY",
        "least_memory": "MINIMUM_FUNCTION_MEMORY",
        "api_host": "CONTAINERS_API_HOST",
        "dns": "CONTAINERS_DNS_SERVERS",
    },
    defaults=_SHARED_DEFAULTS
    | {
        "port": "8443",
        "pause_grace": "150ms",
        "idle_timeout": "15m",
        "kafka_security": "SSL",
        "kafka_name": "kafka.openwhisk.svc.cluster.local",
        "authority": "/certs/ca.crt",
        "certificate": "/invokercerts/tls.crt",
        "certificate_key": "/invokercerts/tls.key",
        "docker_runtime": "runsc",
        "egress": "public",
    },
    prefix="CONTAINERS_",
    is_hocon=False,
    identity_key="invoker",
    has_full_identity=False,
    splits_acks=False,
    transid_parts=2,
    pings=False,
    ping_reply="",
    first_offset="latest",
    message_overhead=MIB,
    oldest_blocking_message=600.0,
    serves_after_signal=5.0,
    fetch_timeout=120.0,
    stores_blocking_calls=False,
    stored_extras=False,
    takes_arrays=False,
    null_is_a_result=True,
    keeps_only_the_error=False,
    errors_are_strings=True,
    sizes_in_characters=False,
    billing_annotations=True,
    null_variable="null",
    parameters_override_context=True,
    shortest_init_timeout=10.0,
    checks_limits=False,
    shares_across_bindings=False,
    passes_unknown_keys=False,
    is_confined=True,
    log_unit=KIB,
    log_overhead=39,  # of a formatted entry
    no_logs_at_zero=False,
    marker_silence=0.5,
    longest_marker_wait=0.5,
    survives_truncation=True,
    always_warns_on_failure=False,
)

DIALECTS = {"apache": APACHE, "digitalocean": DIGITALOCEAN}
