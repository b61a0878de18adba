"""What a function is: its code, where it runs and how it scales."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from hotplate.model.errors import CallError, Reason
from hotplate.model.installer import Installer
from hotplate.model.language import PYTHON
from hotplate.model.mounts import Mount
from hotplate.model.network import Network as Network
from hotplate.model.network import NetworkAccess
from hotplate.model.schedule import Schedule
from hotplate.model.units import MIB
from hotplate.model.versions import VersionRange
from hotplate.model.web import WebOptions

DEFAULT_MEMORY = 256 * MIB
UNLIMITED = 2**31
NO_RUNTIME = "none"
"""The runtime of an environment that is an image alone, in which only commands run."""

_THE_IMAGES = "its image's entrypoint"


class Strategy(StrEnum):
    POOL = "pool"
    DEDICATED = "dedicated"


class Placement(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class Auth(StrEnum):
    NONE = "none"
    API_KEY = "api_key"


@dataclass(frozen=True, slots=True)
class Code:
    """An immutable snapshot of some files."""

    digest: str
    path: str
    entries: int = 0
    """The number of files and folders in the snapshot."""


@dataclass(frozen=True, slots=True)
class Dependencies:
    """Packages to install for one runtime. Equal ones are built once."""

    runtime: str
    digest: str
    inputs: Code = field(compare=False)
    """The manifest, and the files that it refers to."""
    manifest: str = field(compare=False)
    """The manifest's path within `inputs`."""
    label: str = field(compare=False)
    """The manifest as the user knows it."""
    outside: tuple[str, ...] = field(default=(), compare=False)
    """What the manifest refers to by absolute path, which a build has to see in place."""
    is_optional: bool = field(default=False, compare=False, repr=False)
    """Processes run without these packages if they cannot be installed."""
    development: bool = field(default=False, compare=False, repr=False)
    """Whether the development dependencies are installed too. The digest then differs."""
    installer: Installer = field(default=Installer(), compare=False, repr=False)
    baked: str = field(default="", repr=False)
    """A hash of what the project's bake has for the manifest, if it has anything."""

    @property
    def identity(self) -> str:
        """Stands for the packages in a revision, and in the name of a pool."""
        return self.digest + self.baked


@dataclass(frozen=True, slots=True)
class LoadRequest:
    """A POST that gives a general-purpose server its function. A status below 300 is success."""

    path: str
    content_type: str
    body: str


@dataclass(frozen=True, slots=True)
class WebServer:
    """A command that serves HTTP. Without a port of its own, it is told one in $PORT."""

    argv: tuple[str, ...]
    port: int | None = None
    args: tuple[str, ...] | None = None
    load: LoadRequest | None = None
    report_port: int | None = None
    """The loopback port of a sidecar that the server reports to. The agent answers in its place."""
    folder: str | None = None
    """The folder to run in. What the command names is still found where the image has it."""

    def __str__(self) -> str:
        return " ".join(self.argv) or _THE_IMAGES


@dataclass(frozen=True, slots=True)
class Environment:
    """What sandboxes hold before any function's code arrives."""

    name: str
    runtime: str = PYTHON.name
    interpreter: str | None = None
    preload: tuple[str, ...] = ()
    """The modules to import ahead, by name or, for Python processes, by the path of a file."""
    learn_preload: bool = True
    """Whether Python processes may have their functions' own imports made ahead too."""
    dependencies: tuple[Dependencies, ...] = ()
    memory: int = DEFAULT_MEMORY
    cpu: float | None = None
    image: str | None = None
    pinned: str | None = None
    """What `image` stood for when it was last looked up: a name with a digest, or a local id."""
    writable: tuple[str, ...] = ()
    """Scratch folders of each sandbox. A relative one is in the code folder."""
    shown: tuple[str, ...] = ()
    """Files and folders of this machine that a process may read."""
    is_function: bool = False
    """Whether the image is all that there is to run. It then keeps its own user."""
    is_confined: bool = True
    """Whether a container has a read-only root and no capabilities."""
    code_at: str | None = None
    """The folder, one of `writable`, in which the code's top entries are to be found."""
    server: WebServer | None = None
    """A server that starts while the sandbox is generic, and serves the function's entry."""
    server_variables: tuple[tuple[str, str], ...] = ()
    pool_size: int = field(default=2, compare=False)
    """The generic sandboxes to keep. It is not compared, so a resized pool keeps its own."""
    # Out of the repr, from which stored revisions and the names of running pools were made.
    mounts: tuple[Mount, ...] = field(default=(), repr=False)
    extras: tuple[str, ...] = field(default=(), repr=False)
    groups: tuple[str, ...] = field(default=(), repr=False)
    """These two name optional parts of a pyproject.toml, which `dependencies` then include."""
    python_version: str | None = field(default=None, repr=False)
    """A version or a specifier that the environment gives in place of an interpreter."""
    versions: tuple[VersionRange, ...] = field(default=(), repr=False)
    """What the project allows. A backend's `fit` turns them into `found_python` or an image."""
    found_python: str | None = field(default=None, repr=False)
    """The interpreter to use in place of the server's. Its own packages are not imported."""


