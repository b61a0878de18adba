"""Keeps modules and names importable from where they were released, with a DeprecationWarning.

When you move or rename something public, add it to the table here. The old path of a module gives
the very same module as the new one, so patching either patches both.
"""

import importlib
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Old path to new, below `hotplate`. A package's line covers those of its modules that have none.
MODULES = {
    "admin.activity": "telemetry.activity",
    "admin.calls": "admin.api",
    "admin.exposition": "telemetry.exposition",
    "admin.metrics": "telemetry.metrics",
    "admin.traces": "telemetry.traces",
    "agent.hosted": "agent.container",
    "agent.hosted.door": "agent.container.listener",
    "agent.hosted.errands": "agent.container.rpc",
    "agent.hosted.node_relay": "agent.container.worker",
    "agent.hosted.switchboard": "agent.container.mux",
    "agent.isolation.root": "agent.isolation.namespaces",
    "agent.autopreload.fork_safety": "agent.fork_safety",
    "agent.learning": "agent.autopreload",
    "agent.learning.leftovers": "agent.fork_safety",
    "agent.learning.trial": "agent.autopreload.imports",
    "agent.python.asgi_connections": "agent.python.asgi",
    "agent.python.furniture": "agent.python.loader",
    "agent.python.rehearsal": "agent.python.preload",
    "agent.python.sidecar": "agent.python.web_server",
    "agent.python.web_request": "agent.python.request",
    "artifacts.manifests": "artifacts.packages",
    "artifacts.openings": "artifacts.import_prefix",
    "backends.docker.bundle": "backends.docker.volumes",
    "backends.docker.facilities": "backends.docker.preflight",
    "backends.kubernetes.facilities": "backends.kubernetes.preflight",
    "backends.kubernetes.furnishing": "backends.kubernetes.cluster",
    "backends.kubernetes.groups": "backends.kubernetes.deployments",
    "backends.kubernetes.holds": "backends.kubernetes.pod_leases",
    "backends.kubernetes.overlay": "backends.kubernetes.merging",
    "backends.kubernetes.pod_tasks": "aio.work_queue",
    "backends.kubernetes.retirement": "backends.kubernetes.reaper",
    "backends.kubernetes.stragglers": "backends.kubernetes.reaper",
    "backends.process.autopreload.instance": "backends.process.parent",
    "backends.process.contents": "backends.process.zygote_spec",
    "backends.process.learning": "backends.process.autopreload",
    "backends.process.learning.instance": "backends.process.parent",
    "backends.process.learning.lessons": "backends.process.autopreload.plan",
    "backends.process.learning.nursery": "backends.process.autopreload.preloader",
    "backends.process.learning.roster": "backends.process.autopreload.index",
    "backends.process.process_limits": "backends.process.isolation",
    "background.clock": "background.cron",
    "background.endings": "background.completions",
    "background.turns": "background.fair_queue",
    "cli.banner": "app.server",
    "cli.check": "app.check",
    "cli.doctor": "app.doctor",
    "cli.extras": "extras",
    "cli.file_watch": "aio.file_watch",
    "cli.fission_command": "cli.server_commands",
    "cli.fission_server": "fronts.fission.app",
    "cli.journal": "telemetry.log_sink",
    "cli.observing_commands": "cli.remote_commands",
    "cli.one_call": "cli.run",
    "cli.openwhisk_command": "cli.server_commands",
    "cli.openwhisk_server": "fronts.openwhisk.app",
    "cli.porch_server": "fronts.porch.app",
    "cli.reloader": "fronts.native.reloader",
    "cli.server": "fronts.native.app",
    "cli.service": "app.server",
    "cli.settings": "settings",
    "cli.state_location": "store.state_location",
    "cli.terminal": "terminal",
    "cli.tracing": "telemetry.trace_setup",
    "cli.wiring": "factory",
    "clients.single_flight": "aio.single_flight",
    "deadlines": "aio.deadlines",
    "engine.cpu_meter": "engine.meters",
    "engine.descriptor_meter": "engine.meters",
    "engine.loan": "engine.external_lease",
    "engine.notebook": "engine.keepalive",
    "engine.rollout": "functions.rollout",
    "engine.tasks": "aio.tasks",
    "fronts.fission.addresses": "fronts.fission.executor.addresses",
    "fronts.fission.cluster_source": "fronts.fission.resources.cluster_source",
    "fronts.fission.conventions": "guest.fission",
    "fronts.fission.cors": "fronts.fission.router.cors",
    "fronts.fission.deliveries": "fronts.fission.packages.package_cache",
    "fronts.fission.deployer": "fronts.fission.reconciler",
    "fronts.fission.fetcher": "fronts.fission.packages.fetcher",
    "fronts.fission.guard": "fronts.fission.signing",
    "fronts.fission.inventory": "fronts.fission.resources.resource_cache",
    "fronts.fission.login": "fronts.fission.router.login",
    "fronts.fission.overlays": "fronts.fission.functions.overlays",
    "fronts.fission.pod_options": "fronts.fission.functions.pod_options",
    "fronts.fission.provisions": "fronts.fission.functions.env_and_files",
    "fronts.fission.reading": "fronts.fission.resources.reading",
    "fronts.fission.routes": "fronts.fission.router.routes",
    "fronts.fission.runners": "fronts.fission.functions.runners",
    "fronts.fission.scaling": "fronts.fission.functions.scaling",
    "fronts.fission.schema": "fronts.fission.resources.schema",
    "fronts.fission.site": "functions.registry",
    "fronts.fission.sources": "fronts.fission.packages.sources",
    "fronts.fission.spec_folder": "fronts.fission.resources.spec_folder",
    "fronts.fission.targets": "fronts.fission.reconciler",
    "fronts.fission.translation": "fronts.fission.functions.translation",
    "fronts.fission.triggers": "fronts.fission.router.routes",
    "fronts.fission.uploads": "fronts.fission.resources.uploads",
    "fronts.native.api_keys": "fronts.native.gateway",
    "fronts.native.front": "fronts.native.gateway",
    "fronts.openwhisk.broker": "fronts.openwhisk.kafka",
    "fronts.openwhisk.conventions": "guest.openwhisk",
    "fronts.openwhisk.feed": "fronts.openwhisk.consumer",
    "fronts.openwhisk.payloads": "fronts.openwhisk.invoker",
    "fronts.openwhisk.standalone.library": "fronts.openwhisk.standalone.action_store",
    "fronts.porch.allow_list": "fronts.porch.names",
    "fronts.porch.builtins": "guest.porch.builtins",
    "fronts.porch.config_files": "fronts.porch.configs",
    "fronts.porch.direct": "fronts.porch.runner",
    "fronts.porch.go_flags": "guest.porch.go_flags",
    "fronts.porch.pod_shapes": "fronts.porch.pod_spec",
    "fronts.porch.probe": "guest.porch.probe",
    "fronts.porch.service": "guest.porch.service",
    "fronts.porch.turns": "aio.limiter",
    "fronts.porch.verdict": "guest.porch.result",
    "fronts.porch.wrapper": "guest.porch.wrapper",
    "hosting": "fronts.native",
    "hosting.background_api": "fronts.native.background",
    "hosting.lineup": "fronts.native.served",
    "hosting.progress": "fronts.native.deployer",
    "hosting.statefulness": "fronts.native.single_replica",
    "pacing": "aio.pacing",
    "project.document": "documents.yaml_loader",
    "project.outline": "project.introspect",
    "project.parcel": "project.upload",
    "provisioning": "backends.containers",
    "provisioning.builds": "backends.builds",
    "provisioning.container_fit": "backends.containers.image_resolution",
    "provisioning.container_layout": "backends.containers.layout",
    "provisioning.container_supplies": "backends.containers.archives",
    "scheduler.backoff": "scheduler.state",
    "scheduler.catalog": "scheduler.definitions",
    "scheduler.fleet": "scheduler.accounting",
    "scheduler.foresight": "scheduler.keepalive.predictor",
    "scheduler.gaps": "scheduler.keepalive.interarrival",
    "scheduler.habits": "scheduler.keepalive.demand",
    "scheduler.idling": "scheduler.idle",
    "scheduler.supply": "scheduler.scaler",
    "store.documents": "store.openwhisk",
    "store.lessons": "store.keepalive",
    "store.unwritten": "store.records",
    "supervision": "aio.supervision",
    "web.acceptor": "web.listener",
    "web.connection_shares": "fronts.gateway",
    "web.histograms": "telemetry.histograms",
}

