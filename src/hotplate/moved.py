"""Keeps modules and names importable from where they were released, with a DeprecationWarning.

When you move or rename something public, add a line to `MOVED`. The old path of a module gives the
very same module as the new one, so patching either patches both.
"""

import importlib
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Below `hotplate`, as MODULE or MODULE:NAME. A package's line covers the modules that have none.
MOVED = {
    "admin.activity": "telemetry.activity",
    "admin.exposition": "telemetry.exposition",
    "admin.metrics": "telemetry.metrics",
    "admin.traces": "telemetry.traces",
    "agent.hosted": "agent.container",
    "agent.hosted.door": "agent.container.listener",
    "agent.hosted.errands": "agent.container.rpc",
    "agent.hosted.switchboard": "agent.container.mux",
    "agent.learning": "agent.autopreload",
    "agent.learning.leftovers": "agent.autopreload.fork_safety",
    "agent.learning.trial": "agent.autopreload.probe",
    "agent.python.furniture": "agent.python.files",
    "agent.python.rehearsal": "agent.python.warmup",
    "artifacts.openings": "artifacts.import_prefix",
    "artifacts.openings:Opening": "artifacts.import_prefix:ImportPrefix",
    "backends.docker.daemon:About": "backends.docker.daemon:DaemonInfo",
    "backends.docker.facilities": "backends.docker.preflight",
    "backends.docker.settings:Reach": "backends.docker.settings:ConnectMode",
    "backends.kubernetes.facilities": "backends.kubernetes.preflight",
    "backends.kubernetes.furnishing": "backends.kubernetes.delivery",
    "backends.kubernetes.groups": "backends.kubernetes.deployments",
    "backends.kubernetes.holds": "backends.kubernetes.pod_leases",
    "backends.process.contents": "backends.process.zygote_spec",
    "backends.process.learning": "backends.process.autopreload",
    "backends.process.learning.lessons": "backends.process.autopreload.plan",
    "backends.process.learning.nursery": "backends.process.autopreload.warm_zygote",
    "backends.process.learning.roster": "backends.process.autopreload.index",
    "background.attempt:Outcome": "background.attempt:AttemptOutcome",
    "background.attempt:conclude": "background.attempt:apply_outcome",
    "background.clock": "background.cron",
    "background.clock:Clock": "background.cron:Cron",
    "background.endings": "background.completions",
    "background.endings:Endings": "background.completions:Completions",
    "background.turns": "background.fair_queue",
    "background.turns:Turns": "background.fair_queue:FairQueue",
    "cli.banner": "app.banner",
    "cli.banner:describe_functions": "fronts.native.app:describe_functions",
    "cli.check": "app.check",
    "cli.doctor": "app.doctor",
    "cli.extras": "extras",
    "cli.file_watch": "aio.file_watch",
    "cli.fission_server": "fronts.fission.app",
    "cli.fission_server:FissionServer": "fronts.fission.app:FissionFront",
    "cli.journal": "telemetry.log_sink",
    "cli.journal:Journal": "telemetry.log_sink:LogSink",
    "cli.one_call": "cli.run",
    "cli.openwhisk_server": "fronts.openwhisk.app",
    "cli.openwhisk_server:WhiskSetup": "fronts.openwhisk.server_settings:OpenWhiskSettings",
    "cli.openwhisk_server:WhiskServer": "fronts.openwhisk.app:OpenWhiskFront",
    "cli.options:Request": "cli.options:RequestOptions",
    "cli.porch_commands:evaluate": "cli.porch_commands:porch_eval",
    "cli.porch_server": "fronts.porch.app",
    "cli.porch_server:PorchSetup": "fronts.porch.settings:PorchSettings",
    "cli.porch_server:PorchServer": "fronts.porch.app:PorchFront",
    "cli.reloader": "fronts.native.reloader",
    "cli.server": "fronts.native.app",
    "cli.server:Server": "fronts.native.app:NativeFront",
    "cli.service": "app.server",
    "cli.service:Service": "app.server:Application",
    "cli.settings": "settings",
    "cli.settings:ContainerSettings": "settings:RunSettings",
    "cli.state_location": "store.state_location",
    "cli.terminal": "terminal",
    "cli.tracing": "telemetry.trace_setup",
    "cli.wiring": "factory",
    "cli.wiring:PROCESS_OVERCOMMIT": "backends.process.plugin:OVERCOMMIT",
    "cli.wiring:DOCKER_SHARE": "backends.docker.plugin:MEMORY_SHARE",
    "cli.wiring:catalog": "backends.plugin:image_catalog",
    "clients.single_flight": "aio.single_flight",
    "deadlines": "aio.deadlines",
    "engine.backend:Provision": "engine.backend:LoadSpec",
    "engine.builds:Chore": "engine.builds:BuildKind",
    "engine.loan": "engine.external_lease",
    "engine.loan:Loan": "engine.external_lease:ExternalLease",
    "engine.notebook": "engine.keepalive",
    "engine.notebook:Notebook": "engine.keepalive:KeepAliveStore",
    "engine.notebook:NoteTaker": "engine.keepalive:KeepAliveSaver",
    "engine.rollout": "functions.rollout",
    "engine.rollout:MOST_COLD_TRIALS": "functions.rollout:MOST_COLD_CANDIDATES",
    "engine.tasks": "aio.tasks",
    "fronts.fission.addresses": "fronts.fission.executor.addresses",
    "fronts.fission.cluster_source": "fronts.fission.resources.cluster_source",
    "fronts.fission.conventions": "guest.fission",
    "fronts.fission.cors": "fronts.fission.router.cors",
    "fronts.fission.deliveries": "fronts.fission.packages.package_cache",
    "fronts.fission.deliveries:Deliveries": "fronts.fission.packages.package_cache:PackageCache",
    "fronts.fission.deployer": "fronts.fission.reconciler",
    "fronts.fission.deployer:Deployer": "fronts.fission.reconciler:Reconciler",
    "fronts.fission.executor:Executor": "fronts.fission.executor.api:Executor",
    "fronts.fission.fetcher": "fronts.fission.packages.fetcher",
    "fronts.fission.gateway:Passage": "fronts.fission.gateway:RoutedRequest",
    "fronts.fission.guard": "fronts.fission.hmac_auth",
    "fronts.fission.guard:Guard": "fronts.fission.hmac_auth:HmacAuth",
    "fronts.fission.inventory": "fronts.fission.resources.resource_cache",
    "fronts.fission.inventory:Inventory": "fronts.fission.resources.resource_cache:ResourceCache",
    "fronts.fission.login": "fronts.fission.router.login",
    "fronts.fission.overlays": "fronts.fission.functions.overlays",
    "fronts.fission.pod_options": "fronts.fission.functions.pod_options",
    "fronts.fission.provisions": "fronts.fission.functions.env_and_files",
    "fronts.fission.provisions:Provisions": "fronts.fission.functions.env_and_files:EnvAndFiles",
    "fronts.fission.reading": "fronts.fission.resources.reading",
    "fronts.fission.router:Router": "fronts.fission.router.listeners:Router",
    "fronts.fission.routes": "fronts.fission.router.routes",
    "fronts.fission.runners": "fronts.fission.functions.runners",
    "fronts.fission.scaling": "fronts.fission.functions.scaling",
    "fronts.fission.schema": "fronts.fission.resources.schema",
    "fronts.fission.site": "functions.registry",
    "fronts.fission.site:Site": "functions.registry:FunctionRegistry",
    "fronts.fission.sources": "fronts.fission.packages.sources",
    "fronts.fission.spec_folder": "fronts.fission.resources.spec_folder",
    "fronts.fission.translation": "fronts.fission.functions.translation",
    "fronts.fission.triggers": "fronts.fission.router.triggers",
    "fronts.fission.uploads": "fronts.fission.resources.uploads",
    "fronts.native.background:BackgroundFront": "fronts.native.background:BackgroundGateway",
    "fronts.native.front": "fronts.native.gateway",
    "fronts.native.front:NativeFront": "fronts.native.gateway:NativeGateway",
    "fronts.openwhisk.actions:Missing": "fronts.openwhisk.actions:ActionNotFound",
    "fronts.openwhisk.actions:Unfetchable": "fronts.openwhisk.actions:StoreUnavailable",
    "fronts.openwhisk.actions:Incompatible": "fronts.openwhisk.actions:InvalidAction",
    "fronts.openwhisk.actions:Attachment": "fronts.openwhisk.actions:AttachmentStub",
    "fronts.openwhisk.backlog:Backlog": "fronts.openwhisk.backlog:RecordBacklog",
    "fronts.openwhisk.broker": "fronts.openwhisk.kafka",
    "fronts.openwhisk.broker:TooLarge": "fronts.openwhisk.kafka:MessageTooLarge",
    "fronts.openwhisk.broker:Broker": "fronts.openwhisk.kafka:Kafka",
    "fronts.openwhisk.conventions": "guest.openwhisk",
    "fronts.openwhisk.feed": "fronts.openwhisk.consumer",
    "fronts.openwhisk.feed:Feed": "fronts.openwhisk.consumer:Consumer",
    "fronts.openwhisk.functions:Functions": "fronts.openwhisk.functions:ActionFunctions",
    "fronts.openwhisk.message:Controller": "fronts.openwhisk.message:ControllerId",
    "fronts.openwhisk.responses:Status": "fronts.openwhisk.responses:StatusCode",
    "fronts.openwhisk.standalone.library": "fronts.openwhisk.standalone.action_store",
    "fronts.openwhisk.standalone.library:Library": (
        "fronts.openwhisk.standalone.action_store:ActionStore"
    ),
    "fronts.openwhisk.standalone.rest:Refusal": "fronts.openwhisk.standalone.rest:RestError",
    "fronts.porch.builtins": "guest.porch.builtins",
    "fronts.porch.direct": "fronts.porch.admin_invoke",
    "fronts.porch.direct:DirectCalls": "fronts.porch.admin_invoke:AdminInvoke",
    "fronts.porch.evaluators:PATIENT": "fronts.porch.evaluators:UNBOUNDED_WAIT",
    "fronts.porch.evaluators:Local": "functions.registry:FunctionRegistry",
    "fronts.porch.go_flags": "guest.porch.go_flags",
    "fronts.porch.names:Wanted": "fronts.porch.names:ImageRef",
    "fronts.porch.pod_shapes": "fronts.porch.pod_spec",
    "fronts.porch.pod_shapes:Shape": "fronts.porch.pod_spec:PodSpec",
    "fronts.porch.probe": "guest.porch.probe",
    "fronts.porch.service": "guest.porch.service",
    "fronts.porch.turns": "aio.limiter",
    "fronts.porch.turns:Turns": "aio.limiter:KeyedLimiter",
    "fronts.porch.verdict": "guest.porch.result",
    "fronts.porch.wrapper": "guest.porch.wrapper",
    "hosting": "fronts.native",
    "hosting.lineup": "fronts.native.served",
    "hosting.lineup:Lineup": "fronts.native.served:ServedFunctions",
    "hosting.statefulness": "fronts.native.single_replica",
    "hosting.statefulness:Statefulness": "fronts.native.single_replica:SingleReplica",
    "pacing": "aio.pacing",
    "project.load:Surroundings": "project.load:LoadContext",
    "project.outline": "project.introspect",
    "project.parcel": "project.upload",
    "provisioning": "backends.containers",
    "provisioning.agent_link:Impostor": "backends.containers.agent_link:AgentAuthError",
    "provisioning.builds": "backends.builds",
    "provisioning.container_fit": "backends.containers.image_resolution",
    "provisioning.container_fit:Pins": "backends.containers.image_resolution:DigestCache",
    "provisioning.container_layout": "backends.containers.layout",
    "provisioning.container_supplies": "backends.containers.archives",
    "provisioning.container_supplies:Supplies": "backends.containers.archives:Archives",
    "runtimes.openwhisk.logs:Output": "runtimes.openwhisk.logs:OutputRouter",
    "scheduler.backoff:Backoff": "scheduler.backoff:StartBackoff",
    "scheduler.catalog": "scheduler.definitions",
    "scheduler.catalog:Catalog": "scheduler.definitions:Definitions",
    "scheduler.fleet": "scheduler.accounting",
    "scheduler.fleet:Fleet": "scheduler.accounting:SchedulerState",
    "scheduler.foresight": "scheduler.keepalive.predictor",
    "scheduler.foresight:Foresight": "scheduler.keepalive.predictor:Predictor",
    "scheduler.gaps": "scheduler.keepalive.interarrival",
    "scheduler.gaps:Gaps": "scheduler.keepalive.interarrival:Interarrival",
    "scheduler.habits": "scheduler.keepalive.demand",
    "scheduler.habits:Habits": "scheduler.keepalive.demand:Demand",
    "scheduler.idling": "scheduler.idle",
    "scheduler.idling:Idling": "scheduler.idle:IdleManager",
    "scheduler.state:Family": "scheduler.state:FunctionState",
    "scheduler.supply": "scheduler.scaler",
    "scheduler.supply:Supply": "scheduler.scaler:Scaler",
    "store.documents:Activation": "store.documents:ActivationRow",
    "store.lessons": "store.keepalive",
    "store.lessons:LessonFile": "store.keepalive:KeepAliveFile",
    "store.unwritten": "store.record_buffer",
    "store.unwritten:Unwritten": "store.record_buffer:RecordBuffer",
    "supervision": "aio.supervision",
    "web.histograms": "telemetry.histograms",
}