@dataclass(frozen=True, slots=True)
class Template:
    """Everything that is fixed when a sandbox starts. Equal templates share a pool."""

    environment: Environment
    network: NetworkAccess = Network.OUTBOUND
    memory: int = DEFAULT_MEMORY
    cpu: float | None = None
    options: Hashable = None
    """Options for the backend alone: labels, pod templates and the like."""
    own_ports: bool = False
    """Whether the sandbox listens on a fixed port, and so cannot share a network with its like."""
    hides_ports: bool = field(default=False, repr=False)
    """Whether a process reaches all that the host does, but listens in a network of its own."""


@dataclass(frozen=True, slots=True)
class Scaling:
    """The settings that the scheduler reads."""

    concurrency: int = 1
    scale_at: int | None = None
    """Calls per sandbox past which another is added. By default, when all are full."""
    min_instances: int = 0
    max_instances: int = 16
    keep_instances: int = 0
    """Sandboxes that are kept however long they idle, but are never started ahead."""
    warm_up: int = 0
    """Sandboxes that are started ahead once, and then expire like any other."""
    max_calls: int | None = None
    """The most calls in one sandbox's lifetime."""
    strategy: Strategy = Strategy.POOL
    placement: Placement = Placement.PACK
    idle_timeout: float = 600.0
    auto_idle: bool = False
    """Whether to learn when to keep sandboxes. `idle_timeout` applies while nothing is known."""
    pause_after: float | None = None
    start_timeout: float = 120.0
    queue_timeout: float | None = None
    """The limit on a call's wait. With it, `start_timeout` limits only each start."""
    busy_timeout: float | None = None
    """A shorter limit on a call's wait, which holds while none of its sandboxes is starting."""
    max_queue: int = 1000
    cpu_request: float | None = None
    target_cpu: float | None = None
    """The percentage of `cpu_request` to hold each sandbox at."""
    scale_down_after: float = 60.0
    """How long the CPU must stay low before a sandbox is removed."""
    is_irreplaceable: bool = field(default=False, repr=False)
    """Whether its sandboxes could not be started again, so that none gives way to a candidate."""


@dataclass(frozen=True, slots=True)
class Handler:
    file: str
    attribute: str = "handler"

    def __str__(self) -> str:
        return f"{self.file}:{self.attribute}"


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    """The command, which is empty for an image's own entrypoint and command."""
    prestart: bool = False
    args: tuple[str, ...] | None = None
    """The arguments for an image's entrypoint, in place of its command."""
    reports: bool = False
    """Whether any exit gives a reply of stdout and stderr, with `Exit-Code` and `Stdout-Size`."""

    def __str__(self) -> str:
        return " ".join(self.argv) or _THE_IMAGES


@dataclass(frozen=True, slots=True)
class App(Handler):
    """A WSGI or ASGI application. An attribute that ends in `()` is called to make it."""


@dataclass(frozen=True, slots=True)
class Build:
    """A command that runs in a copy of the code. The copy then replaces the code."""

    argv: tuple[str, ...]
    dependencies: tuple[Dependencies, ...] = ()
    packages_at: str | None = None
    """Where to copy the set of Node.js packages, as a path from the copy of the code."""
    packages_within: str = ""
    """Where in that set the packages are."""
    handler: str | None = None
    """The file that it makes, which is loaded in place of the handler's own."""
    baked: str = field(default="", repr=False)
    """A hash of what the project's bake has as its output, if it has anything."""


@dataclass(frozen=True, slots=True)
class Step(Command):
    """A build or a release command, run once with all its output as logs."""

    build: Build | None = None
    path: tuple[str, ...] = ()
    """Folders of programs to add to the PATH."""


