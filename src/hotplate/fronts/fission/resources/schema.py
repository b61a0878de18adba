"""The fields of Fission's resources that hotplate acts on. `reading` reports any other.

A field matches its key with the underscores left out, in any case. A shape's `ignored_keys` are
not reported, and an `internal` field is never read from a document.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from hotplate.artifacts.source import SourceFile

Object = dict[str, Any]
"""A Kubernetes shape that is passed on as it is."""

POOLMGR, NEWDEPLOY, CONTAINER = "poolmgr", "newdeploy", "container"
EXECUTORS = POOLMGR, NEWDEPLOY, CONTAINER
EVERYTHING_ELSE = ("*",)
VERSION_LABEL = "fission.io/function-version"


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    @property
    def short(self) -> str:
        return self.name if self.namespace == "default" else f"{self.name}@{self.namespace}"

    @property
    def unversioned(self) -> "Key":
        """The function that `NAME:VERSION` or `NAME:ALIAS` belongs to."""
        return Key("Function", self.namespace, self.name.partition(":")[0])

    @property
    def tag(self) -> str:
        """The version or the alias in `NAME:TAG`, or nothing."""
        return self.name.partition(":")[2]

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def function_key(short: str) -> Key:
    name, _, namespace = short.partition("@")
    return Key("Function", namespace or "default", name)


@dataclass(frozen=True, slots=True)
class Metadata:
    ignored_keys: ClassVar = EVERYTHING_ELSE
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 1
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    creation_timestamp: str = ""
    resource_version: str = field(default="", compare=False)


@dataclass(frozen=True)
class Resource:
    ignored_keys: ClassVar[tuple[str, ...]] = ("apiversion", "kind", "status")
    kind: ClassVar[str]
    metadata: Metadata = Metadata()
    problem: str = field(default="", metadata={"internal": True})
    """Why the resource could not be read, if only its metadata is known."""

    @property
    def key(self) -> Key:
        return Key(self.kind, self.metadata.namespace, self.metadata.name)


@dataclass(frozen=True, slots=True)
class Reference:
    ignored_keys: ClassVar = ("resourceversion",)
    name: str = ""
    namespace: str = ""
    optional: bool = False
    key: str = ""
    mount_path: str = ""


@dataclass(frozen=True, slots=True)
class VariableSource:
    secret_key_ref: Reference | None = None
    config_map_key_ref: Reference | None = None


@dataclass(frozen=True, slots=True)
class Variable:
    name: str = ""
    value: str = ""
    value_from: VariableSource | None = None


@dataclass(frozen=True, slots=True)
class VariablesFrom:
    prefix: str = ""
    secret_ref: Reference | None = None
    config_map_ref: Reference | None = None


@dataclass(frozen=True, slots=True)
class Resources:
    requests: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Port:
    ignored_keys: ClassVar = ("name", "protocol")
    container_port: int = 0


@dataclass(frozen=True, slots=True)
class Container:
    """The fields of a Kubernetes container that mean something outside a cluster."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] | None = None
    env: tuple[Variable, ...] = ()
    env_from: tuple[VariablesFrom, ...] = ()
    ports: tuple[Port, ...] = ()
    resources: Resources = Resources()


@dataclass(frozen=True, slots=True)
class Runtime:
    image: str = ""
    container: Object = field(default_factory=dict)
    podspec: Object = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class BuilderContainer:
    """Fission's CLI writes one into every Environment, with nothing but a name."""

    name: str = ""


@dataclass(frozen=True, slots=True)
class BuilderPod:
    containers: tuple[BuilderContainer, ...] = ()


@dataclass(frozen=True, slots=True)
class Builder:
    image: str = ""
    """The builder's image, which only tells which language a source package is in."""
    container: BuilderContainer = field(default=BuilderContainer(), repr=False)
    podspec: BuilderPod = field(default=BuilderPod(), repr=False)


