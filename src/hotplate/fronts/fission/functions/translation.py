"""Makes a function of hotplate's out of Fission's resources. Failures raise `CallError`."""

from dataclasses import dataclass, replace

from hotplate.artifacts.snapshots import Snapshots
from hotplate.fronts.fission.functions import pod_options, runners, scaling
from hotplate.fronts.fission.functions.env_and_files import EnvAndFiles, expand
from hotplate.fronts.fission.functions.overlays import Pod, pod_of_container, pod_of_environment
from hotplate.fronts.fission.functions.runners import RunSpec
from hotplate.fronts.fission.packages.fetcher import FetchedPackage, FetchRequest
from hotplate.fronts.fission.packages.sources import Build, of_the_image
from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.resource_cache import Lookup, Unusable
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import Function, WebServer
from hotplate.model.revision import revise


@dataclass(frozen=True, slots=True)
class Base:
    """What a function runs on: its environment, or for a container function its own pod."""

    environment: schema.Environment | None
    pod: Pod
    runner: RunSpec
    env_and_files: EnvAndFiles
    resources: schema.Resources


class Translator:
    def __init__(self, settings: FissionSettings, snapshots: Snapshots) -> None:
        self.settings = settings
        self.flask = None if settings.runs_images or settings.python else of_the_image(snapshots)
        """What our Python agent needs, unless its interpreter has that."""

    def base_of(self, function: schema.Function, lookup: Lookup) -> Base:
        spec = function.spec
        if function.problem:
            raise Unusable(function.problem)
        if spec.executor not in schema.EXECUTORS:
            known = ", ".join(schema.EXECUTORS)
            raise Unusable(f"ExecutorType is one of {known}, not {spec.executor}")
        lookup.note_unread(function.key, self._without_effect(spec))
        if spec.executor != schema.CONTAINER:
            named = spec.environment
            found = lookup.find(schema.Environment, named.name, named.namespace)
            return self._base_of_environment(found, lookup)
        pod, env_and_files = pod_of_container(function), EnvAndFiles(lookup)
        container = self._container(function.key, pod, env_and_files)
        port = container.ports[0].container_port
        runner = runners.for_container(function.key.short, container, port)
        return Base(None, pod, runner, env_and_files, container.resources)

    def fetch_request(
        self, function: schema.Function, package: schema.Package, base: Base
    ) -> FetchRequest:
        assert base.environment is not None
        archive, build = package.spec.deployment, None
        status = package.status.buildstatus or ("none" if archive else "pending")
        if self.settings.is_live and status not in ("succeeded", "none"):
            message = f"the {package.key} is not built: its status is {status}"
            if status == "failed":
                raise Unusable(message)
            raise CallError(Reason.LOAD_FAILED, message)
        if not archive and package.spec.source and not self.settings.is_live:
            if not (language := runners.language_of(base.environment, self.settings)):
                advice = "give it a deployment archive, or apply the specs to a cluster"
                raise Unusable(f"the {package.key} needs Fission's builder; {advice}")
            archive = package.spec.source
            build = Build(language, lacks_the_image=base.runner.is_flask and bool(self.flask))
        if not archive:
            raise Unusable(f"the {package.key} has no literal or url to run")
        return FetchRequest(
            package.key.short,
            archive,
            function.spec.package.packageref.resourceversion if archive.url else "",
            runners.code_name(base.environment),
            base.environment.spec.keeparchive,
            build,
            base.runner.extra_files,
        )

    def pool_of(self, environment: schema.Environment, lookup: Lookup) -> Function:
        """A template function for an environment's pool. It is never defined or called."""
        if environment.problem:
            raise Unusable(environment.problem)
        base = self._base_of_environment(environment, lookup)
        return self._pooled(f"pool:{environment.key.short}", base, None)

    def function(
        self, resource: schema.Function, base: Base, fetched: FetchedPackage | None
    ) -> Function:
        spec, name, settings = resource.spec, resource.key.short, self.settings
        if spec.executor == schema.POOLMGR:
            function = self._pooled(name, base, fetched)
            options = pod_options.for_specialized(resource, settings)
        else:
            resources = scaling.combined(base.resources, spec.resources)
            base = replace(base, resources=resources)
            function = self._function(name, base, fetched)
            options = pod_options.for_deployment(resource, base.environment, base.pod, resources)
        env_and_files, entry = base.env_and_files, function.entry
        env_and_files.add_listed(spec)
        env_and_files.add_own_variables(spec)
        if base.environment and isinstance(entry, WebServer):
            entry = replace(entry, load=runners.load_request(resource, base.environment))
        elif base.environment:
            env_and_files.env["FISSION_ENTRYPOINT"] = spec.package.function_name
        scaled = scaling.scaling_of(spec, base.resources, settings)
        if base.runner.is_flask and spec.executor != schema.POOLMGR:
            scaled = replace(scaled, concurrency=1)  # as in the image, so it needs no locks
        function = replace(
            function,
            entry=entry,
            timeout=(spec.streaming.idle_timeout_seconds or 60) if spec.streaming else spec.timeout,
            scaling=scaled,
            env=env_and_files.env,
            secrets=env_and_files.secrets,
            files=env_and_files.files,
            secret_files=env_and_files.secret_files,
            own_options=options if settings.in_a_cluster else None,
        )
        return revise(function, settings.revision_key)

    def _base_of_environment(self, environment: schema.Environment, lookup: Lookup) -> Base:
        pod, env_and_files = pod_of_environment(environment), EnvAndFiles(lookup)
        if environment.spec.allowed_functions_per_container not in ("", "single"):
            lookup.note_unread(environment.key, ["spec.allowedFunctionsPerContainer"])
        if environment.spec.imagepullsecret and not self.settings.in_a_cluster:
            lookup.note_unread(environment.key, ["spec.imagepullsecret"])
        container = self._container(environment.key, pod, env_and_files)
        runner = runners.for_environment(environment, container, self.settings)
        resources = scaling.combined(environment.spec.resources, container.resources)
        return Base(environment, pod, runner, env_and_files, resources)

    def _container(self, key: schema.Key, pod: Pod, env_and_files: EnvAndFiles) -> schema.Container:
        container = pod.container
        if not self.settings.in_a_cluster:  # where the kubelet would see to these
            env_and_files.lookup.note_unread(key, pod.unread)
            env_and_files.add_variables(container.env, container.env_from)
        known = env_and_files.env | {each.name: each.value for each in container.env if each.value}
        return replace(
            container,
            command=tuple(expand(each, known) for each in container.command),
            args=container.args and tuple(expand(each, known) for each in container.args),
        )

    def _pooled(self, name: str, base: Base, fetched: FetchedPackage | None) -> Function:
        assert base.environment is not None
        runner, variables = base.runner, base.env_and_files
        if not variables.secrets:  # which a generic container's configuration would show
            runner = runner.prestarted(variables.env)
        function = self._function(name, replace(base, runner=runner), fetched)
        size = scaling.pool_size(base.environment.spec)
        options = pod_options.for_pool(base.environment, base.pod, base.resources)
        return replace(
            function,
            environment=replace(function.environment, pool_size=size),
            options=options if self.settings.in_a_cluster else None,
        )

    def _function(self, name: str, base: Base, fetched: FetchedPackage | None) -> Function:
        runner, limits = base.runner, base.resources.limits
        memory = int(scaling.amount(limits, "memory") or self.settings.function_memory)
        cpu = scaling.amount(limits, "cpu")
        needed = (fetched and fetched.dependencies) or (self.flask if runner.is_flask else None)
        environment = replace(
            runner.environment, memory=memory, cpu=cpu, dependencies=(needed,) if needed else ()
        )
        code = fetched.code if fetched else None
        return Function(name, "", runner.entry, environment, code, memory, cpu)

    def _without_effect(self, spec: schema.FunctionSpec) -> list[str]:
        """The fields that are read, but mean nothing for this executor type or this backend."""
        is_pooled, strategy = spec.executor == schema.POOLMGR, spec.strategy
        fields = {
            "podspec": spec.podspec and spec.executor != schema.CONTAINER,
            "resources": is_pooled and (spec.resources.requests or spec.resources.limits),
            "hpaMetrics": strategy.hpa_metrics and (is_pooled or not self.settings.in_a_cluster),
            "hpaBehavior": strategy.hpa_behavior and (is_pooled or not self.settings.in_a_cluster),
            "onceOnly": spec.once_only and not is_pooled,
            "retainPods": spec.retain_pods and not is_pooled,
        }
        return [f"{name} of {spec.executor}" for name, is_set in fields.items() if is_set]