Entry = Handler | App | Command | WebServer


@dataclass(frozen=True, slots=True)
class Standalone:
    """In a cluster, lets a dedicated web server start, scale and be called with no server up."""

    fetch: tuple[str, ...] = ()
    """A command of hotplate's own image that puts the code in the environment's `code_at`."""
    fetch_input: bytes = field(default=b"", repr=False)
    """That command's standard input. The function never sees it."""


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    revision: str
    """A hash of all that a loaded sandbox cannot take on: code, variables, limits."""
    entry: Entry
    environment: Environment
    code: Code | None = None
    memory: int = DEFAULT_MEMORY
    cpu: float | None = None
    network: NetworkAccess = Network.OUTBOUND
    timeout: float = 60.0
    scaling: Scaling = Scaling()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    cluster_secrets: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The secrets still to be fetched from Kubernetes, each by a Secret's name and a key."""
    stored_secrets: Mapping[str, str] = field(default_factory=dict)
    """The secrets that come from the server's store, each by its name there."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Files to write, by their paths, which lie within the environment's `writable` folders."""
    secret_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    route: str | None = None
    auth: Auth = Auth.NONE
    retries: int = 0
    """Further attempts at a background call that has failed."""
    schedule: Schedule | None = None
    options: Hashable = None
    own_options: Hashable = None
    """Options for the backend that are no part of the template, and so do not split a pool."""
    defect: CallError | None = None
    """Why the function cannot run, if that is known already. Its calls are refused with this."""
    standalone: Standalone | None = field(default=None, repr=False)
    web: WebOptions = field(default=WebOptions(), repr=False)
    unmasked: frozenset[str] = field(default=frozenset(), repr=False)
    """The `secrets` whose values are too common to mask in output, such as a .env's `True`."""
    builds: tuple[Build, ...] = field(default=(), repr=False)
    """The builds that `code` has yet to go through, in order."""
    release: tuple[str, ...] = field(default=(), repr=False)
    """A command that has yet to run before this revision gets calls."""
    load_once: bool | None = field(default=False, repr=False)
    """Whether sandboxes are forks of one loaded parent. With None they are not, but the project
    has not said so, and a slow load brings a suggestion."""
    hides_ports: bool = field(default=False, repr=False)
    """As in its template. The process backend's `fit` sets it."""
    restarts: int = field(default=0, repr=False)
    """How often it has been restarted. Each time makes a new revision, but repeats no step."""

    @property
    def can_load_once(self) -> bool:
        """Whether the function is of a kind that can be forked: a Python handler or app."""
        return isinstance(self.entry, Handler) and self.environment.runtime == PYTHON.name

    @property
    def is_loaded_once(self) -> bool:
        return bool(self.load_once) and self.can_load_once

    @property
    def is_web(self) -> bool:
        """Whether the function expects a reverse proxy's forwarding headers and upgrades."""
        return isinstance(self.entry, (App, WebServer))

    def all_dependencies(self) -> list[Dependencies]:
        """Those that it runs with, and those that it is built with."""
        of_builds = (each for build in self.builds for each in build.dependencies)
        return [*self.environment.dependencies, *of_builds]

    def secret_texts(self) -> list[str]:
        files = (each.decode(errors="replace") for each in self.secret_files.values())
        values = (value for name, value in self.secrets.items() if name not in self.unmasked)
        return [*values, *files]

    def template(self) -> Template:
        """The template of a sandbox started for this function."""
        return self.pool_template(resizable=False)

    def pool_template(self, *, resizable: bool) -> Template:
        """The template of the pool that this function draws on."""
        limits = self.environment if resizable else self
        own_ports = isinstance(self.entry, WebServer) and self.entry.port is not None
        return Template(
            *(self.environment, self.network, limits.memory, limits.cpu, self.options),
            own_ports=own_ports,
            hides_ports=self.hides_ports,
        )

    def with_defect(self, reason: Reason, message: str) -> "Function":
        """The function with this defect, unless it has one already."""
        return self if self.defect else replace(self, defect=CallError(reason, message))

    def without_a_cluster(self) -> "Function":
        """The function, with a defect if it needs secrets that only Kubernetes could give."""
        if not self.cluster_secrets:
            return self
        message = (
            f"the secret {min(self.cluster_secrets)} is missing: it needs --backend kubernetes"
        )
        return self.with_defect(Reason.LOAD_FAILED, message)
