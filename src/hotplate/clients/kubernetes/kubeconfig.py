"""Reads kubeconfigs and merges them, as kubectl does. No message here may quote one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

T = TypeVar("T")

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class KubeconfigError(Exception):
    """A kubeconfig cannot be used."""


class Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Extension] = []


class Variable(Struct):
    name: str
    value: str = ""


class Plugin(Struct, rename="camel"):
    """A program that prints a login."""

    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    plugin: Plugin | None = field(default=None, name="exec")
    auth_provider: dict[str, Any] | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


@dataclass(frozen=True, slots=True, repr=False)
class Current:
    """What the current context names."""

    cluster: Cluster
    user: User
    namespace: str


def read_current(files: Iterable[str]) -> Current:
    """Raises `KubeconfigError` and `OSError`.

    The first file to set the current context wins, and so does the first to define a name.
    """
    current = ""
    named: dict[str, dict[str, object]] = {"context": {}, "cluster": {}, "user": {}}
    for file in map(Path, files):
        try:
            document = _without_nulls(yaml.safe_load(file.read_bytes())) or {}
            current = current or str(document.get("current-context", ""))
            for kind, known in named.items():
                named[kind] = _entries(document, kind, file) | known
        except FileNotFoundError:
            continue
        except (yaml.YAMLError, ValueError, AttributeError, TypeError, RecursionError):
            raise KubeconfigError(f"{file.name} is not valid") from None

    def find(kind: str, name: str, shape: type[T]) -> T:
        if name not in named[kind]:
            raise KubeconfigError(f"it has no {kind} called {name!r}")
        try:
            return msgspec.convert(named[kind][name], shape)
        except msgspec.ValidationError as error:
            raise KubeconfigError(f"its {kind} {name} is not valid: {error}") from None

    if not current:
        raise KubeconfigError("it has no current-context; run `kubectl config use-context`")
    context = find("context", current, Context)
    if not (cluster := find("cluster", context.cluster, Cluster)).server:
        raise KubeconfigError(f"its cluster {context.cluster} has no server")
    user = find("user", context.user, User) if context.user in named["user"] else User()
    return Current(cluster, user, context.namespace or "default")


def _entries(document: dict[str, Any], kind: str, file: Path) -> dict[str, object]:
    """One file's entries of a kind. A relative path in them is from that file's folder."""
    entries: dict[str, object] = {}
    folder = os.path.dirname(os.path.abspath(file))
    for each in document.get(f"{kind}s", ()):
        if (name := str(each.get("name", ""))) in entries:
            raise KubeconfigError(f"{file.name} has two {kind}s called {name!r}")
        entries[name] = fields = each.get(kind, {})
        fields |= {key: os.path.join(folder, fields[key]) for key in _PATHS if fields.get(key)}
        if os.sep in (plugin := fields.get("exec", {})).get("command", ""):
            plugin["command"] = os.path.join(folder, plugin["command"])
    return entries


def _without_nulls(value: Any) -> Any:
    """kubectl writes null for a field that is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