# By the module that is asked for it today: an old name, and its new one as NAME or MODULE.NAME.
NAMES = {
    "admin.api": {"Caller": "InvokeHandler", "Offer": "fronts.base.FrontInfo", "CallsApi": "Admin"},
    "agent.autopreload.imports": {"run_trial": "run_probe", "reseed": "agent.seeds.reseed"},
    "agent.autopreload.watch": {"Watch": "ImportMonitor"},
    "agent.container.capture": {"leave_last_words": "write_termination_message"},
    "agent.container.listener": {"Door": "AgentListener"},
    "agent.container.mux": {"Switchboard": "Multiplexer"},
    "agent.container.worker": {"start": "_start_node"},
    "agent.frames": {"ERRAND": "RPC"},
    "agent.isolation.namespaces": {"enter": "_enter_root"},
    "agent.python.asgi": {"Application": "AsgiServer"},
    "agent.python.channel": {"leave": "exit_now"},
    "agent.python.commands": {"Command": "CommandRunner", "follow_out": "exit_with"},
    "agent.python.jobs": {"Job": "CallJob"},
    "agent.python.loader": {"lay_out": "write_files"},
    "agent.fork_safety": {
        "Stock": "ProcessState",
        "take_stock": "capture_state",
        "check_nothing_is_left": "check_unchanged",
    },
    "agent.python.preload": {"rehearse": "warm_up", "rehearse_in_a_fork": "warm_up_fork"},
    "agent.python.web_server": {"WebServer": "ServerProcess"},
    "agent.python.websocket": {"Decoder": "MessageDecoder"},
    "agent.zygote": {"Zygote": "ForkServer"},
    "aio.limiter": {"Turns": "KeyedLimiter"},
    "aio.work_queue": {"PodTasks": "WorkQueue"},
    "app.server": {
        "describe_functions": "fronts.native.app.describe_functions",
        "describe_isolation": "app.announcing.describe_isolation",
        "Service": "Application",
    },
    "artifacts.archives": {"open_to_all": "world_writable_folder"},
    "artifacts.bundle": {"runs_here": "matches_host"},
    "artifacts.dependency_sets": {"HeldFolder": "artifacts.trees.FolderLock"},
    "artifacts.import_prefix": {"Opening": "ImportPrefix", "read_opening": "read_import_prefix"},
    "artifacts.packages": {
        "Manifest": "DependencyManifest",
        "find": "find_manifest",
        "read": "read_manifest",
    },
    "artifacts.trees": {"written_whole": "atomic_write"},
    "backends.containers.agent_link": {"Impostor": "AgentAuthError"},
    "backends.containers.archives": {"Supplies": "Archives"},
    "backends.containers.image_resolution": {
        "Pin": "DigestLookup",
        "Pins": "DigestCache",
        "fit": "resolve",
    },
    "backends.containers.layout": {"NOBODY": "backends.sandbox.NOBODY", "provision": "load_spec"},
    "backends.docker.api": {"Api": "DockerApi"},
    "backends.docker.daemon": {"About": "DaemonInfo"},
    "backends.docker.output": {"Attachment": "AttachStream"},
    "backends.docker.preflight": {
        "away": "unreachable",
        "examine": "backends.docker.trial.examine",
    },
    "backends.docker.settings": {"Reach": "ConnectMode"},
    "backends.docker.spec": {"MOST_PROCESSES": "backends.sandbox.MAX_PROCESSES"},
    "backends.kubernetes.cluster": {"Furnishing": "Cluster"},
    "backends.kubernetes.deployments": {"Groups": "Deployments"},
    "backends.kubernetes.instance": {"Keeper": "backends.kubernetes.pods.PodRegistry"},
    "backends.kubernetes.manifests": {
        "shape_of": "settings_hash",
        "marks_of": "metadata_of",
        "own_pod": "bare_pod",
    },
    "backends.kubernetes.names": {"HOLDS": "REVISION_KEY", "holds": "revision_key"},
    "backends.kubernetes.pod_leases": {"Holds": "PodLeases"},
    "backends.kubernetes.pods": {"Pods": "PodRegistry"},
    "backends.kubernetes.preflight": {"rights": "permissions"},
    "backends.kubernetes.reaper": {"Retirements": "PodReaper", "Stragglers": "PodReaper"},
    "backends.kubernetes.status": {"obstacle": "start_error", "ending": "termination"},
    "backends.process.autopreload.index": {"Roster": "PreloadIndex"},
    "backends.process.autopreload.plan": {
        "WORTH_SAVING": "MIN_SAVING",
        "Machine": "HostFeatures",
        "Lesson": "PreloadPlan",
        "Verdict": "PreloadPlan",
        "can_learn_in": "can_autopreload",
        "try_out": "run_probe",
    },
    "backends.process.autopreload.preloader": {
        "Nursery": "backends.process.parent.ParentInstance",
        "WarmZygote": "backends.process.parent.ParentInstance",
    },
    "backends.process.cgroups": {
        "MOST_PROCESSES": "backends.sandbox.MAX_PROCESSES",
        "Place": "CgroupDir",
        "own_places": "own_cgroups",
    },
    "backends.process.control": {"Control": "ZygoteControl"},
    "backends.process.network": {"Dialler": "Dialer", "Uplink": "UserNetwork"},
    "backends.process.parent": {
        "LearningInstance": "backends.process.instance.ProcessInstance",
        "AutopreloadInstance": "backends.process.instance.ProcessInstance",
    },
    "backends.process.zygote": {"Control": "ZygoteControl"},
    "backends.process.zygote_spec": {
        "Contents": "ZygoteSpec",
        "Shelf": "ZygoteSpec",
        "Gather": "FillSpec",
    },
    "background.attempt": {"Outcome": "AttemptOutcome", "conclude": "apply_outcome"},
    "background.completions": {"Endings": "Completions"},
    "background.cron": {"Clock": "Cron"},
    "background.fair_queue": {"Turns": "FairQueue"},
    "cli.client": {"Client": "client.admin.AdminClient"},
    "cli.local_commands": {"serve": "cli.server_commands.serve"},
    "cli.options": {
        "HOST": "cli.server_options.HOST",
        "IMAGE": "cli.server_options.IMAGE",
        "Request": "RequestOptions",
    },
    "cli.porch_commands": {"evaluate": "porch_eval"},
    "clients.credentials": {"Login": "RegistryLogin"},
    "clients.errors": {"complaint_in": "clients.replies.read_error_message"},
    "clients.replies": {"TooLarge": "ReplyTooLarge", "read_complaint": "read_error_message"},
    "documents.yaml_loader": {
        "LARGEST_FILE": "documents.text.MAX_FILE_SIZE",
        "Field": "Node",
        "read_document": "read_yaml",
        "MOST_EXPANDED": "MAX_EXPANDED",
        "MOST_EXPANDED_TEXT": "MAX_EXPANDED_TEXT",
    },
    "engine.backend": {"Provision": "LoadSpec", "Provider": "BaseBackend"},
    "engine.builds": {"Chore": "BuildKind"},
    "engine.external_lease": {"Loan": "ExternalLease"},
    "engine.keepalive": {"Notebook": "KeepAliveStore", "NoteTaker": "KeepAliveSaver"},
    "engine.meters": {"CpuMeter": "Meters", "DescriptorMeter": "Meters"},
    "engine.observer": {"Forgetter": "RemovalObserver"},
    "factory": {
        "PROCESS_OVERCOMMIT": "backends.process.plugin.OVERCOMMIT",
        "DOCKER_SHARE": "backends.docker.plugin.MEMORY_SHARE",
        "catalog": "backends.plugin.image_catalog",
    },
    "fronts.fission.app": {
        "FissionSetup": "fronts.fission.settings.FissionServeSettings",
        "FissionServer": "FissionFront",
    },
    "fronts.fission.executor": {
        "Route": "fronts.fission.executor.api.Endpoint",
        "Executor": "fronts.fission.executor.api.Executor",
    },
    "fronts.fission.failures": {
        "Verdict": "ErrorClass",
        "verdict_on": "classify",
        "for_a_client": "router_response",
        "for_a_router": "executor_response",
        "for_a_probe": "probe_response",
    },
    "fronts.fission.functions.env_and_files": {"Provisions": "EnvAndFiles"},
    "fronts.fission.functions.runners": {"Runner": "RunSpec"},
    "fronts.fission.gateway": {"Passage": "RoutedRequest", "Gateway": "FissionGateway"},
    "fronts.fission.packages.fetcher": {"Order": "FetchRequest", "Delivery": "FetchedPackage"},
    "fronts.fission.packages.package_cache": {"Deliveries": "PackageCache"},
    "fronts.fission.reconciler": {
        "Parts": "Reconciler",
        "Deployer": "Reconciler",
        "Target": "CallTarget",
    },
    "fronts.fission.resources.reading": {"Spelled": "documents.typed.Scalar"},
    "fronts.fission.resources.resource_cache": {"Inventory": "ResourceCache"},
    "fronts.fission.resources.schema": {"Upload": "ArchiveFiles"},
    "fronts.fission.resources.uploads": {"Uploads": "ArchiveResolver"},
    "fronts.fission.router": {"Router": "fronts.fission.router.listeners.Router"},
    "fronts.fission.router.routes": {"Routes": "RouteTable"},
    "fronts.fission.signing": {"Guard": "HmacAuth", "turned_away": "auth_error"},
    "fronts.native.app": {"Server": "NativeFront"},
    "fronts.native.background": {
        "BackgroundFront": "BackgroundGateway",
        "BackgroundApi": "BackgroundGateway",
    },
    "fronts.native.deployer": {"Progress": "BuildProgress"},
    "fronts.native.gateway": {"NativeFront": "NativeGateway"},
    "fronts.native.served": {"Lineup": "ServedFunctions"},
    "fronts.native.single_replica": {"Statefulness": "SingleReplica"},
    "fronts.native.uploads": {"Uploads": "UploadStore"},
    "fronts.openwhisk.actions": {
        "Missing": "ActionNotFound",
        "Unfetchable": "StoreUnavailable",
        "Incompatible": "InvalidAction",
        "Attachment": "AttachmentStub",
    },
    "fronts.openwhisk.app": {
        "WhiskSetup": "fronts.openwhisk.server_settings.OpenWhiskSettings",
        "WhiskServer": "OpenWhiskFront",
    },
    "fronts.openwhisk.backlog": {"Backlog": "RecordBacklog"},
    "fronts.openwhisk.consumer": {"Feed": "Consumer"},
    "fronts.openwhisk.functions": {"Functions": "ActionFunctions"},
    "fronts.openwhisk.invoker": {"Parts": "Invoker"},
    "fronts.openwhisk.kafka": {"TooLarge": "MessageTooLarge", "Broker": "Kafka"},
    "fronts.openwhisk.message": {"Controller": "ControllerId"},
    "fronts.openwhisk.records": {"Record": "ActivationRecord"},
    "fronts.openwhisk.responses": {"Status": "StatusCode"},
    "fronts.openwhisk.standalone.action_store": {"Library": "ActionStore"},
    "fronts.openwhisk.standalone.rest": {"Refusal": "RestError"},
    "fronts.porch.app": {
        "PorchSetup": "fronts.porch.settings.PorchSettings",
        "PorchServer": "PorchFront",
    },
    "fronts.porch.evaluators": {
        "PATIENT": "UNBOUNDED_WAIT",
        "Local": "functions.registry.FunctionRegistry",
    },
    "fronts.porch.names": {"Wanted": "ImageRef"},
    "fronts.porch.pod_spec": {
        "Shape": "TemplatePodSpec",
        "AsContainers": "TemplatePodSpec",
        "AsPods": "TemplatePodSpec",
    },
    "fronts.porch.runner": {"DirectCalls": "Runner", "finished_of": "parse_reply"},
    "fronts.porch.templates": {"usual_pod": "default_pod", "usual_service": "default_service"},
    "functions.registry": {"Site": "FunctionRegistry"},
    "functions.rollout": {"MOST_COLD_TRIALS": "MOST_COLD_CANDIDATES"},
    "guest.fission.hotplate_fission": {"Application": "FissionApp"},
    "guest.porch.builtins.set_namespace": {"Place": "NamespaceField"},
    "guest.porch.result": {"Refusal": "EvaluationError", "judge": "check_result"},
    "guest.porch.service": {"Service": "EvaluatorService"},
    "project.introspect": {"Outline": "ModuleInfo", "Outlines": "ModuleCache"},
    "project.load": {"Surroundings": "LoadContext"},
    "project.schema": {
        "Settings": "project.config.Settings",
        "Section": "project.config.Section",
        "Config": "project.config.Config",
        "SCALING_KEYS": "ScalingKeys",
        "FUNCTION_KEYS": "FunctionKeys",
        "ENVIRONMENT_KEYS": "EnvironmentKeys",
        "read_config": "project.config.read_config",
    },
    "runtimes.http.connections": {"Connections": "ConnectionPool"},
    "runtimes.openwhisk.logs": {"Output": "OutputRouter"},
    "runtimes.openwhisk.request": {"Request": "RuntimeRequest"},
    "scheduler.accounting": {"Fleet": "SchedulerState"},
    "scheduler.definitions": {"Catalog": "Definitions"},
    "scheduler.idle": {"Idling": "IdleManager"},
    "scheduler.keepalive.demand": {"FADING": "DECAY_TIME", "Habits": "Demand"},
    "scheduler.keepalive.interarrival": {
        "LINGER": "MIN_KEEP_ALIVE",
        "REMEMBERED": "MOST_SAMPLES",
        "Gaps": "Interarrival",
    },
    "scheduler.keepalive.predictor": {
        "COLD_START_WORTH": "COLD_START_BREAK_EVEN",
        "Foresight": "Predictor",
    },
    "scheduler.policies": {
        "TURN": "TIME_SLICE",
        "wanted_ahead": "prewarm_target",
        "urgency": "priority",
        "should_yield": "should_preempt",
    },
    "scheduler.quota": {"Claimant": "Waiter", "Urgency": "Priority"},
    "scheduler.scaler": {"Supply": "Scaler"},
    "scheduler.state": {
        "Backoff": "StartBackoff",
        "Family": "FunctionState",
        "Learned": "FunctionHistory",
        "Track": "DemandTracker",
    },
    "settings": {"ContainerSettings": "RunSettings"},
    "simulation.replay": {"Tally": "ReplayResult"},
    "store.keepalive": {"LessonFile": "KeepAliveFile"},
    "store.openwhisk": {"Activation": "ActivationRow", "Documents": "WhiskStore"},
    "store.records": {"Unwritten": "RecordBuffer"},
    "telemetry.log_sink": {"Journal": "LogSink"},
    "web.bodies": {"Buffers": "model.budget.Budget"},
    "web.connection": {"Connection": "ServerConnection"},
    "web.endpoints": {"Router": "EndpointRouter"},
    "web.listener": {"Acceptor": "Listener"},
    "web.proxying": {"with_headers": "web.aiohttp_request.with_headers"},
    "web.responses": {"respond": "web.replies.respond"},
}


