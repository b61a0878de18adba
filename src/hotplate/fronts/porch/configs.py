"""What is configured for each function: by FunctionConfig resources, and by the older files."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from hotplate.documents.typed import Converter, Invalid, format_path
from hotplate.documents.yaml_loader import YamlOptions, read_yaml
from hotplate.fronts.porch import versions
from hotplate.fronts.porch.names import ImageRef
from hotplate.fronts.porch.schemas import OldExec, OldPod, Spec
from hotplate.model.errors import SetupError

log = logging.getLogger(__name__)

T = TypeVar("T")

_KIND = "FunctionConfig"
# Unlike the parser in C, this one takes the surrogate pairs that JSON writes.
_YAML = YamlOptions(parser=yaml.SafeLoader)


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
            image = self._specs[name].image
            return f"it is ignored, since another FunctionConfig is called {image}"
        return problem

    def changed(self) -> None:
        for callback in self.on_change:
            callback()

    def read_resources(self, file: Path) -> None:
        """Reads FunctionConfigs, and warns of whatever has no effect. Raises `SetupError`."""
        if not (resources := list(_resources(file))):
            log.warning("%s has no %s", file, _KIND)
        for place, resource in resources:
            if (kind := resource.get("kind")) != _KIND:
                why = f"its kind is {kind}, not {_KIND}" if kind else "it has no kind"
                log.warning("%s is ignored: %s", place, why)
                continue
            metadata, spec = resource.get("metadata"), resource.get("spec") or {}
            name = metadata.get("name") if isinstance(metadata, dict) else None
            if not name or not isinstance(name, str):
                raise SetupError(f"{place} needs a metadata.name")
            _checked(spec, Spec, f"{file}: the spec of {name}")
            if problem := self.put(name, spec):
                raise SetupError(f"{file}: {name}: {problem}")

    def read_binaries(self, file: Path) -> None:
        """Reads the older file that maps images to binaries. Raises `SetupError`."""
        for binary in _checked(_first_document(file) or {}, OldExec, str(file)).functions:
            for image in binary.images:
                self._old_binaries.setdefault(self._canonical(image), binary.function)

    def read_pod_cache(self, file: Path) -> None:
        """Reads the pod cache's list or mapping. As in Porch, a bad file gets only a warning."""
        try:
            given = _first_document(file) or []
            if isinstance(given, dict):
                given = [{"name": name, "timeToLive": ttl} for name, ttl in given.items()]
            if isinstance(given, list):
                given = [_without_blanks(each) for each in given]
            pods = _checked(given, list[OldPod], str(file))
            self._old_pods = {self._canonical(each.name): _old_pod_config(each) for each in pods}
        except SetupError as error:
            log.warning("%s is ignored: %s", file, error)

    def binaries(self) -> set[str]:
        configured = (spec.binary_executor for spec in self._effective())
        return {*self._old_binaries.values(), *(each.path for each in configured if each)}

    def binary_for(self, image_ref: ImageRef) -> str | None:
        for spec in self._effective():
            binary = spec.binary_executor
            if binary and self._accepts(spec, image_ref) and image_ref.is_among(binary.tags):
                return binary.path
        if not image_ref.constraint:
            return self._old_binaries.get(str(image_ref))
        name = f"{image_ref.name}:"
        tags = {image.removeprefix(name): path for image, path in self._old_binaries.items()}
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
        """Whether a spec names the image. A prefix matches whole: `good-not` lacks `good`."""
        prefixes = (each.rstrip("/") or self._default_prefix for each in spec.prefixes)
        matches = (f"{image_ref.prefix}/".startswith(f"{each}/") for each in prefixes)
        return spec.image == image_ref.base and (not spec.prefixes or any(matches))

    def _canonical(self, image: str) -> str:
        return str(ImageRef.parse(image, self._default_prefix))


def _old_pod_config(pod: OldPod) -> PodConfig:
    overrides = {"container": {"resources": pod.resources}} if pod.resources else {}
    return PodConfig(
        time_to_live=pod.seconds_to_live(),
        max_pods=pod.max_parallel_pods_per_function,
        waitlist=pod.max_waitlist_length,
        overrides=msgspec.to_builtins(overrides),
    )


def _without_blanks(entry: object) -> object:
    if not isinstance(entry, dict):
        return entry
    return {key: value for key, value in entry.items() if value != ""}


def _checked(given: object, shape: type[T], place: str) -> T:
    converter = Converter()
    try:
        converted = converter.convert(given, shape)
    except Invalid as error:
        raise SetupError(f"{place} is not valid: {error}") from None
    # Not an error, since a newer Porch may have more.
    for key in map(format_path, converter.unknown_keys):
        log.warning("%s has the unknown key %s, which is ignored", place, key)
    return converted


def _resources(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each resource in `file` with its place. A List is replaced by its items."""
    for number, node in enumerate(read_yaml(file, _YAML), 1):
        place, document = f"{file}: document {number}", node.value
        found = {} if document is None else {place: document}
        if isinstance(document, dict) and document.get("kind") in ("List", f"{_KIND}List"):
            if not isinstance(items := document.get("items") or [], list):
                raise SetupError(f"{place}: items is not a list")
            found = {f"{place}, item {index}": each for index, each in enumerate(items, 1)}
        for where, resource in found.items():
            if not isinstance(resource, dict):
                raise SetupError(f"{where} is not an object")
            yield where, resource


def _first_document(file: Path) -> object:
    return next((node.value for node in read_yaml(file, _YAML)), None)