@dataclass(frozen=True, slots=True)
class EnvironmentSpec:
    version: int = 0
    runtime: Runtime = Runtime()
    builder: Builder = Builder()
    poolsize: int = 0
    resources: Resources = Resources()
    allowed_functions_per_container: str = ""
    termination_grace_period: int = 90
    keeparchive: bool = False
    imagepullsecret: str = ""


@dataclass(frozen=True)
class Environment(Resource):
    kind: ClassVar = "Environment"
    spec: EnvironmentSpec = EnvironmentSpec()


@dataclass(frozen=True, slots=True)
class Checksum:
    type: str = ""
    sum: str = ""


@dataclass(frozen=True, slots=True)
class ArchiveFiles:
    """The files that an `archive://` address stands for."""

    files: tuple[SourceFile, ...] = ()
    is_one_file: bool = False
    changed_at: tuple[int, ...] = ()
    problem: str = ""


@dataclass(frozen=True, slots=True)
class OciArchive:
    image: str = ""
    digest: str = ""
    sub_path: str = ""
    image_pull_secrets: tuple[Reference, ...] = ()


@dataclass(frozen=True, slots=True)
class Archive:
    ignored_keys: ClassVar = ("type",)
    literal: bytes = field(default=b"", repr=False)
    url: str = ""
    checksum: Checksum = Checksum()
    oci: OciArchive | None = None
    upload: ArchiveFiles | None = field(default=None, metadata={"internal": True})

    def __bool__(self) -> bool:
        return bool(self.literal or self.url or self.oci)


@dataclass(frozen=True, slots=True)
class PackageSpec:
    ignored_keys: ClassVar = ("environment",)
    deployment: Archive = Archive()
    source: Archive = Archive()


@dataclass(frozen=True, slots=True)
class PackageStatus:
    ignored_keys: ClassVar = EVERYTHING_ELSE
    buildstatus: str = ""


@dataclass(frozen=True)
class Package(Resource):
    kind: ClassVar = "Package"
    spec: PackageSpec = PackageSpec()
    status: PackageStatus = PackageStatus()


@dataclass(frozen=True, slots=True)
class PackageReference:
    name: str = ""
    namespace: str = ""
    resourceversion: str = ""


@dataclass(frozen=True, slots=True)
class FunctionPackage:
    packageref: PackageReference = PackageReference()
    function_name: str = ""


@dataclass(frozen=True, slots=True)
class ExecutionStrategy:
    executor_type: str = POOLMGR
    min_scale: int = 0
    max_scale: int = 0
    target_cpu_percent: int = 0
    specialization_timeout: int = 0
    hpa_metrics: tuple[Object, ...] = ()
    hpa_behavior: Object = field(default_factory=dict)

    @property
    def cpu_target(self) -> int | None:
        return self.target_cpu_percent if 0 < self.target_cpu_percent < 100 else None


@dataclass(frozen=True, slots=True)
class InvokeStrategy:
    ignored_keys: ClassVar = ("strategytype",)
    execution_strategy: ExecutionStrategy = ExecutionStrategy()


@dataclass(frozen=True, slots=True)
class Streaming:
    ignored_keys: ClassVar = ("protocol",)  # each of them is relayed as it comes
    idle_timeout_seconds: int = 0
    max_duration_seconds: int = 0


