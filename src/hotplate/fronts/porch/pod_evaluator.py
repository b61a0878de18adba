"""Runs any image. A function is defined when it is first asked for, and kept up to date."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from functools import partial

from hotplate.aio.tasks import Tasks, within
from hotplate.artifacts.images import ImageCatalog
from hotplate.clients.registry import RegistryError
from hotplate.fronts.porch import versions
from hotplate.fronts.porch.configs import Configs
from hotplate.fronts.porch.evaluators import NO_TIMEOUT, UNBOUNDED_WAIT, Target
from hotplate.fronts.porch.names import AllowList, ImageRef
from hotplate.fronts.porch.pod_spec import TemplatePodSpec
from hotplate.fronts.porch.settings import PorchSettings
from hotplate.functions.registry import FunctionRegistry
from hotplate.model.errors import CallError, Reason
from hotplate.model.function import NO_RUNTIME, UNLIMITED, Command, Environment, Function, Placement
from hotplate.model.image import Reference
from hotplate.model.revision import revise

log = logging.getLogger(__name__)

_ADOPTION_AT_MOST = 15.0
_LOOK_UPS_AT_ONCE = 8


@dataclass(eq=False, repr=False)
class PodEvaluator:
    registry: FunctionRegistry
    pod_spec: TemplatePodSpec | None
    """None outside a cluster, where the agent runs the image's entrypoint."""
    catalog: ImageCatalog
    configs: Configs
    settings: PorchSettings

    def __post_init__(self) -> None:
        self._outdated = asyncio.Event()
        self._tasks = Tasks()
        self.configs.on_change.append(self._outdated.set)

    async def open(self) -> None:
        """Returns once the pods that are running have been adopted. Warm-up goes on."""
        with self.registry.deferring():
            running = set(await self.pod_spec.running_images() if self.pod_spec else ())
            adopting = [self._tasks.spawn(self._define(e, warm_up=False), "adopt") for e in running]
            if adopting:
                await asyncio.wait(adopting, timeout=_ADOPTION_AT_MOST)
            self._outdated.clear()
        await self.registry.prepared()
        for image in self.configs.to_warm_up() if self.settings.warm_up_pod_cache else ():
            self._tasks.spawn(self._define(image, warm_up=True), "warm up")
        self._tasks.keep(self._keep_up_to_date, "keep functions up to date")

    async def close(self) -> None:
        await self._tasks.cancel()

    async def find(self, image: ImageRef, exec_path: str) -> Target:
        try:
            image = await self._choose_tag(image)
            await self._ensure(image, warm_up=False)
        except (ValueError, RegistryError) as error:
            raise CallError(Reason.START_FAILED, str(error)) from None
        return Target(self.registry.engine, str(image))

    async def _choose_tag(self, image: ImageRef) -> ImageRef:
        if not image.constraint:
            return image
        tags = await self.catalog.tags(Reference.parse(image.name))
        if (tag := versions.highest(image.constraint, tags)) is None:
            raise ValueError(f"none of its {len(tags)} tags meets {image.constraint}")
        return replace(image, tag=tag, constraint="")

    async def _ensure(self, image: ImageRef, *, warm_up: bool) -> None:
        await self.registry.ensure(str(image), partial(self._function_for, image, warm_up=warm_up))

    async def _define(self, name: str, *, warm_up: bool) -> None:
        image = ImageRef.parse(name, self.settings.default_image_prefix)
        try:
            if AllowList(self.settings.allow_image).admits(image):
                await self._ensure(image, warm_up=warm_up)
        except (ValueError, CallError) as error:
            log.warning("%s was not %s: %s", name, "warmed up" if warm_up else "adopted", error)

    async def _function_for(self, image: ImageRef, *, warm_up: bool = False) -> Function:
        Reference.parse(name := str(image))
        settings, config = self.settings, self.configs.pod_for(image)
        scaling = replace(
            UNBOUNDED_WAIT,
            concurrency=settings.max_calls_per_pod or UNLIMITED,
            scale_at=max(config.waitlist, 0) or settings.max_waitlist_length,
            max_instances=max(config.max_pods, 0) or settings.max_parallel_pods_per_function,
            idle_timeout=config.time_to_live or settings.pod_ttl,
            placement=Placement.SPREAD,
            warm_up=int(warm_up),
        )
        function = Function(
            name,
            "",
            # Its entrypoint, or else its command. Porch never joins the two.
            Command((), prestart=True, args=(), reports=True),
            Environment(name, NO_RUNTIME, image=name, is_function=True, pool_size=0),
            memory=settings.function_memory,
            timeout=NO_TIMEOUT,
            scaling=scaling,
        )
        if self.pod_spec:
            function = await self.pod_spec.complete(function, image, config.overrides)
        return revise(function, b"")

    async def _keep_up_to_date(self) -> None:
        settings, refreshed = self.settings, time.monotonic()
        while True:
            await within(min(settings.image_refresh, settings.scan_interval), self._outdated.wait())
            # Callers can name any number of images.
            self.registry.forget_unused(max(settings.scan_interval, 1.0))
            refresh = time.monotonic() - refreshed >= settings.image_refresh
            if refresh:
                refreshed = time.monotonic()
                self.catalog.forget_tags()
            if refresh or self._outdated.is_set():
                self._outdated.clear()
                await self._update(refresh=refresh)
            if self.pod_spec:
                await self.pod_spec.reconcile()

    async def _update(self, *, refresh: bool) -> None:
        names = [each.name for each in self.registry.engine.functions()]
        left = (ImageRef.parse(name, self.settings.default_image_prefix) for name in names)
        functions: dict[str, Function] = {}

        async def look_up() -> None:
            for image in left:
                try:
                    functions[str(image)] = await self._function_for(image)
                except CallError as error:
                    log.warning("%s stays as it is: %s", image, error)
                except Exception:  # or no other function would be kept up to date again
                    log.exception("%s stays as it is", image)
                await asyncio.sleep(0)  # a look-up that is cached lets nothing else run

        await asyncio.gather(*(look_up() for _ in range(_LOOK_UPS_AT_ONCE)))
        try:
            if functions:
                await self.registry.apply(functions, refresh=refresh)
        except CallError as error:
            log.warning("the functions stay as they are: %s", error)
