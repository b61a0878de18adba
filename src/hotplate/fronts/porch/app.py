"""`hotplate porch`: Porch's front, over an engine for processes and one for pods."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import grpc

from hotplate.app import factory
from hotplate.app.banner import banner, describe_isolation
from hotplate.app.server import Service
from hotplate.app.settings import ServeSettings
from hotplate.artifacts.snapshots import Snapshots
from hotplate.clients.kubernetes.api import Api, ApiError
from hotplate.engine.backend import Provider
from hotplate.engine.core import Engine
from hotplate.engine.runtime import Runtime
from hotplate.fronts.porch import reflection
from hotplate.fronts.porch.admin_invoke import AdminInvoke
from hotplate.fronts.porch.configs import Configs
from hotplate.fronts.porch.evaluators import BuiltinEvaluator, Evaluator, ExecEvaluator, Local
from hotplate.fronts.porch.live_configs import LiveConfigs
from hotplate.fronts.porch.pod_evaluator import PodEvaluator
from hotplate.fronts.porch.pod_spec import AsContainers, AsPods, PodSpec
from hotplate.fronts.porch.runner import Runner
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.fronts.porch.templates import Templates
from hotplate.guest.porch import service
from hotplate.model.errors import SetupError
from hotplate.model.facility import Facility
from hotplate.runtimes.krm.session import KrmRuntime

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PorchSetup:
    """What decides which parts there are."""

    evaluators: tuple[str, ...]
    uses_cluster: bool
    config: Path | None
    pod_cache_config: Path | None
    function_configs: tuple[Path, ...]
    tls: tuple[Path, Path] | None


class PorchServer(Service):
    _service: service.Service
    _address: str

    def __init__(self, settings: ServeSettings, porch: PorchSettings, setup: PorchSetup) -> None:
        super().__init__(settings)
        self._porch, self._setup = porch, setup
        self._configs = Configs(porch.default_image_prefix)
        self._evaluators: list[Evaluator] = []
        self._protections: list[Facility] = []

    def _take_ports(self) -> None:
        runner = Runner(self._evaluators, self._porch, self._bodies)
        host, port = self._settings.address
        self._service = service.Service(runner.evaluate, self._porch.max_request_body_size)
        server, host = self._service.server, f"[{host}]" if ":" in host else host
        self._stack.push_async_callback(server.stop, None)
        reflection.enable(server)
        try:
            if self._setup.tls:
                certificate, key = (file.read_bytes() for file in self._setup.tls)
                port = server.add_secure_port(
                    f"{host}:{port}", grpc.ssl_server_credentials([(key, certificate)])
                )
            else:
                port = server.add_insecure_port(f"{host}:{port}")
        except (RuntimeError, OSError):
            also = ", or --tls-cert and --tls-key do not match" if self._setup.tls else ""
            raise SetupError(
                f"cannot listen on {host}, port {port}: it may be in use{also}"
            ) from None
        self._address = f"{'localhost' if host in ('0.0.0.0', '[::]') else host}:{port}"

    async def _start(self) -> None:
        self._read_files()
        try:
            await self._add_evaluators(
                await self._follow_cluster() if self._setup.uses_cluster else None
            )
        except ApiError as error:
            raise SetupError(error.message) from None
        try:
            if metrics := await self._service.serve_metrics(self._settings.run.variables):
                self._stack.callback(metrics.close)
        except (OSError, ValueError) as error:
            raise SetupError(
                f"cannot serve the metrics that OTEL_METRICS_EXPORTER asks for: {error}"
            ) from None
        await self._service.server.start()
        size_limit = self._porch.max_request_body_size
        direct = AdminInvoke(self._engines, self._settings.run.limits, size_limit, self._bodies)
        await self._serve_admin(
            direct.call, f"grpc://{self._address}", {"isolation": self._protections}
        )
        evaluators = ", ".join(self._setup.evaluators) or "no evaluator"
        listing = [f"  Porch's function runner at {self._address}: {evaluators}"]
        isolation = describe_isolation(self._protections)
        self._journal.say(banner(listing, isolation, self._admin_port.url, str(self._state.path)))

    def _read_files(self) -> None:
        setup = self._setup
        if setup.config:
            self._configs.read_binaries(setup.config)
        if setup.pod_cache_config:
            self._configs.read_pod_cache(setup.pod_cache_config)
        for file in setup.function_configs:
            self._configs.read_resources(file)

    async def _follow_cluster(self) -> Api:
        run = self._settings.run
        api = await Api.connect(run.variables, run.containers.namespace)
        self._stack.push_async_callback(api.close)
        live = LiveConfigs(api, self._configs)
        self._stack.push_async_callback(live.close)
        await live.open()
        return api

    async def _add_evaluators(self, api: Api | None) -> None:
        chosen, porch = self._setup.evaluators, self._porch
        if {"builtin", "exec"} & set(chosen):
            local = Local((await self._add_engine("process"))[0])
            if "builtin" in chosen:
                self._evaluators.append(
                    BuiltinEvaluator(local, Snapshots(self._state.snapshots), porch)
                )
            if "exec" in chosen:
                self._evaluators.append(ExecEvaluator(local, self._configs, porch))
            await self._warm_up()
        if "pod" in chosen:
            self._evaluators.append(await self._pod_evaluator(api))

    async def _pod_evaluator(self, api: Api | None) -> PodEvaluator:
        porch, at_close = self._porch, self._stack.push_async_callback
        catalog = factory.catalog(self._settings.run, factory.Folders(self._state, self._state))
        at_close(catalog.close)
        shape: PodSpec = AsContainers()
        if api:
            templates = Templates(api, self._configs.changed)
            at_close(templates.close)
            await templates.open(porch.function_pod_template)
            shape = AsPods(api, templates, catalog, porch)
        runtime = KrmRuntime(porch.max_request_body_size) if api else None
        running = await self._add_engine(self._settings.run.backend, runtime)
        evaluator = PodEvaluator(running, shape, catalog, self._configs, porch)
        at_close(evaluator.close)
        await evaluator.open()
        return evaluator

    async def _add_engine(
        self, backend: str, runtime: Runtime | None = None
    ) -> tuple[Engine, Provider]:
        settings, folders = (
            replace(self._settings.run, backend=backend),
            factory.Folders(self._state, self._state),
        )
        running = factory.running_engine(
            settings, folders, self._observers, runtime, needs_agent=not runtime
        )
        engine, provider = await self._stack.enter_async_context(running)
        self._engines.append(engine)
        self._protections += [
            each for each in provider.protections if each not in self._protections
        ]
        return engine, provider

    async def _drain(self) -> None:
        await self._service.server.stop(self._settings.drain_timeout)

    async def _stop_serving(self) -> None:
        await self._service.server.stop(None)
