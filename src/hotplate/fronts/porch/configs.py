"""What is configured for each function: by FunctionConfig resources, and by the older files."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from hotplate.documents.typed import Converter, Invalid
from hotplate.fronts.porch import config_files, versions
from hotplate.fronts.porch.names import ImageRef
from hotplate.fronts.porch.schemas import Spec
from hotplate.model.errors import SetupError

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PodConfig:
    """The settings of one function's pods. A zero stands for the flag's value."""

    time_to_live: float = 0
    max_pods: int = 0
    waitlist: int = 0
    overrides: dict[str, Any] = field(default_factory=dict)


class Configs:
    def __init__(self, default_prefix: str) -> None:
        self.on_change: list[Callable[[], None]] = []
        self._default_prefix = default_prefix.rstrip("/")
        self._specs: dict[str, Spec] = {}
        self._old_binaries: dict[str, str] = {}
        self._old_pods: dict[str, PodConfig] = {}

    def put(self, name: str, spec: object) -> str:
        """Sets a FunctionConfig, or removes it for None. Returns why it has no effect, if so."""
        previous, problem = self._specs.pop(name, None), ""
        try:
            if spec is not None:
                self._specs[name] = Converter().convert(spec, Spec)
        except Invalid as error:
            problem = f"the spec is not valid: {error}"
        if self._specs.get(name) != previous:
            self.changed()
        if name in self._specs and self._is_shadowed(name):
            problem = (
                f"it is ignored, since another FunctionConfig is called {self._specs[name].image}"
            )
        return problem

    def changed(self) -> None:
        for callback in self.on_change:
            callback()

    def read_resources(self, file: Path) -> None:
        for name, spec in config_files.function_configs(file):
            if problem := self.put(name, spec):
                raise SetupError(f"{file}: {name}: {problem}")

    def read_binaries(self, file: Path) -> None:
        for binary in config_files.old_binaries(file).functions:
            for image in binary.images:
                self._old_binaries.setdefault(self._canonical(image), binary.function)

    def read_pod_cache(self, file: Path) -> None:
        """Reads the pod cache's file. As in Porch, a bad file gets only a warning."""
        try:
            self._old_pods = {
                self._canonical(each.name): PodConfig(
                    each.seconds_to_live(),
                    each.max_parallel_pods_per_function,
                    each.max_waitlist_length,
                    msgspec.to_builtins({"container": {"resources": each.resources}})
                    if each.resources
                    else {},
                )
                for each in config_files.old_pods(file)
            }
        except SetupError as error:
            log.warning("%s is ignored: %s", file, error)

    def binaries(self) -> set[str]:
        configured = (spec.binary_executor for spec in self._effective())
        return {*self._old_binaries.values(), *(each.path for each in configured if each)}

    def binary_for(self, image_ref: ImageRef) -> str | None:
        for spec in self._effective():
            binary = spec.binary_executor
            if (
                binary
                and spec.image == image_ref.base
                and self._accepts(spec, image_ref)
                and image_ref.is_among(binary.tags)
            ):
                return binary.path
        if not image_ref.constraint:
            return self._old_binaries.get(str(image_ref))
        tags = {
            image.removeprefix(f"{image_ref.name}:"): path
            for image, path in self._old_binaries.items()
        }
        return tags.get(versions.highest(image_ref.constraint, tags) or "")

    def pod_for(self, image_ref: ImageRef) -> PodConfig:
        spec = self._specs.get(image_ref.base)
        if spec is None or (pod := spec.pod_executor) is None or self._is_shadowed(image_ref.base):
            return self._old_pods.get(str(image_ref), PodConfig())
        return PodConfig(
            pod.seconds_to_live(),
            pod.max_parallel_executions,
            pod.preferred_max_queue_length,
            msgspec.to_builtins(pod.template_overrides or {}),
        )

    def to_warm_up(self) -> list[str]:
        images = list(self._old_pods)
        for spec in self._effective():
            tags = spec.pod_executor.tags if spec.pod_executor else []
            if tags and not versions.is_range(tags[0]):
                prefix = next(iter(spec.prefixes), "").rstrip("/") or self._default_prefix
                images.append(str(ImageRef(prefix, spec.image, tags[0])))
        return images

    def _effective(self) -> Iterator[Spec]:
        return (spec for name, spec in self._specs.items() if not self._is_shadowed(name))

    def _is_shadowed(self, name: str) -> bool:
        image = self._specs[name].image
        return image != name and image in self._specs

    def _accepts(self, spec: Spec, image_ref: ImageRef) -> bool:
        """Whether an image has one of a spec's prefixes, whole: `good-not` does not have `good`."""
        prefixes = [each.rstrip("/") or self._default_prefix for each in spec.prefixes]
        own = f"{image_ref.prefix}/"
        return not prefixes or any(own.startswith(f"{each}/") for each in prefixes)

    def _canonical(self, image: str) -> str:
        return str(ImageRef.parse(image, self._default_prefix))