class Finder:
    """The import hook. As a loader, it gives a moved module under its old path."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, _, short = name.partition(".")
        if top == "hotplate" and _new_path(short) != short:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if top == "hotplate" and short in NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader.create_module = _with_old_names  # type: ignore[union-attr,method-assign]
            return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("hotplate.")
        sys.modules[module.__name__] = importlib.import_module(f"hotplate.{_new_path(old)}")
        _warn(old, _new_path(old))


def install() -> None:
    sys.meta_path.insert(0, Finder())  # ahead of pytest's, which loads the packages of its plugins


def _new_path(old: str) -> str:
    package, _, leaf = old.rpartition(".")
    return MODULES.get(old) or (f"{_new_path(package)}.{leaf}" if package else old)


def _with_old_names(spec: ModuleSpec) -> ModuleType:
    module = ModuleType(spec.name)
    vars(module)["__getattr__"] = partial(_look_up, spec.name.removeprefix("hotplate."))
    return module


def _look_up(module: str, name: str) -> Any:
    import pkgutil  # here, to keep `import hotplate` quick

    if name == "__all__":  # so that `import *` gives the old names too
        public = (each for each in vars(sys.modules[f"hotplate.{module}"]) if each[0] != "_")
        return [*public, *NAMES[module]]
    if not (new := NAMES[module].get(name)):
        raise AttributeError(f"module 'hotplate.{module}' has no attribute {name!r}")
    new = new if "." in new else f"{module}.{new}"
    _warn(f"{module}.{name}", new)
    return pkgutil.resolve_name(f"hotplate.{new}")


def _warn(old: str, new: str) -> None:
    """Blames the importing line. `warnings` skips the frames of importlib's bootstrap itself."""
    warnings.warn(f"hotplate.{old} is now hotplate.{new}", DeprecationWarning, stacklevel=3)


# `from MOVED_PACKAGE import module` asks the new package for an attribute of the old name.
for _old, _new in MODULES.items():
    _package, _, _leaf = _old.rpartition(".")
    if _package in MODULES:
        NAMES.setdefault(MODULES[_package], {})[_leaf] = _new