@dataclass(frozen=True, slots=True)
class FunctionSpec:
    environment: Reference = Reference()
    package: FunctionPackage = FunctionPackage()
    invoke_strategy: InvokeStrategy = InvokeStrategy()
    concurrency: int = 0
    requests_per_pod: int = 0
    once_only: bool = False
    retain_pods: int = 0
    idletimeout: int = 120
    function_timeout: int = 0
    resources: Resources = Resources()
    secrets: tuple[Reference, ...] = ()
    configmaps: tuple[Reference, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[VariablesFrom, ...] = ()
    podspec: Object = field(default_factory=dict)
    streaming: Streaming | None = None

    @property
    def strategy(self) -> ExecutionStrategy:
        return self.invoke_strategy.execution_strategy

    @property
    def executor(self) -> str:
        return self.strategy.executor_type

    @property
    def timeout(self) -> int:
        return self.function_timeout or 60


@dataclass(frozen=True)
class Function(Resource):
    kind: ClassVar = "Function"
    spec: FunctionSpec = FunctionSpec()
    version: str = field(default="", metadata={"internal": True})
    """The FunctionVersion whose snapshot `spec` is. Each version is a function of its own."""
    package_digest: str = field(default="", metadata={"internal": True})
    """What that version recorded of its package."""

    @property
    def key(self) -> Key:
        name = f"{self.metadata.name}:{self.version}" if self.version else self.metadata.name
        return Key(self.kind, self.metadata.namespace, name)


@dataclass(frozen=True, slots=True)
class VersionSpec:
    ignored_keys: ClassVar = EVERYTHING_ELSE  # which records how things were, and pins nothing
    function_name: str = ""
    function_generation: int = 0
    sequence: int = 0
    snapshot: FunctionSpec = FunctionSpec()
    package_digest: str = ""


@dataclass(frozen=True)
class Version(Resource):
    kind: ClassVar = "FunctionVersion"
    spec: VersionSpec = VersionSpec()


@dataclass(frozen=True, slots=True)
class AliasSpec:
    function_name: str = ""
    version: str = ""
    package_digest: str = ""
    weight: int | None = None
    secondary_version: str = ""


@dataclass(frozen=True, slots=True)
class AliasStatus:
    ignored_keys: ClassVar = EVERYTHING_ELSE
    resolved_version: str = ""


@dataclass(frozen=True)
class Alias(Resource):
    kind: ClassVar = "FunctionAlias"
    spec: AliasSpec = AliasSpec()
    status: AliasStatus = AliasStatus()


@dataclass(frozen=True, slots=True)
class FunctionReference:
    type: str = "name"
    name: str = ""
    alias: str = ""
    version: str = ""
    functionweights: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class CorsConfig:
    allow_origins: tuple[str, ...] = ()
    allow_methods: tuple[str, ...] = ()
    allow_headers: tuple[str, ...] = ()
    expose_headers: tuple[str, ...] = ()
    allow_credentials: bool = False
    max_age: str = ""


@dataclass(frozen=True, slots=True)
class TriggerSpec:
    ignored_keys: ClassVar = ("ingressconfig",)  # always written, and idle without `createingress`
    host: str = ""
    relativeurl: str = ""
    prefix: str = ""
    keep_prefix: bool = False
    method: str = ""
    methods: tuple[str, ...] = ()
    functionref: FunctionReference = FunctionReference()
    cors_config: CorsConfig | None = None
    invocation_mode: str = ""


@dataclass(frozen=True)
class Trigger(Resource):
    kind: ClassVar = "HTTPTrigger"
    spec: TriggerSpec = TriggerSpec()


@dataclass(frozen=True)
class Secret(Resource):
    ignored_keys: ClassVar = EVERYTHING_ELSE
    kind: ClassVar = "Secret"
    data: dict[str, bytes] = field(default_factory=dict, repr=False)
    string_data: dict[str, str] = field(default_factory=dict, repr=False)

    def contents(self) -> dict[str, bytes]:
        return self.data | {key: text.encode() for key, text in self.string_data.items()}


@dataclass(frozen=True)
class ConfigMap(Resource):
    ignored_keys: ClassVar = EVERYTHING_ELSE
    kind: ClassVar = "ConfigMap"
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)

    def contents(self) -> dict[str, bytes]:
        return self.binary_data | {key: text.encode() for key, text in self.data.items()}


@dataclass(frozen=True)
class Account(Resource):
    ignored_keys: ClassVar = EVERYTHING_ELSE
    kind: ClassVar = "ServiceAccount"
    image_pull_secrets: tuple[Reference, ...] = ()


FETCHER_ACCOUNT = "fission-fetcher"
OPTIONAL_KINDS = Version, Alias
"""The kinds that a cluster with Fission 1.27 or earlier lacks."""
KINDS = {
    each.kind: each
    for each in (Environment, Package, Function, Trigger, Secret, ConfigMap, *OPTIONAL_KINDS)
}
