"""The Kubernetes backend: a pod per sandbox, which outlives the server and which replicas share."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from hotplate.aio.retry import retry
from hotplate.aio.single_flight import SingleFlight
from hotplate.aio.tasks import Tasks, within
from hotplate.artifacts.images import ImageCatalog
from hotplate.backends.containers import image_resolution
from hotplate.backends.containers.agent_link import connect
from hotplate.backends.containers.archives import Archives
from hotplate.backends.kubernetes import manifests, node_images, policy_rules, preflight
from hotplate.backends.kubernetes.cluster import Cluster, Installation
from hotplate.backends.kubernetes.deployments import Deployments
from hotplate.backends.kubernetes.exposure import Exposure
from hotplate.backends.kubernetes.instance import PodInstance
from hotplate.backends.kubernetes.pod_access import PodAccess
from hotplate.backends.kubernetes.pod_leases import PodLeases
from hotplate.backends.kubernetes.pods import PodRegistry
from hotplate.backends.kubernetes.release_history import ClusterHistory
from hotplate.backends.kubernetes.secrets import ClusterSecrets
from hotplate.backends.kubernetes.settings import KubernetesSettings
from hotplate.backends.kubernetes.volumes import Claims
from hotplate.clients.kubernetes.api import Api, ApiError
from hotplate.engine.backend import Abilities, BackendListener
from hotplate.model.backoff import Backoff
from hotplate.model.errors import CallError, Reason, SetupError
from hotplate.model.facility import Facility
from hotplate.model.function import Environment, Function, Strategy, Template
from hotplate.model.image import Image
from hotplate.model.release_history import HistoryStore
from hotplate.model.revision import revise

_DIAL_BACKOFF = Backoff(0.02, 0.2)
_ROUTED_WITHIN = 5.0
_MAX_IMAGES = 1000


class KubernetesBackend:
    name = "kubernetes"

    def __init__(
        self, settings: KubernetesSettings, supplies: Archives, catalog: ImageCatalog
    ) -> None:
        self.abilities = Abilities(own_groups=True, detach=settings.leaves_pods)
        self.protections: list[Facility] = []
        self._settings, self._archives, self._catalog = settings, supplies, catalog
        self._closing = contextlib.AsyncExitStack()
        self._replicas, self._replicas_counted = 0, -math.inf
        self._preparations = 0

    async def open(self, listener: BackendListener) -> None:
        try:
            await self._open(listener)
        except ApiError as error:
            raise SetupError(error.message) from None

    async def fit(self, functions: Sequence[Function], *, afresh: bool = False) -> list[Function]:
        if afresh:
            self._catalog.forget_tags()
            self._on_nodes.done.clear()
        cluster = self._cluster
        functions = list(map(_checked, await self._secrets.resolve(functions)))
        functions = await self._claims.provide(functions)
        await cluster.access.note(functions)
        # A front that supplies a pod's server supplies its image too.
        if not any(manifests.options_in(each.own_options).port for each in functions):
            look_up = partial(self._digests.get, refresh=afresh)
            functions = await image_resolution.resolve(functions, self._settings.images, look_up)
        # By the installation's key and not this server's, so that replicas agree.
        key = f"{cluster.installation.key} {manifests.settings_hash(cluster)}".encode()
        return await self._deployments.without_warm_up([revise(each, key) for each in functions])

    async def ready_for(self, environment: Environment) -> None:
        for each in environment.dependencies:
            async with self._cluster.packages(each, environment):
                pass

    async def prepare(
        self, environments: Collection[Environment], functions: Collection[Function]
    ) -> None:
        self._preparations = turn = self._preparations + 1
        self._deployments.set_functions(functions)
        self._pods.set_functions(functions)
        self._pods.policies.set_functions(functions)
        self._exposure.set_functions(functions)
        self._digests.keep(set(map(self._settings.images.of, environments)))
        await self._archives.keep(environments, functions)
        await self._deployments.queue.join()
        if turn == self._preparations:  # or it would begin builds that a later one has stopped
            await asyncio.gather(*map(self.ready_for, environments), return_exceptions=True)

    async def start(
        self, sandbox_id: str, template: Template, function: Function | None = None
    ) -> PodInstance:
        return await self._pods.start(sandbox_id, template, function)

    def scale(self, group: Template | Function, size: int) -> None:
        self._deployments.scale(group, size)

    async def address_of(self, function: str, timeout: float = 0) -> str | None:
        if (name := await self._deployments.standalone_name(function)) is None:
            return None
        address = f"{name}.{self._cluster.api.namespace}"
        if timeout:
            await within(timeout, self._pods.until_ready(name))
            # Nodes route to a pod a moment after it is ready, and refuse connections until then.
            with contextlib.suppress(OSError):
                dial = partial(connect, address, 80)
                (await retry(dial, OSError, _DIAL_BACKOFF, timeout=_ROUTED_WITHIN)).close()
        return address if self._pods.has_ready(name) else None

    def note_use(self, function: str) -> bool:
        return self._deployments.note_use(function)

    def replicas(self) -> int:
        """How many other servers have a lease on a pod or a Deployment of this installation."""
        now = time.monotonic()
        if now - self._replicas_counted > 1:  # it is asked for each background call
            items = (*self._pods.watch.items.values(), *self._deployments.watch.items.values())
            self._replicas = len(self._cluster.leases.other_servers(items))
            self._replicas_counted = now
        return self._replicas

    def history(self, local: HistoryStore) -> HistoryStore:
        return ClusterHistory(self._cluster, self._pods.watch.items, local)

    async def close(self) -> None:
        await self._closing.aclose()

    async def _open(self, listener: BackendListener) -> None:
        settings, at_close = self._settings, self._closing.push_async_callback
        at_close(self._catalog.close)
        api = await Api.connect(settings.variables, settings.namespace)
        at_close(api.close)
        self.protections = [await preflight.describe(api)]
        if not (permissions := await preflight.permissions(api, "pods")).active:
            raise SetupError(f"in the namespace {api.namespace}, this account {permissions.detail}")
        installation = await Installation.find(api, settings.installation)
        leases = PodLeases(settings.hold_for, settings.server)
        access = PodAccess(api, settings.pod_template)
        self._catalog.registries.pull_logins = access.logins
        self._cluster = cluster = Cluster(
            api,
            settings,
            installation,
            leases,
            self._catalog,
            listener,
            self._archives,
            self.start,
            access,
            self._ask_a_node,
        )
        self._on_nodes: SingleFlight[str, Image] = SingleFlight(_MAX_IMAGES)
        at_close(self._on_nodes.close)
        self._secrets = ClusterSecrets(api)
        self._claims = Claims(api, settings.installation)
        # However long it takes, or this server's revisions would not be those of the warm pods.
        self._digests = image_resolution.DigestCache(cluster.look_up_digest, None)
        at_close(self._digests.close)
        self._pods = PodRegistry(cluster)
        self._deployments = Deployments(cluster, self._pods)
        self._exposure = Exposure(cluster, self._pods.watch.items)
        self._archives.builds.listener = listener
        resyncs = Tasks()
        for close in (self._pods.reaper.close, self._pods.policies.close, self._exposure.close):
            at_close(close)
        for close in (self._pods.watch.close, cluster.background.join, self._archives.close):
            at_close(close)
        at_close(self._deployments.close)
        at_close(resyncs.cancel)
        self._closing.callback(self._pods.stop_offering)
        await self._archives.open()
        await self._pods.watch.ready()
        for kind, resync in (
            ("pods", self._pods.resync),
            ("deployments", self._deployments.resync),
            ("networkpolicies", self._pods.policies.resync),
        ):
            resyncs.keep(partial(self._periodically, resync), f"renew holds on {kind}")

    async def _ask_a_node(self, image: str) -> Image:
        return await self._on_nodes.get(image, partial(node_images.describe, self._cluster, image))

    async def _periodically(self, resync: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(self._settings.hold_for / 3)
            await resync()


def _checked(function: Function) -> Function:
    if function.scaling.strategy is Strategy.DEDICATED and function.scaling.max_calls:
        message = "a Deployment's pods are shared, so `max_calls` needs `strategy: pool` here"
        return replace(function, defect=CallError(Reason.LOAD_FAILED, message))
    if problem := policy_rules.problem_with(function.network):
        return function.with_defect(Reason.LOAD_FAILED, problem)
    return function
