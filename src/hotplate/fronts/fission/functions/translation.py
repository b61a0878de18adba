"""Makes a function of hotplate's out of Fission's resources. Failures raise `CallError`."""

import contextlib
from dataclasses import dataclass, replace

from hotplate.artifacts.snapshots import Snapshots
from hotplate.clients.credentials import RegistryLogin, logins_in_pull_secret
from hotplate.fronts.fission.functions import pod_options, runners, scaling, standalone
from hotplate.fronts.fission.functions.env_and_files import EnvAndFiles, expand
from hotplate.fronts.fission.functions.overlays import Pod, pod_of_container, pod_of_environment
from hotplate.fronts.fission.functions.runners import RunSpec
from hotplate.fronts.fission.packages import stock_images
from hotplate.fronts.fission.packages.fetcher import FetchedPackage, FetchRequest
from hotplate.fronts.fission.packages.sources import Build
from hotplate.fronts.fission.resources import schema, versions
from hotplate.fronts.fission.resources.resource_cache import Lookup, Missing, Unusable
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import App, Function, WebServer
from hotplate.model.image import Reference
from hotplate.model.language import LANGUAGES, PYTHON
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
        self.stock_packages = {
            language: stock_images.packages_of(language, snapshots)
            for language in (() if settings.runs_images else LANGUAGES)
            if not (language == PYTHON.name and settings.python)
        }
        """What our agents need in place of each language's image, unless `--python` has that."""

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
            build = Build(language, base.runner.stands_in_for in self.stock_packages)
        if versions.has_changed(package, function.package_digest):
            raise Unusable(f"the {package.key} has changed since {function.version} was published")
        if not archive:
            raise Unusable(f"the {package.key} has no literal, url or oci to run")
        digest = function.package_digest
        if digest and not self.settings.is_live and not versions.is_verified(archive, digest):
            raise Unusable(
                f"the {package.key} cannot be shown to match the packageDigest of "
                f"{function.version}; that needs a literal, a url with a checksum or an oci digest"
            )
        return FetchRequest(
            package.key.short,
            archive,
            function.spec.package.packageref.resourceversion if archive.url or archive.oci else "",
            runners.code_name(base.environment),
            base.environment.spec.keeparchive,
            build,
            base.runner.extra_files,
            _logins(archive.oci, base.env_and_files.lookup) if archive.oci else (),
        )

    def pool_of(self, environment: schema.Environment, lookup: Lookup) -> Function:
        """A template function for an environment's pool. It is never defined or called."""
        if environment.problem:
            raise Unusable(environment.problem)
        base = self._base_of_environment(environment, lookup)
        return self._pooled(f"pool:{environment.key.short}", base, None)

    def function(
        self, resource: schema.Function, base: Base, package: FetchedPackage | FetchRequest | None
    ) -> Function:
        """`package` is a request if the function's pods fetch it themselves."""
        spec, name, settings = resource.spec, resource.key.short, self.settings
        fetched = package if isinstance(package, FetchedPackage) else None
        if spec.executor == schema.POOLMGR:
            function = self._pooled(name, base, fetched)
            options = pod_options.for_specialized(resource, settings)
        else:
            resources = scaling.combined(
                base.resources, spec.resources, base.pod.container.resources
            )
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
            entry = base.runner.entry_with(env_and_files.env | env_and_files.secrets)
        scaled = scaling.scaling_of(spec, base.resources, settings)
        if isinstance(entry, App) and spec.executor != schema.POOLMGR:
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
            standalone=standalone.of(spec, package, function.environment, settings),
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
        stock = self.stock_packages.get(runner.stands_in_for or "", ())
        needed = tuple(filter(None, (*stock, fetched.dependencies if fetched else None)))
        environment = replace(runner.environment, memory=memory, cpu=cpu, dependencies=needed)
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


def _logins(archive: schema.OciArchive, lookup: Lookup) -> tuple[RegistryLogin, ...]:
    logins, secrets = [], archive.image_pull_secrets
    with contextlib.suppress(Missing):
        secrets += lookup.find(schema.Account, schema.FETCHER_ACCOUNT).image_pull_secrets
    for each in secrets:
        with contextlib.suppress(Missing, ValueError):  # as on a node, the pull is tried without it
            files = lookup.find(schema.Secret, each.name).contents()
            logins += logins_in_pull_secret(files, Reference.parse(archive.image))
    return tuple(logins)
