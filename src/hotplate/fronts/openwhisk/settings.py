"""An invoker's settings, read from its dialect's variables."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from hotplate.fronts.openwhisk.dialects import Dialect
from hotplate.fronts.openwhisk.kafka_settings import KafkaSettings, read_kafka_settings
from hotplate.fronts.openwhisk.manifest import USUAL, Manifest, parse_megabytes, parse_size
from hotplate.fronts.openwhisk.variables import Variables, whole
from hotplate.model.errors import SetupError
from hotplate.model.image import Reference
from hotplate.model.units import MIB

Range = tuple[int, int]

_USUAL_RANGES = {
    "timeout": ("100ms", "5m"),
    "memory": ("128 MB", "512 MB"),
    "concurrency": ("1", "1"),
    "logs": ("0 MB", "10 MB"),
}


@dataclass(frozen=True, slots=True)
class CouchSettings:
    url: str
    login: tuple[str, str] | None = field(repr=False)
    actions: str
    activations: str
    subjects: str


@dataclass(frozen=True, slots=True)
class InvokerSettings:
    dialect: Dialect
    number: int
    manifest: Manifest
    couch: CouchSettings | None
    kafka: KafkaSettings | None
    keys: Mapping[str, bytes] = field(repr=False)
    login: str | None = field(repr=False)
    """The `user:password` that /enable and /disable ask for."""
    user_memory: int
    ranges: Mapping[str, Range]
    """The allowed range of each of an action's limits, in that limit's own unit."""
    result_limit: int
    result_prefix: int
    pause_grace: float
    idle_timeout: float
    stem_cell_period: float
    action_variables: tuple[tuple[str, str], ...]
    network: str | None
    dns: tuple[str, ...]
    ignored: tuple[str, ...]
    """Variables that are meant for the invoker and have no effect."""

    @property
    def capacity(self) -> int:
        """How many messages may be in hand at once."""
        slots = max(self.user_memory // max(self.ranges["memory"][0] * MIB, MIB), 1)
        return max(slots, slots * self.ranges["concurrency"][1] // 2)

    @property
    def log_limit(self) -> int:
        """The most bytes of logs that any activation keeps, whatever its action asks for."""
        return int(self.ranges["logs"][1] * MIB)


def read_settings(variables: Variables, number: int) -> InvokerSettings:
    """Raises `SetupError`."""
    read, text = variables.parsed, variables.text
    manifest = replace(
        read("manifest", Manifest.parse, USUAL),
        runtimes_registry=read("runtimes_registry", _registry),
        users_registry=read("users_registry", _registry),
    )
    keys = read("keys", _keys, "{}")
    keys |= {name: read(name, _key) for name in ("aes-128", "aes-256") if text(name)}
    extra = [each.partition("=")[::2] for each in variables.listed("extra_variables")]
    # Harmless where it is not needed, and a stem cell cannot know that.
    own = {"__OW_ALLOW_CONCURRENT": "true", "__OW_API_HOST": _api_host(variables)}
    own |= {"HOME": "/tmp"} if variables.dialect.is_confined else {}
    return InvokerSettings(
        dialect=variables.dialect,
        number=number,
        manifest=manifest,
        couch=_couch(variables),
        kafka=read_kafka_settings(variables),
        keys=keys,
        login=f"{text('username')}:{text('password')}" if text("password") else None,
        user_memory=read("user_memory", parse_megabytes) * MIB,
        ranges={limit: _range(variables, limit, *usual) for limit, usual in _USUAL_RANGES.items()},
        result_limit=read("result_limit", parse_size),
        result_prefix=read("result_prefix", parse_size),
        pause_grace=variables.seconds("pause_grace"),
        idle_timeout=variables.seconds("idle_timeout"),
        stem_cell_period=max(variables.seconds("stem_cell_period", "10m"), 0.1),
        action_variables=tuple((own | dict(extra)).items()),
        network=text("network") or None,
        dns=(*variables.listed("dns"), *text("dns").replace(",", " ").split()),
        ignored=tuple(variables.unread()),
    )


def _range(variables: Variables, limit: str, usual_least: str, usual_most: str) -> Range:
    def read(name: str, default: str) -> int:
        if limit == "timeout":
            return round(variables.seconds(name, default) * 1000)
        return variables.parsed(name, whole if limit == "concurrency" else parse_megabytes, default)

    least, most = read(f"least_{limit}", usual_least), read(f"most_{limit}", usual_most)
    if least > most and variables.dialect.checks_limits:
        low, high = (variables.dialect.variables[f"{end}_{limit}"] for end in ("least", "most"))
        raise SetupError(f"{low} is above {high}, so no action could run")
    return least, most


def _registry(text: str) -> str:
    try:
        Reference.parse(f"{text.rstrip('/')}/image" if text else "image")
    except ValueError:
        problem = f"{text!r} is not a registry; write it like registry.example:5000"
        raise ValueError(problem) from None
    return text


def _api_host(variables: Variables) -> str:
    text = variables.text
    if name := text("api_name"):
        return f"{text('api_protocol', 'https')}://{name}:{text('api_port', '443')}"
    return text("api_host")


def _couch(variables: Variables) -> CouchSettings | None:
    text = variables.text
    url = text("couch_url")
    if not url and (host := text("couch_host")):
        url = f"{text('couch_protocol', 'http')}://{host}:{text('couch_port', '5984')}"
    if not url:
        return None
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise SetupError("CouchDB's address must be like http://host:5984")
    user = text("couch_username") or unquote(parts.username or "")
    login = (user, text("couch_password") or unquote(parts.password or "")) if user else None
    bare = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    names = (text(f"{each}_database") for each in ("actions", "activations", "subjects"))
    return CouchSettings(bare, login, *names)


def _keys(text: str) -> dict[str, bytes]:
    try:
        return {name: _key(key) for name, key in json.loads(text).items()}
    except (json.JSONDecodeError, AttributeError, TypeError):
        raise ValueError("it must be a JSON object from names to keys in base64") from None


def _key(text: str) -> bytes:
    if len(key := base64.b64decode(text)) not in (16, 24, 32):
        raise ValueError("a key must be 16, 24 or 32 bytes, in base64")
    return key
