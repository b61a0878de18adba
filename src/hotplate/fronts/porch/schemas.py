"""The shapes of a FunctionConfig's spec and of the older files."""

from typing import Any

import msgspec

from hotplate.model.units import parse_go_duration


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
        """The time to live in seconds, or zero if it is empty or negative."""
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
