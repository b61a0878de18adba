"""What is configured for each function: by FunctionConfig resources, and by the older files."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml

from hotplate.artifacts.source import decode_text
from hotplate.fronts.porch import versions
from hotplate.fronts.porch.names import Wanted
from hotplate.model.errors import SetupError
from hotplate.model.units import parse_go_duration

log = logging.getLogger(__name__)


class _Binary(msgspec.Struct):
    tags: list[str]
    path: str


class _Pod(msgspec.Struct, rename="camel"):
    tags: list[str] = []
    time_to_live: str = "0"
    max_parallel_executions: int = 0
    preferred_max_queue_length: int = 0
    template_overrides: dict[str, Any] = {}

    def __post_init__(self) -> None:
        parse_go_duration(self.time_to_live)


class Spec(msgspec.Struct, rename="camel"):
    image: str
    prefixes: list[str] = []
    binary_executor: _Binary | None = None
    pod_executor: _Pod | None = None
    go_executor: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not (self.binary_executor or self.pod_executor or self.go_executor):
            raise ValueError("it needs at least one executor")


class _OldBinary(msgspec.Struct):
    function: str
    images: list[str] = []


class _OldExec(msgspec.Struct):
    functions: list[_OldBinary] | None = None


class _OldPod(msgspec.Struct, rename="camel"):
    name: str
    time_to_live: str = "0"
    max_waitlist_length: int = 0
    max_parallel_pods_per_function: int = 0
    resources: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class PodConfig:
    """Zero takes the flag's value."""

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
        """Returns what is wrong with it, in which case it has no effect. None removes it."""
        was, problem = self._specs.pop(name, None), ""
        try:
            if spec is not None:
                self._specs[name] = msgspec.convert(spec, Spec)
        except ValueError as error:
            problem = f"the spec is not valid: {error}"
        if self._specs.get(name) != was:
            self.changed()
        if name in self._specs and self._is_shadowed(name):
            problem = (
                f"it is ignored, since another FunctionConfig is called {self._specs[name].image}"
            )
        return problem

    def changed(self) -> None:
        for tell in self.on_change:
            tell()

    def read_resources(self, file: Path) -> None:
        for document in filter(None, _documents(file)):
            if isinstance(document, dict) and document.get("kind") == "FunctionConfig":
                name = str((document.get("metadata") or {}).get("name"))
                if problem := self.put(name, document.get("spec", {})):
                    raise SetupError(f"{file}: {name}: {problem}")

    def read_binaries(self, file: Path) -> None:
        try:
            listed = msgspec.convert(next(iter(_documents(file)), None) or {}, _OldExec)
        except ValueError as error:
            raise SetupError(f"{file} is not valid: {error}") from None
        for binary in listed.functions or ():
            for image in binary.images:
                self._old_binaries.setdefault(self._spell(image), binary.function)

    def read_pod_cache(self, file: Path) -> None:
        """A bad one only warns, as in Porch."""
        try:
            given = next(iter(_documents(file)), None) or []
            if isinstance(given, dict):
                given = [{"name": name, "timeToLive": str(ttl)} for name, ttl in given.items()]
            self._old_pods = {
                self._spell(each.name): PodConfig(
                    parse_go_duration(each.time_to_live),
                    each.max_parallel_pods_per_function,
                    each.max_waitlist_length,
                    {"container": {"resources": each.resources}} if each.resources else {},
                )
                for each in msgspec.convert(given, list[_OldPod])
            }
        except (SetupError, ValueError) as error:
            log.warning("%s is ignored: %s", file, error)

    def binaries(self) -> set[str]:
        configured = (spec.binary_executor for _, spec in self._in_force())
        return {*self._old_binaries.values(), *(each.path for each in configured if each)}

    def binary_for(self, wanted: Wanted) -> str | None:
        for _, spec in self._in_force():
            binary = spec.binary_executor
            if (
                binary
                and spec.image == wanted.base
                and self._accepts(spec, wanted)
                and wanted.is_among(binary.tags)
            ):
                return binary.path
        if not wanted.constraint:
            return self._old_binaries.get(str(wanted))
        tags = {
            image.removeprefix(f"{wanted.name}:"): path
            for image, path in self._old_binaries.items()
        }
        return tags.get(versions.highest(wanted.constraint, tags) or "")

    def pod_for(self, wanted: Wanted) -> PodConfig:
        spec = self._specs.get(wanted.base)
        if spec is None or (pod := spec.pod_executor) is None or self._is_shadowed(wanted.base):
            return self._old_pods.get(str(wanted), PodConfig())
        ttl = parse_go_duration(pod.time_to_live)
        return PodConfig(
            ttl, pod.max_parallel_executions, pod.preferred_max_queue_length, pod.template_overrides
        )

    def to_warm_up(self) -> list[str]:
        images = list(self._old_pods)
        for _, spec in self._in_force():
            if spec.pod_executor and spec.pod_executor.tags:
                prefix = next(iter(spec.prefixes), "").rstrip("/") or self._default_prefix
                images.append(str(Wanted(prefix, spec.image, spec.pod_executor.tags[0])))
        return images

    def _in_force(self) -> Iterator[tuple[str, Spec]]:
        return (each for each in self._specs.items() if not self._is_shadowed(each[0]))

    def _is_shadowed(self, name: str) -> bool:
        image = self._specs[name].image
        return image != name and image in self._specs

    def _accepts(self, spec: Spec, wanted: Wanted) -> bool:
        """A prefix ends at a slash, so that `good` does not let `good-not` in."""
        prefixes = [each.rstrip("/") or self._default_prefix for each in spec.prefixes]
        return not prefixes or any(f"{wanted.prefix}/".startswith(f"{each}/") for each in prefixes)

    def _spell(self, image: str) -> str:
        return str(Wanted.parse(image, self._default_prefix))


def _documents(file: Path) -> list[Any]:
    try:
        return list(yaml.safe_load_all(decode_text(file.read_bytes())))
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
