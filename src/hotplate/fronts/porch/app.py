"""`hotplate porch`: Porch's front, over an engine for processes and one for pods."""

from dataclasses import replace
from pathlib import Path

import grpc

from hotplate.artifacts.snapshots import Snapshots
from hotplate.backends.plugin import BackendPlugin, image_catalog
from hotplate.clients.kubernetes.api import Api, ApiError
from hotplate.fronts.base import FrontContext, FrontInfo
from hotplate.fronts.porch import reflection
from hotplate.fronts.porch.configs import Configs
from hotplate.fronts.porch.evaluators import BuiltinEvaluator, Evaluator, ExecEvaluator
from hotplate.fronts.porch.live_configs import LiveConfigs
from hotplate.fronts.porch.pod_evaluator import PodEvaluator
from hotplate.fronts.porch.pod_spec import TemplatePodSpec
from hotplate.fronts.porch.runner import Runner
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.fronts.porch.templates import Templates
from hotplate.functions.registry import FunctionRegistry
from hotplate.guest.porch import service
from hotplate.model.errors import SetupError
from hotplate.runtimes.krm.session import KrmRuntime
from hotplate.web.tls import ServerContext, server_context

_USUAL_CONFIG, _USUAL_POD_CACHE = "config.yaml", "/pod-cache-config/pod-cache-config.yaml"


class PorchFront:
    _service: service.EvaluatorService
    _address: str

    def __init__(self, context: FrontContext[PorchSettings]) -> None:
        self._context, self._at_close = context, context.stack.push_async_callback
        self._enabled = _enabled_evaluators(context.settings, context.backend)
        self._settings = context.settings.with_access()
        self._configs = Configs(self._settings.default_image_prefix)
        self._evaluators: list[Evaluator] = []
        self._runner = Runner(self._evaluators, context)

    def bind(self) -> None:
        settings, runner = self._settings, self._runner
        self._service = service.EvaluatorService(runner.evaluate, settings.max_request_body_size)
        host = settings.host or ("::" if settings.in_a_pod else "127.0.0.1")
        server, host = self._service.server, f"[{host}]" if ":" in host else host
        self._at_close(server.stop, None)
        reflection.enable(server)
        try:
            if tls := server_context(settings.tls_cert, settings.tls_key):
                self._context.ports.certificates.append(tls)
                port = server.add_secure_port(f"{host}:{settings.port}", _credentials(tls))
            else:
                port = server.add_insecure_port(f"{host}:{settings.port}")
        except (RuntimeError, OSError):
            message = f"cannot listen on {host}, port {settings.port}: it may be in use"
            raise SetupError(message) from None
        self._address = f"{'localhost' if host in ('0.0.0.0', '[::]') else host}:{port}"

    async def start(self) -> FrontInfo:
        context, settings = self._context, self._settings
        self._read_files()
        wants_cluster = "pod" in self._enabled or settings.in_a_pod or settings.kubeconfig
        uses_cluster = wants_cluster and context.backend.is_cluster
        try:
            await self._add_evaluators(await self._follow_cluster() if uses_cluster else None)
        except ApiError as error:
            raise SetupError(error.message) from None
        try:
            if metrics := await self._service.serve_metrics(settings.variables):
                context.stack.callback(metrics.close)
        except (OSError, ValueError) as error:
            message = f"cannot serve the metrics that OTEL_METRICS_EXPORTER asks for: {error}"
            raise SetupError(message) from None
        await self._service.server.start()
        evaluators = ", ".join(self._enabled) or "no evaluator"
        banner = [f"  Porch's function runner at {self._address}: {evaluators}"]
        return FrontInfo(f"grpc://{self._address}", banner, self._runner.invoke)

    async def drain(self) -> None:
        await self._service.server.stop(self._settings.drain_timeout)

    async def stop(self) -> None:
        await self._service.server.stop(None)

    def _read_files(self) -> None:
        if file := _config_file(self._settings.config, _USUAL_CONFIG):
            self._configs.read_binaries(file)
        if file := _config_file(self._settings.pod_cache_config, _USUAL_POD_CACHE):
            self._configs.read_pod_cache(file)
        for file in self._settings.function_configs:
            self._configs.read_resources(file)

    async def _follow_cluster(self) -> Api:
        api = await Api.connect(self._settings.variables, self._settings.namespace)
        self._at_close(api.close)
        live = LiveConfigs(api, self._configs)
        self._at_close(live.close)
        await live.open()
        return api

    async def _add_evaluators(self, api: Api | None) -> None:
        context, settings = self._context, self._settings
        if {"builtin", "exec"} & set(self._enabled):
            engine = await context.open_engine(replace(settings, backend="process"))
            registry, snapshots = FunctionRegistry(engine), Snapshots(context.state.snapshots)
            if "builtin" in self._enabled:
                self._evaluators.append(BuiltinEvaluator(registry, snapshots, settings))
            if "exec" in self._enabled:
                self._evaluators.append(ExecEvaluator(registry, self._configs, settings))
            await context.warm_up()
        if "pod" in self._enabled:
            self._evaluators.append(await self._pod_evaluator(api))

    async def _pod_evaluator(self, api: Api | None) -> PodEvaluator:
        context, settings = self._context, self._settings
        catalog = image_catalog(settings, context.state)
        self._at_close(catalog.close)
        pod_spec = runtime = None
        if api:
            templates = Templates(api, self._configs.changed, settings.wrapper_server_folder)
            self._at_close(templates.close)
            await templates.open(settings.function_pod_template)
            pod_spec = TemplatePodSpec(api, templates, catalog, settings)
            runtime = KrmRuntime(settings.max_request_body_size)
        engine = await context.open_engine(replace(settings, needs_agent=not api), runtime=runtime)
        registry = FunctionRegistry(engine)
        self._at_close(registry.close)
        evaluator = PodEvaluator(registry, pod_spec, catalog, self._configs, settings)
        self._at_close(evaluator.close)
        await evaluator.open()
        return evaluator


def _credentials(tls: ServerContext) -> grpc.ServerCredentials:
    """gRPC asks at each new connection whether there is a newer certificate."""
    in_use = tls.pair

    def newer() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        before, in_use = in_use, tls.pair
        return None if in_use == before else grpc.ssl_server_certificate_configuration([in_use])

    first = grpc.ssl_server_certificate_configuration([in_use])
    return grpc.dynamic_ssl_server_credentials(first, newer)  # type: ignore[arg-type]


def _enabled_evaluators(settings: PorchSettings, backend: BackendPlugin) -> list[str]:
    disabled = {word.strip() for word in settings.disable_runtimes.split(",")}
    possible = {"builtin": settings.builtins, "exec": True, "pod": backend.runs_images}
    enabled = [name for name in possible if possible[name] and name not in disabled]
    if "pod" in enabled and backend.is_cluster and not settings.wrapper_server_image:
        raise SetupError(
            "pods need WRAPPER_SERVER_IMAGE. With no cluster, use --backend docker or process"
        )
    return enabled


def _config_file(given: str | None, usual: str) -> Path | None:
    """The file to read, if any. The usual one need not exist."""
    if given is None:
        return Path(usual) if Path(usual).is_file() else None
    return Path(given) if given else None
