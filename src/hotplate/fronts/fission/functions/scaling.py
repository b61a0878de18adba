"""Fission's executor types and resources, as settings of the scheduler."""

import re
from collections.abc import Iterable
from decimal import Decimal

from hotplate.fronts.fission.resources import schema
from hotplate.fronts.fission.resources.resource_cache import Unusable
from hotplate.fronts.fission.settings import FissionSettings
from hotplate.model.function import UNLIMITED, Placement, Scaling, Strategy

LEASE_MARGIN = 2.0
"""The seconds by which an address's lease outlasts the router's deadline for the call."""
ADDRESS_KEPT_FOR = 60.0
"""How long the router keeps the address of a newdeploy or container function."""

_DEFAULT_CONCURRENCY = 500
_DEFAULT_TARGET_CPU = 80
_MIN_SPECIALIZATION_TIMEOUT = 120
_TWO_TAP_INTERVALS = 10.0
_QUANTITY = re.compile(r"\+?(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:([KMGT])i|([nmukMGT])|e(-?\d))?")
_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12}


def pool_size(environment: schema.EnvironmentSpec) -> int:
    return environment.poolsize if environment.version >= 3 else 3


def scaling_of(
    spec: schema.FunctionSpec, resources: schema.Resources, settings: FissionSettings
) -> Scaling:
    """Raises `Unusable`."""
    strategy = spec.strategy
    start_timeout = max(strategy.specialization_timeout, _MIN_SPECIALIZATION_TIMEOUT) + 10
    # Long enough for a slot that was never given back to come free.
    busy_timeout = spec.timeout + LEASE_MARGIN + 1
    if spec.executor == schema.POOLMGR:
        least_idle = _TWO_TAP_INTERVALS if settings.function_services else 0
        return Scaling(
            concurrency=spec.requests_per_pod or 1,
            max_instances=spec.concurrency or _DEFAULT_CONCURRENCY,
            keep_instances=spec.retain_pods,
            max_calls=1 if spec.once_only else None,
            idle_timeout=max(spec.idletimeout, least_idle),
            start_timeout=start_timeout,
            busy_timeout=busy_timeout,
        )
    if 0 < strategy.max_scale < strategy.min_scale:
        raise Unusable("MinScale is more than MaxScale")
    request = amount(resources.requests, "cpu") or amount(resources.limits, "cpu")
    target = strategy.cpu_target or _cpu_target_in(strategy.hpa_metrics) or _DEFAULT_TARGET_CPU
    scale_down = strategy.hpa_behavior.get("scaleDown")
    window = scale_down.get("stabilizationWindowSeconds") if isinstance(scale_down, dict) else None
    return Scaling(
        concurrency=UNLIMITED,
        strategy=Strategy.DEDICATED,
        placement=Placement.SPREAD,
        min_instances=strategy.min_scale,
        max_instances=max(strategy.max_scale, strategy.min_scale, 1),
        warm_up=1,
        idle_timeout=max(spec.idletimeout, _least_idle_of_a_deployment(settings)),
        start_timeout=start_timeout,
        busy_timeout=busy_timeout,
        cpu_request=request,
        target_cpu=target if request or settings.in_a_cluster else None,
        scale_down_after=window if isinstance(window, int) else 300,
    )


def _cpu_target_in(metrics: Iterable[schema.Object]) -> int | None:
    """Fission's CLI writes `--targetcpu` as a metric."""
    for metric in metrics:
        match metric:
            case {"resource": {"name": "cpu", "target": {"averageUtilization": int(percent)}}}:
                return percent if percent > 0 else None
    return None


def _least_idle_of_a_deployment(settings: FissionSettings) -> float:
    """Fission's router reports calls in batches. Only from EndpointSlices does it hear of a step to
    zero, and without those it goes on calling the Service for as long as it keeps the address.
    """
    if not (settings.has_outside_callers and settings.is_live):
        return 0
    return _TWO_TAP_INTERVALS + (0 if settings.function_services else ADDRESS_KEPT_FOR)


def combined(*layers: schema.Resources) -> schema.Resources:
    """Merges resources: each amount but zero replaces an earlier one. Raises `Unusable`."""

    def over(amounts: list[dict[str, str]]) -> dict[str, str]:
        return {key: each[key] for each in amounts for key in each if amount(each, key)}

    return schema.Resources(over([e.requests for e in layers]), over([e.limits for e in layers]))


def amount(amounts: dict[str, str], name: str) -> float | None:
    """The quantity of `name` in bytes or cores, or None for zero. Raises `Unusable`."""
    if not (match := _QUANTITY.fullmatch(amounts.get(name, "0").strip() or "0")):
        raise Unusable(f"{amounts[name]!r} is not an amount of {name}; write it like 128Mi or 500m")
    number, binary, decimal, exponent = match.groups()
    scale = 1024 ** ("KMGT".index(binary) + 1) if binary else 1
    return float(Decimal(number).scaleb(_POWERS.get(decimal) or int(exponent or 0)) * scale) or None
