"""Where `serve` keeps deploys, secrets and background calls: its state folder, or a database."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from prometheus_client.core import GaugeMetricFamily, Metric

from hotplate.background.base import BaseQueue
from hotplate.background.cron import Sharing
from hotplate.background.queue import BackgroundQueue
from hotplate.fronts.base import FrontContext
from hotplate.fronts.native.deployed import DeployedFunctions
from hotplate.fronts.native.settings import NativeSettings
from hotplate.fronts.native.uploads import UploadStore
from hotplate.store.deploys import DeployStore
from hotplate.store.jobs import JobStore
from hotplate.store.secrets import SecretStore

if TYPE_CHECKING:
    from hotplate.store.postgres.shared import SharedState

_LATEST_SCHEDULED_CALL = 300.0
"""Seconds. With a database, a time that has been missed for longer gets no call of its own."""


@dataclass(frozen=True)
class Stores:
    """The open stores, and the classes that work on stores of their kind."""

    secrets: SecretStore
    deploys: DeployStore
    jobs: JobStore
    uploads: UploadStore
    queue: type[BaseQueue] = BackgroundQueue
    deployed: Callable[..., DeployedFunctions] = DeployedFunctions
    has_company: bool = False
    """Whether other servers have been running lately."""

    def sharing(self, is_current: Callable[[], bool]) -> Sharing:
        since = -math.inf if self.has_company else time.time()
        return Sharing(_LATEST_SCHEDULED_CALL, since, is_current)


async def open_stores(context: FrontContext[NativeSettings]) -> Stores:
    state, settings, enter = context.state, context.settings, context.stack.enter_async_context
    if not (shared := context.shared):
        return Stores(
            await enter(SecretStore(state.secrets, settings.secret_keys)),
            await enter(DeployStore(state.deploys)),
            await enter(JobStore(state.background)),
            UploadStore(state.uploads, settings.limits),
        )
    # These need the extra.
    from hotplate.background.shared_queue import SharedQueue
    from hotplate.fronts.native.replicated import ReplicatedFunctions
    from hotplate.fronts.native.upload_cache import UploadCache
    from hotplate.store.postgres.deploys import SharedDeployStore
    from hotplate.store.postgres.jobs import SharedJobStore
    from hotplate.store.postgres.secrets import SharedSecretStore

    context.metrics.collectors.append(partial(_database_metrics, shared))
    has_company = await shared.replicas.others(seen_within=_LATEST_SCHEDULED_CALL)
    return Stores(
        await enter(SharedSecretStore(shared.address, settings.secret_keys)),
        await enter(SharedDeployStore(shared.address)),
        await enter(SharedJobStore(shared)),
        UploadCache(state.upload_cache, settings.limits),
        SharedQueue,
        partial(ReplicatedFunctions, shared=shared, shares_volumes=context.backend.is_cluster),
        bool(has_company),
    )


def _database_metrics(shared: "SharedState") -> Iterator[Metric]:
    text = "1 if the database answered when this server last renewed its lease"
    yield GaugeMetricFamily("hotplate_database_up", text, int(not shared.replicas.failure))