def install() -> None:
    # In front of the finder of files, which would take a left-over __pycache__ for a package.
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, _, short = name.partition(".")
        if top != "hotplate":
            return None
        if (new := _new_module(short)) != short:
            return ModuleSpec(name, _Alias(short, new))  # type: ignore[arg-type]
        if short in _OLD_NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader.create_module = _with_old_names  # type: ignore[union-attr,method-assign]
            return spec
        return None


class _Alias:
    """Loads a moved module under its old name."""

    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"hotplate.{self._new}")
        _warn(self._old, self._new)


def _with_old_names(spec: ModuleSpec) -> ModuleType:
    module = ModuleType(spec.name)
    vars(module)["__getattr__"] = partial(_look_up, spec.name)
    return module


def _look_up(module: str, name: str) -> Any:
    if not (old := _OLD_NAMES[module.removeprefix("hotplate.")].get(name)):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    _warn(old, MOVED[old])
    return pkgutil.resolve_name(f"hotplate.{MOVED[old]}")


def _warn(old: str, new: str) -> None:
    """Blames the importing line. `warnings` skips the frames of importlib's bootstrap itself."""
    message = f"hotplate.{old} is now hotplate.{new}".replace(":", ".")
    warnings.warn(message, DeprecationWarning, stacklevel=3)


def _new_module(old: str) -> str:
    package, _, leaf = old.rpartition(".")
    return MOVED.get(old) or (f"{_new_module(package)}.{leaf}" if package else old)


def _old_names() -> dict[str, dict[str, str]]:
    """The keys of `MOVED` that are looked up as attributes, by today's module and the name."""
    found: dict[str, dict[str, str]] = {}
    for old in MOVED:
        module, _, name = old.rpartition(":" if ":" in old else ".")
        if ":" in old or module in MOVED:  # the second is for `from moved_package import module`
            found.setdefault(_new_module(module), {})[name] = old
    return found


_OLD_NAMES = _old_names()
