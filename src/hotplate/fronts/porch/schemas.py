"""The shapes of a FunctionConfig's spec and of the older files."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from hotplate.model.units import parse_go_duration

T = TypeVar("T")


class _Fields(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class _Resources(_Fields):
    requests: dict[str, str | int | float] = {}
    limits: dict[str, str | int | float] = {}


class _Variable(_Fields):
    name: str
    value: str = ""
    value_from: dict[str, Any] = {}


class _Container(_Fields):
    resources: _Resources | None = None
    env: list[_Variable] = []
    env_from: list[dict[str, Any]] = []


class _Overrides(_Fields):
    service_account_name: str = ""
    security_context: dict[str, Any] = {}
    init_container: _Container | None = None
    container: _Container | None = None


class _Timed(_Fields, kw_only=True):
    time_to_live: str | int = 0

    def __post_init__(self) -> None:
        self.seconds_to_live()

    def seconds_to_live(self) -> float:
        """Zero if it is empty or negative."""
        return parse_go_duration(str(self.time_to_live or 0))


class _Binary(_Fields):
    tags: list[str]
    path: str


class _Pod(_Timed):
    tags: list[str] = []
    max_parallel_executions: int = 0
    preferred_max_queue_length: int = 0
    template_overrides: _Overrides | None = None


class Spec(_Fields):
    image: str
    prefixes: list[str] = []
    binary_executor: _Binary | None = None
    pod_executor: _Pod | None = None
    go_executor: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not (self.binary_executor or self.pod_executor or self.go_executor):
            raise ValueError("it needs at least one executor")


class _OldBinary(_Fields):
    function: str
    images: list[str] = []


class OldExec(_Fields):
    functions: list[_OldBinary] = []


class OldPod(_Timed):
    name: str
    max_waitlist_length: int = 0
    max_parallel_pods_per_function: int = 0
    resources: _Resources | None = None


def convert(given: object, shape: type[T]) -> T:
    """As in Go, a key with no value is a missing one. Raises `ValueError`."""
    try:
        return msgspec.convert(_without_nulls(given), shape)
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def unknown_keys(given: Any, converted: object, path: str = "") -> Iterator[str]:
    """The paths of those that `convert` passed over."""
    if isinstance(converted, list):
        for index, pair in enumerate(zip(given or (), converted, strict=True)):
            yield from unknown_keys(*pair, f"{path}[{index}]")
    elif isinstance(converted, _Fields):
        names = {each.encode_name: each.name for each in msgspec.structs.fields(converted)}
        for key, value in given.items():
            inner = f"{path}.{key}".removeprefix(".")
            if key in names:
                yield from unknown_keys(value, getattr(converted, names[key]), inner)
            else:
                yield inner


def _without_nulls(given: object) -> object:
    if isinstance(given, dict):
        return {key: _without_nulls(value) for key, value in given.items() if value is not None}
    return [_without_nulls(each) for each in given] if isinstance(given, list) else given
